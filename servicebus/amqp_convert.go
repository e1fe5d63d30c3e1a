package servicebus

import (
	"github.com/relbus/relbus/internal/broker"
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
	return s.Encode(m)
}

// rawParts is an AMQPAnnotatedMessage and what it points to.
type rawParts struct {
	message    AMQPAnnotatedMessage
	header     AMQPAnnotatedMessageHeader
	properties AMQPAnnotatedMessageProperties
	data       [1][]byte
}

func (r *rawParts) fill(m *ReceivedMessage, from *broker.Message) *AMQPAnnotatedMessage {
	a, p, s := &r.message, &r.properties, wire.SectionsOf(from)
	r.data[0] = m.Body
	r.header = AMQPAnnotatedMessageHeader{
		DeliveryCount: m.DeliveryCount - 1, Durable: true, FirstAcquirer: s.FirstAcquirer, Priority: orZero(s.Priority), TTL: orZero(m.TimeToLive),
	}
	a.ApplicationProperties, a.Body.Data, a.DeliveryTag, a.Header, a.Properties = m.ApplicationProperties, r.data[:], m.LockToken[:], &r.header, p
	a.DeliveryAnnotations, a.MessageAnnotations, a.Footer = s.DeliveryAnnotations, s.MessageAnnotations, s.Footer
	if s.Body != nil {
		m.Body = nil // As in the Azure SDK, Body is for a single data section.
		a.Body = AMQPAnnotatedMessageBody{s.Body.Data, s.Body.Sequence, s.Body.Value}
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
