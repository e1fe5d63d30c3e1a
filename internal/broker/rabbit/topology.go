package rabbit

import (
	"cmp"
	"context"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func (c *conn) DeclareExchange(ctx context.Context, exchange routing.Exchange) error {
	kind := string(exchange.Type)
	arguments, err := c.limits.arguments(exchange.Arguments)
	if err = cmp.Or(checkName("exchange name", exchange.Name), checkName("exchange type", kind), err); err != nil {
		return err
	}
	return c.call(ctx, func(ch *channel) error {
		err := ch.ExchangeDeclare(exchange.Name, kind, true, false, false, false, arguments)
		// The code for this differs between versions.
		var reply *amqp.Error
		if errors.As(err, &reply) && strings.HasSuffix(reply.Reason, " exchange type '"+kind+"'") {
			return refusef(broker.CodeUnsupported, "the broker has no exchange type %q; a plugin may provide it", kind)
		}
		return err
	})
}

func (c *conn) DeclareQueue(ctx context.Context, queue routing.Queue) (broker.QueueStats, error) {
	arguments, err := c.limits.arguments(queue.Arguments)
	if err != nil {
		return broker.QueueStats{}, err
	}
	if queue.Arguments["x-queue-type"] == "quorum" {
		if err := c.tombstones.await(ctx, queue.Name); err != nil {
			return broker.QueueStats{}, err
		}
	}
	if queue.Arguments["x-queue-type"] == "stream" {
		return c.declareStream(ctx, queue.Name, arguments)
	}
	return c.queueCall(ctx, queue.Name, func(ch *channel) (amqp.Queue, error) {
		return ch.QueueDeclare(queue.Name, true, false, false, false, arguments)
	})
}

func (c *conn) DeclareExclusive(ctx context.Context, name string) error {
	_, err := c.queueCall(ctx, name, func(ch *channel) (amqp.Queue, error) {
		// The type is stated because a virtual host's default may not allow exclusivity, and the overflow because a policy's may refuse.
		return ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-queue-type": "classic", "x-max-length": int64(0), "x-overflow": "drop-head"})
	})
	return err
}

func (c *conn) DeclareMailbox(ctx context.Context, name string) error {
	_, err := c.queueCall(ctx, name, func(ch *channel) (amqp.Queue, error) {
		return ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-queue-type": "classic"})
	})
	return err
}

func (c *conn) StatQueue(ctx context.Context, name string) (broker.QueueStats, error) {
	stats, err := c.queueCall(ctx, name, func(ch *channel) (amqp.Queue, error) {
		return ch.QueueDeclarePassive(name, true, false, false, false, nil)
	})
	if c.isVersion3() && broker.Is(err, broker.CodeNotFound) {
		c.tombstones.add(name) // Someone else may just have deleted it.
	}
	return stats, err
}

func (c *conn) DeleteQueue(ctx context.Context, name string) error {
	_, err := c.queueCall(ctx, name, func(ch *channel) (amqp.Queue, error) {
		_, err := ch.QueueDelete(name, false, false, false)
		return amqp.Queue{}, err
	})
	if c.isVersion3() {
		c.tombstones.add(name)
	}
	probe{c, name}.forgetKind()
	return err
}

func (c *conn) Purge(ctx context.Context, queue string) (int, error) {
	stats, err := c.queueCall(ctx, queue, func(ch *channel) (amqp.Queue, error) {
		purged, err := ch.QueuePurge(queue, false)
		return amqp.Queue{Messages: purged}, err
	})
	return stats.Ready, err
}

func (c *conn) queueCall(ctx context.Context, name string, f func(*channel) (amqp.Queue, error)) (broker.QueueStats, error) {
	if err := checkQueueName(name); err != nil {
		return broker.QueueStats{}, err
	}
	var queue amqp.Queue
	err := c.call(ctx, func(ch *channel) (err error) {
		queue, err = f(ch)
		return err
	})
	if err != nil {
		return broker.QueueStats{}, blameName(name, err)
	}
	return broker.QueueStats{Ready: queue.Messages, Consumers: queue.Consumers}, nil
}

func (c *conn) StatExchange(ctx context.Context, name string) error {
	if err := checkName("exchange name", name); err != nil {
		return err
	}
	return blameName(name, c.call(ctx, func(ch *channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeFanout, true, false, false, false, nil)
	}))
}

func (c *conn) StatAll(ctx context.Context, exchanges, queues []string) error {
	for _, name := range exchanges {
		if err := checkName("exchange name", name); err != nil {
			return err
		}
	}
	for _, name := range queues {
		if err := checkQueueName(name); err != nil {
			return err
		}
	}
	return c.call(ctx, func(ch *channel) error {
		// The broker answers these only by closing the channel, which the last call then finds.
		for _, name := range exchanges {
			_ = ch.ExchangeDeclarePassive(name, amqp.ExchangeFanout, true, false, false, true, nil)
		}
		for _, name := range queues {
			_, _ = ch.QueueDeclarePassive(name, true, false, false, true, nil)
		}
		if ch.Qos(0, 0, false) != nil {
			return ch.cause()
		}
		return nil
	})
}

func (c *conn) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	if err := checkName("exchange name", name); err != nil {
		return err
	}
	return c.call(ctx, func(ch *channel) error { return ch.ExchangeDelete(name, ifUnused, false) })
}

func (c *conn) Bind(ctx context.Context, b routing.Binding) error {
	arguments, err := c.bindingArguments(b)
	if err != nil {
		return err
	}
	return c.call(ctx, func(ch *channel) error {
		if b.ToExchange {
			return ch.ExchangeBind(b.Destination, b.Key, b.Source, false, arguments)
		}
		return ch.QueueBind(b.Destination, b.Key, b.Source, false, arguments)
	})
}

func (c *conn) Unbind(ctx context.Context, b routing.Binding) error {
	arguments, err := c.bindingArguments(b)
	if err != nil {
		return err
	}
	return c.call(ctx, func(ch *channel) error {
		unbind := func(arguments amqp.Table) error {
			if b.ToExchange {
				return ch.ExchangeUnbind(b.Destination, b.Key, b.Source, false, arguments)
			}
			return ch.QueueUnbind(b.Destination, b.Key, b.Source, arguments)
		}
		// A listing does not show integer widths, and most other clients write 32 bits.
		if narrow, differs := narrowed(arguments); differs {
			if err := unbind(narrow); err != nil {
				return err
			}
		}
		return unbind(arguments)
	})
}

// bindingArguments checks a binding and gives its numbers one width each,
// because the broker counts their AMQP types as part of its identity.
// Numbers in a nested amqp.Table keep their widths, as they have in existing bindings.
func (c *conn) bindingArguments(b routing.Binding) (amqp.Table, error) {
	arguments, err := c.limits.arguments(b.Arguments)
	err = cmp.Or(checkName("exchange name", b.Source), checkName("binding destination", b.Destination), checkName("binding key", b.Key), err)
	if err == nil && !b.ToExchange {
		err = checkQueueName(b.Destination)
	}
	for key, value := range arguments {
		arguments[key] = broker.Widen(value)
	}
	return arguments, err
}
