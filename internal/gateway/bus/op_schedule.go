package bus

import (
	"cmp"
	"context"

	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/gateway/codec"
)

// schedule sends messages that have their time among their annotations. In a transaction too, the reply has their sequence numbers.
func schedule(ctx context.Context, c *call) (response, error) {
	payloads := argument(&c.arguments, "messages", `a list of maps, each with a binary "message"`, listOf(func(item any) ([]byte, bool) {
		entry, _ := item.(codec.Map)
		return as[[]byte](entry.Get("message"))
	}))
	sender, err := c.sender()
	if err := cmp.Or(err, c.checkAlarm()); err != nil {
		return response{}, err
	}
	messages, err := appendPayloads(nil, payloads...)
	if err != nil {
		return response{}, err
	}
	pending, err := send.NewPending(ctx, sender, messages)
	if err != nil {
		return response{}, err
	}
	sequences := pending.Number()
	return respond(codec.Entry{Key: "sequence-numbers", Value: codec.ArrayOf(sequences)}), c.perform(ctx, sendStep(c.client, pending, messages))
}

func cancelScheduled(ctx context.Context, c *call) (response, error) {
	sequences := c.integers("sequence-numbers")
	sender, err := c.sender()
	if err != nil {
		return response{}, err
	}
	return respond(), c.perform(ctx, step{size: 8 * len(sequences), do: func(ctx context.Context) error { return sender.Cancel(ctx, sequences) }})
}
