package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/relbus/relbus/internal/broker"
)

// line is a connection that is dialled again, on demand, once it is gone.
type line struct {
	bus  *Bus
	name string

	mu      sync.Mutex
	conn    broker.Conn
	dialing *dialing
}

// dialing is an attempt that all who need the line wait for. It outlasts any
// one of them, or callers with short deadlines would never connect.
type dialing struct {
	done chan struct{}
	conn broker.Conn
	err  error
}

func (b *Bus) newLine(purpose string) *line {
	return &line{bus: b, name: strings.TrimSpace(b.config.Name + " relbus " + purpose)}
}

// current returns the live connection, or nil.
func (l *line) current() broker.Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil || isGone(l.conn) {
		return nil
	}
	return l.conn
}

func isGone(conn broker.Conn) bool {
	select {
	case <-conn.Done():
		return true
	default:
		return false
	}
}

// blocked gives the broker's reason if it is not reading from the line.
func (l *line) blocked() string {
	if conn := l.current(); conn != nil {
		return conn.Blocked()
	}
	return ""
}

func (l *line) get(ctx context.Context) (broker.Conn, error) {
	if conn := l.current(); conn != nil {
		return conn, nil
	}
	// While closing, dial only to hand back messages that are still held.
	if l.bus.open.Err() != nil && l.bus.control.current() == nil {
		return nil, errClosed
	}
	attempt := l.join()
	select {
	case <-attempt.done:
		return attempt.conn, attempt.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %v has not answered: %w", broker.ErrClosed, l.bus.config.Endpoint, ctx.Err())
	}
}

func (l *line) join() *dialing {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dialing != nil {
		return l.dialing
	}
	attempt := &dialing{done: make(chan struct{})}
	switch {
	case l.conn != nil && !isGone(l.conn):
		attempt.conn = l.conn
	case l.bus.chore(func(ctx context.Context) { l.dial(ctx, attempt) }):
		l.dialing = attempt
		return attempt
	default:
		attempt.err = errClosed
	}
	close(attempt.done)
	return attempt
}

func (l *line) dial(ctx context.Context, attempt *dialing) {
	b := l.bus
	l.close()
	conn, err := b.dialer.Dial(ctx, l.name)
	if isBareContextError(err) {
		err = fmt.Errorf("%w: %v has not answered", broker.ErrClosed, b.config.Endpoint)
	}
	if err == nil {
		if wrap := b.local.interceptor.Load(); wrap != nil {
			conn = (*wrap)(conn)
		}
		b.hasConnected.Store(true)
		b.log.Debug("connected", "connection", l.name, "broker", b.config.Endpoint)
	} else {
		b.log.Warn("cannot connect", "connection", l.name, "error", err)
	}

	l.mu.Lock()
	l.conn, l.dialing = conn, nil
	l.mu.Unlock()
	if b.life.Err() != nil {
		l.close()
	}
	attempt.conn, attempt.err = conn, err
	close(attempt.done)
}

func (l *line) close() {
	l.mu.Lock()
	conn := l.conn
	l.conn = nil
	l.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}

// do runs op on the line's connection, and again on a new one if that is lost.
func (l *line) do(ctx context.Context, op func(broker.Conn) error) error {
	return l.bus.retry(ctx, func() error {
		conn, err := l.get(ctx)
		if err = cmp.Or(checkLock(ctx), err); err != nil {
			return err
		}
		return op(conn)
	})
}

// openReader makes one attempt. It adds a connection when the others are out of channels.
func (b *Bus) openReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	for i, l := 0, b.control; ; i++ {
		conn, err := l.get(ctx)
		if err != nil {
			return nil, err
		}
		reader, err := conn.OpenReader(ctx, queue, wake)
		if !errors.Is(err, broker.ErrNoChannels) {
			return reader, err
		}
		b.mu.Lock()
		if i == len(b.overflow) {
			b.overflow = append(b.overflow, b.newLine(fmt.Sprint("consume ", i+2)))
		}
		l = b.overflow[i]
		b.mu.Unlock()
	}
}
