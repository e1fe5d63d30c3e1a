package routing

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/format/integer"
)

// headerRule is the test that a binding of a headers exchange makes.
type headerRule struct {
	anyOne bool
	fields []headerField
}

type headerField struct {
	name string
	want any // nil asks only that the header be present
}

func newHeaderRule(arguments Table) (headerRule, error) {
	mode, given := arguments["x-match"]
	if !given {
		mode = "all"
	}
	if mode != "all" && mode != "any" && mode != "all-with-x" && mode != "any-with-x" {
		return headerRule{}, fmt.Errorf("%w x-match %s: use all, any, all-with-x or any-with-x", ErrInvalid, appendValue(nil, mode, 0))
	}
	withX := mode == "all-with-x" || mode == "any-with-x"
	rule := headerRule{anyOne: mode == "any" || mode == "any-with-x"}
	for name, want := range arguments {
		if name != "x-match" && (withX || !strings.HasPrefix(name, "x-")) {
			rule.fields = append(rule.fields, headerField{name, want})
		}
	}
	return rule, nil
}

func (r headerRule) matches(headers Table) bool {
	for _, field := range r.fields {
		got, present := headers[field.name]
		// The broker takes BCC off the message before any exchange sees it.
		matched := present && field.name != "BCC" && (field.want == nil || sameHeader(field.want, got))
		if matched == r.anyOne {
			return matched
		}
	}
	return !r.anyOne
}

// sameHeader compares as RabbitMQ does, by value with the type tag dropped: a
// string equals its bytes. A time counts as its Unix seconds in a binding but as
// milliseconds in a message, so it does not match itself. The items of an array
// or table keep their tags.
func sameHeader(want, got any) bool {
	switch w := want.(type) {
	case string:
		raw, isRaw := got.([]byte)
		return want == got || isRaw && string(raw) == w
	case []byte:
		if raw, ok := got.([]byte); ok {
			return string(raw) == string(w)
		}
		text, ok := got.(string)
		return ok && text == string(w)
	case bool:
		return want == got
	}
	if w, ok := wholeNumber(want, 1); ok {
		g, ok := wholeNumber(got, 1000)
		return ok && w == g
	}
	if w, ok := float(want); ok {
		g, ok := float(got)
		return ok && w == g
	}
	return reflect.DeepEqual(want, got)
}

func wholeNumber(value any, perSecond int64) (int64, bool) {
	if t, ok := value.(time.Time); ok {
		return t.Unix() * perSecond, true
	}
	return integer.Of(value)
}
