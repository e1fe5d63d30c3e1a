package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// Delete removes an entity with its messages and helpers, and a topic with its
// subscriptions. It also clears away an entity of which only parts are left.
func (b *Bus) Delete(ctx context.Context, ref mapping.Ref) error {
	if err := ref.Check(); err != nil {
		return invalid(err)
	}
	isRepeat := false
	return b.change(ctx, ref, func(ctx context.Context) error {
		err := b.delete(ctx, ref)
		if isRepeat && isMissing(err) {
			return nil // The attempt that lost its connection had got to the end.
		}
		isRepeat = true
		return err
	})
}

func (b *Bus) delete(ctx context.Context, ref mapping.Ref) error {
	e, err := b.describe(ctx, ref)
	if isMissing(err) && ref.Kind != mapping.KindTopic {
		if remains, lookErr := b.hasRemains(ctx, ref); lookErr != nil {
			return lookErr
		} else if remains {
			e, err = Entity{Definition: mapping.Definition{Ref: ref}}, nil
			if stored := b.catalog.stored(ref); stored != nil {
				e = stored.Entity
			}
		}
	}
	if err != nil {
		return err
	}
	if forwarder := b.forwarderTo(ref); forwarder != nil {
		return invalid(fmt.Errorf("%v forwards to it: change or delete that first", forwarder.Ref))
	}
	if ref.Kind == mapping.KindTopic {
		return b.deleteTopic(ctx, e.Definition)
	}
	if err := b.deleteObjects(ctx, e.Definition); err != nil {
		return err
	}
	if ref.Kind == mapping.KindSubscription {
		return b.pruneShared(ctx, ref.Topic)
	}
	return nil
}

// hasRemains reports whether an entity's dead-letter exchange, which goes last, has outlived its queue.
func (b *Bus) hasRemains(ctx context.Context, ref mapping.Ref) (bool, error) {
	if exists, err := b.queueExists(ctx, ref.Queue()); exists || err != nil {
		return false, err
	}
	if exists, err := b.exchangeExists(ctx, ref.Queue()); exists || err != nil {
		return false, err
	}
	return b.exchangeExists(ctx, naming.DeadLetterExchange(ref.Queue()))
}

// forwarderTo returns an entity that would lose messages without ref, or nil.
func (b *Bus) forwarderTo(ref mapping.Ref) *entity {
	if ref.Kind == mapping.KindSubscription {
		return nil
	}
	for _, e := range b.catalog.all() {
		if e.Settings.ForwardTo == ref.Name || e.Settings.ForwardDeadLettersTo == ref.Name {
			return e
		}
	}
	return nil
}

// subscriptionsOf lists a topic's subscriptions. If the broker cannot list them, it returns the stored ones with the error.
func (b *Bus) subscriptionsOf(ctx context.Context, topic string) (subscriptions []mapping.Definition, err error) {
	layout, err := b.inspector.Layout(ctx)
	for _, e := range b.entitiesIn(layout) {
		if e.Topic == topic && b.catalog.stored(e.Ref) == nil {
			subscriptions = append(subscriptions, e.Definition)
		}
	}
	for _, e := range b.catalog.subscriptionsOf(topic) {
		subscriptions = append(subscriptions, e.Definition)
	}
	return subscriptions, err
}

func (b *Bus) deleteTopic(ctx context.Context, topic mapping.Definition) error {
	subscriptions, listErr := b.subscriptionsOf(ctx, topic.Name)
	if listErr != nil && !errors.Is(listErr, broker.ErrNoManagement) {
		return listErr
	}
	if err := inParallel(ctx, subscriptions, b.deleteObjects); err != nil {
		return err
	}
	if err := b.pruneShared(ctx, topic.Name); err != nil {
		return err
	}
	if listErr != nil {
		if gone, err := b.deleteIfUnused(ctx, topic.Name); err != nil {
			return err
		} else if !gone {
			return fmt.Errorf("it has subscriptions that cannot be listed: delete them by name first: %w", listErr)
		}
	}
	return b.deleteObjects(ctx, topic)
}

// pruneShared deletes the exchanges behind a topic that no subscription uses any more.
func (b *Bus) pruneShared(ctx context.Context, topic string) error {
	for _, name := range sharedExchanges(topic) {
		if b.catalog.stored(mapping.TopicRef(name)) != nil {
			continue // A topic that happens to be called T-FE.
		}
		if _, err := b.deleteIfUnused(ctx, name); err != nil && (!isDenied(err) || name == naming.FilterExchange(topic)) {
			return err
		}
	}
	return nil
}

// deleteObjects removes one entity's own objects. The one that identifies it
// goes last, so that an interrupted deletion can be repeated.
func (b *Bus) deleteObjects(ctx context.Context, d mapping.Definition) error {
	if err := b.deleteHelpers(ctx, d); err != nil {
		return err
	}
	own, _ := d.Layout()
	for _, queue := range own.Queues {
		if err := b.deleteQueue(ctx, queue.Name); err != nil {
			return err
		}
	}
	if b.catalog.stored(d.Ref) != nil {
		if err := b.catalog.write(ctx, []record{b.tombstone(d.Ref)}); err != nil {
			return err
		}
	}
	for _, exchange := range slices.Backward(own.Exchanges) {
		if err := b.deleteExchange(ctx, exchange.Name); err != nil {
			return err
		}
	}
	return nil
}

// deleteHelpers removes what was declared for an entity at first use.
func (b *Bus) deleteHelpers(ctx context.Context, d mapping.Definition) error {
	var (
		queues  []string
		ladders []*ladder
	)
	if d.Kind != mapping.KindSubscription {
		queues = append(queues, helper(naming.RoleSeen, "", d.Name), helper(naming.RoleUnrouted, "", d.Name))
		ladders = append(ladders, b.ladderTo(naming.RoleSchedule, d.Name))
	}
	if queue := d.Queue(); queue != "" {
		queues = append(queues, deferredQueue(queue), deferredQueue(naming.DeadLetterQueue(queue)))
		ladders = append(ladders, b.ladderTo(naming.RoleRetry, queue))
	}
	if d.Settings.AutoDeleteOnIdle > 0 {
		queues = append(queues, idleLease(d).Name)
	}
	if d.Settings.RequiresSession {
		sessions, err := b.sessionQueues(ctx, d.Queue())
		if err != nil {
			return fmt.Errorf("listing its sessions: %w", err)
		}
		for _, session := range sessions {
			queues = append(queues, session.Name)
		}
		queues = append(queues, ticketQueue(d.Queue()))
	}
	// A user who may not delete helpers could not have declared them.
	for _, l := range ladders {
		if err := l.demolish(ctx); err != nil && !isDenied(err) {
			return err
		}
	}
	if err := inParallel(ctx, queues, b.deleteQueue); !isDenied(err) {
		return err
	}
	return nil
}
