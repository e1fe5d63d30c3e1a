package session

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
)

// Session is a locked message session.
type Session struct {
	*receive.Receiver
	control  receive.SessionReceiver
	acceptor *acceptor
	id       string
	lock     *transport.Lock
	// ticket is nil if none is held.
	ticket           *heldTicket
	hasDeliveryLimit bool
	// lost is signalled if the session's channel fails. Released is closed once others can have it.
	lost, released chan struct{}

	mu          sync.Mutex
	lockedUntil time.Time
}

var _ receive.Session = (*Session)(nil)

func start(a *acceptor, opened *opening, options receive.Options) (*Session, error) {
	s := &Session{
		acceptor: a, id: opened.id, lock: opened.lock, ticket: opened.ticket, hasDeliveryLimit: opened.hasDeliveryLimit,
		lost: make(chan struct{}, 1), released: make(chan struct{}), lockedUntil: time.Now().Add(a.entry().LockDuration()),
	}
	s.control = a.Receivers.NewSessionReceiver(a.ref, s, opened.cursor, opened.first, options)
	s.Receiver = s.control.Receiver
	stopDispatching := a.dispatcher.use()
	if !a.tr.Tasks.Go(func() {
		defer stopDispatching()
		s.hold()
	}) {
		stopDispatching()
		return nil, buserr.ErrClosed
	}
	return s, nil
}

// ID is the session's id.
func (s *Session) ID() string { return s.id }

// Queue is the RabbitMQ queue of the session's messages.
func (s *Session) Queue() string { return s.acceptor.sessionQueue(s.id) }

// HasDeliveryLimit reports whether that queue lets a message be given back only so often.
func (s *Session) HasDeliveryLimit() bool { return s.hasDeliveryLimit }

// ChannelLost ends the session, since the broker has its messages back.
func (s *Session) ChannelLost() { syncx.Signal(s.lost) }

// Gather moves the messages that wait in the entity's queue to their sessions.
func (s *Session) Gather(ctx context.Context) error {
	_, err := s.acceptor.dispatcher.dispatch(ctx, true)
	return err
}

// LockedUntil is when the session's lock, and so those of its messages, expires.
func (s *Session) LockedUntil() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lockedUntil
}

// Renew extends the session's lock, and returns its new end.
func (s *Session) Renew(ctx context.Context) (time.Time, error) {
	if err := s.checkLock(ctx); err != nil {
		return time.Time{}, err
	}
	e := s.acceptor.entry()
	if err := s.acceptor.Usage.Touch(ctx, e, true); err != nil {
		return time.Time{}, s.explain(err)
	}
	hasChannel := s.control.HasChannel()
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if !hasChannel || !now.Before(s.lockedUntil) {
		return time.Time{}, buserr.ErrSessionLost
	}
	s.lockedUntil = now.Add(e.LockDuration())
	return s.lockedUntil, nil
}

// State returns the session's state, or nil.
func (s *Session) State(ctx context.Context) ([]byte, error) {
	if err := s.checkLock(ctx); err != nil {
		return nil, err
	}
	m, err := states{s.acceptor.entity}.read(ctx, s.id)
	if m == nil {
		return nil, s.explain(err)
	}
	return append([]byte{}, m.Body...), nil
}

// SetState replaces the session's state. Nil removes it.
func (s *Session) SetState(ctx context.Context, state []byte) error {
	if err := s.checkLock(ctx); err != nil {
		return err
	}
	if len(state) > wire.MaxBodySize {
		return wire.ErrTooLarge
	}
	err := s.lock.WhileHeld(ctx, func(ctx context.Context) error {
		if state == nil {
			return states{s.acceptor.entity}.delete(ctx, s.id)
		}
		return states{s.acceptor.entity}.write(ctx, s.id, bytes.Clone(state))
	})
	if err != nil && s.lock.IsLost() {
		return buserr.ErrSessionLost
	}
	return s.explain(err)
}

// Close frees the session for others. Its unsettled messages go back, in order, and count no failed delivery.
func (s *Session) Close(ctx context.Context) error {
	s.control.Stop()
	select {
	case <-s.released:
	case <-ctx.Done(): // The work goes on, so that is no failure to close.
	}
	return nil
}

// hold keeps the session until it is closed, expires or is lost, and then hands it on.
func (s *Session) hold() {
	tasks := s.acceptor.tr.Tasks
	tasks.GoWithTimeout(s.control.StartConsumer)
	cause, failed := s.awaitEnd()

	ctx, cancel := context.WithTimeout(tasks.UntilStopped(), syncx.TaskTimeout)
	defer cancel()
	defer close(s.released)
	s.control.End(ctx, cause, failed)
	s.acceptor.release(ctx, s.id, s.lock, s.ticket)
}

// awaitEnd returns what ends the session, and whether its locked messages count a failed delivery.
func (s *Session) awaitEnd() (cause error, failed bool) { //nolint:revive // The error is the result.
	for {
		left := time.Until(s.LockedUntil())
		if left <= 0 {
			return buserr.ErrSessionLost, true
		}
		select {
		case <-time.After(left):
		case <-s.control.Stopped():
			return receive.ErrReceiverClosed, false
		case <-s.acceptor.tr.Tasks.UntilClosing().Done():
			return buserr.ErrClosed, false
		case <-s.lock.Lost():
			return buserr.ErrSessionLost, true
		case <-s.lost:
			return buserr.ErrSessionLost, true
		}
	}
}

// checkLock fails unless the session is still this receiver's.
func (s *Session) checkLock(ctx context.Context) error {
	if err := s.control.Check(ctx); err != nil {
		return err
	}
	if s.lock.IsLost() || !time.Now().Before(s.LockedUntil()) {
		return buserr.ErrSessionLost
	}
	return nil
}

func (s *Session) explain(err error) error { return s.acceptor.tr.Explain(s.acceptor.ref, err) }
