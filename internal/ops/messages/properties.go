package messages

import (
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/ops"
)

// ParseProperties reads properties that are each written as NAME=VALUE. The values of texts stand for
// themselves, and those of typedAs are typed JSON. The result is never nil.
func ParseProperties(texts, typedAs []string) (map[string]any, error) {
	properties := map[string]any{}
	for i, property := range slices.Concat(texts, typedAs) {
		name, value, ok := strings.Cut(property, "=")
		if !ok || name == "" {
			return nil, ops.Invalidf("the property %q is not NAME=VALUE", property)
		}
		if properties[name] = value; i >= len(texts) {
			var parsed typed.Map
			if err := parsed.UnmarshalJSON([]byte(`{"v":` + value + `}`)); err != nil || len(parsed) != 1 {
				return nil, ops.Invalidf("the typed property %q needs a JSON value, such as 7, 2.5, true or a text in double quotes", property)
			}
			properties[name] = parsed["v"]
		}
	}
	return properties, nil
}
