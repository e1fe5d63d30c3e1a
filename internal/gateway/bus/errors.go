package bus

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/gateway/codec"
)

// faultOf gives an error the condition by which the SDKs decide whether to try again.
func faultOf(err error) *codec.Error {
	if fault, ok := errors.AsType[*codec.Error](err); ok {
		return fault
	}
	condition, text := buserr.ConditionOf(err), err.Error()
	switch {
	case condition == buserr.EntityNotFound:
		// JavaScript's SDK goes by the code, and Java's retries unless it finds "The messaging entity … could not be found".
		text = "The messaging entity asked for could not be found (status-code: 404): " + text
	case condition == buserr.Timeout && errors.Is(err, context.DeadlineExceeded) && !buserr.HasCode(err, buserr.CodeTimeout):
		// To a session's receiver, a timeout would mean that there is no free session.
		condition, text = buserr.ServerBusy, "the broker has not answered in time: try again ("+text+")"
	}
	return &codec.Error{Condition: codec.Symbol(condition), Description: text}
}

// rejection is the outcome of a delivery that has failed.
func rejection(err error) *codec.Rejected { return &codec.Rejected{Error: faultOf(err)} }

var statuses = map[buserr.Condition]int32{
	buserr.ArgumentError:         http.StatusBadRequest,
	buserr.ArgumentOutOfRange:    http.StatusBadRequest,
	buserr.EntityDisabled:        http.StatusBadRequest,
	buserr.NotAllowed:            http.StatusBadRequest,
	buserr.Unauthorized:          http.StatusUnauthorized,
	buserr.MessageSizeExceeded:   http.StatusForbidden,
	buserr.ResourceLimitExceeded: http.StatusForbidden,
	buserr.EntityNotFound:        http.StatusNotFound,
	buserr.MessageNotFound:       http.StatusNotFound,
	buserr.Timeout:               http.StatusRequestTimeout,
	buserr.EntityAlreadyExists:   http.StatusConflict,
	buserr.MessageLockLost:       http.StatusGone,
	buserr.SessionCannotBeLocked: http.StatusGone,
	buserr.SessionLockLost:       http.StatusGone,
	buserr.NotImplemented:        http.StatusNotImplemented,
	buserr.OperationCancelled:    http.StatusServiceUnavailable,
	buserr.ServerBusy:            http.StatusServiceUnavailable,

	buserr.Condition(codec.DecodeError):        http.StatusBadRequest,
	buserr.Condition(codec.TransactionUnknown): http.StatusBadRequest,
}

// statusOf gives the status of a request that has failed.
func statusOf(fault *codec.Error) int32 {
	if status, ok := statuses[buserr.Condition(fault.Condition)]; ok {
		return status
	}
	return http.StatusInternalServerError
}

// argumentError is for a request that can never succeed as it is.
func argumentError(format string, args ...any) error {
	return codec.Errorf(codec.Symbol(buserr.ArgumentError), format, args...)
}

// levelOf keeps out of the log what happens all day to a sound client: it finds no free session, loses a lock, or leaves.
func levelOf(fault *codec.Error) slog.Level {
	switch buserr.Condition(fault.Condition) {
	case buserr.Timeout, buserr.OperationCancelled, buserr.MessageLockLost, buserr.SessionLockLost, buserr.SessionCannotBeLocked:
		return slog.LevelDebug
	case buserr.InternalError, buserr.ServerBusy, buserr.Unauthorized:
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}
