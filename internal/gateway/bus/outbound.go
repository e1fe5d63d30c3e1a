package bus

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/wire"
)

// The annotations that the gateway gives. The SDKs rely on their types.
const (
	deadLetterSource      = "x-opt-deadletter-source"
	enqueuedTime          = "x-opt-enqueued-time"
	enqueueSequenceNumber = "x-opt-enqueue-sequence-number"
	lockedUntil           = "x-opt-locked-until"
	lockToken             = "x-opt-lock-token"
	messageState          = "x-opt-message-state"
	partitionKey          = "x-opt-partition-key"
	scheduledEnqueueTime  = "x-opt-scheduled-enqueue-time"
	sequenceNumber        = "x-opt-sequence-number"
	deadLetterReason      = "DeadLetterReason"
	deadLetterDescription = "DeadLetterErrorDescription"
)

// The values of messageState.
const (
	stateActive int32 = iota
	stateDeferred
	stateScheduled
)

func isReserved(annotation string) bool {
	switch annotation {
	case deadLetterSource, enqueuedTime, enqueueSequenceNumber, lockedUntil, lockToken, messageState, partitionKey, scheduledEnqueueTime, sequenceNumber:
		return true
	default:
		return false
	}
}

// fromStored turns a message that was received or peeked at into the one that its sender sent, with the broker's annotations.
func fromStored(r *receive.Received) codec.Message {
	sent, s := wire.Decode(r.Message), wire.SectionsOf(r.Message)
	var exact codec.Message
	if s.Exact != nil {
		exact, _ = codec.DecodeMessage(s.Exact) // If another client has spoilt it, the Go values stand.
	}
	m := codec.Message{
		Header:              &codec.Header{Durable: true, Priority: s.Priority, FirstAcquirer: s.FirstAcquirer, DeliveryCount: r.DeliveryCount - 1},
		DeliveryAnnotations: annotationsFromGo(s.DeliveryAnnotations, exact.DeliveryAnnotations),
		MessageAnnotations:  append(brokerAnnotations(r, &sent), annotationsFromGo(s.MessageAnnotations, exact.MessageAnnotations)...),
		Properties: &codec.Properties{
			MessageID: idFromGo(s.MessageID, sent.MessageID), CorrelationID: idFromGo(s.CorrelationID, sent.CorrelationID),
			UserID: s.UserID, To: sent.To, Subject: sent.Subject, ReplyTo: sent.ReplyTo,
			ContentType: (*codec.Symbol)(sent.ContentType), ContentEncoding: (*codec.Symbol)(wire.NilIfEmpty(s.ContentEncoding)),
			AbsoluteExpiryTime: s.AbsoluteExpiryTime, CreationTime: s.CreationTime,
			GroupID: sent.SessionID, GroupSequence: s.GroupSequence, ReplyToGroupID: sent.ReplyToSessionID,
		},
		ApplicationProperties: propertiesFromGo(sent.ApplicationProperties, exact.ApplicationProperties),
		Body:                  bodyFromGo(s.Body, sent.Body),
		Footer:                annotationsFromGo(s.Footer, exact.Footer),
	}
	if ttl := cmp.Or(r.TimeToLive, orZero(sent.TimeToLive)); ttl > 0 {
		m.Header.TTL = new(uint32(min(ttl.Milliseconds(), math.MaxUint32)))
		if p := m.Properties; ttl.Milliseconds() > math.MaxUint32 && p.AbsoluteExpiryTime == nil {
			p.CreationTime = cmp.Or(p.CreationTime, new(wire.Enqueued(r.Message)))
			p.AbsoluteExpiryTime = new(p.CreationTime.Add(ttl))
		}
	}
	return m
}

func brokerAnnotations(r *receive.Received, sent *wire.Message) codec.Map {
	state := stateActive
	if r.Deferred {
		state = stateDeferred
	} else if r.Scheduled {
		state = stateScheduled
	}
	var sequence any = wire.Sequence(r.Message)
	m := append(make(codec.Map, 0, 6),
		codec.Entry{Key: codec.Symbol(sequenceNumber), Value: sequence},
		codec.Entry{Key: codec.Symbol(enqueueSequenceNumber), Value: sequence},
		codec.Entry{Key: codec.Symbol(enqueuedTime), Value: wire.Enqueued(r.Message)},
		codec.Entry{Key: codec.Symbol(messageState), Value: state},
	)
	if !r.LockedUntil.IsZero() {
		m = append(m, codec.Entry{Key: codec.Symbol(lockedUntil), Value: r.LockedUntil})
	}
	if sent.PartitionKey != nil {
		m = append(m, codec.Entry{Key: codec.Symbol(partitionKey), Value: *sent.PartitionKey})
	}
	if sent.ScheduledEnqueueTime != nil {
		m = append(m, codec.Entry{Key: codec.Symbol(scheduledEnqueueTime), Value: *sent.ScheduledEnqueueTime})
	}
	if death, ok := wire.DeathOf(r.Message); ok && death.Source != "" {
		m = append(m, codec.Entry{Key: codec.Symbol(deadLetterSource), Value: death.Source})
	}
	return m
}

func idFromGo(id any, text *string) any {
	if id == nil && text != nil {
		return *text
	}
	return fromGo(id)
}

func bodyFromGo(b *wire.Body, data []byte) codec.Body {
	if b == nil {
		return codec.Body{Data: [][]byte{data}}
	}
	if exact, err := codec.DecodeMessage(b.Exact); err == nil && b.Exact != nil {
		return exact.Body
	}
	return codec.Body{
		Data: b.Data, Sequence: convertAll(b.Sequence, func(list []any) []any { return convertAll(list, fromGo) }),
		Value: fromGo(b.Value), HasValue: b.Value != nil,
	}
}

func propertiesFromGo(properties map[string]any, exact codec.Map) codec.Map {
	// The SDKs take these two for strings without looking, and Go's panics if they are not.
	for _, name := range [...]string{deadLetterReason, deadLetterDescription} {
		if value := properties[name]; value == nil {
			delete(properties, name)
		} else {
			properties[name] = fmt.Sprint(value)
		}
	}
	m := make(codec.Map, 0, len(properties))
	for name, value := range properties {
		m = append(m, codec.Entry{Key: name, Value: restore(name, value, exact)})
	}
	return m
}

func annotationsFromGo(annotations map[any]any, exact codec.Map) (m codec.Map) {
	for key, value := range annotations {
		if name, isText := codec.Text(fromGo(key)); !isText {
			m = append(m, codec.Entry{Key: fromGo(key), Value: fromGo(value)})
		} else if !isReserved(name) {
			m = append(m, codec.Entry{Key: codec.Symbol(name), Value: restore(name, value, exact)})
		}
	}
	return append(m, slices.DeleteFunc(slices.Clone(exact), func(e codec.Entry) bool { _, isText := codec.Text(e.Key); return isText })...)
}

// restore gives a stored value the type that it was sent with, unless a rule or a receiver has changed it since.
func restore(name string, stored any, exact codec.Map) any {
	value := fromGo(stored)
	if original, ok := exact.Lookup(name); ok && isSame(fromGo(toGo(original)), value) {
		return original
	}
	return value
}
