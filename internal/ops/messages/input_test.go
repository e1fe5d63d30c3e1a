package messages

import (
	"slices"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/wire"
)

func TestFormats(t *testing.T) {
	const line = `{"format":"relbus-message","subject":"old","body":"a"}`
	for _, test := range []struct {
		format Format
		input  string
		want   []string
	}{
		{Whole, "", []string{""}},
		{Whole, line, []string{line}},
		{Lines, "a\n\nb", []string{"a", "b"}},
		{JSONLines, `{"body":"a"}`, []string{"a"}},
		{Detect, "", nil},
		{Detect, `{"body":"a"}`, []string{`{"body":"a"}`}},
		{Detect, line + "\n" + line, []string{"a", "a"}},
	} {
		input, err := FromReader(strings.NewReader(test.input), test.format, Overrides{Fields: wire.Message{Subject: new("new")}})
		if err != nil {
			t.Fatal(err)
		}
		var bodies []string
		for m, err := range input.messages {
			if subject := wire.Decode(&m.Message).Subject; err != nil || subject == nil || *subject != "new" {
				t.Errorf("%q: the subject was not overridden; error %v", test.input, err)
			}
			bodies = append(bodies, string(m.Body))
		}
		if !slices.Equal(bodies, test.want) {
			t.Errorf("format %d of %q: got %q, want %q", test.format, test.input, bodies, test.want)
		}
	}
}
