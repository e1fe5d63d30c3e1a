package broker

import (
	"time"

	"github.com/relbus/relbus/routing"
)

// Message is an AMQP 0-9-1 message. It is always published as persistent.
type Message struct {
	Key string
	// Sequence, if not 0, is relbus's number for the message: see sequence.go.
	Sequence int64
	Headers  routing.Table
	Body     []byte

	MessageID       string
	CorrelationID   string
	ContentType     string
	ContentEncoding string
	ReplyTo         string
	Type            string
	AppID           string
	// UserID is read from deliveries only: the broker refuses it from any other user.
	UserID string
	// Expiration is a time to live in decimal milliseconds, or "".
	Expiration string
	// Timestamp has whole seconds.
	Timestamp time.Time
	Priority  uint8
}

// Delivery is a message that a Reader holds. The message may be shared with
// other deliveries, so nobody may change it.
type Delivery struct {
	*Message
	Tag         uint64
	Redelivered bool
}
