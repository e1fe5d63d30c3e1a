package bus

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/gateway/codec"
)

// .NET and Java describe a long with these, and count it in ticks from the year 1.
const (
	timeSpan       codec.Symbol = "com.microsoft:timespan"
	dateTimeOffset codec.Symbol = "com.microsoft:datetime-offset"

	tick           = 100 * time.Nanosecond
	ticksPerSecond = int64(time.Second / tick)
	ticksTo1970    = 621_355_968_000_000_000
)

func ticksOf(t time.Time) int64 { return ticksTo1970 + t.UnixNano()/int64(tick) }

// toGo gives an AMQP value the nearest type that the library stores, and that rules can read.
func toGo(value any) any {
	switch v := value.(type) {
	case codec.Symbol:
		return amqp.Symbol(v)
	case codec.UUID:
		return amqp.UUID(v)
	case codec.Char:
		return string(rune(v))
	case codec.Decimal:
		return []byte(v)
	case codec.Described:
		return describedToGo(v)
	case []any:
		return convertAll(v, toGo)
	case codec.Array:
		return arrayToGo(v)
	case codec.Map:
		return mapToGo(v)
	default:
		return value
	}
}

func describedToGo(v codec.Described) any {
	descriptor, _ := v.Descriptor.(codec.Symbol)
	switch ticks, isLong := v.Value.(int64); {
	case isLong && descriptor == timeSpan:
		const most = int64(math.MaxInt64 / tick)
		return time.Duration(min(max(ticks, -most), most)) * tick
	case isLong && descriptor == dateTimeOffset:
		return time.Unix(ticks/ticksPerSecond-ticksTo1970/ticksPerSecond, ticks%ticksPerSecond*int64(tick)).Truncate(time.Millisecond).UTC()
	default:
		return toGo(v.Value)
	}
}

// arrayToGo gives a slice of the items' type if they are scalars, and else a list.
func arrayToGo(a codec.Array) any {
	items := convertAll(a.Items, toGo)
	if len(items) == 0 {
		return items
	}
	switch a.Items[0].(type) {
	case nil, []any, codec.Map, codec.Array:
		return items
	}
	slice := reflect.MakeSlice(reflect.SliceOf(reflect.TypeOf(items[0])), len(items), len(items))
	for i, item := range items {
		slice.Index(i).Set(reflect.ValueOf(item))
	}
	return slice.Interface()
}

// mapToGo leaves out the keys that no Go map can have.
func mapToGo(m codec.Map) any {
	if !slices.ContainsFunc(m, func(e codec.Entry) bool { _, isString := e.Key.(string); return !isString }) {
		byName := make(map[string]any, len(m))
		for _, e := range m {
			byName[e.Key.(string)] = toGo(e.Value)
		}
		return byName
	}
	byKey := make(map[any]any, len(m))
	for _, e := range m {
		if key := toGo(e.Key); key == nil || reflect.TypeOf(key).Comparable() {
			byKey[key] = toGo(e.Value)
		}
	}
	return byKey
}

// fromGo gives a stored value its AMQP type. It puts a map's keys in order.
func fromGo(value any) any {
	switch v := value.(type) {
	case nil, bool, string, []byte, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64, time.Time, codec.UUID:
		return value
	case int:
		return int64(v)
	case amqp.Symbol:
		return codec.Symbol(v)
	case amqp.UUID:
		return codec.UUID(v)
	case typed.Decimal:
		return v.Float()
	case time.Duration:
		return codec.Described{Descriptor: timeSpan, Value: int64(v / tick)}
	case []any:
		return convertAll(v, fromGo)
	case map[string]any:
		return mapFromGo(v)
	case map[any]any:
		return mapFromGo(v)
	}
	slice := reflect.ValueOf(value)
	if slice.Kind() != reflect.Slice {
		return fmt.Sprint(value)
	}
	items := make([]any, slice.Len())
	for i := range items {
		items[i] = fromGo(slice.Index(i).Interface())
	}
	return codec.NewArray(fromGo(reflect.Zero(slice.Type().Elem()).Interface()), items)
}

func mapFromGo[K comparable](m map[K]any) codec.Map {
	entries := make(codec.Map, 0, len(m))
	for key, value := range m {
		entries = append(entries, codec.Entry{Key: fromGo(key), Value: fromGo(value)})
	}
	slices.SortFunc(entries, func(a, b codec.Entry) int {
		var first, second [64]byte
		return bytes.Compare(codec.Append(first[:0], a.Key), codec.Append(second[:0], b.Key))
	})
	return entries
}

// survives reports whether a value comes back the same from the Go value that toGo has made of it.
func survives(value, stored any) bool {
	switch value.(type) {
	case codec.Char, codec.Decimal, codec.Described, []any, codec.Array, codec.Map:
		return isSame(value, fromGo(stored))
	default:
		return true
	}
}

func isSame(a, b any) bool { return bytes.Equal(codec.Append(nil, a), codec.Append(nil, b)) }

func convertAll[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
