package receive

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
)

// pickDeferred searches the deferred queue, and returns the messages in the order in which they were
// asked for. They stay on the channel that found them, which joins the inventory.
func pickDeferred(ctx context.Context, c *entityConsumer, sequences []int64) ([]*unackedMessage, error) {
	o, queue := c.origin, names.DeferredQueue(c.origin.queue)
	if o.session != nil {
		// The session's end waits for this mutex, and so finds the channel and gives its messages back before the next owner comes.
		if err := c.prefetcher.mu.Lock(ctx); err != nil {
			return nil, err
		}
		defer c.prefetcher.mu.Unlock()
		if err := c.inventory.check(); err != nil {
			return nil, err
		}
	}
	lock, err := o.Transport.Locks.Acquire(ctx, names.QueueLock(queue))
	if err != nil {
		return nil, err
	}
	cursor, err := o.Queues.OpenCursorUnder(ctx, queue, lock)
	if err != nil {
		return nil, err
	}
	found, err := searchDeferred(ctx, o, cursor, sequences)
	if err == nil {
		err = cursor.GiveBack(ctx)
	}
	if err != nil {
		cursor.KeepAll(ctx, found)
		cursor.Close(ctx, lock.Release)
		return nil, err
	}
	lock.Release(ctx)

	place := map[int64]int{}
	for i, sequence := range slices.Backward(sequences) {
		place[sequence] = i
	}
	picked := c.inventory.attach(newQueueChannel(deferredChannel, queue, cursor.Reader), found)
	slices.SortFunc(picked, func(a, b *unackedMessage) int { return place[a.msg.Sequence] - place[b.msg.Sequence] })
	return picked, nil
}

// searchDeferred takes messages until it has found them all, and keeps the others to be given back.
func searchDeferred(ctx context.Context, o *origin, cursor *browse.Cursor, sequences []int64) (found []broker.Delivery, err error) {
	missing := map[int64]bool{}
	for _, sequence := range sequences {
		missing[sequence] = true
	}
	for n := len(missing); len(missing) > 0; n *= 2 {
		n = min(n, browse.BatchSize)
		batch, err := cursor.Take(ctx, n)
		for _, d := range batch {
			if sequence := wire.Sequence(d.Message); missing[sequence] && o.owns(d.Message) {
				delete(missing, sequence)
				found = append(found, d)
			} else {
				cursor.Keep(ctx, d)
			}
		}
		if err != nil && (!buserr.IsMissing(err) || len(missing) == 0) {
			return found, err
		}
		if err != nil || len(batch) == 0 {
			subject := fmt.Sprintf("deferred message %d of %v", slices.Min(slices.Collect(maps.Keys(missing))), o)
			return found, buserr.MessageNotFound.Mark(buserr.NotFound(subject, "it was never deferred, is settled, or is locked by a receiver"))
		}
	}
	return found, nil
}
