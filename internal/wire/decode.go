package wire

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
)

// Decode reads any AMQP message, ours or foreign. The result shares nothing with m.
func Decode(m *broker.Message) Message {
	decoded := DecodeAllButID(m)
	if id, ok := Text(m, filter.MessageID); ok {
		decoded.MessageID = &id
	}
	return decoded
}

// DecodeAllButID spares an allocation to a caller that has the id from m.
func DecodeAllButID(m *broker.Message) Message {
	decoded := decodeFields(m)
	decoded.Body = bytes.Clone(m.Body)
	return decoded
}

func decodeFields(m *broker.Message) Message {
	var decoded Message
	if subject, ok := Text(m, filter.Subject); ok {
		decoded.Subject = new(subject)
	}
	if len(m.Headers) > 0 || m.Optional != nil {
		details, texts := m.Details(), decoded.texts()
		for i := 1; i < len(texts); i++ { // The first is the id.
			if value, ok := text(m, &details, textFields[i], textHeaders[i]); ok {
				*texts[i] = new(value)
			}
		}
	}
	if ttl := TimeToLive(m); ttl > 0 {
		decoded.TimeToLive = new(ttl)
	} else if ms, ok := foreignExpiration(m); ok {
		decoded.TimeToLive = new(milliseconds(ms))
	}
	if at := Scheduled(m); !at.IsZero() {
		decoded.ScheduledEnqueueTime = new(at)
	}
	if len(m.Headers) == 0 {
		return decoded
	}
	decoded.ApplicationProperties = properties(m.Headers)
	if death, ok := brokerDeath(m); ok {
		if decoded.ApplicationProperties == nil {
			decoded.ApplicationProperties = map[string]any{}
		}
		decoded.ApplicationProperties[reasonProperty] = death.Reason
		decoded.ApplicationProperties[descriptionProperty] = death.Description
	}
	return decoded
}

// NilIfEmpty gives a text as an optional field has it.
func NilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return new(text)
}

func foreignExpiration(m *broker.Message) (int64, bool) {
	if m.Expiration == "" {
		return 0, false
	}
	ms, err := strconv.ParseInt(m.Expiration, 10, 64)
	return ms, err == nil && ms > 0
}

// Text returns a system property, and whether m has it.
func Text(m *broker.Message, field filter.Field) (string, bool) {
	if field == filter.Subject {
		if value, overridden := m.Headers[subjectHeader]; overridden {
			subject, ok := value.(string)
			return subject, ok
		}
		return m.Key, m.Key != ""
	}
	details := m.Details()
	return text(m, &details, field, fieldHeaders[field])
}

// textHeaders has the headers of textFields, in their order.
var textHeaders = func() (headers [len(textFields)]string) {
	for i, field := range textFields {
		headers[i] = fieldHeaders[field]
	}
	return headers
}()

func text(m *broker.Message, details *broker.Details, field filter.Field, header string) (string, bool) {
	if native := nativeField(m, details, field); native != nil && *native != "" {
		return *native, true
	}
	value, ok := m.Headers[header].(string)
	return value, ok
}

// TimeToLive is how long relbus lets m live from its enqueue time, or 0 for no limit.
func TimeToLive(m *broker.Message) time.Duration {
	ms, _ := integer.Of(m.Headers[ttlHeader])
	return milliseconds(ms)
}

func milliseconds(ms int64) time.Duration {
	if ms > math.MaxInt64/int64(time.Millisecond) {
		return math.MaxInt64
	}
	return time.Duration(max(ms, 0)) * time.Millisecond
}

// Scheduled is the time that m was scheduled for, or zero.
func Scheduled(m *broker.Message) time.Time { return instant(m.Headers[scheduledHeader]) }

// Enqueued is when m became available. A foreign message that does not say is taken to be new.
func Enqueued(m *broker.Message) time.Time {
	if at := instant(m.Headers[enqueuedHeader]); !at.IsZero() {
		return at
	}
	if m.Sequence == 0 {
		if at := m.Details().Timestamp; !at.IsZero() {
			return at.UTC()
		}
		return time.Now().Truncate(time.Millisecond).UTC()
	}
	sent := SequenceTime(m.Sequence)
	if due := Scheduled(m); due.After(sent) {
		return due
	}
	return sent
}

// Attempts is how many deliveries of m are on record as failed.
func Attempts(m *broker.Message) uint32 {
	n, _ := integer.Of(m.Headers[attemptsHeader])
	return uint32(min(max(n, 0), math.MaxInt32))
}

// Position is m's place in its session, or 0.
func Position(m *broker.Message) int64 {
	n, _ := integer.Of(m.Headers[positionHeader])
	return n
}

// Returns is how often a quorum queue has had m back, for whatever cause. From
// RabbitMQ 4.3 on, the delivery count leaves out requeues, and the acquired count has them all.
func Returns(m *broker.Message) int64 {
	delivered, _ := integer.Of(m.Headers[deliveryCountHeader])
	acquired, _ := integer.Of(m.Headers[acquiredCountHeader])
	return max(delivered, acquired)
}

// Accepted reports whether the rules of queue have already run on m.
func Accepted(m *broker.Message, queue string) bool {
	name, isMarked := m.Headers[acceptedHeader].(string)
	return isMarked && name == queue
}

// ForRules gives what a rule can see of m.
func ForRules(m *broker.Message) filter.Message {
	view := filter.Message{
		System:               map[filter.Field]string{},
		Properties:           forRules(decodeFields(m).ApplicationProperties),
		TimeToLive:           TimeToLive(m),
		EnqueuedTime:         Enqueued(m),
		ScheduledEnqueueTime: Scheduled(m),
		SequenceNumber:       Sequence(m),
		Size:                 len(m.Body),
	}
	if subject, ok := Text(m, filter.Subject); ok {
		view.System[filter.Subject] = subject
	}
	for field := range fieldHeaders {
		if value, ok := Text(m, field); ok {
			view.System[field] = value
		}
	}
	return view
}

func instant(value any) time.Time {
	if ms, ok := integer.Of(value); ok {
		return time.UnixMilli(ms).UTC()
	}
	return time.Time{}
}

// HasChosenID reports whether the sender of a message from Encode gave it an id.
func HasChosenID(m *broker.Message) bool {
	id, _ := m.Headers[fieldHeaders[filter.MessageID]].(string)
	return id != ""
}
