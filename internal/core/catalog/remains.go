package catalog

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Remains recognises the subscriptions whose queue is gone, as when a policy has expired it. Their dead-letter
// exchange is left, and maybe their dead letters. To a program they do not exist, but an operator must see them.
type Remains struct {
	tr      *transport.Transport
	catalog *Catalog
}

// NewRemains returns a Remains.
func NewRemains(tr *transport.Transport, catalog *Catalog) Remains { return Remains{tr, catalog} }

// In lists those of a layout.
func (r Remains) In(layout routing.Layout) (lost []Entity) {
	for _, refs := range candidatesIn(layout) { // The name can fit several topics. A record says which.
		stored := slices.IndexFunc(refs, func(ref mapping.Ref) bool { return r.catalog.Stored(ref) != nil })
		lost = append(lost, r.entity(refs[max(stored, 0)]))
	}
	return lost
}

// certainIn lists those that can be nobody else's, so that deleting their topic takes no other entity's dead letters.
func (r Remains) certainIn(layout routing.Layout) (lost []Entity) {
	for _, refs := range candidatesIn(layout) {
		if owner := r.catalog.OwnerOf(refs[0].Queue()); len(refs) == 1 && (owner == nil || owner.Ref == refs[0]) {
			lost = append(lost, r.entity(refs[0]))
		}
	}
	return lost
}

// candidatesIn lists, for each dead-letter exchange that has lost its queue, the subscriptions whose it may be.
func candidatesIn(layout routing.Layout) (candidates [][]mapping.Ref) {
	isExchange, isQueue := map[string]bool{}, map[string]bool{}
	for _, exchange := range layout.Exchanges {
		isExchange[exchange.Name] = true
	}
	for _, queue := range layout.Queues {
		isQueue[queue.Name] = true
	}
	for _, exchange := range layout.Exchanges {
		queue, ok := naming.ParseDeadLetterExchange(exchange.Name)
		if !ok || isQueue[queue] || isExchange[queue] {
			continue
		}
		var refs []mapping.Ref
		for _, topic := range naming.PossibleTopics(queue) {
			// The exchange of a queue has a dead-letter exchange beside it, and a topic's has none.
			if name, ok := naming.ParseSubscriptionQueue(queue, topic); ok && isExchange[topic] && !isExchange[naming.DeadLetterExchange(topic)] {
				refs = append(refs, mapping.SubscriptionRef(topic, name))
			}
		}
		if len(refs) > 0 {
			candidates = append(candidates, refs)
		}
	}
	return candidates
}

// Find asks after one, by AMQP alone.
func (r Remains) Find(ctx context.Context, ref mapping.Ref) (e Entity, isLost bool, err error) {
	if ref.Kind != mapping.KindSubscription {
		return Entity{}, false, nil
	}
	for _, exchange := range []struct {
		name   string
		exists bool
	}{{naming.DeadLetterExchange(ref.Queue()), true}, {ref.Topic, true}, {ref.Queue(), false}, {naming.DeadLetterExchange(ref.Topic), false}} {
		if exists, err := r.tr.Objects.ExchangeExists(ctx, exchange.name); exists != exchange.exists || err != nil {
			return Entity{}, false, err
		}
	}
	hasQueue, err := r.tr.Objects.QueueExists(ctx, ref.Queue())
	return r.entity(ref), !hasQueue && err == nil, err
}

func (r Remains) entity(ref mapping.Ref) Entity {
	if stored := r.catalog.Stored(ref); stored != nil {
		return stored.Entity
	}
	return Entity{Definition: mapping.Definition{Ref: ref}}
}
