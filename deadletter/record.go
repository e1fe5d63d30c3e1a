package deadletter

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

const (
	recordFormat  = "relbus-dead-letter"
	recordVersion = 1
)

// record is a line of an export. This is a stored format: what one release
// wrote, every later one must read. A new field needs a new version.
type record struct {
	recordKind
	// Death repeats what the headers say, for people and jq. An import ignores it.
	Death recordDeath `json:"death,omitzero"`

	RoutingKey jsonl.Text `json:"routingKey,omitempty"`
	// Sequence is a string, since many JSON tools round large numbers.
	Sequence        int64      `json:"sequence,omitempty,string"`
	MessageID       jsonl.Text `json:"messageId,omitempty"`
	CorrelationID   jsonl.Text `json:"correlationId,omitempty"`
	ContentType     jsonl.Text `json:"contentType,omitempty"`
	ContentEncoding jsonl.Text `json:"contentEncoding,omitempty"`
	ReplyTo         jsonl.Text `json:"replyTo,omitempty"`
	Type            jsonl.Text `json:"type,omitempty"`
	AppID           jsonl.Text `json:"appId,omitempty"`
	// UserID and Expiration are not imported: the broker would refuse the one, and drop the letter by the other.
	UserID     jsonl.Text `json:"userId,omitempty"`
	Expiration jsonl.Text `json:"expiration,omitempty"`
	// Timestamp is in seconds since 1970.
	Timestamp *int64      `json:"timestamp,omitempty"`
	Priority  uint8       `json:"priority,omitempty"`
	Headers   typed.Map   `json:"headers,omitempty"`
	Body      *jsonl.Text `json:"body"`
}

type recordKind struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

type recordDeath struct {
	Reason      string `json:"reason,omitempty"`
	Description string `json:"description,omitempty"`
	Source      string `json:"source,omitempty"`
	Time        string `json:"time,omitempty"`
	Count       int    `json:"count"`
}

func newRecord(m *broker.Message) record {
	death, _ := wire.DeathOf(m)
	details := m.Details()
	r := record{
		recordKind: recordKind{recordFormat, recordVersion},
		Death:      recordDeath{death.Reason, death.Description, death.Source, jsonl.Time(death.At), wire.Deaths(m)},
		Sequence:   m.Sequence, Priority: details.Priority, Headers: typed.Map(m.Headers), Body: new(jsonl.Text(m.Body)),
	}
	for _, field := range r.shortStrings(m, &details) {
		*field.stored = jsonl.Text(*field.live)
	}
	if !details.Timestamp.IsZero() {
		r.Timestamp = new(details.Timestamp.Unix())
	}
	return r
}

type shortString struct {
	name   string
	stored *jsonl.Text
	live   *string
}

func (r *record) shortStrings(m *broker.Message, details *broker.Details) []shortString {
	return []shortString{
		{"routingKey", &r.RoutingKey, &m.Key},
		{"messageId", &r.MessageID, &m.MessageID},
		{"correlationId", &r.CorrelationID, &details.CorrelationID},
		{"contentType", &r.ContentType, &details.ContentType},
		{"contentEncoding", &r.ContentEncoding, &details.ContentEncoding},
		{"replyTo", &r.ReplyTo, &details.ReplyTo},
		{"type", &r.Type, &details.Type},
		{"appId", &r.AppID, &details.AppID},
		{"userId", &r.UserID, &details.UserID},
		{"expiration", &r.Expiration, &m.Expiration},
	}
}

func parseRecord(line jsonl.Line) (broker.Message, error) {
	var r record
	err := line.Decode(&r)
	// A line of another kind or version should be called that, whatever else is wrong with it.
	if err == nil || json.Unmarshal(line.Data, &r.recordKind) == nil {
		if err := r.check(); err != nil {
			return broker.Message{}, err
		}
	}
	if err != nil {
		return broker.Message{}, err
	}
	if r.Body == nil {
		return broker.Message{}, errors.New(`it has no "body"`)
	}
	m, details := broker.Message{Sequence: r.Sequence, Headers: r.Headers, Body: []byte(*r.Body)}, broker.Details{Priority: r.Priority}
	for _, field := range r.shortStrings(&m, &details) {
		if *field.live = string(*field.stored); len(*field.live) > maxShortString {
			return broker.Message{}, fmt.Errorf("%q is longer than %d bytes", field.name, maxShortString)
		}
	}
	if r.Timestamp != nil {
		details.Timestamp = time.Unix(*r.Timestamp, 0).UTC()
	}
	m.SetDetails(details)
	return m, checkHeaders(&m)
}

func (k recordKind) check() error {
	switch {
	case k.Format != recordFormat:
		return fmt.Errorf(`it is no exported dead letter, which has "format": %q`, recordFormat)
	case k.Version != recordVersion:
		return fmt.Errorf("it has version %d, and this relbus reads version %d: use the release that exported it", k.Version, recordVersion)
	}
	return nil
}
