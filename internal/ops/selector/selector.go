// Package selector picks the messages that an operator means: by id, age or reason, by a text in them, or by a SQL filter.
// It does no I/O.
package selector

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

// ruleName is for the one rule that holds a SQL filter.
const ruleName = "where"

// Criteria select the messages that meet all of their conditions. The zero value selects every one.
type Criteria struct {
	// Each list picks a message that has one of its values, so one that is empty but not nil picks none. Reasons may hold [view.NoReason].
	Reasons, MessageIDs, SessionIDs []string
	Sequences                       []int64
	// OlderThan and NewerThan are times since a dead letter died, or since another message was enqueued or, if
	// it is not yet due, sent. They never pick a message that does not say when that was.
	OlderThan, NewerThan time.Duration
	// DueBefore and DueAfter pick by the time that a message was scheduled for.
	DueBefore, DueAfter time.Time
	// Text is looked for as [view.Message.Contains] does.
	Text string
	// Where is a SQL filter, as a subscription's rule has it.
	Where string
	// Limit is how many at most, or 0 for all. Whoever uses a [Selector] counts.
	Limit int
}

// Selector is compiled [Criteria], which must not be changed but for their Limit. It is safe for concurrent use. Nil picks every message.
type Selector struct {
	Criteria

	now                    time.Time
	reasons, ids, sessions set[string]
	sequences              set[int64]
	where                  *filter.Set
	// warning is about the first message on which the filter has failed.
	warning *atomic.Pointer[string]
}

// Compile checks the criteria and fixes their ages at now, so that a preview and the deletion after it use the same times.
func (c Criteria) Compile(now time.Time) (*Selector, error) {
	if c.Limit < 0 {
		return nil, ops.Invalidf("the count cannot be negative")
	}
	s := &Selector{
		Criteria: c, now: now, warning: new(atomic.Pointer[string]),
		reasons: setOf(c.Reasons), ids: setOf(c.MessageIDs), sessions: setOf(c.SessionIDs), sequences: setOf(c.Sequences),
	}
	if s.reasons[view.NoReason] {
		s.reasons[""] = true
	}
	if c.Where != "" {
		var err error
		if s.where, err = filter.Compile(filter.Rule{Name: ruleName, Filter: filter.SQL{Expression: c.Where}}); err != nil {
			return nil, ops.Invalidf("the SQL filter is wrong: %w", errors.Unwrap(err)) // The wrapper names the rule.
		}
	}
	return s, nil
}

// Most is the Limit, or 0 for nil.
func (s *Selector) Most() int {
	if s == nil {
		return 0
	}
	return s.Limit
}

// WithLimit returns a copy with another Limit.
func (s *Selector) WithLimit(limit int) *Selector {
	if s == nil {
		return &Selector{Criteria: Criteria{Limit: limit}}
	}
	limited := *s
	limited.Limit = limit
	return &limited
}

// IsNarrowed reports whether it has any condition but its Limit.
func (s *Selector) IsNarrowed() bool {
	return s != nil && (s.NamesMessages() || s.reasons != nil || s.sessions != nil || s.OlderThan > 0 || s.NewerThan > 0 ||
		!s.DueBefore.IsZero() || !s.DueAfter.IsZero() || s.Text != "" || s.where != nil)
}

// NamesMessages reports whether it asks for messages by id or sequence number, so that finding none is a failure.
func (s *Selector) NamesMessages() bool { return s != nil && (s.ids != nil || s.sequences != nil) }

// Warning says that the SQL filter has failed on a message, which was then not picked. Otherwise it is "".
func (s *Selector) Warning() string {
	if s == nil || s.where == nil || s.warning.Load() == nil {
		return ""
	}
	return *s.warning.Load()
}

// Picks judges a message that is not in a dead-letter queue.
func (s *Selector) Picks(m *broker.Message) bool {
	if s == nil {
		return true
	}
	var since time.Time
	if wire.HasEnqueued(m) {
		since = wire.Enqueued(m)
	}
	if since.After(s.now) && m.Sequence != 0 { // It is not yet due.
		since = wire.SequenceTime(m.Sequence)
	}
	death, _ := wire.DeathOf(m) // It may have been forwarded as it died.
	return s.picks(m, death.Reason, since)
}

// PicksDead judges a dead letter.
func (s *Selector) PicksDead(m *broker.Message) bool {
	death, _ := wire.DeathOf(m)
	return s == nil || s.picks(m, death.Reason, death.At)
}

// picks tries the cheap conditions first.
func (s *Selector) picks(m *broker.Message, reason string, since time.Time) bool {
	session, hasSession := wire.Text(m, filter.SessionID)
	due := wire.Scheduled(m)
	switch {
	case s.reasons != nil && !s.reasons[reason],
		s.ids != nil && !s.ids[m.MessageID],
		s.sessions != nil && (!hasSession || !s.sessions[session]),
		s.sequences != nil && !s.sequences[wire.Sequence(m)],
		s.OlderThan > 0 && (since.IsZero() || !since.Before(s.now.Add(-s.OlderThan))),
		s.NewerThan > 0 && !since.After(s.now.Add(-s.NewerThan)),
		!s.DueBefore.IsZero() && (due.IsZero() || !due.Before(s.DueBefore)),
		!s.DueAfter.IsZero() && !due.After(s.DueAfter),
		s.Text != "" && !view.MessageOf(m).Contains(s.Text):
		return false
	}
	return s.where == nil || s.passesFilter(m)
}

func (s *Selector) passesFilter(m *broker.Message) bool {
	selected, err := s.where.Evaluate(wire.ForRules(m))
	if err != nil && s.warning.Load() == nil {
		cause := strings.TrimPrefix(err.Error(), fmt.Sprintf("rule %q: filter: ", ruleName))
		s.warning.Store(new(fmt.Sprintf("messages on which the SQL filter fails are left out, such as %d: %s", wire.Sequence(m), cause)))
	}
	return len(selected) > 0
}

// set is nil for a condition that is not given.
type set[T comparable] map[T]bool

func setOf[T comparable](values []T) set[T] {
	if values == nil {
		return nil
	}
	s := make(set[T], len(values))
	for _, value := range values {
		s[value] = true
	}
	return s
}
