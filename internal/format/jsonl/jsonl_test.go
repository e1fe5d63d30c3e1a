package jsonl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func collect(r io.Reader) (lines []string) {
	for line, err := range Lines(r) {
		if err != nil {
			return append(lines, fmt.Sprint(line.Number, " error: ", err))
		}
		lines = append(lines, fmt.Sprint(line.Number, " ", string(line.Data)))
	}
	return lines
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	want := []string{"1 a", "4 é😀", "5 c"}
	for _, end := range []string{"\n", "\r\n", "\r"} {
		for _, mark := range []string{"", "\ufeff"} {
			text := mark + strings.Join([]string{"a", "", " \t", "é😀", mark + "c"}, end)
			little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text + end)
			for _, saved := range []string{text, text + end, little, big} {
				for _, r := range []io.Reader{strings.NewReader(saved), iotest.OneByteReader(strings.NewReader(saved))} {
					if got := collect(r); !slices.Equal(got, want) {
						t.Errorf("%q: got %q", saved, got)
					}
				}
			}
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestEdgesOfInput(t *testing.T) {
	broken := iotest.ErrReader(errors.New("broken"))
	for _, test := range []struct {
		input io.Reader
		want  []string
	}{
		{strings.NewReader(""), nil},
		{strings.NewReader("x"), []string{"1 x"}},
		{broken, []string{"1 error: broken"}},
		{io.MultiReader(strings.NewReader("a\nhalf"), broken), []string{"1 a", "2 error: broken"}},
		{endless{}, []string{"1 error: it is longer than 64 MiB"}},
	} {
		if got := collect(test.input); !slices.Equal(got, test.want) {
			t.Errorf("got %.80q, want %q", got, test.want)
		}
	}
}

func TestWhatIsNotTextIsRefused(t *testing.T) {
	for input, want := range map[string]string{
		"{\x00}\x00":                  "1 error: a zero byte",
		"\x00{\x00}":                  "1 error: a zero byte",
		"a\nb\x00":                    "2 error: a zero byte",
		"a\n\xe9\n":                   "2 error: it is not UTF-8",
		"\ufeffa\n\xe9\n":             "2 error: it is not UTF-8",
		"\xff\xfea\x00\n\x00\x3d\xd8": "2 error: the UTF-16 text breaks off",
		"\xfe\xff\x00a\x00\n\xd8\x3d": "2 error: the UTF-16 text breaks off",
	} {
		// Endless input follows, so a refusal that waited for the line's end would name its length.
		got := collect(io.MultiReader(strings.NewReader(input), endless{}))
		if last := got[len(got)-1]; !strings.HasPrefix(last, want) || !strings.HasSuffix(last, "as UTF-8") {
			t.Errorf("%q: got %.200q, want %q", input, got, want)
		}
	}
}

func TestText(t *testing.T) {
	for text, want := range map[Text]string{"": `""`, "é\t\n": `"é\t\n"`, "\x1b": `{"base64":"Gw=="}`, "\xff": `{"base64":"/w=="}`} {
		data, err := json.Marshal(text)
		var back Text
		if err := errors.Join(err, json.Unmarshal(data, &back)); err != nil || string(data) != want || back != text {
			t.Errorf("%q became %s and then %q, with error %v", text, data, back, err)
		}
	}
}
