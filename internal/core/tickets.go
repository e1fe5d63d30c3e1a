package core

import (
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// An entity's ticket queue is how AMQP alone finds its sessions: each session
// queue has at least one ticket there, whose body is the id. An owner keeps its
// ticket unacked, so that others do not try that session and get it if the owner dies.

func ticketQueue(queue string) string { return helper(naming.RoleSessions, "", queue) }

func (d *dispatcher) issueTickets(ctx context.Context, ids ...string) error {
	b, queue := d.bus, ticketQueue(d.queue)
	tickets := make([]broker.Message, len(ids))
	for i, id := range ids {
		tickets[i] = broker.Message{Key: queue, Body: []byte(id)}
	}
	return b.storage.putIf(ctx, b.keepingQueue(queue), tickets, checkSessionLimits)
}

// checkSessionLimits goes by the ticket queue for all of an entity's session queues, which come and go.
func checkSessionLimits(l limits) error {
	switch key := l.FirstOf(policy.Expires, policy.DelayedRetry); key {
	case policy.Expires:
		return fmt.Errorf("%w: %w", errOrderAtRisk, l.Refusal(key, "would delete a session that waits, with its messages"))
	case policy.DelayedRetry:
		return fmt.Errorf("%w: %w", errOrderAtRisk, l.Refusal(key, "would hide a session's messages from its next owner"))
	default:
		return nil
	}
}

// prepareTickets makes the ticket queue, and fails if a policy rules sessions out.
func (d *dispatcher) prepareTickets(ctx context.Context) error {
	b, queue := d.bus, ticketQueue(d.queue)
	if !b.storage.isReady(queue) {
		if exists, err := b.queueExists(ctx, queue); err != nil {
			return err
		} else if !exists {
			return d.restoreTickets(ctx)
		}
	}
	return d.issueTickets(ctx)
}

// restoreTickets makes the ticket queue. If somebody has deleted an earlier one, only a listing can find the sessions that wait.
func (d *dispatcher) restoreTickets(ctx context.Context) error {
	b := d.bus
	b.storage.forget(ticketQueue(d.queue))
	queues, _ := b.sessionQueues(ctx, d.queue)
	var ids []string
	for _, queue := range queues {
		if id, _ := queue.Arguments[sessionArgument].(string); queue.Name == d.sessionQueue(id) {
			ids = append(ids, id)
		}
	}
	return d.issueTickets(ctx, ids...)
}

// losesTickets reports whether a policy expires tickets. Each delivery then brings a new one, which lives as long as the messages.
func (d *dispatcher) losesTickets(ctx context.Context) bool {
	return d.bus.policies.of(ctx, ticketQueue(d.queue), policyLease).MessageTTL != policy.None
}

// ticket is one that is held, on a channel of its own.
type ticket struct {
	cursor *cursor
	tag    uint64
}

// nextSession goes through the tickets once, and returns the first session that is free and has messages, or nil.
func (d *dispatcher) nextSession(ctx context.Context) (session *Session, err error) {
	b, queue := d.bus, ticketQueue(d.queue)
	if stats, err := b.stat(ctx, queue); isMissing(err) {
		return nil, d.restoreTickets(ctx)
	} else if stats.Ready == 0 {
		return nil, err
	}
	c, err := b.openCursor(ctx, queue)
	if err != nil {
		return nil, err
	}
	defer func() {
		if session == nil {
			c.inReturns = false // The order of tickets is not worth keeping.
			c.close(ctx)
		}
	}()

	for passed := map[string]bool{}; ; {
		tickets, err := c.take(ctx, 1)
		if len(tickets) == 0 {
			return nil, err
		}
		t, id := tickets[0], string(tickets[0].Body)
		isSpent := passed[id] // One ticket is enough.
		if !isSpent {
			if session, isSpent, err = d.tryTicket(ctx, id); session != nil {
				c.inReturns = false
				if c.isNearLimit(ctx, wire.Returns(t.Message)) {
					// If its owner died, the broker would drop it. So it goes back as a copy, and others pass it by.
					c.keepAll(ctx, tickets)
					c.close(ctx)
					return session, nil
				}
				_ = c.giveBack(ctx) // If the channel has failed, all its tickets are back, which is harmless.
				session.ticket = &ticket{c, t.Tag}
				return session, nil
			}
		}
		if isSpent {
			err = c.reader.Settle(t.Tag, broker.Ack)
		} else {
			passed[id] = true
			c.keepAll(ctx, tickets)
		}
		if err != nil {
			return nil, err
		}
	}
}

// tryTicket opens a session if it is free and has messages. A ticket is spent once its queue is gone.
func (d *dispatcher) tryTicket(ctx context.Context, id string) (session *Session, isSpent bool, err error) {
	// Look before locking, which costs the broker far more.
	stats, err := d.bus.stat(ctx, d.sessionQueue(id))
	switch {
	case err != nil && !isMissing(err), stats.Consumers > 0:
		return nil, false, err
	case stats.Ready == 0:
		return nil, d.retireIfFree(ctx, id), nil
	}
	l, err := d.bus.tryLock(ctx, d.sessionLock(id), true)
	if l == nil {
		return nil, false, err
	}
	if session, err = d.open(ctx, id, l, true); session == nil {
		l.release(ctx)
	}
	if isMissing(err) || HasCode(err, CodeLockLost) {
		err = nil
	}
	return session, false, err
}

// retireIfFree is retire for a session that the caller has not locked.
func (d *dispatcher) retireIfFree(ctx context.Context, id string) (gone bool) {
	if isBusy, _ := d.bus.probe(ctx, queueLock(d.queue)); isBusy {
		return false
	}
	l, _ := d.bus.tryLock(ctx, d.sessionLock(id), true)
	if l == nil {
		return false
	}
	defer l.release(ctx)
	return d.retire(ctx, id)
}

// retire deletes a session's queue if that is empty and the entity's lock is
// free, and reports whether it is gone. The caller holds the session's lock.
// What goes wrong here is left for whoever next meets the ticket.
func (d *dispatcher) retire(ctx context.Context, id string) (gone bool) {
	b, queue := d.bus, d.sessionQueue(id)
	// With a consumer still on it, the queue has yet to take back a dead owner's messages.
	isUnused := func() (unused, gone bool) {
		stats, err := b.stat(ctx, queue)
		return isMissing(err) || err == nil && stats == broker.QueueStats{}, isMissing(err)
	}
	if unused, _ := isUnused(); !unused {
		return false
	}
	l, _ := b.tryLock(ctx, queueLock(d.queue), true)
	if l == nil {
		return false
	}
	defer l.release(ctx)
	if unused, gone := isUnused(); gone || !unused {
		return gone
	}
	c, err := b.openCursor(ctx, queue)
	if err != nil {
		return false
	}
	left, err := c.take(ctx, 1)
	c.keepAll(ctx, left)
	c.close(ctx)
	// On the lock's own connection, so that it cannot happen without the lock.
	return err == nil && len(left) == 0 && l.conn.DeleteQueue(ctx, queue) == nil
}

// returnTicket sends a session to the back of the line, unless its queue is gone.
func (d *dispatcher) returnTicket(ctx context.Context, t *ticket, id string, isSpent bool) {
	if isSpent || d.issueTickets(ctx, id) == nil {
		_ = t.cursor.reader.Settle(t.tag, broker.Ack) // Else it comes back, and is found spent or twice.
	}
	t.cursor.reader.Close(ctx)
}

// tidyTickets examines the two oldest tickets. Sessions that are accepted by id
// leave theirs behind, and would pile them up if nobody accepted the next session.
func (d *dispatcher) tidyTickets(ctx context.Context) {
	for range 2 {
		c, err := d.bus.openCursor(ctx, ticketQueue(d.queue))
		if err != nil {
			return
		}
		tickets, _ := c.take(ctx, 1)
		if len(tickets) == 0 {
			c.reader.Close(ctx)
			return
		}
		id := string(tickets[0].Body)
		d.returnTicket(ctx, &ticket{c, tickets[0].Tag}, id, d.retireIfFree(ctx, id))
	}
}
