package rabbit

import (
	"fmt"
	"maps"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/routing"
)

// maxNesting is well below the depth at which the library refuses to read a table.
const maxNesting = 24

// tableEncoder copies tables into the library's types. It refuses what would
// cost the connection, and adds up a bound on their size on the wire.
type tableEncoder struct{ size int }

func (e *tableEncoder) table(table routing.Table, depth int) (amqp.Table, error) {
	out := make(amqp.Table, len(table))
	for key, value := range table {
		if len(key) > maxShortString {
			return nil, fmt.Errorf("the name %.40q… is longer than %d bytes", key, maxShortString)
		}
		e.size += 1 + len(key)
		var err error
		if out[key], err = e.value(value, depth); err != nil {
			if depth == 0 {
				err = fmt.Errorf("%q: %w", key, err)
			}
			return nil, err
		}
	}
	return out, nil
}

func (e *tableEncoder) value(value any, depth int) (any, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("it is nested more than %d deep", maxNesting)
	}
	e.size += 9 // A type tag, and the widest number or length.
	switch v := value.(type) {
	case nil, bool, int8, int16, int32, int64, uint8, uint16, uint32, time.Time:
	case int:
		return int64(v), nil // The library would cut it to 32 bits.
	case typed.Decimal:
		return amqp.Decimal(v), nil
	case float32:
		return value, checkFinite(float64(v))
	case float64:
		return value, checkFinite(v)
	case string:
		e.size += len(v)
	case []byte:
		e.size += len(v)
	case routing.Table:
		return e.table(v, depth+1)
	case []any:
		out := make([]any, len(v))
		for i := range v {
			var err error
			if out[i], err = e.value(v[i], depth+1); err != nil {
				return nil, err
			}
		}
		return out, nil
	default:
		return nil, fmt.Errorf("AMQP has no type for %T", value)
	}
	return value, nil
}

// checkFinite refuses the floats that Erlang lacks.
func checkFinite(f float64) error {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Errorf("the broker cannot hold the number %v", f)
	}
	return nil
}

// decodeTable converts a table that the library has read, in place.
func decodeTable(table amqp.Table) routing.Table {
	for key, value := range table {
		switch value.(type) {
		case amqp.Table, amqp.Decimal, []any:
			table[key] = decodeValue(value)
		}
	}
	return table
}

func decodeValue(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		return decodeTable(v)
	case amqp.Decimal:
		return typed.Decimal(v)
	case []any:
		for i := range v {
			v[i] = decodeValue(v[i])
		}
	}
	return value
}

// narrowed copies a table with int32 for each int64 that fits.
func narrowed(table amqp.Table) (narrow amqp.Table, differs bool) {
	narrow = maps.Clone(table)
	for key, value := range table {
		if n, ok := value.(int64); ok && math.MinInt32 <= n && n <= math.MaxInt32 {
			narrow[key], differs = int32(n), true
		}
	}
	return narrow, differs
}
