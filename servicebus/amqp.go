package servicebus

import "time"

// AMQPAnnotatedMessage is a message in the sections of AMQP 1.0. What AMQP 0-9-1
// has no place for travels in one header, which only relbus reads. Annotation keys are
// strings, symbols or integers. Values are of the types that [Message.ApplicationProperties]
// takes, or slices and maps of those.
type AMQPAnnotatedMessage struct {
	ApplicationProperties map[string]any
	Body                  AMQPAnnotatedMessageBody
	DeliveryAnnotations   map[any]any
	// DeliveryTag is the lock token of a received message, in the byte order of a .NET GUID. It is not sent.
	DeliveryTag []byte
	Footer      map[any]any
	Header      *AMQPAnnotatedMessageHeader
	// MessageAnnotations may set "x-opt-partition-key" and "x-opt-scheduled-enqueue-time". The
	// annotations that the service bus sets, such as "x-opt-sequence-number", are not sent.
	MessageAnnotations map[any]any
	Properties         *AMQPAnnotatedMessageProperties
}

// AMQPAnnotatedMessageBody is a body in one of three forms. All but a single Data section are sent as JSON.
type AMQPAnnotatedMessageBody struct {
	Data     [][]byte
	Sequence [][]any
	Value    any
}

// AMQPAnnotatedMessageHeader is the header section.
type AMQPAnnotatedMessageHeader struct {
	// DeliveryCount is the number of failed deliveries. It is not sent.
	DeliveryCount uint32
	// Durable is true for every message, whatever was sent.
	Durable       bool
	FirstAcquirer bool
	// Priority is read back, and does not change the order of delivery.
	Priority uint8
	TTL      time.Duration
}

// AMQPAnnotatedMessageProperties is the properties section.
type AMQPAnnotatedMessageProperties struct {
	// AbsoluteExpiryTime is read back. As on the service bus, only the header's TTL expires a message.
	AbsoluteExpiryTime *time.Time
	ContentEncoding    *string
	ContentType        *string
	// CorrelationID and MessageID are each a string, a uint64, an amqp.UUID, a [16]byte or a []byte.
	CorrelationID any
	CreationTime  *time.Time
	// GroupID is the SessionID.
	GroupID       *string
	GroupSequence *uint32
	MessageID     any
	ReplyTo       *string
	// ReplyToGroupID is the ReplyToSessionID.
	ReplyToGroupID *string
	Subject        *string
	To             *string
	UserID         []byte
}
