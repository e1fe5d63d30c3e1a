package arm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/topology/internal/tree"
)

// scope is what an expression can refer to.
type scope struct {
	*expansion
	*frame
	loops []loop
	// bindings are the variables of the lambdas around the expression.
	bindings *binding
}

// frame is one use of a template, with its own parameters.
type frame struct {
	template              *tree.Node
	parameters, variables symbols
	// caller is set in a user's function, which has its own parameters and its template's variables.
	caller *frame
	// collections has the lists and objects that constant expressions gave, by their source.
	collections map[string]*tree.Node
	// modules has the scopes of the nested templates, which both their resources and their outputs use.
	modules map[turn]scope
	// targets has what reference() can name. It is filled at the first call.
	targets map[string][]target
}

// symbols are by name in lower case.
type symbols map[string]*symbol

// symbol is a parameter or variable, computed at its first use.
type symbol struct {
	name        string
	declaration *tree.Node
	isLoop      bool
	// given is what a module's caller passes, or nil. It is evaluated at the first use too.
	given     func() *tree.Node
	value     *tree.Node
	computing bool
}

func (s symbols) declare(name string, declaration *tree.Node, isLoop bool) {
	s[strings.ToLower(name)] = &symbol{name: name, declaration: declaration, isLoop: isLoop}
}

func newFrame(template *tree.Node) *frame {
	return &frame{template: template, parameters: symbols{}, variables: symbols{}, collections: map[string]*tree.Node{}, modules: map[turn]scope{}}
}

func (x *expansion) newScope(template *tree.Node) scope {
	s := scope{expansion: x, frame: newFrame(template)}
	if declared := template.Get("parameters"); declared != nil {
		for _, field := range declared.Fields {
			s.parameters.declare(field.Key, field.Value, false)
		}
	}
	if declared := template.Get("variables"); declared != nil {
		for _, field := range declared.Fields {
			if !isLoops(field) {
				s.variables.declare(field.Key, field.Value, false)
				continue
			}
			for _, loop := range field.Value.Items {
				s.variables.declare(loop.Get("name").Text, loop, true)
			}
		}
	}
	s.spend(template.At, valueCost*(len(s.parameters)+len(s.variables)))
	return s
}

func (s scope) hintAmong(name string, declared symbols) string {
	if !s.spend(s.template.At, valueCost*len(declared)) {
		return ""
	}
	var names []string
	for _, symbol := range declared {
		names = append(names, symbol.name)
	}
	slices.Sort(names)
	return hint(name, names)
}

func hint(name string, candidates []string) string {
	if len(name) < 200 {
		if closest, ok := suggest.Closest(name, candidates); ok {
			return fmt.Sprintf(": did you mean %.80q?", closest)
		}
	}
	return ""
}

func (s scope) declared(name string, at *tree.Location) *symbol {
	parameter := s.parameters[strings.ToLower(name)]
	if parameter == nil {
		s.fail(at, "the template has no parameter %.60q%s", name, s.hintAmong(name, s.parameters))
	}
	return parameter
}

func (s scope) supplyFile(file *tree.Node) {
	if given := file.Get("parameters"); given != nil {
		s.supply(given)
	} else {
		s.supply(file)
	}
}

// supply takes parameters in the form {"name": {"value": …}}.
func (s scope) supply(given *tree.Node) {
	if !s.require(given, tree.Object) {
		return
	}
	for _, field := range given.Fields {
		if parameter := s.declared(field.Key, field.At); parameter != nil {
			parameter.value = s.givenValue(field, field.Value)
		}
	}
}

// supplyFrom takes a module's parameters, which are expressions of its caller.
func (s scope) supplyFrom(caller scope, given *tree.Node) {
	if given.Kind != tree.Object {
		s.supply(caller.resolve(given))
		return
	}
	for _, field := range given.Fields {
		if parameter := s.declared(field.Key, field.At); parameter != nil {
			parameter.given = func() *tree.Node { return s.givenValue(field, caller.resolve(field.Value)) }
		}
	}
}

// givenValue unwraps {"value": …}. It returns nil if the parameter is to have its default.
func (s scope) givenValue(field tree.Field, wrapped *tree.Node) *tree.Node {
	switch value := wrapped.Get("value"); {
	case wrapped.Kind == tree.Unresolved:
		return wrapped
	case value != nil && value.Kind != tree.Null:
		return value
	case value != nil:
	case wrapped.Get("reference") != nil:
		return s.unresolved(field.At, field.Key, "parameter %.60q comes from a key vault: give its value instead", field.Key)
	case wrapped.Get("expression") != nil:
		return s.unresolved(field.At, field.Key, "parameter %.60q is computed by the tool that deploys it: give its value instead", field.Key)
	default:
		s.fail(field.At, `parameter %.60q needs the form {"value": …}`, field.Key)
	}
	return nil
}

// supplyText takes parameters as typed on a command line: JSON, unless they are strings.
func (s scope) supplyText(values map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		parameter := s.declared(name, &tree.Location{File: s.template.At.File})
		if parameter == nil {
			continue
		}
		at := parameter.declaration.At
		kind, _ := s.typeOf(parameter.declaration)
		if strings.HasSuffix(kind, "string") {
			parameter.value = &tree.Node{Kind: tree.String, Text: values[name], At: at}
			continue
		}
		value, err := tree.ParseJSON(fmt.Sprintf("parameter %.60q", name), values[name])
		if want, isKnown := parameterKinds[kind]; err != nil || isKnown && value.Kind != want {
			s.fail(at, "the value given for parameter %.60q is not of its type, %.20q: write it as JSON", name, kind)
			continue
		}
		parameter.value = value
	}
}

var parameterKinds = map[string]tree.Kind{"int": tree.Number, "bool": tree.Bool, "array": tree.List, "object": tree.Object}

// typeOf gives a declaration's type in lower case, following each $ref into the template's definitions.
func (s scope) typeOf(declaration *tree.Node) (name string, isNullable bool) {
	for range tree.MaxDepth {
		isNullable = isNullable || declaration.Get("nullable").IsTrue()
		pointer, ok := strings.CutPrefix(declaration.TextOf("$ref"), "#/")
		if !ok {
			break
		}
		declaration = s.template
		for step := range strings.SplitSeq(pointer, "/") {
			declaration = declaration.Exact(pointerEscapes.Replace(step))
		}
	}
	return strings.ToLower(declaration.TextOf("type")), isNullable
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (s scope) parameter(name string, at *tree.Location) *tree.Node {
	p := s.parameters[strings.ToLower(name)]
	if p == nil {
		return s.unresolved(at, name, "the template has no parameter %.60q%s", name, s.hintAmong(name, s.parameters))
	}
	kind, isNullable := s.typeOf(p.declaration)
	if strings.HasPrefix(kind, "secure") {
		return s.unresolved(at, p.name, "parameter %.60q is secure, and a topology gets printed: use a plain parameter here", p.name)
	}
	return s.compute(p, func(s scope) *tree.Node {
		if p.given != nil {
			if value := p.given(); value != nil {
				return value
			}
		}
		if fallback := p.declaration.Get("defaultValue"); fallback != nil {
			return s.resolve(fallback)
		}
		if isNullable {
			return &tree.Node{At: p.declaration.At}
		}
		return s.unresolved(p.declaration.At, p.name, "parameter %.60q has no value: give it one, or a parameters file", p.name)
	})
}

func (s scope) variable(name string, at *tree.Location) *tree.Node {
	for s.caller != nil {
		s.frame = s.caller
	}
	v := s.variables[strings.ToLower(name)]
	if v == nil {
		return s.unresolved(at, name, "the template has no variable %.60q%s", name, s.hintAmong(name, s.variables))
	}
	return s.compute(v, func(s scope) *tree.Node {
		if v.isLoop {
			return s.repeat(v.declaration, false)
		}
		return s.resolve(v.declaration)
	})
}

func (s scope) compute(symbol *symbol, value func(scope) *tree.Node) *tree.Node {
	if symbol.computing {
		return s.unresolved(symbol.declaration.At, symbol.name, "%.60q is defined by way of itself: break the circle", symbol.name)
	}
	if symbol.value == nil {
		s.loops, s.bindings, symbol.computing = nil, nil, true
		symbol.value, symbol.computing = value(s), false
	}
	return symbol.value
}
