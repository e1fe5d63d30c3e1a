package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// An entity with AutoDeleteOnIdle has a lease: an empty queue that the broker
// expires unless clients keep looking at it. Whoever finds the lease gone
// deletes the entity. The broker's x-expires on the entity's own queue would not
// do: it cannot change, and it does not count sending as use.

const maxSweepInterval = time.Minute

// touchInterval is how often a client in use renews a lease.
func touchInterval(idle time.Duration) time.Duration { return min(idle/4, time.Minute) }

func idleLease(d mapping.Definition) routing.Queue {
	idle := d.Settings.AutoDeleteOnIdle
	life := (idle + touchInterval(idle)).Milliseconds()
	owner := cmp.Or(d.Queue(), d.Name)
	return routing.Queue{
		Name: helper(naming.RoleIdle, string(d.Kind)+"-"+strconv.FormatInt(idle.Milliseconds(), 10), owner),
		Arguments: routing.Table{
			"x-queue-type": "classic", "x-max-length": int64(0),
			"x-expires": min(life, (10 * 365 * 24 * time.Hour).Milliseconds()),
		},
	}
}

// touch records the use of an entity, which may be nil. If that comes too late, it deletes it, with mayDelete.
func (b *Bus) touch(ctx context.Context, e *entity, mayDelete bool) error {
	if e == nil || e.Settings.AutoDeleteOnIdle == 0 {
		return nil
	}
	lease := idleLease(e.Definition).Name
	now := time.Now()
	if now.Sub(b.touched.find(lease)) < touchInterval(e.Settings.AutoDeleteOnIdle) {
		return nil
	}
	exists, err := b.queueExists(ctx, lease)
	switch {
	case isDenied(err):
		return fmt.Errorf("it would be deleted as idle, since its use cannot be recorded: give the user a permission on %q: %w", lease, err)
	case err == nil && !exists && !mayDelete:
		return nil
	case err == nil && !exists:
		err = b.reap(ctx, e.Ref)
	}
	if err == nil || isDenied(err) {
		b.touched.set(lease, now)
		return nil
	}
	return err
}

// sweepIfDue looks for idle entities now and then, while the client is in use.
func (c *catalog) sweepIfDue() {
	due := c.nextSweep.Load()
	if due != 0 && time.Now().UnixNano() >= due && c.nextSweep.CompareAndSwap(due, 0) {
		c.bus.chore(c.bus.sweep)
	}
}

// sweep deletes the entities whose lease is gone. It probes, since any other look would renew the lease.
func (b *Bus) sweep(ctx context.Context) {
	var interval time.Duration
	for _, e := range b.catalog.all() {
		idle := e.Settings.AutoDeleteOnIdle
		if idle == 0 {
			continue
		}
		if interval == 0 || idle < interval {
			interval = min(idle, maxSweepInterval)
		}
		if exists, known := b.probe(ctx, idleLease(e.Definition).Name); known && !exists {
			if err := b.reap(ctx, e.Ref); err != nil {
				b.log.Warn("cannot delete an idle entity", "entity", e.String(), "error", err)
			}
		}
	}
	if interval > 0 {
		b.catalog.nextSweep.Store(time.Now().Add(interval).UnixNano())
	}
}

func (b *Bus) reap(ctx context.Context, ref mapping.Ref) error {
	return b.change(ctx, ref, func(ctx context.Context) error {
		e := b.catalog.stored(ref)
		if e == nil || e.Settings.AutoDeleteOnIdle == 0 {
			return nil
		}
		lease := idleLease(e.Definition)
		if exists, err := b.queueExists(ctx, lease.Name); exists || err != nil {
			return err
		}
		if needed, err := b.isNeeded(ctx, e); err != nil {
			return err
		} else if needed {
			return b.declareQueue(ctx, lease)
		}
		b.log.Info("deleting an idle entity", "entity", ref.String())
		if err := b.delete(ctx, ref); !isMissing(err) {
			return err
		}
		return b.catalog.write(ctx, []record{b.tombstone(ref)})
	})
}

// isNeeded looks for any sign that an entity is not idle, although its lease is gone.
func (b *Bus) isNeeded(ctx context.Context, e *entity) (bool, error) {
	idle, lease := e.Settings.AutoDeleteOnIdle, idleLease(e.Definition)
	// If the lease was renewed less than its life ago, somebody has deleted it.
	if b.forwarderTo(e.Ref) != nil || time.Since(e.UpdatedAt) < idle || time.Since(b.touched.find(lease.Name)) < idle {
		return true, nil
	}
	if isCutShort, err := b.isLeaseCutShort(ctx, e); isCutShort || err != nil {
		return true, err
	}
	// A message is on no queue for a moment as it moves on, so look twice.
	if busy, err := b.isBusy(ctx, e); busy || err != nil {
		return true, err
	}
	if err := b.pause(ctx, quiet); err != nil {
		return true, err
	}
	return b.isBusy(ctx, e)
}

// isLeaseCutShort reports whether a policy expires the lease sooner than it would by itself.
func (b *Bus) isLeaseCutShort(ctx context.Context, e *entity) (bool, error) {
	like := idleLease(e.Definition)
	like.Name = helper(naming.RoleIdle, string(roleTrial)+"-"+naming.Digest(like.Name), cmp.Or(e.Queue(), e.Name))
	if err := b.declareQueue(ctx, like); err != nil {
		return false, err
	}
	l := b.policies.of(ctx, like.Name, policyLease)
	if idle := e.Settings.AutoDeleteOnIdle; l.Expires < idle+touchInterval(idle) {
		b.log.Warn("AutoDeleteOnIdle has no effect", "entity", e.String(), "error", l.Refusal(policy.Expires, "hides how long the entity has been idle"))
		return true, b.deleteQueue(ctx, like.Name)
	}
	return false, b.deleteQueue(ctx, like.Name)
}

// isBusy finds the uses that renew no lease: pending schedules and retries, foreign
// consumers, and messages that arrived without a sender's saying so.
func (b *Bus) isBusy(ctx context.Context, e *entity) (bool, error) {
	if e.Kind != mapping.KindSubscription {
		if waiting, err := b.ladderTo(naming.RoleSchedule, e.Name).waiting(ctx); waiting > 0 || err != nil {
			return true, err
		}
	}
	holders := []mapping.Definition{e.Definition}
	if e.Kind == mapping.KindTopic {
		var err error
		// Without a listing, it is not deleted while it has subscriptions that are not stored.
		if holders, err = b.subscriptionsOf(ctx, e.Name); err != nil && !errors.Is(err, broker.ErrNoManagement) {
			return true, err
		}
	}
	for _, d := range holders {
		if waiting, err := b.ladderTo(naming.RoleRetry, d.Queue()).waiting(ctx); waiting > 0 || err != nil {
			return true, err
		}
		for _, queue := range append(partitions(d), d.Queue()) {
			stats, answered, err := b.timedStat(ctx, queue, true)
			if isMissing(err) {
				continue
			} else if !answered || stats.Consumers > 0 {
				return true, err
			}
			// As on the service bus, a subscription that only fills up is idle.
			if e.Kind != mapping.KindSubscription {
				if arrived, err := b.hasArrivalWithin(ctx, queue, e.Settings.AutoDeleteOnIdle); arrived || err != nil {
					return true, err
				}
			}
		}
	}
	return false, nil
}

// hasArrivalWithin looks through a queue for a message that came lately, or that does not say when it came.
func (b *Bus) hasArrivalWithin(ctx context.Context, queue string, d time.Duration) (bool, error) {
	browser, err := b.Browse(ctx, queue, true)
	if err != nil {
		return false, err
	}
	defer browser.Close(ctx)
	for seen := 0; seen < maxRestore; {
		batch, err := browser.Next(ctx, batchSize)
		if len(batch) == 0 {
			return false, err
		}
		if slices.ContainsFunc(batch, func(m broker.Delivery) bool {
			return time.Since(wire.Enqueued(m.Message)) < d || time.Since(wire.Due(m.Message)) < d
		}) {
			return true, nil
		}
		seen += len(batch)
	}
	return true, nil // The rest is too deep to see.
}
