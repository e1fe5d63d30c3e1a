package core

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
)

// Browser goes once through the messages that a queue held when it began.
// Those that are not removed stay, in order, whatever interrupts it. It is for
// one goroutine, and hides the messages that it has passed until it is closed.
type Browser struct {
	cursor *cursor
	lock   *lock
	// depth is -1 until the first batch.
	depth, taken int
	batch        []broker.Delivery
	removed      []bool
	// strays counts those that Next has removed.
	strays int
}

// Browse opens a Browser. With alone, it first waits for others that browse alone, so that it misses nothing.
func (b *Bus) Browse(ctx context.Context, queue string, alone bool) (*Browser, error) {
	l := &lock{}
	if alone {
		var err error
		if l, err = b.lock(ctx, queueLock(queue)); err != nil {
			return nil, b.explain(queueSubject(queue), err)
		}
	}
	return b.browseUnder(ctx, queue, l)
}

// browseUnder takes over a lock.
func (b *Bus) browseUnder(ctx context.Context, queue string, l *lock) (*Browser, error) {
	c, err := b.openCursor(ctx, queue)
	if err != nil {
		l.release(ctx)
		return nil, b.explain(queueSubject(queue), err)
	}
	return &Browser{cursor: c, lock: l, depth: -1}, nil
}

// Next returns up to n more messages, and none at the end. What lies in a DLQ
// although it never was the entity's is removed, not shown.
func (br *Browser) Next(ctx context.Context, n int) ([]broker.Delivery, error) {
	c := br.cursor
	for {
		batch, err := br.take(ctx, n)
		if _, isDead := naming.ParseDeadLetterQueue(c.queue); err != nil || len(batch) == 0 || !isDead {
			return batch, c.bus.explain(queueSubject(c.queue), err)
		}
		arrived := c.bus.marks()
		br.batch = slices.DeleteFunc(batch, func(d broker.Delivery) bool {
			if !c.bus.isStray(ctx, d.Message, arrived) {
				return false
			}
			br.taken, br.depth, br.strays = br.taken-1, br.depth-1, br.strays+1
			_ = c.reader.Settle(d.Tag, broker.Ack) // If this fails, it is met again.
			return true
		})
		if len(br.batch) > 0 {
			return br.batch, nil
		}
	}
}

func (br *Browser) take(ctx context.Context, n int) ([]broker.Delivery, error) {
	c := br.cursor
	br.keepBatch(ctx)
	if br.depth >= 0 {
		n = min(n, br.depth-br.taken)
	}
	if n <= 0 {
		return nil, nil
	}
	batch, err := c.take(ctx, min(n, batchSize))
	br.batch, br.removed = batch, make([]bool, len(batch))
	br.taken += len(batch)
	if err == nil && br.depth < 0 {
		var ready int
		ready, err = c.bus.ready(ctx, c.queue)
		br.depth = br.taken + ready
	}
	if err != nil {
		return nil, err
	}
	return batch, nil
}

// Depth is how many messages there were, once Next has been called.
func (br *Browser) Depth() int { return max(br.depth, 0) }

// Remove acks a message of the latest batch. The caller has made it safe elsewhere, or wants it gone.
func (br *Browser) Remove(i int) {
	if !br.removed[i] {
		br.removed[i] = true
		_ = br.cursor.reader.Settle(br.batch[i].Tag, broker.Ack) // Flush reports a failure.
	}
}

// Flush returns once the broker has the removals.
func (br *Browser) Flush(ctx context.Context) error {
	return br.cursor.bus.explain(queueSubject(br.cursor.queue), br.cursor.reader.Flush(ctx))
}

func (br *Browser) keepBatch(ctx context.Context) {
	for i := range br.batch {
		if !br.removed[i] {
			br.cursor.keep(ctx, br.batch[i].Tag, br.batch[i].Message)
		}
	}
	br.batch = nil
}

// Close gives the other messages back. If ctx has ended, that goes on until the Bus is closed.
func (br *Browser) Close(ctx context.Context) {
	br.keepBatch(ctx)
	br.cursor.close(ctx, br.lock.release)
}
