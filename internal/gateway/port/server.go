// Package port serves AMQP, HTTP and AMQP in WebSockets on the same ports, each with or without TLS. It tells them
// apart by a connection's first byte, and knows nothing else of them.
//
// It bounds the number of sockets, and the time that one may take to say what it is.
package port

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/time/rate"
)

const (
	// greetingTimeout is the time for the first byte and the TLS handshake, and again for an HTTP request's headers.
	greetingTimeout = 10 * time.Second
	bodyTimeout     = 30 * time.Second
	answerTimeout   = 2 * time.Minute
	idleTimeout     = 2 * time.Minute
	maxHeaderBytes  = 32 << 10
	acceptPause     = 100 * time.Millisecond

	websocketPath = "/$servicebus/websocket"
	tlsHandshake  = 0x16 // The type of a TLS record.
	amqpHeader    = 'A'  // Of "AMQP". No HTTP method that is served starts so.
)

// Config configures a Server. Only TLS, Probes and Refused may be nil.
type Config struct {
	// AMQP serves a byte stream that starts with AMQP's header, and closes it. It must return when ctx ends.
	AMQP func(ctx context.Context, conn net.Conn)
	HTTP http.Handler
	// Probes are served by their paths, even where all else needs TLS, as a load balancer may have none.
	Probes map[string]http.Handler
	TLS    *tls.Config
	// MaxSockets limits those of all ports together. One more is closed at once.
	MaxSockets int
	Log        *slog.Logger
	// Refused is told of each socket that is turned away.
	Refused func(Refusal)
}

// Refusal is why a socket was turned away.
type Refusal string

// The refusals.
const (
	TooManySockets Refusal = "limit"
	// BadGreeting is a failed handshake of TLS or a WebSocket, or TLS on one side only.
	BadGreeting Refusal = "greeting"
)

// Listener is a port, and whether it takes more than probes without TLS.
type Listener struct {
	net.Listener
	AllowsPlaintext bool
}

// Server serves some listeners until it is shut down.
type Server struct {
	config    Config
	listeners []Listener
	sockets   chan struct{} // Has an element for each open one.
	http      *http.Server
	toHTTP    *handover
	// complaints keeps a client that is refused again and again from flooding the log.
	complaints *rate.Limiter

	accepting, serving       context.Context //nolint:containedctx // They are the server's lifetime.
	stopAccepting, cutAllOff context.CancelFunc
	goroutines               sync.WaitGroup
}

// Start serves the listeners in the background, and takes them over.
func Start(config Config, listeners ...Listener) *Server {
	s := &Server{config: config, listeners: listeners, sockets: make(chan struct{}, config.MaxSockets), toHTTP: newHandover(), complaints: rate.NewLimiter(1, 20)}
	s.serving, s.cutAllOff = context.WithCancel(context.Background())
	s.accepting, s.stopAccepting = context.WithCancel(s.serving)
	s.http = &http.Server{
		Handler:           http.HandlerFunc(s.serveHTTP),
		ReadHeaderTimeout: greetingTimeout, ReadTimeout: bodyTimeout, WriteTimeout: answerTimeout, IdleTimeout: idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn),
		BaseContext:    func(net.Listener) context.Context { return s.serving },
		ConnState:      follow,
		ConnContext:    func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, streamKey{}, c) },
	}
	s.goroutines.Go(func() { _ = s.http.Serve(s.toHTTP) }) // It fails only by being shut down.
	for _, l := range listeners {
		s.goroutines.Go(func() { s.accept(l) })
	}
	return s
}

// Shutdown closes the ports, and calls drain, which is to end the AMQP connections, while HTTP requests finish.
// When drain has returned, or ctx has ended, it cuts off what is left. No goroutine outlives it.
func (s *Server) Shutdown(ctx context.Context, drain func(context.Context) error) error {
	s.stopAccepting()
	for _, l := range s.listeners {
		_ = l.Close()
	}
	requestsDone := make(chan error, 1)
	go func() { requestsDone <- s.http.Shutdown(ctx) }()
	err := errors.Join(drain(ctx), <-requestsDone)
	s.cutAllOff()
	s.goroutines.Wait()
	return err
}

func (s *Server) accept(l Listener) {
	for s.accepting.Err() == nil {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // Most likely there are no file descriptors left, which passes.
			s.complain("cannot accept a connection", l.Addr(), err)
			time.Sleep(acceptPause)
			continue
		}
		select {
		case s.sockets <- struct{}{}:
			s.goroutines.Go(func() {
				defer func() { <-s.sockets }()
				s.serve(conn, l.AllowsPlaintext)
			})
		default:
			s.refuse(TooManySockets, conn.RemoteAddr(), errors.New("there are too many sockets: raise --max-connections, or add a gateway"))
			_ = conn.Close()
		}
	}
}

// serve returns when the socket is closed.
func (s *Server) serve(socket net.Conn, allowsPlaintext bool) {
	defer socket.Close() //nolint:errcheck // It may be closed already.
	defer context.AfterFunc(s.serving, func() { _ = socket.Close() })()

	st, err := s.greet(socket, allowsPlaintext)
	switch {
	case errors.Is(err, errSilent):
	case err != nil:
		s.refuse(BadGreeting, socket.RemoteAddr(), err)
	case st.first == amqpHeader:
		s.config.AMQP(s.serving, st)
	case s.toHTTP.give(st):
		<-st.served
	}
}

// errSilent is for a client that went away without a word, as a load balancer's check does.
var errSilent = errors.New("the client sent nothing")

// greet finds out what a client speaks, inside TLS if it starts with that.
func (s *Server) greet(socket net.Conn, allowsPlaintext bool) (*stream, error) {
	defer context.AfterFunc(s.accepting, func() { _ = socket.Close() })()
	_ = socket.SetDeadline(time.Now().Add(greetingTimeout)) // If the socket is broken, the read says so.
	st, err := peek(socket, allowsPlaintext)
	switch {
	case err != nil:
		return nil, errSilent
	case st.first == tlsHandshake && s.config.TLS == nil:
		return nil, errors.New("the client speaks TLS, and the gateway has no certificate: pass --tls-cert and --tls-key")
	case st.first == tlsHandshake:
		secure := tls.Server(st, s.config.TLS)
		if err := secure.HandshakeContext(s.accepting); err != nil {
			return nil, err
		}
		if st, err = peek(secure, true); err != nil {
			return nil, errSilent
		}
	case st.first == amqpHeader && !allowsPlaintext:
		return nil, errors.New("the client speaks AMQP without TLS: remove UseDevelopmentEmulator from its connection string, or pass --allow-plaintext")
	}
	return st, socket.SetDeadline(time.Time{})
}

type streamKey struct{}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	st := r.Context().Value(streamKey{}).(*stream)
	defer func() {
		if st.isHijacked {
			close(st.served)
		}
	}()
	switch probe := s.config.Probes[r.URL.Path]; {
	case probe != nil:
		probe.ServeHTTP(w, r)
	case !st.isAllowed:
		// In XML, as the admin clients show no other text.
		w.Header().Set("Content-Type", "application/xml")
		w.WriteHeader(http.StatusForbidden)
		_, _ = w.Write([]byte("<Error><Code>403</Code><Detail>this port needs TLS: use https, and no UseDevelopmentEmulator in the connection string</Detail></Error>"))
	case strings.EqualFold(strings.TrimSuffix(r.URL.Path, "/"), websocketPath):
		s.serveWebSocket(w, r, st)
	default:
		s.config.HTTP.ServeHTTP(w, r)
	}
}

func (s *Server) serveWebSocket(w http.ResponseWriter, r *http.Request, st *stream) {
	// A page of any origin may connect: access is by a token inside AMQP, which a browser never adds by itself.
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"amqp", "AMQPWSB10"}, OriginPatterns: []string{"*"}})
	if err != nil {
		s.refuse(BadGreeting, st.RemoteAddr(), err)
		return
	}
	defer ws.CloseNow() //nolint:errcheck // It may be closed already.
	s.config.AMQP(s.serving, tunnel{websocket.NetConn(s.serving, ws, websocket.MessageBinary), st})
}

func (s *Server) refuse(reason Refusal, remote net.Addr, err error) {
	if s.config.Refused != nil {
		s.config.Refused(reason)
	}
	s.complain("connection refused", remote, err)
}

func (s *Server) complain(message string, remote net.Addr, err error) {
	if s.accepting.Err() == nil && s.complaints.Allow() {
		s.config.Log.Warn(message, "peer", remote.String(), "error", err)
	}
}
