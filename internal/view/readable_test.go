package view

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/format/typed"
)

func joined(spans []Span) string {
	var b strings.Builder
	for _, span := range spans {
		b.WriteString(span.Text)
	}
	return b.String()
}

func TestReadableBody(t *testing.T) {
	for _, c := range []struct {
		name, coding, body string
		limit              int
		form               BodyForm
		start              string
		isCut              bool
	}{
		{"JSON keeps its numbers", "", `{"n":12345678901234567890.0}`, 99, AsJSON, "{\n  \"n\": 12345678901234567890.0\n}", false},
		{"compressed JSON", "gzip", compressed(gzip.NewWriter, "[1]"), 99, AsJSON, "[\n  1\n]", false},
		{"broken JSON", "", `{"a":`, 99, AsText, `{"a":`, false},
		{"a number", "", "7", 99, AsText, "7", false},
		{"a cut keeps characters whole", "", "ééé", 5, AsText, "éé", true},
		{"binary", "", "\x00\xff", 99, AsHex, "00000000  00 ff", false},
		{"compressed binary", "gzip", compressed(gzip.NewWriter, "\x00\xff"), 99, AsHex, "00000000  00 ff", false},
		{"long binary", "", strings.Repeat("\x00", 999), 80, AsHex, "00000000  00", true},
		{"deep JSON", "", strings.Repeat("[", 9000) + strings.Repeat("]", 9000), 999, AsJSON, "[\n  [", true},
	} {
		m := &Message{Body: new(jsonl.Text(c.body))}
		m.AMQP.ContentEncoding = jsonl.Text(c.coding)
		b := m.ReadableBody(c.limit)
		if text := joined(b.Spans); b.Form != c.form || b.IsCut != c.isCut || !strings.HasPrefix(text, c.start) || len(text) > c.limit {
			t.Errorf("%s: got %s %q, cut: %v", c.name, b.Form, text, b.IsCut)
		}
	}
}

func FuzzIndentJSONAgreesWithTheStandardLibrary(f *testing.F) {
	f.Add(` { "a\"\\" : [ ], "b":{ }, "c":[1,-2e3,true,null,"x:",{"d":[[]]}]} `)
	f.Add(`[]`)
	f.Fuzz(func(t *testing.T, text string) {
		var want bytes.Buffer
		if !isJSONDocument(text) || json.Indent(&want, []byte(strings.TrimSpace(text)), "", "  ") != nil {
			return
		}
		if spans, isCut := indentJSON(text, want.Len()); isCut || joined(spans) != want.String() {
			t.Errorf("got %q, want %q", joined(spans), want.String())
		}
	})
}

func TestPropertiesAreReadAsTheyAreSpelled(t *testing.T) {
	properties := typed.Map{
		"string": " 7 ", "int64": int64(-1 << 63), "float64": 2.0, "bool": true, "null": nil, "int8": int8(-3), "uint64": uint64(1<<64 - 1),
		"float32": float32(0.1), "time": time.Unix(1e9, 5).UTC(), "duration": 90 * time.Second, "uuid": [16]byte{1}, "bytes": []byte{0, 255},
		"map": map[string]any{"a": int32(1)}, "list": []any{"a", int64(1)}, "[]string": []string{"a"},
	}
	for _, p := range PropertiesOf(properties) {
		if value, err := p.Value(); p.Type != p.Name || err != nil || !reflect.DeepEqual(value, properties[p.Name]) {
			t.Errorf("%+v was read as %#v: %v", p, value, err)
		}
	}
	for _, p := range []Property{{"n", "int8", "300"}, {"n", "bool", "yes"}, {"n", "null", "x"}, {"n", "time", "noon"}, {"n", "map", "{"}, {"n", "colour", "1"}} {
		if value, err := p.Value(); err == nil || !strings.Contains(err.Error(), `"n"`) {
			t.Errorf("%+v was read as %#v: %v", p, value, err)
		}
	}
}
