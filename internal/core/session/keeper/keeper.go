package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

const (
	// MaxParked is how many messages a keeper parks in order to read on. It bounds the keeper's memory.
	MaxParked = 300_000
	// maxWindowAge is how long a message stays in the entity's queue, whose consumer timeout is not ours to lift.
	maxWindowAge = 30 * time.Second
)

// ErrTooDeep is for those who wait for what lies behind MaxParked messages that nobody takes.
var ErrTooDeep = buserr.ResourceLimitExceeded.Mark(fmt.Errorf(
	"%d messages wait in sessions that nobody is receiving from, and relbus looks no further: receive or purge some of those", MaxParked))

// Keeper is one client's term as the keeper of an entity.
type Keeper struct {
	*entity
	window *window
	parked *shelf.Shelf
	states *states
	// parkWake and flushWake say that there is work for the parker and for flush.
	parkWake, flushWake chan struct{}
	changed             syncx.Broadcast
	// found has what the parked queue held, until the table opens.
	found []arrival

	mu    sync.Mutex
	table *table
	// spawn runs a task for as long as the term lasts. It is nil outside that.
	spawn func(func(context.Context) error)
	alarm syncx.Alarm
	// early has the requests that came before the table opened.
	early []func()
	// unflushed has the replies that wait until the broker has read the acks before them.
	unflushed    []pendingReply
	lastPosition int64
	// gatherers counts the calls that want the entity's queue read on.
	gatherers int
	// parkErr is why the last batch could not be parked, or nil.
	parkErr    error
	isStopping bool
	openedIn   time.Duration
}

type pendingReply struct {
	send  func(protocol.Reply)
	reply protocol.Reply
}

// New returns the Keeper for a client that has just got the entity's keeper lock.
func New(deps Deps, ref mapping.Ref, lock *transport.Lock) *Keeper {
	e := &entity{Deps: deps, tr: deps.Transport, ref: ref, queue: ref.Queue(), settings: deps.Catalog.Follow(ref), lock: lock}
	k := &Keeper{
		entity: e, window: newWindow(e), states: newStates(e), table: newTable(),
		parkWake: make(chan struct{}, 1), flushWake: make(chan struct{}, 1),
	}
	k.parked = shelf.New(deps.Deps, shelf.Config{Queue: parkedQueue(e), Allow: CheckLimits, Found: func(item *shelf.Item, d broker.Delivery) {
		id, _ := wire.Text(d.Message, filter.SessionID)
		found := newEntry(d.Message, d.Sequence)
		found.item, found.position, found.isSuspect = item, wire.Position(d.Message), wire.Attempts(d.Message) > 0
		k.found = append(k.found, arrival{id, found, wire.Returns(d.Message), d.Redelivered})
	}})
	k.table.cached, k.alarm.Ring, e.attached = k.parked.Cached, k.ring, k.countPeers
	return k
}

func (k *Keeper) countPeers() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.table.peers)
}

// Start begins the term, which ends with ctx or at the first failure that the next keeper may not meet. Wait says why. Call Close after that.
func (k *Keeper) Start(ctx context.Context) (wait func() error) {
	group, ctx := errgroup.WithContext(ctx)
	spawn := func(task func(context.Context) error) { group.Go(func() error { return task(ctx) }) }
	k.mu.Lock()
	k.spawn = spawn
	k.mu.Unlock()
	spawn(func(ctx context.Context) error {
		<-ctx.Done()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.spawn = nil
		k.alarm.Stop()
		return nil
	})
	spawn(k.parked.Run)
	spawn(k.states.shelf.Run)
	spawn(func(ctx context.Context) error { return k.open(ctx, spawn) })
	return group.Wait
}

// Drain stops taking requests, and returns once the earlier ones have done all that they can.
func (k *Keeper) Drain(ctx context.Context) {
	k.update(func(*table) { k.isStopping = true })
	_ = k.await(ctx, func(t *table) bool { // What is left undone then can cost a repeat or a delivery count, but no message.
		return !t.isOpen || len(k.unflushed) == 0 && (len(t.toPark) == 0 || k.parkErr != nil)
	})
}

// Close gives every message back to the broker.
func (k *Keeper) Close(ctx context.Context) {
	k.parked.Close(ctx)
	k.states.close(ctx)
	k.window.intake.close(ctx)
}

// OpenedIn is how long it took to take over the messages that the last keeper had parked.
func (k *Keeper) OpenedIn() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.openedIn
}

// open takes over from the last keeper, and then serves.
func (k *Keeper) open(ctx context.Context, spawn func(func(context.Context) error)) error {
	backlog, err := k.awaitRelease(ctx, k.queue, k.lock)
	if err != nil {
		return err
	}
	start := time.Now()
	if _, err := k.load(ctx, k.parked, names.ParkedQueue(k.queue)); err != nil {
		return err
	}
	var took time.Duration
	if len(k.found) > 0 { // Otherwise it would only show how busy the machine is.
		took = time.Since(start)
	}
	first, err := k.window.open(ctx, backlog, spawn)
	if err != nil {
		return err
	}
	upgrade, err := findUpgrade(ctx, k)
	if err != nil {
		return err
	}
	if err := k.awaitReclaims(ctx); err != nil {
		return err
	}
	k.update(func(t *table) {
		upgrade.seal(t)
		k.restoreLocked(first)
		t.open()
		for _, handle := range k.early {
			handle()
		}
		k.early, k.found, k.openedIn = nil, nil, took
		k.spawn(parker{k}.run)
		k.spawn(k.flush)
		k.spawn(upgrade.run)
	})
	return k.window.run(ctx, func(arrivals []arrival) { k.update(func(*table) { k.addLocked(arrivals) }) })
}

// awaitReclaims waits until every client on the roster has attached, or has had its time.
func (k *Keeper) awaitReclaims(ctx context.Context) error {
	for pause := time.Millisecond; k.lock.Age() < protocol.Grace; pause = min(2*pause, syncx.MaxPoll) {
		if absent, answered, err := k.countAbsent(ctx); err != nil || answered && absent <= 0 {
			return err
		}
		if err := k.tr.Tasks.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// restoreLocked enters what the last keeper held: the parked messages, and then its window.
func (k *Keeper) restoreLocked(window []arrival) {
	t := k.table
	// Of two versions of a message, the later comes first and stays.
	slices.SortFunc(k.found, func(a, b arrival) int {
		return cmp.Or(cmp.Compare(a.entry.position, b.entry.position), b.entry.item.Compare(a.entry.item))
	})
	for _, a := range k.found {
		a.entry.isSuspect = a.entry.isSuspect || a.isSuspect()
		t.insert(t.session(a.id), a.entry)
		k.lastPosition = max(k.lastPosition, a.entry.position)
	}
	// A keeper that died while it parked has left copies of some. They give way, since they may have gaps between them.
	for _, a := range window {
		if s := t.sessions[a.id]; s != nil && a.isRedelivered && a.entry.isUnique {
			latest := s.entries[max(len(s.entries)-windowSize, 0):]
			if i := slices.IndexFunc(latest, func(e *entry) bool { return e.sequence == a.entry.sequence }); i >= 0 {
				t.remove(latest[i])
			}
		}
	}
	k.addLocked(window)
}

func (k *Keeper) addLocked(arrivals []arrival) {
	t := k.table
	k.lastPosition = max(k.lastPosition, k.tr.Process.Sequencer.Next())
	for _, a := range arrivals {
		k.lastPosition++
		a.entry.position, a.entry.isSuspect = k.lastPosition, a.isSuspect()
		if t.insert(t.session(a.id), a.entry); a.returns > 0 {
			t.park(a.entry) // Each return counts towards a delivery limit.
		}
	}
	for _, a := range arrivals {
		t.review(a.entry.session)
	}
	if len(arrivals) > 0 {
		t.wakeBy(arrivals[0].entry.slot.since.Add(maxWindowAge))
	}
}

// update changes the table, and sets in motion what follows from that. After the term it does nothing.
func (k *Keeper) update(change func(*table)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.updateLocked(change)
}

func (k *Keeper) updateLocked(change func(*table)) {
	if k.spawn == nil {
		return
	}
	t := k.table
	t.now, t.lockDuration = time.Now(), k.settings.Entry().LockDuration()
	change(t)
	t.match()
	k.readOnLocked()
	k.dispatchLocked()
	k.changed.Notify()
}

// readOnLocked makes room in a full window, if somebody wants what lies beyond it.
func (k *Keeper) readOnLocked() {
	t := k.table
	switch {
	case t.slots < windowSize, !t.isStarved() && !t.wantsNewSession && k.gatherers == 0:
	case k.whyNotReadOnLocked() != nil:
		t.refuseStarved(k.tr.Explain(k.ref, k.whyNotReadOnLocked()))
	case len(t.toPark) == 0:
		t.parkWindow(func(*slot) bool { return true })
	}
}

func (k *Keeper) whyNotReadOnLocked() error {
	if k.table.total-k.table.slots >= MaxParked {
		return ErrTooDeep
	}
	return k.parkErr
}

// dispatchLocked carries out what the table has decided.
func (k *Keeper) dispatchLocked() {
	t := k.table
	for _, r := range t.reads {
		k.spawn(func(ctx context.Context) error { return k.answerRead(ctx, r) })
	}
	for _, item := range t.spentItems {
		k.parked.Remove(item)
	}
	t.reads, t.spentItems = nil, t.spentItems[:0]
	if len(t.toPark) > 0 {
		syncx.Signal(k.parkWake)
	}
	if len(k.unflushed) > 0 {
		syncx.Signal(k.flushWake)
	}
	// Acks wait for a flush that is due, so that one commit has them all. But after a
	// crash, a message that was parked or fetched again meanwhile would pass theirs.
	if len(k.unflushed) == 0 || len(t.toPark) > 0 {
		k.ackLocked()
	}
	k.alarm.Set(t.wakeAt)
}

func (k *Keeper) ackLocked() {
	if t := k.table; len(t.spentSlots) > 0 {
		k.window.intake.ack(t.spentSlots)
		t.spentSlots = t.spentSlots[:0]
	}
}

func (k *Keeper) ring() {
	k.update(func(t *table) {
		k.alarm.Rang()
		t.expire()
		if k.whyNotReadOnLocked() != nil {
			t.wakeBy(t.now.Add(maxWindowAge))
			return
		}
		t.parkWindow(func(s *slot) bool { return t.now.Sub(s.since) >= maxWindowAge })
		if oldest := t.oldestSlot(); oldest != nil {
			t.wakeBy(oldest.since.Add(maxWindowAge))
		}
	})
}

// await returns once isDone, which is called under the mutex, reports true.
func (k *Keeper) await(ctx context.Context, isDone func(*table) bool) error {
	for {
		changed := k.changed.Next()
		k.mu.Lock()
		done, isOver := isDone(k.table), k.spawn == nil
		k.mu.Unlock()
		if done {
			return nil
		} else if isOver {
			return context.Canceled
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// flush sends the replies that had to wait for the broker. Those that come during a round trip share the next.
func (k *Keeper) flush(ctx context.Context) error {
	for {
		select {
		case <-k.flushWake:
		case <-ctx.Done():
			return ctx.Err()
		}
		k.mu.Lock()
		batch := k.unflushed
		k.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if err := k.flushAcks(ctx); err != nil {
			return err
		}
		for _, p := range batch { // Not under the mutex, which those who wake up want next.
			p.send(p.reply)
		}
		k.update(func(*table) { k.unflushed = slices.Delete(k.unflushed, 0, len(batch)) })
	}
}

// flushAcks returns once the broker has the acks of all that has left the table.
func (k *Keeper) flushAcks(ctx context.Context) error {
	k.mu.Lock()
	k.ackLocked()
	k.mu.Unlock()
	return errors.Join(k.window.intake.reader.Flush(ctx), k.parked.Flush(ctx))
}

// read returns the messages of entries, with nil for one that has gone.
func (k *Keeper) read(ctx context.Context, entries []*entry) ([]*broker.Message, error) {
	k.update(func(t *table) {
		for _, e := range entries {
			if !e.isGone && e.needsParkingFirst() {
				t.park(e)
			}
		}
	})
	if err := k.awaitParking(ctx, entries, (*entry).needsParkingFirst); err != nil {
		return nil, err
	}
	messages := make([]*broker.Message, len(entries))
	for { // An entry whose item is replaced meanwhile is read again.
		var (
			items  []*shelf.Item
			places []int
		)
		k.mu.Lock()
		for i, e := range entries {
			if messages[i] = cmp.Or(messages[i], e.message); messages[i] == nil && !e.isGone {
				items, places = append(items, e.item), append(places, i)
			}
		}
		k.mu.Unlock()
		if len(items) == 0 {
			return messages, nil
		}
		got, err := k.parked.Get(ctx, items...)
		if err != nil {
			return nil, err
		}
		for i, m := range got {
			messages[places[i]] = m
		}
	}
}

// awaitParking returns once isPending holds for none of the entries, or with the parker's error.
func (k *Keeper) awaitParking(ctx context.Context, entries []*entry, isPending func(*entry) bool) (failure error) {
	err := k.await(ctx, func(*table) bool {
		if !slices.ContainsFunc(entries, func(e *entry) bool { return !e.isGone && isPending(e) }) {
			return true
		}
		failure = k.parkErr
		return failure != nil
	})
	return cmp.Or(err, failure)
}

func (k *Keeper) answerRead(ctx context.Context, r read) error {
	messages, err := k.read(ctx, r.entries)
	if isFatal(ctx, err) {
		return err
	}
	k.update(func(t *table) {
		if !r.owner.holds() {
			return
		}
		for _, e := range r.entries {
			t.setOut(e, err == nil && !e.isGone)
		}
		r.reply.Messages, r.reply.Err = slices.DeleteFunc(messages, func(m *broker.Message) bool { return m == nil }), k.tr.Explain(k.ref, err)
		r.owner.peer.reply(r.reply)
	})
	return nil
}

// isFatal reports whether an error ends the term. Any other is for the one who asked.
func isFatal(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || buserr.IsTransient(err))
}
