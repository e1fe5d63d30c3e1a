package integration_test

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/servicebus"
)

// What the children of a chaos run share: their job, their deadlines and their ways to die.

// chaosJob is the part of a childJob that only chaos uses.
type chaosJob struct {
	// Inboxes are names from chaosInboxes.
	Inboxes []string
	// Rate is the messages a second for each queue or topic.
	Rate int
	// HasSessions adds a queue with sessions, and two children for it.
	HasSessions bool
	// AcksEarly breaks the ack order, to prove the audit.
	AcksEarly bool
}

const chaosCallTimeout = 2 * time.Second

// call gives a call a deadline, and says by how much it overran, if it did.
func (c *child) call(ctx context.Context, name string, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, chaosCallTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	err := do(ctx)
	if over := time.Since(deadline); over > 0 {
		chaosEvent{Kind: eventOverran, Name: name, Over: over}.tell()
	}
	if err != nil && ctx.Err() == nil {
		chaosEvent{Kind: eventError, Name: name, Text: err.Error()}.tell()
	} else if err != nil && strings.Contains(err.Error(), "blocked") {
		chaosEvent{Kind: eventBlocked}.tell()
	}
	return err
}

func chaosRest(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func isNotFound(err error) bool {
	coded, ok := errors.AsType[*servicebus.Error](err)
	return ok && coded.Code == servicebus.CodeNotFound
}

func (c *child) eachInbox(ctx context.Context, serve func(context.Context, chaosInbox) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, inbox := range c.Chaos.inboxes() {
		group.Go(func() error { return serve(ctx, inbox) })
	}
	return group.Wait()
}

// dieHandling orders a child to die when it is next handed a message.
const dieHandling = "handling"

// The moments of a move at which a child can be ordered to die.
const (
	beforePublish = "before its publish"
	afterConfirm  = "between confirm and ack"
)

// chaosMove is a way to move a message, known by where its copy is published.
type chaosMove struct {
	name string
	is   func(exchange, key string) bool
}

var (
	moveDeadLetter = chaosMove{"dead-lettering", func(exchange, _ string) bool { return strings.HasSuffix(exchange, "-DLE") }}
	moveRetry      = chaosMove{"retrying", leadsToHelper(naming.RoleRetry)}
	moveDefer      = chaosMove{"deferring", leadsToHelper(naming.RoleDeferred)}
	moveRedrive    = chaosMove{"redriving", func(exchange, _ string) bool { return exchange == "" }}
)

func leadsToHelper(role naming.Role) func(exchange, key string) bool {
	return func(exchange, key string) bool {
		byExchange, _ := naming.ParseHelper(exchange)
		byKey, _ := naming.ParseHelper(key)
		return byExchange.Role == role || byKey.Role == role
	}
}

// at is the order to die at a moment of the next such move.
func (m chaosMove) at(moment string) string { return m.name + ", " + moment }

func (c *child) isOrdered(order string) bool {
	latest := c.order.Load()
	return latest != nil && *latest == order
}

func (c *child) dieIfOrdered(order string) {
	if c.isOrdered(order) {
		childDie()
	}
}

// watchMoves lets the child die in the middle of the given moves.
func (c *child) watchMoves(moves ...chaosMove) {
	transport.Intercept(core.BusOf(c.client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return &mortalConn{conn, c, moves} })
}

// mortalConn is used by pointer, because the core compares connections.
type mortalConn struct {
	broker.Conn
	child *child
	moves []chaosMove
}

func (m *mortalConn) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) []error {
	for _, move := range m.moves {
		// A message with no body is one of relbus's probes.
		if len(messages) == 0 || len(messages[0].Body) == 0 || !move.is(exchange, messages[0].Key) {
			continue
		}
		if m.child.Chaos.AcksEarly && m.child.isOrdered(move.at(beforePublish)) {
			time.AfterFunc(time.Second, childDie)
			return nil // The ack now goes out ahead of a publish that the child does not live to make.
		}
		m.child.dieIfOrdered(move.at(beforePublish))
		defer m.child.dieIfOrdered(move.at(afterConfirm))
	}
	return m.Conn.Publish(ctx, exchange, messages, mandatory)
}
