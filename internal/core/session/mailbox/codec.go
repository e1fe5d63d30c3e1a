package mailbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/format/typed"
)

const version = 1

// envelope is a Frame with what stands in for the parts that JSON does not carry. It takes one line, which the messages' bodies follow.
type envelope struct {
	Version int `json:"v"`
	Frame
	Messages []enclosure `json:"messages,omitzero"`
	Failures []failure   `json:"failures,omitzero"`
}

// enclosure is a message without its body.
type enclosure struct {
	// Of is the index of its request or reply.
	Of       int           `json:"of"`
	Bytes    int           `json:"bytes"`
	Sequence int64         `json:"sequence,omitzero"`
	ID       protocol.Text `json:"id,omitzero"`
	Key      protocol.Text `json:"key,omitzero"`
	Expires  string        `json:"expiration,omitzero"`
	Headers  typed.Map     `json:"headers,omitzero"`
	Details  *details      `json:"details,omitzero"`
}

type details struct {
	// Texts has those that texts lists.
	Texts     [6]protocol.Text `json:"texts"`
	Timestamp *int64           `json:"timestamp,omitzero"`
	Priority  uint8            `json:"priority,omitzero"`
}

func texts(d *broker.Details) [6]*string {
	return [...]*string{&d.CorrelationID, &d.ContentType, &d.ContentEncoding, &d.ReplyTo, &d.Type, &d.AppID}
}

func enclose(of int, m *broker.Message) enclosure {
	e := enclosure{of, len(m.Body), m.Sequence, protocol.Text(m.MessageID), protocol.Text(m.Key), m.Expiration, m.Headers, nil}
	if d := m.Optional; d != nil {
		e.Details = &details{Priority: d.Priority}
		for i, text := range texts(d) {
			e.Details.Texts[i] = protocol.Text(*text)
		}
		if !d.Timestamp.IsZero() {
			e.Details.Timestamp = new(d.Timestamp.Unix())
		}
	}
	return e
}

func (e *enclosure) open(body []byte) *broker.Message {
	m := &broker.Message{Key: string(e.Key), Sequence: e.Sequence, Headers: e.Headers, Body: body, MessageID: string(e.ID), Expiration: e.Expires}
	if e.Details != nil {
		d := broker.Details{Priority: e.Details.Priority}
		for i, text := range texts(&d) {
			*text = string(e.Details.Texts[i])
		}
		if e.Details.Timestamp != nil {
			d.Timestamp = time.Unix(*e.Details.Timestamp, 0)
		}
		m.SetDetails(d)
	}
	return m
}

// failure is a reply's error, with what callers ask of one.
type failure struct {
	Of            int              `json:"of"`
	Text          string           `json:"text"`
	Code          buserr.Code      `json:"code,omitzero"`
	Condition     buserr.Condition `json:"condition"`
	IsOrderAtRisk bool             `json:"orderAtRisk,omitzero"`
}

func (f failure) Error() string { return f.Text }

func (f failure) Is(target error) bool {
	return f.IsOrderAtRisk && errors.Is(target, buserr.ErrOrderAtRisk)
}

func failureOf(of int, err error) failure {
	f := failure{Of: of, Text: err.Error(), Condition: buserr.ConditionOf(err), IsOrderAtRisk: errors.Is(err, buserr.ErrOrderAtRisk)}
	if coded, ok := errors.AsType[*buserr.Error](err); ok && coded.Unwrap() != nil {
		f.Code, f.Text = coded.Code, coded.Unwrap().Error()
	}
	return f
}

func (f failure) restore() error {
	if f.Code == "" {
		return f.Condition.Mark(f)
	}
	return f.Condition.Mark(buserr.Errorf(f.Code, "%w", f))
}

// messageLists points to the messages of each request and reply.
func (f *Frame) messageLists() []*[]*broker.Message {
	lists := make([]*[]*broker.Message, 0, len(f.Requests)+len(f.Replies))
	for i := range f.Requests {
		lists = append(lists, &f.Requests[i].Messages)
	}
	for i := range f.Replies {
		lists = append(lists, &f.Replies[i].Messages)
	}
	return lists
}

func encode(f Frame) ([]byte, error) {
	e, pieces := envelope{Version: version, Frame: f}, [][]byte{nil, {'\n'}}
	for i, list := range f.messageLists() {
		for _, m := range *list {
			e.Messages, pieces = append(e.Messages, enclose(i, m)), append(pieces, m.Body)
		}
	}
	for i := range f.Replies {
		if err := f.Replies[i].Err; err != nil {
			e.Failures = append(e.Failures, failureOf(i, err))
		}
	}
	var err error
	pieces[0], err = json.Marshal(e)
	return bytes.Join(pieces, nil), err
}

func decode(data []byte) (*Frame, error) {
	var e envelope
	line, bodies, _ := bytes.Cut(data, []byte{'\n'})
	if err := json.Unmarshal(line, &e); err != nil {
		return nil, err
	}
	if e.Version != version {
		return nil, fmt.Errorf("it has version %d, and this client reads %d: upgrade this one", e.Version, version)
	}
	lists := e.messageLists()
	for i := range e.Messages {
		m := &e.Messages[i]
		if m.Of < 0 || m.Of >= len(lists) || m.Bytes < 0 || m.Bytes > len(bodies) {
			return nil, fmt.Errorf("its message %d is out of range", i)
		}
		*lists[m.Of], bodies = append(*lists[m.Of], m.open(bodies[:m.Bytes:m.Bytes])), bodies[m.Bytes:]
	}
	for _, f := range e.Failures {
		if f.Of >= 0 && f.Of < len(e.Replies) {
			e.Replies[f.Of].Err = f.restore()
		}
	}
	return &e.Frame, nil
}
