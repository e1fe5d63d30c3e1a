package core

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// minRetention is the shortest life that a policy may give dead letters. A DLQ is
// part of the documented layout, and Relativity's own policies limit it to an
// hour or a day on purpose. With less, nobody could act on a dead letter.
const minRetention = time.Hour

// deadLetters puts messages into dead-letter queues.
type deadLetters struct {
	bus *Bus
	// sifted has the depth at which each DLQ was last seen to hold no stray.
	sifted hints[int]
}

// publish dead-letters an entity's messages. A reject would do it in one step,
// but carries no reason, and drops the message if the queue has no dead-letter exchange.
func (d deadLetters) publish(ctx context.Context, ref mapping.Ref, drafts []*wire.Draft) error {
	if len(drafts) == 0 {
		return nil
	}
	messages := make([]broker.Message, len(drafts))
	for i, draft := range drafts {
		messages[i] = draft.ForExchange()
	}
	send := func() error { return d.send(ctx, ref.Queue(), messages) }
	var err error
	if e := d.bus.catalog.stored(ref); e != nil && e.Settings.ForwardDeadLettersTo != "" {
		err = send()
	} else if err = d.ifKept(ctx, DeadQueue(ref), messages, send); isMissing(err) && d.restoreExpired(ctx, ref) {
		err = d.ifKept(ctx, DeadQueue(ref), messages, send)
	}
	if err != nil {
		return fmt.Errorf("dead-lettering: %w", err)
	}
	return nil
}

func (d deadLetters) send(ctx context.Context, queue string, messages []broker.Message) error {
	unrouted, err := d.bus.publish(ctx, naming.DeadLetterExchange(queue), messages, true)
	if isMissing(err) {
		unrouted, err = messages, nil
	}
	if err != nil {
		return err
	}
	// Somebody else's exchange may be missing, or bound with a key that we do not know.
	direct := make([]broker.Message, len(unrouted))
	for i := range unrouted {
		direct[i] = wire.Reopen(&unrouted[i]).ForQueue(naming.DeadLetterQueue(queue))
	}
	return d.bus.deliver(ctx, direct...)
}

// deliver publishes messages that are addressed to a queue of dead letters.
func (d deadLetters) deliver(ctx context.Context, messages []broker.Message) error {
	if len(messages) == 0 {
		return nil
	}
	return d.ifKept(ctx, messages[0].Key, messages, func() error { return d.bus.deliver(ctx, messages...) })
}

// ifKept calls publish unless a policy would soon drop the messages, or others for them.
func (d deadLetters) ifKept(ctx context.Context, queue string, messages []broker.Message, publish func() error) error {
	b := d.bus
	l := b.policies.of(ctx, queue, policyLease)
	switch {
	case l.Expires < minRetention:
		return l.Refusal(policy.Expires, "would soon delete the dead letter")
	case l.MessageTTL < minRetention:
		return l.Refusal(policy.MessageTTL, "would soon delete the dead letter")
	case l.Expires != policy.None:
		if err := b.renewals.keepFor(ctx, queue, l, l.Expires*4/5); err != nil && !isDenied(err) {
			return err
		}
	}
	return b.policies.blame(ctx, queue, b.storage.withRoom(ctx, queue, l, messages, publish))
}

// restoreExpired declares a missing DLQ again if a policy expires the entity's
// queues. A DLQ has no consumer as a rule, so it goes while the entity is in use.
func (d deadLetters) restoreExpired(ctx context.Context, ref mapping.Ref) bool {
	b, name := d.bus, DeadQueue(ref)
	if b.policies.of(ctx, ref.Queue(), policyLease).Expires == policy.None && b.policies.of(ctx, name, policyLease).Expires == policy.None {
		return false
	}
	own, err := b.inspector.QueuePolicy(ctx, ref.Queue())
	if err != nil {
		return false
	}
	queueType, _ := own.Arguments["x-queue-type"].(string)
	b.storage.forget(name)
	if b.storage.ensure(ctx, routing.Queue{Name: name, Arguments: queueargs.Keeping(queueType)}) != nil {
		return false
	}
	key, _ := own.Arguments["x-dead-letter-routing-key"].(string)
	// The binding is for the broker's own dead letters. Ours arrive without it.
	_ = b.bind(ctx, routing.Binding{Source: naming.DeadLetterExchange(ref.Queue()), Destination: name, Key: key})
	return true
}

// dropStrays goes through a subscription's DLQ, if messages that its rules exclude
// can have expired into that, and says how many it has removed. It does not wait for another who is looking.
func (d deadLetters) dropStrays(ctx context.Context, ref mapping.Ref, depth int) (dropped int) {
	b, queue := d.bus, DeadQueue(ref)
	if last, _ := d.sifted.Get(queue); depth == 0 || depth == last {
		return 0
	}
	if e := b.catalog.stored(ref); e == nil || !e.evaluates {
		return 0
	}
	l, _ := b.tryLock(ctx, queueLock(queue), true)
	if l == nil {
		return 0
	}
	browser, err := b.browseUnder(ctx, queue, l)
	if err != nil {
		return 0
	}
	defer browser.Close(ctx)
	for seen := 0; seen < MaxPeekDepth; {
		batch, err := browser.Next(ctx, batchSize)
		if err != nil {
			return browser.strays
		}
		if seen += len(batch); len(batch) == 0 {
			break
		}
	}
	d.sifted.Add(queue, depth-browser.strays)
	return browser.strays
}
