// Package codec is AMQP 1.0's types, frames and messages, to and from bytes. It loses no type, holds
// its input to stated limits, and has no state.
//
// A value is nil, a bool, a sized integer or float, a time.Time, a [UUID], a []byte, a string,
// a []any for a list, or one of [Symbol], [Char], [Decimal], [Map], [Array] and [Described].
// A decoded []byte shares its memory with the input.
package codec

import "math"

// The limits on what is decoded.
const (
	// MaxDepth is how deep values may nest.
	MaxDepth = 32
	// MaxValues is how many values a message may hold, and MaxFrameValues a frame without its payload.
	// Each costs 16 bytes or more, for one byte of input.
	MaxValues      = 1 << 20
	MaxFrameValues = 1 << 12
)

type (
	// Symbol is a name from a protocol's vocabulary.
	Symbol string
	// Char is one Unicode code point.
	Char uint32
	// Decimal is the 4, 8 or 16 bytes of an IEEE 754 decimal.
	Decimal []byte
	// UUID is in network order.
	UUID = [16]byte
)

// Described is a value with a descriptor that says what it stands for.
type Described struct{ Descriptor, Value any }

// Array is a list whose items have one type. Make one with [ArrayOf] or [NewArray].
type Array struct {
	// Descriptor, if not nil, describes every item.
	Descriptor any
	Items      []any
	// code is the items' widest encoding, which an empty array has too.
	code byte
}

// NewArray returns an array of items that all have the type of sample.
func NewArray(sample any, items []any) Array { return Array{Items: items, code: wideCode(sample)} }

// ArrayOf returns an array of values of a scalar type.
func ArrayOf[T any](values []T) Array {
	items := make([]any, len(values))
	for i, value := range values {
		items[i] = value
	}
	return NewArray(*new(T), items)
}

// Map keeps the order of its entries, and keys of any type.
type Map []Entry

// Entry is one key of a Map, with its value.
type Entry struct{ Key, Value any }

// Lookup finds the value whose key has this text.
func (m Map) Lookup(name string) (any, bool) {
	for _, entry := range m {
		if key, ok := Text(entry.Key); ok && key == name {
			return entry.Value, true
		}
	}
	return nil, false
}

// Get is Lookup with nil for a key that is absent.
func (m Map) Get(name string) any {
	value, _ := m.Lookup(name)
	return value
}

// Text reads a string, a symbol or binary, since clients differ in which they send.
func Text(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case Symbol:
		return string(v), true
	case []byte:
		return string(v), true
	default:
		return "", false
	}
}

// Integer reads an integer of any width that fits an int64.
func Integer(value any) (int64, bool) {
	switch v := value.(type) {
	case uint8:
		return int64(v), true
	case uint16:
		return int64(v), true
	case uint32:
		return int64(v), true
	case uint64:
		return int64(v), v <= math.MaxInt64
	case int8:
		return int64(v), true
	case int16:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	default:
		return 0, false
	}
}

// Items reads a list or an array.
func Items(value any) ([]any, bool) {
	if array, ok := value.(Array); ok {
		return array.Items, true
	}
	list, ok := value.([]any)
	return list, ok
}

// The format codes. The upper four bits of each give the width of its data, or of its length.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBool       = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeBinary32   = 0xb0
	codeString32   = 0xb1
	codeSymbol32   = 0xb3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeList32     = 0xd0
	codeMap32      = 0xd1
	codeArray8     = 0xe0
	codeArray32    = 0xf0

	// wideLength is the bit that tells a code with a 32-bit length from its twin with an 8-bit one.
	wideLength = 0x10
)
