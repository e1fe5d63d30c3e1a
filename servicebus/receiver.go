package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/mapping"
)

// ReceiveMode says when a received message is removed.
type ReceiveMode int

// The receive modes.
const (
	// ReceiveModePeekLock locks a message until it is settled or the lock expires.
	ReceiveModePeekLock ReceiveMode = 0
	// ReceiveModeReceiveAndDelete removes a message as it is returned to the caller.
	ReceiveModeReceiveAndDelete ReceiveMode = 1
)

func (mode ReceiveMode) check(completeWithoutWaiting bool) error {
	switch {
	case mode != ReceiveModePeekLock && mode != ReceiveModeReceiveAndDelete:
		return fmt.Errorf("%d is no ReceiveMode: use ReceiveModePeekLock or ReceiveModeReceiveAndDelete", mode)
	case mode == ReceiveModeReceiveAndDelete && completeWithoutWaiting:
		return errors.New("ReceiveModeReceiveAndDelete leaves nothing to complete: leave CompleteWithoutWaiting unset")
	default:
		return nil
	}
}

// SubQueue selects a queue beside an entity's own.
type SubQueue int

// The sub-queues.
const (
	// SubQueueDeadLetter is the dead-letter queue.
	SubQueueDeadLetter SubQueue = 1
	// SubQueueTransfer is always empty: what cannot be forwarded goes to the dead-letter queue.
	SubQueueTransfer SubQueue = 2
)

func (q SubQueue) check() error {
	if q != 0 && q != SubQueueDeadLetter && q != SubQueueTransfer {
		return fmt.Errorf("%d is no SubQueue: use SubQueueDeadLetter, or leave it unset", q)
	}
	return nil
}

// ReceiverOptions configures a [Receiver].
type ReceiverOptions struct {
	ReceiveMode ReceiveMode
	SubQueue    SubQueue
	// CompleteWithoutWaiting has CompleteMessage and CompleteMessages return once the ack is on its
	// way, which spares a round trip. If the connection fails at that moment, the message is delivered again.
	CompleteWithoutWaiting bool
}

// Receiver receives from a queue or subscription. It prefetches only while it is
// busy, and gives back what it has prefetched soon after its last call.
type Receiver struct {
	receiver *receive.Receiver
	observed *observed
	// skipsWait is ReceiverOptions.CompleteWithoutWaiting.
	skipsWait bool
	// isTransfer says that it is for SubQueueTransfer.
	isTransfer bool
	namesake   *namesake[*receive.Receiver]
}

// source is where a receiver's messages come from.
type source interface {
	Receive(ctx context.Context, n int, gather time.Duration) ([]receive.Received, error)
	Peek(ctx context.Context, n int, from *int64) ([]receive.Received, error)
	ReceiveDeferred(ctx context.Context, sequences []int64) ([]receive.Received, error)
}

// NewReceiverForQueue returns a receiver. It declares nothing and does no I/O: a
// missing queue shows at the first receive, as [CodeNotFound]. The name may also be a URL, or a
// path such as "orders/$DeadLetterQueue" or "events/Subscriptions/audit".
func (c *Client) NewReceiverForQueue(queueName string, options *ReceiverOptions) (*Receiver, error) {
	return c.newReceiver(mapping.QueueRef(queueName), orZero(options))
}

// NewReceiverForSubscription is [Client.NewReceiverForQueue] for a subscription.
func (c *Client) NewReceiverForSubscription(topicName, subscriptionName string, options *ReceiverOptions) (*Receiver, error) {
	return c.newReceiver(mapping.SubscriptionRef(topicName, subscriptionName), orZero(options))
}

func (c *Client) newReceiver(literal mapping.Ref, o ReceiverOptions) (*Receiver, error) {
	if err := cmp.Or(o.ReceiveMode.check(o.CompleteWithoutWaiting), o.SubQueue.check(), c.checkEntityPath(literal.Exchange())); err != nil {
		return nil, buserr.BadArgument(err)
	}
	open := func(ref mapping.Ref, subQueue SubQueue) (*receive.Receiver, error) {
		return c.bus.Receivers.NewReceiver(ref, receive.Options{
			DeadLetters: subQueue == SubQueueDeadLetter, Deletes: o.ReceiveMode == ReceiveModeReceiveAndDelete,
		})
	}
	p := pathOf(literal)
	subQueue := cmp.Or(o.SubQueue, SubQueue(p.SubQueue))
	receiver, err := open(p.Ref, subQueue)
	if err != nil {
		return nil, buserr.Coded(err)
	}
	r := &Receiver{receiver: receiver, observed: c.observe(p.Ref), skipsWait: o.CompleteWithoutWaiting, isTransfer: subQueue == SubQueueTransfer}
	if p.Ref != literal {
		if receiver, err := open(literal, o.SubQueue); err == nil {
			r.namesake = &namesake[*receive.Receiver]{value: receiver, name: literal.Queue(), exists: c.bus.Transport.Objects.QueueExists}
		}
	}
	return r, nil
}

// ReceiveMessagesOptions configures [Receiver.ReceiveMessages].
type ReceiveMessagesOptions struct {
	// TimeAfterFirstMessage is how long to wait for more messages once there is
	// one. The default is 20 ms, or 1 s in receive-and-delete mode.
	TimeAfterFirstMessage time.Duration
}

// ReceiveMessages waits for a message, and returns up to maxMessages (1 to
// 5,000). If the context ends, it returns the messages that it has, or else the
// context's error. A second call while one is waiting fails.
func (r *Receiver) ReceiveMessages(ctx context.Context, maxMessages int, options *ReceiveMessagesOptions) ([]*ReceivedMessage, error) {
	gather := orZero(options).TimeAfterFirstMessage
	if gather <= 0 {
		if gather = 20 * time.Millisecond; r.receiver.Deletes() {
			gather = time.Second
		}
	}
	end := r.observed.beginReceive(ctx)
	return end(r.read(ctx, func(s source) ([]receive.Received, error) { return s.Receive(ctx, maxMessages, gather) }))
}

// PeekMessagesOptions configures [Receiver.PeekMessages].
type PeekMessagesOptions struct {
	// FromSequenceNumber asks for the messages with the lowest numbers from this one on, in that
	// order. To page, give the last one's number plus 1. The receiver's cursor is neither used nor moved.
	FromSequenceNumber *int64
}

// PeekMessages returns up to maxMessageCount messages, and 5,000 at most, without locking them or
// counting a delivery, going on after those that earlier calls returned. It sees
// deferred messages, this client's locked ones and a queue's scheduled ones, but not
// those that other clients hold. It looks at the first 100,000 of a queue. A page that
// closely follows another may have been read ahead, and so be a few seconds old.
func (r *Receiver) PeekMessages(ctx context.Context, maxMessageCount int, options *PeekMessagesOptions) ([]*ReceivedMessage, error) {
	return r.read(ctx, func(s source) ([]receive.Received, error) {
		return s.Peek(ctx, min(maxMessageCount, receive.MaxReceive), orZero(options).FromSequenceNumber)
	})
}

// ReceiveDeferredMessagesOptions configures [Receiver.ReceiveDeferredMessages].
type ReceiveDeferredMessagesOptions struct{}

// ReceiveDeferredMessages receives messages that any client has deferred. If one
// of them is not there, or is locked, it receives none and fails with [CodeNotFound].
func (r *Receiver) ReceiveDeferredMessages(ctx context.Context, sequenceNumbers []int64, _ *ReceiveDeferredMessagesOptions) ([]*ReceivedMessage, error) {
	end := r.observed.beginReceive(ctx)
	return end(r.read(ctx, func(s source) ([]receive.Received, error) { return s.ReceiveDeferred(ctx, sequenceNumbers) }))
}

// Close ends a waiting ReceiveMessages and gives back prefetched messages.
// Locked messages stay locked, and can still be settled.
func (r *Receiver) Close(ctx context.Context) error {
	if r.namesake != nil {
		return errors.Join(r.receiver.Close(ctx), r.namesake.value.Close(ctx))
	}
	return r.receiver.Close(ctx)
}

func (r *Receiver) read(ctx context.Context, from func(source) ([]receive.Received, error)) ([]*ReceivedMessage, error) {
	receiver, err := r.namesake.or(ctx, r.receiver)
	switch {
	case err != nil:
		return nil, err
	case r.isTransfer:
		return newReceivedMessages(from(receive.TransferReceiver{Entity: receiver}))
	default:
		return newReceivedMessages(from(receiver))
	}
}
