package receive

import (
	"context"

	"github.com/relbus/relbus/internal/core/buserr"
)

// entityConsumer is all that a client holds of one origin. The client's
// receivers share it, and it outlives them while messages are locked.
type entityConsumer struct {
	service    *Service
	origin     origin
	inventory  inventory
	mover      mover
	screener   screener
	prefetcher prefetcher
	// receivers is guarded by the service's mutex.
	receivers int
}

// init makes a zero consumer ready. It works in place, since the parts point to each other.
func (c *entityConsumer) init(service *Service, from origin, wake chan struct{}) {
	c.service, c.origin = service, from
	o, inv := &c.origin, &c.inventory
	inv.origin, inv.wake, inv.locks, inv.crashes = o, wake, newLockTable(service.lastID.Add(1)), newCrashDetector()
	inv.alarm.Ring = func() { o.Transport.Tasks.GoWithTimeout(c.runTimers) }
	c.mover = mover{o, inv, attemptRecords{o, &inv.crashes}}
	c.screener.mover, c.prefetcher.mover = c.mover, c.mover
}

func (c *entityConsumer) id() uint32 { return c.inventory.locks.id }

// handOut locks picked messages for the user or, with deletes, acks them.
func (c *entityConsumer) handOut(ctx context.Context, picked []*unackedMessage, deletes bool) []Received {
	if len(picked) == 0 {
		return nil
	}
	received, acked := c.inventory.handOut(picked, deletes)
	c.mover.records.delete(ctx, acked...)
	return received
}

// confirm waits until the broker has an ack.
func (c *entityConsumer) confirm(ctx context.Context, ack sentAck) error {
	m := ack.message
	switch err := m.channel.awaitAcks(ctx, ack.number); {
	case err == nil:
		// Delete the attempt record only after the broker has the ack, or a crash here resets the count.
		c.mover.records.delete(ctx, m)
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		c.inventory.countFailure(m)
		return buserr.ErrLockLost
	}
}

// runTimers does what is due by the clock: it ends expired locks, and gives back what has waited too long.
func (c *entityConsumer) runTimers(ctx context.Context) {
	for _, m := range c.inventory.expireLocks() {
		attempts := m.attempts
		if c.origin.Transport.Publisher.IsBlocked() || c.mover.fail(ctx, m, failure{}) != nil {
			m.attempts = attempts + 1
			c.inventory.putBack(0, m)
		}
	}
	c.releasePrefetched(ctx, false)
	c.inventory.setAlarm()
}

func (c *entityConsumer) releasePrefetched(ctx context.Context, all bool) {
	c.prefetcher.releasePrefetched(ctx, all)
	c.service.forgetIfUnused(c)
}

// end gives back all that the consumer holds, because the client closes. The locked messages count a failed delivery.
func (c *entityConsumer) end(ctx context.Context) {
	c.inventory.end(buserr.ErrClosed, true)
	c.releasePrefetched(ctx, true)
}
