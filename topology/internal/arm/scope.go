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
	at                    *tree.Location
	parameters, variables symbols
	loops                 []loop
}

// symbols are by name in lower case.
type symbols map[string]*symbol

// symbol is a parameter or variable, computed at its first use.
type symbol struct {
	name        string
	declaration *tree.Node
	isLoop      bool
	value       *tree.Node
	computing   bool
}

func (s symbols) declare(name string, declaration *tree.Node, isLoop bool) {
	s[strings.ToLower(name)] = &symbol{name: name, declaration: declaration, isLoop: isLoop}
}

func (x *expansion) newScope(template *tree.Node) scope {
	s := scope{expansion: x, at: template.At, parameters: symbols{}, variables: symbols{}}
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
	if !s.spend(s.at, valueCost*len(declared)) {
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
		parameter := s.declared(field.Key, field.At)
		switch {
		case parameter == nil:
		case field.Value.Kind == tree.Unresolved:
			parameter.value = field.Value
		case field.Value.Get("value") != nil:
			if value := field.Value.Get("value"); value.Kind != tree.Null {
				parameter.value = value
			}
		case field.Value.Get("reference") != nil:
			parameter.value = s.unresolved(field.At, field.Key, "parameter %.60q comes from a key vault: give its value instead", field.Key)
		default:
			s.fail(field.At, `parameter %.60q needs the form {"value": …}`, field.Key)
		}
	}
}

// supplyText takes parameters as typed on a command line: JSON, unless they are strings.
func (s scope) supplyText(values map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		parameter := s.declared(name, &tree.Location{File: s.at.File})
		if parameter == nil {
			continue
		}
		at, kind := parameter.declaration.At, parameter.typeName()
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

func (p *symbol) typeName() string {
	if name := p.declaration.Get("type"); name != nil {
		return strings.ToLower(name.Text)
	}
	return ""
}

func (s scope) parameter(name string, at *tree.Location) *tree.Node {
	p := s.parameters[strings.ToLower(name)]
	switch {
	case p == nil:
		return s.unresolved(at, name, "the template has no parameter %.60q%s", name, s.hintAmong(name, s.parameters))
	case strings.HasPrefix(p.typeName(), "secure"):
		return s.unresolved(at, p.name, "parameter %.60q is secure, and a topology gets printed: use a plain parameter here", p.name)
	}
	return s.compute(p, func(s scope) *tree.Node {
		if fallback := p.declaration.Get("defaultValue"); fallback != nil {
			return s.resolve(fallback)
		}
		if p.declaration.Get("nullable").IsTrue() {
			return &tree.Node{At: p.declaration.At}
		}
		return s.unresolved(p.declaration.At, p.name, "parameter %.60q has no value: give it one, or a parameters file", p.name)
	})
}

func (s scope) variable(name string, at *tree.Location) *tree.Node {
	v := s.variables[strings.ToLower(name)]
	if v == nil {
		return s.unresolved(at, name, "the template has no variable %.60q%s", name, s.hintAmong(name, s.variables))
	}
	return s.compute(v, func(s scope) *tree.Node {
		if v.isLoop {
			return s.repeat(v.declaration)
		}
		return s.resolve(v.declaration)
	})
}

func (s scope) compute(symbol *symbol, value func(scope) *tree.Node) *tree.Node {
	if symbol.computing {
		return s.unresolved(symbol.declaration.At, symbol.name, "%.60q is defined by way of itself: break the circle", symbol.name)
	}
	if symbol.value == nil {
		s.loops, symbol.computing = nil, true
		symbol.value, symbol.computing = value(s), false
	}
	return symbol.value
}
