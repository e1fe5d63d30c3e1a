package admission

import (
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/wire"
)

// TimeToLive is the limit in force for m, or 0. A foreign message's timestamp
// may mean anything, so its expiry is left to the broker.
func TimeToLive(e *catalog.Entry, m *broker.Message) time.Duration {
	own, limit := wire.TimeToLive(m), e.Settings.TimeToLive
	if m.Sequence != 0 && limit > 0 && (own == 0 || limit < own) {
		return limit
	}
	return own
}

// HasExpired reports whether m has outlived its [TimeToLive].
func HasExpired(e *catalog.Entry, m *broker.Message, now time.Time) bool {
	ttl := TimeToLive(e, m)
	return ttl > 0 && now.Sub(wire.Enqueued(m)) >= ttl
}

// LiveCopy drafts a message that moves on without dying. It keeps the time that the original had left.
func LiveCopy(m *broker.Message) *wire.Draft {
	d := wire.Redraft(m)
	d.KeepExpiry(time.Now())
	return d
}

// DeadCopy drafts the dead letter of a message from queue.
func DeadCopy(m *broker.Message, queue, reason, description string) *wire.Draft {
	d := wire.Redraft(m)
	d.Kill(wire.Death{Reason: reason, Description: description, Source: queue, At: time.Now()})
	return d
}
