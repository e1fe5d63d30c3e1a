package port

import (
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// stream is a connection whose first byte has been looked at, and will be read again.
type stream struct {
	net.Conn
	first     byte
	firstRead bool
	// isAllowed says that it has TLS, or needs none.
	isAllowed bool

	// served is closed when the HTTP server is done with it, or the handler that has hijacked it.
	served     chan struct{}
	isHijacked bool
}

func peek(conn net.Conn, isAllowed bool) (*stream, error) {
	var first [1]byte
	if _, err := io.ReadFull(conn, first[:]); err != nil {
		return nil, err
	}
	return &stream{Conn: conn, first: first[0], isAllowed: isAllowed, served: make(chan struct{})}, nil
}

func (s *stream) Read(p []byte) (int, error) {
	if s.firstRead || len(p) == 0 {
		return s.Conn.Read(p)
	}
	p[0], s.firstRead = s.first, true
	return 1, nil
}

// follow is told each state of a stream that the HTTP server has, on the goroutine of its handlers.
func follow(conn net.Conn, state http.ConnState) {
	if s, ok := conn.(*stream); ok && state == http.StateClosed {
		close(s.served)
	} else if ok && state == http.StateHijacked {
		s.isHijacked = true
	}
}

// tunnel is the byte stream inside a WebSocket.
type tunnel struct {
	net.Conn
	outer *stream
}

// closePatience is how long a client has to answer the WebSocket's close.
const closePatience = time.Second

// Close bounds the library's closing handshake, which waits up to ten seconds for a client that has stalled.
func (t tunnel) Close() error {
	defer time.AfterFunc(closePatience, func() { _ = t.outer.Close() }).Stop()
	return t.Conn.Close()
}

// handover is the listener through which the HTTP server gets the connections that turn out to be its own.
type handover struct {
	conns   chan net.Conn
	closing sync.Once
	closed  chan struct{}
}

func newHandover() *handover {
	return &handover{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// give reports whether the server has taken the connection.
func (h *handover) give(conn net.Conn) bool {
	select {
	case h.conns <- conn:
		return true
	case <-h.closed:
		return false
	}
}

func (h *handover) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handover) Close() error {
	h.closing.Do(func() { close(h.closed) })
	return nil
}

func (*handover) Addr() net.Addr { return &net.TCPAddr{} }
