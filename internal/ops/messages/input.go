package messages

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"time"

	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

// Format says how an input is cut into messages.
type Format int

// The formats.
const (
	// Whole makes the input the body of one message, even if it is empty.
	Whole Format = iota
	// Lines makes a body of each line that is not blank.
	Lines
	// JSONLines reads a [view.Message] from each line.
	JSONLines
	// Detect is for a pipe. It is JSONLines if the input starts as a [view.Message] does, no message
	// if the input is empty, and otherwise Whole.
	Detect
)

// Input is messages on their way to [Send]. It can be sent once.
type Input struct{ messages iter.Seq2[send.Copy, error] }

// FromBody makes an input of one message.
func FromBody(body []byte, o Overrides) Input { return Input{o.whole(body, nil)} }

// FromReader makes an input of what r holds. A file that can be rewound is checked first, so that
// nothing is sent if one of its lines is bad.
func FromReader(r io.Reader, format Format, o Overrides) (Input, error) {
	if err := jsonl.CheckFirst(r, func() error { return firstError(o.read(r, format)) }); err != nil {
		return Input{}, fmt.Errorf("%w; nothing was sent", err)
	}
	return Input{o.read(r, format)}, nil
}

// Overrides are set on every message of an input, in place of what it has.
type Overrides struct {
	// Fields gives the optional texts, such as the subject, that are not nil, and its properties.
	Fields wire.Message
	// TimeToLive and Delay hold unless they are 0. The delay counts from when each message is read.
	TimeToLive, Delay time.Duration
}

// Encode applies the overrides to m, and fails if it cannot be sent.
func (o Overrides) Encode(m *view.Draft) (send.Copy, error) {
	m.Override(&o.Fields)
	// An AMQP 1.0 id that is not text is among the sections, where it would win over the override.
	if o.Fields.MessageID != nil {
		delete(m.Remainder.Extras, "messageId")
	}
	if o.Fields.CorrelationID != nil {
		delete(m.Remainder.Extras, "correlationId")
	}
	if m.ApplicationProperties == nil {
		m.ApplicationProperties = map[string]any{}
	}
	maps.Copy(m.ApplicationProperties, o.Fields.ApplicationProperties)
	if o.TimeToLive > 0 {
		m.TimeToLive = new(o.TimeToLive)
	}
	if o.Delay > 0 {
		m.ScheduledEnqueueTime = new(time.Now().Add(o.Delay))
	}
	encoded, err := m.Remainder.Encode(&m.Message)
	if errors.Is(err, wire.ErrTooLarge) {
		err = fmt.Errorf("%w: the limits are %d MiB of body and %d KiB of properties", err, wire.MaxBodySize>>20, wire.MaxHeaderSize>>10)
	}
	return send.Copy{Message: encoded, Foreign: m.Remainder.Foreign}, err
}

// read yields the messages of the input. An error comes last.
func (o Overrides) read(input io.Reader, format Format) iter.Seq2[send.Copy, error] {
	if format == Whole || format == Detect {
		const signature = `{"format":"` + view.MessageFormat + `"`
		buffered := bufio.NewReader(input)
		if start, _ := buffered.Peek(len(signature)); format == Whole || string(start) != signature {
			body, err := io.ReadAll(io.LimitReader(buffered, wire.MaxBodySize+1))
			if len(body) == 0 && err == nil && format == Detect {
				return func(func(send.Copy, error) bool) {} // Whatever feeds the pipe had nothing.
			}
			return o.whole(body, err)
		}
		input = buffered
	}
	return func(yield func(send.Copy, error) bool) {
		for line, err := range jsonl.Lines(input) {
			var m send.Copy
			if err == nil {
				m, err = o.parseLine(line, format)
			}
			if err != nil {
				yield(send.Copy{}, fmt.Errorf("line %d: %w", line.Number, err))
				return
			}
			if !yield(m, nil) {
				return
			}
		}
	}
}

func (o Overrides) parseLine(line jsonl.Line, format Format) (send.Copy, error) {
	if format == Lines {
		return o.Encode(&view.Draft{Message: wire.Message{Body: line.Data}})
	}
	m, err := view.ParseMessage(line)
	if err != nil {
		return send.Copy{}, err
	}
	return o.Encode(m)
}

func (o Overrides) whole(body []byte, readErr error) iter.Seq2[send.Copy, error] {
	return func(yield func(send.Copy, error) bool) {
		m, err := o.Encode(&view.Draft{Message: wire.Message{Body: body}})
		yield(m, cmp.Or(readErr, err))
	}
}

func firstError[T any](all iter.Seq2[T, error]) error {
	for _, err := range all {
		if err != nil {
			return err
		}
	}
	return nil
}
