package servicebus

import (
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/wire"
)

// Error is a failure that a program can act on. Find it with [errors.As], and
// read its field Code. Its text names the entity, the cause and the way out.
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

// ErrMessageTooLarge is returned, unwrapped, for a message that does not fit its
// batch or its entity. The limits are 16 MiB of body and 64 KiB of properties.
var ErrMessageTooLarge = wire.ErrTooLarge
