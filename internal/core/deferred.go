package core

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// ReceiveDeferred receives the deferred messages with the given sequence
// numbers: all of them, but for those that have expired, or none.
func (r *Receiver) ReceiveDeferred(ctx context.Context, sequences []int64) ([]Received, error) {
	if err := r.check(ctx); err != nil || len(sequences) == 0 {
		return nil, err
	}
	s := r.source
	e, err := s.freshEntity(ctx, true)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	picked, err := s.pickDeferred(ctx, sequences)
	if err == nil {
		picked, err = s.screen(ctx, e, picked)
	}
	if received := s.handOut(ctx, picked, r.deletes); len(received) > 0 || err == nil && len(picked) == 0 {
		return received, nil
	}
	if err == nil {
		err = cmp.Or(s.check(), broker.ErrClosed)
	}
	return nil, s.bus.explain(s, err)
}

// pickDeferred searches the deferred queue. The messages stay on the channel that found them, which becomes a tap.
func (s *source) pickDeferred(ctx context.Context, sequences []int64) ([]*held, error) {
	b, queue := s.bus, deferredQueue(s.queue)
	missing := map[int64]bool{}
	for _, sequence := range sequences {
		missing[sequence] = true
	}
	if s.session != nil {
		// The session's end waits for this turn, and so finds the tap and gives its messages back before the next owner comes.
		if err := s.io.take(ctx); err != nil {
			return nil, err
		}
		defer s.io.release()
		if err := s.check(); err != nil {
			return nil, err
		}
	}
	l, err := b.lock(ctx, queueLock(queue))
	if err != nil {
		return nil, err
	}
	c, err := b.openCursor(ctx, queue)
	if err != nil {
		l.release(ctx)
		return nil, err
	}

	found, err := s.search(ctx, c, missing)
	if isMissing(err) || err == nil && len(missing) > 0 {
		err = notFound(fmt.Sprintf("deferred message %d of %v", slices.Min(slices.Collect(maps.Keys(missing))), s),
			"it was never deferred, is settled, or is locked by a receiver")
	}
	if err == nil {
		err = c.giveBack(ctx)
	}
	if err != nil {
		c.keepAll(ctx, found)
		c.close(ctx, l.release)
		return nil, err
	}
	l.release(ctx)

	place := map[int64]int{}
	for i, sequence := range slices.Backward(sequences) {
		place[sequence] = i
	}
	t := &tap{kind: tapDeferred, queue: queue, reader: c.reader}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps = append(slices.Clip(s.taps), t)
	s.add(t, found)
	picked := t.ready
	t.ready, t.out = nil, len(picked)
	slices.SortFunc(picked, func(a, b *held) int { return place[a.msg.Sequence] - place[b.msg.Sequence] })
	return picked, nil
}

// search takes messages until none of missing is left, and keeps the others to be given back.
func (s *source) search(ctx context.Context, c *cursor, missing map[int64]bool) (found []broker.Delivery, err error) {
	for n := len(missing); len(missing) > 0; n *= 2 {
		n = min(n, batchSize)
		batch, err := c.take(ctx, n)
		for _, d := range batch {
			if sequence := wire.Sequence(d.Message); missing[sequence] && s.isOwn(d.Message) {
				delete(missing, sequence)
				found = append(found, d)
			} else {
				c.keep(ctx, d.Tag, d.Message)
			}
		}
		if err != nil || len(batch) == 0 {
			return found, err
		}
	}
	return found, nil
}
