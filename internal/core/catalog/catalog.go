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

	history *ruleHistory

	mu sync.RWMutex
	index
	// changes counts those to the index. It rises under mu.
	changes atomic.Uint64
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
	c := &Catalog{tr: tr, history: newRuleHistory(), index: newIndex()}
	c.journal = journal.New[Record](tr, journal.Config{
		Stream: streamName(), Holds: "stored settings and rules", Apply: c.apply, Table: c.history.table, Save: c.save, Restore: c.restore,
	})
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

// StoredOrDefault is Stored with a [DefaultEntry] for an entity that has no record.
func (c *Catalog) StoredOrDefault(ref mapping.Ref) *Entry {
	if stored := c.Stored(ref); stored != nil {
		return stored
	}
	return DefaultEntry(ref)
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

// AsOf returns an entry like e whose RulesAt is right for a sequence number, however old that is.
func (c *Catalog) AsOf(ctx context.Context, e *Entry, sequence int64) (*Entry, error) {
	if len(e.history) == 0 || sequence >= e.history[0].since || e.history[0].since == e.rulesSince {
		return e, nil
	}
	version, err := c.history.find(ctx, c.journal, e.Ref, max(sequence, e.rulesSince))
	if version.rules == nil || err != nil {
		return e, err
	}
	earlier := *e
	earlier.history = slices.Concat([]ruleVersion{version}, e.history)
	return &earlier, nil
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

// ForwarderTo returns an entity that would lose messages without ref, or nil. A topic's own subscriptions go with it.
func (c *Catalog) ForwarderTo(ref mapping.Ref) *Entry {
	if ref.Kind == mapping.KindSubscription {
		return nil
	}
	for _, e := range c.All() {
		if e.Topic != ref.Name && (e.Settings.ForwardTo == ref.Name || e.Settings.ForwardDeadLettersTo == ref.Name) {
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

func (c *Catalog) apply(offset int64, body []byte) {
	r, err := decodeRecord(body)
	if err != nil {
		c.tr.Log.Warn("skipping an unreadable settings record", "error", err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.Add(1)
	if r.Deleted {
		c.remove(r.ref())
		return
	}
	e := c.entries[r.ref()].After(r)
	if e.record = body; len(e.history) > 0 && e.history[len(e.history)-1].since == r.At {
		c.history.add(offset, e.Ref, r.At)
	}
	c.put(e)
	c.noteIdle(e)
}

func (c *Catalog) noteIdle(e *Entry) {
	if e.Settings.AutoDeleteOnIdle > 0 {
		c.nextSweep.Store(1) // Long ago, so at the next use.
	}
}

func (c *Catalog) save() (json.RawMessage, error) {
	var saved []savedEntry
	for _, e := range c.All() {
		saved = append(saved, e.save())
	}
	return json.Marshal(saved)
}

func (c *Catalog) restore(state json.RawMessage) error {
	var saved []savedEntry
	if state != nil {
		if err := json.Unmarshal(state, &saved); err != nil {
			return err
		}
	}
	restored := newIndex()
	for _, s := range saved {
		e, err := s.entry()
		if err != nil {
			return err
		}
		restored.put(e)
		defer c.noteIdle(e)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.Add(1)
	c.index = restored
	return nil
}
