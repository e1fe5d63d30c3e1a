package catalog

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const maxSweepInterval = time.Minute

// Reaper deletes an entity whose idle lease is gone, unless it finds it in use after all.
type Reaper interface {
	Reap(ctx context.Context, ref mapping.Ref) error
}

// Usage records the use of entities with AutoDeleteOnIdle.
//
// Each has a lease: an empty queue that the broker expires unless clients keep looking at
// it. Whoever finds the lease gone has the entity deleted. An x-expires on the entity's
// own queue would not do: it cannot change, and it does not count sending as use.
type Usage struct {
	tr      *transport.Transport
	catalog *Catalog
	reaper  Reaper
	// touched has when this client last renewed each lease.
	touched syncx.Cache[time.Time]
}

// NewUsage returns a Usage.
func NewUsage(tr *transport.Transport, catalog *Catalog, reaper Reaper) *Usage {
	return &Usage{tr: tr, catalog: catalog, reaper: reaper, touched: syncx.NewCache[time.Time]()}
}

// TouchInterval is how often a client in use renews the lease of an entity that may be idle so long.
func TouchInterval(idle time.Duration) time.Duration { return min(idle/4, time.Minute) }

// IdleLease describes an entity's lease.
func IdleLease(d mapping.Definition) routing.Queue {
	idle := d.Settings.AutoDeleteOnIdle
	life := (idle + TouchInterval(idle)).Milliseconds()
	return routing.Queue{
		Name: names.Helper(naming.RoleIdle, string(d.Kind)+"-"+strconv.FormatInt(idle.Milliseconds(), 10), cmp.Or(d.Queue(), d.Name)),
		Arguments: routing.Table{
			"x-queue-type": "classic", "x-max-length": int64(0),
			"x-expires": min(life, (10 * 365 * 24 * time.Hour).Milliseconds()),
		},
	}
}

// LastTouched is when this client last renewed an entity's lease, or the zero time.
func (u *Usage) LastTouched(e *Entry) time.Time {
	at, _ := u.touched.Get(IdleLease(e.Definition).Name)
	return at
}

// Touch records the use of an entity, which may be nil. If that comes too late, then with mayDelete it has the entity deleted.
func (u *Usage) Touch(ctx context.Context, e *Entry, mayDelete bool) error {
	if e == nil || e.Settings.AutoDeleteOnIdle == 0 {
		return nil
	}
	now := time.Now()
	if now.Sub(u.LastTouched(e)) < TouchInterval(e.Settings.AutoDeleteOnIdle) {
		return nil
	}
	lease := IdleLease(e.Definition).Name
	exists, err := u.tr.Objects.QueueExists(ctx, lease)
	switch {
	case buserr.IsDenied(err):
		return fmt.Errorf("it would be deleted as idle, since its use cannot be recorded: give the user a permission on %q: %w", lease, err)
	case err == nil && !exists && !mayDelete:
		return nil
	case err == nil && !exists:
		err = u.reaper.Reap(ctx, e.Ref)
	}
	if err == nil || buserr.IsDenied(err) {
		u.touched.Add(lease, now)
		return nil
	}
	return err
}

// SweepIfDue starts a Sweep now and then. Senders and receivers call it, so an idle client does nothing.
func (u *Usage) SweepIfDue() {
	due := u.catalog.nextSweep.Load()
	if due != 0 && time.Now().UnixNano() >= due && u.catalog.nextSweep.CompareAndSwap(due, 0) {
		u.tr.Tasks.GoWithTimeout(u.Sweep)
	}
}

// Sweep has the entities deleted whose lease is gone. It probes, since any other look would renew the lease.
func (u *Usage) Sweep(ctx context.Context) {
	var interval time.Duration
	for _, e := range u.catalog.All() {
		idle := e.Settings.AutoDeleteOnIdle
		if idle == 0 {
			continue
		}
		if interval == 0 || idle < interval {
			interval = min(idle, maxSweepInterval)
		}
		if exists, known := u.tr.Publisher.Probe(ctx, IdleLease(e.Definition).Name); known && !exists {
			if err := u.reaper.Reap(ctx, e.Ref); err != nil {
				u.tr.Log.Warn("cannot delete an idle entity", "entity", e.String(), "error", err)
			}
		}
	}
	if interval > 0 {
		u.catalog.nextSweep.Store(time.Now().Add(interval).UnixNano())
	}
}
