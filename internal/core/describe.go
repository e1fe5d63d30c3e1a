package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Describe returns one entity, or CodeNotFound. A subscription's Rules are nil
// if it has no stored settings and there is no management API to show its bindings.
func (b *Bus) Describe(ctx context.Context, ref mapping.Ref) (Entity, error) {
	if err := ref.Check(); err != nil {
		return Entity{}, invalid(err)
	}
	if err := b.prepareToRead(ctx); err != nil {
		return Entity{}, b.explain(ref, err)
	}
	e, err := b.describe(ctx, ref)
	return e, b.explain(ref, err)
}

// List returns every entity in the order of [mapping.Ref.Compare], whoever
// created it, and the layout that they were found in. It needs the management API.
func (b *Bus) List(ctx context.Context) ([]Entity, routing.Layout, error) {
	const subject = "listing entities"
	if err := b.prepareToRead(ctx); err != nil {
		return nil, routing.Layout{}, b.explain(subject, err)
	}
	layout, err := b.inspector.Layout(ctx)
	if err != nil {
		return nil, routing.Layout{}, b.explain(subject, err)
	}
	return b.entitiesIn(layout), layout, nil
}

func (b *Bus) prepareToRead(ctx context.Context) error {
	if err := b.Check(ctx); err != nil {
		return err
	}
	if err := b.catalog.sync(ctx); err != nil {
		return err
	}
	return b.catalog.checkReadable()
}

// entitiesIn recovers the entities of a layout, with their stored settings.
func (b *Bus) entitiesIn(layout routing.Layout) []Entity {
	// An unbound queue fits several topics. Its record says which.
	storedByQueue := map[string]*entity{}
	for _, e := range b.catalog.all() {
		if e.Kind == mapping.KindSubscription {
			storedByQueue[e.Queue()] = e
		}
	}
	var entities []Entity
	for _, d := range mapping.Recover(layout) {
		stored := b.catalog.stored(d.Ref)
		if stored == nil && d.Kind == mapping.KindSubscription && len(d.Rules) == 0 {
			stored = storedByQueue[d.Queue()]
		}
		e := Entity{Definition: d}
		if stored != nil {
			e = stored.Entity
			e.Settings.QueueType = d.Settings.QueueType
		}
		entities = append(entities, e)
	}
	slices.SortFunc(entities, func(a, b Entity) int { return a.Compare(b.Ref) })
	return entities
}

func (b *Bus) describe(ctx context.Context, ref mapping.Ref) (Entity, error) {
	var (
		e      = Entity{Definition: mapping.Definition{Ref: ref}}
		exists bool
		err    error
	)
	if ref.Kind == mapping.KindSubscription {
		e.Definition, exists, err = b.findSubscription(ctx, ref)
	} else {
		var kind mapping.Kind
		kind, err = b.kindOf(ctx, ref.Name)
		exists = kind == ref.Kind
	}
	if err != nil {
		return Entity{}, err
	}
	if !exists {
		return Entity{}, notFound(ref, createHint)
	}
	if stored := b.catalog.stored(ref); stored != nil {
		return stored.Entity, stored.unreadable
	}
	return e, nil
}

func (b *Bus) findSubscription(ctx context.Context, ref mapping.Ref) (d mapping.Definition, exists bool, err error) {
	d.Ref = ref
	queue := ref.Queue()
	if exists, err = b.queueExists(ctx, queue); !exists || b.catalog.stored(ref) != nil {
		return d, exists, err
	}
	if exists, err = b.exchangeExists(ctx, ref.Topic); !exists {
		return d, false, err
	}
	bindings, err := b.inspector.Bindings(ctx, queue)
	if errors.Is(err, broker.ErrNoManagement) {
		return d, true, nil
	} else if err != nil {
		return d, false, err
	}
	// The dead-letter exchange is assumed, so that an unbound queue counts as a subscription with no rules.
	found := mapping.Recover(routing.Layout{
		Exchanges: []routing.Exchange{{Name: ref.Topic}, {Name: naming.DeadLetterExchange(queue)}},
		Queues:    []routing.Queue{{Name: queue}},
		Bindings:  bindings,
	})
	i := slices.IndexFunc(found, func(d mapping.Definition) bool { return d.Ref == ref })
	if i < 0 {
		return d, false, nil
	}
	d.Rules = found[i].Rules
	return d, true, nil
}

// kindOf says whether the exchange called name is a topic's or a queue's, or "" if neither.
func (b *Bus) kindOf(ctx context.Context, name string) (mapping.Kind, error) {
	if exists, err := b.exchangeExists(ctx, name); !exists {
		return "", err
	}
	if b.catalog.stored(mapping.TopicRef(name)) != nil {
		return mapping.KindTopic, nil
	}
	if derived, err := b.isDerived(ctx, name); derived || err != nil {
		return "", err
	}
	// Go by the dead-letter exchange: a policy may have expired the queue itself.
	isQueue, err := b.exchangeExists(ctx, naming.DeadLetterExchange(name))
	if isQueue && b.catalog.stored(mapping.QueueRef(name)) == nil {
		var isSubscription bool
		isSubscription, err = b.isSubscriptionQueue(ctx, name)
		isQueue = !isSubscription
	}
	if isQueue {
		return mapping.KindQueue, err
	}
	return mapping.KindTopic, err
}

// kindOfTarget is kindOf for deciding whether a message may be dropped. It takes
// nothing for a topic that could be a queue which has lost its dead-letter exchange.
func (b *Bus) kindOfTarget(ctx context.Context, name string) (mapping.Kind, error) {
	if b.catalog.stored(mapping.QueueRef(name)) != nil {
		return mapping.KindQueue, nil
	}
	kind, err := b.kindOf(ctx, name)
	if err != nil || kind != mapping.KindTopic {
		return kind, err
	}
	if hasQueue, err := b.queueExists(ctx, name); !hasQueue {
		return kind, err
	}
	if isSubscription, err := b.isSubscriptionQueue(ctx, name); isSubscription || err != nil {
		return kind, err
	}
	return mapping.KindQueue, nil
}

// isDerived reports whether an exchange is another entity's -FE or -DLE.
func (b *Bus) isDerived(ctx context.Context, exchange string) (bool, error) {
	if queue, ok := naming.ParseDeadLetterExchange(exchange); ok {
		return b.queueExists(ctx, queue)
	}
	if topic, ok := naming.ParseFilterExchange(exchange); ok {
		return b.exchangeExists(ctx, topic)
	}
	return false, nil
}

// isSubscriptionQueue tells the queue of subscription "b" of topic "a" from that of a queue "a_b".
func (b *Bus) isSubscriptionQueue(ctx context.Context, queue string) (bool, error) {
	for _, topic := range naming.PossibleTopics(queue) {
		exists, err := b.exchangeExists(ctx, topic)
		if err != nil {
			return false, err
		}
		if !exists {
			continue
		}
		bindings, err := b.inspector.Bindings(ctx, queue)
		if errors.Is(err, broker.ErrNoManagement) {
			return false, nil
		}
		return len(bindings) > 0 && !slices.ContainsFunc(bindings, func(b routing.Binding) bool { return b.Source == queue }), err
	}
	return false, nil
}

// withCaseHint adds to a CodeNotFound the name that differs by case alone, if the broker shows one at once.
func (b *Bus) withCaseHint(ctx context.Context, queueOrExchange string, err error) error {
	if !HasCode(err, CodeNotFound) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	layout, _ := b.inspector.Layout(ctx)
	var names []string
	for _, exchange := range layout.Exchanges {
		names = append(names, exchange.Name)
	}
	for _, queue := range layout.Queues {
		names = append(names, queue.Name)
	}
	for _, name := range names {
		if name != queueOrExchange && strings.EqualFold(name, queueOrExchange) {
			return &Error{CodeNotFound, fmt.Errorf("%w; the broker has %q, and RabbitMQ's names are case-sensitive", errors.Unwrap(err), name)}
		}
	}
	return err
}
