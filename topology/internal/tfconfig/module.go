package tfconfig

import (
	"cmp"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/topology/internal/tree"
)

// module is one use of a configuration, with its own variables.
type module struct {
	*evaluation
	config *config
	// caller is nil in the root module.
	caller *caller
	// given has the values of the root module's variables, by name.
	given map[string]func() cty.Value

	// values has what was computed, by address. A nil value is being computed.
	values     map[string]*cty.Value
	expansions map[*block]*expansion
}

// caller is one instance of a module block.
type caller struct {
	module   *module
	block    *block
	instance *instance
}

func (e *evaluation) newModule(c *config, from *caller) *module {
	return &module{evaluation: e, config: c, caller: from, values: map[string]*cty.Value{}, expansions: map[*block]*expansion{}}
}

// prefix goes before the addresses in a module: module.a["k"].
func (m *module) prefix() string {
	if m.caller == nil {
		return ""
	}
	return m.caller.module.prefix() + m.caller.instance.address + "."
}

// key is the loader's name for the module that a block calls.
func (m *module) key(call *block) string {
	if m.caller == nil {
		return call.name()
	}
	return m.caller.module.key(m.caller.block) + "." + call.name()
}

func (m *module) locate(at hcl.Range, path string) *tree.Location { return locate(at, m.prefix()+path) }

// child returns the module of one instance of a call whose source could be loaded.
func (m *module) child(call *block, in *instance) *module {
	if in.child == nil {
		in.child = m.newModule(m.callee(m.config, call, m.key(call)).config, &caller{m, call, in})
	}
	return in.child
}

// once computes the value of an address at its first use.
func (m *module) once(address string, at hcl.Range, compute func() cty.Value) cty.Value {
	known, isStarted := m.values[address]
	if !isStarted {
		m.values[address] = nil
		known = new(compute())
		m.values[address] = known
	}
	if known == nil {
		return m.circular(address, at)
	}
	return *known
}

func (m *module) circular(address string, at hcl.Range) cty.Value {
	return m.unknown(m.locate(at, address), m.prefix()+address, "this is defined by way of itself: break the circle")
}

// reference finds what the start of a traversal names, and returns the steps that are left.
func (m *module) reference(t hcl.Traversal, ctx *hcl.EvalContext) (cty.Value, hcl.Traversal, hcl.Diagnostics) {
	for scope := ctx; scope != nil; scope = scope.Parent() {
		if v, ok := scope.Variables[t.RootName()]; ok {
			return v, t[1:], nil
		}
	}
	length := 2
	if t.RootName() == "data" || t.RootName() == "ephemeral" {
		length = 3
	}
	address, at := t.RootName(), t.SourceRange()
	for i := 1; i < length; i++ {
		name, ok := stepName(t, i)
		if !ok {
			return cty.DynamicVal, nil, errorAt(at, "this is no reference: put text in quotes, or write var.NAME, local.NAME or TYPE.NAME")
		}
		address += "." + name
	}
	rest := t[length:]

	b := m.config.byAddress[address]
	switch {
	case b == nil || b.kind == "output":
		return m.builtIn(address, at), rest, nil
	case b.kind == "variable":
		return m.once(address, b.header, func() cty.Value { return m.variable(b) }), rest, nil
	case b.kind == "local":
		return m.declaredValue(b), rest, nil
	case b.kind != "module":
		return m.allInstances(b, func(in *instance) cty.Value { return m.resourceValue(b, in) }), rest, nil
	}

	if callee := m.callee(m.config, b, m.key(b)); callee.config == nil {
		return m.unknown(m.locate(b.header, address), m.prefix()+address, "%s", callee.problem), rest, nil
	}
	// One output is taken alone, since another may depend on what is being computed.
	if name, ok := stepName(rest, 0); ok && b.expression("count") == nil && b.expression("for_each") == nil {
		if x := m.expand(b); len(x.instances) == 1 {
			child := m.child(b, x.instances[0])
			if output := child.config.byAddress["output."+name]; output != nil {
				return child.output(output), rest[1:], nil
			}
			return cty.DynamicVal, nil, errorAt(at, "%s has no output %.60q%s", address, name, hint(name, child.config.outputs))
		}
	}
	return m.allInstances(b, func(in *instance) cty.Value { return m.child(b, in).outputs() }), rest, nil
}

func stepName(t hcl.Traversal, i int) (string, bool) {
	if i >= len(t) {
		return "", false
	}
	step, ok := t[i].(hcl.TraverseAttr)
	return step.Name, ok
}

func (m *module) builtIn(address string, at hcl.Range) cty.Value {
	switch address {
	case "terraform.workspace":
		return cty.StringVal(m.workspace)
	case "path.root", "path.cwd":
		return cty.StringVal(".")
	case "path.module":
		if path, err := filepath.Rel(m.root, m.config.folder); err == nil {
			return cty.StringVal(filepath.ToSlash(path))
		}
		return cty.StringVal(filepath.ToSlash(m.config.folder))
	}
	return m.once(address, at, func() cty.Value {
		advice := ""
		if strings.HasPrefix(address, "each.") || strings.HasPrefix(address, "count.") {
			advice = ": it needs for_each or count in its block"
		} else if m.spend(at, stepCost*len(m.config.blocks)) {
			advice = cmp.Or(hint(address, m.config.addresses()), ": declare it in a file of this folder")
		}
		return m.unknown(m.locate(at, address), m.prefix()+address, "%.120q is not declared%s", address, advice)
	})
}

// declaredValue is a local's or an output's.
func (m *module) declaredValue(b *block) cty.Value {
	return m.once(b.address, b.header, func() cty.Value {
		if e := b.expression("value"); e != nil {
			return m.value(e, nil, b.address)
		}
		return m.unknown(m.locate(b.header, b.address), b.address, "it has no value: give it one")
	})
}

func (m *module) output(b *block) cty.Value {
	v := m.declaredValue(b)
	// A module often marks a whole resource as sensitive for its keys, which are not known here anyway.
	if isSet(b, "sensitive") && !holdsResources(v) {
		return m.hidden(v, m.locate(b.header, b.address))
	}
	return v
}

func (m *module) outputs() cty.Value {
	values := map[string]cty.Value{}
	for _, name := range m.config.outputs {
		values[name] = m.output(m.config.byAddress["output."+name])
	}
	return cty.ObjectVal(values)
}

// hidden stands for a sensitive value, which so cannot reach a name, a setting or a message.
func (m *module) hidden(v cty.Value, at *tree.Location) cty.Value {
	return m.because(cause{
		at: at, label: at.Path(), secret: &v,
		message: "this is sensitive, and a topology gets printed: use a plain value, or nonsensitive()",
	})
}

// isSet reports whether a block has an attribute that is written as true.
func isSet(b *block, attribute string) bool { return isWritten(b, attribute, cty.True) }

func isWritten(b *block, attribute string, want cty.Value) bool {
	literal, ok := b.expression(attribute).(*hclsyntax.LiteralValueExpr)
	return ok && literal.Val.RawEquals(want) || literalText(b, attribute) == strconv.FormatBool(want.True())
}
