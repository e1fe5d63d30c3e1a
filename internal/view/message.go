package view

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

// MessageFormat is the Format of every [Message].
const MessageFormat = "relbus-message"

// Message is a message as one line of JSON. [ParseMessage] reads it back, so that a copy can be sent.
type Message struct {
	// Format comes first, so that a reader can tell these lines from a body.
	Format               string      `json:"format"`
	MessageID            *jsonl.Text `json:"messageId,omitempty"`
	Subject              *jsonl.Text `json:"subject,omitempty"`
	ContentType          *jsonl.Text `json:"contentType,omitempty"`
	CorrelationID        *jsonl.Text `json:"correlationId,omitempty"`
	SessionID            *jsonl.Text `json:"sessionId,omitempty"`
	PartitionKey         *jsonl.Text `json:"partitionKey,omitempty"`
	ReplyTo              *jsonl.Text `json:"replyTo,omitempty"`
	ReplyToSessionID     *jsonl.Text `json:"replyToSessionId,omitempty"`
	To                   *jsonl.Text `json:"to,omitempty"`
	TimeToLive           string      `json:"timeToLive,omitempty"`
	ScheduledEnqueueTime string      `json:"scheduledEnqueueTime,omitempty"`
	Properties           typed.Map   `json:"properties,omitempty"`
	AMQP                 AMQP        `json:"amqp,omitzero"`
	Body                 *jsonl.Text `json:"body"`

	// ParseMessage ignores the rest. SequenceNumber is a string, since many JSON tools round large numbers.
	SequenceNumber int64  `json:"sequenceNumber,string"`
	EnqueuedTime   string `json:"enqueuedTime,omitempty"`
	DeliveryCount  uint32 `json:"deliveryCount,omitempty"`
	Deferred       bool   `json:"deferred,omitempty"`
	Scheduled      bool   `json:"scheduled,omitempty"`
	DeadLetter     *Death `json:"deadLetter,omitempty"`
	// Entity is set where the messages of several entities come together.
	Entity string `json:"entity,omitempty"`
}

// MessagePage is some of the messages that a query selects.
type MessagePage struct {
	Messages []*Message
	// Next leads to the following page. It is "" on the last.
	Next string
	// Total counts the messages on all pages. It is -1 if not all were gone through.
	Total int
	// Warning says what is left out, if anything is.
	Warning string
}

// Death says why, where and how often a message was dead-lettered.
type Death struct {
	Reason      string `json:"reason"`
	Description string `json:"description"`
	Source      string `json:"source"`
	Time        string `json:"time,omitempty"`
	Count       int    `json:"count"`
}

// NewMessage shows the service-bus fields of a message.
func NewMessage(m wire.Message, sequence int64, enqueued time.Time) *Message {
	j := &Message{
		Format: MessageFormat, Properties: m.ApplicationProperties, Body: new(jsonl.Text(m.Body)),
		SequenceNumber: sequence, EnqueuedTime: jsonl.Time(enqueued),
	}
	for _, text := range j.texts(&m) {
		*text.json = (*jsonl.Text)(*text.field)
	}
	if m.TimeToLive != nil {
		j.TimeToLive = m.TimeToLive.String()
	}
	if m.ScheduledEnqueueTime != nil {
		j.ScheduledEnqueueTime = jsonl.Time(*m.ScheduledEnqueueTime)
	}
	return j
}

// MessageOf shows an AMQP message whole, with all that a copy needs.
func MessageOf(m *broker.Message) *Message {
	j := NewMessage(wire.Decode(m), wire.Sequence(m), wire.Enqueued(m))
	if j.AMQP = amqpOf(m); !wire.HasEnqueued(m) {
		j.EnqueuedTime = ""
	}
	if d, dead := wire.DeathOf(m); dead {
		j.DeadLetter = &Death{d.Reason, d.Description, d.Source, jsonl.Time(d.At), wire.Deaths(m)}
	}
	return j
}

// LetterOf is [MessageOf] for a dead letter, whose DeadLetter is never nil.
func LetterOf(m *broker.Message) *Message {
	j := MessageOf(m)
	j.DeadLetter = cmp.Or(j.DeadLetter, &Death{Count: wire.Deaths(m)})
	return j
}

// Contains reports whether a text is in the message as people read it, whatever the case: in its
// body, one of its Fields, or a property, written as name=value. The reason and description of a death are properties.
func (j *Message) Contains(text string) bool {
	text = strings.ToLower(text)
	isIn := func(whole string) bool { return strings.Contains(strings.ToLower(whole), text) }
	for _, field := range j.Fields() {
		if isIn(field.Value) {
			return true
		}
	}
	for name, value := range j.Properties {
		_, spelled := spell(value)
		if raw, isRaw := value.([]byte); isIn(name+"="+spelled) || isRaw && isIn(name+"="+string(raw)) {
			return true
		}
	}
	body, _ := j.decodedBody()
	return isIn(body) || body != string(*j.Body) && isIn(string(*j.Body))
}

// Field is an optional text of a message, such as its subject, with a label for people.
type Field struct{ Label, Value string }

// Fields lists the optional texts that the message has, in a fixed order.
func (j *Message) Fields() []Field {
	var fields []Field
	for _, text := range j.texts(&wire.Message{}) {
		if *text.json != nil {
			fields = append(fields, Field{text.label, string(**text.json)})
		}
	}
	return fields
}

// messageText pairs an optional text of a Message with the same one of a wire.Message.
type messageText struct {
	label string
	json  **jsonl.Text
	field **string
}

func (j *Message) texts(m *wire.Message) []messageText {
	return []messageText{
		{"id", &j.MessageID, &m.MessageID},
		{"subject", &j.Subject, &m.Subject},
		{"content type", &j.ContentType, &m.ContentType},
		{"correlation id", &j.CorrelationID, &m.CorrelationID},
		{"session", &j.SessionID, &m.SessionID},
		{"partition key", &j.PartitionKey, &m.PartitionKey},
		{"reply to", &j.ReplyTo, &m.ReplyTo},
		{"reply to session", &j.ReplyToSessionID, &m.ReplyToSessionID},
		{"to", &j.To, &m.To},
	}
}

// Draft returns what a copy of the message needs. It shares the message's properties.
func (j *Message) Draft() (*Draft, error) {
	m := &Draft{wire.Message{Body: []byte(*j.Body), ApplicationProperties: j.Properties}, j.AMQP.remainder()}
	for _, text := range j.texts(&m.Message) {
		*text.field = (*string)(*text.json)
	}
	if j.TimeToLive != "" {
		ttl, err := ParseDuration(j.TimeToLive)
		if err != nil {
			return nil, fmt.Errorf("timeToLive: %w", err)
		}
		m.TimeToLive = &ttl
	}
	if j.ScheduledEnqueueTime != "" {
		at, err := time.Parse(time.RFC3339, j.ScheduledEnqueueTime)
		if err != nil {
			return nil, errors.New("scheduledEnqueueTime must be a time such as 2030-01-31T09:00:00Z")
		}
		m.ScheduledEnqueueTime = &at
	}
	return m, nil
}

// Document gives what can be changed of the message as indented JSON, for a person to edit. [ParseDocument] reads it back.
func (j *Message) Document() ([]byte, error) {
	editable := struct {
		Message
		// This hides the field of the Message, which is never left out.
		SequenceNumber int64 `json:"sequenceNumber,omitempty"`
	}{Message: *j}
	m := &editable.Message
	m.EnqueuedTime, m.DeliveryCount, m.Deferred, m.Scheduled, m.DeadLetter, m.Entity = "", 0, false, false, nil, ""
	m.Properties = wire.WithoutReason(m.Properties)
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(editable)
	return document.Bytes(), err
}
