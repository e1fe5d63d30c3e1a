// Package suggest finds the name that a mistyped one was meant to be.
package suggest

import (
	"strings"
	"unicode/utf8"
)

// Closest returns the candidate that name most likely stands for: one that
// differs only in case, or else the one fewest edits away, if those are few
// for a name of its length. Of equally close candidates the first wins. It
// never suggests name itself.
func Closest(name string, candidates []string) (string, bool) {
	for _, c := range candidates {
		if c != name && strings.EqualFold(c, name) {
			return c, true
		}
	}
	typed := []rune(strings.ToLower(name))
	best, found := "", false
	allowed := allowedEdits(len(typed))
	for _, c := range candidates {
		if gap := utf8.RuneCountInString(c) - len(typed); c == name || max(gap, -gap) > allowed {
			continue
		}
		if d := distance(typed, []rune(strings.ToLower(c))); d <= allowed {
			best, found, allowed = c, true, d-1
		}
	}
	return best, found
}

// allowedEdits is lower for short names, which are all close to each other.
func allowedEdits(length int) int {
	switch {
	case length < 2:
		return 0
	case length < 6:
		return 1
	default:
		return 2
	}
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b []rune) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range a {
		row[0] = i + 1
		for j := range b {
			replace := last[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		older, last, row = last, row, older
	}
	return last[len(b)]
}
