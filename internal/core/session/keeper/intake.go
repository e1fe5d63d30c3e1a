package keeper

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// smallBody is the size up to which fetching a body again would cost more than it saves. The window's size bounds those.
const smallBody = 4 << 10

// intake holds the window's deliveries. AMQP cannot limit a prefetch by bytes, so it sheds the bodies that
// there is no room for, and fetches them again. It does so as they come, and waits for no I/O meanwhile.
type intake struct {
	queue  string
	budget *shelf.Budget
	reader broker.Reader
	// wake is the reader's signal, and filled says that take has something.
	wake, filled chan struct{}

	// mu guards the fields below, and each slot's tag and isSpent.
	mu    sync.Mutex
	fresh []delivery
	// away has the slots that are being fetched again, in order.
	away  []refetch
	spent int
}

// slot is one delivery in the window.
type slot struct {
	// tag is 0 while the message is being fetched again.
	tag      uint64
	sequence int64
	since    time.Time
	// cost is what its body has of the budget, and shed the body's size if it has been dropped instead.
	cost, shed int
	// entries counts those that it stands for, and isShared says that rules made more than one.
	entries           int
	isShared, isSpent bool
}

// delivery is a slot's message, as it first came or without its body.
type delivery struct {
	*broker.Message
	slot          *slot
	isRedelivered bool
}

type refetch struct {
	slot *slot
	body chan []byte
}

func newIntake(queue string, budget *shelf.Budget) *intake {
	return &intake{queue: queue, budget: budget, wake: make(chan struct{}, 1), filled: make(chan struct{}, 1)}
}

// run empties the reader, until ctx ends or the reader fails.
func (in *intake) run(ctx context.Context) error {
	for {
		select {
		case <-in.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		in.mu.Lock()
		err := in.collectLocked()
		in.mu.Unlock()
		if err != nil {
			return err
		}
		syncx.Signal(in.filled)
	}
}

// take returns the deliveries that have come since the last call.
func (in *intake) take() (fresh []delivery, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	err = in.collectLocked()
	fresh, in.fresh = in.fresh, nil
	return fresh, err
}

func (in *intake) collectLocked() error {
	deliveries, err := in.reader.Take(nil)
	now := time.Now()
	for _, d := range deliveries {
		m, s := d.Message, &slot{tag: d.Tag, sequence: wire.Sequence(d.Message), since: now}
		switch size := len(m.Body); {
		case d.Redelivered && in.welcomeBackLocked(d, s.sequence):
			continue
		case size <= smallBody:
		case in.budget.Spend(size):
			s.cost, in.spent = size, in.spent+size
		default:
			// A foreign message is numbered by its content. This stand-in keeps apart the copies that rules make of different ones.
			m, s.shed = withBody(m, binary.BigEndian.AppendUint64(nil, uint64(s.sequence))), size //nolint:gosec // Only the bits matter.
		}
		in.fresh = append(in.fresh, delivery{m, s, d.Redelivered})
	}
	return err
}

func withBody(m *broker.Message, body []byte) *broker.Message {
	m = new(*m)
	m.Body = body
	return m
}

// ack removes deliveries from the queue, which makes room for as many more.
func (in *intake) ack(slots []*slot) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, s := range slots {
		in.budget.Refund(s.cost)
		in.spent -= s.cost
		if s.isSpent = true; s.tag != 0 {
			_ = in.reader.Settle(s.tag, broker.Ack) // If the channel has failed, run hears of it.
		}
	}
}

// refetch returns the bodies of slots, by giving them back: that frees their places, and they are the first to come again.
func (in *intake) refetch(ctx context.Context, slots ...*slot) (map[*slot][]byte, error) {
	var asked []refetch
	in.mu.Lock()
	for _, s := range slots {
		if s.tag != 0 && !s.isSpent {
			_ = in.reader.Settle(s.tag, broker.Requeue) // If the channel has failed, run hears of it.
			s.tag, asked = 0, append(asked, refetch{s, make(chan []byte, 1)})
		}
	}
	in.away = append(in.away, asked...)
	in.mu.Unlock()

	bodies := map[*slot][]byte{}
	for _, r := range asked {
		select {
		case bodies[r.slot] = <-r.body:
		case <-time.After(shelf.ReturnTimeout):
			return nil, fmt.Errorf("%w: queue %q has not delivered again a message that was given back", shelf.ErrOutOfStep, in.queue)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return bodies, nil
}

// welcomeBackLocked reports whether a delivery is one that refetch waits for.
func (in *intake) welcomeBackLocked(d broker.Delivery, sequence int64) bool {
	i := slices.IndexFunc(in.away, func(r refetch) bool { return r.slot.sequence == sequence })
	if i < 0 {
		return false
	}
	r := in.away[i]
	in.away = slices.Delete(in.away, i, i+1)
	r.body <- d.Body
	if r.slot.tag = d.Tag; r.slot.isSpent {
		_ = in.reader.Settle(d.Tag, broker.Ack) // If the channel has failed, run hears of it.
	}
	return true
}

// close gives the messages back, in order, once run has returned.
func (in *intake) close(ctx context.Context) {
	if in.reader != nil {
		in.reader.HandOver(ctx)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.budget.Refund(in.spent)
}
