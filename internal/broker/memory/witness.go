package memory

import (
	"context"

	"github.com/relbus/relbus/routing"
)

func (c *conn) DeclareWitness(ctx context.Context, binding routing.Binding) error {
	if err := c.DeclareExchange(ctx, routing.Exchange{Name: binding.Source, Type: routing.Fanout}); err != nil {
		return err
	}
	err := c.Bind(ctx, binding)
	c.broker.mu.Lock()
	defer c.broker.unlock()
	if c.broker.witnesses == nil {
		c.broker.witnesses = map[string]struct{}{}
	}
	c.broker.witnesses[binding.Source] = struct{}{}
	c.broker.dropWitnesses()
	return err
}

// dropWitnesses deletes the auto-delete exchanges that have lost their last binding.
func (b *Broker) dropWitnesses() {
	for name := range b.witnesses {
		if !b.router.HasBindings(name) {
			b.router.RemoveExchange(name)
			delete(b.witnesses, name)
		}
	}
}
