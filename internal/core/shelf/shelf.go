// Package shelf makes a queue into a store from which any message can be had at once.
//
// A [Shelf] holds every message of its queue unacked, so a crash gives them all back. It keeps in memory
// only what its [Budget] allows. To read another, it gives that one back: the queue has nothing else that
// is ready, and delivers it again straight away. The caller sees to it that a queue has one Shelf at a time.
//
// Shelf.mu guards a Shelf and its items, and is never held during I/O. Shelf.flushing is taken before it.
package shelf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

const (
	// A channel holds from minPrefetch to maxPrefetch messages, and about channelBytes. The broker
	// searches a channel's unacked messages for each ack, and sends a new consumer all that it may have at once.
	minPrefetch, maxPrefetch, channelBytes = 16, 1000, 32 << 20
	// BatchBytes bounds the messages that are read or published in one step.
	BatchBytes = 8 << 20
	// holdTime lifts the broker's consumer timeout, which would take the messages back after half an hour.
	holdTime = 30 * 24 * time.Hour
	// QuietTime is how long no delivery must come before the queue is asked whether it has any left.
	QuietTime = time.Second
	// ReturnTimeout is how long a queue may deliver nothing while it owes a message. That outlasts an election.
	ReturnTimeout = 20 * time.Second
)

// Deps are the parts that a Shelf stands on.
type Deps struct {
	Transport *transport.Transport
	Store     *storage.Store
	Queues    *browse.Queues
	Budget    *Budget
}

// Config says which queue a Shelf is on.
type Config struct {
	Queue routing.Queue
	// Allow refuses messages that the queue's limits of time would harm.
	Allow func(policies.Limits) error
	// Found is called for each message that the queue had before. It must not call the Shelf.
	Found func(*Item, broker.Delivery)
}

// Shelf holds the messages of one queue.
type Shelf struct {
	deps   Deps
	config Config
	// arrivals wakes receive, and chores maintain.
	arrivals, chores chan struct{}
	changed          syncx.Broadcast
	// flushing is held during a Flush, since a second one must wait for the acks that the first has taken on.
	flushing syncx.Mutex

	mu       sync.Mutex
	items    map[int64]*Item
	lastKey  int64
	channels []*channel
	// capacity is what the channels can hold together, taken what they hold or await, and margin what is kept free.
	capacity, taken, margin int
	// owed counts the deliveries that are still to come before the queue has been read whole.
	owed             int
	exists, isLoaded bool
	// endangered has the pinned items that one more return could make the broker drop.
	endangered []*Item
	cleaner    cleaner
}

// New returns a Shelf that has done nothing yet. Its other methods need Run to be running.
func New(deps Deps, config Config) *Shelf {
	config.Queue.Arguments["x-consumer-timeout"] = holdTime.Milliseconds()
	return &Shelf{
		deps: deps, config: config, items: map[int64]*Item{}, margin: 1,
		arrivals: make(chan struct{}, 1), chores: make(chan struct{}, 1),
	}
}

// Run works until ctx ends or the queue is lost. Call Close after it.
func (s *Shelf) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.receive(ctx) })
	group.Go(func() error { return s.maintain(ctx) })
	return group.Wait()
}

// Load takes the messages of a queue that has no consumer. It is the first call, even for a queue that does not exist.
func (s *Shelf) Load(ctx context.Context, b Backlog) (err error) {
	s.mu.Lock()
	s.owed = b.Ready
	s.mu.Unlock()
	if !b.Exists {
		s.deps.Store.Forget(b.Queue)
	} else if err := s.addChannel(ctx); err != nil { // Until one consumes, another's consumer could pass for it.
		return err
	}
	s.mu.Lock()
	s.exists = b.Exists
	s.mu.Unlock()
	syncx.Signal(s.chores)
	for isWhole := !b.Exists; !isWhole; {
		if isWhole, err = s.awaitBacklog(ctx, b); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isLoaded = true
	return nil
}

// awaitBacklog reports whether all of the queue has come. Where the backlog's count is not borne out, silence must show that.
func (s *Shelf) awaitBacklog(ctx context.Context, b Backlog) (bool, error) {
	var owed int
	isCalm := s.await(ctx, QuietTime, func() bool {
		owed = s.owed
		return owed <= 0 && len(s.endangered) == 0
	})
	isSent, err := b.IsSent(ctx, s.deps.Transport, s.readers)
	if err != nil {
		return false, err
	}
	silence := QuietTime
	switch {
	case isSent && isCalm && owed == 0 && (b.Ready > 0 || s.deps.Transport.IsOffline()):
		silence = 0
	case !isSent:
		silence = syncx.MinPoll
	case b.Ready == 0 && owed == 0: // This is common, so it must be quick.
		silence = browse.QuietTime
	}
	hasNews := s.await(ctx, silence, func() bool { return s.owed != owed || len(s.endangered) > 0 })
	return isSent && !hasNews, ctx.Err()
}

func (s *Shelf) readers() (readers []broker.Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.channels {
		readers = append(readers, c.reader)
	}
	return readers
}

// Len counts the items.
func (s *Shelf) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.items)
}

// Put returns an Item for each draft, once the broker has confirmed them and they are held here. After an error it has kept none.
func (s *Shelf) Put(ctx context.Context, drafts ...*wire.Draft) ([]*Item, error) {
	queue := s.config.Queue
	if err := s.deps.Store.Ensure(ctx, queue); err != nil {
		return nil, err
	}
	items, messages := make([]*Item, len(drafts)), make([]broker.Message, len(drafts))
	s.mu.Lock()
	s.exists = true
	before := len(s.items)
	for i, d := range drafts {
		s.lastKey = max(s.lastKey+1, s.deps.Transport.Process.Sequencer.Next())
		d.SetShelfKey(s.lastKey)
		d.Expiration = "" // A message that the broker lets expire would not come when it is asked for.
		messages[i] = d.ForQueue(queue.Name)
		items[i] = s.addLocked(s.lastKey, &messages[i])
		s.expectLocked(items[i])
	}
	s.mu.Unlock()

	err := s.deps.Store.PutIf(ctx, queue, messages, func(l policies.Limits) error {
		if err := s.config.Allow(l); err != nil || !l.IsBounded() || !l.DropsHead {
			return err
		}
		return l.CheckRoom(before, messages, "would drop an older message") // Held messages count once they go back.
	})
	if err == nil {
		err = s.awaitAll(ctx, items, func(it *Item) bool { return it.awaited == 0 })
	}
	if err == nil {
		return items, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, it := range items {
		s.taken -= int(it.awaited)
		it.awaited = 0
		s.removeLocked(it)
	}
	return nil, err
}

// Cached returns an item's message if that is in memory, or else nil.
func (s *Shelf) Cached(it *Item) *broker.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return it.message
}

// Get returns the items' messages, with nil for one that has been removed.
func (s *Shelf) Get(ctx context.Context, items ...*Item) ([]*broker.Message, error) {
	s.mu.Lock()
	for _, it := range items {
		it.pins++
		if it.message == nil && it.awaited == 0 && !it.isRemoved {
			s.settleLocked(it.held, broker.Requeue)
			it.held = hold{}
			s.expectLocked(it)
		}
	}
	s.mu.Unlock()
	err := s.awaitAll(ctx, items, func(it *Item) bool { return it.message != nil || it.isRemoved })

	s.mu.Lock()
	defer s.mu.Unlock()
	messages := make([]*broker.Message, len(items))
	for i, it := range items {
		if !it.isRemoved {
			messages[i] = it.message
		}
		it.pins--
		s.evictLocked(it)
	}
	return messages, err
}

// Remove acks an item's message. Flush says when the broker has the ack.
func (s *Shelf) Remove(it *Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(it)
}

// Flush returns once the broker has read the acks of earlier removals.
func (s *Shelf) Flush(ctx context.Context) error {
	if err := s.flushing.Lock(ctx); err != nil {
		return err
	}
	defer s.flushing.Unlock()
	var readers []broker.Reader
	s.mu.Lock()
	for _, c := range s.channels {
		if c.hasAcks {
			readers, c.hasAcks = append(readers, c.reader), false
		}
	}
	s.mu.Unlock()
	if len(readers) == 0 {
		return nil
	}
	return syncx.Parallel(ctx, readers, func(ctx context.Context, r broker.Reader) error { return r.Flush(ctx) })
}

// Close gives the messages back, once Run has returned.
func (s *Shelf) Close(ctx context.Context) {
	s.mu.Lock()
	channels := s.channels
	for _, it := range s.items {
		s.uncacheLocked(it)
	}
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, c := range channels {
		closing.Go(func() { c.reader.HandOver(ctx) })
	}
	closing.Wait()
}

// await reports whether isDone, which is called under the mutex, has come true before nothing has happened for so long.
func (s *Shelf) await(ctx context.Context, quiet time.Duration, isDone func() bool) bool {
	for {
		changed := s.changed.Next()
		s.mu.Lock()
		done := isDone()
		s.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-time.After(quiet):
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func (s *Shelf) awaitAll(ctx context.Context, items []*Item, isHere func(*Item) bool) error {
	if s.await(ctx, ReturnTimeout, func() bool {
		for len(items) > 0 && isHere(items[0]) {
			items = items[1:]
		}
		return len(items) == 0
	}) {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return fmt.Errorf("%w: queue %q has not delivered a message that it was given", ErrOutOfStep, s.config.Queue.Name)
}

// ErrOutOfStep means that a Shelf no longer knows what is in its queue. A new one has to load that again.
var ErrOutOfStep = fmt.Errorf("%w: a policy or another consumer has changed it", broker.ErrUnavailable)

// receive takes in deliveries.
func (s *Shelf) receive(ctx context.Context) error {
	limit := s.deps.Queues.CursorOn(s.config.Queue.Name, nil, nil)
	for {
		select {
		case <-s.arrivals:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
		channels := s.channels
		s.mu.Unlock()
		for _, c := range channels {
			deliveries, err := c.reader.Take(nil)
			for _, d := range deliveries {
				returns := wire.Returns(d.Message)
				err = errors.Join(err, s.arrive(c, d, returns > 0 && limit.IsNearLimit(ctx, returns)))
			}
			if err != nil {
				return err
			}
		}
		s.changed.Notify()
	}
}

func (s *Shelf) arrive(c *channel, d broker.Delivery, isEndangered bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owed--
	s.taken++
	key, held := wire.ShelfKey(d.Message), hold{c, d.Tag}
	it := s.items[key]
	switch {
	case it != nil:
	case key == 0:
		s.settleLocked(held, broker.Reject) // Somebody else has published it.
		return nil
	case !s.isLoaded:
		it = s.addLocked(key, d.Message)
		s.config.Found(it, d)
	case d.Redelivered:
		return fmt.Errorf("%w: queue %q has got a message back from an earlier holder", ErrOutOfStep, s.config.Queue.Name)
	default:
		s.settleLocked(held, broker.Ack) // Nobody has held it, so its Put has failed.
		return nil
	}

	if it.awaited > 0 {
		it.awaited--
		s.taken--
	}
	s.settleLocked(it.held, broker.Ack) // It was published or delivered twice.
	it.held, it.message = held, d.Message
	if it.isRemoved {
		s.dropLocked(it)
		return nil
	}
	// The other half of the budget is for the caller's own messages, which cost more to get again.
	it.isCached = it.isCached || s.deps.Budget.spendUpTo(it.Size(), s.deps.Budget.limit/2)
	if isEndangered {
		it.pins++
		s.endangered = append(s.endangered, it)
	}
	s.evictLocked(it)
	if isEndangered || s.needsChannelLocked() {
		syncx.Signal(s.chores)
	}
	return nil
}

// maintain adds channels, and publishes again the messages that need it.
func (s *Shelf) maintain(ctx context.Context) (err error) {
	for err == nil {
		s.mu.Lock()
		// Endangered messages come first, which bounds how many are pinned during a load.
		endangered := slices.Clone(s.endangered)
		needsChannel, needsCleaning := s.needsChannelLocked(), s.isLoaded && s.cleaner.isDue()
		s.mu.Unlock()
		switch {
		case len(endangered) > 0:
			err = s.rescue(ctx, endangered)
		case needsChannel:
			err = s.addChannel(ctx)
		case needsCleaning:
			err = s.clean(ctx)
		default:
			select {
			case <-s.chores:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
	return err
}

func (s *Shelf) needsChannelLocked() bool { return s.exists && s.capacity-s.taken < s.margin }

func (s *Shelf) addChannel(ctx context.Context) error {
	prefetch := minPrefetch
	s.mu.Lock()
	if bytes := s.cleaner.liveBytes; bytes > 0 {
		prefetch = int(min(max(channelBytes*int64(len(s.items))/bytes, minPrefetch), maxPrefetch))
	}
	s.mu.Unlock()
	reader, err := s.deps.Transport.Conns.OpenReader(ctx, s.config.Queue.Name, s.arrivals)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.channels = append(slices.Clip(s.channels), &channel{reader: reader})
	s.capacity, s.margin = s.capacity+prefetch, prefetch/4
	s.mu.Unlock()
	return reader.Start(ctx, prefetch)
}

func (s *Shelf) rescue(ctx context.Context, endangered []*Item) error {
	err := s.republish(ctx, endangered)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, it := range endangered {
		it.pins--
		s.evictLocked(it)
	}
	s.endangered = slices.Delete(s.endangered, 0, len(endangered))
	s.changed.Notify()
	return err
}

func (s *Shelf) clean(ctx context.Context) error {
	var oldest []*Item
	s.mu.Lock()
	for bytes := 0; bytes < BatchBytes && len(oldest) < maxPrefetch; {
		it := s.cleaner.next()
		if it == nil {
			break
		}
		oldest, bytes = append(oldest, it), bytes+it.Size()
	}
	s.mu.Unlock()
	return s.republish(ctx, oldest)
}

// republish replaces messages by copies with the same keys, which are young and have never been returned.
func (s *Shelf) republish(ctx context.Context, items []*Item) error {
	messages, err := s.Get(ctx, items...)
	if err != nil {
		return err
	}
	var (
		copies    []broker.Message
		originals []hold
	)
	s.mu.Lock()
	for i, it := range items {
		if it.held.channel != nil {
			copies, originals = append(copies, wire.Redraft(messages[i]).ForQueue(s.config.Queue.Name)), append(originals, it.held)
			it.held = hold{}
			s.expectLocked(it)
			s.owed++
		}
	}
	s.mu.Unlock()
	if err := s.deps.Transport.Publisher.Deliver(ctx, copies...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, original := range originals {
		s.settleLocked(original, broker.Ack)
	}
	return nil
}

func (s *Shelf) addLocked(key int64, m *broker.Message) *Item {
	it := &Item{key: key, cost: int32(Cost(m))} //nolint:gosec // A message has at most 512 MiB.
	s.items[key], s.lastKey = it, max(s.lastKey, key)
	s.cleaner.published(it)
	return it
}

// expectLocked keeps a place for a delivery of the item.
func (s *Shelf) expectLocked(it *Item) {
	it.awaited++
	if s.taken++; s.needsChannelLocked() {
		syncx.Signal(s.chores)
	}
}

func (s *Shelf) removeLocked(it *Item) {
	if it.isRemoved {
		return
	}
	it.isRemoved = true
	if s.cleaner.removed(it); s.cleaner.isDue() {
		syncx.Signal(s.chores)
	}
	s.dropLocked(it)
	if it.pins > 0 {
		s.changed.Notify()
	}
}

// dropLocked acks what is held of a removed item, and forgets it unless a delivery is still to come.
func (s *Shelf) dropLocked(it *Item) {
	s.settleLocked(it.held, broker.Ack)
	it.held = hold{}
	s.uncacheLocked(it)
	if it.awaited == 0 {
		delete(s.items, it.key)
	}
}

func (s *Shelf) uncacheLocked(it *Item) {
	if it.isCached {
		it.isCached = false
		s.deps.Budget.Refund(it.Size())
	}
	s.evictLocked(it)
}

func (s *Shelf) evictLocked(it *Item) {
	if !it.isCached && it.pins == 0 {
		it.message = nil
	}
}

func (s *Shelf) settleLocked(h hold, verdict broker.Verdict) {
	if h.channel != nil {
		s.taken--
		h.channel.hasAcks = h.channel.hasAcks || verdict == broker.Ack
		_ = h.channel.reader.Settle(h.tag, verdict) // If the channel has failed, Run hears of it.
	}
}
