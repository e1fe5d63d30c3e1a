package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
	"github.com/relbus/relbus/mapping"
)

const (
	// maxRequests is how many of a connection's requests are worked on at once. Others wait.
	maxRequests = 64
	// drainPoll is how often a drain looks whether a connection's locks are gone.
	drainPoll = 20 * time.Millisecond
)

// client is one connection, and what its links share.
type client struct {
	*Server
	conn *server.Conn
	log  *slog.Logger
	// ctx is for work that outlasts a link. It ends when the connection is cut, or over.
	ctx context.Context
	cut context.CancelCauseFunc
	// untilDrain ends when no more messages are to be handed out. HandingOut counts the links that may still do so.
	untilDrain context.Context
	beginDrain context.CancelFunc
	handingOut atomic.Int64

	claims       auth.Claims
	transactions transactions
	// requests has a place for each request that is being worked on.
	requests chan struct{}

	receivers  registry[*receiveLink]
	replyLinks registry[*replyLink]
}

func newClient(ctx context.Context, s *Server, socket net.Conn) *client {
	c := &client{Server: s, log: s.log.With("peer", socket.RemoteAddr().String()), requests: make(chan struct{}, maxRequests)}
	c.ctx, c.cut = context.WithCancelCause(ctx)
	c.untilDrain, c.beginDrain = context.WithCancel(c.ctx)
	c.conn = server.NewConn(socket, server.Config{
		Handler: c, ContainerID: s.id, TimeToAuthenticate: s.limits.TimeToAuthenticate, Forgotten: rejection(buserr.ErrLockLost),
	})
	return c
}

// Login takes a key's name and secret in place of a token.
func (c *client) Login(name, password string) error {
	claim, err := c.keys.Login(name, password)
	if err != nil {
		return err
	}
	return c.grant(claim)
}

// Serve finds out what a link is for, and serves it.
func (c *client) Serve(link *server.Link) error {
	err := c.route(link)
	if err == nil {
		return nil
	}
	fault := faultOf(err)
	c.complain(levelOf(fault), "link failed", "address", fmt.Sprintf("%.300s", link.Address()), "error", fault)
	return fault
}

func (c *client) route(link *server.Link) error {
	if _, ok := link.Request.Target.(*codec.Coordinator); ok && !link.Request.IsReceiver {
		return serveCoordinator(c, link)
	}
	a, err := parseAddress(link.Address())
	switch {
	case err != nil:
		return err
	case a.node == cbsNode:
		return serveCBS(c, link, a)
	case a.node == managementNode:
		return serveManagement(c, link, a)
	case link.Request.IsReceiver:
		return serveReceiver(c, link, a)
	default:
		return serveSender(c, link, a)
	}
}

// complain logs a failure. Past the rate of complaints, that is only for debugging.
func (c *client) complain(level slog.Level, message string, attributes ...any) {
	if level > slog.LevelDebug && !c.complaints.Allow() {
		level = slog.LevelDebug
	}
	c.log.Log(c.ctx, level, message, attributes...)
}

func (c *client) grant(claim auth.Claim) error {
	if err := c.claims.Add(claim, time.Now()); err != nil {
		return buserr.ResourceLimitExceeded.Mark(err)
	}
	c.conn.TrustUntil(claim.Expires)
	return nil
}

// check returns until when the connection has one of the rights in need.
func (c *client) check(need auth.Right, a address) (time.Time, error) {
	until, err := c.claims.Check(need, a.target(), time.Now())
	if err != nil {
		return until, buserr.Unauthorized.Mark(err)
	}
	return until, nil
}

// authorize checks a link's right, and closes the link when that runs out.
func (c *client) authorize(link *server.Link, need auth.Right, a address) error {
	return holdWhile(link, func() (time.Time, error) { return c.check(need, a) })
}

// holdWhile closes a link once check fails. Check says when it is to be asked again. Its first failure is returned instead.
func holdWhile(link *server.Link, check func() (time.Time, error)) error {
	until, err := check()
	if err != nil {
		return err
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Hour, func() {
		if until, err := check(); err != nil {
			link.Close(faultOf(err))
		} else if link.Context().Err() == nil {
			timer.Reset(time.Until(until))
		}
	})
	timer.Reset(time.Until(until))
	context.AfterFunc(link.Context(), func() { timer.Stop() })
	return nil
}

// withBroker bounds a wait for the broker.
func (c *client) withBroker(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.limits.BrokerTimeout)
	defer cancel()
	return do(ctx)
}

// find returns the queue, topic or subscription that an address names.
func (c *client) find(ctx context.Context, a address) (mapping.Definition, error) {
	ctx, cancel := context.WithTimeout(ctx, c.limits.BrokerTimeout)
	defer cancel()
	return c.directory.find(ctx, a)
}

var errAlarm = buserr.ServerBusy.Mark(errors.New("the broker takes no messages during a resource alarm: try again later"))

// checkAlarm spares the client a long wait, and the broker a copy of the message for each try.
func (c *client) checkAlarm() error {
	if c.bus.Transport.Publisher.IsBlocked() {
		return errAlarm
	}
	return nil
}

// drain closes the connection once its work is done, or cuts it when ctx ends.
func (c *client) drain(ctx context.Context) {
	c.beginDrain()
	poll := time.NewTicker(drainPoll)
	defer poll.Stop()
	for ticks := poll.C; ; {
		if ticks != nil && !c.isBusy() {
			c.conn.Shutdown(errShuttingDown)
			ticks = nil
		}
		select {
		case <-ticks:
		case <-c.ctx.Done():
			return
		case <-ctx.Done():
			c.cut(errShuttingDown)
			return
		}
	}
}

func (c *client) isBusy() bool {
	return c.handingOut.Load() > 0 || slices.ContainsFunc(c.receivers.all(), (*receiveLink).holdsLocks) || c.transactions.count() > 0
}

// registry has the links of one kind that others need to find. The zero value is empty.
type registry[L comparable] struct {
	mu sync.Mutex
	// links is replaced, never changed.
	links []L
}

func (r *registry[L]) add(link L) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links = append(slices.Clip(r.links), link)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.links = slices.DeleteFunc(slices.Clone(r.links), func(other L) bool { return other == link })
	}
}

func (r *registry[L]) all() []L {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.links
}

// newest returns the latest link that matches, or nil.
func (r *registry[L]) newest(matches func(L) bool) (none L) {
	for _, link := range slices.Backward(r.all()) {
		if matches(link) {
			return link
		}
	}
	return none
}
