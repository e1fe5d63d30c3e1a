// Package names reads the ways in which an operator names entities: paths, and patterns with wildcards. It does no I/O.
package names

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Readings lists the entities that an argument may stand for, since names can
// hold "/". A prefix such as "queue:" leaves one kind.
func Readings(arg string) []mapping.Ref {
	if kind, path, ok := strings.Cut(arg, ":"); ok {
		refs := slices.DeleteFunc(readingsOfPath(path), func(ref mapping.Ref) bool { return string(ref.Kind) != kind })
		if len(refs) > 0 {
			return append(refs, readingsOfPath(arg)...)
		}
	}
	return readingsOfPath(arg)
}

func readingsOfPath(path string) []mapping.Ref {
	refs := []mapping.Ref{mapping.QueueRef(path), mapping.TopicRef(path)}
	for i, r := range path {
		if r == '/' {
			refs = append(refs, mapping.SubscriptionRef(path[:i], path[i+1:]))
		}
	}
	return refs
}

// DidYouMean is the end of an error about a mistyped entity, or "".
func DidYouMean(arg string, known []mapping.Ref) string {
	paths := make([]string, len(known))
	for i, ref := range known {
		paths[i] = view.Path(ref)
		if ref.Kind == mapping.KindSubscription && (arg == ref.Queue() || arg == ref.Name) {
			return fmt.Sprintf("; did you mean %q?", paths[i])
		}
	}
	if closest, ok := suggest.Closest(arg, paths); ok {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	return ""
}

// NoMatch says that a pattern has matched none of the known entities, and what it may have been meant for or what there is.
func NoMatch(pattern string, known []mapping.Ref) string {
	const mostListed = 5
	text := fmt.Sprintf("no entity matches %q", pattern)
	var all, similar []string
	loose := ParsePattern(strings.ToLower(pattern))
	for _, ref := range known {
		path := fmt.Sprintf("%q", view.Path(ref))
		if all = append(all, path); loose.Matches(strings.ToLower(view.Path(ref))) || ref.Kind != mapping.KindTopic && loose.Matches(strings.ToLower(ref.Queue())) {
			similar = append(similar, path)
		}
	}
	list := func(paths []string) string {
		if len(paths) > mostListed {
			return fmt.Sprintf("%s and %d more", strings.Join(paths[:mostListed], ", "), len(paths)-mostListed)
		}
		return strings.Join(paths, ", ")
	}
	switch hint := DidYouMean(pattern, known); {
	case len(similar) > 0:
		return text + "; did you mean " + list(similar) + "?"
	case hint != "":
		return text + hint
	case len(all) > 0:
		return text + "; the broker has " + list(all)
	default:
		return text + "; the broker has none"
	}
}

// Pattern matches the paths of entities.
type Pattern struct {
	// Wild says that the pattern has a wildcard. If it has none, Literal is the one path that it matches.
	Wild    bool
	Literal string

	expression *regexp.Regexp
}

// ParsePattern reads a pattern, in which * stands for any text, "/" included, ? for one character,
// and a backslash makes the next character literal.
func ParsePattern(text string) Pattern {
	var (
		p                   Pattern
		expression, literal strings.Builder
		escaped             bool
	)
	for _, r := range text {
		switch {
		case !escaped && r == '\\':
			escaped = true
		case !escaped && r == '*':
			expression.WriteString(".*")
			p.Wild = true
		case !escaped && r == '?':
			expression.WriteString(".")
			p.Wild = true
		default:
			expression.WriteString(regexp.QuoteMeta(string(r)))
			literal.WriteRune(r)
			escaped = false
		}
	}
	if escaped { // There is nothing left to escape, so it is part of the name.
		expression.WriteString(`\\`)
		literal.WriteByte('\\')
	}
	p.expression, p.Literal = regexp.MustCompile("(?s)^"+expression.String()+"$"), literal.String()
	return p
}

// Matches reports whether the pattern matches the whole of path.
func (p Pattern) Matches(path string) bool { return p.expression.MatchString(path) }
