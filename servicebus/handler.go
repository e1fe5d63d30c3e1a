package servicebus

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"
)

// Handler does the work of one message for a [Processor]. Nil completes the
// message. An error or a panic has it retried, an error from [RetryAfter] says
// when, and one from [DeadLetter] dead-letters it. The context ends early if the
// message's lock is lost or the drain times out, and [context.Cause] says which.
type Handler func(ctx context.Context, m *ReceivedMessage) error

// Middleware wraps a handler.
type Middleware func(Handler) Handler

// JSON returns a handler that decodes the body for handle. A body that does not
// decode is dead-lettered at once, with the reason "InvalidJSON".
func JSON[T any](handle func(ctx context.Context, value T, m *ReceivedMessage) error) Handler {
	if handle == nil {
		return nil
	}
	return func(ctx context.Context, m *ReceivedMessage) error {
		value, err := decodeJSON[T](m.Body)
		if err != nil {
			return DeadLetter("InvalidJSON", err)
		}
		return handle(ctx, value, m)
	}
}

// DeadLetter returns an error that makes a [Processor] dead-letter the message
// with no retry. It may be wrapped. The cause, which may be nil, becomes the description.
func DeadLetter(reason string, cause error) error { return &deadLetterError{reason, cause} }

// RetryAfter returns an error that makes a [Processor] retry the message after
// delay, instead of its RetryDelay. The delivery counts as failed, so the entity's
// MaxDeliveryCount still ends the retries. The cause may be nil. The error may be
// wrapped; if one from [DeadLetter] is in the same chain, the outer one counts.
func RetryAfter(delay time.Duration, cause error) error { return &retryError{max(delay, 0), cause} }

// verdict is an error by which a handler says what is to become of its message.
type verdict interface {
	error
	isVerdict()
}

func (*retryError) isVerdict()      {}
func (*deadLetterError) isVerdict() {}

type retryError struct {
	delay time.Duration
	cause error
}

func (e *retryError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("retry after %v", e.delay)
	}
	return fmt.Sprintf("retry after %v: %v", e.delay, e.cause)
}

func (e *retryError) Unwrap() error { return e.cause }

// ErrorType names the error in telemetry.
func (*retryError) ErrorType() string { return "retry_after" }

type deadLetterError struct {
	reason string
	cause  error
}

func (e *deadLetterError) Error() string {
	if e.cause == nil {
		return e.reason
	}
	return fmt.Sprintf("%s: %v", e.reason, e.cause)
}

func (e *deadLetterError) Unwrap() error { return e.cause }

// describe gives the description for err, which is e or wraps it.
func (e *deadLetterError) describe(err error) string {
	switch {
	case err != error(e): //nolint:errorlint // Identity is the question.
		return err.Error()
	case e.cause != nil:
		return e.cause.Error()
	default:
		return ""
	}
}

// call turns a panic into an error.
func (h Handler) call(ctx context.Context, m *ReceivedMessage) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{value, debug.Stack()}
		}
	}()
	return h(ctx, m)
}

type panicError struct {
	value any
	stack []byte
}

func (e *panicError) Error() string { return fmt.Sprintf("panic: %v\n\n%s", e.value, e.stack) }

// ErrorType names the error in telemetry.
func (*panicError) ErrorType() string { return "panic" }

// ErrorType names the error in telemetry.
func (*deadLetterError) ErrorType() string { return "dead_letter" }
