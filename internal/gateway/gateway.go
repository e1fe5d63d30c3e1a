// Package gateway lets Azure's Service Bus SDKs use a relbus bus. It only puts the parts together: package port takes
// the connections, bus speaks AMQP 1.0, atom the admin protocol, auth decides who may do what, and meter counts.
//
// A gateway holds no message that the broker does not, so several can serve one broker.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway/atom"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/gateway/meter"
	"github.com/relbus/relbus/internal/gateway/port"
	"github.com/relbus/relbus/internal/gateway/server"
)

const (
	// DefaultMaxConnections is the default of [Config.MaxConnections].
	DefaultMaxConnections = 10_000
	// spareSockets leaves room, when AMQP is at its limit, for admin calls, probes, and refusals that an SDK can read.
	spareSockets = 1000
)

// Config configures a Gateway. It needs Bus and Keys.
type Config struct {
	// Bus is the caller's to close, after [Gateway.Shutdown].
	Bus  *core.Bus
	Keys *auth.Keyring
	TLS  *tls.Config
	// MaxConnections limits those that speak AMQP.
	MaxConnections int
	Log            *slog.Logger
	// Metrics is given the gateway's metrics. If it is nil, nothing is counted.
	Metrics *prometheus.Registry
}

// Gateway is one that runs.
type Gateway struct {
	ports *port.Server
	amqp  *bus.Server
}

// Start serves the listeners in the background, and takes them over.
func Start(c Config, listeners ...port.Listener) *Gateway {
	log, connections := cmp.Or(c.Log, slog.New(slog.DiscardHandler)), cmp.Or(c.MaxConnections, DefaultMaxConnections)
	amqp := bus.New(bus.Config{Bus: c.Bus, Keys: c.Keys, Log: log, Limits: bus.Limits{Connections: connections}})
	// No name in Azure starts with "-", so the probes hide no entity.
	probes := map[string]http.Handler{"/-/healthy": http.HandlerFunc(healthy), "/-/ready": &readiness{ping: c.Bus.Ping, log: log}}
	ports := port.Config{
		AMQP: amqp.Serve, HTTP: atom.NewHandler(c.Bus, c.Keys, log), Probes: probes, TLS: c.TLS, MaxSockets: connections + spareSockets, Log: log,
	}
	if c.Metrics != nil {
		m := meter.New(c.Metrics, amqp.Connections)
		ports.AMQP = func(ctx context.Context, conn net.Conn) { amqp.Serve(server.WithObserver(ctx, m), conn) }
		ports.HTTP, ports.Refused = m.Admin(ports.HTTP), m.Refused
	}
	return &Gateway{amqp: amqp, ports: port.Start(ports, listeners...)}
}

// Shutdown closes the ports, lets the work in hand finish, and tells the clients to connect again. When ctx ends it cuts
// off the rest and returns an error; nothing is lost by that. No goroutine outlives it.
func (g *Gateway) Shutdown(ctx context.Context) error { return g.ports.Shutdown(ctx, g.amqp.Drain) }
