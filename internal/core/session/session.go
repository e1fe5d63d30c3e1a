package session

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/wire"
)

// ErrYield ends a receive from a session of [Service.AwaitNext] that has no message while other sessions wait.
// It has a code, so that no time goes into explaining it.
var ErrYield = buserr.Errorf(buserr.CodeTimeout, "the session makes way for others")

// Session is a locked message session.
type Session struct {
	*receive.Receiver
	control *receive.SessionReceiver
	feed    feed
	seat    *seat
	calls   *calls
	lock    *lock
	id      string
	isEnded atomic.Bool
}

// start makes a Session of a lock that has been granted. That takes over the caller's use of the seat.
func start(st *seat, l *lock, options receive.Options, yields bool) *Session {
	s := &Session{seat: st, calls: st.member.calls, lock: l, id: l.id}
	s.feed = feed{s, yields}
	s.control = st.member.deps.Receivers.NewSessionReceiver(st.member.ref, st.settings, &s.feed, l.wake, options)
	s.Receiver = &s.control.Receiver
	s.calls.begin(l, s, time.Now().Add(st.settings.Entry().LockDuration()))
	return s
}

// ID is the session's id.
func (s *Session) ID() string { return s.id }

// LockedUntil is when the session's lock, and so those of its messages, expires.
func (s *Session) LockedUntil() time.Time {
	until, _ := s.calls.until(s.lock)
	return until
}

// Renew extends the session's lock, and returns its new end.
func (s *Session) Renew(ctx context.Context) (time.Time, error) {
	e := s.seat.settings.Entry()
	until := time.Now().Add(e.LockDuration())
	if _, err := s.do(ctx, protocol.Request{Op: protocol.Renew}); err != nil {
		return time.Time{}, err
	}
	if !s.calls.extend(s.lock, until) {
		return time.Time{}, buserr.ErrSessionLost
	}
	return until, s.explain(s.seat.member.deps.Usage.Touch(ctx, e, true))
}

// State returns the session's state, or nil.
func (s *Session) State(ctx context.Context) ([]byte, error) {
	// A keeper that has been replaced unawares would give an old one. If the client has ended, the request says so.
	_ = s.calls.confirm(ctx)
	reply, err := s.do(ctx, protocol.Request{Op: protocol.GetState})
	if len(reply.Messages) == 0 {
		return nil, err
	}
	return append([]byte{}, reply.Messages[0].Body...), nil
}

// SetState replaces the session's state. Nil removes it.
func (s *Session) SetState(ctx context.Context, state []byte) error {
	if len(state) > wire.MaxBodySize {
		return wire.ErrTooLarge
	}
	r := protocol.Request{Op: protocol.SetState}
	if state != nil {
		r.Messages = []*broker.Message{{Sequence: 1, Body: bytes.Clone(state)}} // With a number, none is derived from the body.
	}
	_, err := s.do(ctx, r)
	return err
}

// Close frees the session for others. Its unsettled messages go back, in order, and count no failed delivery.
func (s *Session) Close(ctx context.Context) error {
	s.control.Stop()
	s.end(ctx, receive.ErrReceiverClosed, !time.Now().Before(s.LockedUntil())) // An expired lock's timer may be late.
	return nil
}

// do makes a request as the session's owner, if it still is that.
func (s *Session) do(ctx context.Context, r protocol.Request) (protocol.Reply, error) {
	if err := s.control.Check(ctx); err != nil {
		return protocol.Reply{}, err
	}
	if until, err := s.calls.until(s.lock); err != nil || !time.Now().Before(until) {
		return protocol.Reply{}, buserr.ErrSessionLost
	}
	r.Lock = s.lock.number
	reply, err := s.calls.do(ctx, r)
	return reply, s.explain(err)
}

// lose never blocks.
func (s *Session) lose() {
	if !s.isEnded.Load() {
		s.seat.member.tr.Tasks.GoWithTimeout(func(ctx context.Context) { s.end(ctx, buserr.ErrSessionLost, true) })
	}
}

// end hands the session on. With failed, its locked messages count a failed delivery. If ctx ends first, the work goes on.
func (s *Session) end(ctx context.Context, cause error, failed bool) {
	if !s.isEnded.Swap(true) {
		s.control.End(ctx, cause, failed)
	}
}

func (s *Session) explain(err error) error { return s.seat.member.tr.Explain(s.seat.member.ref, err) }
