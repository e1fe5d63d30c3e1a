package broker

import (
	"time"

	"github.com/relbus/relbus/routing"
)

// Message is an AMQP 0-9-1 message. It is always published as persistent.
type Message struct {
	Key string
	// Sequence, if not 0, is relbus's number for the message: see sequence.go.
	Sequence  int64
	Headers   routing.Table
	Body      []byte
	MessageID string
	// Expiration is a time to live in decimal milliseconds, or "".
	Expiration string
	// Optional is nil if it would be empty, which keeps a message cheap to copy.
	// Copies share it, so go through Details and SetDetails.
	Optional *Details
}

// Details are the AMQP properties that a message can do without.
type Details struct {
	CorrelationID   string
	ContentType     string
	ContentEncoding string
	ReplyTo         string
	Type            string
	AppID           string
	// UserID is read from deliveries only: the broker refuses it from any other user.
	UserID string
	// Timestamp has whole seconds.
	Timestamp time.Time
	Priority  uint8
}

// Details returns a copy of m's details.
func (m *Message) Details() Details {
	if m.Optional == nil {
		return Details{}
	}
	return *m.Optional
}

// SetDetails replaces m's details, and not those of its copies.
func (m *Message) SetDetails(p Details) {
	if m.Optional = nil; p != (Details{}) {
		m.Optional = new(p)
	}
}

// Delivery is a message that a Reader holds. The message may be shared with
// other deliveries, so nobody may change it.
type Delivery struct {
	*Message
	Tag         uint64
	Redelivered bool
}
