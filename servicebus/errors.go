package servicebus

import (
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/wire"
)

// Error is every failure but a context's own error, [ErrMessageTooLarge] and a [ReplyError]. Find it with [errors.As], and
// read its field Code. Its text names the entity, the cause and the way out. For programs that
// test for a condition of the service bus, errors.As also finds go-amqp's *amqp.Error in it.
type Error = buserr.Error

// Code is the kind of an [Error].
type Code = buserr.Code

// The kinds of [Error].
const (
	// CodeUnauthorizedAccess means that the broker refused the login, the virtual host or the operation.
	CodeUnauthorizedAccess = buserr.CodeUnauthorizedAccess
	// CodeConnectionLost means that the broker could not be reached before the
	// retries or the context ran out. A send may have arrived all the same.
	CodeConnectionLost = buserr.CodeConnectionLost
	// CodeLockLost means that a message's or session's lock has expired or was
	// lost with the connection. Its messages will be delivered again.
	CodeLockLost = buserr.CodeLockLost
	// CodeTimeout means that no free session turned up in time.
	CodeTimeout = buserr.CodeTimeout
	// CodeNotFound means that the entity, or a deferred message, does not exist.
	CodeNotFound = buserr.CodeNotFound
	// CodeClosed means that the client, sender or receiver has been closed.
	CodeClosed = buserr.CodeClosed
)

// The kinds of [Error] for which the Azure SDK has no code.
const (
	// CodeInvalidArgument means that a name, an option or a message is wrong.
	CodeInvalidArgument = buserr.CodeInvalidArgument
	// CodeNotAllowed means that the entity's status or settings, a policy, or what the broker lacks rules the call out.
	CodeNotAllowed = buserr.CodeNotAllowed
	// CodeLimitExceeded means that the broker refused a message, as it does when a queue is full, or one more queue.
	CodeLimitExceeded = buserr.CodeLimitExceeded
	// CodeSessionLocked means that another receiver has the session.
	CodeSessionLocked = buserr.CodeSessionLocked
	// CodeUnexpected is any other failure.
	CodeUnexpected = buserr.CodeUnexpected
)

// ErrMessageTooLarge is returned, unwrapped, for a message that does not fit its
// batch or its entity. The limits are 16 MiB of body and 64 KiB of properties.
var ErrMessageTooLarge = wire.ErrTooLarge
