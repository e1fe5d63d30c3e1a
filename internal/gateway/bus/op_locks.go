package bus

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/gateway/codec"
)

func renewLock(ctx context.Context, c *call) (response, error) {
	tokens := c.tokens("lock-tokens")
	receiver, err := c.receiver()
	ends := make([]time.Time, len(tokens))
	for i := 0; i < len(tokens) && err == nil; i++ {
		ends[i], err = receiver.Renew(ctx, tokens[i])
	}
	return respond(codec.Entry{Key: "expirations", Value: codec.ArrayOf(ends)}), err
}

// verbs is by disposition-status, as the protocol spells it.
var verbs = map[string]verb{"completed": complete, "abandoned": abandon, "defered": setAside, "suspended": deadLetter}

// updateDisposition settles messages whose link is gone, or that came by none.
func updateDisposition(ctx context.Context, c *call) (response, error) {
	tokens, status := c.tokens("lock-tokens"), c.text("disposition-status")
	v, isKnown := verbs[status]
	s := settlement{verb: v}
	s.reason, _ = codec.Text(c.entries.Get("deadletter-reason"))
	s.description, _ = codec.Text(c.entries.Get("deadletter-description"))
	changes, _ := c.entries.Get("properties-to-modify").(codec.Map)
	receiver, err := c.receiver()
	if err := cmp.Or(err, s.setProperties(changes)); err != nil {
		return response{}, err
	}
	if !isKnown {
		return response{}, argumentError("%.40q is no disposition-status: use one of %q", status, slices.Sorted(maps.Keys(verbs)))
	}
	return respond(), syncx.Parallel(ctx, tokens, func(_ context.Context, token codec.UUID) error {
		settling, err := s.step(ctx, c.address, receiver, token)
		if err != nil {
			return err
		}
		return c.perform(ctx, settling) // With the request's context, one failure does not interrupt the others that have begun.
	})
}
