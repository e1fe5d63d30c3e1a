// Package cancelled lists the scheduled messages that were called off. AMQP cannot
// take a message out of the middle of a queue, so receivers drop them on arrival.
//
// A cancellation that was confirmed before its message was due is seen by every receiver.
//
// List.mu guards the map. It is taken under the journal's lock, and never held during I/O.
package cancelled

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// maxAge is the longest schedule, and a year more for the message to wait in its queue.
const maxAge = "763D"

// record is a stored format: see docs/formats.md.
type record struct {
	Version int `json:"v"`
	// At is in Unix milliseconds.
	At        int64   `json:"at"`
	Sequences []int64 `json:"sequences"`
	// Entity is the queue or topic of the sender that cancelled. Without it, the record holds for any.
	Entity string `json:"entity,omitempty"`
}

type cancellation struct {
	entity string
	at     int64
}

// List is one client's copy of a virtual host's cancellations.
type List struct {
	journal *journal.Journal[record]

	mu         sync.Mutex
	bySequence map[int64][]cancellation
}

// NewList returns a List, which is read when a scheduled message first arrives.
func NewList(tr *transport.Transport) *List {
	l := &List{bySequence: map[int64][]cancellation{}}
	l.journal = journal.New[record](tr, journal.Config{
		Stream: names.Helper(naming.RoleCancelled, "", ""), MaxAge: maxAge, Holds: "cancelled schedules",
		Apply: l.apply, Reset: func() {}, // What was cancelled stays so.
	})
	return l
}

// Declare makes the list's stream if it is missing.
func (l *List) Declare(ctx context.Context) error { return l.journal.Declare(ctx) }

// Add calls off, as of a time, messages that were scheduled on a queue or topic.
func (l *List) Add(ctx context.Context, entity string, sequences []int64, at time.Time) error {
	return l.journal.Append(ctx, record{journal.Version, at.UnixMilli(), sequences, entity})
}

// Mark returns the present moment, for Covers.
func (l *List) Mark() journal.Mark { return l.journal.Mark() }

// Covers reports whether m, which arrived at mark, was cancelled before it was due.
func (l *List) Covers(ctx context.Context, m *broker.Message, arrived journal.Mark) (bool, error) {
	due := wire.Scheduled(m)
	if due.IsZero() {
		return false, nil
	}
	if err := l.journal.CatchUp(ctx, arrived); err != nil {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.bySequence[m.Sequence], func(c cancellation) bool {
		return c.at < due.UnixMilli() && (c.entity == "" || wire.MayBeScheduledOn(m, c.entity))
	}), nil
}

func (l *List) apply(body []byte) {
	var r record
	if json.Unmarshal(body, &r) != nil || r.Version != journal.Version {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, sequence := range r.Sequences {
		earlier := l.bySequence[sequence]
		if !slices.ContainsFunc(earlier, func(other cancellation) bool { return other.entity == r.Entity }) {
			l.bySequence[sequence] = append(earlier, cancellation{r.Entity, r.At})
		}
	}
}
