package broker

import (
	"github.com/relbus/relbus/internal/format/integer"
	"github.com/relbus/relbus/routing"
)

// Widen gives numbers the types that the management API lists: int64 and float64.
// It changes arrays and [routing.Table] values in place, and enters no other type of map.
func Widen(value any) any {
	switch v := value.(type) {
	case routing.Table:
		for name, item := range v {
			v[name] = Widen(item)
		}
	case []any:
		for i, item := range v {
			v[i] = Widen(item)
		}
	case float32:
		return float64(v)
	}
	if n, ok := integer.Of(value); ok {
		return n
	}
	return value
}
