package topology

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/format/iso8601"
	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/tree"
)

// reader collects the entities and problems of one file. Its methods that read
// a value give zero for a nil node, and for a wrong one, which they record.
type reader struct {
	options          Options
	name             string
	format           Format
	entities         []*entity
	errors, warnings problems
	// faults counts the errors, repeated ones too.
	faults int
}

// entity is a definition with the places of its parts.
type entity struct {
	mapping.Ref
	at       *tree.Location
	settings mapping.Settings
	// settingAt is by the setting's key in our own format.
	settingAt map[string]*tree.Location
	rules     []rule
}

type rule struct {
	filter.Rule
	at *tree.Location
	// filterNode and actionNode are where the two are written, if they are.
	filterNode, actionNode *tree.Node
}

func (r *reader) add(ref mapping.Ref, at *tree.Location) *entity {
	e := &entity{Ref: ref, at: at, settingAt: map[string]*tree.Location{}}
	r.entities = append(r.entities, e)
	return e
}

func (e *entity) takeEverything() {
	e.rules = []rule{{Rule: filter.Rule{Name: filter.DefaultRule, Filter: filter.All{}}, at: e.at}}
}

func (r *reader) fail(at *tree.Location, format string, args ...any) {
	r.faults++
	r.errors.add("", at, format, args...)
}

func (r *reader) failAll(faults []*tree.Error) {
	for _, fault := range faults {
		r.fail(fault.At, "%s", fault.Message)
	}
}

func (r *reader) warn(kind string, at *tree.Location, format string, args ...any) {
	r.warnings.add(kind, at, format, args...)
}

func (r *reader) warnOfField(at *tree.Location, format string, args ...any) {
	r.warn("unknown-field", at, format, args...)
}

func (r *reader) wholeFile() *tree.Location { return &tree.Location{File: r.name} }

func (r *reader) wrong(n *tree.Node, want string) {
	switch n.Kind {
	case tree.Unresolved:
		r.fail(n.At, "%s", n.Text)
	case tree.String, tree.Number, tree.Bool:
		r.fail(n.At, "expected %s, but found %.40q", want, n.Text)
	default:
		r.fail(n.At, "expected %s, but found %v", want, n.Kind)
	}
}

// fields is an object's values by their known keys. It lacks those that are null.
type fields map[string]*tree.Node

// object refuses every key but the known ones, which it matches by [tree.SameKey].
func (r *reader) object(n *tree.Node, known ...string) fields {
	return r.objectWith(r.fail, n, known)
}

func (r *reader) objectWith(unknown func(*tree.Location, string, ...any), n *tree.Node, known []string) fields {
	found, seen := fields{}, map[string]*tree.Location{}
	for _, field := range r.members(n) {
		i := slices.Index(known, field.Key)
		if i < 0 {
			i = slices.IndexFunc(known, func(key string) bool { return tree.SameKey(key, field.Key) })
		}
		switch {
		case r.errors.isFull():
			r.faults++
			return found
		case i < 0:
			unknown(field.At, "unknown field %.60q%s", field.Key, hint(field.Key, known))
		case seen[known[i]] != nil:
			r.fail(field.At, "the field %q is also on line %d: keep one", known[i], seen[known[i]].Line)
		default:
			if seen[known[i]] = field.At; field.Value.Kind != tree.Null {
				found[known[i]] = field.Value
			}
		}
	}
	return found
}

// suggestion ends a message with the known word that was probably meant, if there is one.
func suggestion(word string, known []string) string {
	if closest, ok := suggest.Closest(word[:min(len(word), 300)], known); ok {
		return fmt.Sprintf(": did you mean %q?", closest)
	}
	return ""
}

// hint is a suggestion or, failing that, the known words.
func hint(word string, known []string) string {
	if closest := suggestion(word, known); closest != "" {
		return closest
	}
	if len(known) > 25 {
		return fmt.Sprintf(": use one of %d, such as %.60q", len(known), known[:5])
	}
	return fmt.Sprintf(": use one of %.160q", known)
}

func (r *reader) members(n *tree.Node) []tree.Field {
	if n == nil {
		return nil
	}
	if n.Kind != tree.Object && n.Kind != tree.Null {
		r.wrong(n, "an object")
	}
	return n.Fields
}

func (r *reader) list(n *tree.Node) []*tree.Node {
	if n == nil {
		return nil
	}
	if n.Kind != tree.List {
		r.wrong(n, "a list")
		return nil
	}
	return n.Items
}

// text takes a number or a boolean as it is written, so that a queue can be called 2024.
func (r *reader) text(n *tree.Node) string {
	if n == nil {
		return ""
	}
	if !n.IsScalar() {
		r.wrong(n, "text")
		return ""
	}
	return n.Text
}

// required reads a text that the object n must have.
func (r *reader) required(n *tree.Node, f fields, key string) (string, bool) {
	if f[key] == nil {
		if n.Kind == tree.Object || n.Kind == tree.Null {
			r.fail(n.At, "%q is missing: add it", key)
		}
		return "", false
	}
	return r.text(f[key]), f[key].IsScalar()
}

// choice returns the one of choices that n spells, in any case.
func (r *reader) choice(n *tree.Node, what string, choices ...string) string {
	text := r.text(n)
	if i := slices.IndexFunc(choices, func(c string) bool { return tree.SameKey(c, text) }); i >= 0 {
		return choices[i]
	}
	if n != nil && n.IsScalar() {
		r.fail(n.At, "unknown %s %.60q%s", what, text, hint(text, choices))
	}
	return ""
}

func (r *reader) boolean(n *tree.Node) bool {
	if n == nil {
		return false
	}
	text := strings.ToLower(strings.TrimSpace(n.Text))
	if text != "true" && text != "false" {
		r.wrong(n, "true or false")
	}
	return text == "true"
}

// count refuses zero, which in [mapping.Settings] would mean the default.
func (r *reader) count(n *tree.Node) int {
	if n == nil {
		return 0
	}
	number, err := strconv.ParseFloat(strings.TrimSpace(n.Text), 64)
	if err != nil || number != math.Trunc(number) || number < 1 || number > math.MaxInt32 {
		r.wrong(n, fmt.Sprintf("a whole number from 1 to %d", math.MaxInt32))
		return 0
	}
	return int(number)
}

// timeSpan is .NET's form of a duration, d.hh:mm:ss, which ARM's first versions have.
var timeSpan = regexp.MustCompile(`^(?:(\d+)\.)?([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?$`)

// duration gives zero for the service's "never".
func (r *reader) duration(n *tree.Node) time.Duration {
	if n == nil {
		return 0
	}
	text := strings.TrimSpace(n.Text)
	if r.isAzure() {
		if n.Kind == tree.String && text == "" {
			return 0
		}
		text = timeSpan.ReplaceAllString(text, "P0${1}DT${2}H${3}M0${4}S")
	}
	d, err := iso8601.Parse(text)
	if err == nil && d == iso8601.Never {
		return 0
	}
	want := `an ISO 8601 duration above zero, such as "PT5M"`
	if r.format == YAML || r.format == JSON {
		want = `a duration above zero, such as "90s", "1h30m" or "P14D"`
		if err != nil {
			d, err = time.ParseDuration(text)
		}
	}
	if err != nil || d <= 0 {
		r.wrong(n, want)
		return 0
	}
	return d
}

// values reads properties or parameters, in the form of [typed.Map].
func (r *reader) values(n *tree.Node) map[string]any {
	var values map[string]any
	for _, field := range r.members(n) {
		var one typed.Map
		text, err := tree.JSON(tree.NewObject().Add(field.Key, field.Value))
		if err == nil {
			err = json.Unmarshal(text, &one)
		}
		if err != nil {
			r.fail(field.Value.At, "%v", err)
			continue
		}
		if values == nil {
			values = map[string]any{}
		}
		values[field.Key] = one[field.Key]
	}
	return values
}

// choose picks the namespace or virtual host to read, of those that the file has.
func (r *reader) choose(what, wanted string, names []string) (string, bool) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	file := r.wholeFile()
	switch {
	case len(names) == 0, slices.Contains(names, wanted):
		return wanted, true
	case wanted != "":
		r.fail(file, "the file has no %s %.60q%s", what, wanted, hint(wanted, names))
	case len(names) > 1:
		r.fail(file, "the file has more than one %s, so name the one to read%s", what, hint("", names))
	default:
		return names[0], true
	}
	return "", false
}
