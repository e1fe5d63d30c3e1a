package bus

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// batchFormat is that of a delivery whose data sections are each a message.
	batchFormat = 0x80013700
	// maxBatchCount is the most messages in one batch or request.
	maxBatchCount = 100_000
)

// appendDelivery adds the messages of a delivery, as they are to be published.
func appendDelivery(messages []broker.Message, d server.Delivery) ([]broker.Message, error) {
	switch d.Format {
	case 0:
		return appendPayloads(messages, d.Payload)
	case batchFormat:
		batch, err := codec.DecodeMessage(d.Payload)
		if err != nil {
			return messages, err
		}
		if len(batch.Body.Data) == 0 {
			return messages, argumentError("the batch has no data section: put each message in one")
		}
		return appendPayloads(messages, batch.Body.Data...)
	default:
		return messages, codec.Errorf(codec.NotImplemented, "the message format 0x%x is unknown: use 0, or 0x%x for a batch", d.Format, uint32(batchFormat))
	}
}

// appendPayloads adds all of the messages, or none.
func appendPayloads(messages []broker.Message, payloads ...[]byte) ([]broker.Message, error) {
	if len(payloads) > maxBatchCount {
		return messages, codec.Errorf(codec.MessageSizeExceeded, "a batch has %d messages, over the limit of %d: split it", len(payloads), maxBatchCount)
	}
	all := slices.Grow(messages, len(payloads))
	for _, payload := range payloads {
		decoded, err := codec.DecodeMessage(payload)
		if err != nil {
			return messages, err
		}
		m, err := toStored(&decoded)
		if errors.Is(err, wire.ErrTooLarge) {
			return messages, codec.Errorf(codec.MessageSizeExceeded, "a message's stored body is over %d bytes, or its properties are over %d: make it smaller", wire.MaxBodySize, wire.MaxHeaderSize)
		} else if err != nil {
			// Of the conditions that fit, this is the one after which no SDK tries again.
			return messages, codec.Errorf(codec.NotAllowed, "the message cannot be stored: %v", err)
		}
		all = append(all, m)
	}
	return all, nil
}

// Stored turns an AMQP 1.0 message from elsewhere into the one that the gateway would publish for it.
func Stored(m *codec.Message) (broker.Message, error) { return toStored(m) }

// toStored turns a client's message into the one that the library would have published.
func toStored(m *codec.Message) (broker.Message, error) {
	header, p := orZero(m.Header), orZero(m.Properties)
	sent := wire.Message{
		ContentType: (*string)(p.ContentType), ReplyTo: p.ReplyTo, ReplyToSessionID: p.ReplyToGroupID,
		SessionID: p.GroupID, Subject: p.Subject, To: p.To, TimeToLive: timeToLive(header, p),
	}
	s := wire.Sections{
		Priority: header.Priority, FirstAcquirer: header.FirstAcquirer, MessageID: toGo(p.MessageID), CorrelationID: toGo(p.CorrelationID),
		ContentEncoding: string(orZero(p.ContentEncoding)), AbsoluteExpiryTime: p.AbsoluteExpiryTime, CreationTime: p.CreationTime,
		GroupSequence: p.GroupSequence, UserID: p.UserID,
	}
	if len(m.Body.Data) == 1 {
		sent.Body = m.Body.Data[0]
	} else {
		s.Body = bodyToGo(m.Body)
	}
	if key, ok := codec.Text(m.MessageAnnotations.Get(partitionKey)); ok {
		sent.PartitionKey = new(key)
	}
	if at, ok := m.MessageAnnotations.Get(scheduledEnqueueTime).(time.Time); ok {
		sent.ScheduledEnqueueTime = new(at)
	}

	var exact codec.Message
	s.DeliveryAnnotations, exact.DeliveryAnnotations = annotationsToGo(m.DeliveryAnnotations)
	s.MessageAnnotations, exact.MessageAnnotations = annotationsToGo(m.MessageAnnotations)
	s.Footer, exact.Footer = annotationsToGo(m.Footer)
	var err error
	if sent.ApplicationProperties, exact.ApplicationProperties, err = propertiesToGo(m.ApplicationProperties); err != nil {
		return broker.Message{}, err
	}
	s.Exact = codec.AppendMessage(nil, &exact)
	return s.Encode(sent)
}

// timeToLive reads the header. The SDKs give a time that is too long for it as the span from creation to expiry.
func timeToLive(header codec.Header, p codec.Properties) *time.Duration {
	switch ms := orZero(header.TTL); {
	case ms == 0:
		return nil
	case ms == math.MaxUint32 && p.CreationTime != nil && p.AbsoluteExpiryTime != nil && p.AbsoluteExpiryTime.After(*p.CreationTime):
		return new(p.AbsoluteExpiryTime.Sub(*p.CreationTime))
	default:
		return new(time.Duration(ms) * time.Millisecond)
	}
}

func bodyToGo(b codec.Body) *wire.Body {
	stored := &wire.Body{Data: b.Data, Value: toGo(b.Value)}
	isKept := survives(b.Value, stored.Value) && b.HasValue == (stored.Value != nil)
	for _, list := range b.Sequence {
		items := convertAll(list, toGo)
		stored.Sequence, isKept = append(stored.Sequence, items), isKept && survives(list, items)
	}
	if !isKept {
		stored.Exact = codec.AppendMessage(nil, &codec.Message{Body: b})
	}
	return stored
}

// propertiesToGo also returns the entries whose types the Go values do not keep.
func propertiesToGo(m codec.Map) (properties map[string]any, exact codec.Map, err error) {
	if len(m) > 0 {
		properties = make(map[string]any, len(m))
	}
	for _, e := range m {
		name, ok := codec.Text(e.Key)
		if !ok {
			return nil, nil, fmt.Errorf("a property's name is a %T: use a string", e.Key)
		}
		if properties[name] = toGo(e.Value); !survives(e.Value, properties[name]) {
			exact = append(exact, e)
		}
	}
	return properties, exact, nil
}

// annotationsToGo is propertiesToGo for annotations. It leaves out those that are the broker's to give, which a resent message still has.
func annotationsToGo(m codec.Map) (annotations map[any]any, exact codec.Map) {
	for _, e := range m {
		name, isText := codec.Text(e.Key)
		if isText && isReserved(name) {
			continue
		}
		stored := toGo(e.Value)
		if !isText || !survives(e.Value, stored) {
			exact = append(exact, e)
		}
		if isText && annotations == nil {
			annotations = map[any]any{name: stored}
		} else if isText {
			annotations[name] = stored
		}
	}
	return annotations, exact
}
