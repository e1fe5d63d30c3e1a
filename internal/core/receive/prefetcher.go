package receive

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// prefetcher starts and stops the consumers that fill an inventory, and gives back what no receiver takes.
type prefetcher struct {
	mover
	// mu is held while consumers are started, stopped or looked past.
	mu syncx.Mutex
}

// ensurePrefetch makes sure that the broker will push want more messages, if it has them.
func (p *prefetcher) ensurePrefetch(ctx context.Context, e *catalog.Entry, want int) error {
	tr := p.origin.Transport
	if p.origin.session != nil {
		return p.wantOfSession(want)
	}
	for _, queue := range p.origin.queues(e) {
		if p.newPrefetch(queue, want) == 0 {
			continue
		}
		// Connect here, where the caller learns why that takes long. Then a
		// consumer is started whole, whether or not the caller still waits.
		if err := tr.Conns.Retry(ctx, func() error {
			if _, err := tr.Conns.Control.Get(ctx); err != nil {
				return err
			}
			return tr.Tasks.Finish(ctx, func(ctx context.Context) error { return p.startConsumer(ctx, queue, want) })
		}); err != nil {
			return err
		}
	}
	return nil
}

func (p *prefetcher) wantOfSession(want int) error {
	inv := p.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if c := inv.channelLocked(p.origin.queue); c != nil && c.ready.len() > 0 {
		return nil // Its next message waits for a retry.
	}
	return p.origin.session.Want(want)
}

// newPrefetch returns the prefetch of the consumer that a queue needs for want more messages, or 0 if it has one.
func (p *prefetcher) newPrefetch(queue string, want int) int {
	inv, partitions := p.inventory, p.origin.entry().Settings.Partitions
	inv.mu.Lock()
	defer inv.mu.Unlock()
	var w window
	if c := inv.channelLocked(queue); c != nil {
		w = c.window
	}
	switch {
	case p.origin.kindOf(queue) != partitionChannel:
		return inv.prefetch.newPrefetch(w, want, time.Now())
	case w.prefetch == 0:
		return inv.prefetch.ofPartition(partitions)
	default:
		return 0
	}
}

func (p *prefetcher) startConsumer(ctx context.Context, queue string, want int) error {
	if err := p.mu.Lock(ctx); err != nil {
		return err
	}
	defer p.mu.Unlock()
	inv, prefetch := p.inventory, p.newPrefetch(queue, want)
	if err := inv.check(); prefetch == 0 || err != nil {
		return err
	}
	c, err := p.openChannel(ctx, queue)
	if err != nil {
		return err
	}
	if err = p.stopConsumer(ctx, c, c.reader.Cancel); err == nil {
		if c.kind == sharedChannel {
			c.reader.Bound(maxReadyBytes)
		}
		err = c.reader.Start(ctx, prefetch)
	}
	if err != nil {
		inv.lose(c, err)
		return err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	c.window.prefetch = prefetch
	inv.alarm.Set(time.Now().Add(idleAfter))
	return nil
}

// openChannel returns the channel on a queue, which it opens if need be.
func (p *prefetcher) openChannel(ctx context.Context, queue string) (*queueChannel, error) {
	o, kind := p.origin, p.origin.kindOf(queue)
	if c := p.inventory.liveChannel(queue); c != nil {
		return c, nil
	}
	if kind == partitionChannel {
		// A partition changes hands every second or two, and each time its prefetched messages go back.
		l := o.Policies.Of(ctx, queue, catalog.SenderMaxAge)
		if key := l.FirstOf(policy.DeliveryLimit, policy.DelayedRetry); key != "" {
			return nil, fmt.Errorf("%w: %w", buserr.ErrOrderAtRisk, l.Refusal(key, "would act on messages that no receiver was given"))
		}
	}
	reader, err := o.Transport.Conns.OpenReader(ctx, queue, p.inventory.wake)
	if err != nil {
		return nil, err
	}
	c := newQueueChannel(kind, queue, reader)
	p.inventory.attach(c, nil)
	return c, nil
}

// stopConsumer ends a channel's consumer, if any, by its reader's Cancel or Park, and takes in all that it was given.
func (p *prefetcher) stopConsumer(ctx context.Context, c *queueChannel, stop func(context.Context) error) error {
	if err := stop(ctx); err != nil {
		return err
	}
	inv := p.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.pullLocked(c) && c.ready.len() > 0 {
		syncx.Signal(inv.wake)
	}
	c.consumer++
	c.window = window{}
	return nil
}

// releasePrefetched gives the broker back the ready messages of the channels that should release
// them, or with all of every channel, and closes those that then hold nothing.
func (p *prefetcher) releasePrefetched(ctx context.Context, all bool) {
	if p.mu.Lock(ctx) != nil {
		return
	}
	defer p.mu.Unlock()
	inv, now := p.inventory, time.Now()
	inv.mu.Lock()
	due := slices.DeleteFunc(slices.Clone(inv.channels), func(c *queueChannel) bool {
		c.advanceSlice(now)
		return c.kind == sessionChannel || !inv.pullLocked(c) || !all && !c.shouldRelease(inv.demand, now)
	})
	inv.mu.Unlock()
	for _, c := range due {
		if c.kind == partitionChannel {
			p.leavePartition(ctx, c)
		} else if err := p.giveBack(ctx, c); err != nil {
			inv.lose(c, err)
		}
	}
	if len(due) > 0 {
		syncx.Signal(inv.wake) // A waiting receiver needs a new consumer.
	}
}

func (p *prefetcher) giveBack(ctx context.Context, c *queueChannel) error {
	inv, stop := p.inventory, c.reader.Cancel
	inv.mu.Lock()
	if c.ready.out > 0 {
		stop = c.reader.Park
	}
	inv.mu.Unlock()
	if err := p.stopConsumer(ctx, c, stop); err != nil {
		return err
	}
	now := time.Now()
	inv.mu.Lock()
	isEnding := inv.endCause != nil
	leaving := c.ready.takeIf(func(m *unackedMessage) bool { return isEnding || !m.isDelayed(now) })
	surplus := c.surplus
	c.isLent, c.surplus = true, nil
	inv.mu.Unlock()

	cursor := p.origin.Queues.CursorForPrefetch(c.queue, c.reader, inv.wake)
	leaving = p.storeChanges(ctx, c, leaving)
	for _, m := range leaving {
		cursor.KeepReturned(ctx, m.tag, m.msg, m.returns)
	}
	for _, tag := range surplus {
		cursor.KeepReturned(ctx, tag, nil, 0)
	}
	err := cursor.GiveBack(ctx)

	inv.mu.Lock()
	if life := cursor.LastFresh(); life != (wire.Life{}) {
		inv.crashes.remember(life, 0)
	}
	for _, m := range leaving {
		c.done(m)
		inv.crashes.remember(wire.LifeOf(m.msg), m.attempts)
	}
	c.isLent = false
	isSpent := err == nil && !c.isClosed && (isEnding || c.ready.isEmpty())
	if isSpent {
		inv.detachLocked(c)
	}
	inv.mu.Unlock()
	if isSpent {
		c.confirmBeforeClose(ctx)
		c.reader.Close(ctx)
	} else if err == nil {
		err = c.reader.Park(ctx)
	}
	return err
}

// leavePartition closes a partition's channel, which hands the queue and its
// messages to the next receiver in one step. It must not while a message is out.
func (p *prefetcher) leavePartition(ctx context.Context, c *queueChannel) {
	inv := p.inventory
	inv.mu.Lock()
	isBusy := c.ready.out > 0 || !c.ready.nextDue(time.Now()).IsZero()
	if c.isClosed || isBusy && inv.endCause == nil {
		inv.mu.Unlock()
		return
	}
	leaving := inv.detachLocked(c)
	inv.mu.Unlock()

	p.storeChanges(ctx, c, leaving)
	c.confirmBeforeClose(ctx)
	c.reader.HandOver(ctx)
}

// storeChanges tells the broker the attempts of the messages that are leaving,
// if it can. It returns those that are still to be given back.
func (p *prefetcher) storeChanges(ctx context.Context, c *queueChannel, leaving []*unackedMessage) []*unackedMessage {
	tr := p.origin.Transport
	changed := slices.DeleteFunc(slices.Clone(leaving), func(m *unackedMessage) bool { return !m.hasChanged() })
	if len(changed) == 0 || p.origin.isDeadLetters || tr.Publisher.IsBlocked() {
		return leaving
	}
	if c.kind.isOrdered() {
		_ = syncx.Parallel(ctx, changed, func(ctx context.Context, m *unackedMessage) error {
			p.records.write(ctx, m, m.attempts)
			return nil
		})
		return leaving
	}
	unchanged := slices.DeleteFunc(slices.Clone(leaving), (*unackedMessage).hasChanged)
	ctx, cancel := context.WithTimeout(ctx, sideWorkTimeout)
	defer cancel()
	if err := p.requeue(ctx, changed...); err != nil {
		tr.Log.Warn("delivery counts were not stored", "entity", p.origin.String(), "error", err)
		return leaving
	}
	return unchanged
}

// pause keeps messages from passing between this client and the broker until resume is called.
// A peek looks at both in turn, and would miss such a message or show it twice.
func (p *prefetcher) pause(ctx context.Context) (resume func(), err error) {
	tasks := p.origin.Transport.Tasks
	stopped, resumed := make(chan error, 1), make(chan struct{})
	// Stopping a consumer must not be left half done, so it does not go by the caller's context.
	if !tasks.Go(func() {
		stopping, cancel := context.WithTimeout(tasks.UntilClosing(), syncx.TaskTimeout)
		defer cancel()
		if err := p.mu.Lock(ctx); err != nil {
			stopped <- err
			return
		}
		defer syncx.Signal(p.inventory.wake)
		defer p.mu.Unlock()
		p.stopForPeek(stopping)
		stopped <- nil
		select {
		case <-resumed:
		case <-tasks.UntilClosing().Done():
		}
	}) {
		return nil, buserr.ErrClosed
	}
	select {
	case err = <-stopped:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		close(resumed)
		return nil, err
	}
	return func() { close(resumed) }, nil
}

func (p *prefetcher) stopForPeek(ctx context.Context) {
	for _, c := range p.inventory.allChannels() {
		if c.kind == sharedChannel {
			_ = p.stopConsumer(ctx, c, c.reader.Park) // A channel that has failed holds nothing.
		}
	}
}
