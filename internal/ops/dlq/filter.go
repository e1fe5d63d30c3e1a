package dlq

import (
	"slices"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/view"
)

// Filter selects the dead letters that meet all of its conditions. The zero value selects every one.
type Filter struct {
	// Reasons may hold [view.NoReason].
	Reasons    []string
	MessageIDs []string
	Sequences  []int64
	// OlderThan and NewerThan are times since death.
	OlderThan, NewerThan time.Duration
	// Limit is how many at most; 0 is all.
	Limit int
}

// Selection fixes the filter's ages at now, so that a preview and the deletion after it use the same times.
func (f Filter) Selection(now time.Time) *deadletter.Selection {
	s := &deadletter.Selection{Reasons: slices.Clone(f.Reasons), MessageIDs: f.MessageIDs, Limit: f.Limit}
	if slices.Contains(s.Reasons, view.NoReason) {
		s.Reasons = append(s.Reasons, "")
	}
	if f.OlderThan > 0 {
		s.DiedBefore = now.Add(-f.OlderThan)
	}
	if f.NewerThan > 0 {
		s.DiedAfter = now.Add(-f.NewerThan)
	}
	if f.Sequences != nil {
		s.Match = func(l *deadletter.Letter) bool { return slices.Contains(f.Sequences, l.SequenceNumber) }
	}
	return s
}
