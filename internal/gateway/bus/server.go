// Package bus is Service Bus's side of AMQP 1.0: its links, $cbs, $management and transactions, on the core.
//
// It holds no message that the broker does not, but for those of open transactions. A send is accepted only
// after the broker's confirm, and a settlement is answered only once the broker has it. Each link and
// each operation is checked against the connection's tokens.
//
// Server.mu, registry.mu and transactions.mu guard their own fields. None is held during I/O, or while another is taken.
package bus

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/time/rate"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/wire"
)

// Config configures a Server. Bus and Keys are required.
type Config struct {
	// Bus is the caller's to close, after Drain.
	Bus    *core.Bus
	Keys   *auth.Keyring
	Log    *slog.Logger
	Limits Limits
}

// Limits are those that an operator may change. A zero field takes its default.
type Limits struct {
	// Connections is 10,000 by default.
	Connections int
	// MessageSize is in bytes, for a message or a batch. It is 16 MiB by default, and at most.
	MessageSize int
	// TimeToAuthenticate is how long a connection may be without a valid token: 20 seconds by default.
	TimeToAuthenticate time.Duration
	// BrokerTimeout is how long the broker is waited for before the client is told to try
	// again: 20 seconds by default, which is within the SDKs' own time for a try.
	BrokerTimeout time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Connections:        cmp.Or(l.Connections, 10_000),
		MessageSize:        min(cmp.Or(l.MessageSize, wire.MaxBodySize), wire.MaxBodySize),
		TimeToAuthenticate: cmp.Or(l.TimeToAuthenticate, 20*time.Second),
		BrokerTimeout:      cmp.Or(l.BrokerTimeout, 20*time.Second),
	}
}

// Server serves Service Bus's clients. It is safe for concurrent use.
type Server struct {
	bus       *core.Bus
	keys      *auth.Keyring
	log       *slog.Logger
	limits    Limits
	id        string
	directory directory
	// complaints keeps clients that fail again and again from flooding the log.
	complaints *rate.Limiter

	mu      sync.Mutex
	clients map[*client]struct{}
	// serving counts the clients. None is added once isDraining is set.
	serving    sync.WaitGroup
	isDraining bool
}

var errShuttingDown = codec.Errorf(codec.ConnectionForced, "the gateway is shutting down: connect again")

// New returns a Server. It does no I/O.
func New(config Config) *Server {
	return &Server{
		bus: config.Bus, keys: config.Keys, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)), limits: config.Limits.withDefaults(),
		id: "relbus-" + uuid.NewString(), directory: newDirectory(config.Bus), clients: map[*client]struct{}{}, complaints: rate.NewLimiter(10, 100),
	}
}

// Serve serves a byte stream that begins with AMQP's header, and closes it. If ctx ends, the connection is cut.
func (s *Server) Serve(ctx context.Context, socket net.Conn) {
	c := newClient(ctx, s, socket)
	defer c.cut(nil)
	switch refusal := s.admit(c); refusal {
	case nil:
		defer s.dismiss(c)
	case errShuttingDown:
		_ = socket.Close() // A drain does not wait for a handshake, and the client tries again in either case.
		return
	default:
		c.conn.Shutdown(refusal)
	}
	c.log.Debug("connection opened")
	switch err := c.conn.Serve(c.ctx); {
	case err == nil, errors.Is(err, io.EOF), errors.Is(err, errShuttingDown):
		c.log.Debug("connection closed")
	default:
		c.complain(slog.LevelInfo, "connection failed", "error", err)
	}
}

// Connections counts the connections that are being served.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.clients)
}

// Drain takes no more connections and hands out no more messages. It closes each connection, with an error after which
// the SDKs connect again, once that holds no lock or transaction. If ctx ends first, it cuts the rest and returns its error.
func (s *Server) Drain(ctx context.Context) error {
	var draining sync.WaitGroup
	s.mu.Lock()
	s.isDraining = true
	for c := range s.clients {
		draining.Go(func() { c.drain(ctx) })
	}
	s.mu.Unlock()
	draining.Wait()
	s.serving.Wait()
	return ctx.Err()
}

func (s *Server) admit(c *client) *codec.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.isDraining:
		return errShuttingDown
	case len(s.clients) >= s.limits.Connections:
		return codec.Errorf(codec.ResourceLimitExceeded, "the gateway has %d connections, which is its limit: close some, or run another gateway", len(s.clients))
	}
	s.clients[c] = struct{}{}
	s.serving.Add(1)
	return nil
}

func (s *Server) dismiss(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, c)
	s.serving.Done()
}
