package bus

import (
	"context"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
)

// maxPeekSize ends a page early. The SDKs go on from the last message that they got.
const maxPeekSize = 16 << 20

func peek(ctx context.Context, c *call) (response, error) {
	from, count := c.integer("from-sequence-number"), c.integer("message-count")
	receiver, err := c.receiver()
	if err != nil {
		return response{}, err
	}
	found, err := c.address.source(receiver).Peek(ctx, int(min(max(count, 0), receive.MaxReceive)), &from)
	if len(found) == 0 {
		return noContent, err
	}
	var entries []any
	for i, size := 0, 0; i < len(found) && size < maxPeekSize; i++ {
		m := fromStored(&found[i])
		payload := codec.AppendMessage(nil, &m)
		entries, size = append(entries, codec.Map{{Key: "message", Value: payload}}), size+len(payload)
	}
	return respond(codec.Entry{Key: "messages", Value: entries}), nil
}
