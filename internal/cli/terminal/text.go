package terminal

import (
	"bytes"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

// Safe is text that may go to a terminal as it is.
type Safe string

// Clean makes any text safe on one line. What could steer a terminal or reorder
// the line is written as Go would escape it.
func Clean(text string) Safe {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if IsControl(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return Safe(b.String())
}

// IsControl reports whether r could steer a terminal, or break or reorder a line.
func IsControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// CleanLines is [Clean] for text whose line breaks and indentation are to stay.
func CleanLines(text string) Safe {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(text), "\n")
	for i, line := range lines {
		lines[i] = string(Clean(line))
	}
	return Safe(strings.Join(lines, "\n"))
}

// Sprintf is [fmt.Sprintf] that cleans each argument, unless it is [Safe] or a plain number.
func Sprintf(format string, args ...any) Safe {
	cleaned := make([]any, len(args))
	for i, arg := range args {
		cleaned[i] = untrusted{arg}
		if _, ok := arg.(Safe); ok || reflect.TypeOf(arg) == reflect.TypeFor[int]() { // An int may be a * width.
			cleaned[i] = arg
		}
	}
	return Safe(fmt.Sprintf(format, cleaned...))
}

type untrusted struct{ value any }

func (u untrusted) Format(f fmt.State, verb rune) {
	_, _ = f.Write([]byte(Clean(fmt.Sprintf(fmt.FormatString(f, verb), u.value))))
}

// Shorten cleans text, and cuts it to a number of columns.
func Shorten(text string, columns int) Safe {
	const mostBytesPerColumn = 32
	cut := len(text) > columns*mostBytesPerColumn
	if cut {
		text = text[:columns*mostBytesPerColumn]
	}
	whole := string(Clean(text))
	if !cut && uniseg.StringWidth(whole) <= columns {
		return Safe(whole)
	}
	end := 0
	for g, used := uniseg.NewGraphemes(whole), 0; g.Next() && used+g.Width() < columns; used += g.Width() {
		_, end = g.Positions()
	}
	return Safe(whole[:end] + "…")
}

// Count is a number with its noun, as in "1 message" and "2 entities".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "ty"); ok {
		noun = stem + "tie"
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// CleanJSON escapes the controls that JSON allows in strings. The value stays the same.
func CleanJSON(data []byte) []byte {
	cleaned := make([]byte, 0, len(data))
	for {
		i := bytes.IndexFunc(data, func(r rune) bool { return r > '~' && IsControl(r) })
		if i < 0 {
			return append(cleaned, data...)
		}
		r, size := utf8.DecodeRune(data[i:])
		cleaned, data = fmt.Appendf(append(cleaned, data[:i]...), `\u%04x`, r), data[i+size:]
	}
}
