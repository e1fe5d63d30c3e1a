package buserr

import (
	"context"
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/wire"
)

// Explain turns an error from the broker into what the user sees. The subject
// names the entity. While the client is closing, that is taken to be the cause.
func Explain(subject any, err error, isClosing bool) error {
	_, isCoded := errors.AsType[*Error](err)
	switch {
	case err == nil, isCoded, IsBareContextError(err):
		return err
	case errors.Is(err, broker.ErrTooLarge), errors.Is(err, wire.ErrTooLarge):
		return wire.ErrTooLarge
	case isClosing:
		return ErrClosed
	case broker.Is(err, broker.CodeNotFound):
		return Errorf(CodeNotFound, "%v was not found: %w: %s", subject, err, CreateHint)
	case broker.Is(err, broker.CodeAccessRefused):
		return Errorf(CodeUnauthorizedAccess, "%v: %w", subject, err)
	case IsTransient(err), errors.Is(err, broker.ErrTLS), isAtLimit(err):
		return Errorf(CodeConnectionLost, "%v: %w", subject, err)
	default:
		return fmt.Errorf("%v: %w", subject, err)
	}
}

// IsBareContextError reports whether err is a context's own error, with no cause added.
func IsBareContextError(err error) bool {
	return err == context.Canceled || err == context.DeadlineExceeded //nolint:errorlint // Identity is the question.
}

// IsTransient reports whether trying again may succeed: a connection was lost, or a queue has no leader.
func IsTransient(err error) bool {
	return errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrUnavailable)
}

// isAtLimit reports whether the broker allows no more connections or channels.
func isAtLimit(err error) bool {
	_, reached := rabbit.ReachedLimit(err)
	return reached
}

// IsMissing reports whether an entity, or an object in the broker, does not exist.
func IsMissing(err error) bool {
	return broker.Is(err, broker.CodeNotFound) || HasCode(err, CodeNotFound)
}

// IsDenied reports whether the broker has refused the user.
func IsDenied(err error) bool { return broker.Is(err, broker.CodeAccessRefused) }

// Ignore returns nil if err is the broker's refusal with the given code, and err otherwise.
func Ignore(err error, code broker.Code) error {
	if broker.Is(err, code) {
		return nil
	}
	return err
}
