package core

import (
	"cmp"
	"context"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Recorded lists the entities with stored settings, as of the last call that
// read them, even if their objects are gone.
func (b *Bus) Recorded() []Entity {
	var entities []Entity
	for _, e := range b.catalog.all() {
		entities = append(entities, e.Entity)
	}
	return entities
}

// DeclareMissing declares the objects that the definitions lack. Unlike Ensure, it
// removes nothing and stores nothing. It needs the management API.
func (b *Bus) DeclareMissing(ctx context.Context, definitions []mapping.Definition) error {
	return b.change(ctx, "restoring objects", func(ctx context.Context) error {
		live, err := b.inspector.Layout(ctx)
		if err != nil {
			return err
		}
		definitions := b.withQueueType(definitions)
		var p plan
		for _, change := range mapping.Drift(live, definitions) {
			p.include(mapping.Change{Add: change.Add}, mapping.Definition{}, mapping.Definition{})
		}
		add, _ := mapping.Diff(routing.Layout{}, p.add)
		if err := b.addExchanges(ctx, add.Exchanges, definitions); err != nil {
			return err
		}
		if err := b.newQueues.ensure(ctx, add.Queues...); err != nil {
			return err
		}
		keepDeadLetterKeys(add.Bindings, live)
		if err := b.addBindings(ctx, add.Bindings, definitions); err != nil {
			return err
		}
		return inParallel(ctx, lostExits(&survey{layout: live, complete: true}, add), b.bindIfPossible)
	})
}

// keepDeadLetterKeys binds a foreign queue's -DLE, which may be direct, by the key that its dead letters get.
func keepDeadLetterKeys(bindings []routing.Binding, live routing.Layout) {
	keys := map[string]string{}
	for _, queue := range live.Queues {
		if key, ok := queue.Arguments["x-dead-letter-routing-key"].(string); ok {
			keys[naming.DeadLetterExchange(queue.Name)] = key
		}
	}
	for i, binding := range bindings {
		bindings[i].Key = cmp.Or(binding.Key, keys[binding.Source])
	}
}
