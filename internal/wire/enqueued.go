package wire

import "github.com/relbus/relbus/internal/broker"

// HasEnqueued reports whether m says when it was enqueued. If it does not, [Enqueued] gives the present time.
func HasEnqueued(m *broker.Message) bool {
	return m.Sequence != 0 || !m.Details().Timestamp.IsZero() || !instant(m.Headers[enqueuedHeader]).IsZero()
}
