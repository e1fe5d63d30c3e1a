package core

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// DeadQueue is the queue of an entity's dead letters: for a topic, the messages that it captured.
func DeadQueue(ref mapping.Ref) string {
	if ref.Kind == mapping.KindTopic {
		return helper(naming.RoleUnrouted, "", ref.Name)
	}
	return naming.DeadLetterQueue(ref.Queue())
}

// Redrive gives dead messages a new start in one entity, and reports for each
// whether it is safe there. It is not if a topic still has no subscription for it.
func (b *Bus) Redrive(ctx context.Context, ref mapping.Ref, dead []broker.Message) ([]bool, error) {
	if err := b.catalog.refresh(ctx, receiverLease); err != nil {
		return nil, b.explain(ref, err)
	}
	exchange := ""
	if e := b.catalog.stored(ref); e != nil && e.Settings.ForwardTo != "" && !e.relayed {
		exchange = e.Settings.ForwardTo
	} else if e != nil && e.Settings.Partitions > 0 {
		exchange = helper(naming.RolePartition, "", ref.Queue())
	}

	now, messages := time.Now(), make([]broker.Message, len(dead))
	for i := range dead {
		d := wire.Redraft(&dead[i])
		d.Revive(now)
		if exchange == "" && ref.Kind != mapping.KindTopic {
			messages[i] = d.ForQueue(ref.Queue())
		} else {
			messages[i] = d.ForExchange()
		}
	}

	var (
		untaken []broker.Message
		err     error
	)
	switch {
	case ref.Kind == mapping.KindTopic:
		untaken, err = b.offer(ctx, ref.Name, messages)
	case exchange == "":
		err = b.deliver(ctx, messages...)
	default:
		untaken, err = b.publish(ctx, exchange, messages, true)
	}
	if err != nil {
		return nil, b.explain(ref, err)
	}
	left := map[int64]bool{}
	for _, m := range untaken {
		left[m.Sequence] = true
	}
	safe := make([]bool, len(messages))
	for i, m := range messages {
		safe[i] = !left[m.Sequence]
	}
	return safe, nil
}

// Restore puts dead messages into an entity's dead-letter queue as they are.
func (b *Bus) Restore(ctx context.Context, ref mapping.Ref, dead []broker.Message) error {
	messages := make([]broker.Message, len(dead))
	for i := range dead {
		d := wire.Redraft(&dead[i])
		d.Expiration = ""
		messages[i] = d.ForQueue(DeadQueue(ref))
	}
	return b.explain(ref, b.deadLetters.deliver(ctx, messages))
}

// Purge removes the ready messages of a queue, and says how many they were.
func (b *Bus) Purge(ctx context.Context, queue string) (removed int, err error) {
	if err := b.Check(ctx); err != nil {
		return 0, err
	}
	err = b.control.do(ctx, func(conn broker.Conn) error {
		removed, err = conn.Purge(ctx, queue)
		return err
	})
	return removed, b.explain(queueSubject(queue), err)
}
