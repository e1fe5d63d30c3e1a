package typed

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"
)

type tagged struct {
	Type  string `json:"type"`
	Value any    `json:"value"`
}

// MarshalJSON writes m with its names in order. It refuses what it could not
// read back: a value of another type, or a name that is not valid UTF-8.
func (m Map) MarshalJSON() ([]byte, error) {
	if m == nil {
		return []byte("null"), nil
	}
	plain, err := encodeMap(m, 0)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // The caller's encoder decides.
	if err := encoder.Encode(plain); err != nil {
		return nil, err
	}
	return bytes.TrimSpace(out.Bytes()), nil
}

func encodeMap(m map[string]any, depth int) (map[string]any, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	out := make(map[string]any, len(m))
	for name, v := range m {
		if !utf8.ValidString(name) {
			return nil, fmt.Errorf("the property name %q is not valid UTF-8", name)
		}
		var err error
		if out[name], err = encode(v, depth); err != nil {
			return nil, fmt.Errorf("property %q: %w", name, err)
		}
	}
	return out, nil
}

func encodeList(list []any, depth int) ([]any, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	out := make([]any, len(list))
	for i, v := range list {
		var err error
		if out[i], err = encode(v, depth); err != nil {
			return nil, fmt.Errorf("item %d: %w", i, err)
		}
	}
	return out, nil
}

func encode(v any, depth int) (any, error) {
	switch v := Indirect(v).(type) {
	case nil, bool, int, int64:
		return v, nil
	case string:
		if utf8.ValidString(v) {
			return v, nil
		}
		return tagged{typeRawString, []byte(v)}, nil
	case int8:
		return tagged{typeInt8, v}, nil
	case int16:
		return tagged{typeInt16, v}, nil
	case int32:
		return tagged{typeInt32, v}, nil
	case uint8:
		return tagged{typeUint8, v}, nil
	case uint16:
		return tagged{typeUint16, v}, nil
	case uint32:
		return tagged{typeUint32, v}, nil
	case uint, uint64:
		return tagged{typeUint64, v}, nil
	case float32:
		return tagged{typeFloat32, encodeFloat(v)}, nil
	case float64:
		if v == math.Trunc(v) || math.IsNaN(v) {
			return tagged{typeFloat64, encodeFloat(v)}, nil
		}
		return v, nil
	case []byte:
		return tagged{typeBytes, base64.StdEncoding.EncodeToString(v)}, nil
	case time.Time:
		return tagged{typeTime, encodeTime(v.UTC())}, nil
	case time.Duration:
		return tagged{typeDuration, v.String()}, nil
	case [16]byte:
		return tagged{typeUUID, uuid.UUID(v).String()}, nil
	case uuid.UUID:
		return tagged{typeUUID, v.String()}, nil
	case amqp.UUID:
		return tagged{typeAMQPUUID, v.String()}, nil
	case amqp.Symbol:
		if !utf8.ValidString(string(v)) {
			return nil, fmt.Errorf("the symbol %.40q is not valid UTF-8", v)
		}
		return tagged{typeSymbol, v}, nil
	case Decimal:
		return tagged{typeDecimal, v.String()}, nil
	case map[any]any:
		return encodePairs(v, depth+1)
	case amqp.Annotations:
		return encodePairs(v, depth+1)
	case map[amqp.Symbol]any:
		return encodePairs(v, depth+1)
	case Map:
		return encode(map[string]any(v), depth)
	case map[string]any:
		m, err := encodeMap(v, depth+1)
		return tagged{typeMap, m}, err
	case []any:
		list, err := encodeList(v, depth+1)
		return tagged{typeList, list}, err
	default:
		return encodeArray(v, depth+1)
	}
}

// encodePairs orders the keys, so that equal maps have equal texts.
func encodePairs[K comparable](m map[K]any, depth int) (any, error) {
	keys := slices.SortedFunc(maps.Keys(m), func(a, b K) int { return strings.Compare(fmt.Sprintf("%T %[1]v", a), fmt.Sprintf("%T %[1]v", b)) })
	pairs := make([]any, 0, 2*len(m))
	for _, key := range keys {
		if !isKey(Indirect(key)) {
			return nil, fmt.Errorf("a %T cannot be the key of a map: use a string or a number", key)
		}
		pairs = append(pairs, key, m[key])
	}
	list, err := encodeList(pairs, depth)
	return tagged{typePairs, list}, err
}

func isKey(v any) bool { return v == nil || reflect.TypeOf(v).Comparable() }

func encodeArray(v any, depth int) (any, error) {
	for kind, arrayType := range arrayTypes {
		if array := reflect.ValueOf(v); array.Type() == arrayType {
			items := make([]any, array.Len())
			for i := range items {
				items[i] = array.Index(i).Interface()
			}
			list, err := encodeList(items, depth)
			return tagged{kind, list}, err
		}
	}
	return nil, fmt.Errorf("a value of type %T cannot be stored: use a string, number, bool, []byte, time, duration or UUID", v)
}

func encodeFloat[F float32 | float64](v F) any {
	if f := float64(v); math.IsNaN(f) || math.IsInf(f, 0) {
		return strconv.FormatFloat(f, 'g', -1, 64)
	}
	return v
}

func encodeTime(t time.Time) string {
	if year := t.Year(); year < 0 || year > 9999 {
		return fmt.Sprintf(farTime, t.Unix(), t.Nanosecond())
	}
	return t.Format(time.RFC3339Nano)
}
