// Package catalog knows the entities: their stored settings and rules, what kind
// of entity an exchange belongs to, and when each was last used.
//
// After [Catalog.Refresh], a client's copy of the settings is no older than the age that
// it asked for, and has every change that was made in this process.
//
// Catalog.mu guards the maps. It is taken under the journal's lock, and never held during I/O.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

const (
	// ReceiverMaxAge is the oldest that a receiver's view of the settings can be.
	// A change that relies on receivers waits this long before it widens a binding.
	ReceiverMaxAge = 500 * time.Millisecond
	// SenderMaxAge is longer, so that an occasional send costs one round trip.
	SenderMaxAge = 5 * time.Second
	// deniedMaxAge is how long a sender that may not read the settings goes without asking again.
	deniedMaxAge = time.Minute
)

// Catalog is one client's copy of the settings stream. It is refreshed by use,
// so an idle client costs nothing.
type Catalog struct {
	tr         *transport.Transport
	journal    *journal.Journal[Record]
	view       atomic.Pointer[view]
	refreshing atomic.Bool
	// nextSweep is when Usage is next to look for idle entities, in Unix nanoseconds, or 0 for never.
	nextSweep atomic.Int64

	mu      sync.RWMutex
	entries map[mapping.Ref]*Entry
	// subscriptions lists the stored subscriptions of each topic.
	subscriptions map[string]map[mapping.Ref]bool
	// forwarders lists the entities with ForwardTo. It is replaced, never changed.
	forwarders []*Entry
}

// view says how recent the copy is.
type view struct {
	transport.Moment
	// denied is set if the user may not read the stream, and that is not known to be absent.
	denied error
}

func streamName() string { return names.Helper(naming.RoleSettings, "", "") }

// New returns an empty Catalog. It does no I/O.
func New(tr *transport.Transport) *Catalog {
	c := &Catalog{tr: tr}
	c.reset()
	c.journal = journal.New[Record](tr, journal.Config{Stream: streamName(), Holds: "stored settings and rules", Apply: c.apply, Reset: c.reset})
	return c
}

// Sync reads the stream to its end. A refusal to be read is no error here: see CheckReadable.
func (c *Catalog) Sync(ctx context.Context) error {
	v := &view{Moment: c.tr.Process.Now()}
	err := c.journal.Sync(ctx)
	if buserr.IsDenied(err) && c.tr.Conns.Control.Current() != nil {
		v.denied = err
	} else if err != nil {
		return err
	}
	c.view.Store(v)
	return nil
}

// SyncReadable is Sync for a caller that cannot do without the settings.
func (c *Catalog) SyncReadable(ctx context.Context) error {
	if err := c.tr.Tasks.Check(ctx); err != nil {
		return err
	}
	if err := c.Sync(ctx); err != nil {
		return err
	}
	return c.CheckReadable()
}

// Refresh makes the copy no older than maxAge, and as new as any change made in this process.
func (c *Catalog) Refresh(ctx context.Context, maxAge time.Duration) error {
	v := c.view.Load()
	if v == nil || v.Generation != c.tr.Process.Generation.Load() {
		return c.Sync(ctx)
	}
	if c.tr.IsOffline() {
		return nil // There is no other process.
	}
	early := maxAge / 2
	if v.denied != nil && maxAge == SenderMaxAge {
		maxAge, early = deniedMaxAge, deniedMaxAge
	}
	switch age := time.Since(v.At); {
	case age >= maxAge:
		return c.Sync(ctx)
	case age >= early && c.refreshing.CompareAndSwap(false, true):
		// Read early and in the background, so that a busy client never waits.
		c.tr.Tasks.GoWithTimeout(func(ctx context.Context) {
			defer c.refreshing.Store(false)
			_ = c.Sync(ctx) // A caller will meet the error once the copy is too old.
		})
	}
	return nil
}

// Mark returns the present moment, for CatchUp.
func (c *Catalog) Mark() journal.Mark { return c.journal.Mark() }

// CatchUp reads every record that was stored before mark was taken.
func (c *Catalog) CatchUp(ctx context.Context, mark journal.Mark) error {
	return c.journal.CatchUp(ctx, mark)
}

// CheckReadable fails if there may be settings that this user cannot see.
func (c *Catalog) CheckReadable() error {
	if v := c.view.Load(); v != nil {
		return v.denied
	}
	return nil
}

// Stored returns an entity's entry, or nil.
func (c *Catalog) Stored(ref mapping.Ref) *Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[ref]
}

// All lists the stored entities in order.
func (c *Catalog) All() []*Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.entries), func(a, b *Entry) int { return a.Compare(b.Ref) })
}

// OwnerOf returns the stored entity whose RabbitMQ queue has that name, or nil.
func (c *Catalog) OwnerOf(queue string) *Entry {
	for _, topic := range naming.PossibleTopics(queue) {
		if e := c.Stored(mapping.SubscriptionRef(topic, queue[len(topic)+1:])); e != nil {
			return e
		}
	}
	return c.Stored(mapping.QueueRef(queue))
}

// Forwarders lists the entities with ForwardTo. The caller must not change the slice.
func (c *Catalog) Forwarders() []*Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.forwarders
}

// ForwarderTo returns an entity that would lose messages without ref, or nil.
func (c *Catalog) ForwarderTo(ref mapping.Ref) *Entry {
	if ref.Kind == mapping.KindSubscription {
		return nil
	}
	for _, e := range c.All() {
		if e.Settings.ForwardTo == ref.Name || e.Settings.ForwardDeadLettersTo == ref.Name {
			return e
		}
	}
	return nil
}

// SubscriptionsOf lists a topic's stored subscriptions.
func (c *Catalog) SubscriptionsOf(topic string) []*Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var entries []*Entry
	for ref := range c.subscriptions[topic] {
		entries = append(entries, c.entries[ref])
	}
	return entries
}

// Declare makes the settings stream if it is missing.
func (c *Catalog) Declare(ctx context.Context) error { return c.journal.Declare(ctx) }

// Write stores records, and reads them back. The caller holds the topology lock.
func (c *Catalog) Write(ctx context.Context, records ...Record) error {
	if len(records) == 0 {
		return nil
	}
	// Records go by another connection than the one that holds the lock, and that may be gone.
	if err := transport.ConfirmLock(ctx); err != nil {
		return err
	}
	err := c.journal.Append(ctx, records...)
	c.tr.Process.Generation.Add(1)
	if err != nil {
		return fmt.Errorf("storing settings in %q: %w", streamName(), err)
	}
	return c.Sync(ctx)
}

// Delete stores that an entity is gone. The caller holds the topology lock.
func (c *Catalog) Delete(ctx context.Context, ref mapping.Ref) error {
	return c.Write(ctx, Tombstone(ref, c.tr.Process.Sequencer.Next()))
}

func (c *Catalog) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries, c.subscriptions, c.forwarders = map[mapping.Ref]*Entry{}, map[string]map[mapping.Ref]bool{}, nil
}

func (c *Catalog) apply(body []byte) {
	var r Record
	// A record of a later version may not fit; what does fit names its entity.
	if err := json.Unmarshal(body, &r); err != nil && (r.Version == journal.Version || r.Name == "") {
		c.tr.Log.Warn("skipping an unreadable settings record", "error", err)
		return
	}
	ref := r.ref()
	c.mu.Lock()
	defer c.mu.Unlock()
	if before := c.entries[ref]; before != nil && before.Settings.ForwardTo != "" {
		c.forwarders = slices.DeleteFunc(slices.Clone(c.forwarders), func(e *Entry) bool { return e == before })
	}
	if r.Deleted {
		delete(c.entries, ref)
		if delete(c.subscriptions[ref.Topic], ref); len(c.subscriptions[ref.Topic]) == 0 {
			delete(c.subscriptions, ref.Topic)
		}
		return
	}
	c.entries[ref] = c.entries[ref].After(r)
	if r.Settings.ForwardTo != "" {
		c.forwarders = append(slices.Clip(c.forwarders), c.entries[ref])
	}
	if ref.Kind == mapping.KindSubscription {
		if c.subscriptions[ref.Topic] == nil {
			c.subscriptions[ref.Topic] = map[mapping.Ref]bool{}
		}
		c.subscriptions[ref.Topic][ref] = true
	}
	if r.Settings.AutoDeleteOnIdle > 0 {
		c.nextSweep.Store(1) // Long ago, so at the next use.
	}
}
