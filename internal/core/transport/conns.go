package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cenkalti/backoff/v4"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
)

// Conns is a client's connections, and its rule for trying again when one is lost.
type Conns struct {
	// Control carries all but publishes. The broker stops reading from a connection
	// that publishes during a resource alarm, and acks must still get through then.
	Control    *Conn
	publishing *Conn

	config       Config
	dialer       broker.Dialer
	process      *Process
	tasks        *syncx.Tasks
	log          *slog.Logger
	hasConnected atomic.Bool

	// mu guards overflow, the connections that take readers once Control is out of channels.
	mu       sync.Mutex
	overflow []*Conn
}

func newConns(config Config, dialer broker.Dialer, process *Process, tasks *syncx.Tasks, log *slog.Logger) *Conns {
	c := &Conns{config: config, dialer: dialer, process: process, tasks: tasks, log: log}
	c.publishing, c.Control = c.newConn("publish"), c.newConn("consume")
	return c
}

func (c *Conns) newConn(purpose string) *Conn {
	return &Conn{conns: c, name: strings.TrimSpace(c.config.Name + " relbus " + purpose)}
}

// HasConnected reports whether the broker has ever answered this client.
func (c *Conns) HasConnected() bool { return c.hasConnected.Load() }

// DialSeparately opens a connection for a call that the broker may answer by closing it. The caller closes it.
func (c *Conns) DialSeparately(ctx context.Context) (broker.Conn, error) {
	return c.dialer.Dial(ctx, c.Control.name)
}

// OpenReader makes one attempt to open a channel for reading. It adds a connection when the others are out of channels.
func (c *Conns) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	for i, next := 0, c.Control; ; i++ {
		conn, err := next.Get(ctx)
		if err != nil {
			return nil, err
		}
		reader, err := conn.OpenReader(ctx, queue, wake)
		if !errors.Is(err, broker.ErrNoChannels) {
			return reader, err
		}
		c.mu.Lock()
		if i == len(c.overflow) {
			c.overflow = append(c.overflow, c.newConn(fmt.Sprint("consume ", i+2)))
		}
		next = c.overflow[i]
		c.mu.Unlock()
	}
}

// Retry calls op until it succeeds or fails for a cause other than a lost connection.
func (c *Conns) Retry(ctx context.Context, op func() error) error {
	err := op()
	if !buserr.IsTransient(err) {
		return err
	}
	delays := c.config.Retry.backOff(c.HasConnected())
	for {
		delay := delays.NextBackOff()
		if delay == backoff.Stop {
			return err
		}
		if interrupted := c.tasks.Sleep(ctx, delay); interrupted != nil {
			return withCause(interrupted, err)
		}
		next := op()
		if ctx.Err() != nil && (buserr.IsTransient(next) || buserr.IsBareContextError(next)) {
			return withCause(ctx.Err(), err)
		}
		if !buserr.IsTransient(next) {
			return next
		}
		err = next
	}
}

func (c *Conns) close() {
	c.mu.Lock()
	all := append([]*Conn{c.publishing, c.Control}, c.overflow...)
	c.mu.Unlock()
	var closing sync.WaitGroup
	for _, conn := range all {
		closing.Go(conn.close)
	}
	closing.Wait()
}
