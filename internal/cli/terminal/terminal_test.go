package terminal

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func TestNoArgumentSteersTheTerminal(t *testing.T) {
	const hostile = "é\x1b[2J\r\n\x7f\u009b\u202e\xff"
	const want = `é\x1b[2J\r\n\x7f\u009b\u202e\xff`
	for _, arg := range []any{hostile, []byte(hostile), errors.New(hostile), struct{ s string }{hostile}} {
		if got := Sprintf("%s", arg); strings.Trim(string(got), "{}") != want {
			t.Errorf("%T: got %q", arg, got)
		}
	}
	data, err := json.Marshal("é\x1b\x7f\u009b\u202e")
	if got := string(CleanJSON(data)); err != nil || got != `"é\u001b\u007f\u009b\u202e"` {
		t.Errorf("got %s and error %v", got, err)
	}
}

func TestTableAlignsWideAndColouredText(t *testing.T) {
	var text strings.Builder
	out := &Output{w: &text, colour: true}
	tab := NewTable()
	tab.Add("日本語", 1, Shorten("abcdef", 4))
	tab.Add(out.Paint(Red, "a"), 100, Shorten("abcd", 4))
	tab.Print(out)
	if want := "日本語    1  abc…\n\x1b[31ma\x1b[0m       100  abcd\n"; text.String() != want {
		t.Errorf("got %q, want %q", &text, want)
	}
}
