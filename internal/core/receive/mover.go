package receive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
)

// sideWorkTimeout bounds work with the broker that nobody asked for, since other messages wait behind it.
const sideWorkTimeout = 2 * time.Second

// mover takes messages that are out to another queue. It acks each once its copy is confirmed.
// After an error they are still the caller's. If the ack fails, that is no error: the copy is
// safe, and the original becomes a duplicate.
type mover struct {
	origin    *origin
	inventory *inventory
	records   attemptRecords
}

// pendingDeadLetter is a message that is to be dead-lettered.
type pendingDeadLetter struct {
	message             *unackedMessage
	reason, description string
}

func exhausted(m *unackedMessage, lastError string) pendingDeadLetter {
	description := fmt.Sprintf("The message was delivered %d times and never completed.", m.attempts)
	if lastError != "" {
		description += " Last error: " + lastError
	}
	return pendingDeadLetter{m, wire.ReasonMaxDeliveryCount, description}
}

// failure describes a delivery that did not complete.
type failure struct {
	delay time.Duration
	cause string
	// mustStore says that the message has changes that a crash must not undo.
	mustStore bool
}

// discard acks messages that are safe elsewhere, or not wanted.
func (mv mover) discard(ctx context.Context, all ...*unackedMessage) {
	mv.inventory.ack(all...)
	mv.records.delete(ctx, all...)
}

// fail counts a failed delivery. As a rule the message stays here, unacked, and is offered again at
// once, as on the service bus. If no receiver takes it soon, the prefetcher tells the broker the count.
func (mv mover) fail(ctx context.Context, m *unackedMessage, f failure) error {
	o := mv.origin
	if !o.isDeadLetters { // A dead letter keeps the count that it died with.
		m.attempts++
	}
	switch kind := m.channel.kind; {
	case !o.isDeadLetters && o.entry().IsExhausted(m.attempts):
		return mv.deadLetter(ctx, exhausted(m, f.cause))
	case kind == deferredChannel, f.mustStore && !kind.isOrdered():
		return mv.requeue(ctx, m)
	case f.mustStore:
		if !mv.records.write(ctx, m, m.attempts) {
			return errors.New("the changed properties could not be stored: try again, or abandon without them")
		}
	case f.delay > 0 && kind == sharedChannel && !o.isDeadLetters && !o.Transport.Publisher.IsBlocked():
		if err := mv.retryLater(ctx, m, f.delay); !cannotDelay(err) {
			return err
		}
	}
	mv.inventory.putBack(f.delay, m)
	return nil
}

func (mv mover) deadLetter(ctx context.Context, dying ...pendingDeadLetter) error {
	o := mv.origin
	drafts, all := make([]*wire.Draft, len(dying)), make([]*unackedMessage, len(dying))
	for i, d := range dying {
		drafts[i], all[i] = o.draft(d.message), d.message
		drafts[i].Kill(wire.Death{Reason: d.reason, Description: d.description, Source: o.queue, At: time.Now()})
	}
	return mv.discardUnless(ctx, o.DeadLetters.Publish(ctx, o.ref, drafts), all...)
}

// requeue sends messages to the back of their queue, with their attempts and changes.
func (mv mover) requeue(ctx context.Context, all ...*unackedMessage) error {
	messages := make([]broker.Message, len(all))
	for i, m := range all {
		d := mv.origin.draft(m)
		if m.channel.kind == deferredChannel {
			d.Expiration = ""
		}
		messages[i] = d.ForQueue(m.channel.queue)
	}
	return mv.discardUnless(ctx, mv.origin.Transport.Publisher.Deliver(ctx, messages...), all...)
}

// split replaces a message by the copies that its rules' actions made of it.
func (mv mover) split(ctx context.Context, m *unackedMessage, copies []*broker.Message) error {
	messages := make([]broker.Message, len(copies))
	for i, c := range copies {
		messages[i] = admission.LiveCopy(c).ForQueue(m.channel.queue)
	}
	return mv.discardUnless(ctx, mv.origin.Transport.Publisher.Deliver(ctx, messages...), m)
}

func (mv mover) deferMessage(ctx context.Context, m *unackedMessage) error {
	o := mv.origin
	d := o.draft(m)
	d.Expiration = "" // As on the service bus, it expires only when it is asked for.
	queue := o.Store.Queue(names.DeferredQueue(o.queue))
	return mv.discardUnless(ctx, o.Store.Put(ctx, queue, "the deferred message", d.ForQueue(queue.Name)), m)
}

// retryLater has a message come back to this queue alone after a delay.
func (mv mover) retryLater(ctx context.Context, m *unackedMessage, after time.Duration) error {
	o := mv.origin
	d, due := o.draft(m), time.Now().Add(after)
	d.Postpone(due)
	return mv.discardUnless(ctx, o.Delays.Retries(o.queue).Publish(ctx, delay.Message{Draft: d, Due: due}), m)
}

// discardUnless acks the originals, unless publishing their copies has failed.
func (mv mover) discardUnless(ctx context.Context, publishErr error, originals ...*unackedMessage) error {
	if publishErr == nil {
		mv.discard(ctx, originals...)
	}
	return publishErr
}

// cannotDelay reports whether the broker will not keep a delayed message, however often it is asked.
func cannotDelay(err error) bool {
	return buserr.IsDenied(err) || errors.Is(err, policy.ErrRefused) || errors.Is(err, broker.ErrQueueLimit)
}
