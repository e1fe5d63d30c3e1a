package cli

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/servicebus"
)

const messageFormat = "relbus-message"

// messageJSON is a line that receive, peek and dlq show print, and that send reads.
type messageJSON struct {
	// Format comes first, so that send can tell these lines from a body.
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
	AMQP                 amqpJSON    `json:"amqp,omitzero"`
	Body                 *jsonl.Text `json:"body"`

	// Send ignores the rest. SequenceNumber is a string, since many JSON tools round large numbers.
	SequenceNumber int64      `json:"sequenceNumber,string"`
	EnqueuedTime   string     `json:"enqueuedTime"`
	DeliveryCount  uint32     `json:"deliveryCount,omitempty"`
	Deferred       bool       `json:"deferred,omitempty"`
	DeadLetter     *deathJSON `json:"deadLetter,omitempty"`
}

type deathJSON struct {
	Reason      string `json:"reason"`
	Description string `json:"description"`
	Source      string `json:"source"`
	Time        string `json:"time,omitempty"`
	Count       int    `json:"count"`
}

// messageText pairs a text of a messageJSON with that of a message.
type messageText struct {
	label string
	json  **jsonl.Text
	field **string
}

func (j *messageJSON) texts(m *servicebus.Message) []messageText {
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

func newMessageJSON(m servicebus.Message, sequence int64, enqueued time.Time) *messageJSON {
	j := &messageJSON{
		Format: messageFormat, Properties: m.ApplicationProperties, Body: new(jsonl.Text(m.Body)),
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

func receivedJSON(r core.Received) *messageJSON {
	j := newMessageJSON(servicebus.Message(wire.Decode(r.Message)), wire.Sequence(r.Message), wire.Enqueued(r.Message))
	j.AMQP, j.DeliveryCount, j.Deferred = newAMQPJSON(r.Message), r.DeliveryCount, r.Deferred
	if d, dead := wire.DeathOf(r.Message); dead {
		j.DeadLetter = &deathJSON{d.Reason, d.Description, d.Source, jsonl.Time(d.At), wire.Deaths(r.Message)}
	}
	return j
}

func letterJSON(l *deadletter.Letter) *messageJSON {
	j := newMessageJSON(l.Message, l.SequenceNumber, l.EnqueuedTime)
	j.DeadLetter = &deathJSON{l.Reason, l.Description, l.Source, jsonl.Time(l.DiedAt), l.Count}
	return j
}

// wholeLetterJSON is letterJSON with all that send needs to make a copy.
func wholeLetterJSON(m *broker.Message) *messageJSON {
	j := receivedJSON(core.Received{Message: m})
	j.DeadLetter = cmp.Or(j.DeadLetter, &deathJSON{Count: wire.Deaths(m)})
	return j
}

// outgoing is a message to be sent.
type outgoing struct {
	servicebus.Message
	remainder wire.Remainder
}

func parseMessageLine(line jsonl.Line) (*outgoing, error) {
	var j messageJSON
	err := line.Decode(&j)
	switch {
	case j.Format != "" && j.Format != messageFormat:
		return nil, fmt.Errorf("its format is %.40q, not %q; an export of dead letters goes to 'relbus dlq import'", j.Format, messageFormat)
	case err != nil:
		return nil, fmt.Errorf(`%w; a message looks like {"subject": "...", "body": "..."}`, err)
	case j.Body == nil:
		return nil, errors.New(`it has no "body"`)
	}
	m := &outgoing{servicebus.Message{Body: []byte(*j.Body), ApplicationProperties: j.Properties}, j.AMQP.remainder()}
	for _, text := range j.texts(&m.Message) {
		*text.field = (*string)(*text.json)
	}
	if j.TimeToLive != "" {
		ttl, err := parseSpan(j.TimeToLive)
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

// printMessage prints a JSON line, or a block for people.
func (a *app) printMessage(j *messageJSON) error {
	if a.json {
		return a.printJSONLine(j)
	}
	t := newTable()
	t.indent = "  "
	row := func(label string, value any) {
		if text := fmt.Sprint(value); text != "" {
			t.add(a.stdout.paint(faint, label), text)
		}
	}
	for _, text := range j.texts(&servicebus.Message{}) {
		if *text.json != nil {
			row(text.label, **text.json)
		}
	}
	row("content encoding", j.AMQP.ContentEncoding)
	row("type", j.AMQP.Type)
	row("application", j.AMQP.AppID)
	row("enqueued", j.EnqueuedTime)
	row("scheduled", j.ScheduledEnqueueTime)
	row("time to live", j.TimeToLive)
	if j.DeliveryCount > 1 {
		row("delivery", j.DeliveryCount)
	}
	if j.Deferred {
		row("state", "deferred")
	}
	shown := map[string]any{}
	if d := j.DeadLetter; d != nil {
		row("reason", cmp.Or(d.Reason, noReason))
		row("description", d.Description)
		row("died in", d.Source)
		row("died at", d.Time)
		row("deaths", d.Count)
		shown["DeadLetterReason"], shown["DeadLetterErrorDescription"] = d.Reason, d.Description
	}
	for _, name := range slices.Sorted(maps.Keys(j.Properties)) {
		if text, ok := j.Properties[name].(string); !ok || shown[name] != text {
			row("property", fmt.Sprintf("%s=%v", name, j.Properties[name]))
		}
	}
	a.printf("%s\n", a.stdout.paint(bold, fmt.Sprint("Message ", j.SequenceNumber)))
	t.print(a.stdout)
	body, encoding := string(*j.Body), ""
	if !j.Body.Readable() {
		body, encoding = base64.StdEncoding.EncodeToString([]byte(body)), ", in base64"
	}
	a.printf("  %s\n", a.stdout.paint(faint, "body ("+count(len(*j.Body), "byte")+encoding+")"))
	if body != "" {
		a.printf("    %s\n", safe(strings.ReplaceAll(string(cleanLines(strings.TrimRight(body, "\r\n"))), "\n", "\n    ")))
	}
	a.printf("\n")
	return a.stdout.err
}
