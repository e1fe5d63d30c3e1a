package servicebus

import (
	"context"
	"errors"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
)

const (
	// sessionSlice is how long a busy session keeps its worker while all workers are taken.
	sessionSlice = time.Second
	// dueMargin is the extra wait for a message that is known to be coming.
	dueMargin = time.Second
)

type sessionKey struct{}

var errNoSession = errors.New("the context has no session: use the one that a session processor gave to its handler")

// SessionState returns the state of the session whose message is being handled,
// or nil if it has none. The context must come from a session processor's handler.
func SessionState(ctx context.Context) ([]byte, error) {
	session, ok := ctx.Value(sessionKey{}).(*session.Session)
	if !ok {
		return nil, errNoSession
	}
	return session.State(ctx)
}

// SetSessionState stores what [SessionState] returns from now on, in any process
// and whatever becomes of the message. Nil removes the state.
func SetSessionState(ctx context.Context, state []byte) error {
	session, ok := ctx.Value(sessionKey{}).(*session.Session)
	if !ok {
		return errNoSession
	}
	return session.SetState(ctx, state)
}

func (w *worker) serveSessions() {
	var next *session.Session
	accept := func() (err error) {
		next, err = w.bus.Sessions.AwaitNext(w.receiving, w.ref)
		return err
	}
	// While all is well the workers accept side by side, since each accept may take a round trip to another process.
	for w.receiving != nil && w.receiving.Err() == nil && accept() == nil || w.inTurn(accept) {
		w.serveSession(next)
	}
}

// serveSession handles a session's messages until it is idle, lost, waits for a retry or has had its turn.
func (w *worker) serveSession(s *session.Session) {
	w.sessions.Add(1)
	defer w.sessions.Add(-1)
	defer s.Close(w.settling) //nolint:errcheck // It cannot fail.

	accepted, idle := time.Now(), w.options.SessionIdleTimeout
	held := heldSession{s, accepted.Add(time.Until(s.LockedUntil()) / 3)}
	for patience := extend(idle, dueMargin); ; patience = idle {
		received, err := held.next(w.receiving, patience)
		if received == nil {
			if err != nil && w.receiving.Err() == nil && !buserr.HasCode(err, CodeClosed) {
				w.options.OnError(nil, err)
				w.sleep(troublePause)
			}
			return
		}
		switch delay, isSettled := w.process(s.Receiver, received, s); {
		case !isSettled: // It may still be locked, and the next message must not pass it.
			w.sleep(troublePause)
			return
		case delay > 0: // The session is offered again when the retry is due, and needs no worker until then.
			return
		case time.Since(accepted) >= sessionSlice && w.sessions.Load() == int64(w.options.Concurrency):
			return
		}
	}
}

// heldSession is a session whose lock a worker keeps between messages.
type heldSession struct {
	*session.Session
	renewAt time.Time
}

// next waits for a message. It returns nil if none comes, or if other sessions wait for the worker.
func (h *heldSession) next(receiving context.Context, patience time.Duration) (*receive.Received, error) {
	for start := time.Now(); ; {
		if !time.Now().Before(h.renewAt) {
			until, err := h.Renew(receiving)
			if err != nil {
				return nil, err
			}
			h.renewAt = time.Now().Add(time.Until(until) / 3)
		}
		ctx, cancel := context.WithTimeout(receiving, min(patience-time.Since(start), time.Until(h.renewAt)))
		received, err := h.Receive(ctx, 1, 0)
		hasTimedOut := ctx.Err() != nil && receiving.Err() == nil
		cancel()
		switch {
		case err == nil:
			return &received[0], nil
		case errors.Is(err, session.ErrYield), hasTimedOut && time.Since(start) >= patience:
			return nil, nil
		case !hasTimedOut:
			return nil, err
		}
	}
}
