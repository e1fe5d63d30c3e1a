package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Finder recognises entities by the broker's objects, whoever created them, and adds their stored
// settings. It has no state, and goes by the [Catalog] as last read.
type Finder struct {
	tr      *transport.Transport
	catalog *Catalog
}

// NewFinder returns a Finder.
func NewFinder(tr *transport.Transport, catalog *Catalog) Finder { return Finder{tr, catalog} }

// Find returns one entity, or CodeNotFound. A subscription's Rules are nil
// if it has no stored settings and there is no management API to show its bindings.
func (f Finder) Find(ctx context.Context, ref mapping.Ref) (Entity, error) {
	var (
		e      = Entity{Definition: mapping.Definition{Ref: ref}}
		exists bool
		err    error
	)
	if ref.Kind == mapping.KindSubscription {
		e.Definition, exists, err = f.findSubscription(ctx, ref)
	} else {
		var kind mapping.Kind
		kind, err = f.KindOf(ctx, ref.Name)
		exists = kind == ref.Kind
	}
	if err != nil {
		return Entity{}, err
	}
	if !exists {
		return Entity{}, buserr.NotFound(ref, buserr.CreateHint)
	}
	if stored := f.catalog.Stored(ref); stored != nil {
		return stored.Entity, stored.Unreadable
	}
	return e, nil
}

// EntitiesIn recovers the entities of a layout, in the order of [mapping.Ref.Compare].
func (f Finder) EntitiesIn(layout routing.Layout) []Entity {
	// An unbound queue fits several topics. Its record says which.
	storedByQueue := map[string]*Entry{}
	for _, e := range f.catalog.All() {
		if e.Kind == mapping.KindSubscription {
			storedByQueue[e.Queue()] = e
		}
	}
	var entities []Entity
	for _, d := range mapping.Recover(layout) {
		stored := f.catalog.Stored(d.Ref)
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

// SubscriptionsOf lists a topic's subscriptions, with those that have lost their queue.
// If the broker cannot list them, it returns the stored ones with the error.
func (f Finder) SubscriptionsOf(ctx context.Context, topic string) (subscriptions []Entity, err error) {
	layout, err := f.tr.Inspector.Layout(ctx)
	for _, e := range append(f.EntitiesIn(layout), Remains(f).certainIn(layout)...) {
		if e.Topic == topic && f.catalog.Stored(e.Ref) == nil {
			subscriptions = append(subscriptions, e)
		}
	}
	for _, e := range f.catalog.SubscriptionsOf(topic) {
		subscriptions = append(subscriptions, e.Entity)
	}
	return subscriptions, err
}

// KindOf says whether the exchange called name is a topic's or a queue's, or "" if neither.
func (f Finder) KindOf(ctx context.Context, name string) (mapping.Kind, error) {
	if exists, err := f.tr.Objects.ExchangeExists(ctx, name); !exists {
		return "", err
	}
	if f.catalog.Stored(mapping.TopicRef(name)) != nil {
		return mapping.KindTopic, nil
	}
	if derived, err := f.isDerived(ctx, name); derived || err != nil {
		return "", err
	}
	// Go by the dead-letter exchange: a policy may have expired the queue itself.
	isQueue, err := f.tr.Objects.ExchangeExists(ctx, naming.DeadLetterExchange(name))
	if isQueue && f.catalog.Stored(mapping.QueueRef(name)) == nil {
		var isSubscription bool
		isSubscription, err = f.isSubscriptionQueue(ctx, name)
		isQueue = !isSubscription
	}
	if isQueue {
		return mapping.KindQueue, err
	}
	return mapping.KindTopic, err
}

// KindOfTarget is KindOf for deciding whether a message may be dropped. It takes
// nothing for a topic that could be a queue which has lost its dead-letter exchange.
func (f Finder) KindOfTarget(ctx context.Context, name string) (mapping.Kind, error) {
	if f.catalog.Stored(mapping.QueueRef(name)) != nil {
		return mapping.KindQueue, nil
	}
	kind, err := f.KindOf(ctx, name)
	if err != nil || kind != mapping.KindTopic {
		return kind, err
	}
	if hasQueue, err := f.tr.Objects.QueueExists(ctx, name); !hasQueue {
		return kind, err
	}
	if isSubscription, err := f.isSubscriptionQueue(ctx, name); isSubscription || err != nil {
		return kind, err
	}
	return mapping.KindQueue, nil
}

func (f Finder) findSubscription(ctx context.Context, ref mapping.Ref) (d mapping.Definition, exists bool, err error) {
	d.Ref = ref
	queue := ref.Queue()
	if exists, err = f.tr.Objects.QueueExists(ctx, queue); !exists || f.catalog.Stored(ref) != nil {
		return d, exists, err
	}
	if exists, err = f.tr.Objects.ExchangeExists(ctx, ref.Topic); !exists {
		return d, false, err
	}
	bindings, err := f.tr.Inspector.Bindings(ctx, queue)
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

// isDerived reports whether an exchange is another entity's -FE or -DLE.
func (f Finder) isDerived(ctx context.Context, exchange string) (bool, error) {
	if queue, ok := naming.ParseDeadLetterExchange(exchange); ok {
		return f.tr.Objects.QueueExists(ctx, queue)
	}
	if topic, ok := naming.ParseFilterExchange(exchange); ok {
		return f.tr.Objects.ExchangeExists(ctx, topic)
	}
	return false, nil
}

// isSubscriptionQueue tells the queue of subscription "b" of topic "a" from that of a queue "a_b".
func (f Finder) isSubscriptionQueue(ctx context.Context, queue string) (bool, error) {
	for _, topic := range naming.PossibleTopics(queue) {
		exists, err := f.tr.Objects.ExchangeExists(ctx, topic)
		if err != nil {
			return false, err
		}
		if !exists {
			continue
		}
		bindings, err := f.tr.Inspector.Bindings(ctx, queue)
		if errors.Is(err, broker.ErrNoManagement) {
			return false, nil
		}
		return len(bindings) > 0 && !slices.ContainsFunc(bindings, func(b routing.Binding) bool { return b.Source == queue }), err
	}
	return false, nil
}
