package core

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// cancelledMaxAge is the longest schedule, and a year more for the message to wait in its queue.
const cancelledMaxAge = "763D"

// cancellations lists the scheduled messages that were called off. AMQP cannot
// take a message out of the middle of a queue, so receivers drop them on arrival.
type cancellations struct {
	journal *journal

	mu         sync.Mutex
	bySequence map[int64][]cancellation
}

type cancellation struct {
	entity string
	at     int64
}

// cancelRecord is a stored format: see docs/formats.md.
type cancelRecord struct {
	Version int `json:"v"`
	// At is in Unix milliseconds.
	At        int64   `json:"at"`
	Sequences []int64 `json:"sequences"`
	// Entity is the queue or topic of the sender that cancelled. Without it, the record holds for any.
	Entity string `json:"entity,omitempty"`
}

func newCancellations(b *Bus) *cancellations {
	c := &cancellations{bySequence: map[int64][]cancellation{}}
	c.journal = &journal{
		bus: b, stream: b.newStream(helper(naming.RoleCancelled, "", ""), cancelledMaxAge, "cancelled schedules"),
		apply: c.apply, reset: func() {}, turn: newTurn(),
	}
	return c
}

func (c *cancellations) apply(body []byte) {
	var r cancelRecord
	if json.Unmarshal(body, &r) != nil || r.Version != formatVersion {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sequence := range r.Sequences {
		earlier := c.bySequence[sequence]
		if !slices.ContainsFunc(earlier, func(other cancellation) bool { return other.entity == r.Entity }) {
			c.bySequence[sequence] = append(earlier, cancellation{r.Entity, r.At})
		}
	}
}

// covers reports whether m, which arrived at mark, was cancelled before it was due.
func (c *cancellations) covers(ctx context.Context, m *broker.Message, mark uint64) (bool, error) {
	due := wire.Scheduled(m)
	if due.IsZero() {
		return false, nil
	}
	if err := c.journal.catchUp(ctx, mark); err != nil {
		return false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.bySequence[m.Sequence], func(c cancellation) bool {
		return c.at < due.UnixMilli() && (c.entity == "" || wire.MayBeScheduledOn(m, c.entity))
	}), nil
}

// Cancel calls off messages that were scheduled on this queue or topic. It has no effect on one that is already due.
func (s *Sender) Cancel(ctx context.Context, sequences []int64) error {
	b := s.bus
	if err := b.Check(ctx); err != nil || len(sequences) == 0 {
		return err
	}
	at := time.Now().UnixMilli()
	exists, err := b.exchangeExists(ctx, s.name)
	if err == nil && !exists {
		return notFound(s, createHint)
	}
	if err == nil {
		err = b.cancelled.journal.append(ctx, cancelRecord{formatVersion, at, sequences, s.name})
	}
	return b.explain(s, err)
}
