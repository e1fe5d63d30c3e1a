package entities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// reaper deletes the entities that have been idle for their AutoDeleteOnIdle. Its caller holds the topology lock.
type reaper struct{ *parts }

// reap deletes an entity whose lease is gone, or gives it a new lease if it is in use after all.
func (r reaper) reap(ctx context.Context, ref mapping.Ref) error {
	e := r.Catalog.Stored(ref)
	if e == nil || e.Settings.AutoDeleteOnIdle == 0 {
		return nil
	}
	lease := catalog.IdleLease(e.Definition)
	if exists, err := r.tr.Objects.QueueExists(ctx, lease.Name); exists || err != nil {
		return err
	}
	if needed, err := r.isNeeded(ctx, e); err != nil {
		return err
	} else if needed {
		return r.tr.Objects.DeclareQueue(ctx, lease)
	}
	r.tr.Log.Info("deleting an idle entity", "entity", ref.String())
	if err := deleter(r).delete(ctx, ref); !buserr.IsMissing(err) {
		return err
	}
	return r.Catalog.Delete(ctx, ref)
}

// isNeeded looks for any sign that an entity is not idle, although its lease is gone.
func (r reaper) isNeeded(ctx context.Context, e *catalog.Entry) (bool, error) {
	idle := e.Settings.AutoDeleteOnIdle
	// If the lease was renewed less than its life ago, somebody has deleted it.
	if r.Catalog.ForwarderTo(e.Ref) != nil || time.Since(e.UpdatedAt) < idle || time.Since(r.Usage.LastTouched(e)) < idle {
		return true, nil
	}
	if isCutShort, err := r.isLeaseCutShort(ctx, e); isCutShort || err != nil {
		return true, err
	}
	// A message is on no queue for a moment as it moves on, so look twice.
	if busy, err := r.isBusy(ctx, e); busy || err != nil {
		return true, err
	}
	if err := r.tr.Tasks.Sleep(ctx, browse.QuietTime); err != nil {
		return true, err
	}
	return r.isBusy(ctx, e)
}

// isLeaseCutShort reports whether a policy expires the lease sooner than it would by itself.
func (r reaper) isLeaseCutShort(ctx context.Context, e *catalog.Entry) (bool, error) {
	like := catalog.IdleLease(e.Definition)
	like.Name = names.Helper(naming.RoleIdle, string(names.RoleTrial)+"-"+naming.Digest(like.Name), cmp.Or(e.Queue(), e.Name))
	if err := r.tr.Objects.DeclareQueue(ctx, like); err != nil {
		return false, err
	}
	l := r.Policies.Of(ctx, like.Name, policies.MaxAge)
	if idle := e.Settings.AutoDeleteOnIdle; l.Expires < idle+catalog.TouchInterval(idle) {
		r.tr.Log.Warn("AutoDeleteOnIdle has no effect", "entity", e.String(), "error", l.Refusal(policy.Expires, "hides how long the entity has been idle"))
		return true, r.tr.Objects.DeleteQueue(ctx, like.Name)
	}
	return false, r.tr.Objects.DeleteQueue(ctx, like.Name)
}

// isBusy finds the uses that renew no lease: pending schedules and retries, foreign
// consumers, and messages that arrived without a sender's saying so.
func (r reaper) isBusy(ctx context.Context, e *catalog.Entry) (bool, error) {
	if e.Kind != mapping.KindSubscription {
		if waiting, err := r.Delays.Schedules(e.Name).Waiting(ctx); waiting > 0 || err != nil {
			return true, err
		}
	}
	holders := []catalog.Entity{e.Entity}
	if e.Kind == mapping.KindTopic {
		var err error
		// Without a listing, it is not deleted while it has subscriptions that are not stored.
		if holders, err = r.Finder.SubscriptionsOf(ctx, e.Name); err != nil && !errors.Is(err, broker.ErrNoManagement) {
			return true, err
		}
	}
	for _, d := range holders {
		if waiting, err := r.Delays.Retries(d.Queue()).Waiting(ctx); waiting > 0 || err != nil {
			return true, err
		}
		for _, queue := range append(names.Partitions(d.Definition), d.Queue()) {
			stats, answered, err := r.tr.Objects.TimedStat(ctx, queue, true)
			if buserr.IsMissing(err) {
				continue
			} else if !answered || stats.Consumers > 0 {
				return true, err
			}
			// As on the service bus, a subscription that only fills up is idle.
			if e.Kind != mapping.KindSubscription {
				if arrived, err := r.hasArrivalWithin(ctx, queue, e.Settings.AutoDeleteOnIdle); arrived || err != nil {
					return true, err
				}
			}
		}
	}
	return false, nil
}

// hasArrivalWithin looks through a queue for a message that came lately, or that does not say when it came.
func (r reaper) hasArrivalWithin(ctx context.Context, queue string, d time.Duration) (bool, error) {
	browser, err := r.Queues.Browse(ctx, queue, true)
	if err != nil {
		return false, err
	}
	defer browser.Close(ctx)
	for seen := 0; seen < browse.MaxHeld; {
		batch, err := browser.Next(ctx, browse.BatchSize)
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
