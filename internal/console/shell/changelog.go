package shell

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

const (
	mostChanges     = 200
	mostChangeBytes = 4 << 10
)

// change is something that a user did, or tried to.
type change struct {
	Time              time.Time
	User, From, Route string
	Ref               mapping.Ref
	Text, Failure     string
}

// changeLog writes each change to the log, and keeps the latest for the page of changes.
type changeLog struct {
	log *slog.Logger

	mu          sync.Mutex
	newestFirst []change
}

func (l *changeLog) add(c change, text string, err error) {
	c.Time, c.Text = time.Now(), clip(text)
	attributes := []any{"user", c.User, "from", c.From, "route", c.Route}
	if c.Ref.Kind != "" {
		attributes = append(attributes, string(c.Ref.Kind), view.Path(c.Ref))
	}
	if c.Text != "" {
		attributes = append(attributes, "what", c.Text)
	}
	if err != nil {
		c.Failure = clip(Sentence(err))
		l.log.Warn("change failed", append(attributes, "error", c.Failure)...)
	} else {
		l.log.Info("change", attributes...)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.newestFirst = slices.Insert(l.newestFirst[:min(len(l.newestFirst), mostChanges-1)], 0, c)
}

func (l *changeLog) recent() []change {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.newestFirst)
}

func (l *changeLog) last() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.newestFirst) == 0 {
		return time.Time{}
	}
	return l.newestFirst[0].Time
}

// clip bounds a text that may quote what a user typed.
func clip(text string) string {
	if len(text) <= mostChangeBytes {
		return text
	}
	return strings.ToValidUTF8(text[:mostChangeBytes], "") + "…"
}
