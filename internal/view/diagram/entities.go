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
