package codec

import (
	"fmt"
	"math"
	"time"
)

// Composite is a pointer to one of this package's structs that travel as a described list. [Append] takes one as a value.
type Composite interface {
	// layout returns the descriptor, and pointers to the fields in their order.
	layout() (descriptor uint64, fields []any)
}

// kind is what the standard says of a descriptor.
type kind struct {
	name Symbol
	// zero returns the composite with the defaults of its fields. It is nil for a section that is no list.
	zero func() Composite
}

// kinds has the descriptors by their numbers.
var kinds = [...]kind{
	0x10: {"amqp:open:list", func() Composite { return &Open{MaxFrameSize: math.MaxUint32, ChannelMax: math.MaxUint16} }},
	0x11: {"amqp:begin:list", func() Composite { return &Begin{HandleMax: math.MaxUint32} }},
	0x12: {"amqp:attach:list", func() Composite { return &Attach{SenderSettleMode: SendMixed} }},
	0x13: {"amqp:flow:list", zero[Flow]},
	0x14: {"amqp:transfer:list", zero[Transfer]},
	0x15: {"amqp:disposition:list", zero[Disposition]},
	0x16: {"amqp:detach:list", zero[Detach]},
	0x17: {"amqp:end:list", zero[End]},
	0x18: {"amqp:close:list", zero[Close]},
	0x1d: {"amqp:error:list", zero[Error]},
	0x23: {"amqp:received:list", zero[Received]},
	0x24: {"amqp:accepted:list", zero[Accepted]},
	0x25: {"amqp:rejected:list", zero[Rejected]},
	0x26: {"amqp:released:list", zero[Released]},
	0x27: {"amqp:modified:list", zero[Modified]},
	0x28: {"amqp:source:list", zero[Source]},
	0x29: {"amqp:target:list", zero[Target]},
	0x30: {"amqp:coordinator:list", zero[Coordinator]},
	0x31: {"amqp:declare:list", zero[Declare]},
	0x32: {"amqp:discharge:list", zero[Discharge]},
	0x33: {"amqp:declared:list", zero[Declared]},
	0x34: {"amqp:transactional-state:list", zero[TransactionalState]},
	0x40: {"amqp:sasl-mechanisms:list", zero[SASLMechanisms]},
	0x41: {"amqp:sasl-init:list", zero[SASLInit]},
	0x44: {"amqp:sasl-outcome:list", zero[SASLOutcome]},

	sectionHeader:                {"amqp:header:list", zero[Header]},
	sectionDeliveryAnnotations:   {name: "amqp:delivery-annotations:map"},
	sectionMessageAnnotations:    {name: "amqp:message-annotations:map"},
	sectionProperties:            {"amqp:properties:list", zero[Properties]},
	sectionApplicationProperties: {name: "amqp:application-properties:map"},
	sectionData:                  {name: "amqp:data:binary"},
	sectionSequence:              {name: "amqp:amqp-sequence:list"},
	sectionValue:                 {name: "amqp:amqp-value:*"},
	sectionFooter:                {name: "amqp:footer:map"},
}

func zero[T any, P interface {
	*T
	Composite
}]() Composite {
	return P(new(T))
}

// numberOf returns a descriptor's place in kinds, or 0, which has none.
func numberOf(descriptor any) uint64 {
	switch d := descriptor.(type) {
	case uint64:
		if d < uint64(len(kinds)) {
			return d
		}
	case Symbol:
		for number, k := range kinds {
			if k.name == d {
				return uint64(number)
			}
		}
	}
	return 0
}

// CompositeOf reads a decoded value as the composite that its descriptor names.
func CompositeOf(value any) (Composite, error) {
	described, _ := value.(Described)
	k := kinds[numberOf(described.Descriptor)]
	items, isList := described.Value.([]any)
	if k.zero == nil || !isList {
		return nil, fmt.Errorf("a %T with the descriptor %.40s is no composite of AMQP 1.0", value, fmt.Sprint(described.Descriptor))
	}
	c := k.zero()
	_, fields := c.layout()
	for i, item := range items[:min(len(items), len(fields))] {
		if item != nil && !setField(fields[i], item) {
			return nil, fmt.Errorf("field %d of %s cannot be this %T", i, k.name, item)
		}
	}
	return c, nil
}

// setField stores a value that is not null, and reports whether it suits the field.
func setField(field, value any) (ok bool) {
	switch f := field.(type) {
	case *any:
		*f, ok = value, true
	case *bool:
		*f, ok = value.(bool)
	case *uint8:
		ok = setUnsigned(f, value)
	case *uint16:
		ok = setUnsigned(f, value)
	case *uint32:
		ok = setUnsigned(f, value)
	case *uint64:
		if *f, ok = value.(uint64); !ok {
			ok = setUnsigned(f, value)
		}
	case *string:
		*f, ok = Text(value)
	case *Symbol:
		ok = setField((*string)(f), value)
	case *[]byte:
		if *f, ok = value.([]byte); !ok {
			var text string
			text, ok = Text(value)
			*f = []byte(text)
		}
	case *time.Time:
		*f, ok = value.(time.Time)
	case *Map:
		*f, ok = value.(Map)
	case **uint8:
		ok = setOptional(f, value)
	case **uint16:
		ok = setOptional(f, value)
	case **uint32:
		ok = setOptional(f, value)
	case **string:
		ok = setOptional(f, value)
	case **Symbol:
		ok = setOptional(f, value)
	case **time.Time:
		ok = setOptional(f, value)
	case *Composite:
		ok = setComposite(f, value)
	case **Error:
		ok = setComposite(f, value)
	case **Source:
		ok = setComposite(f, value)
	}
	return ok
}

func setUnsigned[T uint8 | uint16 | uint32 | uint64](field *T, value any) bool {
	n, ok := Integer(value)
	*field = T(n)
	return ok && n >= 0 && int64(*field) == n
}

func setOptional[T any](field **T, value any) bool {
	*field = new(T)
	return setField(*field, value)
}

func setComposite[T Composite](field *T, value any) (ok bool) {
	c, _ := CompositeOf(value)
	*field, ok = c.(T)
	return ok
}

// appendComposite writes every field, trailing nulls too, since Python's client reads them by position.
func appendComposite(b []byte, c Composite) []byte {
	descriptor, fields := c.layout()
	return appendCompound(append(appendDescriptor(b, descriptor), codeList32), len(fields), fields, appendField)
}

func appendDescriptor(b []byte, descriptor uint64) []byte {
	return appendUlong(append(b, codeDescribed), descriptor)
}

// appendField writes null for a nil pointer, slice or map, and for an empty string or symbol.
func appendField(b []byte, field any) []byte {
	switch f := field.(type) {
	case *any:
		return Append(b, *f)
	case *bool:
		return appendBool(b, *f)
	case *uint8:
		return append(b, codeUbyte, *f)
	case *uint16:
		return Append(b, *f)
	case *uint32:
		return appendUint(b, *f)
	case *uint64:
		return appendUlong(b, *f)
	case *string:
		if *f != "" {
			return appendBytes(b, codeString8, *f)
		}
	case *Symbol:
		if *f != "" {
			return appendBytes(b, codeSymbol8, *f)
		}
	case *[]byte:
		if *f != nil {
			return appendBytes(b, codeBinary8, *f)
		}
	case *Map:
		if *f != nil {
			return appendMap(append(b, codeMap32), *f)
		}
	case **uint8:
		return appendOptional(b, *f)
	case **uint16:
		return appendOptional(b, *f)
	case **uint32:
		if *f != nil {
			return appendUint(b, **f)
		}
	case **string:
		return appendOptional(b, *f)
	case **Symbol:
		return appendOptional(b, *f)
	case **time.Time:
		return appendOptional(b, *f)
	case *Composite:
		if *f != nil {
			return appendComposite(b, *f)
		}
	case **Error:
		if *f != nil {
			return appendComposite(b, *f)
		}
	case **Source:
		if *f != nil {
			return appendComposite(b, *f)
		}
	}
	return append(b, codeNull)
}

func appendOptional[T any](b []byte, value *T) []byte {
	if value == nil {
		return append(b, codeNull)
	}
	return Append(b, *value)
}
