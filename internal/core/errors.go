package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/wire"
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

// Errorf makes an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, cause: fmt.Errorf(format, args...)}
}

// HasCode reports whether err is an Error with the given code.
func HasCode(err error, code Code) bool {
	var coded *Error
	return errors.As(err, &coded) && coded.Code == code
}

var (
	// ErrExists is wrapped when an entity to be created is there already.
	ErrExists = errors.New("it already exists")
	// ErrInvalid is wrapped when a definition, or a change to one, is refused.
	ErrInvalid = errors.New("refused")

	errOrderAtRisk = errors.New("its messages could not be kept in order")

	errClosed   = Errorf(CodeClosed, "the client is closed: make a new one")
	errLockLost = Errorf(CodeLockLost, "the message's lock has expired, was lost with the connection, or is already settled: "+
		"unless it was settled, the message will be delivered again")
)

func invalid(err error) error { return fmt.Errorf("%w: %w", ErrInvalid, err) }

func notFound(subject any, hint string) error {
	return Errorf(CodeNotFound, "%v was not found (status code 404): %s", subject, hint)
}

const createHint = "check its name and case, and the virtual host, or create it with Ensure"

// explain turns an error from below into what the user sees. The subject names the entity.
func (b *Bus) explain(subject any, err error) error {
	var coded *Error
	switch {
	case err == nil, errors.As(err, &coded), isBareContextError(err):
		return err
	case errors.Is(err, broker.ErrTooLarge), errors.Is(err, wire.ErrTooLarge):
		return wire.ErrTooLarge
	case b.open.Err() != nil:
		return errClosed
	case broker.Is(err, broker.CodeNotFound):
		return Errorf(CodeNotFound, "%v was not found: %w: %s", subject, err, createHint)
	case broker.Is(err, broker.CodeAccessRefused):
		return Errorf(CodeUnauthorizedAccess, "%v: %w", subject, err)
	case isTransient(err), errors.Is(err, broker.ErrTLS), isAtLimit(err):
		return Errorf(CodeConnectionLost, "%v: %w", subject, err)
	default:
		return fmt.Errorf("%v: %w", subject, err)
	}
}

func isBareContextError(err error) bool {
	return err == context.Canceled || err == context.DeadlineExceeded //nolint:errorlint // Identity is the question.
}

func isTransient(err error) bool {
	return errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrUnavailable)
}

// isAtLimit reports whether the broker allows no more connections or channels.
func isAtLimit(err error) bool {
	_, reached := rabbit.ReachedLimit(err)
	return reached
}

func isMissing(err error) bool {
	return broker.Is(err, broker.CodeNotFound) || HasCode(err, CodeNotFound)
}

func isDenied(err error) bool { return broker.Is(err, broker.CodeAccessRefused) }

// withoutCode takes one refusal for success.
func withoutCode(err error, code broker.Code) error {
	if broker.Is(err, code) {
		return nil
	}
	return err
}
