package core

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker/policy"
)

// A policy's "expires" deletes a queue, with its messages, once nobody has taken
// from it for so long. Publishing does not count as a use, nor, on a quorum
// queue, does declaring. So relbus takes from a queue before it relies on it.

// expiryMargin covers the time from a renewal to the publish, and a broker that is late with a delay.
func expiryMargin(expires time.Duration) time.Duration { return max(500*time.Millisecond, expires/10) }

// outlasts reports whether a queue that has just been renewed will be there after so long.
func (l limits) outlasts(d time.Duration) bool {
	return l.Expires == policy.None || d+expiryMargin(l.Expires) <= l.Expires
}

// renewals keeps queues from expiring.
type renewals struct {
	bus *Bus
	at  hints[time.Time]
}

// keepFor renews a queue unless that will be there after d as it is. If its
// limits are unknown, it allows for any expiry that is well above d.
func (r *renewals) keepFor(ctx context.Context, queue string, l limits, d time.Duration) error {
	if !l.known {
		l.Expires = d + d/2 + 2*time.Second
	}
	if last, found := r.at.Get(queue); l.Expires == policy.None || found && l.outlasts(time.Since(last)+d) {
		return nil
	}
	start := time.Now()
	c, err := r.bus.openCursor(ctx, queue)
	if err != nil {
		return err
	}
	taken, err := c.take(ctx, 1)
	c.keepAll(ctx, taken)
	c.close(ctx)
	if err == nil || isDenied(err) && !l.known {
		r.at.Add(queue, start)
		return nil
	}
	return err
}
