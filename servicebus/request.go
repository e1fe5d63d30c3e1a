package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
)

const defaultRequestTimeout = 30 * time.Second

// RequestOptions configures [Request].
type RequestOptions struct {
	// Timeout limits the whole call, as the context does too. The default is
	// the context's deadline, or 30 s if it has none.
	Timeout time.Duration
	// Envelope has the request's other fields, such as its Subject. Its Body, ReplyTo and
	// ReplyToSessionID must be unset. Without a TimeToLive, the request expires as the call times out.
	Envelope *Message
}

// ReplyError is the error of a [Request] whose handler has failed.
type ReplyError struct {
	// Description is the text of the handler's error.
	Description string
}

func (e *ReplyError) Error() string { return "the request's handler failed: " + e.Description }

// Request sends value as JSON to a handler from [Respond], and returns the first reply:
//
//	quote, err := servicebus.Request[Quote](ctx, sender, order, nil)
//
// If the handler fails, the error is a [*ReplyError]. If no reply comes in time, it has
// [CodeTimeout] and wraps [context.DeadlineExceeded]; the request may have been handled all the same.
//
// Any number of calls may run at once. Those of one client share one reply queue, which lasts until the client closes.
func Request[Reply, T any](ctx context.Context, sender *Sender, value T, options *RequestOptions) (Reply, error) {
	var none Reply
	o := orZero(options)
	request, err := NewJSONMessage(value, o.Envelope)
	if err = cmp.Or(err, o.check()); err != nil {
		return none, buserr.BadArgument(err)
	}
	target, err := sender.open(ctx)
	if err != nil {
		return none, err
	}
	if _, hasDeadline := ctx.Deadline(); !hasDeadline || o.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(o.Timeout, defaultRequestTimeout))
		defer cancel()
	}

	reply, err := sender.bus.Inbox.Call(ctx, func(queue, token string) error {
		deadline, _ := ctx.Deadline()
		request.ReplyTo, request.ReplyToSessionID = &queue, &token
		request.TimeToLive = cmp.Or(request.TimeToLive, new(max(time.Until(deadline), time.Millisecond)))
		return sender.SendMessage(ctx, request, nil)
	})
	switch {
	case err == context.DeadlineExceeded: //nolint:errorlint // Any other error has its cause already.
		return none, buserr.Errorf(CodeTimeout, "%v gave no reply in time: check that a processor runs a handler from Respond there: %w", target, err)
	case err != nil:
		return none, buserr.Coded(err)
	case reply.Details().ContentType == problemType:
		failure, err := decodeJSON[problem](reply.Body)
		if err != nil {
			failure.Detail = string(reply.Body)
		}
		return none, &ReplyError{failure.Detail}
	}
	result, err := decodeJSON[Reply](reply.Body)
	if err != nil {
		return none, buserr.Errorf(CodeUnexpected, "the reply from %v is no %T: %w", target, none, err)
	}
	return result, nil
}

func (o RequestOptions) check() error {
	switch envelope := orZero(o.Envelope); {
	case o.Timeout < 0:
		return fmt.Errorf("a Timeout of %v is negative: leave it 0 for the default", o.Timeout)
	case envelope.ReplyTo != nil || envelope.ReplyToSessionID != nil:
		return errors.New("the envelope has a ReplyTo or ReplyToSessionID, which Request sets itself: leave them nil")
	default:
		return nil
	}
}
