// Package buserr has the errors that the core returns, and the tests by which
// it sorts the broker's. It has no state.
package buserr

import (
	"errors"
	"fmt"
)

// Code tells the failures apart that a program can act on.
type Code string

// The codes. Package servicebus documents them.
const (
	CodeUnauthorizedAccess Code = "unauthorized"
	CodeConnectionLost     Code = "connlost"
	CodeLockLost           Code = "locklost"
	CodeTimeout            Code = "timeout"
	CodeNotFound           Code = "notfound"
	CodeClosed             Code = "closed"
	CodeInvalidArgument    Code = "invalid"
	CodeNotAllowed         Code = "notallowed"
	CodeLimitExceeded      Code = "limit"
	CodeSessionLocked      Code = "sessionlocked"
	CodeUnexpected         Code = "unexpected"
)

// Error is a failure with a Code.
type Error struct {
	Code  Code
	cause error
}

func (e *Error) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("(%s)", e.Code)
	}
	return fmt.Sprintf("(%s): %v", e.Code, e.cause)
}

// Unwrap returns the cause, which includes the context's error if that ended the call.
func (e *Error) Unwrap() error { return e.cause }

// As lets [errors.As] find an [*amqp.Error] with the condition that the service bus gives
// for the failure. The Azure SDK has no codes for most of them, so its callers look for that.
func (e *Error) As(target any) bool {
	// The service says nothing over a connection that is gone, nor of a call that the SDK refuses by itself.
	return e.Code != CodeConnectionLost && e.Code != CodeClosed && !errors.Is(e, ErrAlreadyReceiving) && asAMQPError(e, target)
}

// Errorf makes an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, cause: fmt.Errorf(format, args...)}
}

// HasCode reports whether err is an Error with the given code.
func HasCode(err error, code Code) bool {
	coded, ok := errors.AsType[*Error](err)
	return ok && coded.Code == code
}

// WithHint adds advice to the text of an Error, and keeps its code.
func WithHint(err error, hint string) error {
	if coded, ok := errors.AsType[*Error](err); ok {
		return Errorf(coded.Code, "%w; %s", coded.cause, hint)
	}
	return fmt.Errorf("%w; %s", err, hint)
}

var (
	// ErrExists is wrapped when an entity to be created is there already.
	ErrExists = errors.New("it already exists")
	// ErrInvalid is wrapped when a definition, or a change to one, is refused.
	ErrInvalid = errors.New("refused")
	// ErrOrderAtRisk is wrapped when a broker's policy rules out sessions or partitions.
	ErrOrderAtRisk = errors.New("its messages could not be kept in order")

	// ErrClosed is for a call on a client that has been closed.
	ErrClosed = Errorf(CodeClosed, "the client is closed: make a new one")
	// ErrAlreadyReceiving is for a second receive at once. It has no AMQP condition: the Go CDK's
	// driver causes it whenever it is busy, and tries again only after an error without one.
	ErrAlreadyReceiving = Errorf(CodeNotAllowed, "this receiver is already receiving: give each goroutine a receiver of its own")
	// ErrLockLost is for a message whose lock no longer holds.
	ErrLockLost = Errorf(CodeLockLost, "the message's lock has expired, was lost with the connection, or is already settled: "+
		"unless it was settled, the message will be delivered again")
	// ErrSessionLost is for a session whose lock no longer holds.
	ErrSessionLost = Errorf(CodeLockLost, "the session's lock has expired or was lost with the connection: accept the session again")
)

// Invalid wraps err in ErrInvalid.
func Invalid(err error) error { return fmt.Errorf("%w: %w", ErrInvalid, err) }

// NotFound makes a CodeNotFound. The hint says the way out.
func NotFound(subject any, hint string) error {
	return Errorf(CodeNotFound, "%v was not found (status code 404): %s", subject, hint)
}

// CreateHint is the way out when an entity is missing.
const CreateHint = "check its name and case, and the virtual host, or create it with Ensure"
