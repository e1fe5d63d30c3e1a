package keeper

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/wire"
)

// windowSize is the prefetch on the entity's queue. It is a stored format: a keeper with less would not get all that the last one held.
const windowSize = 512

// window is the one consumer on the entity's queue. AMQP cannot limit its
// bytes, so it sheds the bodies that there is no room for, and fetches them again.
type window struct {
	*entity
	reader broker.Reader
	wake   chan struct{}
	// barriers has channels that are to be closed once all that has come is passed on.
	barriers chan chan struct{}

	// mu guards the fields below, and each slot's tag, cost and isSpent.
	mu sync.Mutex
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
	// cost is what it has of the budget.
	cost int
	// entries counts those that it stands for, and isShared says that rules made more than one.
	entries           int
	isShared, isSpent bool
}

type refetch struct {
	slot *slot
	body chan []byte
}

// arrival is a message for a session.
type arrival struct {
	id      string
	entry   *entry
	returns int64
	// isRedelivered is all that a classic queue says of returns.
	isRedelivered bool
}

// isSuspect reports whether a crash may be why it has come again. One return, where the queue counts them, is too common to look into.
func (a arrival) isSuspect() bool { return a.isRedelivered && a.returns != 1 }

func newWindow(e *entity) *window {
	return &window{entity: e, wake: make(chan struct{}, 1), barriers: make(chan chan struct{})}
}

// open starts the consumer, and returns the first window of a backlog in its first order.
func (w *window) open(ctx context.Context, backlog shelf.Backlog) (all []arrival, err error) {
	if w.reader, err = w.tr.Conns.OpenReader(ctx, w.queue, w.wake); err != nil {
		return nil, err
	}
	if err := w.reader.Start(ctx, windowSize); err != nil {
		return nil, err
	}
	readers := func() []broker.Reader { return []broker.Reader{w.reader} }
	isSent, err := backlog.IsSent(ctx, w.tr, readers)
	if err != nil {
		return nil, err
	}
	for left := min(backlog.Ready, windowSize); left > 0; {
		select {
		case <-w.wake:
		case <-time.After(shelf.QuietTime):
			if isSent {
				left = 0 // The rest has expired.
			} else if isSent, err = backlog.IsSent(ctx, w.tr, readers); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		arrivals, taken, err := w.take(ctx)
		if err != nil {
			return nil, err
		}
		all, left = append(all, arrivals...), left-taken
	}
	slices.SortStableFunc(all, func(a, b arrival) int { return cmp.Compare(b.returns, a.returns) })
	return all, nil
}

// run passes on what comes, until ctx ends or the consumer fails.
func (w *window) run(ctx context.Context, pass func([]arrival)) error {
	var barrier chan struct{}
	for {
		arrivals, _, err := w.take(ctx)
		if err != nil {
			return err
		}
		if len(arrivals) > 0 {
			pass(arrivals)
		}
		if barrier != nil {
			close(barrier)
		}
		select {
		case <-w.wake:
			barrier = nil
		case barrier = <-w.barriers:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp returns once all that the broker had sent has been passed on.
func (w *window) catchUp(ctx context.Context) error {
	if err := w.reader.Flush(ctx); err != nil {
		return err
	}
	barrier := make(chan struct{})
	select {
	case w.barriers <- barrier:
	case <-ctx.Done():
	}
	select {
	case <-barrier:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// take admits the deliveries that have come, and says how many they were. It dead-letters those that belong to no session.
func (w *window) take(ctx context.Context) (arrivals []arrival, taken int, err error) {
	deliveries, err := w.reader.Take(nil)
	if len(deliveries) == 0 || err != nil {
		return nil, 0, err
	}
	if err := w.Catalog.Refresh(ctx, catalog.ReceiverMaxAge); err != nil {
		return nil, 0, err
	}
	var (
		settings, arrived, now = w.settings(), w.Gate.Now(), time.Now()
		dead                   []*wire.Draft
		unwanted               []*slot
	)
	arrivals = make([]arrival, 0, len(deliveries))
	for _, d := range deliveries {
		if d.Redelivered && w.welcomeBack(d) {
			continue
		}
		verdict := admission.Verdict{Copies: []*broker.Message{d.Message}}
		if admission.IsNeeded(settings, d.Message) {
			if verdict, err = w.Gate.Admit(ctx, w.ref, d.Message, arrived); err != nil {
				return nil, 0, err
			}
		}
		if verdict.RuleFailure != nil {
			dead = append(dead, admission.DeadCopy(d.Message, w.queue, wire.ReasonRuleFailed, verdict.RuleFailure.Error()))
		}
		s, before := &slot{tag: d.Tag, sequence: wire.Sequence(d.Message), since: now}, len(arrivals)
		for _, m := range verdict.Copies {
			if id, ok := wire.Text(m, filter.SessionID); ok {
				arrivals = append(arrivals, arrival{id, w.newEntry(s, m), wire.Returns(d.Message), d.Redelivered})
			} else {
				dead = append(dead, admission.DeadCopy(m, w.queue, wire.ReasonNoSession, "The entity requires sessions, and the message has no SessionID."))
			}
		}
		if s.isShared = len(arrivals) > before+1; len(arrivals) == before {
			unwanted = append(unwanted, s)
		}
	}
	if len(dead) > 0 {
		if err := w.DeadLetters.Publish(ctx, w.ref, dead); err != nil {
			return nil, 0, err
		}
	}
	w.ack(unwanted)
	return arrivals, len(deliveries), nil
}

func (w *window) newEntry(s *slot, m *broker.Message) *entry {
	e := newEntry(m, wire.Sequence(m))
	e.slot, e.message = s, m
	// Fetching a small body again would cost more than it saves. The window's size bounds those.
	const smallBody = 4 << 10
	if len(m.Body) <= smallBody {
		return e
	}
	if e.isShed = !w.Budget.Spend(len(m.Body)); e.isShed {
		e.message = new(*m)
		e.message.Body = nil
		return e
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.cost += len(m.Body)
	w.spent += len(m.Body)
	return e
}

// ack removes deliveries from the queue, which makes room for as many more.
func (w *window) ack(slots []*slot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range slots {
		w.Budget.Refund(s.cost)
		w.spent -= s.cost
		if s.isSpent = true; s.tag != 0 {
			_ = w.reader.Settle(s.tag, broker.Ack) // If the channel has failed, run hears of it.
		}
	}
}

// refetch returns the bodies of slots, by giving them back: that frees their places, and they are the first to come again.
func (w *window) refetch(ctx context.Context, slots []*slot) (map[*slot][]byte, error) {
	var asked []refetch
	w.mu.Lock()
	for _, s := range slots {
		if s.tag != 0 && !s.isSpent {
			_ = w.reader.Settle(s.tag, broker.Requeue) // If the channel has failed, run hears of it.
			s.tag, asked = 0, append(asked, refetch{s, make(chan []byte, 1)})
		}
	}
	w.away = append(w.away, asked...)
	w.mu.Unlock()

	bodies := map[*slot][]byte{}
	for _, r := range asked {
		select {
		case bodies[r.slot] = <-r.body:
		case <-time.After(shelf.ReturnTimeout):
			return nil, fmt.Errorf("%w: queue %q has not delivered again a message that was given back", shelf.ErrOutOfStep, w.queue)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return bodies, nil
}

// welcomeBack reports whether a delivery is one that refetch waits for.
func (w *window) welcomeBack(d broker.Delivery) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.away) == 0 {
		return false
	}
	sequence := wire.Sequence(d.Message)
	i := slices.IndexFunc(w.away, func(r refetch) bool { return r.slot.sequence == sequence })
	if i < 0 {
		return false
	}
	r := w.away[i]
	w.away = slices.Delete(w.away, i, i+1)
	r.body <- d.Body
	if r.slot.tag = d.Tag; r.slot.isSpent {
		_ = w.reader.Settle(d.Tag, broker.Ack) // If the channel has failed, run hears of it.
	}
	return true
}

// close gives the messages back, in order, once run has returned.
func (w *window) close(ctx context.Context) {
	if w.reader != nil {
		w.reader.HandOver(ctx)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Budget.Refund(w.spent)
}
