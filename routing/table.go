package routing

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/format/integer"
)

// maxNesting is how deep tables and arrays may lie inside arguments.
const maxNesting = 32

// ID returns a string that is the same for two bindings exactly when they are
// the same binding. Integers of any width are alike, as are a nil and an empty
// table. Its format is not stable, so it is for comparing and not for storing.
func (b Binding) ID() string {
	id := make([]byte, 0, 128)
	id = strconv.AppendQuote(id, b.Source)
	id = strconv.AppendQuote(id, b.Destination)
	id = strconv.AppendBool(id, b.ToExchange)
	id = strconv.AppendQuote(id, b.Key)
	return string(appendValue(id, b.Arguments, 0))
}

// appendValue writes a field value in a canonical form with no control characters.
func appendValue(to []byte, value any, depth int) []byte {
	if depth > maxNesting {
		return append(to, "..."...)
	}
	if n, ok := integer.Of(value); ok {
		return strconv.AppendInt(to, n, 10)
	}
	if f, ok := float(value); ok {
		return append(strconv.AppendFloat(to, f, 'g', -1, 64), 'f')
	}
	switch v := value.(type) {
	case nil:
		return append(to, "nil"...)
	case bool:
		return strconv.AppendBool(to, v)
	case string:
		return strconv.AppendQuote(to, v)
	case []byte:
		return fmt.Appendf(to, "bytes(%x)", v)
	case time.Time:
		return v.UTC().AppendFormat(to, time.RFC3339)
	case []any:
		to = append(to, '[')
		for i, item := range v {
			if i > 0 {
				to = append(to, ", "...)
			}
			to = appendValue(to, item, depth+1)
		}
		return append(to, ']')
	case Table:
		to = append(to, '{')
		for i, name := range slices.Sorted(maps.Keys(v)) {
			if i > 0 {
				to = append(to, ", "...)
			}
			to = append(strconv.AppendQuote(to, name), ": "...)
			to = appendValue(to, v[name], depth+1)
		}
		return append(to, '}')
	}
	return fmt.Appendf(to, "%T(%q)", value, fmt.Sprint(value))
}

func float(value any) (float64, bool) {
	switch v := value.(type) {
	case float32:
		return float64(v), true
	case float64:
		return v, true
	}
	return 0, false
}

// checkValue refuses what an AMQP field table cannot carry.
func checkValue(value any, depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("%w arguments: nested more than %d deep", ErrInvalid, maxNesting)
	}
	switch v := value.(type) {
	case nil, bool, string, []byte, time.Time, float32, float64:
	case []any:
		for _, item := range v {
			if err := checkValue(item, depth+1); err != nil {
				return err
			}
		}
	case Table:
		for name, item := range v {
			if err := checkLength("argument name", name); err != nil {
				return err
			}
			if err := checkValue(item, depth+1); err != nil {
				return err
			}
		}
	default:
		if _, ok := integer.Of(value); !ok {
			return fmt.Errorf("%w argument of type %T: routing.Table lists the types that AMQP carries", ErrInvalid, value)
		}
	}
	return nil
}

// cloneTable copies a checked table in depth. An empty one becomes nil.
func cloneTable(table Table) Table {
	if len(table) == 0 {
		return nil
	}
	return cloneValue(table).(Table)
}

func cloneValue(value any) any {
	switch v := value.(type) {
	case []byte:
		return bytes.Clone(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = cloneValue(item)
		}
		return items
	case Table:
		table := make(Table, len(v))
		for name, item := range v {
			table[name] = cloneValue(item)
		}
		return table
	}
	return value
}
