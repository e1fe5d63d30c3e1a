package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// acceptor finds and locks the sessions of one entity, and clears away the empty ones.
type acceptor struct {
	*entity
	tickets    tickets
	dispatcher *dispatcher
}

// opening is a session that is locked, and whose queue has been taken over.
type opening struct {
	id   string
	lock *transport.Lock
	// cursor is on its queue, and holds the first messages.
	cursor *browse.Cursor
	first  []broker.Delivery
	// ticket is nil if none is held.
	ticket           *heldTicket
	hasDeliveryLimit bool
}

func newAcceptor(e *entity) *acceptor {
	return &acceptor{e, tickets{e}, &dispatcher{entity: e, tickets: tickets{e}, unused: make(chan struct{}, 1)}}
}

// byID opens a session, whether or not it has messages.
func (a *acceptor) byID(ctx context.Context, id string) (*opening, error) {
	// Others hold a session's lock for a moment to see whether it has messages, so try for a little while.
	trying, cancel := context.WithTimeout(ctx, 2*syncx.MaxPoll)
	defer cancel()
	var lock *transport.Lock
	for again := false; lock == nil; again = true {
		var err error
		if lock, err = a.tr.Locks.TryAcquire(ctx, a.sessionLock(id), again); err != nil {
			return nil, err
		}
		if lock == nil && a.tr.Tasks.Sleep(trying, syncx.Jitter(syncx.MinPoll)) != nil {
			return nil, cmp.Or(a.tr.Tasks.Check(ctx), buserr.SessionCannotBeLocked.Mark(
				fmt.Errorf("session %q is locked by another receiver: wait for it to close, or for its lock to expire", id)))
		}
	}
	err := a.ensureQueue(ctx, id)
	var opened *opening
	if err == nil {
		opened, err = a.open(ctx, id, lock, false)
	}
	if err != nil {
		lock.Release(ctx)
	}
	return opened, err
}

// next goes through the tickets once, and opens the first session that is free and has messages, or returns nil.
func (a *acceptor) next(ctx context.Context) (opened *opening, err error) {
	if stats, err := a.tr.Objects.Stat(ctx, a.tickets.name()); buserr.IsMissing(err) {
		return nil, a.tickets.restore(ctx)
	} else if stats.Ready == 0 {
		return nil, err
	}
	cursor, err := a.Queues.OpenCursor(ctx, a.tickets.name())
	if err != nil {
		return nil, err
	}
	defer func() {
		if opened == nil || opened.ticket == nil {
			cursor.IgnoreOrder()
			cursor.Close(ctx)
		}
	}()

	for passed := map[string]bool{}; ; {
		taken, err := cursor.Take(ctx, 1)
		if len(taken) == 0 {
			return nil, err
		}
		ticket, id := taken[0], string(taken[0].Body)
		isSpent := passed[id] // One ticket is enough.
		if !isSpent {
			if opened, isSpent, err = a.tryTicket(ctx, id); opened != nil {
				opened.ticket = holdTicket(ctx, cursor, ticket)
				return opened, nil
			}
		}
		if isSpent {
			err = cursor.Reader.Settle(ticket.Tag, broker.Ack)
		} else {
			passed[id] = true
			cursor.Keep(ctx, ticket)
		}
		if err != nil {
			return nil, err
		}
	}
}

// holdTicket gives back all tickets but one. It returns nil if that one is to go back too.
func holdTicket(ctx context.Context, cursor *browse.Cursor, ticket broker.Delivery) *heldTicket {
	if cursor.IsNearLimit(ctx, wire.Returns(ticket.Message)) {
		// If its owner died, the broker would drop it. So it goes back as a copy, and others pass it by.
		cursor.Keep(ctx, ticket)
		return nil
	}
	cursor.IgnoreOrder()
	_ = cursor.GiveBack(ctx) // If the channel has failed, all its tickets are back, which is harmless.
	return &heldTicket{cursor, ticket.Tag}
}

// tryTicket opens a session if it is free and has messages. A ticket is spent once its queue is gone.
func (a *acceptor) tryTicket(ctx context.Context, id string) (opened *opening, isSpent bool, err error) {
	// Look before locking, which costs the broker far more.
	stats, err := a.tr.Objects.Stat(ctx, a.sessionQueue(id))
	switch {
	case err != nil && !buserr.IsMissing(err), stats.Consumers > 0 && stats.Ready == 0:
		return nil, false, err
	case stats.Ready == 0:
		return nil, a.retireIfFree(ctx, id), nil
	}
	lock, err := a.tr.Locks.TryAcquire(ctx, a.sessionLock(id), true)
	if lock == nil {
		return nil, false, err
	}
	if opened, err = a.open(ctx, id, lock, true); opened == nil {
		lock.Release(ctx)
	}
	if buserr.IsMissing(err) || buserr.HasCode(err, buserr.CodeLockLost) {
		err = nil
	}
	return opened, false, err
}

func (a *acceptor) ensureQueue(ctx context.Context, id string) error {
	if exists, err := a.tr.Objects.QueueExists(ctx, a.sessionQueue(id)); exists || err != nil {
		return err
	}
	return a.tr.Conns.Retry(ctx, func() error {
		return a.tr.Locks.With(ctx, a.queueLock(), func(ctx context.Context) error { return a.dispatcher.createSessions(ctx, id) })
	})
}

// open takes over a session's queue, under its lock. With onlyIfBusy it returns nil if that is empty.
func (a *acceptor) open(ctx context.Context, id string, lock *transport.Lock, onlyIfBusy bool) (*opening, error) {
	queue := a.sessionQueue(id)
	if err := a.awaitHandover(ctx, queue, lock); err != nil {
		return nil, err
	}
	cursor, err := a.Queues.OpenCursor(ctx, queue)
	if err != nil {
		return nil, err
	}
	// A quorum queue takes back a dead owner's messages in no fixed order, so take them all and sort them.
	// Under a delivery limit, copies of some may lie anywhere in the queue.
	isLimited := a.tr.Endpoint.QueueType != string(mapping.Classic) && a.Queues.HasDeliveryLimit(ctx, queue)
	var first []broker.Delivery
	if isLimited {
		first, err = cursor.TakeAll(ctx)
	} else if first, err = cursor.Take(ctx, 1); err == nil {
		err = cursor.TakeReturns(ctx, func(batch []broker.Delivery) { first = append(first, batch...) })
	}
	if err != nil || onlyIfBusy && len(first) == 0 {
		cursor.KeepAll(ctx, first)
		cursor.Close(ctx)
		return nil, err
	}
	returned := first
	if !isLimited && len(first) > 0 && wire.Returns(first[len(first)-1].Message) == 0 {
		returned = first[:slices.IndexFunc(first, func(d broker.Delivery) bool { return wire.Returns(d.Message) == 0 })]
	}
	slices.SortStableFunc(returned, func(a, b broker.Delivery) int {
		return cmp.Compare(wire.Position(a.Message), wire.Position(b.Message))
	})
	return &opening{id: id, lock: lock, cursor: cursor, first: first, hasDeliveryLimit: isLimited}, nil
}

// awaitHandover waits until no earlier owner consumes from the queue: the
// broker may free a dead one's lock before it has taken back its messages.
func (a *acceptor) awaitHandover(ctx context.Context, queue string, lock *transport.Lock) error {
	for start := time.Now(); ; {
		stats, err := a.tr.Objects.Stat(ctx, queue)
		if err != nil || stats.Consumers == 0 {
			return err
		}
		if time.Since(start) > handoverTimeout {
			// A quorum queue goes on counting the consumers of a node that is down. Before RabbitMQ 4.3 it takes their messages back at once.
			if lock.IsInherited() && !lock.Version().AtLeast(broker.Version{4, 3}) {
				return nil
			}
			return buserr.SessionCannotBeLocked.Mark(buserr.Errorf(buserr.CodeLockLost, "the session's last owner still has its messages: try again"))
		}
		if err := a.tr.Tasks.Sleep(ctx, syncx.MinPoll); err != nil {
			return err
		}
	}
}

// release frees a session whose messages have gone back. If the client is
// closing or has lost the lock, it leaves the tidying to whoever next meets the ticket.
func (a *acceptor) release(ctx context.Context, id string, lock *transport.Lock, ticket *heldTicket) {
	canTidy := !a.tr.Tasks.IsClosing() && !lock.IsLost()
	isSpent := canTidy && a.retire(ctx, id)
	lock.Release(ctx)
	switch {
	case ticket != nil && canTidy:
		a.tickets.giveBack(ctx, *ticket, id, isSpent)
	case ticket != nil:
		ticket.cursor.Reader.Close(ctx)
	case canTidy:
		if !isSpent && a.tickets.expire(ctx) {
			_ = a.tickets.issue(ctx, id) // If this fails, the ticket that it has may last long enough.
		}
		a.tidyTickets(ctx)
	}
	if !isSpent {
		a.tickets.announce()
	}
}

// retireIfFree is retire for a session that the caller has not locked.
func (a *acceptor) retireIfFree(ctx context.Context, id string) (gone bool) {
	if isBusy, _ := a.tr.Publisher.Probe(ctx, a.queueLock()); isBusy {
		return false
	}
	lock, _ := a.tr.Locks.TryAcquire(ctx, a.sessionLock(id), true)
	if lock == nil {
		return false
	}
	defer lock.Release(ctx)
	return a.retire(ctx, id)
}

// retire deletes a session's queue if that is empty and the entity's lock is
// free, and reports whether it is gone. The caller holds the session's lock.
// What goes wrong here is left for whoever next meets the ticket.
func (a *acceptor) retire(ctx context.Context, id string) (gone bool) {
	queue := a.sessionQueue(id)
	// With a consumer still on it, the queue has yet to take back a dead owner's messages.
	isUnused := func() (unused, gone bool) {
		stats, err := a.tr.Objects.Stat(ctx, queue)
		return buserr.IsMissing(err) || err == nil && stats == broker.QueueStats{}, buserr.IsMissing(err)
	}
	if unused, _ := isUnused(); !unused {
		return false
	}
	lock, _ := a.tr.Locks.TryAcquire(ctx, a.queueLock(), true)
	if lock == nil {
		return false
	}
	defer lock.Release(ctx)
	if unused, gone := isUnused(); gone || !unused {
		return gone
	}
	hasMessage, err := a.Queues.HasMessage(ctx, queue)
	return err == nil && !hasMessage && lock.DeleteQueue(ctx, queue) == nil
}

// tidyTickets examines the two oldest tickets. Sessions that are accepted by id
// leave theirs behind, and would pile them up if nobody accepted the next session.
func (a *acceptor) tidyTickets(ctx context.Context) {
	for range 2 {
		cursor, err := a.Queues.OpenCursor(ctx, a.tickets.name())
		if err != nil {
			return
		}
		taken, _ := cursor.Take(ctx, 1)
		if len(taken) == 0 {
			cursor.Reader.Close(ctx)
			return
		}
		id := string(taken[0].Body)
		a.tickets.giveBack(ctx, heldTicket{cursor, taken[0].Tag}, id, a.retireIfFree(ctx, id))
	}
}
