package core

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

const (
	// receiverLease is the oldest that a receiver's view of the settings can be.
	// A change that relies on receivers waits this long before it widens a binding.
	receiverLease = 500 * time.Millisecond
	// senderLease is longer, so that an occasional send costs one round trip.
	senderLease = 5 * time.Second
	// deniedLease is how long a sender that may not read the settings goes without asking again.
	deniedLease = time.Minute
)

// catalog is this client's copy of the settings stream. It is refreshed by use,
// so an idle client costs nothing.
type catalog struct {
	bus        *Bus
	journal    *journal
	view       atomic.Pointer[catalogView]
	refreshing atomic.Bool
	nextSweep  atomic.Int64

	mu       sync.RWMutex
	entities map[mapping.Ref]*entity
	// subscriptions lists the stored subscriptions of each topic.
	subscriptions map[string]map[mapping.Ref]bool
	// forwarding lists the entities with ForwardTo. It is replaced, never changed.
	forwarding []*entity
}

// catalogView says how recent the copy is.
type catalogView struct {
	moment
	// denied is set if the user may not read the stream, and that is not known to be absent.
	denied error
}

// moment is a time by the clock and by this process's count of changes.
type moment struct {
	at         time.Time
	generation uint64
}

func (b *Bus) now() moment { return moment{time.Now(), b.local.generation.Load()} }

func newCatalog(b *Bus) *catalog {
	c := &catalog{bus: b}
	c.reset()
	c.journal = &journal{bus: b, stream: b.newStream(helper(naming.RoleSettings, "", ""), "", "stored settings and rules"), apply: c.apply, reset: c.reset, turn: newTurn()}
	return c
}

func (c *catalog) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entities, c.subscriptions, c.forwarding = map[mapping.Ref]*entity{}, map[string]map[mapping.Ref]bool{}, nil
}

func (c *catalog) apply(body []byte) {
	var r record
	// A record of a later version may not fit; what does fit names its entity.
	if err := json.Unmarshal(body, &r); err != nil && (r.Version == formatVersion || r.Name == "") {
		c.bus.log.Warn("skipping an unreadable settings record", "error", err)
		return
	}
	ref := r.ref()
	c.mu.Lock()
	defer c.mu.Unlock()
	if before := c.entities[ref]; before != nil && before.Settings.ForwardTo != "" {
		c.forwarding = slices.DeleteFunc(slices.Clone(c.forwarding), func(e *entity) bool { return e == before })
	}
	if r.Deleted {
		delete(c.entities, ref)
		delete(c.subscriptions[ref.Topic], ref)
		return
	}
	c.entities[ref] = c.entities[ref].after(r)
	if r.Settings.ForwardTo != "" {
		c.forwarding = append(slices.Clip(c.forwarding), c.entities[ref])
	}
	if ref.Kind == mapping.KindSubscription {
		if c.subscriptions[ref.Topic] == nil {
			c.subscriptions[ref.Topic] = map[mapping.Ref]bool{}
		}
		c.subscriptions[ref.Topic][ref] = true
	}
	if r.Settings.AutoDeleteOnIdle > 0 {
		c.nextSweep.Store(1)
	}
}

// sync reads the stream to its end.
func (c *catalog) sync(ctx context.Context) error {
	view := &catalogView{moment: c.bus.now()}
	err := c.journal.sync(ctx)
	if isDenied(err) && c.bus.control.current() != nil {
		view.denied = err
	} else if err != nil {
		return err
	}
	c.view.Store(view)
	return nil
}

// refresh makes the copy no older than lease, and as new as any change made in this process.
func (c *catalog) refresh(ctx context.Context, lease time.Duration) error {
	view := c.view.Load()
	if view == nil || view.generation != c.bus.local.generation.Load() {
		return c.sync(ctx)
	}
	if c.bus.offline() {
		return nil // There is no other process.
	}
	early := lease / 2
	if view.denied != nil && lease == senderLease {
		lease, early = deniedLease, deniedLease
	}
	switch age := time.Since(view.at); {
	case age >= lease:
		return c.sync(ctx)
	case age >= early && c.refreshing.CompareAndSwap(false, true):
		// Renew early and aside, so that a busy client never waits.
		c.bus.chore(func(ctx context.Context) {
			defer c.refreshing.Store(false)
			_ = c.sync(ctx) // A caller will meet the error once the lease is over.
		})
	}
	return nil
}

// checkReadable fails if there may be settings that this user cannot see.
func (c *catalog) checkReadable() error {
	if view := c.view.Load(); view != nil {
		return view.denied
	}
	return nil
}

// stored returns an entity's record, or nil.
func (c *catalog) stored(ref mapping.Ref) *entity {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entities[ref]
}

// all lists the stored entities in order.
func (c *catalog) all() []*entity {
	c.mu.RLock()
	defer c.mu.RUnlock()
	entities := make([]*entity, 0, len(c.entities))
	for _, e := range c.entities {
		entities = append(entities, e)
	}
	slices.SortFunc(entities, func(a, b *entity) int { return a.Compare(b.Ref) })
	return entities
}

// ownerOf returns the stored entity whose RabbitMQ queue has that name, or nil.
func (c *catalog) ownerOf(queue string) *entity {
	for _, topic := range naming.PossibleTopics(queue) {
		if e := c.stored(mapping.SubscriptionRef(topic, queue[len(topic)+1:])); e != nil {
			return e
		}
	}
	return c.stored(mapping.QueueRef(queue))
}

func (c *catalog) forwarders() []*entity {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.forwarding
}

func (c *catalog) subscriptionsOf(topic string) []*entity {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var entities []*entity
	for ref := range c.subscriptions[topic] {
		entities = append(entities, c.entities[ref])
	}
	return entities
}

// write stores records, and reads them back.
func (c *catalog) write(ctx context.Context, records []record) error {
	if len(records) == 0 {
		return nil
	}
	values := make([]any, len(records))
	for i, r := range records {
		values[i] = r
	}
	// Records go by another connection than the one that holds the topology lock.
	if err := confirmLock(ctx); err != nil {
		return err
	}
	err := c.journal.append(ctx, values...)
	c.bus.local.generation.Add(1)
	if err != nil {
		return fmt.Errorf("storing settings in %q: %w", c.journal.stream.name, err)
	}
	return c.sync(ctx)
}
