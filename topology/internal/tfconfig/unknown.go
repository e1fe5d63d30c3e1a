package tfconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/relbus/relbus/topology/internal/tree"
)

// cause says why a value is unknown. It rides on the value as a mark.
type cause struct {
	order   int
	at      *tree.Location
	message string
	// label names the unknown value. If isDerived, it names one that this value is computed from.
	label     string
	isDerived bool
	// text is the value with a placeholder for each unknown part, if some of it is known.
	text string
	// secret is the value of a sensitive variable, for nonsensitive().
	secret *cty.Value
}

func (e *evaluation) unknown(at *tree.Location, label, format string, args ...any) cty.Value {
	return e.because(cause{at: at, label: label, message: fmt.Sprintf(format, args...)})
}

func (e *evaluation) because(c cause) cty.Value {
	e.causes++
	c.order = e.causes
	return cty.DynamicVal.Mark(&c)
}

// derived is a value that is unknown because another is.
func (e *evaluation) derived(from *cause) cty.Value {
	if from == nil {
		return cty.DynamicVal
	}
	return e.because(cause{at: from.at, message: from.message, label: from.label, isDerived: true})
}

// markedCause returns the earliest cause on a value itself, or nil.
func markedCause(v cty.Value) (first *cause) {
	for mark := range v.Marks() {
		if c, ok := mark.(*cause); ok && (first == nil || c.order < first.order) {
			first = c
		}
	}
	return first
}

// innerCause returns the first cause on a value or in it, or nil.
func innerCause(v cty.Value) *cause {
	for _, part := range cty.DeepValues(v) {
		if c := markedCause(part); c != nil {
			return c
		}
	}
	return nil
}

// causeOf always returns a cause.
func (e *evaluation) causeOf(v cty.Value, at hcl.Range) *cause {
	if c := innerCause(v); c != nil {
		return c
	}
	return &cause{at: locate(at, ""), label: "unknown", isDerived: true, message: "this value" + untilApplied}
}

const untilApplied = ` is not known until Terraform applies: write it out, or read what "terraform show -json" prints of the state`

// settled undoes the spreading of marks. A function moves those of its arguments' parts onto its whole result.
func (e *evaluation) settled(v cty.Value) cty.Value {
	c := markedCause(v)
	if c == nil {
		return v
	}
	bare, _ := v.Unmark()
	if !bare.IsKnown() {
		return e.derived(c)
	}
	result, _ := cty.Transform(bare, func(_ cty.Path, part cty.Value) (cty.Value, error) {
		if !part.IsKnown() && !part.IsMarked() {
			part = part.WithSameMarks(e.derived(c))
		}
		return part, nil
	})
	return result
}

// placeholders stand for unknown parts inside text that is taken as known. A resource's id is such
// text: its start is never known here, and its end is what says where a subscription or a rule belongs.
type placeholders struct{ placed []*cause }

// A placeholder is a number between two characters for private use.
const placeholderStart, placeholderEnd = "\ue000", "\ue001"

var placeholder = regexp.MustCompile(placeholderStart + `(\d+)` + placeholderEnd)

func (p *placeholders) place(c *cause) string {
	if c.text != "" {
		return c.text
	}
	p.placed = append(p.placed, c)
	return placeholderStart + strconv.Itoa(len(p.placed)-1) + placeholderEnd
}

func (p *placeholders) causeAt(match string) *cause {
	if i, err := strconv.Atoi(strings.Trim(match, placeholderStart+placeholderEnd)); err == nil && i < len(p.placed) {
		return p.placed[i]
	}
	return nil
}

func hasPlaceholder(text string) bool {
	return strings.ContainsAny(text, placeholderStart+placeholderEnd)
}

// lastCause is that of a text's last placeholder, which in an id is the name nearest to the entity. It may be nil.
func (p *placeholders) lastCause(text string) *cause {
	if matches := placeholder.FindAllString(text, -1); len(matches) > 0 {
		return p.causeAt(matches[len(matches)-1])
	}
	return nil
}

// shown has a label in angle brackets for each placeholder.
func (p *placeholders) shown(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		if c := p.causeAt(match); c != nil {
			return "<" + strings.ReplaceAll(c.label, "/", "~") + ">"
		}
		return "<unknown>"
	})
}

// textOf gives a string, number or boolean as text, and an unknown value as a placeholder.
func (e *evaluation) textOf(v cty.Value, at hcl.Range) (string, bool) {
	if !v.IsKnown() {
		return e.place(e.causeOf(v, at)), true
	}
	v, _ = v.Unmark()
	if text, err := convert.Convert(v, cty.String); err == nil && !text.IsNull() {
		return text.AsString(), true
	}
	return "", false
}

// partlyKnown is an unknown string, of which text says what is known.
func (e *evaluation) partlyKnown(text string) cty.Value {
	c := e.lastCause(text)
	if c == nil {
		return cty.DynamicVal
	}
	return e.because(cause{at: c.at, message: c.message, label: c.label, text: text})
}
