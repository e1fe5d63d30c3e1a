package bus

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
	"github.com/relbus/relbus/mapping"
)

// searchTimeout stands in for Limits.BrokerTimeout in an operation that goes through a whole queue.
const searchTimeout = time.Minute

// operation is something that $management does.
type operation struct {
	run   func(context.Context, *call) (response, error)
	right auth.Right
	// isSearch gives it searchTimeout.
	isSearch bool
	// refusesTransaction is for a change that cannot wait for a commit. Reading and receiving ignore a transaction.
	refusesTransaction bool
}

// operations is by name, without "com.microsoft:".
var operations = map[string]operation{
	"schedule-message":           {run: schedule, right: auth.Send},
	"cancel-scheduled-message":   {run: cancelScheduled, right: auth.Send},
	"peek-message":               {run: peek, right: auth.Listen, isSearch: true},
	"receive-by-sequence-number": {run: receiveDeferred, right: auth.Listen, isSearch: true},
	"batch-delete-messages":      {run: batchDelete, right: auth.Listen, isSearch: true, refusesTransaction: true},
	"renew-lock":                 {run: renewLock, right: auth.Listen},
	"update-disposition":         {run: updateDisposition, right: auth.Listen},
	"renew-session-lock":         {run: renewSessionLock, right: auth.Listen},
	"get-session-state":          {run: getSessionState, right: auth.Listen},
	"set-session-state":          {run: setSessionState, right: auth.Listen},
	"get-message-sessions":       {run: listSessions, right: auth.Listen, isSearch: true},
	"add-rule":                   {run: addRule, right: auth.Listen, refusesTransaction: true},
	"remove-rule":                {run: removeRule, right: auth.Listen, refusesTransaction: true},
	"enumerate-rules":            {run: enumerateRules, right: auth.Listen},
}

// management is one link to an entity's $management.
type management struct {
	*client
	link    *server.Link
	address address
	// entity is as it was when the link began.
	entity mapping.Definition
	// own serves the requests that name no link. It is nil if the address has no messages.
	own *receive.Receiver
}

func serveManagement(c *client, link *server.Link, a address) error {
	if err := c.authorize(link, auth.Send|auth.Listen, a); err != nil {
		return err
	}
	d, err := c.find(link.Context(), a)
	if err != nil {
		return err
	}
	if link.Request.IsReceiver {
		serveReplies(c, link, a)
		return nil
	}
	m := &management{client: c, link: link, address: a, entity: d}
	if a.checkReceivable(d.Kind) == nil {
		if m.own, err = c.bus.Receivers.NewReceiver(a.entity, receive.Options{DeadLetters: a.isDeadLetters, Isolated: true}); err != nil {
			return err
		}
		defer c.withBroker(c.ctx, m.own.Close) //nolint:errcheck // It never fails.
	}
	const envelope = 64 << 10 // What a request has around a message of the largest size.
	requestNode{
		client: c, address: a, statusKeys: [...]string{"statusCode", "statusDescription", "errorCondition"},
		maxSize: c.limits.MessageSize + envelope, handle: m.handle,
	}.serveRequests(link)
	return nil
}

func (m *management) handle(ctx context.Context, r *request) (response, error) {
	name := r.text("operation")
	op, ok := operations[strings.TrimPrefix(name, "com.microsoft:")]
	if !ok {
		return response{}, codec.Errorf(codec.NotImplemented, "$management has no operation %.100q", name)
	}
	if _, err := m.check(op.right, m.address); err != nil {
		return response{}, err
	}
	if op.refusesTransaction && r.transaction != nil {
		return response{}, codec.Errorf(codec.NotAllowed, "%s cannot be rolled back: do it outside the transaction", name)
	}
	timeout := m.limits.BrokerTimeout
	if op.isSearch {
		timeout = max(timeout, searchTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	m.link.AwaitPresettled()
	body, _ := r.Body.Value.(codec.Map)
	return op.run(ctx, &call{management: m, request: r, arguments: arguments{entries: body}})
}

// call is one request to $management.
type call struct {
	*management
	request *request
	arguments
}

// associated returns this connection's link that the request is about, or nil. One that is for a session must still have it.
func (c *call) associated() (*receiveLink, error) {
	name := c.request.text("associated-link-name")
	id, bySession := codec.Text(c.entries.Get("session-id"))
	l := c.receivers.newest(func(l *receiveLink) bool {
		if bySession {
			return l.address.hasSameMessages(c.address) && l.session != nil && l.session.ID() == id
		}
		return l.address.hasSameMessages(c.address) && l.link.Request.Name == name
	})
	if l == nil && bySession {
		return nil, buserr.ErrSessionLost
	}
	return l, nil
}

// receiver returns the associated link's receiver, which sees that link's locked messages too, or else the node's own.
func (c *call) receiver() (*receive.Receiver, error) {
	l, err := c.associated()
	if l != nil {
		return l.receiver, c.err
	}
	return c.own, cmp.Or(c.err, c.address.checkReceivable(c.entity.Kind), err)
}

func (c *call) session() (*session.Session, error) {
	c.text("session-id")
	l, err := c.associated()
	if err := cmp.Or(c.err, err); err != nil {
		return nil, err
	}
	return l.session, nil
}

func (c *call) sender() (*send.Sender, error) {
	if err := cmp.Or(c.err, c.address.checkSendable()); err != nil {
		return nil, err
	}
	return c.bus.Senders.NewSender(c.address.entity.Name)
}

// perform does a step now or, in a transaction, leaves it to the commit.
func (c *call) perform(ctx context.Context, s step) error {
	if t := c.request.transaction; t != nil {
		return c.transactions.enlist(t.ID, s)
	}
	return s.do(ctx)
}
