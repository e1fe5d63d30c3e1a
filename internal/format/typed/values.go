package typed

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
)

// Decimal is AMQP 0-9-1's decimal: Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// Float returns the number that users see for d.
func (d Decimal) Float() float64 { return float64(d.Value) / math.Pow10(int(d.Scale)) }

// String gives the value and the scale as they are, such as "150e-2".
func (d Decimal) String() string { return fmt.Sprintf("%de-%d", d.Value, d.Scale) }

func parseDecimal(text string) (any, error) {
	digits, exponent, _ := strings.Cut(text, "e-")
	value, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		return nil, err
	}
	scale, err := strconv.ParseUint(exponent, 10, 8)
	return Decimal{uint8(scale), int32(value)}, err
}

// arrayTypes has the slices that AMQP 1.0 sends as arrays, by their "type".
var arrayTypes = map[string]reflect.Type{
	"[]bool":         reflect.TypeFor[[]bool](),
	"[]int8":         reflect.TypeFor[[]int8](),
	"[]int16":        reflect.TypeFor[[]int16](),
	"[]int32":        reflect.TypeFor[[]int32](),
	"[]int64":        reflect.TypeFor[[]int64](),
	"[]uint16":       reflect.TypeFor[[]uint16](),
	"[]uint32":       reflect.TypeFor[[]uint32](),
	"[]uint64":       reflect.TypeFor[[]uint64](),
	"[]float32":      reflect.TypeFor[[]float32](),
	"[]float64":      reflect.TypeFor[[]float64](),
	"[]string":       reflect.TypeFor[[]string](),
	"[]symbol":       reflect.TypeFor[[]amqp.Symbol](),
	"[]bytes":        reflect.TypeFor[[][]byte](),
	"[]time":         reflect.TypeFor[[]time.Time](),
	"[]amqp-uuid":    reflect.TypeFor[[]amqp.UUID](),
	"[]" + typePairs: reflect.TypeFor[[]map[any]any](),
}

// Indirect returns what the Azure SDK sends for a value: the target of a pointer, and nil for a nil pointer or an [amqp.Null].
func Indirect(value any) any {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return nil
		}
		if v.Elem().Kind() != reflect.Pointer && v.Elem().Kind() != reflect.Interface { // Those could lead in a circle.
			value = v.Elem().Interface()
		}
	}
	if _, isNull := value.(amqp.Null); isNull {
		return nil
	}
	return value
}

// AsReceived returns what the Azure SDK makes of a value that it reads: a string of a symbol, and a
// map[string]any of a map that has only text for keys. It changes maps and lists in place.
func AsReceived(value any) any {
	switch v := value.(type) {
	case amqp.Symbol:
		return string(v)
	case []any:
		for i := range v {
			v[i] = AsReceived(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = AsReceived(v[name])
		}
	case map[any]any:
		byKey, byName := make(map[any]any, len(v)), make(map[string]any, len(v))
		for key, item := range v {
			key, item = AsReceived(key), AsReceived(item)
			byKey[key] = item
			if name, ok := key.(string); ok {
				byName[name] = item
			}
		}
		if len(byName) == len(byKey) {
			return byName
		}
		return byKey
	}
	return value
}
