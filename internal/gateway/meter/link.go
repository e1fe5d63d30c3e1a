package meter

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

// controlLink observes a link of requests or of their replies, which count as no messages.
type controlLink struct {
	meter     *Meter
	operation string
	latency   prometheus.Observer
}

func newControlLink(m *Meter, operation string) controlLink {
	return controlLink{m, operation, m.latency.WithLabelValues(operation)}
}

func (l controlLink) Settled(state codec.Composite, deliveries []server.Delivery) {
	now := time.Now()
	for i := range deliveries {
		l.latency.Observe(now.Sub(deliveries[i].Arrived).Seconds())
	}
	l.meter.fail(l.operation, faultIn(state), len(deliveries))
}

func (controlLink) Answered(codec.Composite, []server.Outcome) {}
func (controlLink) Sent([]server.Message)                      {}
func (l controlLink) Failed(fault *codec.Error)                { l.meter.fail(l.operation, fault, 1) }
func (l controlLink) Detached(fault *codec.Error)              { l.meter.fail(l.operation, fault, 1) }

// messageLink observes a link on which a client sends to an entity, or receives from one.
type messageLink struct {
	controlLink
	open            prometheus.Gauge
	messages, bytes prometheus.Counter
}

// newMessageLink times, as the operation timed, what the client waits for on the link.
func newMessageLink(m *Meter, operation, timed string) messageLink {
	l := messageLink{
		controlLink{m, operation, m.latency.WithLabelValues(timed)},
		m.links.WithLabelValues(operation), m.messages.WithLabelValues(operation), m.bytes.WithLabelValues(operation),
	}
	l.open.Inc()
	return l
}

func (l messageLink) Settled(state codec.Composite, deliveries []server.Delivery) {
	if l.controlLink.Settled(state, deliveries); faultIn(state) != nil {
		return
	}
	messages, bytes := 0, 0
	for i := range deliveries {
		messages, bytes = messages+messagesIn(&deliveries[i]), bytes+len(deliveries[i].Payload)
	}
	l.messages.Add(float64(messages))
	l.bytes.Add(float64(bytes))
}

func (l messageLink) Sent(messages []server.Message) {
	bytes := 0
	for i := range messages {
		bytes += len(messages[i].Payload)
	}
	l.messages.Add(float64(len(messages)))
	l.bytes.Add(float64(bytes))
}

func (l messageLink) Answered(state codec.Composite, outcomes []server.Outcome) {
	now := time.Now()
	for i := range outcomes {
		l.latency.Observe(now.Sub(outcomes[i].Arrived).Seconds())
	}
	if fault := faultIn(state); fault != nil {
		l.meter.fail(settle, fault, len(outcomes))
	} else {
		l.meter.settlements.WithLabelValues(outcomeOf(state)).Add(float64(len(outcomes)))
	}
}

func (l messageLink) Detached(fault *codec.Error) {
	l.controlLink.Detached(fault)
	l.open.Dec()
}

// messagesIn counts those of an accepted delivery. A batch has one in each data section.
func messagesIn(d *server.Delivery) int {
	if d.Format == 0 {
		return 1
	}
	batch, _ := codec.DecodeMessage(d.Payload) // It was accepted, so it can be read.
	return len(batch.Body.Data)
}

// faultIn is nil for a state that tells of success, as a rejection with no error does for dead-lettering.
func faultIn(state codec.Composite) *codec.Error {
	if rejected, ok := state.(*codec.Rejected); ok {
		return rejected.Error
	}
	return nil
}

func outcomeOf(state codec.Composite) string {
	switch state := state.(type) {
	case *codec.Accepted:
		return "complete"
	case *codec.Rejected:
		return "dead_letter"
	case *codec.Modified:
		if state.UndeliverableHere {
			return "defer"
		}
		return "abandon"
	case *codec.TransactionalState:
		return "in_transaction"
	default:
		return "release"
	}
}
