package arm

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/relbus/relbus/topology/internal/tree"
)

// expression is a literal or a call. Indexing is a call of indexOperator.
type expression struct {
	literal   *tree.Node
	function  string
	arguments []expression
	// source is how a call is written.
	source string
	// needs has the lambda variables that it takes from outside, and loopIndex if it differs in each turn of a loop.
	needs []string
}

const loopIndex = "#"

func newCall(function, source string, arguments ...expression) expression {
	e := expression{function: function, source: source, arguments: arguments}
	for _, argument := range arguments {
		for _, name := range argument.needs {
			if !slices.Contains(e.needs, name) {
				e.needs = append(e.needs, name)
			}
		}
	}
	switch strings.ToLower(function) {
	case "copyindex":
		e.needs = append(e.needs, loopIndex)
	case "lambdavariables":
		if len(arguments) > 0 {
			e.needs = append(e.needs, arguments[0].variableName())
		}
	case "lambda":
		for _, parameter := range arguments[:max(0, len(arguments)-1)] {
			if name := parameter.variableName(); name != loopIndex {
				e.needs = slices.DeleteFunc(e.needs, func(needed string) bool { return needed == name })
			}
		}
	}
	if len(e.needs) > mostNeeds {
		e.needs = []string{loopIndex}
	}
	return e
}

// mostNeeds keeps parsing linear. An expression that needs more is never taken for constant.
const mostNeeds = 16

// variableName gives loopIndex for a name that is computed, and so may be any.
func (e expression) variableName() string {
	if e.literal == nil {
		return loopIndex
	}
	return strings.ToLower(e.literal.Text)
}

func (e expression) isLambda() bool { return strings.EqualFold(e.function, "lambda") }

const indexOperator = "[]"

func parseExpression(text string) (expression, error) {
	p := &parser{rest: text}
	e, err := p.expression(0)
	if err == nil && strings.TrimSpace(p.rest) != "" {
		err = p.expected("the end")
	}
	return e, err
}

type parser struct{ rest string }

func (p *parser) accept(token string) bool {
	var found bool
	p.rest, found = strings.CutPrefix(strings.TrimLeftFunc(p.rest, unicode.IsSpace), token)
	return found
}

// since returns what has been read since rest was start.
func (p *parser) since(start string) string { return start[:len(start)-len(p.rest)] }

func (p *parser) expected(what string) error {
	if p.rest == "" {
		return fmt.Errorf("it ends where it needs %s", what)
	}
	return fmt.Errorf("it needs %s at %.12q", what, p.rest)
}

func (p *parser) word() string {
	start := strings.TrimLeftFunc(p.rest, unicode.IsSpace)
	p.rest = strings.TrimLeftFunc(start, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_$-", r) })
	return start[:len(start)-len(p.rest)]
}

func (p *parser) expression(depth int) (expression, error) {
	if depth > MaxDepth {
		return expression{}, fmt.Errorf("calls nest more than %d deep, which is the limit", MaxDepth)
	}
	start := p.rest
	e, err := p.operand(depth)
	for err == nil {
		var index expression
		switch {
		case p.accept("."):
			if index.literal = tree.NewString(p.word()); index.literal.Text == "" {
				err = p.expected("a property name")
			}
		case p.accept("["):
			if index, err = p.expression(depth + 1); err == nil && !p.accept("]") {
				err = p.expected(`"]"`)
			}
		default:
			return e, nil
		}
		e = newCall(indexOperator, p.since(start), e, index)
	}
	return e, err
}

func (p *parser) operand(depth int) (expression, error) {
	if p.accept("'") {
		return p.quoted()
	}
	start := p.rest
	name := p.word()
	if number, err := strconv.ParseInt(name, 10, 64); err == nil {
		return expression{literal: tree.NewInt(number)}, nil
	}
	if name == "" {
		return expression{}, p.expected("a value")
	}
	if p.accept(".") { // A function that the template defines.
		name += "." + p.word()
	}
	call := expression{function: name}
	if !p.accept("(") {
		if name == "true" || name == "false" || name == "null" {
			return call, nil
		}
		return call, p.expected(`"("`)
	}
	for !p.accept(")") {
		if len(call.arguments) > 0 && !p.accept(",") {
			return call, p.expected(`"," or ")"`)
		}
		argument, err := p.expression(depth + 1)
		if err != nil {
			return call, err
		}
		call.arguments = append(call.arguments, argument)
	}
	return newCall(name, p.since(start), call.arguments...), nil
}

func (p *parser) quoted() (expression, error) {
	var text strings.Builder
	for {
		part, rest, closed := strings.Cut(p.rest, "'")
		if !closed {
			return expression{}, errors.New("a text in it has no closing quote")
		}
		text.WriteString(part)
		var doubled bool
		if p.rest, doubled = strings.CutPrefix(rest, "'"); !doubled {
			return expression{literal: tree.NewString(text.String())}, nil
		}
		text.WriteByte('\'')
	}
}
