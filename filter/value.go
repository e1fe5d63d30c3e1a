package filter

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/format/integer"
)

// normalize gives every integer the type int64, unless only uint64 holds it,
// and every UUID the type [16]byte.
func normalize(value any) any {
	if n, ok := integer.Of(value); ok {
		return n
	}
	switch v := value.(type) {
	case uint:
		return normalize(uint64(v))
	case uint64:
		if v <= math.MaxInt64 {
			return int64(v)
		}
	case uuid.UUID:
		return [16]byte(v)
	}
	return value
}

// kindOf names the type of v for an error, and says whether rules can work with it.
func kindOf(v any) (kind string, supported bool) {
	switch normalize(v).(type) {
	case nil:
		return "NULL", true
	case bool:
		return "a boolean", true
	case int64, uint64, float32, float64:
		return "a number", true
	case string:
		return "a string", true
	case []byte:
		return "bytes", true
	case time.Time:
		return "a time", true
	case time.Duration:
		return "a duration", true
	case [16]byte:
		return "a UUID", true
	}
	return fmt.Sprintf("a value of type %T", v), false
}

func describe(v any) string {
	kind, _ := kindOf(v)
	return kind
}

func checkType(v any) error {
	if kind, supported := kindOf(v); !supported {
		return fmt.Errorf("%s is not supported; use a string, number, bool, []byte, time, duration or UUID", kind)
	}
	return nil
}

// cloneMessage returns a deep copy of m whose maps are not nil.
func cloneMessage(m Message) Message {
	system := make(map[Field]string, len(m.System))
	maps.Copy(system, m.System)
	m.System, m.Properties = system, cloneTable(m.Properties)
	return m
}

func cloneTable(table map[string]any) map[string]any {
	out := make(map[string]any, len(table))
	for name, v := range table {
		out[name] = cloneValue(v)
	}
	return out
}

func cloneValue(value any) any {
	switch v := value.(type) {
	case []byte:
		return bytes.Clone(v)
	case map[string]any:
		return cloneTable(v)
	case []any:
		out := make([]any, len(v))
		for i := range v {
			out[i] = cloneValue(v[i])
		}
		return out
	}
	return value
}
