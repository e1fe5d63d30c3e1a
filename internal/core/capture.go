package core

import (
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Capture is the sender's work. An alternate exchange cannot do it: on T it
// never fires once T-FE is bound, and on T-FE it fires although a plain
// subscription took the message.

func (b *Bus) publishCapturing(ctx context.Context, topic string, messages []broker.Message) error {
	untaken, err := b.offer(ctx, topic, messages)
	if err != nil {
		return err
	}
	return b.capture(ctx, topic, untaken)
}

func (b *Bus) capture(ctx context.Context, topic string, untaken []broker.Message) error {
	death := wire.Death{Reason: wire.ReasonUnrouted, Description: "No subscription selected the message.", Source: topic, At: time.Now()}
	captured := make([]broker.Message, len(untaken))
	for i := range untaken {
		d := wire.Reopen(&untaken[i])
		d.Kill(death)
		captured[i] = d.ForQueue(DeadQueue(mapping.TopicRef(topic)))
	}
	return b.deadLetters.deliver(ctx, captured)
}

// offer publishes to a capturing topic, and returns the messages that no subscription takes.
func (b *Bus) offer(ctx context.Context, topic string, messages []broker.Message) (untaken []broker.Message, err error) {
	// The broker knows, unless it leaves some rules to receivers.
	if slices.ContainsFunc(b.catalog.subscriptionsOf(topic), func(e *entity) bool { return e.evaluates }) {
		if err := b.catalog.sync(ctx); err != nil {
			return nil, err
		}
		subscriptions := b.catalog.subscriptionsOf(topic)
		messages = slices.DeleteFunc(slices.Clone(messages), func(m broker.Message) bool {
			if isTaken(&m, subscriptions) {
				return false
			}
			untaken = append(untaken, m)
			return true
		})
	}
	unrouted, err := b.publish(ctx, topic, messages, true)
	return append(untaken, unrouted...), err
}

func isTaken(m *broker.Message, subscriptions []*entity) bool {
	view := wire.ForRules(m)
	return slices.ContainsFunc(subscriptions, func(e *entity) bool {
		if e.unreadable != nil {
			return true
		}
		copies, err := e.currentRules().Evaluate(view)
		return len(copies) > 0 || err != nil && !e.Settings.DropOnRuleError
	})
}
