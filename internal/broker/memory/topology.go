package memory

import (
	"cmp"
	"context"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func reserved(name string) bool { return name == "" || strings.HasPrefix(name, "amq.") }

func refuseReserved(kind, name string) error {
	return refuse(broker.CodeAccessRefused, "the %s name %q is reserved for the broker", kind, name)
}

func (c *conn) DeclareExchange(ctx context.Context, exchange routing.Exchange) error {
	return c.do(ctx, func(b *Broker) error {
		if err := cmp.Or(checkName("exchange name", exchange.Name), checkTable(exchange.Arguments)); err != nil {
			return err
		}
		switch exchange.Type {
		case routing.Direct, routing.Fanout, routing.Topic, routing.Headers, routing.ConsistentHash:
		default:
			return refuse(broker.CodeUnsupported, "the offline broker has no exchange type %q", exchange.Type)
		}
		if err := c.may.configure("exchange", exchange.Name); err != nil {
			return err
		}
		if _, exists := b.router.Exchange(exchange.Name); !exists {
			if reserved(exchange.Name) {
				return refuseReserved("exchange", exchange.Name)
			}
			if err := c.may.divert("exchange", exchange.Name, exchange.Arguments["alternate-exchange"]); err != nil {
				return err
			}
		}
		if exchange.Arguments["hash-header"] == broker.SequenceHeader {
			b.routesOnSequence = true
		}
		return refusal(b.router.AddExchange(exchange))
	})
}

func (c *conn) DeclareQueue(ctx context.Context, declared routing.Queue) (stats broker.QueueStats, err error) {
	err = c.do(ctx, func(*Broker) error {
		q, err := c.declare(declared, nil)
		if err == nil {
			stats = q.stats()
		}
		return err
	})
	return stats, err
}

func (c *conn) DeclareExclusive(ctx context.Context, name string) error {
	return c.declareOwn(ctx, routing.Queue{Name: name, Arguments: routing.Table{"x-max-length": 0, "x-overflow": "drop-head"}})
}

func (c *conn) DeclareMailbox(ctx context.Context, name string) error {
	return c.declareOwn(ctx, routing.Queue{Name: name})
}

func (c *conn) declareOwn(ctx context.Context, queue routing.Queue) error {
	return c.do(ctx, func(*Broker) error {
		q, err := c.declare(queue, c)
		if err == nil {
			c.exclusive[q] = struct{}{}
		}
		return err
	})
}

func (c *conn) declare(declared routing.Queue, owner *conn) (*queue, error) {
	b := c.broker
	if err := c.may.configure("queue", declared.Name); err != nil {
		return nil, err
	}
	q, err := c.queue(declared.Name)
	switch {
	case err != nil && !broker.Is(err, broker.CodeNotFound):
		return nil, err
	case q != nil && q.owner != owner:
		return nil, refuse(broker.CodeLocked, "queue %q exists and differs in being exclusive", declared.Name)
	case reserved(declared.Name):
		return nil, refuseReserved("queue", declared.Name)
	}
	if err := checkTable(declared.Arguments); err != nil {
		return nil, err
	}
	wanted, err := parseSettings(declared, b.is43)
	if err != nil {
		return nil, err
	}
	if q == nil {
		if err := cmp.Or(c.may.divert("queue", declared.Name, declared.Arguments["x-dead-letter-exchange"]),
			b.admitQueue(declared.Name, wanted.kind)); err != nil {
			return nil, err
		}
		if err := b.router.AddQueue(declared); err != nil {
			return nil, refusal(err)
		}
		q = &queue{broker: b, name: declared.Name, owner: owner, settings: wanted}
		b.queues[q.name] = q
		q.govern(b.match(q))
	} else if err := q.checkSame(q.name, wanted); err != nil {
		return nil, err
	}
	q.declared()
	return q, nil
}

func (c *conn) Bind(ctx context.Context, binding routing.Binding) error {
	return c.do(ctx, func(b *Broker) error {
		if err := cmp.Or(c.mayBind(binding), b.admitBinding(binding)); err != nil {
			return err
		}
		if _, ok := binding.Arguments[broker.SequenceHeader]; ok {
			b.routesOnSequence = true
		}
		return refusal(b.router.AddBinding(binding))
	})
}

func (c *conn) Unbind(ctx context.Context, binding routing.Binding) error {
	return c.do(ctx, func(b *Broker) error {
		if err := c.mayBind(binding); err != nil {
			return err
		}
		b.router.RemoveBinding(binding)
		b.dropWitnesses()
		return nil
	})
}

func (c *conn) mayBind(binding routing.Binding) error {
	if err := cmp.Or(checkName("exchange name", binding.Source), checkName("binding destination", binding.Destination),
		checkName("binding key", binding.Key), checkTable(binding.Arguments), c.may.bind(binding)); err != nil {
		return err
	}
	if binding.Source == "" || binding.ToExchange && binding.Destination == "" {
		return refuse(broker.CodeAccessRefused, "the default exchange cannot be bound")
	}
	if !binding.ToExchange {
		if _, err := c.queue(binding.Destination); !broker.Is(err, broker.CodeNotFound) {
			return err
		}
	}
	return nil
}

func (c *conn) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	return c.do(ctx, func(b *Broker) error {
		if err := cmp.Or(checkName("exchange name", name), c.may.configure("exchange", name)); err != nil {
			return err
		}
		if reserved(name) {
			return refuseReserved("exchange", name)
		}
		if ifUnused && b.router.HasBindings(name) {
			return refuse(broker.CodePrecondition, "exchange %q is in use", name)
		}
		b.router.RemoveExchange(name)
		b.dropWitnesses()
		return nil
	})
}

func (c *conn) DeleteQueue(ctx context.Context, name string) error {
	return c.do(ctx, func(b *Broker) error {
		if err := c.may.configure("queue", name); err != nil {
			return err
		}
		q, err := c.queue(name)
		if err == nil {
			b.deleteQueue(q)
		} else if !broker.Is(err, broker.CodeNotFound) {
			return err
		}
		return nil
	})
}

func (c *conn) StatExchange(ctx context.Context, name string) error {
	return c.do(ctx, func(b *Broker) error {
		if err := cmp.Or(checkName("exchange name", name), c.may.stat(b.mode.Version, "exchange", name)); err != nil {
			return err
		}
		if name == "" {
			return refuseReserved("exchange", name)
		}
		if _, exists := b.router.Exchange(name); !exists {
			return noExchange(name)
		}
		return nil
	})
}

func (c *conn) StatQueue(ctx context.Context, name string) (stats broker.QueueStats, err error) {
	err = c.do(ctx, func(*Broker) error {
		q, err := c.statQueue(name)
		if err == nil {
			q.declared()
			stats = q.stats()
		}
		return err
	})
	return stats, err
}

func (c *conn) StatAll(ctx context.Context, exchanges, queues []string) error {
	for _, name := range exchanges {
		if err := c.StatExchange(ctx, name); err != nil {
			return err
		}
	}
	return c.do(ctx, func(*Broker) error {
		for _, name := range queues {
			if _, err := c.statQueue(name); err != nil {
				return err
			}
		}
		return nil
	})
}

// statQueue finds a queue for a passive declare.
func (c *conn) statQueue(name string) (*queue, error) {
	if err := c.may.stat(c.broker.mode.Version, "queue", name); err != nil {
		return nil, err
	}
	return c.queue(name)
}

func (c *conn) Purge(ctx context.Context, name string) (purged int, err error) {
	err = c.do(ctx, func(*Broker) error {
		q, err := c.workQueue(name)
		if err == nil {
			purged = q.purge()
		}
		return err
	})
	return purged, err
}

// workQueue finds a queue from which messages can be removed.
func (c *conn) workQueue(name string) (*queue, error) {
	if err := c.may.read("queue", name); err != nil {
		return nil, err
	}
	q, err := c.queue(name)
	if err == nil && q.kind == streamQueue {
		return nil, refuse(broker.CodePrecondition, "queue %q is a stream, so messages cannot be taken from it", name)
	}
	return q, err
}
