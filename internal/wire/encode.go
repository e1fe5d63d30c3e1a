package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	// MaxBodySize is RabbitMQ 4's default limit.
	MaxBodySize = 16 << 20
	// MaxHeaderSize leaves half of an AMQP frame for what a dead letter gains.
	MaxHeaderSize = 64 << 10
	// NoTimeLimit is the time to live that the service bus shows for a message without one.
	NoTimeLimit time.Duration = math.MaxInt64
	// maxExpiration is the longest that RabbitMQ accepts: ten years.
	maxExpiration = 315_360_000_000 * time.Millisecond
)

// ErrTooLarge means that a message is over a size limit.
var ErrTooLarge = errors.New("the message is too large")

// Message has the fields of servicebus.Message, which converts to it for free.
type Message struct {
	ApplicationProperties map[string]any
	Body                  []byte
	ContentType           *string
	CorrelationID         *string
	MessageID             *string
	PartitionKey          *string
	ReplyTo               *string
	ReplyToSessionID      *string
	ScheduledEnqueueTime  *time.Time
	SessionID             *string
	Subject               *string
	TimeToLive            *time.Duration
	To                    *string
}

// textFields are the system properties that have a header in fieldHeaders.
var textFields = [...]filter.Field{
	filter.MessageID, filter.CorrelationID, filter.ContentType, filter.ReplyTo,
	filter.To, filter.SessionID, filter.ReplyToSessionID, filter.PartitionKey,
}

// texts points to m's values for textFields. Paired in one struct, they would make every message escape to the heap.
func (m *Message) texts() [len(textFields)]**string {
	return [...]**string{
		&m.MessageID, &m.CorrelationID, &m.ContentType, &m.ReplyTo,
		&m.To, &m.SessionID, &m.ReplyToSessionID, &m.PartitionKey,
	}
}

// Encode turns m into an AMQP message that shares nothing with it. The sequence
// number, and an id if it has none, are left for [Sequencer.Stamp].
func Encode(m *Message) (broker.Message, error) {
	if m == nil {
		return broker.Message{}, errors.New("the message is nil")
	}
	if len(m.Body) > MaxBodySize {
		return broker.Message{}, ErrTooLarge
	}
	d := Draft{broker.Message{Body: bytes.Clone(m.Body)}}
	if err := d.setFields(m); err != nil {
		return broker.Message{}, err
	}
	if err := d.SetProperties(m.ApplicationProperties); err != nil {
		return broker.Message{}, err
	}
	return d.Message, d.checkSize()
}

// setFields writes every system property that m has.
func (d *Draft) setFields(m *Message) error {
	for i, text := range m.texts() {
		if *text == nil {
			continue
		}
		field, value := textFields[i], **text
		switch {
		case len(value) <= maxShortString:
			d.setNative(field, value)
		case field == filter.MessageID, field == filter.SessionID, field == filter.ReplyToSessionID, field == filter.PartitionKey:
			return fmt.Errorf("%s has %d bytes, over the limit of %d: shorten it", field, len(value), maxShortString)
		default: // The service bus takes it, and no AMQP property does. So it is in its header alone.
		}
		d.set(fieldHeaders[field], value)
	}
	if m.Subject != nil {
		d.Key = keyFor(*m.Subject)
		if d.Key != *m.Subject || d.Key == "" {
			d.set(subjectHeader, *m.Subject)
		}
	}
	if m.TimeToLive != nil && *m.TimeToLive != 0 {
		if *m.TimeToLive < 0 {
			return fmt.Errorf("TimeToLive is %v: make it positive, or nil for no limit", *m.TimeToLive)
		}
		d.SetTimeToLive(*m.TimeToLive)
	}
	if m.ScheduledEnqueueTime != nil && m.ScheduledEnqueueTime.Unix() > 0 {
		d.Schedule(*m.ScheduledEnqueueTime)
	}
	return nil
}

// setNative sets the AMQP property for a field, if there is one.
func (d *Draft) setNative(field filter.Field, value string) {
	details := d.Details()
	if native := nativeField(&d.Message, &details, field); native != nil {
		*native = value
		d.SetDetails(details)
	}
}

// nativeField returns the AMQP property for a field, or nil if there is none.
func nativeField(m *broker.Message, details *broker.Details, field filter.Field) *string {
	switch field {
	case filter.MessageID:
		return &m.MessageID
	case filter.CorrelationID:
		return &details.CorrelationID
	case filter.ContentType:
		return &details.ContentType
	case filter.ReplyTo:
		return &details.ReplyTo
	default:
		return nil
	}
}

// keyFor gives a subject's routing key. A long subject keeps its start, for
// patterns, and ends in a digest, so that it equals no other subject's key.
func keyFor(subject string) string {
	if len(subject) <= maxShortString {
		return subject
	}
	tail := "~" + naming.Digest(subject)
	return strings.ToValidUTF8(subject[:maxShortString-len(tail)], "") + tail
}

func expiration(ttl time.Duration) string {
	if ttl > maxExpiration {
		return ""
	}
	return strconv.FormatInt(ceilMillis(max(ttl, 0)), 10)
}

func ceilMillis(d time.Duration) int64 {
	if d%time.Millisecond != 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// Size estimates the bytes that m takes on the wire.
func Size(m *broker.Message) int {
	const framing = 100 // With a generated id.
	size := framing + len(m.Body) + len(m.Key) + len(m.MessageID) + valueSize(m.Headers)
	if d := m.Optional; d != nil {
		size += len(d.CorrelationID) + len(d.ContentType) + len(d.ReplyTo)
	}
	return size
}

// MatchArguments gives the arguments that bind a headers exchange to the
// messages that c selects, its subject aside. It returns nil if c has no more than that.
func MatchArguments(c filter.Correlation) (routing.Table, error) {
	arguments := routing.Table{}
	if err := setProperties(arguments, c.Properties); err != nil {
		return nil, err
	}
	delete(arguments, hintsHeader)
	for name, value := range arguments {
		if n, ok := integer.Of(value); ok {
			arguments[name] = n
		}
	}
	for field, value := range c.System {
		if field != filter.Subject {
			arguments[fieldHeaders[field]] = value
		}
	}
	if len(arguments) == 0 {
		return nil, nil //nolint:nilnil // A nil table is a valid answer.
	}
	arguments["x-match"] = "all-with-x"
	return arguments, nil
}

// ParseMatchArguments undoes MatchArguments.
func ParseMatchArguments(arguments routing.Table) filter.Correlation {
	c := filter.Correlation{System: map[filter.Field]string{}, Properties: properties(arguments)}
	if _, escaped := arguments[headerFor("x-match")]; !escaped {
		delete(c.Properties, "x-match")
	}
	for field, header := range fieldHeaders {
		if value, ok := arguments[header].(string); ok {
			c.System[field] = value
		}
	}
	return c
}
