package tfconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// value evaluates a whole expression. If that fails, the value is unknown, and so a fault only where it is needed.
func (m *module) value(e hclsyntax.Expression, ctx *hcl.EvalContext, path string) cty.Value {
	v, diagnostics := m.evaluate(e, ctx)
	if diagnostics.HasErrors() {
		fault := faultOf(diagnostics, e.Range().Filename)
		return m.unknown(m.locate(rangeOf(fault.At), path), m.prefix()+path, "%s", fault.Message)
	}
	return v
}

// evaluate keeps every step within the budget. ctx has each, count and the variables of loops.
func (m *module) evaluate(e hclsyntax.Expression, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	m.depth++
	defer func() { m.depth-- }()
	if !m.within(e.Range(), m.depth, MaxDepth, "expressions and references nest more than %d deep") || !m.spend(e.Range(), stepCost) {
		return cty.DynamicVal, errorAt(e.Range(), "abandoned")
	}
	switch e := e.(type) {
	case *hclsyntax.ParenthesesExpr:
		return m.evaluate(e.Expression, ctx)
	case *hclsyntax.TemplateWrapExpr:
		return m.evaluate(e.Wrapped, ctx)
	case *hclsyntax.ScopeTraversalExpr:
		v, rest, diagnostics := m.reference(e.Traversal, ctx)
		return m.traverse(v, rest, diagnostics)
	case *hclsyntax.RelativeTraversalExpr:
		v, diagnostics := m.evaluate(e.Source, ctx)
		return m.traverse(v, e.Traversal, diagnostics)
	case *hclsyntax.IndexExpr:
		return m.index(e, ctx)
	case *hclsyntax.ConditionalExpr:
		return m.conditional(e, ctx)
	case *hclsyntax.AnonSymbolExpr:
		return e.Value(ctx)
	case *hclsyntax.TemplateExpr:
		return m.template(e, ctx)
	case *hclsyntax.FunctionCallExpr:
		return m.call(e, ctx)
	default:
		return m.delegate(e, ctx)
	}
}

// operand is a part of an expression that HCL evaluates. It leads back here, so that references and limits apply.
type operand struct {
	hclsyntax.Expression
	module *module
	// blame gets the cause of the first operand that is unknown, if that would make the result so.
	blame **cause
}

func (o operand) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	v, diagnostics := o.module.evaluate(o.Expression, ctx)
	if o.blame != nil && *o.blame == nil && !v.IsKnown() {
		*o.blame = markedCause(v)
	}
	return v, diagnostics
}

// delegate has HCL evaluate a copy of e whose parts are operands.
func (m *module) delegate(written hclsyntax.Expression, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	var blame *cause
	wrap := func(blame **cause, parts ...*hclsyntax.Expression) {
		for _, part := range parts {
			if *part != nil {
				*part = operand{*part, m, blame}
			}
		}
	}
	copied := written
	switch e := written.(type) {
	case *hclsyntax.BinaryOpExpr:
		e = new(*e)
		wrap(&blame, &e.LHS, &e.RHS)
		copied = e
	case *hclsyntax.UnaryOpExpr:
		e = new(*e)
		wrap(&blame, &e.Val)
		copied = e
	case *hclsyntax.ForExpr:
		e = new(*e)
		wrap(&blame, &e.CollExpr, &e.KeyExpr, &e.CondExpr)
		wrap(nil, &e.ValExpr)
		copied = e
	case *hclsyntax.SplatExpr:
		e = new(*e)
		wrap(&blame, &e.Source)
		wrap(nil, &e.Each)
		copied = e
	case *hclsyntax.TemplateJoinExpr:
		e = new(*e)
		wrap(&blame, &e.Tuple)
		copied = e
	case *hclsyntax.TupleConsExpr:
		e = new(*e)
		e.Exprs = slices.Clone(e.Exprs)
		for i := range e.Exprs {
			wrap(nil, &e.Exprs[i])
		}
		copied = e
	case *hclsyntax.ObjectConsExpr:
		e = new(*e)
		e.Items = slices.Clone(e.Items)
		for i := range e.Items {
			wrap(&blame, &e.Items[i].KeyExpr)
			wrap(nil, &e.Items[i].ValueExpr)
		}
		copied = e
	case *hclsyntax.ObjectConsKeyExpr:
		if _, isName := e.Wrapped.(*hclsyntax.ScopeTraversalExpr); e.ForceNonLiteral || !isName && hcl.ExprAsKeyword(e.Wrapped) == "" {
			return m.evaluate(e.Wrapped, ctx)
		}
	}

	v, diagnostics := copied.Value(ctx)
	if m.measure(v, written.Range()); m.runaway != nil {
		return cty.DynamicVal, errorAt(written.Range(), "abandoned")
	}
	if !v.IsKnown() && blame != nil {
		return m.derived(blame), firstError(diagnostics)
	}
	return m.settled(v), firstError(diagnostics)
}

// firstError keeps a loop's errors, one for each turn, from piling up.
func firstError(diagnostics hcl.Diagnostics) hcl.Diagnostics {
	return diagnostics[:min(1, len(diagnostics))]
}

func (m *module) traverse(v cty.Value, steps hcl.Traversal, diagnostics hcl.Diagnostics) (cty.Value, hcl.Diagnostics) {
	for _, step := range steps {
		if diagnostics.HasErrors() {
			break
		}
		switch step := step.(type) {
		case hcl.TraverseAttr:
			v, diagnostics = m.element(v, cty.StringVal(step.Name), step, step.SrcRange)
		case hcl.TraverseIndex:
			m.measure(step.Key, step.SrcRange)
			v, diagnostics = m.element(v, step.Key, step, step.SrcRange)
		}
	}
	return v, diagnostics
}

func (m *module) index(e *hclsyntax.IndexExpr, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	collection, diagnostics := m.evaluate(e.Collection, ctx)
	if diagnostics.HasErrors() {
		return cty.DynamicVal, diagnostics
	}
	key, diagnostics := m.evaluate(e.Key, ctx)
	if diagnostics.HasErrors() || !key.IsKnown() {
		return m.derived(markedCause(key)), diagnostics
	}
	key, _ = key.UnmarkDeep()
	return m.element(collection, key, hcl.TraverseIndex{Key: key, SrcRange: e.BracketRange}, e.BracketRange)
}

// element takes one step into a value. A resource has more attributes than its block sets, and those are unknown.
func (m *module) element(from, key cty.Value, step hcl.Traverser, at hcl.Range) (cty.Value, hcl.Diagnostics) {
	if m.runaway != nil {
		return cty.DynamicVal, errorAt(at, "abandoned")
	}
	name, isName := m.textOf(key, at)
	if c := markedCause(from); c != nil && !from.IsKnown() {
		return m.because(cause{at: c.at, message: c.message, label: fmt.Sprintf("%.200s.%s", c.label, plain(name)), isDerived: c.isDerived}), nil
	}
	if address, ok := resourceAddress(from); ok && isName && !from.Type().HasAttribute(name) {
		label := address + "." + plain(name)
		return m.unknown(locate(at, ""), label, "%s%s", label, untilApplied), nil
	}
	return step.TraversalStep(from)
}

// conditional evaluates one branch. Terraform also brings both to one type, which needs every resource's schema.
func (m *module) conditional(e *hclsyntax.ConditionalExpr, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	condition, diagnostics := m.evaluate(e.Condition, ctx)
	if diagnostics.HasErrors() || !condition.IsKnown() {
		return m.derived(markedCause(condition)), diagnostics
	}
	condition, _ = condition.Unmark()
	switch condition, err := convert.Convert(condition, cty.Bool); {
	case err != nil || condition.IsNull():
		return cty.DynamicVal, errorAt(e.Condition.Range(), "a condition must be true or false")
	case condition.True():
		return m.evaluate(e.TrueResult, ctx)
	default:
		return m.evaluate(e.FalseResult, ctx)
	}
}

// template keeps what is known of a string that has unknown parts.
func (m *module) template(e *hclsyntax.TemplateExpr, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	var text strings.Builder
	isKnown := true
	for _, part := range e.Parts {
		v, diagnostics := m.evaluate(part, ctx)
		if diagnostics.HasErrors() {
			return cty.DynamicVal, diagnostics
		}
		piece, ok := m.textOf(v, part.Range())
		if !ok {
			return cty.DynamicVal, errorAt(part.Range(), "only a string, a number or a boolean can be part of a string, and not null")
		}
		if !m.afford(e.Range(), (text.Len()+len(piece))/textPart) {
			return cty.DynamicVal, errorAt(e.Range(), "abandoned")
		}
		text.WriteString(piece)
		isKnown = isKnown && v.IsKnown()
	}
	if !isKnown {
		return m.partlyKnown(text.String()), nil
	}
	return cty.StringVal(text.String()), nil
}
