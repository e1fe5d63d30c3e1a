package receive

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// idleAfter is how long after its last receive a client keeps prefetched messages from others.
	idleAfter = 100 * time.Millisecond
	// staleAfter is how long a prefetched message may wait for a receiver that has slowed down.
	staleAfter = time.Second
	// settlingPace is the longest pause between acks at which the user counts as busy with a batch.
	settlingPace = idleAfter / 2
	// A receiver makes way on a partition after one to two times partitionSlice, if its own
	// messages are settled within yieldWindow. A quorum queue does not tell whether another receiver waits.
	partitionSlice = time.Second
	yieldWindow    = 250 * time.Millisecond
)

// channelKind says how a channel treats its queue.
type channelKind uint8

const (
	// sharedChannel competes with other consumers, and gives its prefetch back when idle.
	sharedChannel channelKind = iota
	// partitionChannel is its queue's single active consumer, and hands out one message per key at a time.
	partitionChannel
	// sessionChannel has no reader: its source is the session, whose messages the keeper holds.
	sessionChannel
	// deferredChannel holds messages picked from the deferred queue, and takes no more.
	deferredChannel
)

func (k channelKind) isOrdered() bool { return k == partitionChannel || k == sessionChannel }

// source is where deliveries come from, and acks go. Its methods are those of a [broker.Reader].
type source interface {
	Take(into []broker.Delivery) ([]broker.Delivery, error)
	Settle(tag uint64, verdict broker.Verdict) error
	Flush(ctx context.Context) error
}

// queueChannel is a channel on one queue, with the unacked messages that it holds.
type queueChannel struct {
	kind   channelKind
	queue  string
	reader broker.Reader
	// source is the reader, or the session.
	source source

	// acked counts the acks that were handed to the reader, and confirmed those that the broker is known to have.
	acked, confirmed atomic.Uint64
	flushing         syncx.Mutex

	// The inventory's mutex guards the fields below.
	ready  readyQueue
	window window
	// surplus has the tags of deliveries that were dropped for want of room, and are to be given back.
	surplus []uint64
	// lastAcked is when a message was last acked while no receiver waited.
	lastAcked time.Time
	// consumer numbers the consumers, since the messages of earlier ones do not count against the window.
	consumer uint32
	// isClosed says that the broker has, or is about to have, all of its messages back.
	isClosed bool
	// isLent says that a cursor is using the reader.
	isLent bool
	// isolated is the message with a confirmed crash that is out, if any.
	isolated *unackedMessage
	// A partition hands out nothing from sliceEnd until yieldsUntil, so that it can make way for other receivers.
	sliceEnd, yieldsUntil time.Time
}

func newQueueChannel(kind channelKind, queue string, reader broker.Reader) *queueChannel {
	return &queueChannel{kind: kind, queue: queue, reader: reader, source: reader}
}

// awaitAcks returns once the broker has the first n acks. AMQP does not confirm an ack,
// so that takes a round trip, which serves all who acked before it began. It needs no lock.
func (c *queueChannel) awaitAcks(ctx context.Context, n uint64) error {
	if c.confirmed.Load() >= n {
		return nil
	}
	if err := c.flushing.Lock(ctx); err != nil {
		return err
	}
	defer c.flushing.Unlock()
	if c.confirmed.Load() >= n {
		return nil
	}
	acked := c.acked.Load()
	if err := c.source.Flush(ctx); err != nil {
		return err
	}
	c.confirmed.Store(acked)
	return nil
}

// confirmBeforeClose is for a channel that takes no more acks. Once it is closed, those who wait could not learn that theirs had arrived.
func (c *queueChannel) confirmBeforeClose(ctx context.Context) {
	_ = c.awaitAcks(ctx, c.acked.Load()) // If this fails, so does their own wait.
}

// done says that a message is out no longer.
func (c *queueChannel) done(m *unackedMessage) {
	c.ready.done(m)
	if c.isolated == m {
		c.isolated = nil
	}
}

// isSurplus reports whether a delivery is to be dropped and given back. After one, all are, or they would overtake it.
// One with a count of returns is not, since near a delivery limit only a copy of its body can save it.
func (c *queueChannel) isSurplus(d *broker.Delivery) bool {
	return d.Message == nil || c.kind == sharedChannel && (len(c.surplus) > 0 || c.ready.bytes >= maxReadyBytes) && wire.Returns(d.Message) == 0
}

// advanceSlice begins or ends a partition's time to make way.
func (c *queueChannel) advanceSlice(now time.Time) {
	if !now.Before(c.yieldsUntil) {
		c.yieldsUntil = time.Time{}
	}
	if !c.sliceEnd.IsZero() && !now.Before(c.sliceEnd) {
		c.sliceEnd, c.yieldsUntil = time.Time{}, now.Add(yieldWindow)
	}
}

// demand is how much a client's receivers want messages.
type demand struct {
	// waiting counts the receives under way, and lastUsed is when the last one ended.
	waiting  int
	lastUsed time.Time
}

// shouldRelease reports whether the ready messages are to go back to the broker, for other processes.
func (c *queueChannel) shouldRelease(d demand, now time.Time) bool {
	isIdle := d.waiting == 0 && now.Sub(d.lastUsed) >= idleAfter
	switch c.kind {
	case sessionChannel:
		return false
	case deferredChannel:
		return c.ready.out == 0 || c.ready.len() > 0
	case partitionChannel:
		return isIdle || now.Before(c.yieldsUntil)
	default:
		// While a batch is being settled its consumer runs on, which keeps the rest safe from a node's death.
		isIdle = isIdle && (c.ready.out == 0 || now.Sub(c.lastAcked) >= settlingPace)
		first := c.ready.firstUndelayed(now)
		if first == nil || len(c.surplus) > 0 {
			return len(c.surplus) > 0 || isIdle && (c.window.prefetch > 0 || c.ready.isEmpty())
		}
		// Giving back a changed message means publishing it, so the user gets a moment to ask for it again.
		waited := now.Sub(first.readySince)
		return isIdle && (waited >= idleAfter || !first.hasChanged()) || waited >= staleAfter && d.waiting == 0
	}
}

// nextCheck is when the timers should next look at the channel, or the zero time. While a receiver only waits, they need not.
func (c *queueChannel) nextCheck(d demand, now time.Time) time.Time {
	next := c.ready.nextDue(now)
	switch {
	case c.kind == sessionChannel:
		return next
	case c.yieldsUntil.After(now):
		return earlier(next, c.yieldsUntil)
	case len(c.surplus) > 0:
		return now
	case c.ready.firstUndelayed(now) != nil, d.waiting == 0 && c.mayGetMore(now):
		return earlier(next, now.Add(idleAfter))
	case c.sliceEnd.After(now):
		return earlier(next, c.sliceEnd)
	default:
		return next
	}
}

// mayGetMore reports whether deliveries may come that an idle client would have to give back. A parked consumer gets some after a run of acks.
func (c *queueChannel) mayGetMore(now time.Time) bool {
	if c.kind == sharedChannel {
		return c.window.prefetch > 0 || now.Sub(c.lastAcked) < staleAfter
	}
	return c.window.prefetch > 0 && c.ready.out == 0
}
