package browse

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
)

// A Browser that removes messages spreads those that it keeps over up to maxChannels, with at least minPerChannel on each.
const maxChannels, minPerChannel = 64, 1000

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
	hasRemoved   bool
}

// AvoidGets has the Browser go by the queue's count, which can lag, so it suits a caller that will look
// again. It spares the risk of a get: one that meets the death of the queue's leader costs the whole connection.
func (b *Browser) AvoidGets() { b.cursor.AvoidGets(true) }

// KeepConsumersOrder has the Browser take the queue's whole backlog in one step, and give it back in one.
// A consumer then waits for the look, where it would have got later messages before the hidden ones.
// It does nothing where that costs too much. Call it before the first Next, and then remove nothing.
func (b *Browser) KeepConsumersOrder(ctx context.Context) error {
	c := b.cursor
	stats, err := c.queues.tr.Objects.Stat(ctx, c.queue)
	if err != nil || !c.queues.maySeize(ctx, c.queue, stats) {
		return b.explain(err)
	}
	c.seizure, b.depth = &seizure{backlog: uint64(stats.Ready)}, stats.Ready //nolint:gosec // A count is not negative.
	return b.explain(c.intake.expect(stats.Ready, c.Reader.Seize(ctx)))
}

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
			c.removed = append(c.removed, d.Tag)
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

// Remove has a message of the latest batch acked at the next call. The caller has made it safe elsewhere, or wants it gone.
func (b *Browser) Remove(i int) {
	if !b.removed[i] {
		b.removed[i], b.hasRemoved = true, true
		b.cursor.removed = append(b.cursor.removed, b.batch[i].Tag)
	}
}

// Flush returns once the broker has the removals.
func (b *Browser) Flush(ctx context.Context) error {
	if err := b.cursor.stop(ctx); err != nil {
		return b.explain(err)
	}
	return b.explain(b.cursor.Reader.Flush(ctx))
}

// Close gives the other messages back. If ctx has ended, that goes on until the client is closed.
func (b *Browser) Close(ctx context.Context) {
	b.keepBatch(ctx)
	if c := b.cursor; c.intake.largest > 0 {
		c.queues.largest.Add(c.queue, c.intake.largest)
	}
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
	if b.hasRemoved {
		if err := c.changeChannel(ctx, max(minPerChannel, b.depth/maxChannels)); err != nil {
			return nil, err
		}
	}
	batch, err := c.Take(ctx, n)
	b.batch, b.removed = batch, make([]bool, len(batch))
	b.taken += len(batch)
	if err == nil && b.depth < 0 {
		var ready int
		ready, err = c.queues.tr.Objects.Ready(ctx, c.queue)
		b.depth = b.taken + c.intake.pending() + ready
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
