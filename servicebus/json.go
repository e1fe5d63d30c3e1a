package servicebus

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/relbus/relbus/internal/core/buserr"
)

const jsonType = "application/json"

// NewJSONMessage returns a message whose body is value as JSON, for a [JSON] handler. Its
// other fields are those of envelope, which may be nil and must have no Body. The ContentType
// is "application/json" unless the envelope has one.
func NewJSONMessage[T any](value T, envelope *Message) (*Message, error) {
	m := orZero(envelope)
	if len(m.Body) > 0 {
		return nil, buserr.Errorf(CodeInvalidArgument, "the envelope has a Body, which the value would replace: leave it nil")
	}
	var err error
	if m.Body, err = json.Marshal(value); err != nil {
		return nil, buserr.Errorf(CodeInvalidArgument, "a %T cannot be sent as JSON: %w", value, err)
	}
	m.ContentType = cmp.Or(m.ContentType, new(jsonType))
	return &m, nil
}

// SendJSON is [Sender.SendMessage] for the message that [NewJSONMessage] makes.
func SendJSON[T any](ctx context.Context, sender *Sender, value T, envelope *Message) error {
	m, err := NewJSONMessage(value, envelope)
	if err != nil {
		return err
	}
	return sender.SendMessage(ctx, m, nil)
}

func decodeJSON[T any](body []byte) (value T, err error) {
	// .NET writers often start UTF-8 with a byte order mark.
	err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &value)
	return value, err
}
