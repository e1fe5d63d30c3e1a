package servicebus

import (
	"cmp"
	"context"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/mapping"
)

// SessionReceiver is the one owner of a message session, across all processes.
// It receives the session's messages in order, and their locks are the session's.
type SessionReceiver struct {
	messages Receiver
	session  *session.Session
}

// SessionReceiverOptions configures a [SessionReceiver].
type SessionReceiverOptions struct {
	ReceiveMode ReceiveMode
	// CompleteWithoutWaiting is as in [ReceiverOptions].
	CompleteWithoutWaiting bool
}

type (
	// GetSessionStateOptions configures [SessionReceiver.GetSessionState].
	GetSessionStateOptions struct{}
	// SetSessionStateOptions configures [SessionReceiver.SetSessionState].
	SetSessionStateOptions struct{}
	// RenewSessionLockOptions configures [SessionReceiver.RenewSessionLock].
	RenewSessionLockOptions struct{}
)

// AcceptSessionForQueue locks a session, which need have no messages yet. It fails with [CodeSessionLocked] if another receiver has it.
func (c *Client) AcceptSessionForQueue(ctx context.Context, queueName, sessionID string, options *SessionReceiverOptions) (*SessionReceiver, error) {
	return c.acceptSession(ctx, mapping.QueueRef(queueName), &sessionID, options)
}

// AcceptSessionForSubscription is [Client.AcceptSessionForQueue] for a subscription.
func (c *Client) AcceptSessionForSubscription(ctx context.Context, topicName, subscriptionName, sessionID string, options *SessionReceiverOptions) (*SessionReceiver, error) {
	return c.acceptSession(ctx, mapping.SubscriptionRef(topicName, subscriptionName), &sessionID, options)
}

// AcceptNextSessionForQueue locks a free session that has messages. If there is
// none by the context's deadline, or within a minute, it fails with [CodeTimeout].
func (c *Client) AcceptNextSessionForQueue(ctx context.Context, queueName string, options *SessionReceiverOptions) (*SessionReceiver, error) {
	return c.acceptSession(ctx, mapping.QueueRef(queueName), nil, options)
}

// AcceptNextSessionForSubscription is [Client.AcceptNextSessionForQueue] for a subscription.
func (c *Client) AcceptNextSessionForSubscription(ctx context.Context, topicName, subscriptionName string, options *SessionReceiverOptions) (*SessionReceiver, error) {
	return c.acceptSession(ctx, mapping.SubscriptionRef(topicName, subscriptionName), nil, options)
}

// acceptSession takes the next session if id is nil.
func (c *Client) acceptSession(ctx context.Context, ref mapping.Ref, id *string, options *SessionReceiverOptions) (*SessionReceiver, error) {
	o := orZero(options)
	if err := cmp.Or(o.ReceiveMode.check(o.CompleteWithoutWaiting), c.checkEntityPath(ref.Exchange())); err != nil {
		return nil, buserr.BadArgument(err)
	}
	ref, err := c.sessionEntity(ctx, ref)
	if err != nil {
		return nil, err
	}
	var (
		accepted *session.Session
		how      = receive.Options{Deletes: o.ReceiveMode == ReceiveModeReceiveAndDelete}
	)
	if id == nil {
		accepted, err = c.bus.Sessions.AcceptNext(ctx, ref, how)
	} else {
		accepted, err = c.bus.Sessions.Accept(ctx, ref, *id, how)
	}
	if err != nil {
		return nil, buserr.Coded(err)
	}
	return &SessionReceiver{Receiver{receiver: accepted.Receiver, observed: c.observe(ref), skipsWait: o.CompleteWithoutWaiting}, accepted}, nil
}

// SessionID is the session's id.
func (r *SessionReceiver) SessionID() string { return r.session.ID() }

// LockedUntil is when the session's lock expires. Calls then fail with [CodeLockLost].
func (r *SessionReceiver) LockedUntil() time.Time { return r.session.LockedUntil() }

// RenewSessionLock starts the lock's duration again.
func (r *SessionReceiver) RenewSessionLock(ctx context.Context, _ *RenewSessionLockOptions) error {
	_, err := r.session.Renew(ctx)
	return buserr.Coded(err)
}

// GetSessionState returns the session's state, or nil if it has none.
func (r *SessionReceiver) GetSessionState(ctx context.Context, _ *GetSessionStateOptions) ([]byte, error) {
	state, err := r.session.State(ctx)
	return state, buserr.Coded(err)
}

// SetSessionState stores a state that outlives this receiver. Nil removes it.
func (r *SessionReceiver) SetSessionState(ctx context.Context, state []byte, _ *SetSessionStateOptions) error {
	return buserr.Coded(r.session.SetState(ctx, state))
}

// Close frees the session. Its unsettled messages go to the next owner, in order, with no failed delivery counted.
func (r *SessionReceiver) Close(ctx context.Context) error { return buserr.Coded(r.session.Close(ctx)) }

// ReceiveMessages is [Receiver.ReceiveMessages] within the session.
func (r *SessionReceiver) ReceiveMessages(ctx context.Context, maxMessages int, options *ReceiveMessagesOptions) ([]*ReceivedMessage, error) {
	return r.messages.ReceiveMessages(ctx, maxMessages, options)
}

// PeekMessages is [Receiver.PeekMessages] within the session.
func (r *SessionReceiver) PeekMessages(ctx context.Context, maxMessageCount int, options *PeekMessagesOptions) ([]*ReceivedMessage, error) {
	return r.messages.PeekMessages(ctx, maxMessageCount, options)
}

// ReceiveDeferredMessages is [Receiver.ReceiveDeferredMessages] within the session.
func (r *SessionReceiver) ReceiveDeferredMessages(ctx context.Context, sequenceNumbers []int64, options *ReceiveDeferredMessagesOptions) ([]*ReceivedMessage, error) {
	return r.messages.ReceiveDeferredMessages(ctx, sequenceNumbers, options)
}

// CompleteMessage is [Receiver.CompleteMessage].
func (r *SessionReceiver) CompleteMessage(ctx context.Context, message *ReceivedMessage, options *CompleteMessageOptions) error {
	return r.messages.CompleteMessage(ctx, message, options)
}

// CompleteMessages is [Receiver.CompleteMessages].
func (r *SessionReceiver) CompleteMessages(ctx context.Context, messages []*ReceivedMessage, options *CompleteMessagesOptions) error {
	return r.messages.CompleteMessages(ctx, messages, options)
}

// AbandonMessage is [Receiver.AbandonMessage]. The message keeps its place in the session.
func (r *SessionReceiver) AbandonMessage(ctx context.Context, message *ReceivedMessage, options *AbandonMessageOptions) error {
	return r.messages.AbandonMessage(ctx, message, options)
}

// DeferMessage is [Receiver.DeferMessage].
func (r *SessionReceiver) DeferMessage(ctx context.Context, message *ReceivedMessage, options *DeferMessageOptions) error {
	return r.messages.DeferMessage(ctx, message, options)
}

// DeadLetterMessage is [Receiver.DeadLetterMessage].
func (r *SessionReceiver) DeadLetterMessage(ctx context.Context, message *ReceivedMessage, options *DeadLetterOptions) error {
	return r.messages.DeadLetterMessage(ctx, message, options)
}
