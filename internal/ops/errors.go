package ops

import (
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
)

// Failure is the kind of an error, by which a caller picks an exit code or a status.
type Failure int

// The kinds of failure.
const (
	// Other is any failure that has no kind of its own.
	Other Failure = iota
	// Invalid means that the request itself is wrong.
	Invalid
	// NotFound means that there is no such entity or message.
	NotFound
	// Blocked means that the broker's state is in the way, as a conflict is.
	Blocked
	// Unreachable means that the broker is out of reach, or refuses the user.
	Unreachable
)

type failureError struct {
	failure Failure
	cause   error
}

func (e *failureError) Error() string { return e.cause.Error() }
func (e *failureError) Unwrap() error { return e.cause }

// Invalidf is [fmt.Errorf] for an [Invalid] failure.
func Invalidf(format string, args ...any) error {
	return &failureError{Invalid, fmt.Errorf(format, args...)}
}

// NotFoundf is [fmt.Errorf] for a [NotFound] failure.
func NotFoundf(format string, args ...any) error {
	return &failureError{NotFound, fmt.Errorf(format, args...)}
}

// Blockedf is [fmt.Errorf] for a [Blocked] failure.
func Blockedf(format string, args ...any) error {
	return &failureError{Blocked, fmt.Errorf(format, args...)}
}

// FailureOf gives the kind of any error that an operation returns. It is [Other] for nil.
func FailureOf(err error) Failure {
	if e, ok := errors.AsType[*failureError](err); ok {
		return e.failure
	}
	switch {
	case buserr.HasCode(err, buserr.CodeNotFound):
		return NotFound
	case buserr.HasCode(err, buserr.CodeConnectionLost), buserr.HasCode(err, buserr.CodeUnauthorizedAccess), errors.Is(err, broker.ErrTLS):
		return Unreachable
	}
	return Other
}
