package core

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Each session with messages has a queue of its own, so that none blocks
// another. Clients that use sessions take turns to move messages there from the
// entity's queue. Only the holder of that queue's lock moves messages, or
// creates or deletes a session's queue.

const (
	minPoll = 5 * time.Millisecond
	maxPoll = 200 * time.Millisecond
	// dispatchTurn is about how long one client keeps the lock while messages keep coming.
	dispatchTurn = 500 * time.Millisecond
	// sessionsAtOnce is how many new sessions share the cost of making their queues safe.
	sessionsAtOnce = 4 * parallelism
	// sessionArgument holds the id, which a queue's name has only as a digest.
	sessionArgument = "x-relbus-session"
)

type dispatcher struct {
	bus *Bus
	ref mapping.Ref
	// queue is the entity's own.
	queue string
	kick  chan struct{}

	mu      sync.Mutex
	users   int
	running bool

	// isCareful says that a queue has refused a message lately.
	isCareful atomic.Bool
}

func (b *Bus) dispatcherFor(ref mapping.Ref) *dispatcher {
	return b.dispatchers.get(ref.String(), func() *dispatcher {
		return &dispatcher{bus: b, ref: ref, queue: ref.Queue(), kick: make(chan struct{}, 1)}
	})
}

func (d *dispatcher) sessionQueue(id string) string {
	return helper(naming.RoleSession, naming.Digest(id), d.queue)
}

func (d *dispatcher) isQuorum() bool { return d.bus.queueType() != string(mapping.Classic) }

// use keeps the dispatcher polling until release is called.
func (d *dispatcher) use() (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.users++
	if !d.running {
		d.running = d.bus.spawn(d.run)
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.users--; d.users == 0 {
			signal(d.kick)
		}
	}
}

func (d *dispatcher) isUsed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = d.users > 0 && d.bus.open.Err() == nil
	return d.running
}

func (d *dispatcher) run() {
	b := d.bus
	for delay := minPoll; d.isUsed(); delay = min(2*delay, maxPoll) {
		select {
		case <-time.After(delay):
		case <-d.kick:
			continue
		case <-b.open.Done():
			continue
		}
		moved, err := d.dispatch(b.open, false)
		if err != nil && b.open.Err() == nil {
			b.log.Warn("cannot sort messages into sessions", "entity", d.ref.String(), "error", err)
		}
		if moved {
			delay = minPoll / 2
		}
	}
}

// dispatch moves the waiting messages to their sessions. Unless it is to wait, it leaves them to a client that is at it.
func (d *dispatcher) dispatch(ctx context.Context, wait bool) (moved bool, err error) {
	b := d.bus
	var l *lock
	if wait {
		l, err = b.lock(ctx, queueLock(d.queue))
	} else if stats, statErr := b.stat(ctx, d.queue); stats.Ready == 0 {
		return false, statErr
	} else {
		l, err = b.tryLock(ctx, queueLock(d.queue), true)
	}
	if l == nil {
		return false, err
	}
	c, err := b.openCursor(ctx, d.queue)
	if err != nil {
		l.release(ctx)
		return false, err
	}
	defer c.close(ctx, l.release)

	// If a full queue refused part of a batch, the rest would be sent again each time.
	n := batchSize
	if d.isCareful.Swap(false) || b.policies.of(ctx, ticketQueue(d.queue), policyLease).IsBounded() {
		n = 1
	}
	for start := time.Now(); time.Since(start) < dispatchTurn; moved = true {
		batch, err := c.take(ctx, n)
		if len(batch) == 0 {
			return moved, err
		}
		if err == nil {
			err = l.whileHeld(ctx, func(ctx context.Context) error { return d.sort(ctx, batch) })
		}
		if err != nil {
			d.isCareful.Store(errors.Is(err, broker.ErrNacked))
			c.keepAll(ctx, batch)
			return moved, err
		}
		for _, delivery := range batch {
			if err := c.reader.Settle(delivery.Tag, broker.Ack); err != nil {
				return moved, err
			}
		}
	}
	return moved, nil
}

// sort publishes a batch to its sessions' queues, and dead-letters what belongs to none.
func (d *dispatcher) sort(ctx context.Context, batch []broker.Delivery) error {
	b := d.bus
	selected, dead, err := b.admitAll(ctx, d.ref, batch)
	if err != nil {
		return err
	}
	// A queue that this client has not seen to work may be one that a kill has left without a leader.
	var messages, unsure []broker.Message
	ids, isReady := map[string]string{}, map[string]bool{} // By queue.
	for _, m := range selected {
		id, ok := wire.Text(m, filter.SessionID)
		if !ok {
			dead = append(dead, killed(m, d.queue, wire.ReasonNoSession, "The entity requires sessions, and the message has no SessionID."))
			continue
		}
		draft, queue := redraftLive(m), d.sessionQueue(id)
		draft.Accept(d.queue)
		draft.SetPosition(b.local.sequencer.Next())
		if _, isMet := ids[queue]; !isMet {
			ids[queue], isReady[queue] = id, b.storage.isReady(queue)
		}
		if isReady[queue] {
			messages = append(messages, draft.ForQueue(queue))
		} else {
			unsure = append(unsure, draft.ForQueue(queue))
		}
	}

	if d.losesTickets(ctx) {
		if err := d.issueTickets(ctx, slices.Collect(maps.Values(ids))...); err != nil {
			return err
		}
	}
	unrouted, err := d.publish(ctx, messages)
	if err != nil {
		return err
	}
	if err := d.startSessions(ctx, append(unrouted, unsure...), ids); err != nil {
		return err
	}
	return b.deadLetters.publish(ctx, d.ref, dead)
}

// publish returns the messages whose session has no queue. Under a length limit, it is given one at a time.
func (d *dispatcher) publish(ctx context.Context, messages []broker.Message) (unrouted []broker.Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	b, queue := d.bus, messages[0].Key
	err = b.storage.withRoom(ctx, queue, b.policies.of(ctx, queue, policyLease), messages, func() (err error) {
		unrouted, err = b.publish(ctx, "", messages, true)
		return err
	})
	return unrouted, b.policies.blame(ctx, queue, err)
}

// startSessions delivers the messages of sessions that may have no queue yet. It
// takes a few sessions at a time, so that the first can be accepted meanwhile.
func (d *dispatcher) startSessions(ctx context.Context, messages []broker.Message, idByQueue map[string]string) error {
	var ids []string
	byID := map[string][]broker.Message{}
	for _, m := range messages {
		id := idByQueue[m.Key]
		if byID[id] == nil {
			ids = append(ids, id)
		}
		byID[id] = append(byID[id], m)
	}
	for some := range slices.Chunk(ids, sessionsAtOnce) {
		if err := d.createSessions(ctx, some); err != nil {
			return err
		}
		var theirs []broker.Message
		for _, id := range some {
			theirs = append(theirs, byID[id]...)
		}
		if unrouted, err := d.publish(ctx, theirs); err != nil {
			return err
		} else if len(unrouted) > 0 {
			return notFound(queueSubject(unrouted[0].Key), "it is deleted as soon as it is declared")
		}
	}
	return nil
}

// createSessions declares the queues of new sessions. Their tickets go first, so that no queue is ever without one.
func (d *dispatcher) createSessions(ctx context.Context, ids []string) error {
	b := d.bus
	if err := d.issueTickets(ctx, ids...); err != nil {
		return err
	}
	queues := make([]routing.Queue, len(ids))
	for i, id := range ids {
		arguments := queueargs.DeadLettering(b.queueType(), naming.DeadLetterExchange(d.queue))
		if e := b.catalog.stored(d.ref); e != nil && e.Settings.DropExpired {
			arguments = queueargs.Keeping(b.queueType())
		}
		arguments[sessionArgument] = id
		queues[i] = routing.Queue{Name: d.sessionQueue(id), Arguments: queueargs.Undelayed(arguments)}
	}
	if err := b.newQueues.ensure(ctx, queues...); err != nil {
		return err
	}
	for _, queue := range queues {
		b.storage.markReady(queue.Name)
	}
	return nil
}
