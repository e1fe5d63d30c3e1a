package tfconfig

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// call is one use of a function, with its arguments evaluated.
type call struct {
	*module
	name string
	at   hcl.Range
	args []cty.Value
}

func (m *module) call(e *hclsyntax.FunctionCallExpr, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	c := &call{module: m, name: strings.TrimPrefix(e.Name, "core::"), at: e.Range()}
	if c.name == "try" || c.name == "can" {
		return c.attempt(e.Args, ctx)
	}
	for _, argument := range e.Args {
		v, diagnostics := m.evaluate(argument, ctx)
		if diagnostics.HasErrors() {
			return cty.DynamicVal, diagnostics
		}
		c.args = append(c.args, v)
	}
	if e.ExpandFinal && len(c.args) > 0 {
		last := c.args[len(c.args)-1]
		list, _ := last.Unmark()
		if !list.IsKnown() {
			return m.derived(markedCause(last)), nil
		} else if !isSequence(list) {
			return c.fail(`only a list can be expanded with "..."`)
		}
		c.args = append(c.args[:len(c.args)-1], list.AsValueSlice()...)
	}

	if f, ok := ownFunctions[c.name]; ok {
		if len(c.args) < f.least || len(c.args) > f.most {
			return c.fail("it does not take %d arguments", len(c.args))
		}
		if i := slices.IndexFunc(c.args, isUnknown); i >= 0 && !f.lenient {
			return m.derived(markedCause(c.args[i])), nil
		}
		return f.run(c)
	}
	if f, ok := libraryFunctions[c.name]; ok {
		return c.run(f, c.args...)
	}
	m.spend(c.at, 100*stepCost)
	advice := ""
	if !slices.Contains(otherFunctions, c.name) {
		advice = hint(c.name, slices.Concat(slices.Sorted(maps.Keys(libraryFunctions)), slices.Sorted(maps.Keys(ownFunctions))))
	}
	advice = cmp.Or(advice, `: write the value out, or read what "terraform show -json" prints of a state or plan`)
	return m.because(cause{at: locate(c.at, ""), label: c.name, isDerived: true, message: fmt.Sprintf("the function %.60q is left to Terraform%s", c.name, advice)}), nil
}

func isUnknown(v cty.Value) bool { return !v.IsKnown() }

func isSequence(v cty.Value) bool {
	t := v.Type()
	return !v.IsNull() && (t.IsListType() || t.IsTupleType() || t.IsSetType())
}

func isMapping(v cty.Value) bool {
	return !v.IsNull() && (v.Type().IsMapType() || v.Type().IsObjectType())
}

func (c *call) fail(format string, args ...any) (cty.Value, hcl.Diagnostics) {
	return cty.DynamicVal, errorAt(c.at, "%s() fails: %s", c.name, fmt.Sprintf(format, args...))
}

// attempt is try() and can(). HCL's give up if anything deep in the result is unknown, as a resource's always is here.
func (c *call) attempt(arguments []hclsyntax.Expression, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	diagnostics := errorAt(c.at, "%s() needs an argument", c.name)
	for _, argument := range arguments {
		var v cty.Value
		switch v, diagnostics = c.evaluate(argument, ctx); {
		case c.name == "can" && (diagnostics.HasErrors() || v.IsKnown()):
			return cty.BoolVal(!diagnostics.HasErrors()), nil
		case c.name == "can":
			return c.derived(markedCause(v)), nil
		case !diagnostics.HasErrors():
			return v, nil
		}
	}
	return cty.DynamicVal, diagnostics
}

// run has HCL convert the arguments and call a function of the library's kind.
func (c *call) run(f function.Function, args ...cty.Value) (cty.Value, hcl.Diagnostics) {
	e := &hclsyntax.FunctionCallExpr{Name: c.name, NameRange: c.at, OpenParenRange: c.at, CloseParenRange: c.at}
	sizes := make([]int, len(args))
	for i, argument := range args {
		sizes[i] = c.measure(argument, c.at)
		e.Args = append(e.Args, &hclsyntax.LiteralValueExpr{Val: argument, SrcRange: c.at})
	}
	if c.runaway != nil || !c.affordResult(args, sizes) {
		return c.fail("abandoned")
	}
	v, diagnostics := e.Value(&hcl.EvalContext{Functions: map[string]function.Function{c.name: f}})
	if c.measure(v, c.at); c.runaway != nil {
		return c.fail("abandoned")
	}
	if !v.IsKnown() {
		return c.derived(innerCause(cty.TupleVal(args))), firstError(diagnostics)
	}
	return c.settled(v), firstError(diagnostics)
}

// width matches a number in a format, which may ask for that much padding.
var width = regexp.MustCompile(`%[-+# 0]*(\d*)\.?(\d*)`)

// affordResult pays beforehand for the functions whose result, or work, can be far larger than their arguments.
func (c *call) affordResult(args []cty.Value, sizes []int) bool {
	if len(args) == 0 {
		return true
	}
	first, _ := args[0].Unmark()
	text, _ := c.textOf(first, c.at)
	count := func(v cty.Value) float64 {
		if v, _ = v.Unmark(); v.IsKnown() && isSequence(v) {
			return float64(v.LengthInt())
		}
		return 1
	}
	parts, largest := 0.0, float64(slices.Max(sizes))
	switch c.name {
	case "distinct":
		return c.spend(c.at, int(count(first)*largest/4))
	case "setproduct":
		parts = float64(len(args))
		for _, argument := range args {
			parts = min(parts*count(argument), 2*MaxValue)
		}
	case "join":
		parts = largest * float64(len(text)) / textPart
	case "replace":
		replacement, _ := c.textOf(args[len(args)-1], c.at)
		parts = float64(len(text)+1) * float64(len(replacement)) / textPart
	case "indent":
		spaces, _ := strconv.ParseFloat(text, 64)
		lines, _ := c.textOf(args[len(args)-1], c.at)
		parts = spaces * float64(1+strings.Count(lines, "\n")) / textPart
	case "format", "formatlist":
		// formatlist repeats its format, and each argument that is no list, for every item.
		turns, item := 1.0, 1.0
		for i, argument := range args {
			if c.name == "formatlist" {
				turns, item = max(turns, count(argument)), max(item, float64(sizes[i])/max(1, count(argument)))
			} else {
				item = largest
			}
		}
		parts = float64(sizes[0])
		for _, verb := range width.FindAllStringSubmatch(text, -1) {
			padding, _ := strconv.ParseFloat("0"+verb[1], 64)
			precision, _ := strconv.ParseFloat("0"+verb[2], 64)
			parts += (padding+precision)/textPart + item
		}
		parts *= turns
	}
	return c.afford(c.at, int(min(parts, 2*MaxValue)))
}
