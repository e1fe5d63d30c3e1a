package wire

import (
	"encoding/json"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
)

// SetExtras stores the parts of an AMQP 1.0 message that 0-9-1 has no place for.
func (d *Draft) SetExtras(extras map[string]any) error {
	if len(extras) > 0 {
		text, err := json.Marshal(typed.Map(extras))
		if err != nil {
			return err
		}
		d.set(extrasHeader, string(text))
	}
	return d.checkSize()
}

// Extras undoes SetExtras. It returns nil if m has none that can be read.
func Extras(m *broker.Message) map[string]any {
	text, ok := m.Headers[extrasHeader].(string)
	if !ok {
		return nil
	}
	var extras typed.Map
	if json.Unmarshal([]byte(text), &extras) != nil {
		return nil
	}
	return extras
}
