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
	var session *session.Session
	accept := func() (err error) {
		for {
			session, err = w.bus.Sessions.AcceptNext(w.receiving, w.ref, receive.Options{})
			if !buserr.HasCode(err, CodeTimeout) || w.receiving.Err() != nil {
				return err
			}
		}
	}
	for w.inTurn(accept) {
		w.serveSession(session)
	}
}

// serveSession handles a session's messages until it is idle, lost, or has had its turn.
func (w *worker) serveSession(session *session.Session) {
	w.sessions.Add(1)
	defer w.sessions.Add(-1)
	defer session.Close(w.settling) //nolint:errcheck // It cannot fail.

	idle := w.options.SessionIdleTimeout
	for accepted, patience := time.Now(), extend(idle, dueMargin); ; {
		received, err := w.nextInSession(session, patience)
		if received == nil {
			if err != nil && w.receiving.Err() == nil && !buserr.HasCode(err, CodeClosed) {
				w.options.OnError(nil, err)
				w.sleep(troublePause)
			}
			return
		}
		switch delay, isSettled := w.process(session.Receiver, received, session); {
		case !isSettled: // It may still be locked, and the next message must not pass it.
			w.sleep(troublePause)
			return
		case delay > 0: // The delay holds only while the session does.
			patience = max(idle, extend(delay, dueMargin))
		case time.Since(accepted) >= sessionSlice && w.sessions.Load() == int64(w.options.Concurrency):
			return
		default:
			patience = idle
		}
	}
}

// nextInSession keeps the session's lock while it waits for a message. It returns nil if none comes.
func (w *worker) nextInSession(session *session.Session, patience time.Duration) (*receive.Received, error) {
	for start := time.Now(); ; {
		until, err := session.Renew(w.receiving)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(w.receiving, min(patience-time.Since(start), time.Until(until)/3))
		received, err := session.Receive(ctx, 1, 0)
		hasTimedOut := ctx.Err() != nil
		cancel()
		switch {
		case err == nil:
			return &received[0], nil
		case !hasTimedOut:
			return nil, err
		case time.Since(start) >= patience:
			return nil, nil
		}
	}
}
