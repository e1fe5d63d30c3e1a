package session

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
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	// dispatchTurn is about how long one client keeps the queue's lock while messages keep coming.
	dispatchTurn = 500 * time.Millisecond
	// sessionsAtOnce is how many new sessions share the cost of making their queues safe.
	sessionsAtOnce = 4 * syncx.Parallelism
)

// dispatcher moves messages from an entity's queue to those of their sessions.
type dispatcher struct {
	*entity
	tickets tickets
	// unused is signalled when the last user has gone.
	unused chan struct{}
	// wasRefused says that a full queue has refused a message lately.
	wasRefused atomic.Bool

	mu      sync.Mutex
	users   int
	running bool
}

// use keeps the dispatcher running until release is called.
func (d *dispatcher) use() (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.users++
	if !d.running {
		d.running = d.tr.Tasks.Go(d.run)
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.users--; d.users == 0 {
			syncx.Signal(d.unused)
		}
	}
}

func (d *dispatcher) isUsed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = d.users > 0 && !d.tr.Tasks.IsClosing()
	return d.running
}

// run dispatches at once after a send from this process, and polls for the messages of others.
func (d *dispatcher) run() {
	ctx := d.tr.Tasks.UntilClosing()
	sent := d.tr.Process.Activity(d.ref.Exchange())
	for pause := syncx.MinPoll; d.isUsed(); pause = min(2*pause, syncx.MaxPoll) {
		select {
		case <-time.After(pause):
		case <-sent:
			pause = syncx.MinPoll / 2 // Another client may have the lock, or the queue's count may lag.
		case <-d.unused:
			continue
		case <-ctx.Done():
			continue
		}
		sent = d.tr.Process.Activity(d.ref.Exchange())
		moved, err := d.dispatch(ctx, false)
		if err != nil && ctx.Err() == nil {
			d.tr.Log.Warn("cannot sort messages into sessions", "entity", d.ref.String(), "error", err)
		}
		if moved {
			pause = syncx.MinPoll / 2
		}
	}
}

// dispatch moves the waiting messages to their sessions. Unless it is to wait, it leaves them to a client that is at it.
func (d *dispatcher) dispatch(ctx context.Context, wait bool) (moved bool, err error) {
	var lock *transport.Lock
	if wait {
		lock, err = d.tr.Locks.Acquire(ctx, d.queueLock())
	} else if stats, statErr := d.tr.Objects.Stat(ctx, d.queue); stats.Ready == 0 {
		return false, statErr
	} else {
		lock, err = d.tr.Locks.TryAcquire(ctx, d.queueLock(), true)
	}
	if lock == nil {
		return false, err
	}
	cursor, err := d.Queues.OpenCursorUnder(ctx, d.queue, lock)
	if err != nil {
		return false, err
	}
	defer cursor.Close(ctx, lock.Release)

	// If a full queue refused part of a batch, the rest would be sent again each time.
	n := browse.BatchSize
	if d.wasRefused.Swap(false) || d.tickets.limits(ctx).IsBounded() {
		n = 1
	}
	for start := time.Now(); time.Since(start) < dispatchTurn; moved = true {
		batch, err := cursor.Take(ctx, n)
		if len(batch) == 0 {
			return moved, err
		}
		if err == nil {
			err = lock.WhileHeld(ctx, func(ctx context.Context) error { return d.sort(ctx, batch) })
		}
		if err != nil {
			d.wasRefused.Store(errors.Is(err, broker.ErrNacked))
			cursor.KeepAll(ctx, batch)
			return moved, err
		}
		for _, delivery := range batch {
			if err := cursor.Reader.Settle(delivery.Tag, broker.Ack); err != nil {
				return moved, err
			}
		}
	}
	return moved, nil
}

// sort publishes a batch to its sessions' queues, and dead-letters what belongs to none.
func (d *dispatcher) sort(ctx context.Context, batch []broker.Delivery) error {
	selected, dead, err := d.Gate.AdmitAll(ctx, d.ref, batch)
	if err != nil {
		return err
	}
	// A queue that this client has not seen to work may be one that a kill has left without a leader.
	var messages, unsure []broker.Message
	ids, isReady := map[string]string{}, map[string]bool{} // By queue.
	for _, m := range selected {
		id, ok := wire.Text(m, filter.SessionID)
		if !ok {
			dead = append(dead, admission.DeadCopy(m, d.queue, wire.ReasonNoSession, "The entity requires sessions, and the message has no SessionID."))
			continue
		}
		draft, queue := admission.LiveCopy(m), d.sessionQueue(id)
		draft.Accept(d.queue)
		draft.SetPosition(d.tr.Process.Sequencer.Next())
		if _, isMet := ids[queue]; !isMet {
			ids[queue], isReady[queue] = id, d.Store.IsReady(queue)
		}
		if isReady[queue] {
			messages = append(messages, draft.ForQueue(queue))
		} else {
			unsure = append(unsure, draft.ForQueue(queue))
		}
	}

	if d.tickets.expire(ctx) {
		if err := d.tickets.issue(ctx, slices.Collect(maps.Values(ids))...); err != nil {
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
	return d.DeadLetters.Publish(ctx, d.ref, dead)
}

// publish returns the messages whose session has no queue. Under a length limit, it is given one at a time.
func (d *dispatcher) publish(ctx context.Context, messages []broker.Message) (unrouted []broker.Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	queue := messages[0].Key
	err = d.Store.WithRoom(ctx, queue, d.Policies.Of(ctx, queue, policies.MaxAge), messages, func() (err error) {
		unrouted, err = d.tr.Publisher.Publish(ctx, "", messages, true)
		return err
	})
	d.tickets.announce()
	return unrouted, d.Policies.Blame(ctx, queue, err)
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
		if err := d.createSessions(ctx, some...); err != nil {
			return err
		}
		var theirs []broker.Message
		for _, id := range some {
			theirs = append(theirs, byID[id]...)
		}
		if unrouted, err := d.publish(ctx, theirs); err != nil {
			return err
		} else if len(unrouted) > 0 {
			return buserr.NotFound(names.Subject(unrouted[0].Key), "it is deleted as soon as it is declared")
		}
	}
	return nil
}

// createSessions declares the queues of new sessions. Their tickets go first, so that no queue is ever without one.
func (d *dispatcher) createSessions(ctx context.Context, ids ...string) error {
	if err := d.tickets.issue(ctx, ids...); err != nil {
		return err
	}
	queues := make([]routing.Queue, len(ids))
	for i, id := range ids {
		arguments := queueargs.DeadLettering(d.tr.Endpoint.QueueType, naming.DeadLetterExchange(d.queue))
		if d.entry().Settings.DropExpired {
			arguments = queueargs.Keeping(d.tr.Endpoint.QueueType)
		}
		arguments[idArgument] = id
		queues[i] = routing.Queue{Name: d.sessionQueue(id), Arguments: queueargs.Undelayed(arguments)}
	}
	if err := d.Creator.Ensure(ctx, queues...); err != nil {
		return err
	}
	for _, queue := range queues {
		d.Store.MarkReady(queue.Name)
	}
	return nil
}
