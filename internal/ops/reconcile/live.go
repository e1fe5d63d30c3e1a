// Package reconcile compares a broker with a topology, or with itself, and mends the difference.
package reconcile

import (
	"context"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Live is a virtual host at one moment.
type Live struct {
	Layout routing.Layout
	// Entities are those that the layout shows or a record tells of, in order.
	Entities []catalog.Entity

	byRef     map[mapping.Ref]catalog.Entity
	queues    map[string]routing.Queue
	exchanges map[string]routing.Exchange
}

// Read lists the virtual host. It needs the management API.
func Read(ctx context.Context, bus *core.Bus) (*Live, error) {
	entities, layout, err := bus.Entities.List(ctx)
	if err != nil {
		return nil, err
	}
	l := &Live{
		Layout: layout, byRef: map[mapping.Ref]catalog.Entity{},
		queues: map[string]routing.Queue{}, exchanges: map[string]routing.Exchange{},
	}
	for _, queue := range layout.Queues {
		l.queues[queue.Name] = queue
	}
	for _, exchange := range layout.Exchanges {
		l.exchanges[exchange.Name] = exchange
	}
	for _, e := range slices.Concat(entities, bus.Entities.Recorded()) {
		if _, listed := l.byRef[e.Ref]; !listed {
			l.byRef[e.Ref], l.Entities = e, append(l.Entities, e)
		}
	}
	slices.SortFunc(l.Entities, func(a, b catalog.Entity) int { return a.Compare(b.Ref) })
	return l, nil
}

// Definitions returns the definitions of the Entities.
func (l *Live) Definitions() []mapping.Definition {
	definitions := make([]mapping.Definition, len(l.Entities))
	for i, e := range l.Entities {
		definitions[i] = e.Definition
	}
	return definitions
}

func isStored(e catalog.Entity) bool { return !e.CreatedAt.IsZero() }

// HasLostItsFilter recognises a subscription with no binding and no record. What it selected is unknown.
func HasLostItsFilter(e catalog.Entity) bool {
	return e.Kind == mapping.KindSubscription && len(e.Rules) == 0 && !isStored(e)
}

// isGuess recognises what may be part of another entity, half made or half deleted.
func isGuess(e catalog.Entity) bool {
	_, isDeadExchange := naming.ParseDeadLetterExchange(e.Name)
	return HasLostItsFilter(e) || e.Kind == mapping.KindTopic && isDeadExchange && !isStored(e)
}

func (l *Live) hasQueue(name string) bool {
	_, ok := l.queues[name]
	return ok
}

func (l *Live) hasExchange(name string) bool {
	_, ok := l.exchanges[name]
	return ok
}

// has reports whether the object that makes an entity is there.
func (l *Live) has(ref mapping.Ref) bool {
	if _, known := l.byRef[ref]; !known {
		return false
	}
	if ref.Kind == mapping.KindTopic {
		return l.hasExchange(ref.Name)
	}
	return l.hasQueue(ref.Queue())
}

// queueType is that of an entity's queue or, failing that, its dead-letter queue, or "".
func (l *Live) queueType(ref mapping.Ref) mapping.QueueType {
	for _, name := range []string{ref.Queue(), names.DeadQueue(ref)} {
		if queue, ok := l.queues[name]; ok && queue.Arguments["x-queue-type"] == string(mapping.Quorum) {
			return mapping.Quorum
		} else if ok {
			return mapping.Classic
		}
	}
	return ""
}

// remains lists the subscriptions of which only the dead-letter objects are left.
func (l *Live) remains() []catalog.Entity {
	var remains []catalog.Entity
	for _, exchange := range l.Layout.Exchanges {
		queue, ok := naming.ParseDeadLetterExchange(exchange.Name)
		if !ok || l.hasQueue(queue) || l.hasExchange(queue) {
			continue
		}
		topics := naming.PossibleTopics(queue)
		i := slices.IndexFunc(topics, l.hasExchange)
		isKnown := slices.ContainsFunc(topics, func(topic string) bool {
			_, known := l.byRef[subscriptionOf(queue, topic)]
			return known
		})
		if i >= 0 && !isKnown {
			remains = append(remains, catalog.Entity{Definition: mapping.Definition{Ref: subscriptionOf(queue, topics[i]), Rules: []filter.Rule{}}})
		}
	}
	return remains
}

func subscriptionOf(queue, topic string) mapping.Ref {
	name, _ := naming.ParseSubscriptionQueue(queue, topic)
	return mapping.SubscriptionRef(topic, name)
}

// seen keeps an object that subscriptions share from being told of twice.
type seen map[string]bool

func (s seen) objectsOf(layout routing.Layout) []view.Object {
	var objects []view.Object
	for _, exchange := range layout.Exchanges {
		objects = append(objects, view.Object{Type: "exchange", Name: exchange.Name})
	}
	for _, queue := range layout.Queues {
		objects = append(objects, view.Object{Type: "queue", Name: queue.Name})
	}
	for _, binding := range layout.Bindings {
		objects = append(objects, bindingObject(binding))
	}
	return slices.DeleteFunc(objects, func(o view.Object) bool {
		id := o.String()
		told := s[id]
		s[id] = true
		return told
	})
}

func bindingObject(b routing.Binding) view.Object {
	o := view.Object{Type: "binding", Source: b.Source, Destination: b.Destination, DestinationType: "queue", Key: b.Key, Arguments: b.Arguments}
	if b.ToExchange {
		o.DestinationType = "exchange"
	}
	return o
}
