package dlq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/mapping"
)

// The limits of a [Census].
const (
	MaxCensusLetters = 1_000_000
	// MaxCensusReasons is for receivers that put an id into each reason.
	MaxCensusReasons = 500
)

// Census is an entity's dead letters by reason. Unlike a summary it remembers which letters it has counted, so that
// an answer that comes much later, as it can in a browser, still applies to just those.
type Census struct {
	// Reasons has the largest first.
	Reasons []*Reason
	// All also has the letters whose reasons were too many to list. Unlisted counts those.
	All      Set
	Unlisted int
	// IsFull says that it has stopped at [MaxCensusLetters].
	IsFull bool
}

// Reason is the letters of a [Census] that died for one reason.
type Reason struct {
	Set
	// Name may be empty. Description is that of the last of them in the queue.
	Name, Description string
	// Oldest and Newest are times of death, and zero if none is known.
	Oldest, Newest time.Time
}

// TakeCensus goes once through the selected letters, whatever the selector's Limit, and leaves them there.
func TakeCensus(ctx context.Context, conn ops.Conn, ref mapping.Ref, s *selector.Selector, progress ops.Progress) (*Census, error) {
	q, err := Open(conn, ref, progress)
	if err != nil {
		return nil, err
	}
	c, byName := &Census{All: Set{ref: ref}}, map[string]*Reason{}
	for l, err := range q.selected(s).List(ctx, &deadletter.Selection{Limit: MaxCensusLetters}) {
		if err != nil {
			return nil, err
		}
		m := markOf(l)
		c.All.marks = append(c.All.marks, m)
		if byName[l.Reason] == nil && len(byName) < MaxCensusReasons {
			byName[l.Reason] = &Reason{Set: Set{ref: ref}, Name: l.Reason}
			c.Reasons = append(c.Reasons, byName[l.Reason])
		}
		if reason := byName[l.Reason]; reason != nil {
			reason.add(l, m)
		} else {
			c.Unlisted++
		}
	}
	c.IsFull = c.All.Len() == MaxCensusLetters
	slices.SortFunc(c.Reasons, func(a, b *Reason) int { return cmp.Or(b.Len()-a.Len(), cmp.Compare(a.Name, b.Name)) })
	return c, nil
}

// Bytes is about how much memory it holds.
func (c *Census) Bytes() int {
	const markBytes = 8
	bytes := markBytes * cap(c.All.marks)
	for _, reason := range c.Reasons {
		bytes += markBytes*cap(reason.marks) + len(reason.Name) + len(reason.Description)
	}
	return bytes
}

func (r *Reason) add(l *deadletter.Letter, m mark) {
	r.marks, r.Description = append(r.marks, m), l.Description
	if !l.DiedAt.IsZero() && (r.Oldest.IsZero() || l.DiedAt.Before(r.Oldest)) {
		r.Oldest = l.DiedAt
	}
	if l.DiedAt.After(r.Newest) {
		r.Newest = l.DiedAt
	}
}
