package bus

import (
	"cmp"
	"context"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

func renewSessionLock(ctx context.Context, c *call) (response, error) {
	s, err := c.session()
	if err != nil {
		return response{}, err
	}
	until, err := s.Renew(ctx)
	return respond(codec.Entry{Key: "expiration", Value: until}), err
}

func getSessionState(ctx context.Context, c *call) (response, error) {
	s, err := c.session()
	if err != nil {
		return response{}, err
	}
	state, err := s.State(ctx)
	if state == nil {
		return respond(codec.Entry{Key: "session-state"}), err
	}
	return respond(codec.Entry{Key: "session-state", Value: state}), err
}

func setSessionState(ctx context.Context, c *call) (response, error) {
	var state []byte
	if c.has("session-state") { // Python's SDK may send a string. Go's sends nil as empty binary, which Azure takes for none.
		state = append(state, argument(&c.arguments, "session-state", "binary or null", codec.Text)...)
	}
	s, err := c.session()
	if err != nil {
		return response{}, err
	}
	return respond(), c.perform(ctx, step{
		size:    len(state),
		prepare: func(ctx context.Context) error { _, err := s.Renew(ctx); return err },
		do:      func(ctx context.Context) error { return s.SetState(ctx, state) },
	})
}

// listSessions lists the sessions whose state was set after a time. The SDKs give the end of time to ask for those with messages.
func listSessions(ctx context.Context, c *call) (response, error) {
	var stateAfter *time.Time
	if after := c.time("last-updated-time"); after.Year() < 9999 {
		stateAfter = &after
	}
	if err := cmp.Or(c.err, c.address.checkReceivable(c.entity.Kind)); err != nil {
		return response{}, err
	}
	all, err := c.bus.Sessions.List(ctx, c.address.entity, stateAfter)
	ids, end := page(&c.arguments, all)
	if len(ids) == 0 {
		return noContent, cmp.Or(err, c.err)
	}
	return respond(codec.Entry{Key: "sessions-ids", Value: codec.ArrayOf(ids)}, codec.Entry{Key: "skip", Value: int32(end)}), c.err
}
