package transport

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
)

// Conn is a connection that is dialled again, on demand, once it is gone.
type Conn struct {
	conns *Conns
	name  string

	mu      sync.Mutex
	conn    broker.Conn
	dialing *dialing
}

// dialing is an attempt that all who need the connection wait for. It outlasts any
// one of them, or callers with short deadlines would never connect.
type dialing struct {
	done chan struct{}
	conn broker.Conn
	err  error
}

// IsGone reports whether a connection has ended.
func IsGone(conn broker.Conn) bool {
	select {
	case <-conn.Done():
		return true
	default:
		return false
	}
}

// Current returns the live connection, or nil.
func (c *Conn) Current() broker.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || IsGone(c.conn) {
		return nil
	}
	return c.conn
}

// blocked gives the broker's reason if it is not reading from the connection.
func (c *Conn) blocked() string {
	if conn := c.Current(); conn != nil {
		return conn.Blocked()
	}
	return ""
}

// Get returns the live connection, or makes one attempt to dial a new one.
func (c *Conn) Get(ctx context.Context) (broker.Conn, error) {
	if conn := c.Current(); conn != nil {
		return conn, nil
	}
	// While closing, dial only to hand back messages that are still held.
	if c.conns.tasks.IsClosing() && c.conns.Control.Current() == nil {
		return nil, buserr.ErrClosed
	}
	attempt := c.join()
	select {
	case <-attempt.done:
		return attempt.conn, attempt.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %v has not answered: %w", broker.ErrClosed, c.conns.config.Endpoint, ctx.Err())
	}
}

func (c *Conn) join() *dialing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialing != nil {
		return c.dialing
	}
	attempt := &dialing{done: make(chan struct{})}
	switch {
	case c.conn != nil && !IsGone(c.conn):
		attempt.conn = c.conn
	case c.conns.tasks.GoWithTimeout(func(ctx context.Context) { c.dial(ctx, attempt) }):
		c.dialing = attempt
		return attempt
	default:
		attempt.err = buserr.ErrClosed
	}
	close(attempt.done)
	return attempt
}

func (c *Conn) dial(ctx context.Context, attempt *dialing) {
	c.close()
	conn, err := c.conns.dialer.Dial(ctx, c.name)
	if buserr.IsBareContextError(err) {
		err = fmt.Errorf("%w: %v has not answered", broker.ErrClosed, c.conns.config.Endpoint)
	}
	if err == nil {
		if wrap := c.conns.process.interceptor.Load(); wrap != nil {
			conn = (*wrap)(conn)
		}
		c.conns.hasConnected.Store(true)
		c.conns.log.Debug("connected", "connection", c.name, "broker", c.conns.config.Endpoint)
	} else {
		c.conns.log.Warn("cannot connect", "connection", c.name, "error", err)
	}

	c.mu.Lock()
	c.conn, c.dialing = conn, nil
	c.mu.Unlock()
	if c.conns.tasks.UntilStopped().Err() != nil {
		c.close()
	}
	attempt.conn, attempt.err = conn, err
	close(attempt.done)
}

func (c *Conn) close() {
	c.mu.Lock()
	conn := c.conn
	c.conn = nil
	c.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}

// Do runs op on the connection, and again on a new one if that is lost.
func (c *Conn) Do(ctx context.Context, op func(broker.Conn) error) error {
	return c.conns.Retry(ctx, func() error {
		conn, err := c.Get(ctx)
		if err = cmp.Or(checkLock(ctx), err); err != nil {
			return err
		}
		return op(conn)
	})
}
