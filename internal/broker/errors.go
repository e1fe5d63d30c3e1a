package broker

import (
	"errors"
	"fmt"
)

// Code is an AMQP reply code.
type Code int

// The reply codes that callers tell apart.
const (
	// CodeAccessRefused also stands for a failed login and a virtual host that
	// is missing or closed to the user.
	CodeAccessRefused Code = 403
	// CodeNotFound means that the object does not exist. A queue whose node is
	// down is ErrUnavailable instead.
	CodeNotFound     Code = 404
	CodeLocked       Code = 405
	CodePrecondition Code = 406
	// CodeUnsupported is an exchange type that the broker lacks. It may cost the connection.
	CodeUnsupported Code = 503
)

// Error is a refusal that trying again will not change.
type Error struct {
	Code Code
	Text string
}

func (e *Error) Error() string { return fmt.Sprintf("%s (status code %d)", e.Text, e.Code) }

// Is reports whether err is a refusal with the given code.
func Is(err error, code Code) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}

// These errors arrive wrapped in their cause.
var (
	// ErrClosed means that a connection or channel is gone or could not be
	// opened. Whether a pending call took effect is unknown.
	ErrClosed = errors.New("no connection to the broker")
	// ErrInternal comes with ErrClosed when the broker has ended the connection over a fault of its own.
	ErrInternal = errors.New("it has failed internally")
	// ErrUnavailable means that a queue exists but cannot be reached for now.
	ErrUnavailable = errors.New("the queue is unavailable")
	// ErrTLS means that a certificate was not accepted, by either side.
	ErrTLS = errors.New("the TLS handshake failed")
	// ErrNacked means that a queue did not take a message.
	ErrNacked = errors.New("the broker refused the message; a queue may be full or without a leader")
	// ErrUnroutable means that a mandatory message reached no queue.
	ErrUnroutable = errors.New("the message reached no queue")
	// ErrTooLarge means that a message is over the broker's size limit.
	ErrTooLarge = errors.New("the message is over the broker's size limit")
	// ErrNoChannels means that a connection has no room for another reader.
	ErrNoChannels = errors.New("the connection has no free channel")
	// ErrNoStreams means that a stream cannot be declared on this broker.
	ErrNoStreams = errors.New("the broker has no streams")
	// ErrQueueLimit means that a queue cannot be declared, since there are as many as the broker allows.
	ErrQueueLimit = errors.New("the broker's limit on the number of queues is reached")
	// ErrNoManagement means that the management API is off, out of reach or closed to the user.
	ErrNoManagement = errors.New("the management API is not available")
)
