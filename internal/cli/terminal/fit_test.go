package terminal

import (
	"strings"
	"testing"
)

func TestATableFitsItsTerminal(t *testing.T) {
	const whole = "NAME                    KIND   N\ntranslation/日本語-one  queue  1  dead > 0\nb                       topic  2\n"
	for columns, want := range map[int]string{
		0:  whole,
		42: whole,
		41: "NAME                    KIND   N\ntranslation/日本語-one  queue  1\n  dead > 0\nb                       topic  2\n",
		31: "NAME                    N\ntranslation/日本語-one  1\n  dead > 0\nb                       2\n",
		18: "NAME             N\ntransla…語-one   1\n  dead > 0\nb                2\n",
		5:  "NAME          N\ntrans…語-one  1\n  dead > 0\nb             2\n",
	} {
		var text strings.Builder
		tab := NewTable("NAME", "KIND", "N", "")
		tab.Fit = Fit{LastGoesBelow: true, Omit: []int{1}, Elide: []int{0}}
		tab.Add("translation/日本語-one", "queue", 1, "dead > 0")
		tab.Add("b", "topic", 2, "")
		if tab.Print(&Output{w: &text, columns: func() int { return columns }}); text.String() != want {
			t.Errorf("in %d columns, got\n%swant\n%s", columns, &text, want)
		}
	}
}
