package receive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/deferral"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
)

// pickDeferred returns the messages in the order in which they were asked for, or none.
// Those that have expired it disposes of, and takes for not found.
func pickDeferred(ctx context.Context, c *entityConsumer, sequences []int64) ([]*unackedMessage, error) {
	o := &c.origin
	picked, err := borrowDeferred(ctx, c, sequences)
	if missing, ok := errors.AsType[*deferral.MissingError](err); ok {
		return nil, deferredNotFound(o, missing.Sequence, "it was never deferred, is settled, or is locked by a receiver")
	}
	place := map[int64]int{}
	for i, sequence := range slices.Backward(sequences) {
		place[sequence] = i
	}
	slices.SortStableFunc(picked, func(a, b *unackedMessage) int { return place[wire.Sequence(a.msg)] - place[wire.Sequence(b.msg)] })

	e, now := o.entry(), time.Now()
	isLive := func(m *unackedMessage) bool { return o.isDeadLetters || !admission.HasExpired(e, m.msg, now) }
	expired := slices.DeleteFunc(slices.Clone(picked), isLive)
	if len(expired) == 0 {
		return picked, err
	}
	notFound := deferredNotFound(o, wire.Sequence(expired[0].msg), "it has expired")
	live := slices.DeleteFunc(picked, func(m *unackedMessage) bool { return !isLive(m) })
	spared, err := c.screener.screen(ctx, e, expired)
	c.inventory.putBack(0, append(live, spared...)...)
	// The next call must find the live ones, so they do not wait for the timers.
	_ = o.Transport.Tasks.Finish(ctx, func(ctx context.Context) error {
		c.releasePrefetched(ctx, false)
		return nil
	})
	return nil, cmp.Or(err, notFound)
}

// borrowDeferred has the readers on which the messages are lent join the inventory.
func borrowDeferred(ctx context.Context, c *entityConsumer, sequences []int64) (picked []*unackedMessage, err error) {
	request := deferral.Request{Queue: names.DeferredQueue(c.origin.queue), Sequences: sequences}
	if session := c.origin.session; session != nil {
		// The session's end waits for this mutex, and so finds the channel and gives its messages back before the next owner comes.
		if err := c.prefetcher.mu.Lock(ctx); err != nil {
			return nil, err
		}
		defer c.prefetcher.mu.Unlock()
		if err := c.inventory.check(); err != nil {
			return nil, err
		}
		request.Session = new(session.ID())
	}
	loans, err := c.service.deferred.Take(ctx, request)
	for _, loan := range loans {
		picked = append(picked, c.inventory.attach(newQueueChannel(deferredChannel, request.Queue, loan.Reader), loan.Deliveries)...)
	}
	return picked, err
}

func deferredNotFound(o *origin, sequence int64, why string) error {
	return buserr.MessageNotFound.Mark(buserr.NotFound(fmt.Sprintf("deferred message %d of %v", sequence, o), why))
}
