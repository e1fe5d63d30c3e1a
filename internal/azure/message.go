package azure

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// endless is a time to live that stands for none. The service gives that as 29,000 years, or as the end of the year 9999.
const endless = 100 * 365 * 24 * time.Hour

// message is one that was received or peeked at.
type message struct {
	*amqp.Message
	// received is what the SDK settles. It is nil after a peek that the SDK did not make.
	received *azservicebus.ReceivedMessage
}

// messagesOf puts back together what the SDK has taken apart.
func messagesOf(received []*azservicebus.ReceivedMessage) []message {
	messages := make([]message, len(received))
	for i, r := range received {
		raw := r.RawAMQPMessage
		m := &amqp.Message{
			DeliveryAnnotations: raw.DeliveryAnnotations, Annotations: raw.MessageAnnotations, ApplicationProperties: raw.ApplicationProperties,
			Data: raw.Body.Data, Sequence: raw.Body.Sequence, Value: raw.Body.Value, Footer: raw.Footer,
		}
		if h := raw.Header; h != nil {
			m.Header = &amqp.MessageHeader{Durable: h.Durable, Priority: h.Priority, TTL: h.TTL, FirstAcquirer: h.FirstAcquirer, DeliveryCount: h.DeliveryCount}
		}
		if p := raw.Properties; p != nil {
			m.Properties = &amqp.MessageProperties{
				MessageID: p.MessageID, CorrelationID: p.CorrelationID, UserID: p.UserID, To: p.To, Subject: p.Subject, ReplyTo: p.ReplyTo,
				ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, AbsoluteExpiryTime: p.AbsoluteExpiryTime, CreationTime: p.CreationTime,
				GroupID: p.GroupID, GroupSequence: p.GroupSequence, ReplyToGroupID: p.ReplyToGroupID,
			}
		}
		messages[i] = message{m, r}
	}
	return messages
}

func (m message) sequence() int64 {
	n, _ := integer.Of(m.Annotations[wire.AnnotationSequence])
	return n
}

func (m message) enqueued() time.Time {
	if at, ok := m.Annotations[wire.AnnotationEnqueued].(time.Time); ok && at.Unix() > 0 {
		return at
	}
	return time.Now()
}

// state is that of a message outside a dead-letter queue, or Active for one that waits in such a queue.
func (m message) state() move.State {
	n, _ := integer.Of(m.Annotations[wire.AnnotationState])
	due, _ := m.Annotations[wire.AnnotationScheduled].(time.Time)
	switch {
	case n == int64(azservicebus.MessageStateDeferred):
		return move.Deferred
	case n == int64(azservicebus.MessageStateScheduled) && due.After(time.Now()): // The mark can outlast the schedule.
		return move.Scheduled
	default:
		return move.Active
	}
}

// timeToLive is 0 for no limit. The header has room for 49 days, and beyond that only the expiry time tells.
func (m message) timeToLive() time.Duration {
	ttl := orZero(m.Header).TTL
	if ttl.Milliseconds() < math.MaxUint32 {
		return ttl
	}
	p := orZero(m.Properties)
	if p.AbsoluteExpiryTime == nil {
		return 0
	}
	start := m.enqueued()
	if p.CreationTime != nil {
		start = *p.CreationTime
	}
	if ttl = max(ttl, p.AbsoluteExpiryTime.Sub(start)); ttl >= endless {
		return 0
	}
	return ttl
}

// stored converts a message of an entity as the gateway would, had it been sent there. It keeps the service's sequence number and enqueue time.
func (m message) stored(from mapping.Ref, state move.State) (*broker.Message, error) {
	payload, err := m.MarshalBinary()
	if err != nil {
		return nil, err
	}
	sent, err := codec.DecodeMessage(payload)
	if err != nil {
		return nil, err
	}
	if restoreDescriptors(&sent); sent.Header != nil {
		sent.Header.TTL = nil
	}
	encoded, err := bus.Stored(&sent)
	if errors.Is(err, wire.ErrTooLarge) {
		return nil, fmt.Errorf("its body is over %d MiB, or its properties are over %d KiB", wire.MaxBodySize>>20, wire.MaxHeaderSize>>10)
	} else if err != nil {
		return nil, err
	}
	d := wire.Numbered(&encoded, m.sequence(), m.enqueued())
	if ttl := m.timeToLive(); ttl > 0 {
		d.SetTimeToLive(ttl)
	}
	if state == move.Dead { // The service does not say when it died.
		reason, description := wire.ReasonAmong(m.ApplicationProperties)
		d.Kill(wire.Death{Reason: orZero(reason), Description: orZero(description), Source: from.Queue(), At: m.enqueued()})
		d.SetAttempts(orZero(m.Header).DeliveryCount)
	}
	return &d.Message, nil
}

// restoreDescriptors makes symbols again of the descriptors that the SDK has read as strings.
// .NET's TimeSpan, DateTimeOffset and Uri would otherwise lose their types.
func restoreDescriptors(m *codec.Message) {
	for _, section := range [...]codec.Map{m.DeliveryAnnotations, m.MessageAnnotations, m.ApplicationProperties, m.Footer} {
		withDescriptors(section)
	}
	for _, list := range m.Body.Sequence {
		withDescriptors(list)
	}
	m.Body.Value = withDescriptors(m.Body.Value)
}

// withDescriptors changes lists and maps in place.
func withDescriptors(value any) any {
	switch v := value.(type) {
	case codec.Described:
		if name, ok := v.Descriptor.(string); ok {
			v.Descriptor = codec.Symbol(name)
		}
		v.Value = withDescriptors(v.Value)
		return v
	case []any:
		for i := range v {
			v[i] = withDescriptors(v[i])
		}
	case codec.Map:
		for i := range v {
			v[i].Value = withDescriptors(v[i].Value)
		}
	}
	return value
}
