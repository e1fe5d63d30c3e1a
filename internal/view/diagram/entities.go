package diagram

import (
	"slices"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// OfEntities makes the graph of the entities that a layout holds.
func OfEntities(definitions []mapping.Definition, layout routing.Layout) Graph {
	return New(withoutPlumbing(layout, definitions), func(q routing.Queue) string {
		if exchange, ok := q.Arguments["x-dead-letter-exchange"].(string); ok {
			return exchange
		}
		return naming.DeadLetterExchange(q.Name)
	})
}

// Needed makes the graph of what the definitions need, and marks what live lacks of it.
func Needed(definitions []mapping.Definition, live routing.Layout) Graph {
	var needed routing.Layout
	for _, d := range definitions {
		own, shared := d.Layout()
		needed.Exchanges = slices.Concat(needed.Exchanges, shared.Exchanges, own.Exchanges)
		needed.Queues = append(needed.Queues, own.Queues...)
		needed.Bindings = slices.Concat(needed.Bindings, shared.Bindings, own.Bindings)
	}
	needed, _ = mapping.Diff(routing.Layout{}, needed) // Without repeats.
	missing, _ := mapping.Diff(live, needed)
	liveQueues := map[string]routing.Queue{}
	for _, q := range live.Queues {
		liveQueues[q.Name] = q
	}
	for i, q := range needed.Queues {
		if found, ok := liveQueues[q.Name]; ok {
			needed.Queues[i] = found // It has the true type.
		}
	}

	g := OfEntities(definitions, needed)
	nodes := map[string]Node{}
	for i := range g.Nodes {
		n := &g.Nodes[i]
		n.Missing = n.Kind == "queue" && slices.ContainsFunc(missing.Queues, func(q routing.Queue) bool { return q.Name == n.Name }) ||
			n.Kind == "exchange" && slices.ContainsFunc(missing.Exchanges, func(e routing.Exchange) bool { return e.Name == n.Name })
		nodes[n.ID] = *n
	}
	for i, e := range g.Edges {
		from, to := nodes[e.From], nodes[e.To]
		g.Edges[i].Missing = e.Kind != deadLetter && slices.ContainsFunc(missing.Bindings, func(b routing.Binding) bool {
			return b.Source == from.Name && b.Destination == to.Name && selects(routing.ExchangeType(from.Type), b) == e.Label
		})
	}
	return g
}

// withoutPlumbing drops the helpers that are declared at first use, such as a schedule's many queues.
func withoutPlumbing(layout routing.Layout, definitions []mapping.Definition) routing.Layout {
	declared := map[string]bool{}
	for _, d := range definitions {
		own, shared := d.Layout()
		for _, exchange := range slices.Concat(own.Exchanges, shared.Exchanges) {
			declared[exchange.Name] = true
		}
		for _, queue := range own.Queues {
			declared[queue.Name] = true
		}
	}
	isPlumbing := func(name string) bool {
		_, isHelper := naming.ParseHelper(name)
		return isHelper && !declared[name]
	}
	layout.Exchanges = slices.DeleteFunc(layout.Exchanges, func(e routing.Exchange) bool { return isPlumbing(e.Name) })
	layout.Queues = slices.DeleteFunc(layout.Queues, func(q routing.Queue) bool { return isPlumbing(q.Name) })
	layout.Bindings = slices.DeleteFunc(layout.Bindings, func(b routing.Binding) bool { return isPlumbing(b.Source) || isPlumbing(b.Destination) })
	return layout
}
