package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

// Append adds a value's encoding to b. It panics on a Go type that is no value: see the package's comment.
func Append(b []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		return appendBool(b, v)
	case uint32:
		return appendUint(b, v)
	case uint64:
		return appendUlong(b, v)
	case int32:
		if v == int32(int8(v)) {
			return append(b, codeSmallInt, byte(v))
		}
	case int64:
		if v == int64(int8(v)) {
			return append(b, codeSmallLong, byte(v))
		}
	case []byte:
		return appendBytes(b, codeBinary8, v)
	case string:
		return appendBytes(b, codeString8, v)
	case Symbol:
		return appendBytes(b, codeSymbol8, v)
	case Described:
		return Append(Append(append(b, codeDescribed), v.Descriptor), v.Value)
	case Composite:
		return appendComposite(b, v)
	}
	return appendWide(append(b, wideCode(value)), value)
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, codeTrue)
	}
	return append(b, codeFalse)
}

func appendUint(b []byte, v uint32) []byte {
	switch {
	case v == 0:
		return append(b, codeUint0)
	case v <= math.MaxUint8:
		return append(b, codeSmallUint, byte(v))
	default:
		return binary.BigEndian.AppendUint32(append(b, codeUint), v)
	}
}

func appendUlong(b []byte, v uint64) []byte {
	if v <= math.MaxUint8 {
		return append(b, codeSmallUlong, byte(v))
	}
	return binary.BigEndian.AppendUint64(append(b, codeUlong), v)
}

// appendBytes takes the code with the 8-bit length, and widens that if it must.
func appendBytes[T ~string | ~[]byte](b []byte, code byte, v T) []byte {
	if len(v) <= math.MaxUint8 {
		return append(append(b, code, byte(len(v))), v...)
	}
	return appendWideBytes(append(b, code|wideLength), v)
}

func appendWideBytes[T ~string | ~[]byte](b []byte, v T) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(v))), v...)
}

// wideCode returns the format code that can hold every value of this one's type.
func wideCode(value any) byte {
	switch v := value.(type) {
	case nil:
		return codeNull
	case bool:
		return codeBool
	case uint8:
		return codeUbyte
	case uint16:
		return codeUshort
	case uint32:
		return codeUint
	case uint64:
		return codeUlong
	case int8:
		return codeByte
	case int16:
		return codeShort
	case int32:
		return codeInt
	case int64:
		return codeLong
	case float32:
		return codeFloat
	case float64:
		return codeDouble
	case Decimal:
		return codeDecimal32 + byte(len(v)/8)<<4
	case Char:
		return codeChar
	case time.Time:
		return codeTimestamp
	case UUID:
		return codeUUID
	case []byte:
		return codeBinary32
	case string:
		return codeString32
	case Symbol:
		return codeSymbol32
	case []any:
		return codeList32
	case Map:
		return codeMap32
	case Array:
		return codeArray32
	default:
		panic(fmt.Sprintf("codec: a %T is no AMQP value", value))
	}
}

// appendWide adds what follows a value's wideCode.
func appendWide(b []byte, value any) []byte {
	order := binary.BigEndian
	switch v := value.(type) {
	case bool:
		if v {
			return append(b, 1)
		}
		return append(b, 0)
	case uint8:
		return append(b, v)
	case uint16:
		return order.AppendUint16(b, v)
	case uint32:
		return order.AppendUint32(b, v)
	case uint64:
		return order.AppendUint64(b, v)
	case int8:
		return append(b, byte(v))
	case int16:
		return order.AppendUint16(b, uint16(v))
	case int32:
		return order.AppendUint32(b, uint32(v))
	case int64:
		return order.AppendUint64(b, uint64(v))
	case float32:
		return order.AppendUint32(b, math.Float32bits(v))
	case float64:
		return order.AppendUint64(b, math.Float64bits(v))
	case Decimal:
		return append(b, v...)
	case Char:
		return order.AppendUint32(b, uint32(v))
	case time.Time:
		return order.AppendUint64(b, uint64(v.UnixMilli()))
	case UUID:
		return append(b, v[:]...)
	case []byte:
		return appendWideBytes(b, v)
	case string:
		return appendWideBytes(b, v)
	case Symbol:
		return appendWideBytes(b, v)
	case []any:
		return appendCompound(b, len(v), v, Append)
	case Map:
		return appendMap(b, v)
	case Array:
		return appendArray(b, v)
	default:
		return b
	}
}

// appendCompound adds a size, a count and the items.
func appendCompound[T any](b []byte, count int, items []T, appendItem func([]byte, T) []byte) []byte {
	start := len(b)
	b = binary.BigEndian.AppendUint64(b, uint64(count))
	for _, item := range items {
		b = appendItem(b, item)
	}
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
}

func appendMap(b []byte, m Map) []byte {
	return appendCompound(b, 2*len(m), m, func(b []byte, e Entry) []byte { return Append(Append(b, e.Key), e.Value) })
}

func appendArray(b []byte, a Array) []byte {
	return appendCompound(b, len(a.Items), []Array{a}, func(b []byte, a Array) []byte {
		if a.Descriptor != nil {
			b = Append(append(b, codeDescribed), a.Descriptor)
		}
		b = append(b, a.code)
		for _, item := range a.Items {
			b = appendWide(b, item)
		}
		return b
	})
}
