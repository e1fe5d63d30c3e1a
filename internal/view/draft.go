package view

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/internal/wire"
)

// ErrOtherFormat is wrapped by the error for JSON that says it is no [Message].
var ErrOtherFormat = errors.New("an export of dead letters is imported, not sent")

// Draft is a message that is yet to be sent.
type Draft struct {
	wire.Message
	// Remainder is what the original had beyond the fields of the service bus.
	Remainder wire.Remainder
}

// Clone returns a copy whose fields, properties and sections can be set or removed.
func (d *Draft) Clone() *Draft {
	c := *d
	c.ApplicationProperties, c.Remainder.Extras = maps.Clone(d.ApplicationProperties), maps.Clone(d.Remainder.Extras)
	return &c
}

// SetBody replaces the body by plain bytes, even if it was an AMQP 1.0 value or sequence.
func (d *Draft) SetBody(body []byte) {
	d.Body = body
	delete(d.Remainder.Extras, "body")
}

// Override replaces each optional text of the draft, such as its subject, for which from has one.
func (d *Draft) Override(from *wire.Message) {
	var j Message
	own := j.texts(&d.Message)
	for i, text := range j.texts(from) {
		*own[i].field = cmp.Or(*text.field, *own[i].field)
	}
}

// ParseMessage reads a line that a [Message] was written as, or one written by hand, which needs only a body.
func ParseMessage(line jsonl.Line) (*Draft, error) {
	var j Message
	err := line.Decode(&j)
	switch {
	case j.Format != "" && j.Format != MessageFormat:
		return nil, fmt.Errorf("its format is %.40q, not %q; %w", j.Format, MessageFormat, ErrOtherFormat)
	case err != nil:
		return nil, fmt.Errorf(`%w; a message looks like {"subject": "...", "body": "..."}`, err)
	case j.Body == nil:
		return nil, errors.New(`it has no "body"`)
	}
	return j.Draft()
}

// ParseDocument is [ParseMessage] for a file of one message on any number of lines, as people save it.
func ParseDocument(file []byte) (*Draft, error) {
	text, err := textfile.Decode(file, jsonl.MaxLine)
	if err != nil {
		return nil, err
	}
	data := []byte(text)
	var object map[string]json.RawMessage
	err = json.Unmarshal(data, &object)
	if malformed, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:max(malformed.Offset-1, 0)], []byte("\n")), err)
	} else if object == nil {
		return nil, errors.New(`it must be one JSON object, such as {"subject": "...", "body": "..."}`)
	}
	return ParseMessage(jsonl.Line{Data: data})
}
