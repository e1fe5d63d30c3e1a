package shell

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/relbus/relbus/internal/view"
)

// Clean spells out what would be invisible or would reorder the text around it, as Go would escape it. Line breaks and
// tabs stay. Escaping for HTML is the templates' job.
func Clean(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		isLayout := r == '\n' || r == '\t' || strings.HasPrefix(text, "\r\n")
		if !isLayout && unicode.In(r, unicode.Cc, unicode.Bidi_Control) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// errorCode is how the library starts an error's text for programs, as in "(connlost): ".
var errorCode = regexp.MustCompile(`^\([a-z]+\): `)

// Sentence writes an error as a sentence.
func Sentence(err error) string {
	text := Clean(strings.TrimSpace(errorCode.ReplaceAllString(err.Error(), "")))
	// A first word such as a setting's name or an address must keep its spelling.
	if word, _, _ := strings.Cut(text, " "); word != "" && !strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	if strings.HasSuffix(text, "?") {
		return text
	}
	return strings.TrimSuffix(text, ".") + "."
}

// Number writes n with its thousands apart, as in "12,500".
func Number(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Count is a number with its noun, as in "1 message" and "2,000 entities".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "ty"); ok {
		noun = stem + "tie"
	}
	return Number(n) + " " + noun + "s"
}

// Bytes writes a size, as in "1.5 KiB".
func Bytes(n int) string {
	if n < 1<<10 {
		return Count(n, "byte")
	}
	size, unit := float64(n)/(1<<10), " KiB"
	if n >= 1<<20 {
		size, unit = float64(n)/(1<<20), " MiB"
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + unit
}

// Duration is [view.FormatDuration].
func Duration(d time.Duration) string { return view.FormatDuration(d) }
