package mapping

import (
	"strconv"

	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Expand checks a topology and returns its objects, in an order that does not
// depend on the order of its entities.
func Expand(topology Topology) (routing.Layout, error) {
	definitions, err := topology.Definitions()
	if err != nil {
		return routing.Layout{}, err
	}
	var all layoutBuilder
	for _, d := range definitions {
		own, shared := d.Layout()
		all.merge(shared)
		all.merge(own)
	}
	return all.Layout, nil
}

// Layout returns the objects of an entity that passes [Definition.Check]. Those
// in own go when it is deleted. Those in shared belong to a subscription's
// topic: its exchange, and the ones behind that, such as T-FE, which last while
// any subscription uses them.
func (d Definition) Layout() (own, shared routing.Layout) {
	var mine, topics layoutBuilder
	switch d.Kind {
	case KindTopic:
		mine.exchange(d.Name, routing.Fanout, nil)
		if d.Settings.CaptureUnrouted {
			mine.queue(helper(naming.RoleUnrouted, "", d.Name), queueargs.Keeping(string(d.Settings.QueueType)))
		}
	case KindQueue:
		inlet := d.addQueues(&mine)
		mine.exchange(d.Name, routing.Fanout, nil)
		mine.bind(inlet(d.Name, "", nil))
	case KindSubscription:
		topics.exchange(d.Topic, routing.Fanout, nil)
		d.addRoutes(&mine, &topics, d.addQueues(&mine))
	}
	return mine.Layout, topics.Layout
}

// inlet makes a binding from source to wherever an entity's messages enter it.
type inlet func(source, key string, arguments routing.Table) routing.Binding

func toQueue(name string) inlet {
	return func(source, key string, arguments routing.Table) routing.Binding {
		return routing.Binding{Source: source, Destination: name, Key: key, Arguments: arguments}
	}
}

func toExchange(name string) inlet {
	return func(source, key string, arguments routing.Table) routing.Binding {
		return routing.Binding{Source: source, Destination: name, ToExchange: true, Key: key, Arguments: arguments}
	}
}

func (d Definition) addQueues(own *layoutBuilder) inlet {
	queue, queueType := d.Queue(), string(d.Settings.QueueType)
	deadExchange, deadQueue := naming.DeadLetterExchange(queue), naming.DeadLetterQueue(queue)
	arguments := func() routing.Table {
		if d.Settings.DropExpired {
			return queueargs.Keeping(queueType)
		}
		return queueargs.DeadLettering(queueType, deadExchange)
	}

	own.exchange(deadExchange, routing.Fanout, nil)
	own.queue(queue, arguments())
	own.queue(deadQueue, queueargs.Keeping(queueType))
	if target := d.Settings.ForwardDeadLettersTo; target != "" {
		own.bind(toExchange(target)(deadExchange, "", nil))
	} else {
		own.bind(toQueue(deadQueue)(deadExchange, "", nil))
	}

	switch {
	case d.Settings.ForwardTo != "" && !d.EvaluatesOnReceipt(): // Else clients forward from the queue.
		// The alternate exchange turns messages into dead letters if the target goes.
		forward := helper(naming.RoleForward, "", queue)
		own.exchange(forward, routing.Fanout, routing.Table{"alternate-exchange": deadExchange})
		own.bind(toExchange(d.Settings.ForwardTo)(forward, "", nil))
		return toExchange(forward)
	case d.Settings.Partitions > 0:
		spread := helper(naming.RolePartition, "", queue)
		own.exchange(spread, routing.ConsistentHash, routing.Table{"hash-header": wire.PartitionKeyHeader})
		for i := range d.Settings.Partitions {
			partition, ordered := helper(naming.RolePartition, strconv.Itoa(i), queue), arguments()
			ordered["x-single-active-consumer"] = true
			own.queue(partition, ordered)
			own.bind(toQueue(partition)(spread, "1", nil))
		}
		return toExchange(spread)
	default:
		return toQueue(queue)
	}
}

func (d Definition) addRoutes(own, shared *layoutBuilder, into inlet) {
	behindTopic := func(name string, kind routing.ExchangeType) string {
		shared.exchange(name, kind, nil)
		shared.bind(toExchange(name)(d.Topic, "", nil))
		return name
	}
	byValue := func() string { return behindTopic(naming.FilterExchange(d.Topic), routing.Direct) }

	routes, _ := routesFor(d.Rules) // Check reports the error.
	if routes.everything {
		own.bind(into(d.Topic, "", nil))
	}
	for _, value := range routes.values {
		own.bind(into(byValue(), value, nil))
	}
	for _, pattern := range routes.patterns {
		own.bind(into(behindTopic(helper(naming.RolePatterns, "", d.Topic), routing.Topic), pattern, nil))
	}
	for _, n := range routes.narrowings {
		n.add(d.Topic, own, shared, into)
	}
	for _, match := range routes.matches {
		if !match.hasSubject {
			own.bind(into(behindTopic(helper(naming.RoleHeaders, "", d.Topic), routing.Headers), "", match.arguments))
			continue
		}
		// No exchange sees both the key and the headers, so two stand in a row.
		narrowed := helper(naming.RoleSubject, naming.Digest(match.subject), d.Queue())
		own.exchange(narrowed, routing.Headers, nil)
		own.bind(toExchange(narrowed)(byValue(), match.subject, nil))
		own.bind(into(narrowed, "", match.arguments))
	}
}

func helper(role naming.Role, detail, owner string) string {
	return naming.Helper{Role: role, Detail: detail, Owner: owner}.String()
}
