package tree

import (
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestWrittenTextReadsBackAsText(t *testing.T) {
	texts := []string{"z", "", "yes", "N", "1e3", "null", "~", "<<", "- a", "a: b", "a\n", "<&>", "é🐇", "\u200b\u2028\u202e\ufeff\ufffd\U000e0001"}
	for r := range rune(0x100) {
		texts = append(texts, "a"+string(r)+"b")
	}
	want := NewObject().Add("others", NewList(&Node{}, NewInt(-1), NewBool(true), NewList(), NewObject(), NewList(NewList(NewInt(1), NewInt(2)))))
	for _, text := range texts {
		want.Add(text, NewList(NewString(text), NewObject().Add(text, NewString(text))))
	}
	for name, format := range map[string]struct {
		write func(*Node) ([]byte, error)
		parse func(file, text string) (*Node, *Error)
	}{"JSON": {JSON, ParseJSON}, "YAML": {YAML, ParseYAML}} {
		data, err := format.write(want)
		if err != nil {
			t.Fatal(name, err)
		}
		if strings.ContainsFunc(string(data), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s has an unprintable character: %q", name, data)
		}
		got, fault := format.parse("f", string(data))
		if fault != nil {
			t.Fatal(name, fault)
		}
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(Node{}), cmpopts.IgnoreTypes(&Location{})); diff != "" {
			t.Error(name, diff)
		}
	}
}
