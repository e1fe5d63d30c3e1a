package rabbit

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/routing"
)

func (c *conn) DeclareWitness(ctx context.Context, binding routing.Binding) error {
	if err := checkName("exchange name", binding.Source); err != nil {
		return err
	}
	if err := c.call(ctx, func(ch *channel) error {
		return ch.ExchangeDeclare(binding.Source, amqp.ExchangeFanout, true, true, false, false, nil)
	}); err != nil {
		return err
	}
	err := c.Bind(ctx, binding)
	if err != nil {
		_ = c.DeleteExchange(ctx, binding.Source, true) // One that never had a binding would stay for good.
	}
	return err
}
