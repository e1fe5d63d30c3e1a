package bus

import (
	"cmp"
	"context"
	"slices"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/mapping"
)

// maxPeekSize ends a page early. The SDKs go on from the last message that they got.
const maxPeekSize = 16 << 20

func peek(ctx context.Context, c *call) (response, error) {
	from, count := c.integer("from-sequence-number"), c.integer("message-count")
	found, err := peekPage(ctx, c, int(min(max(count, 0), receive.MaxReceive)), from)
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

func peekPage(ctx context.Context, c *call, n int, from int64) ([]receive.Received, error) {
	if c.entity.Kind == mapping.KindTopic && !c.address.isDeadLetters && c.err == nil {
		return peekAtTopic(ctx, c, n, from)
	}
	receiver, err := c.receiver()
	if err != nil {
		return nil, err
	}
	return c.address.source(receiver).Peek(ctx, n, &from)
}

// peekAtTopic shows what is scheduled on a topic, which holds nothing else: the n with the lowest sequence numbers from one on.
func peekAtTopic(ctx context.Context, c *call, n int, from int64) (found []receive.Received, _ error) {
	err := c.bus.Receivers.Scan(ctx, c.entity.Ref, receive.Scheduled, receive.ScanOptions{}, func(r receive.Received) error {
		if r.Message.Sequence >= from {
			i, _ := slices.BinarySearchFunc(found, r.Message.Sequence, func(other receive.Received, sequence int64) int {
				return cmp.Compare(other.Message.Sequence, sequence)
			})
			found = slices.Insert(found, i, r)
			found = found[:min(len(found), n)]
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}
