package keeper

import (
	"cmp"
	"context"
	"slices"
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

// window is the one consumer on the entity's queue. It sorts what comes into arrivals and dead letters.
type window struct {
	*entity
	intake *intake
	// barriers has channels that are to be closed once all that has come is passed on.
	barriers chan chan struct{}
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
	return &window{entity: e, intake: newIntake(e.queue, e.Budget), barriers: make(chan chan struct{})}
}

// open starts the consumer, and returns the first window of a backlog in its first order. It has spawn run the intake.
func (w *window) open(ctx context.Context, backlog shelf.Backlog, spawn func(func(context.Context) error)) (all []arrival, err error) {
	if w.intake.reader, err = w.tr.Conns.OpenReader(ctx, w.queue, w.intake.wake); err != nil {
		return nil, err
	}
	spawn(w.intake.run)
	if err := w.intake.reader.Start(ctx, windowSize); err != nil {
		return nil, err
	}
	readers := func() []broker.Reader { return []broker.Reader{w.intake.reader} }
	isSent, err := backlog.IsSent(ctx, w.tr, readers)
	if err != nil {
		return nil, err
	}
	for left := min(backlog.Ready, windowSize); left > 0; {
		select {
		case <-w.intake.filled:
		case <-time.After(shelf.QuietTime):
			if isSent {
				left = 0 // The rest has expired.
			} else if isSent, err = backlog.IsSent(ctx, w.tr, readers); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		arrivals, taken, err := w.admit(ctx)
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
		arrivals, _, err := w.admit(ctx)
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
		case <-w.intake.filled:
			barrier = nil
		case barrier = <-w.barriers:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp returns once all that the broker had sent has been passed on.
func (w *window) catchUp(ctx context.Context) error {
	if err := w.intake.reader.Flush(ctx); err != nil {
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

// admit takes the deliveries that have come, and says how many they were. It dead-letters those that belong to no session.
func (w *window) admit(ctx context.Context) (arrivals []arrival, taken int, err error) {
	deliveries, err := w.intake.take()
	if len(deliveries) == 0 || err != nil {
		return nil, 0, err
	}
	if err := w.Catalog.Refresh(ctx, catalog.ReceiverMaxAge); err != nil {
		return nil, 0, err
	}
	var (
		settings, arrived = w.settings.Entry(), w.Gate.Now()
		dead              []deadLetter
		unwanted          []*slot
	)
	arrivals = make([]arrival, 0, len(deliveries))
	for _, d := range deliveries {
		s, before, copies := d.slot, len(arrivals), []*broker.Message{d.Message}
		if admission.IsNeeded(settings, d.Message) {
			verdict, err := w.Gate.Admit(ctx, w.ref, d.Message, arrived)
			if err != nil {
				return nil, 0, err
			}
			if copies = verdict.Copies; verdict.RuleFailure != nil {
				dead = append(dead, deadLetter{s, d.Message, wire.ReasonRuleFailed, verdict.RuleFailure.Error()})
			}
		}
		for _, m := range copies {
			if id, ok := wire.Text(m, filter.SessionID); ok {
				arrivals = append(arrivals, arrival{id, newWindowEntry(s, m), wire.Returns(d.Message), d.isRedelivered})
			} else {
				dead = append(dead, deadLetter{s, m, wire.ReasonNoSession, "The entity requires sessions, and the message has no SessionID."})
			}
		}
		if s.isShared = len(arrivals) > before+1; len(arrivals) == before {
			unwanted = append(unwanted, s)
		}
	}
	if err := w.bury(ctx, dead); err != nil {
		return nil, 0, err
	}
	w.intake.ack(unwanted)
	return arrivals, len(deliveries), nil
}

// deadLetter is a slot's message, or a rule's copy of it, that is bound for the DLQ.
type deadLetter struct {
	slot                *slot
	message             *broker.Message
	reason, description string
}

// bury publishes dead letters, with one shed body at a time in memory.
func (w *window) bury(ctx context.Context, dead []deadLetter) error {
	var drafts []*wire.Draft
	for i, d := range dead {
		if d.slot.shed > 0 {
			bodies, err := w.intake.refetch(ctx, d.slot)
			if err != nil {
				return err
			}
			d.message = withBody(d.message, bodies[d.slot])
		}
		drafts = append(drafts, admission.DeadCopy(d.message, w.queue, d.reason, d.description))
		if d.slot.shed > 0 || i == len(dead)-1 {
			if err := w.DeadLetters.Publish(ctx, w.ref, drafts); err != nil {
				return err
			}
			drafts = nil
		}
	}
	return nil
}

func newWindowEntry(s *slot, m *broker.Message) *entry {
	e := newEntry(m, cmp.Or(m.Sequence, s.sequence))
	e.slot, e.message, e.isShed = s, m, s.shed > 0
	e.size += int32(s.shed) //nolint:gosec // A message has at most 512 MiB.
	return e
}
