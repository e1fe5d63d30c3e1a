package tfconfig

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/topology/internal/terraform"
	"github.com/relbus/relbus/topology/internal/tree"
)

// supply gives the root module's variables their values, in Terraform's order: each source overrides those before it.
func (m *module) supply(c terraform.Configuration) error {
	m.given = map[string]func() cty.Value{}
	for _, b := range m.config.blocks {
		if text, ok := os.LookupEnv("TF_VAR_" + b.name()); ok && b.kind == "variable" {
			m.supplyText(b, text)
		}
	}
	automatic, _ := filesIn(c.Folder, ".auto.tfvars", ".auto.tfvars.json") // A file can be read although its folder cannot.
	for _, path := range append([]string{filepath.Join(c.Folder, "terraform.tfvars"), filepath.Join(c.Folder, "terraform.tfvars.json")}, automatic...) {
		if data, err := readRegular(path); err == nil {
			m.supplyFile(path, data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, path := range c.VarFiles {
		data, err := textfile.ReadBytes(path, MaxFileSize)
		if err != nil {
			return err
		}
		m.supplyFile(path, data)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Vars)) {
		if b := m.config.byAddress["var."+name]; b != nil {
			m.supplyText(b, c.Vars[name])
		} else {
			m.Fail(&tree.Location{File: cmp.Or(c.File, c.Folder)}, "the configuration has no variable %.60q%s", name, hint("var."+name, m.config.addresses()))
		}
	}
	return nil
}

// supplyFile quotes nothing of a file's values in its errors, since one may be a password.
func (m *module) supplyFile(path string, data []byte) {
	attributes, fault := m.parseVariables(path, data)
	if fault != nil {
		m.Errors = append(m.Errors, fault)
		return
	}
	for _, a := range members(&hclsyntax.Body{Attributes: attributes}) {
		if m.config.byAddress["var."+a.name] == nil {
			m.Warn("unknown-variable", locate(a.key, ""), "the configuration has no variable %.60q, so this is ignored%s", a.name, hint("var."+a.name, m.config.addresses()))
		}
		m.given[a.name] = func() cty.Value { return m.constant(attributes[a.name].Expr, locate(a.value, "var."+a.name)) }
	}
}

func (m *module) parseVariables(path string, data []byte) (hclsyntax.Attributes, *tree.Error) {
	text, fault := m.decode(path, data)
	if fault != nil {
		return nil, fault
	}
	if !isJSON(path) {
		body, fault := parseFile(path, text)
		if fault != nil {
			return nil, fault
		} else if len(body.Blocks) > 0 {
			return nil, tree.Errorf(locate(body.Blocks[0].TypeRange, ""), "a file of variables has no blocks: write NAME = VALUE")
		}
		return body.Attributes, nil
	}
	root, fault := tree.ParseJSON(path, text)
	if fault != nil {
		return nil, fault
	} else if root.Kind != tree.Object {
		return nil, tree.Errorf(root.At, "expected an object, but found %v", root.Kind)
	}
	attributes := hclsyntax.Attributes{}
	for _, field := range root.Fields {
		value := &hclsyntax.LiteralValueExpr{Val: fromTree(field.Value), SrcRange: rangeOf(field.Value.At)}
		attributes[field.Key] = &hclsyntax.Attribute{Expr: value, NameRange: rangeOf(field.At)}
	}
	return attributes, nil
}

// supplyText takes a value as typed on a command line: as it is, unless the variable's type is a collection.
func (m *module) supplyText(b *block, text string) {
	m.given[b.name()] = func() cty.Value {
		at := m.locate(b.header, b.address)
		if t, _ := variableType(b); b.expression("type") == nil || t.IsPrimitiveType() {
			return cty.StringVal(text)
		}
		e, fault := parseExpression(b.header.Filename, text, hcl.InitialPos)
		if fault != nil {
			return m.unknown(at, b.address, notConstant)
		}
		return m.constant(e, at)
	}
}

const notConstant = "the value given for this variable is not plain data: write it as JSON, with text in double quotes"

// constant evaluates an expression that may refer to nothing.
func (m *module) constant(e hclsyntax.Expression, at *tree.Location) cty.Value {
	v, diagnostics := m.newModule(&config{}, nil).evaluate(e, nil)
	if diagnostics.HasErrors() || !v.IsWhollyKnown() {
		return m.unknown(at, at.Path(), notConstant)
	}
	return v
}

// variableType is any type if none is written that today's Terraform knows.
func variableType(b *block) (cty.Type, *typeexpr.Defaults) {
	if literalText(b, "type") == "string" { // Before version 0.12, a type was in quotes.
		return cty.String, nil
	}
	if e := b.expression("type"); e != nil && hasPlainDefaults(e) {
		if t, defaults, diagnostics := typeexpr.TypeConstraintWithDefaults(e); !diagnostics.HasErrors() {
			return t, defaults
		}
	}
	return cty.DynamicPseudoType, nil
}

// hasPlainDefaults reports whether a type has no loop in it, which HCL would evaluate outside the budget.
func hasPlainDefaults(e hclsyntax.Expression) bool {
	return !hclsyntax.VisitAll(e, func(n hclsyntax.Node) hcl.Diagnostics {
		if _, isLoop := n.(*hclsyntax.ForExpr); isLoop {
			return errorAt(n.Range(), "a loop")
		}
		return nil
	}).HasErrors()
}

func (m *module) variable(b *block) cty.Value {
	at := m.locate(b.header, b.address)
	var v cty.Value
	isGiven := true
	switch {
	case m.given[b.name()] != nil:
		v = m.given[b.name()]()
	case m.caller != nil && m.caller.block.expression(b.name()) != nil:
		in := m.caller.instance
		v = m.caller.module.value(m.caller.block.expression(b.name()), in.ctx, in.address+"."+b.name())
	default:
		isGiven = false
	}
	if fallback := b.expression("default"); fallback != nil && (!isGiven || v.IsNull() && isWritten(b, "nullable", cty.False)) {
		v = m.value(fallback, nil, b.address)
	} else if !isGiven && m.caller != nil {
		return m.unknown(m.caller.module.locate(m.caller.block.header, m.caller.block.address), at.Path(), "variable %.60q has no value: set it in this module block", b.name())
	} else if !isGiven {
		return m.unknown(at, b.address, "variable %.60q has no value: give it one, or a file of variables", b.name())
	}

	if v = m.typed(v, b, at); isSet(b, "sensitive") || isSet(b, "ephemeral") {
		return m.hidden(v, at)
	}
	return v
}

// typed converts a value to its variable's type, and fills in optional attributes.
func (m *module) typed(v cty.Value, b *block, at *tree.Location) cty.Value {
	if b.constraint == nil {
		t, defaults := variableType(b)
		b.constraint = &constraint{t, defaults}
	}
	t, defaults := b.constraint.Type, b.constraint.defaults
	if m.measure(v, b.header); !v.IsKnown() || m.runaway != nil {
		return v
	}
	if v = m.completed(v, t, b.header); defaults != nil && !v.IsNull() {
		v = defaults.Apply(v)
	}
	converted, err := convert.Convert(v, t)
	switch {
	case err == nil:
		m.measure(converted, b.header)
		return converted
	case t.HasDynamicTypes(): // The items of a list(any) may differ here only because a resource has just the attributes that are set.
		return v
	default:
		return m.unknown(at, at.Path(), "the value of variable %.60q is not of its type: %.200q", b.name(), err.Error())
	}
}

// completed gives each resource in v the attributes that its type asks for and its block does not set, as unknown values.
func (m *module) completed(v cty.Value, t cty.Type, at hcl.Range) cty.Value {
	if v.IsMarked() || !v.IsKnown() || !isMapping(v) && !isSequence(v) || v.LengthInt() == 0 {
		return v
	}
	switch {
	case t.IsObjectType() && isMapping(v):
		attributes := v.AsValueMap()
		_, isResource := resourceAddress(v)
		for _, name := range slices.Sorted(maps.Keys(t.AttributeTypes())) {
			if attribute, ok := attributes[name]; ok {
				attributes[name] = m.completed(attribute, t.AttributeType(name), at)
			} else if isResource {
				attributes[name], _ = m.element(v, cty.StringVal(name), hcl.TraverseAttr{Name: name}, at)
			}
		}
		return cty.ObjectVal(attributes)
	case !t.IsCollectionType() || t.ElementType().IsPrimitiveType() || t.ElementType() == cty.DynamicPseudoType:
		return v
	case isMapping(v):
		items := v.AsValueMap()
		for key, item := range items {
			items[key] = m.completed(item, t.ElementType(), at)
		}
		return cty.ObjectVal(items)
	default:
		items := v.AsValueSlice()
		for i, item := range items {
			items[i] = m.completed(item, t.ElementType(), at)
		}
		return cty.TupleVal(items)
	}
}

// constraint is a variable's type.
type constraint struct {
	cty.Type
	defaults *typeexpr.Defaults
}
