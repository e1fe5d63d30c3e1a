package servicebus

import (
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

func (a *AMQPAnnotatedMessage) encode() (broker.Message, error) {
	if a == nil {
		return (*Message)(nil).encode()
	}
	header, p := orZero(a.Header), orZero(a.Properties)
	m := wire.Message{
		ApplicationProperties: a.ApplicationProperties, ContentType: p.ContentType, SessionID: p.GroupID,
		ReplyToSessionID: p.ReplyToGroupID, ReplyTo: p.ReplyTo, Subject: p.Subject, To: p.To,
	}
	s := wire.Sections{
		Body:                &wire.Body{Data: a.Body.Data, Sequence: a.Body.Sequence, Value: a.Body.Value},
		DeliveryAnnotations: a.DeliveryAnnotations, MessageAnnotations: a.MessageAnnotations, Footer: a.Footer,
		FirstAcquirer: header.FirstAcquirer, MessageID: p.MessageID, CorrelationID: p.CorrelationID, ContentEncoding: orZero(p.ContentEncoding),
		AbsoluteExpiryTime: p.AbsoluteExpiryTime, CreationTime: p.CreationTime, GroupSequence: p.GroupSequence, UserID: p.UserID,
	}
	if header.TTL != 0 {
		m.TimeToLive = &header.TTL
	}
	if header.Priority != 0 {
		s.Priority = &header.Priority
	}
	encoded, err := s.Encode(m)
	return encoded, buserr.BadArgument(err)
}

// rawParts is an AMQPAnnotatedMessage and what it points to.
type rawParts struct {
	message    AMQPAnnotatedMessage
	header     AMQPAnnotatedMessageHeader
	properties AMQPAnnotatedMessageProperties
	data       [1][]byte
	tag        [16]byte
}

func (r *rawParts) fill(m *ReceivedMessage, from *broker.Message) *AMQPAnnotatedMessage {
	a, p, s := &r.message, &r.properties, wire.SectionsOf(from)
	r.data[0] = m.Body
	r.header = AMQPAnnotatedMessageHeader{
		DeliveryCount: m.DeliveryCount - 1, Durable: true, FirstAcquirer: s.FirstAcquirer, Priority: orZero(s.Priority),
	}
	if *m.TimeToLive != wire.NoTimeLimit {
		r.header.TTL = *m.TimeToLive
	}
	// The tag has the token in the order of .NET's GUID.
	r.tag = m.LockToken
	slices.Reverse(r.tag[0:4])
	slices.Reverse(r.tag[4:6])
	slices.Reverse(r.tag[6:8])
	a.ApplicationProperties, a.Body.Data, a.DeliveryTag, a.Header, a.Properties = m.ApplicationProperties, r.data[:], r.tag[:], &r.header, p
	a.DeliveryAnnotations, a.MessageAnnotations, a.Footer = s.DeliveryAnnotations, s.MessageAnnotations, s.Footer
	for _, section := range [...]map[any]any{a.DeliveryAnnotations, a.MessageAnnotations, a.Footer} {
		for key, value := range section {
			section[key] = typed.AsReceived(value)
		}
	}
	if s.Body != nil {
		m.Body = nil // As in the Azure SDK, Body is for a single data section.
		a.Body = AMQPAnnotatedMessageBody{s.Body.Data, s.Body.Sequence, typed.AsReceived(s.Body.Value)}
		for _, section := range a.Body.Sequence {
			typed.AsReceived(section)
		}
	}
	p.ContentEncoding, p.ContentType, p.GroupID, p.ReplyToGroupID = wire.NilIfEmpty(s.ContentEncoding), m.ContentType, m.SessionID, m.ReplyToSessionID
	p.MessageID, p.CorrelationID, p.ReplyTo, p.Subject, p.To = s.MessageID, s.CorrelationID, m.ReplyTo, m.Subject, m.To
	p.AbsoluteExpiryTime, p.CreationTime, p.GroupSequence, p.UserID = s.AbsoluteExpiryTime, s.CreationTime, s.GroupSequence, s.UserID
	if p.MessageID == nil {
		p.MessageID = m.MessageID
	}
	if p.CorrelationID == nil && m.CorrelationID != nil {
		p.CorrelationID = *m.CorrelationID
	}
	return a
}

// annotator adds the service bus's own annotations to received messages. Putting a time
// into a map allocates, so the messages of one receive share the values that are equal.
type annotator struct{ enqueued, lockedUntil any }

func (an *annotator) annotate(m *ReceivedMessage) {
	a := m.RawAMQPMessage
	if a.MessageAnnotations == nil {
		a.MessageAnnotations = map[any]any{}
	}
	annotations := a.MessageAnnotations
	annotations[wire.AnnotationSequence] = *m.SequenceNumber
	annotations[wire.AnnotationEnqueued] = shareTime(&an.enqueued, *m.EnqueuedTime)
	if m.LockToken != [16]byte{} {
		if a.DeliveryAnnotations == nil {
			a.DeliveryAnnotations = map[any]any{}
		}
		a.DeliveryAnnotations[wire.AnnotationLockToken] = amqp.UUID(m.LockToken)
		annotations[wire.AnnotationLockedUntil] = shareTime(&an.lockedUntil, *m.LockedUntil)
	}
	if m.State != MessageStateActive {
		annotations[wire.AnnotationState] = int32(m.State)
	}
	if m.PartitionKey != nil {
		annotations[wire.AnnotationPartitionKey] = *m.PartitionKey
	}
	if m.ScheduledEnqueueTime != nil {
		annotations[wire.AnnotationScheduled] = *m.ScheduledEnqueueTime
	}
	if m.DeadLetterSource != nil {
		annotations[wire.AnnotationDeadLetterSource] = *m.DeadLetterSource
	}
}

func shareTime(last *any, t time.Time) any {
	if same, ok := (*last).(time.Time); !ok || !same.Equal(t) {
		*last = t
	}
	return *last
}
