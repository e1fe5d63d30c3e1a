package servicebus

import (
	"context"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
)

type (
	// CompleteMessageOptions configures [Receiver.CompleteMessage].
	CompleteMessageOptions struct{}
	// CompleteMessagesOptions configures [Receiver.CompleteMessages].
	CompleteMessagesOptions struct{}
	// RenewMessageLockOptions configures [Receiver.RenewMessageLock].
	RenewMessageLockOptions struct{}
)

// AbandonMessageOptions configures [Receiver.AbandonMessage].
type AbandonMessageOptions struct {
	// PropertiesToModify are set among the message's application properties.
	// That moves it to the back of its queue, unless it is in a session or partition.
	PropertiesToModify map[string]any
}

// DeferMessageOptions configures [Receiver.DeferMessage].
type DeferMessageOptions struct {
	// PropertiesToModify are set among the message's application properties.
	PropertiesToModify map[string]any
}

// DeadLetterOptions configures [Receiver.DeadLetterMessage].
type DeadLetterOptions struct {
	// ErrorDescription is cut, visibly, to 16 KiB.
	ErrorDescription *string
	// Reason is cut, visibly, to 4 KiB.
	Reason *string
	// PropertiesToModify are set among the message's application properties. Its
	// "DeadLetterReason" and "DeadLetterErrorDescription" take the place of the fields above.
	PropertiesToModify map[string]any
}

// CompleteMessage removes a locked message for good. A nil error means that the broker has the ack,
// unless the receiver has CompleteWithoutWaiting. That takes a round trip, which concurrent calls
// share. It fails with [CodeLockLost] if the lock has expired or the connection was lost.
//
// It is no error to repeat any of a receiver's last 5,000 settlements, or to abandon their messages, and it has
// no effect. To complete, defer or dead-letter a message that was settled in another way is [CodeLockLost].
func (r *Receiver) CompleteMessage(ctx context.Context, message *ReceivedMessage, _ *CompleteMessageOptions) error {
	_, end := r.observed.beginOn(ctx, OperationComplete, message)
	if r.skipsWait {
		return end.with(buserr.Coded(r.receiver.CompleteWithoutWaiting(ctx, message.token())))
	}
	return end.with(buserr.Coded(r.receiver.Complete(ctx, message.token())))
}

// CompleteMessages is [Receiver.CompleteMessage] for many messages, in one round trip. If some
// fail, the others are completed all the same, and the error wraps the first failure.
func (r *Receiver) CompleteMessages(ctx context.Context, messages []*ReceivedMessage, _ *CompleteMessagesOptions) error {
	end := r.observed.beginOnAll(ctx, OperationComplete, messages)
	errs := r.completeAll(ctx, messages)
	first := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if first < 0 {
		return end.with(nil)
	}
	failed := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	return end.with(fmt.Errorf("%d of %d messages were not completed, the first at index %d: %w", len(failed), len(messages), first, buserr.Coded(failed[0])))
}

func (r *Receiver) completeAll(ctx context.Context, messages []*ReceivedMessage) []error {
	if r.skipsWait {
		errs := make([]error, len(messages))
		for i, m := range messages {
			errs[i] = r.receiver.CompleteWithoutWaiting(ctx, m.token())
		}
		return errs
	}
	tokens := make([]receive.Token, len(messages))
	for i, m := range messages {
		tokens[i] = m.token()
	}
	return r.receiver.Ack(ctx, tokens).Wait(ctx)
}

// AbandonMessage counts a failed delivery and offers the message again, or
// dead-letters it if that was its last. A dead letter's count stays as it is.
func (r *Receiver) AbandonMessage(ctx context.Context, message *ReceivedMessage, options *AbandonMessageOptions) error {
	_, end := r.observed.beginOn(ctx, OperationAbandon, message)
	return end.with(buserr.Coded(r.receiver.Abandon(ctx, message.token(), orZero(options).PropertiesToModify)))
}

// DeferMessage sets the message aside until ReceiveDeferredMessages asks for its SequenceNumber.
func (r *Receiver) DeferMessage(ctx context.Context, message *ReceivedMessage, options *DeferMessageOptions) error {
	_, end := r.observed.beginOn(ctx, OperationDefer, message)
	return end.with(buserr.Coded(r.receiver.Defer(ctx, message.token(), orZero(options).PropertiesToModify)))
}

// DeadLetterMessage moves the message to the dead-letter queue, and returns once
// it is safe there. After any error but [CodeLockLost] it is still locked.
func (r *Receiver) DeadLetterMessage(ctx context.Context, message *ReceivedMessage, options *DeadLetterOptions) error {
	o := orZero(options)
	_, end := r.observed.beginOn(ctx, OperationDeadLetter, message)
	return end.with(buserr.Coded(r.receiver.DeadLetter(ctx, message.token(), orZero(o.Reason), orZero(o.ErrorDescription), o.PropertiesToModify)))
}

// RenewMessageLock starts the lock's duration again, and updates the message's
// LockedUntil. No lock outlasts the broker's consumer_timeout, 30 minutes by default.
func (r *Receiver) RenewMessageLock(ctx context.Context, msg *ReceivedMessage, _ *RenewMessageLockOptions) error {
	until, err := r.receiver.Renew(ctx, msg.token())
	if err == nil {
		msg.LockedUntil = &until
	}
	return buserr.Coded(err)
}

func (m *ReceivedMessage) token() (token [16]byte) {
	if m != nil {
		token = m.LockToken
	}
	return token
}
