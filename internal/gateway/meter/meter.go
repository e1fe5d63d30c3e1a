// Package meter keeps a gateway's metrics for Prometheus: its connections, rates, latencies and errors.
//
// No label has anything that a client has written, or an entity's name, so the number of series is bounded.
// What is counted for each message is looked up once, when its link is attached.
package meter

import (
	"errors"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/port"
	"github.com/relbus/relbus/internal/gateway/server"
)

const prefix = "relbus_gateway_"

// The values of the label "operation".
const (
	connect     = "connect"
	send        = "send"
	receive     = "receive"
	settle      = "settle"
	token       = "token"
	management  = "management"
	transaction = "transaction"
)

// latencyBuckets reach from an answer out of memory to the gateway's limit of 20 s for the broker.
var latencyBuckets = []float64{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20}

// Meter counts what one gateway does. It is a [server.Observer].
type Meter struct {
	ended                                 prometheus.Counter
	refused, messages, bytes, settlements *prometheus.CounterVec
	failures                              *prometheus.CounterVec
	links                                 *prometheus.GaugeVec
	latency, adminLatency                 *prometheus.HistogramVec
}

// New registers a gateway's metrics. Connections says how many speak AMQP now.
func New(registry prometheus.Registerer, connections func() int) *Meter {
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: latencyBuckets}, labels)
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + "connections", Help: "Open AMQP connections."}, func() float64 { return float64(connections()) })
	m := &Meter{
		ended:        counter("closed_connections_total", "AMQP connections that have ended.").WithLabelValues(),
		refused:      counter("refused_sockets_total", "Sockets that were closed before they could speak AMQP or HTTP.", "reason"),
		links:        with.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "links", Help: "Open links on which clients send to entities, or receive from them."}, []string{"operation"}),
		messages:     counter("messages_total", "Messages that were accepted from senders, or handed to receivers.", "operation"),
		bytes:        counter("message_bytes_total", "The size of those messages, as AMQP encodes them.", "operation"),
		settlements:  counter("settlements_total", "Settlements on receivers' links that have succeeded.", "outcome"),
		failures:     counter("errors_total", "Failures of connections, links and operations, by the AMQP condition that the client was told.", "operation", "condition"),
		latency:      histogram("operation_duration_seconds", "The time from an operation's arrival to its answer.", "operation"),
		adminLatency: histogram("admin_request_duration_seconds", "The time that calls of the admin protocol take.", "method", "code"),
	}
	// Prometheus sees no increase in a series that starts with its first event.
	for _, operation := range []string{send, receive} {
		m.links.WithLabelValues(operation)
		m.messages.WithLabelValues(operation)
		m.bytes.WithLabelValues(operation)
	}
	for _, operation := range []string{send, settle, token, management, transaction} {
		m.latency.WithLabelValues(operation)
	}
	for _, operation := range []string{send, receive, settle, management, transaction} {
		m.failures.WithLabelValues(operation, string(buserr.InternalError))
		m.failures.WithLabelValues(operation, string(buserr.ServerBusy))
	}
	m.failures.WithLabelValues(connect, string(codec.ResourceLimitExceeded))
	for _, reason := range []port.Refusal{port.TooManySockets, port.BadGreeting} {
		m.refused.WithLabelValues(string(reason))
	}
	return m
}

// Admin times the requests of a handler. Methods that HTTP does not define share one label.
func (m *Meter) Admin(handler http.Handler) http.Handler {
	return promhttp.InstrumentHandlerDuration(m.adminLatency, handler)
}

// Refused counts a socket that the port has turned away.
func (m *Meter) Refused(reason port.Refusal) { m.refused.WithLabelValues(string(reason)).Inc() }

// Ended implements [server.Observer].
func (m *Meter) Ended(err error) {
	m.ended.Inc()
	switch fault, isFault := errors.AsType[*codec.Error](err); {
	case isFault:
		m.fail(connect, fault, 1)
	case errors.Is(err, server.ErrHandshake):
		m.failures.WithLabelValues(connect, "handshake").Inc()
	case err != nil && !errors.Is(err, io.EOF):
		m.failures.WithLabelValues(connect, "lost").Inc()
	}
}

// Attached implements [server.Observer].
func (m *Meter) Attached(link *server.Link) server.LinkObserver {
	_, isCoordinator := link.Request.Target.(*codec.Coordinator)
	switch node := path.Base(link.Address()); {
	case isCoordinator:
		return newControlLink(m, transaction)
	case strings.EqualFold(node, "$cbs"):
		return newControlLink(m, token)
	case strings.EqualFold(node, "$management"):
		return newControlLink(m, management)
	case link.Request.IsReceiver:
		return newMessageLink(m, receive, settle)
	default:
		return newMessageLink(m, send, send)
	}
}

// fail counts n failures, unless fault is nil. The gateway makes every fault itself, and repeats no client's condition.
func (m *Meter) fail(operation string, fault *codec.Error, n int) {
	if fault != nil {
		m.failures.WithLabelValues(operation, string(fault.Condition)).Add(float64(n))
	}
}
