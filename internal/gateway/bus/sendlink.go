package bus

import (
	"cmp"
	"context"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
	"github.com/relbus/relbus/internal/wire"
)

// batchSize is the size that the SDKs are told to keep a batch to, as on Azure's premium tier.
const batchSize = 1 << 20

// sendLink is a link on which a client sends to a queue or topic.
type sendLink struct {
	*client
	link   *server.Incoming
	sender *send.Sender
}

func serveSender(c *client, link *server.Link, a address) error {
	need := auth.Send
	destination, isVia := codec.Text(link.Request.Properties.Get("com.microsoft:transfer-destination-address"))
	if isVia { // Azure routes such a link through a, to keep a transaction within one entity. There is no need here.
		need |= auth.Listen
	}
	err := c.authorize(link, need, a)
	if isVia && err == nil {
		if a, err = parseAddress(destination); err == nil {
			err = c.authorize(link, auth.Send, a)
		}
	}
	if err := cmp.Or(err, a.checkSendable()); err != nil {
		return err
	}
	d, err := c.find(link.Context(), a)
	if err != nil {
		return err
	}
	l := sendLink{client: c}
	if l.sender, err = c.bus.Senders.NewSender(d.Name); err != nil {
		return err
	}
	maxSize := min(cmp.Or(d.Settings.MaxMessageSize, c.limits.MessageSize), c.limits.MessageSize)
	l.link = link.AcceptIncoming(maxSize, codec.Map{{Key: codec.Symbol("com.microsoft:max-message-batch-size"), Value: uint64(min(maxSize, batchSize))}})
	for deliveries := l.link.Receive(); len(deliveries) > 0; deliveries = l.link.Receive() {
		l.take(deliveries)
	}
	return nil
}

// take publishes all that came during the last publish in one, which keeps their order at the cost of one round trip.
func (l sendLink) take(deliveries []server.Delivery) {
	var (
		together []server.Delivery
		messages []broker.Message
	)
	for _, d := range deliveries {
		var err error
		if state, ok := d.State.(*codec.TransactionalState); ok {
			l.link.Settle(inTransaction(state, &codec.Accepted{}, l.enlist(state.ID, d)), d)
		} else if messages, err = appendDelivery(messages, d); err != nil {
			l.link.Settle(rejection(err), d)
		} else {
			together = append(together, d)
		}
	}
	if len(together) == 0 {
		return
	}
	switch err := l.publish(together, messages); {
	case err == nil:
		l.link.Settle(&codec.Accepted{}, together...)
	case len(together) > 1 && isFaultOfMessage(err):
		for alone := range slices.Chunk(together, 1) {
			l.take(alone)
		}
	default:
		l.complain(levelOf(faultOf(err)), "send failed", "entity", l.sender.String(), "error", faultOf(err))
		l.link.Settle(rejection(err), together...)
	}
}

func (l sendLink) publish(deliveries []server.Delivery, messages []broker.Message) error {
	if err := l.checkAlarm(); err != nil {
		return err
	}
	ctx := l.link.Context()
	if slices.ContainsFunc(deliveries, func(d server.Delivery) bool { return d.Presettled }) {
		ctx = l.ctx // The client takes it as sent, and may leave at once.
	}
	return l.withBroker(ctx, func(ctx context.Context) error { return l.sender.Send(ctx, messages) })
}

func (l sendLink) enlist(id []byte, d server.Delivery) error {
	messages, err := appendDelivery(nil, d)
	if err != nil {
		return err
	}
	return l.withBroker(l.link.Context(), func(ctx context.Context) error {
		pending, err := send.NewPending(ctx, l.sender, messages)
		if err != nil {
			return err
		}
		return l.transactions.enlist(id, sendStep(l.client, pending, messages))
	})
}

// sendStep is the step that sends the messages that are pending.
func sendStep(c *client, pending *send.Pending, messages []broker.Message) step {
	s := step{prepare: func(context.Context) error { return c.checkAlarm() }, do: pending.Send}
	for i := range messages {
		s.size += wire.Size(&messages[i])
	}
	return s
}

// isFaultOfMessage reports whether a send may have failed for one of its messages, and not for the others.
func isFaultOfMessage(err error) bool {
	switch buserr.ConditionOf(err) {
	case buserr.NotAllowed, buserr.MessageSizeExceeded, buserr.ArgumentError, buserr.ArgumentOutOfRange:
		return true
	default:
		return false
	}
}
