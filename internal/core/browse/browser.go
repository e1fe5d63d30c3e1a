package browse

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
)

// Browser goes once through the messages that a queue held when it began.
// It hides the messages that it has passed until it is closed.
type Browser struct {
	cursor *Cursor
	lock   *transport.Lock
	// depth is -1 until the first batch.
	depth, taken int
	batch        []broker.Delivery
	removed      []bool
	strays       int
}

// AvoidGets has the Browser go by the queue's count, which can lag, so it suits a caller that will look
// again. It spares the risk of a get: one that meets the death of the queue's leader costs the whole connection.
func (b *Browser) AvoidGets() { b.cursor.neverGets = true }

// Next returns up to n more messages, and none at the end. What lies in a DLQ
// although it never was the entity's is removed, not shown.
func (b *Browser) Next(ctx context.Context, n int) ([]broker.Delivery, error) {
	c := b.cursor
	for {
		batch, err := b.take(ctx, n)
		if _, isDead := naming.ParseDeadLetterQueue(c.queue); err != nil || len(batch) == 0 || !isDead {
			return batch, b.explain(err)
		}
		arrived := c.queues.gate.Now()
		b.batch = slices.DeleteFunc(batch, func(d broker.Delivery) bool {
			if !c.queues.gate.IsStray(ctx, d.Message, arrived) {
				return false
			}
			b.taken, b.depth, b.strays = b.taken-1, b.depth-1, b.strays+1
			_ = c.Reader.Settle(d.Tag, broker.Ack) // If this fails, the next look meets the stray again.
			return true
		})
		if len(b.batch) > 0 {
			return b.batch, nil
		}
	}
}

// Depth is how many messages there were, once Next has been called.
func (b *Browser) Depth() int { return max(b.depth, 0) }

// Strays counts the messages that Next has removed.
func (b *Browser) Strays() int { return b.strays }

// Remove acks a message of the latest batch. The caller has made it safe elsewhere, or wants it gone.
func (b *Browser) Remove(i int) {
	if !b.removed[i] {
		b.removed[i] = true
		_ = b.cursor.Reader.Settle(b.batch[i].Tag, broker.Ack) // Flush reports a failure.
	}
}

// Flush returns once the broker has the removals.
func (b *Browser) Flush(ctx context.Context) error { return b.explain(b.cursor.Reader.Flush(ctx)) }

// Close gives the other messages back. If ctx has ended, that goes on until the client is closed.
func (b *Browser) Close(ctx context.Context) {
	b.keepBatch(ctx)
	b.cursor.Close(ctx, b.lock.Release)
}

func (b *Browser) take(ctx context.Context, n int) ([]broker.Delivery, error) {
	c := b.cursor
	b.keepBatch(ctx)
	if b.depth >= 0 {
		n = min(n, b.depth-b.taken)
	}
	if n <= 0 {
		return nil, nil
	}
	batch, err := c.Take(ctx, n)
	b.batch, b.removed = batch, make([]bool, len(batch))
	b.taken += len(batch)
	if err == nil && b.depth < 0 {
		var ready int
		ready, err = c.queues.tr.Objects.Ready(ctx, c.queue)
		b.depth = b.taken + ready
	}
	if err != nil {
		return nil, err
	}
	return batch, nil
}

func (b *Browser) keepBatch(ctx context.Context) {
	for i, d := range b.batch {
		if !b.removed[i] {
			b.cursor.Keep(ctx, d)
		}
	}
	b.batch = nil
}

func (b *Browser) explain(err error) error {
	return b.cursor.queues.tr.Explain(names.Subject(b.cursor.queue), err)
}
