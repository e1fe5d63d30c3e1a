package typed

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"
	"pgregory.net/rapid"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// exact prints v with its type, and tells apart what == does not: NaN and -0.
func exact(v any) string { return fmt.Sprintf("%T %#v", v, v) }

// The texts here are the stored format. Add to them; never change one.
func TestGolden(t *testing.T) {
	id := uuid.MustParse("6ba7b810-9dad-11d1-80b4-00c04fd430c8")
	noon := time.Date(2026, 3, 1, 12, 0, 0, 5, time.UTC)
	for _, c := range []struct {
		value any
		text  string
		back  any // if not value
	}{
		{value: nil, text: `null`},
		{value: true, text: `true`},
		{value: "größe", text: `"größe"`},
		{value: int64(math.MinInt64), text: `-9223372036854775808`},
		{value: 7, text: `7`, back: int64(7)},
		{value: 1.5, text: `1.5`},
		{value: 1e-9, text: `1e-9`},
		{value: int8(-8), text: `{"type":"int8","value":-8}`},
		{value: int16(16), text: `{"type":"int16","value":16}`},
		{value: int32(32), text: `{"type":"int32","value":32}`},
		{value: uint8(8), text: `{"type":"uint8","value":8}`},
		{value: uint16(16), text: `{"type":"uint16","value":16}`},
		{value: uint32(32), text: `{"type":"uint32","value":32}`},
		{value: uint64(math.MaxUint64), text: `{"type":"uint64","value":18446744073709551615}`},
		{value: uint(7), text: `{"type":"uint64","value":7}`, back: uint64(7)},
		{value: float32(0.1), text: `{"type":"float32","value":0.1}`},
		{value: float32(math.Inf(-1)), text: `{"type":"float32","value":"-Inf"}`},
		{value: 2.0, text: `{"type":"float64","value":2}`},
		{value: math.Copysign(0, -1), text: `{"type":"float64","value":-0}`},
		{value: math.Inf(1), text: `{"type":"float64","value":"+Inf"}`},
		{value: math.NaN(), text: `{"type":"float64","value":"NaN"}`},
		{value: []byte{0, 255}, text: `{"type":"bytes","value":"AP8="}`},
		{value: []byte(nil), text: `{"type":"bytes","value":""}`, back: []byte{}},
		{value: "\xff", text: `{"type":"rawstring","value":"/w=="}`},
		{value: noon, text: `{"type":"time","value":"2026-03-01T12:00:00.000000005Z"}`},
		{value: noon.In(time.FixedZone("", 3601)), text: `{"type":"time","value":"2026-03-01T12:00:00.000000005Z"}`, back: noon},
		{value: time.Unix(1772366400000, 5).UTC(), text: `{"type":"time","value":"@1772366400000+5"}`},
		{value: time.Unix(-1772366400000, 5).UTC(), text: `{"type":"time","value":"@-1772366400000+5"}`},
		{value: 90 * time.Second, text: `{"type":"duration","value":"1m30s"}`},
		{value: [16]byte(id), text: `{"type":"uuid","value":"` + id.String() + `"}`},
		{value: id, text: `{"type":"uuid","value":"` + id.String() + `"}`, back: [16]byte(id)},
		{value: amqp.UUID(id), text: `{"type":"amqp-uuid","value":"` + id.String() + `"}`},
		{value: amqp.Symbol("s"), text: `{"type":"symbol","value":"s"}`},
		{value: Decimal{Scale: 2, Value: -150}, text: `{"type":"decimal","value":"-150e-2"}`},
		{value: new("s"), text: `"s"`, back: "s"},
		{value: []string{"a"}, text: `{"type":"[]string","value":["a"]}`},
		{value: &[]int8{}, text: `{"type":"[]int8","value":[]}`, back: []int8{}},
		{value: []float64{2}, text: `{"type":"[]float64","value":[{"type":"float64","value":2}]}`},
		{value: map[any]any{int64(2): "b", int64(1): nil}, text: `{"type":"pairs","value":[1,null,2,"b"]}`},
		{value: []any{"a", nil}, text: `{"type":"list","value":["a",null]}`},
		{value: map[string]any{"value": "1", "type": "int8"}, text: `{"type":"map","value":{"type":"int8","value":"1"}}`},
	} {
		want := `{"v":` + c.text + `}`
		if got, err := json.Marshal(Map{"v": c.value}); string(got) != want || err != nil {
			t.Errorf("%s is written %s, %v; want %s", exact(c.value), got, err, want)
		}
		if c.back == nil {
			c.back = c.value
		}
		var m Map
		if err := json.Unmarshal([]byte(want), &m); exact(m["v"]) != exact(c.back) || err != nil {
			t.Errorf("%s is read as %s, %v; want %s", c.text, exact(m["v"]), err, exact(c.back))
		}
	}
}

func TestUnmarshalReplaces(t *testing.T) {
	m := Map{"old": true}
	if err := json.Unmarshal([]byte(`{"a": 2.0, "b": 1E2}`), &m); err != nil || !reflect.DeepEqual(m, Map{"a": 2.0, "b": 100.0}) {
		t.Errorf("got %#v, %v", m, err)
	}
}

func TestUnmarshalRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`[]`:            "JSON object",
		`{"v":[1]}`:     `"type": "list"`,
		`{"v":{"a":1}}`: `"type": "map"`,
		`{"v":{"type":"int8","value":1,"more":1}}`:                       `just "type" and "value"`,
		`{"v":9223372036854775808}`:                                      "not a valid int64",
		`{"v":1e999}`:                                                    "not a valid float64",
		`{"v":{"type":"int8","value":128}}`:                              `property "v": "128" is not a valid int8`,
		`{"v":{"type":"uint8","value":-1}}`:                              "not a valid uint8",
		`{"v":{"type":"int8","value":null}}`:                             "a string or a number",
		`{"v":{"type":"money","value":1}}`:                               `unknown type "money"`,
		`{"v":{"type":"time","value":"@1+2x"}}`:                          "not a valid time",
		`{"v":{"type":"[]string","value":[null]}}`:                       "item 0 of a []string",
		`{"v":{"type":"pairs","value":[1]}}`:                             "a key and a value",
		`{"v":{"type":"pairs","value":[{"type":"bytes","value":""},1]}}`: "no bytes",
		`{"v":{"type":"decimal","value":"1.5"}}`:                         "not a valid decimal",
		`{"v":{"type":"list","value":{}}}`:                               "JSON array",
	} {
		if err := json.Unmarshal([]byte(text), new(Map)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want an error with %q", text, err, want)
		}
	}
}

func TestMarshalRefuses(t *testing.T) {
	cycle := Map{}
	cycle["self"] = cycle
	for want, m := range map[string]Map{"type []int": {"v": []int{}}, "not valid UTF-8": {"\xff": 1}, "nest": cycle} {
		if _, err := json.Marshal(m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestDepthLimitIsTheSameBothWays(t *testing.T) {
	var value any
	text := "null"
	for depth := 1; depth <= MaxDepth+1; depth++ {
		value, text = []any{value}, `{"type":"list","value":[`+text+`]}`
		_, writeErr := json.Marshal(Map{"v": value})
		readErr := json.Unmarshal([]byte(`{"v":`+text+`}`), new(Map))
		if over := depth > MaxDepth; (writeErr != nil) != over || (readErr != nil) != over {
			t.Errorf("depth %d: write: %v; read: %v", depth, writeErr, readErr)
		}
	}
}

func values(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Int64().AsAny(), rapid.Int16().AsAny(), rapid.Uint64().AsAny(), rapid.Float32().AsAny(), rapid.Float64().AsAny(),
		rapid.String().AsAny(),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) any { return string(b) }),
		rapid.Map(rapid.Int64(), func(n int64) any { return time.Duration(n) }),
		rapid.Map(rapid.Int64(), func(n int64) any { return time.UnixMilli(n).UTC() }),
	}
	if depth > 0 {
		inner := values(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 1, 3).AsAny(), rapid.MapOfN(rapid.String(), inner, 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Map(rapid.MapOf(rapid.String(), values(2)).Draw(t, "table"))
		text, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		var got Map
		if err := json.Unmarshal(text, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s is read as %#v, %v; want %#v", text, got, err, want)
		}
	})
}
