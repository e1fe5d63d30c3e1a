package typed

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"
)

// UnmarshalJSON replaces m with the table in data. On an error m is unchanged.
func (m *Map) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var plain any
	if err := decoder.Decode(&plain); err != nil {
		return err
	}
	if plain == nil {
		*m = nil
		return nil
	}
	table, err := decodeMap(plain, 0)
	if err != nil {
		return err
	}
	*m = table
	return nil
}

func decodeMap(plain any, depth int) (map[string]any, error) {
	m, ok := plain.(map[string]any)
	switch {
	case !ok:
		return nil, errors.New("a table of properties must be a JSON object")
	case depth > MaxDepth:
		return nil, errTooDeep
	}
	for name, v := range m {
		var err error
		if m[name], err = decode(v, depth); err != nil {
			return nil, fmt.Errorf("property %q: %w", name, err)
		}
	}
	return m, nil
}

func decodeList(plain any, depth int) ([]any, error) {
	list, ok := plain.([]any)
	switch {
	case !ok:
		return nil, errors.New("a list must be a JSON array")
	case depth > MaxDepth:
		return nil, errTooDeep
	}
	for i, v := range list {
		var err error
		if list[i], err = decode(v, depth); err != nil {
			return nil, fmt.Errorf("item %d: %w", i, err)
		}
	}
	return list, nil
}

func decode(plain any, depth int) (any, error) {
	switch v := plain.(type) {
	case json.Number:
		if strings.ContainsAny(v.String(), ".eE") {
			return decodeScalar(typeFloat64, v.String())
		}
		return decodeScalar(typeInt64, v.String())
	case []any:
		return nil, errors.New(`write an array as {"type": "list", "value": [...]}`)
	case map[string]any:
		return decodeTagged(v, depth)
	}
	return plain, nil
}

func decodeTagged(object map[string]any, depth int) (any, error) {
	kind, hasType := object["type"].(string)
	value, hasValue := object["value"]
	switch {
	case !hasType || !hasValue || len(object) != 2:
		return nil, errors.New(`an object must have just "type" and "value", as in {"type": "map", "value": {...}}`)
	case kind == typeMap:
		return decodeMap(value, depth+1)
	case kind == typeList:
		return decodeList(value, depth+1)
	case kind == typePairs:
		return decodePairs(value, depth+1)
	case arrayTypes[kind] != nil:
		return decodeArray(kind, value, depth+1)
	}
	switch value := value.(type) {
	case string:
		return decodeScalar(kind, value)
	case json.Number:
		return decodeScalar(kind, value.String())
	}
	return nil, fmt.Errorf("the value of a %.40q must be a string or a number", kind)
}

func decodePairs(plain any, depth int) (any, error) {
	list, err := decodeList(plain, depth)
	if err != nil {
		return nil, err
	}
	m := make(map[any]any, len(list)/2)
	for pair := range slices.Chunk(list, 2) {
		if len(pair) < 2 || !isKey(pair[0]) {
			return nil, errors.New("pairs must have a key and a value in turn, and no bytes, list or map for a key")
		}
		m[pair[0]] = pair[1]
	}
	return m, nil
}

func decodeArray(kind string, plain any, depth int) (any, error) {
	list, err := decodeList(plain, depth)
	if err != nil {
		return nil, err
	}
	array := reflect.MakeSlice(arrayTypes[kind], len(list), len(list))
	for i, item := range list {
		if reflect.TypeOf(item) != array.Type().Elem() {
			return nil, fmt.Errorf("item %d of a %s is a %T", i, kind, item)
		}
		array.Index(i).Set(reflect.ValueOf(item))
	}
	return array.Interface(), nil
}

func decodeScalar(kind, text string) (any, error) {
	parse, ok := scalars[kind]
	if !ok {
		return nil, fmt.Errorf("unknown type %.40q: use int8 to uint64, float32, float64, bytes, rawstring, time, duration, uuid, symbol, decimal, map or list", kind)
	}
	v, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%.40q is not a valid %s", text, kind)
	}
	return v, nil
}

var scalars = map[string]func(string) (any, error){
	typeInt8:     signed[int8](8),
	typeInt16:    signed[int16](16),
	typeInt32:    signed[int32](32),
	typeInt64:    signed[int64](64),
	typeUint8:    unsigned[uint8](8),
	typeUint16:   unsigned[uint16](16),
	typeUint32:   unsigned[uint32](32),
	typeUint64:   unsigned[uint64](64),
	typeFloat32:  float[float32](32),
	typeFloat64:  float[float64](64),
	typeTime:     decodeTime,
	typeDuration: func(s string) (any, error) { return time.ParseDuration(s) },
	typeBytes:    func(s string) (any, error) { return base64.StdEncoding.DecodeString(s) },
	typeRawString: func(s string) (any, error) {
		b, err := base64.StdEncoding.DecodeString(s)
		return string(b), err
	},
	typeDecimal: parseDecimal,
	typeSymbol:  func(s string) (any, error) { return amqp.Symbol(s), nil },
	typeAMQPUUID: func(s string) (any, error) {
		id, err := uuid.Parse(s)
		return amqp.UUID(id), err
	},
	typeUUID: func(s string) (any, error) {
		id, err := uuid.Parse(s)
		return [16]byte(id), err
	},
}

func signed[T int8 | int16 | int32 | int64](bits int) func(string) (any, error) {
	return func(s string) (any, error) {
		n, err := strconv.ParseInt(s, 10, bits)
		return T(n), err
	}
}

func unsigned[T uint8 | uint16 | uint32 | uint64](bits int) func(string) (any, error) {
	return func(s string) (any, error) {
		n, err := strconv.ParseUint(s, 10, bits)
		return T(n), err
	}
}

func float[T float32 | float64](bits int) func(string) (any, error) {
	return func(s string) (any, error) {
		f, err := strconv.ParseFloat(s, bits)
		return T(f), err
	}
}

func decodeTime(s string) (any, error) {
	var seconds, nanos int64
	if _, err := fmt.Sscanf(s, farTime, &seconds, &nanos); err == nil && s == fmt.Sprintf(farTime, seconds, nanos) {
		return time.Unix(seconds, nanos).UTC(), nil
	}
	t, err := time.Parse(time.RFC3339Nano, s)
	return t.UTC(), err
}
