package bus

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

const (
	sessionFilter = "com.microsoft:session-filter"
	// maxSessionWait is how long a link waits for a free session, unless it asks for less.
	maxSessionWait = time.Minute
)

// acceptSession locks the session that a link's filter wants, and has the link closed when that lock expires.
func acceptSession(c *client, link *server.Link, a address, wanted any, options receive.Options) (s *session.Session, err error) {
	if described, ok := wanted.(codec.Described); ok {
		wanted = described.Value
	}
	id, isNamed := codec.Text(wanted)
	switch {
	case a.isDeadLetters:
		return nil, codec.Errorf(codec.NotAllowed, "a dead-letter queue has no sessions: use a plain receiver")
	case isNamed:
		err = c.withBroker(link.Context(), func(ctx context.Context) (err error) {
			s, err = c.bus.Sessions.Accept(ctx, a.entity, id, options)
			return err
		})
	case wanted == nil:
		wait := maxSessionWait
		if ms, _ := codec.Integer(link.Request.Properties.Get("com.microsoft:timeout")); ms > 0 && ms < wait.Milliseconds() {
			wait = time.Duration(ms) * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(link.Context(), wait)
		defer cancel()
		if s, err = c.bus.Sessions.AcceptNext(ctx, a.entity, options); buserr.IsBareContextError(err) {
			err = buserr.Errorf(buserr.CodeTimeout, "%v had no free session with messages for %v: try again", a.entity, wait)
		}
	default:
		return nil, codec.Errorf(codec.NotAllowed, "the session filter is a %T: give an id, or null for the next free session", wanted)
	}
	if err != nil {
		return nil, err
	}
	if err := holdWhile(link, func() (time.Time, error) {
		if until := s.LockedUntil(); time.Now().Before(until) {
			return until, nil
		}
		return time.Time{}, buserr.ErrSessionLost
	}); err != nil {
		return nil, err
	}
	return s, nil
}

// closeSession frees a session. One whose lock has expired ends by itself, and only then do its locked messages count a failed delivery.
func closeSession(c *client, s *session.Session) {
	if time.Now().Before(s.LockedUntil()) {
		_ = c.withBroker(c.ctx, s.Close) // It never fails.
	}
}

// describeSession returns the filter and the link properties that tell a client what it has got. The filter has the form that it asked in.
func describeSession(s *session.Session, wanted any) (filter, properties codec.Map) {
	var granted any = s.ID()
	if described, ok := wanted.(codec.Described); ok {
		granted = codec.Described{Descriptor: described.Descriptor, Value: granted}
	}
	return codec.Map{{Key: codec.Symbol(sessionFilter), Value: granted}},
		codec.Map{{Key: codec.Symbol("com.microsoft:locked-until-utc"), Value: ticksOf(s.LockedUntil())}}
}
