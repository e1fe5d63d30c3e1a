package servicebus

import (
	"bytes"
	"cmp"
	"maps"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

// Message is a message to be sent. MessageID, PartitionKey and the two session ids are limited to 255 bytes.
type Message struct {
	// ApplicationProperties become AMQP headers. A value is nil, a bool, a
	// number, a string, a []byte, a [16]byte, go-amqp's UUID or Symbol, a time.Duration, a
	// time.Time, which keeps milliseconds, or a pointer to one of those. As with the Azure SDK,
	// an int is received as an int64, a Symbol as a string and a pointer as its target.
	ApplicationProperties map[string]any
	Body                  []byte
	ContentType           *string
	CorrelationID         *string
	// MessageID is generated if it is not set.
	MessageID *string
	// PartitionKey picks the partition of a partitioned entity, which keeps each key in order.
	PartitionKey     *string
	ReplyTo          *string
	ReplyToSessionID *string
	// ScheduledEnqueueTime holds the message back until then, for up to 397 days.
	ScheduledEnqueueTime *time.Time
	// SessionID is required by an entity with sessions. "" is a valid id.
	SessionID *string
	// Subject is the message's filter value and its AMQP routing key.
	Subject *string
	// TimeToLive is how long the message waits before it is dead-lettered. Nil or zero sets no limit of its own.
	TimeToLive *time.Duration
	To         *string
}

func (m *Message) encode() (broker.Message, error) {
	encoded, err := wire.Encode((*wire.Message)(m))
	return encoded, buserr.BadArgument(err)
}

// MessageState says where a message is.
type MessageState int32

// The states. Only a peek at a queue shows a message while it is scheduled.
const (
	MessageStateActive    MessageState = 0
	MessageStateDeferred  MessageState = 1
	MessageStateScheduled MessageState = 2
)

// ReceivedMessage is a message that was received or peeked at. The fields that
// it shares with [Message] are as they were sent.
type ReceivedMessage struct {
	ApplicationProperties map[string]any
	Body                  []byte
	ContentType           *string
	CorrelationID         *string
	// DeadLetterErrorDescription and DeadLetterReason say why a dead letter died, and are not nil for one.
	// Any other message has them if it has the application properties of those names.
	DeadLetterErrorDescription *string
	DeadLetterReason           *string
	// DeadLetterSource is the RabbitMQ queue that it died in.
	DeadLetterSource *string
	// DeliveryCount is 1 plus the deliveries that are known to have failed.
	// Peeks and prefetches do not count.
	DeliveryCount uint32
	// EnqueuedSequenceNumber equals SequenceNumber.
	EnqueuedSequenceNumber *int64
	// EnqueuedTime is by the sender's clock. It is never nil.
	EnqueuedTime *time.Time
	// ExpiresAt is EnqueuedTime plus TimeToLive. It is never nil.
	ExpiresAt *time.Time
	// LockedUntil is when the lock expires. It is never nil, but zero for a message that has no lock.
	LockedUntil *time.Time
	// LockToken is all that settling needs, through any receiver of the same client.
	LockToken            [16]byte
	MessageID            string
	PartitionKey         *string
	ReplyTo              *string
	ReplyToSessionID     *string
	ScheduledEnqueueTime *time.Time
	// SequenceNumber is stamped by the sender: unique and ordered by time, with gaps. It is never nil.
	SequenceNumber *int64
	SessionID      *string
	State          MessageState
	Subject        *string
	// TimeToLive is the limit in force. It is never nil: with no limit it is the longest time.Duration, about 292 years.
	TimeToLive *time.Duration
	To         *string
	// RawAMQPMessage is the same message in the sections of AMQP 1.0. A receiver adds the service bus's
	// "x-opt-" annotations, which repeat the fields above. A [Processor] spares itself that.
	RawAMQPMessage *AMQPAnnotatedMessage
}

// Message returns a copy to be sent again.
func (m *ReceivedMessage) Message() *Message {
	ttl := m.TimeToLive
	if orZero(ttl) == wire.NoTimeLimit {
		ttl = nil
	}
	return &Message{
		ApplicationProperties: maps.Clone(m.ApplicationProperties),
		Body:                  bytes.Clone(m.Body),
		ContentType:           m.ContentType,
		CorrelationID:         m.CorrelationID,
		MessageID:             new(m.MessageID),
		PartitionKey:          m.PartitionKey,
		ReplyTo:               m.ReplyTo,
		ReplyToSessionID:      m.ReplyToSessionID,
		ScheduledEnqueueTime:  m.ScheduledEnqueueTime,
		SessionID:             m.SessionID,
		Subject:               m.Subject,
		TimeToLive:            ttl,
		To:                    m.To,
	}
}

// receivedParts is a ReceivedMessage and what it points to, in one allocation.
type receivedParts struct {
	message                        ReceivedMessage
	sequence                       int64
	enqueued, expires, lockedUntil time.Time
	timeToLive                     time.Duration
	raw                            rawParts
}

// newReceivedMessage leaves out the annotations of the service bus, which take more allocations than all the rest of a receive.
func newReceivedMessage(r *receive.Received) *ReceivedMessage {
	sent := wire.DecodeAllButID(r.Message)
	p := &receivedParts{sequence: wire.Sequence(r.Message), enqueued: wire.Enqueued(r.Message), lockedUntil: r.LockedUntil}
	m := &p.message
	m.ApplicationProperties, m.Body, m.MessageID = sent.ApplicationProperties, sent.Body, r.Message.MessageID
	m.ContentType, m.CorrelationID, m.PartitionKey = sent.ContentType, sent.CorrelationID, sent.PartitionKey
	m.ReplyTo, m.ReplyToSessionID, m.SessionID = sent.ReplyTo, sent.ReplyToSessionID, sent.SessionID
	m.ScheduledEnqueueTime, m.Subject, m.To = sent.ScheduledEnqueueTime, sent.Subject, sent.To
	m.SequenceNumber, m.EnqueuedSequenceNumber, m.EnqueuedTime = &p.sequence, &p.sequence, &p.enqueued
	m.DeliveryCount, m.LockToken, m.LockedUntil = r.DeliveryCount, r.Token, &p.lockedUntil
	if wire.HasTypeHints(r.Message) {
		typed.AsReceived(m.ApplicationProperties)
	}
	if r.Deferred {
		m.State = MessageStateDeferred
	} else if r.Scheduled {
		m.State = MessageStateScheduled
	}
	p.timeToLive = cmp.Or(r.TimeToLive, orZero(sent.TimeToLive), wire.NoTimeLimit)
	p.expires = p.enqueued.Add(p.timeToLive)
	m.TimeToLive, m.ExpiresAt = &p.timeToLive, &p.expires
	if death, ok := wire.DeathOf(r.Message); ok {
		m.DeadLetterReason, m.DeadLetterErrorDescription, m.DeadLetterSource = new(death.Reason), new(death.Description), wire.NilIfEmpty(death.Source)
	} else if len(m.ApplicationProperties) > 0 {
		m.DeadLetterReason, m.DeadLetterErrorDescription = wire.ReasonAmong(m.ApplicationProperties)
	}
	m.RawAMQPMessage = p.raw.fill(m, r.Message)
	return m
}

func newReceivedMessages(received []receive.Received, err error) ([]*ReceivedMessage, error) {
	if err != nil {
		return nil, buserr.Coded(err)
	}
	var an annotator
	messages := make([]*ReceivedMessage, len(received))
	for i := range received {
		messages[i] = newReceivedMessage(&received[i])
		an.annotate(messages[i])
	}
	return messages, nil
}
