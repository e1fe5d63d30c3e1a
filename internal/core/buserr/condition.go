package buserr

import (
	"context"
	"errors"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// Condition is an error condition of Service Bus's AMQP 1.0 protocol, which tells more failures apart than [Code] does.
type Condition string

// The conditions that the core can meet.
const (
	ArgumentError         Condition = "com.microsoft:argument-error"
	ArgumentOutOfRange    Condition = "com.microsoft:argument-out-of-range"
	EntityAlreadyExists   Condition = "com.microsoft:entity-already-exists"
	EntityDisabled        Condition = "com.microsoft:entity-disabled"
	EntityNotFound        Condition = "amqp:not-found"
	InternalError         Condition = "amqp:internal-error"
	MessageLockLost       Condition = "com.microsoft:message-lock-lost"
	MessageNotFound       Condition = "com.microsoft:message-not-found"
	MessageSizeExceeded   Condition = "amqp:link:message-size-exceeded"
	NotAllowed            Condition = "amqp:not-allowed"
	NotImplemented        Condition = "amqp:not-implemented"
	OperationCancelled    Condition = "com.microsoft:operation-cancelled"
	ResourceLimitExceeded Condition = "amqp:resource-limit-exceeded"
	ServerBusy            Condition = "com.microsoft:server-busy"
	SessionCannotBeLocked Condition = "com.microsoft:session-cannot-be-locked"
	SessionLockLost       Condition = "com.microsoft:session-lock-lost"
	Timeout               Condition = "com.microsoft:timeout"
	Unauthorized          Condition = "amqp:unauthorized-access"
)

type conditionError struct {
	condition Condition
	error
}

func (e *conditionError) Unwrap() error { return e.error }

func (e *conditionError) As(target any) bool { return asAMQPError(e, target) }

func asAMQPError(err error, target any) bool {
	found, ok := target.(**amqp.Error)
	if ok {
		*found = &amqp.Error{Condition: amqp.ErrCond(ConditionOf(err)), Description: err.Error()}
	}
	return ok
}

// Mark gives err a condition that [ConditionOf] could not tell from its code. Its text and code stay as they are.
func (c Condition) Mark(err error) error { return &conditionError{c, err} }

// ConditionOf returns the condition of an error from the core, which must not be nil.
func ConditionOf(err error) Condition {
	if marked, ok := errors.AsType[*conditionError](err); ok {
		return marked.condition
	}
	switch {
	case errors.Is(err, ErrSessionLost):
		return SessionLockLost
	case HasCode(err, CodeLockLost):
		return MessageLockLost
	case HasCode(err, CodeNotFound):
		return EntityNotFound
	case HasCode(err, CodeUnauthorizedAccess):
		return Unauthorized
	case errors.Is(err, wire.ErrTooLarge):
		return MessageSizeExceeded
	case errors.Is(err, ErrExists):
		return EntityAlreadyExists
	case errors.Is(err, broker.ErrNoStreams), errors.Is(err, broker.ErrNoManagement):
		return NotImplemented
	case errors.Is(err, broker.ErrNacked), errors.Is(err, broker.ErrQueueLimit):
		return ResourceLimitExceeded
	case errors.Is(err, ErrOrderAtRisk), errors.Is(err, policy.ErrRefused), HasCode(err, CodeNotAllowed):
		return NotAllowed
	case errors.Is(err, ErrInvalid), errors.Is(err, naming.ErrInvalidName), HasCode(err, CodeInvalidArgument):
		return ArgumentError
	case HasCode(err, CodeConnectionLost): // The SDKs try again after this one.
		return ServerBusy
	case HasCode(err, CodeTimeout), errors.Is(err, context.DeadlineExceeded):
		return Timeout
	case HasCode(err, CodeClosed), errors.Is(err, context.Canceled):
		return OperationCancelled
	default:
		return InternalError
	}
}

// Coded gives an error for the user the code of its condition, if it has none. It leaves
// alone nil and the errors that callers compare with: a context's own, and [wire.ErrTooLarge].
func Coded(err error) error {
	if err == nil {
		return nil
	}
	if _, isCoded := errors.AsType[*Error](err); isCoded || IsBareContextError(err) {
		return err
	}
	code := CodeUnexpected
	switch ConditionOf(err) {
	case MessageSizeExceeded:
		return wire.ErrTooLarge
	case ArgumentError, ArgumentOutOfRange:
		code = CodeInvalidArgument
	case NotAllowed, NotImplemented, EntityDisabled, EntityAlreadyExists:
		code = CodeNotAllowed
	case ResourceLimitExceeded:
		code = CodeLimitExceeded
	case SessionCannotBeLocked:
		code = CodeSessionLocked
	case Timeout, OperationCancelled: // The context ended while the broker was silent.
		code = CodeConnectionLost
	default:
	}
	return &Error{Code: code, cause: err}
}

// BadArgument is Coded for an error that the caller's arguments have caused.
func BadArgument(err error) error {
	if _, isCoded := errors.AsType[*Error](err); err == nil || isCoded || errors.Is(err, wire.ErrTooLarge) {
		return Coded(err)
	}
	return &Error{Code: CodeInvalidArgument, cause: err}
}
