// Package mailbox carries frames between the clients of an entity with sessions, through the broker.
//
// Each client has an exclusive queue, which goes with its connection, so a frame that cannot be routed
// shows that its addressee is gone. A frame may be lost or come twice; a [Link]'s numbers show that.
//
// Outbox.mu guards an Outbox's items, and no lock is taken under it.
package mailbox

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
)

// prefetch only has to stay ahead of the acks, which follow at once.
const prefetch = 2000

// Mailbox is one client's, for one entity.
type Mailbox struct {
	// Address is the name of its queue.
	Address string

	tr *transport.Transport
	// everyone is the exchange that leads to all of the entity's mailboxes.
	everyone string
	conn     broker.Conn
	reader   broker.Reader
	wake     chan struct{}
}

// Open makes a Mailbox on conn for the entity whose own queue is given. Close it even after an error.
func Open(ctx context.Context, tr *transport.Transport, conn broker.Conn, queue string) (*Mailbox, error) {
	m := &Mailbox{
		Address: names.Mailbox(queue, strings.ToLower(rand.Text()[:12])), everyone: names.Mailbox(queue, ""),
		tr: tr, conn: conn, wake: make(chan struct{}, 1),
	}
	if err := conn.DeclareMailbox(ctx, m.Address); err != nil {
		return m, err
	}
	var err error
	if m.reader, err = conn.OpenReader(ctx, m.Address, m.wake); err != nil {
		return m, err
	}
	if err := m.reader.Start(ctx, prefetch); err != nil {
		return m, err
	}
	for { // The exchange goes with its last binding, which may be just between the two steps.
		if err := conn.DeclareWitness(ctx, routing.Binding{Source: m.everyone, Destination: m.Address}); !buserr.IsMissing(err) {
			return m, err
		}
		if _, err := conn.StatQueue(ctx, m.Address); err != nil {
			return m, err
		}
	}
}

// Listen calls handle with each frame, until ctx ends or the Mailbox is lost.
func (m *Mailbox) Listen(ctx context.Context, handle func(*Frame)) error {
	chunks := joiner{}
	for {
		deliveries, err := m.reader.Take(nil)
		for _, d := range deliveries {
			err = errors.Join(err, m.reader.Settle(d.Tag, broker.Ack))
			data := chunks.add(d.Message)
			if data == nil {
				continue
			}
			if f, err := decode(data); err != nil {
				m.tr.Log.Warn("cannot read a frame from another client", "queue", m.Address, "error", err)
			} else {
				handle(f)
			}
		}
		if err != nil {
			return err
		}
		select {
		case <-m.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Send returns once the addressee's queue has the frame.
func (m *Mailbox) Send(ctx context.Context, to string, f Frame) error {
	f.From = m.Address
	data, err := encode(f)
	if err != nil {
		return err
	}
	return m.tr.Publisher.Deliver(ctx, split(data, to)...)
}

// Broadcast sends a frame without messages to every Mailbox of the entity, this one too.
// Nobody may count on it: the mailbox of a node that is down refuses it.
func (m *Mailbox) Broadcast(ctx context.Context, kind Kind) {
	if m.tr.Publisher.IsBlocked() {
		return
	}
	data, _ := encode(Frame{Kind: kind, From: m.Address}) // It has only texts.
	_, _ = m.tr.Publisher.Publish(ctx, m.everyone, split(data, ""), false)
}

// Close deletes the queue.
func (m *Mailbox) Close(ctx context.Context) {
	if m.reader != nil {
		m.reader.HandOver(ctx)
	}
	_ = m.conn.DeleteQueue(ctx, m.Address) // Otherwise it goes with the connection.
}
