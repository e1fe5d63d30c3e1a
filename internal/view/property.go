package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/typed"
)

// PropertyTypes are the types that a person picks from, the usual ones first. They have the names of package typed.
var PropertyTypes = []string{
	"string", "int64", "float64", "bool", "time", "duration", "uuid", "bytes", "null",
	"int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64", "float32",
}

// Property is an application property with its type and value spelled out. Bytes are in base64, and maps and lists in JSON.
type Property struct{ Name, Type, Text string }

// PropertiesOf spells out properties, in the order of their names.
func PropertiesOf(properties map[string]any) []Property {
	var all []Property
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		kind, text := spell(properties[name])
		all = append(all, Property{name, kind, text})
	}
	return all
}

func spell(value any) (kind, text string) {
	switch v := typed.Indirect(value).(type) {
	case nil:
		return "null", ""
	case string:
		return "string", v
	case int:
		return "int64", fmt.Sprint(v)
	case bool, int64, float64:
		return fmt.Sprintf("%T", v), fmt.Sprint(v)
	}
	var tagged struct {
		V struct {
			Type  string
			Value json.RawMessage
		}
	}
	if data, err := (typed.Map{"V": value}).MarshalJSON(); err != nil || json.Unmarshal(data, &tagged) != nil {
		return fmt.Sprintf("%T", value), fmt.Sprint(value)
	}
	if json.Unmarshal(tagged.V.Value, &text) != nil {
		text = string(tagged.V.Value)
	}
	return tagged.V.Type, text
}

// Value reads the property's text as its type.
func (p Property) Value() (any, error) {
	text := strings.TrimSpace(p.Text)
	switch p.Type {
	case "string":
		return p.Text, nil
	case "null":
		if text != "" {
			return nil, fmt.Errorf("the property %.60q is null, so it can have no value: clear that, or pick another type", p.Name)
		}
		return nil, nil
	case "bool":
		if text = strings.ToLower(text); text != "true" && text != "false" {
			return nil, fmt.Errorf("the property %.60q is a bool: write true or false", p.Name)
		}
		return text == "true", nil
	}
	var value any = text
	if isContainer := p.Type == "map" || p.Type == "list" || p.Type == "pairs" || strings.HasPrefix(p.Type, "[]"); isContainer {
		value = json.RawMessage(text)
	}
	var (
		data   bytes.Buffer
		parsed typed.Map
	)
	if json.NewEncoder(&data).Encode(map[string]any{"v": map[string]any{"type": p.Type, "value": value}}) != nil || parsed.UnmarshalJSON(data.Bytes()) != nil {
		return nil, fmt.Errorf("the property %.60q has %.40q, which is no %.20s%s", p.Name, text, p.Type, propertyHints[p.Type])
	}
	return parsed["v"], nil
}

var propertyHints = map[string]string{
	"time":     ": write it as 2030-01-31T09:00:00Z",
	"duration": ": write it as 90s or 1h30m",
	"bytes":    ": write them in base64",
}
