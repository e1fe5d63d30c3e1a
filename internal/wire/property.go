package wire

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"strconv"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/routing"
)

const (
	maxShortString = 255
	maxNesting     = 16
)

// Hints name the Go type of a property that travels as another AMQP type.
const (
	hintUint64   = "uint64"    // int64, or decimal text above its range
	hintTime     = "time"      // Unix milliseconds
	hintDuration = "duration"  // nanoseconds
	hintUUID     = "uuid"      // 16 bytes
	hintAMQPUUID = "amqp-uuid" // 16 bytes
	hintSymbol   = "symbol"    // text
	hintFloat32  = "float32"   // "NaN", "+Inf" or "-Inf", which the broker cannot parse as floats
	hintFloat64  = "float64"
)

// setProperties writes properties into headers, replacing those of the same name.
func setProperties(headers routing.Table, properties map[string]any) error {
	hints, _ := headers[hintsHeader].(routing.Table)
	hints = maps.Clone(hints)
	for name, value := range properties {
		header := headerFor(name)
		if len(header) > maxShortString {
			return fmt.Errorf("property name %.40q has %d bytes, over its limit of %d: shorten it",
				name, len(name), maxShortString-len(header)+len(name))
		}
		encoded, hint, err := encodeValue(value)
		if err != nil {
			return fmt.Errorf("property %q: %w", name, err)
		}
		headers[header] = encoded
		delete(hints, name)
		if hint != "" {
			if hints == nil {
				hints = routing.Table{}
			}
			hints[name] = hint
		}
	}
	delete(headers, hintsHeader)
	if len(hints) > 0 {
		headers[hintsHeader] = hints
	}
	return nil
}

// properties reads the application properties, or nil if there are none. The
// result shares nothing with headers.
func properties(headers routing.Table) map[string]any {
	var found map[string]any
	hints, _ := headers[hintsHeader].(routing.Table)
	for header, value := range headers {
		name, ok := propertyFor(header)
		if !ok || isShadowed(headers, header) {
			continue
		}
		if found == nil {
			found = make(map[string]any, len(headers))
		}
		hint, _ := hints[name].(string)
		found[name] = decodeValue(value, hint)
	}
	return found
}

// forRules gives properties the types that rules know, in place.
func forRules(properties map[string]any) map[string]any {
	for name, value := range properties {
		switch v := value.(type) {
		case amqp.Symbol:
			properties[name] = string(v)
		case amqp.UUID:
			properties[name] = [16]byte(v)
		}
	}
	return properties
}

// HasTypeHints reports whether some property of m travels as another type than its own.
func HasTypeHints(m *broker.Message) bool { return m.Headers[hintsHeader] != nil }

func encodeValue(value any) (encoded any, hint string, err error) {
	value = typed.Indirect(value)
	switch v := value.(type) {
	case uint:
		return encodeValue(uint64(v))
	case uint64:
		if v > math.MaxInt64 {
			return strconv.FormatUint(v, 10), hintUint64, nil
		}
		return int64(v), hintUint64, nil
	case time.Time:
		return v.UnixMilli(), hintTime, nil
	case time.Duration:
		return int64(v), hintDuration, nil
	case [16]byte:
		return v[:], hintUUID, nil
	case uuid.UUID:
		return v[:], hintUUID, nil
	case amqp.UUID:
		return v[:], hintAMQPUUID, nil
	case amqp.Symbol:
		return string(v), hintSymbol, nil
	case float32:
		if !finite(float64(v)) {
			return fmt.Sprint(v), hintFloat32, nil
		}
	case float64:
		if !finite(v) {
			return fmt.Sprint(v), hintFloat64, nil
		}
	}
	encoded, err = encodeNative(value, 0)
	return encoded, "", err
}

// encodeNative copies a value that AMQP has a type for. Tables and arrays are
// allowed so that a foreign message can be sent on unchanged.
func encodeNative(value any, depth int) (any, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("it is nested over %d deep: put it in the body", maxNesting)
	}
	value = typed.Indirect(value)
	switch v := value.(type) {
	case nil, bool, string, int8, int16, int32, int64, uint8, uint16, uint32, time.Time, typed.Decimal:
		return value, nil
	case int:
		return int64(v), nil
	case float32:
		if finite(float64(v)) {
			return value, nil
		}
	case float64:
		if finite(v) {
			return value, nil
		}
	case []byte:
		return append([]byte{}, v...), nil
	case []any:
		list := make([]any, len(v))
		for i := range v {
			var err error
			if list[i], err = encodeNative(v[i], depth+1); err != nil {
				return nil, err
			}
		}
		return list, nil
	case routing.Table:
		return encodeTable(v, depth+1)
	}
	return nil, fmt.Errorf("a %T cannot be sent here: use a string, bool, number, time.Time or []byte, or put it in the body", value)
}

func encodeTable(table routing.Table, depth int) (any, error) {
	encoded := make(routing.Table, len(table))
	for name, value := range table {
		if len(name) > maxShortString {
			return nil, fmt.Errorf("key %.40q is over %d bytes: shorten it", name, maxShortString)
		}
		var err error
		if encoded[name], err = encodeNative(value, depth); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

func decodeValue(value any, hint string) any {
	switch v := value.(type) {
	case int64:
		switch hint {
		case hintUint64:
			return uint64(v) //nolint:gosec // It was written from a uint64 in range.
		case hintTime:
			return time.UnixMilli(v).UTC()
		case hintDuration:
			return time.Duration(v)
		}
	case string:
		if hint != "" {
			return decodeText(v, hint)
		}
	case []byte:
		switch {
		case hint == hintUUID && len(v) == 16:
			return [16]byte(v)
		case hint == hintAMQPUUID && len(v) == 16:
			return amqp.UUID(v)
		}
		return bytes.Clone(v)
	case typed.Decimal:
		return v.Float()
	case []any:
		list := make([]any, len(v))
		for i := range v {
			list[i] = decodeValue(v[i], "")
		}
		return list
	case routing.Table:
		table := make(routing.Table, len(v))
		for name := range v {
			table[name] = decodeValue(v[name], "")
		}
		return table
	}
	return value
}

func decodeText(text, hint string) any {
	switch hint {
	case hintSymbol:
		return amqp.Symbol(text)
	case hintUint64:
		if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return n
		}
	case hintFloat32:
		if f, err := strconv.ParseFloat(text, 32); err == nil {
			return float32(f)
		}
	case hintFloat64:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return f
		}
	}
	return text
}

func finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

// valueSize bounds the bytes that a value takes on the wire.
func valueSize(value any) int {
	const tagAndLength, widestScalar = 5, 9
	size := tagAndLength
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += valueSize(item)
		}
	case routing.Table:
		for name, item := range v {
			size += 1 + len(name) + valueSize(item)
		}
	default:
		return widestScalar
	}
	return size
}
