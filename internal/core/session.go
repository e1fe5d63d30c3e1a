package core

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

var errSessionLost = Errorf(CodeLockLost, "the session's lock has expired or was lost with the connection: accept the session again")

// Session is a locked message session.
type Session struct {
	*Receiver
	dispatcher *dispatcher
	id, queue  string
	lock       *lock
	// ticket is nil if the session was accepted by id.
	ticket *ticket
	// isLimited says that its queue has a delivery limit.
	isLimited bool
	// cursor and first are what it was opened with, until start.
	cursor *cursor
	first  []broker.Delivery

	// lockedUntil is guarded by the source's mutex.
	lockedUntil time.Time
	// lost is signalled if the session's channel fails. Released is closed once others can have it.
	lost, released chan struct{}
}

func (s *Session) start(deletes bool) (*Session, error) {
	d, b := s.dispatcher, s.dispatcher.bus
	b.mu.Lock()
	src := b.newSource(d.ref, d.queue)
	src.session, src.wake = s, s.cursor.wake
	s.Receiver = newReceiver(src, deletes)
	s.lost, s.released = make(chan struct{}, 1), make(chan struct{})
	b.mu.Unlock()

	t := &tap{kind: tapSession, queue: s.queue, reader: s.cursor.reader}
	src.mu.Lock()
	src.taps = []*tap{t}
	src.add(t, s.first)
	s.cursor, s.first, s.lockedUntil = nil, nil, time.Now().Add(src.entity().lockDuration())
	src.mu.Unlock()

	release := d.use()
	if !b.spawn(func() {
		defer release()
		s.keep()
	}) {
		release()
		return nil, errClosed
	}
	return s, nil
}

// keep holds the session until it is closed, expires or is lost, and then hands it on.
func (s *Session) keep() {
	src, b := s.source, s.dispatcher.bus
	// A consumer shows others that the queue has an owner, even before the first receive.
	b.chore(func(ctx context.Context) { _ = src.consume(ctx, s.queue, 1) })
	cause, failed := s.awaitEnd()

	ctx, cancel := context.WithTimeout(b.life, choreTimeout)
	defer cancel()
	defer close(s.released)
	src.end(ctx, cause, failed)
	b.mu.Lock()
	delete(b.sourceByID, src.id)
	b.mu.Unlock()

	d, isSpent := s.dispatcher, false
	isTidy := b.open.Err() == nil && !isGone(s.lock.conn)
	if isTidy {
		isSpent = d.retire(ctx, s.id)
	}
	s.lock.release(ctx)
	switch {
	case s.ticket != nil && isTidy:
		d.returnTicket(ctx, s.ticket, s.id, isSpent)
	case s.ticket != nil:
		s.ticket.cursor.reader.Close(ctx)
	case isTidy:
		if !isSpent && d.losesTickets(ctx) {
			_ = d.issueTickets(ctx, s.id) // Else the one that it has may do.
		}
		d.tidyTickets(ctx)
	}
}

// awaitEnd returns what ends the session, and whether its locked messages count a failed delivery.
func (s *Session) awaitEnd() (cause error, failed bool) { //nolint:revive // The error is the result.
	for {
		left := time.Until(s.LockedUntil())
		if left <= 0 {
			return errSessionLost, true
		}
		select {
		case <-time.After(left):
		case <-s.closed:
			return errReceiverClosed, false
		case <-s.dispatcher.bus.open.Done():
			return errClosed, false
		case <-s.lock.conn.Done():
			return errSessionLost, true
		case <-s.lost:
			return errSessionLost, true
		}
	}
}

// ID is the session's id.
func (s *Session) ID() string { return s.id }

// LockedUntil is when the session's lock, and so those of its messages, expires.
func (s *Session) LockedUntil() time.Time {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	return s.lockedUntil
}

// checkLock fails unless the session is still this receiver's.
func (s *Session) checkLock(ctx context.Context) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	if isGone(s.lock.conn) || !time.Now().Before(s.LockedUntil()) {
		return errSessionLost
	}
	return nil
}

// Renew extends the session's lock, and returns its new end.
func (s *Session) Renew(ctx context.Context) (time.Time, error) {
	src := s.source
	if err := s.checkLock(ctx); err != nil {
		return time.Time{}, err
	}
	e := src.entity()
	if err := src.bus.touch(ctx, e, true); err != nil {
		return time.Time{}, src.bus.explain(src, err)
	}
	src.mu.Lock()
	defer src.mu.Unlock()
	now := time.Now()
	if t := src.tapOn(s.queue); t == nil || !src.pull(t) || !now.Before(s.lockedUntil) {
		return time.Time{}, errSessionLost
	}
	s.lockedUntil = now.Add(e.lockDuration())
	return s.lockedUntil, nil
}

// Close frees the session for others. Its unsettled messages go back, in order, and count no failed delivery.
func (s *Session) Close(ctx context.Context) error {
	s.closing.Do(func() { close(s.closed) })
	select {
	case <-s.released:
	case <-ctx.Done(): // The work goes on, so that is no failure to close.
	}
	return nil
}
