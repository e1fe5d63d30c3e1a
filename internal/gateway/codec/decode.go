package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

var (
	errShort   = errors.New("a value is cut short")
	errTooDeep = fmt.Errorf("values nest more than %d deep", MaxDepth)
	errTooMany = fmt.Errorf("there are more values than bytes, or over %d in a message or %d in a frame: send the data as binary", MaxValues, MaxFrameValues)
)

// Decode reads the one value that data holds.
func Decode(data []byte) (any, error) {
	d := newDecoder(data, MaxValues)
	value := d.value()
	if len(d.data) > 0 {
		d.fail(fmt.Errorf("%d bytes follow the value", len(d.data)))
	}
	return value, d.err
}

// decoder reads values off the front of data. After its first error it has no data, and what it returns means nothing.
type decoder struct {
	data  []byte
	depth int
	// budget is how many more values may be read.
	budget int
	err    error
}

func newDecoder(data []byte, maxValues int) decoder {
	// An array's items may take no bytes at all, so a few bytes could otherwise ask for a million values.
	const spare = 256
	return decoder{data: data, budget: min(len(data)+spare, maxValues)}
}

func (d *decoder) fail(err error) {
	if d.data = nil; d.err == nil {
		d.err = err
	}
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.data)) {
		d.fail(errShort)
		return nil
	}
	taken := d.data[:n:n]
	d.data = d.data[n:]
	return taken
}

// number reads an unsigned integer of 1, 2, 4 or 8 bytes.
func (d *decoder) number(width uint64) uint64 {
	switch b := d.take(width); len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.BigEndian.Uint16(b))
	case 4:
		return uint64(binary.BigEndian.Uint32(b))
	case 8:
		return binary.BigEndian.Uint64(b)
	default:
		return 0
	}
}

// length reads a size or a count, which is as wide as code says.
func (d *decoder) length(code byte) uint64 {
	if code&wideLength != 0 {
		return d.number(4)
	}
	return d.number(1)
}

// spend takes n values from the budget, before room is made for them.
func (d *decoder) spend(n uint64) bool {
	if n > uint64(d.budget) {
		d.fail(errTooMany)
		return false
	}
	d.budget -= int(n)
	return d.err == nil
}

// enter goes one level down, if that is allowed. The caller comes back up in either case.
func (d *decoder) enter() bool {
	if d.depth++; d.depth > MaxDepth {
		d.fail(errTooDeep)
	}
	return d.err == nil
}

func (d *decoder) value() any {
	code := byte(d.number(1))
	if code != codeDescribed {
		return d.valueAs(code)
	}
	var described Described
	if d.enter() && d.spend(2) {
		described.Descriptor = d.value()
		described.Value = d.value()
	}
	d.depth--
	return described
}

// valueAs reads a value whose format code has been read.
func (d *decoder) valueAs(code byte) any {
	switch code {
	case codeNull:
		return nil
	case codeTrue, codeFalse:
		return code == codeTrue
	case codeBool:
		return d.number(1) != 0
	case codeUbyte:
		return uint8(d.number(1))
	case codeUshort:
		return uint16(d.number(2))
	case codeUint0:
		return uint32(0)
	case codeSmallUint:
		return uint32(d.number(1))
	case codeUint:
		return uint32(d.number(4))
	case codeUlong0:
		return uint64(0)
	case codeSmallUlong:
		return d.number(1)
	case codeUlong:
		return d.number(8)
	case codeByte:
		return int8(d.number(1))
	case codeShort:
		return int16(d.number(2))
	case codeSmallInt:
		return int32(int8(d.number(1)))
	case codeInt:
		return int32(d.number(4))
	case codeSmallLong:
		return int64(int8(d.number(1)))
	case codeLong:
		return int64(d.number(8))
	case codeFloat:
		return math.Float32frombits(uint32(d.number(4)))
	case codeDouble:
		return math.Float64frombits(d.number(8))
	case codeDecimal32:
		return Decimal(d.take(4))
	case codeDecimal64:
		return Decimal(d.take(8))
	case codeDecimal128:
		return Decimal(d.take(16))
	case codeChar:
		return Char(d.number(4))
	case codeTimestamp:
		return time.UnixMilli(int64(d.number(8))).UTC()
	case codeUUID:
		var id UUID
		copy(id[:], d.take(16))
		return id
	case codeBinary8, codeBinary32:
		return d.take(d.length(code))
	case codeString8, codeString32:
		return string(d.take(d.length(code)))
	case codeSymbol8, codeSymbol32:
		return Symbol(d.take(d.length(code)))
	case codeList0:
		return []any{}
	case codeList8, codeList32, codeMap8, codeMap32, codeArray8, codeArray32:
		return d.compound(code)
	default:
		d.fail(fmt.Errorf("0x%02x is no format code", code))
		return nil
	}
}

// compound reads a list, map or array from within the bytes that its size gives it.
func (d *decoder) compound(code byte) (value any) {
	content := d.take(d.length(code))
	rest := d.data
	d.data = content
	if count := d.length(code); d.enter() && d.spend(count) {
		switch code | wideLength {
		case codeList32:
			value = d.list(int(count))
		case codeMap32:
			value = d.entries(int(count))
		default:
			value = d.array(int(count))
		}
	}
	if d.depth--; d.err == nil {
		d.data = rest
	}
	return value
}

func (d *decoder) list(count int) []any {
	list := make([]any, count)
	for i := 0; i < count && d.err == nil; i++ {
		list[i] = d.value()
	}
	return list
}

func (d *decoder) entries(count int) Map {
	if count%2 != 0 {
		d.fail(errors.New("a map has a key without a value"))
	}
	m := make(Map, count/2)
	for i := 0; i < len(m) && d.err == nil; i++ {
		m[i].Key = d.value()
		m[i].Value = d.value()
	}
	return m
}

func (d *decoder) array(count int) Array {
	a := Array{Items: make([]any, count), code: codeNull}
	if count == 0 && len(d.data) == 0 {
		return a // Some clients leave out an empty array's type.
	}
	code := byte(d.number(1))
	if code == codeDescribed {
		a.Descriptor = d.value()
		code = byte(d.number(1))
	}
	if a.code = widen(code); a.code == codeDescribed {
		d.fail(fmt.Errorf("0x%02x is no format code for an array's items", code))
	}
	for i := 0; i < count && d.err == nil; i++ {
		a.Items[i] = d.valueAs(code)
	}
	return a
}

// widen returns the code that can hold every value of code's type, or codeDescribed if there is no such type.
func widen(code byte) byte {
	var zeros [24]byte
	if code >= codeList8 { // Give it the size of its count.
		zeros[0] = 1
		if code&wideLength != 0 {
			zeros[0], zeros[3] = 0, 4
		}
	}
	d := newDecoder(zeros[:], 0)
	if sample := d.valueAs(code); d.err == nil {
		return wideCode(sample)
	}
	return codeDescribed
}
