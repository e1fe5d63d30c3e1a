package arm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

// function is one of the template language's.
type function struct {
	least, most int // Arguments.
	// lenient functions are given their unresolved arguments too.
	lenient bool
	run     func(*call) *tree.Node
}

const many = 1 << 30

// call is one use of a function. Its methods read arguments and note the first
// that is wrong, so that a function need not check each.
type call struct {
	scope
	name string
	at   *tree.Location
	args []*tree.Node
	// written has the arguments before evaluation, which is how a lambda is used.
	written []expression
	failure *tree.Node
}

func (s scope) evaluate(e expression, at *tree.Location) *tree.Node {
	s.depth++
	defer func() { s.depth-- }()
	if !s.within(at, s.depth) || !s.spend(at, valueCost) {
		return abandoned
	}
	result := e.literal
	// Bicep writes a loop's whole collection out again wherever an item is used.
	isConstant := result == nil && len(e.needs) == 0 && e.source != ""
	if isConstant {
		result = s.collections[e.source]
	}
	if result == nil {
		if result = s.call(e, at); isConstant && (result.Kind == tree.List || result.Kind == tree.Object) {
			s.collections[e.source] = result
		}
	}
	if result.At == nil && result != abandoned {
		result.At = at
	}
	return result
}

func (s scope) call(e expression, at *tree.Location) *tree.Node {
	c := &call{scope: s, name: e.function, at: at, written: e.arguments}
	f, ok := functions[strings.ToLower(e.function)]
	if !ok {
		f = function{0, many, true, userFunction}
	}
	if len(e.arguments) < f.least || len(e.arguments) > f.most {
		return c.refuse("it does not take %d arguments", len(e.arguments))
	}
	for i, argument := range e.arguments {
		value := unevaluated
		if !argument.isLambda() && !c.isBranchNotTaken(i) {
			value = s.evaluate(argument, at)
		}
		s.spend(at, len(value.Text))
		c.args = append(c.args, value)
	}
	if s.runaway != nil {
		return abandoned
	}
	if i := slices.IndexFunc(c.args, isUnresolved); i >= 0 && !f.lenient {
		return c.derivedFrom(c.args[i])
	}
	result := f.run(c)
	if c.failure != nil {
		return c.failure
	}
	return result
}

// unevaluated stands for an argument that is evaluated later, or never.
var unevaluated = &tree.Node{At: &tree.Location{}}

func (c *call) isBranchNotTaken(i int) bool {
	if i == 0 || !strings.EqualFold(c.name, "if") {
		return false
	}
	condition, ok := truth(c.args[0])
	return !ok || condition != (i == 1)
}

// onlyInAzure is the result of a function that needs a deployment.
func (c *call) onlyInAzure() *tree.Node {
	advice := ": write the value out, or make it a parameter and give that"
	if name := strings.ToLower(c.name); !slices.Contains(deploymentFunctions, name) && functions[name].run == nil {
		c.spend(c.at, valueCost*len(functionNames))
		advice = cmp.Or(hint(name, functionNames), advice)
	}
	return c.derivedFrom(c.unresolved(c.at, c.name, "the function %.60q cannot be evaluated outside Azure%s", c.name, advice))
}

// deploymentFunctions are known to exist, so that none is taken for a misspelling.
var deploymentFunctions = []string{
	"uniquestring", "guid", "newguid", "utcnow", "deployment", "deployer", "resourcegroup", "subscription",
	"tenant", "managementgroup", "environment", "listkeys", "resourceinfo", "uri",
}

func (c *call) refuse(format string, args ...any) *tree.Node {
	name := c.name + "()"
	if c.name == indexOperator {
		name = "an index"
	}
	return c.failWith(c.unresolved(c.at, c.name, "%s fails: %s", name, fmt.Sprintf(format, args...)))
}

func (c *call) failWith(n *tree.Node) *tree.Node {
	if c.failure == nil {
		c.failure = n
	}
	return c.failure
}

// afford reports whether a result of this size may be built.
func (c *call) afford(work int) bool {
	if !c.spend(c.at, work) {
		c.failWith(abandoned)
	}
	return c.failure == nil
}

func (c *call) wrong(n *tree.Node, want string) {
	if n.Kind == tree.Unresolved {
		c.failWith(c.derivedFrom(n))
	} else {
		c.refuse("it needs %s, and was given %v", want, n.Kind)
	}
}

func (c *call) text(i int) string { return c.textOf(c.args[i]) }

func (c *call) textOf(n *tree.Node) string {
	switch {
	case n.IsTrue():
		return "True"
	case n.Kind == tree.Bool:
		return "False"
	case !n.IsScalar() && n.Kind != tree.Null:
		c.wrong(n, "text")
	}
	return n.Text
}

func (c *call) integer(i int) int64 {
	number, err := strconv.ParseInt(strings.TrimSpace(c.args[i].Text), 10, 64)
	if err != nil {
		c.wrong(c.args[i], "a whole number")
	}
	return number
}

func (c *call) boolean(i int) bool {
	value, ok := truth(c.args[i])
	if !ok {
		c.wrong(c.args[i], "true or false")
	}
	return value
}

func truth(n *tree.Node) (value, ok bool) {
	value = strings.EqualFold(n.Text, "true")
	return value, value || strings.EqualFold(n.Text, "false")
}

func (c *call) list(i int) []*tree.Node { return c.items(c.args[i]) }

func (c *call) items(n *tree.Node) []*tree.Node {
	if n.Kind != tree.List {
		c.wrong(n, "a list")
	}
	if !c.afford(valueCost * len(n.Items)) {
		return nil
	}
	return n.Items
}

func (c *call) fields(n *tree.Node) []tree.Field {
	if n.Kind != tree.Object {
		c.wrong(n, "an object")
	}
	if !c.afford(valueCost * len(n.Fields)) {
		return nil
	}
	return n.Fields
}

// json is a value's text, and so what tells it from other values.
func (c *call) json(n *tree.Node) string {
	if !c.spendOn(n, c.at, 0) {
		c.failWith(abandoned)
		return ""
	}
	text, err := tree.JSON(n)
	if unknown := firstUnresolved(n); unknown != nil {
		c.wrong(unknown, "")
	} else if err != nil {
		c.refuse("%v", err)
	}
	return string(text)
}

// identity is the same for equal values, whatever the order of their keys.
func (c *call) identity(n *tree.Node) string {
	if c.json(n); c.failure != nil {
		return ""
	}
	return c.json(sorted(n))
}

func sorted(n *tree.Node) *tree.Node {
	result := &tree.Node{Kind: n.Kind, Text: n.Text}
	for _, item := range n.Items {
		result.Items = append(result.Items, sorted(item))
	}
	for _, field := range n.Fields {
		result.Add(strings.ToLower(field.Key), sorted(field.Value))
	}
	slices.SortFunc(result.Fields, func(a, b tree.Field) int { return strings.Compare(a.Key, b.Key) })
	return result
}

var (
	functions     map[string]function
	functionNames []string
)

// The table is filled here because its functions refer back to it.
func init() {
	functions = map[string]function{
		"parameters": {1, 1, false, func(c *call) *tree.Node { return c.parameter(c.text(0), c.at) }},
		"variables":  {1, 1, false, func(c *call) *tree.Node { return c.variable(c.text(0), c.at) }},
		"copyindex":  {0, 2, false, copyIndex},
	}
	maps.Copy(functions, logicFunctions)
	maps.Copy(functions, textFunctions)
	maps.Copy(functions, collectionFunctions)
	maps.Copy(functions, lambdaFunctions)
	maps.Copy(functions, referenceFunctions)
	functionNames = slices.Sorted(maps.Keys(functions))
}

func copyIndex(c *call) *tree.Node {
	name, offset := "", int64(0)
	for i, argument := range c.args {
		if argument.Kind == tree.String {
			name = argument.Text
		} else {
			offset = c.integer(i)
		}
	}
	for _, l := range slices.Backward(c.loops) {
		if name == "" && l.isUnnamed || name != "" && strings.EqualFold(l.name, name) {
			return tree.NewInt(int64(l.index) + offset)
		}
	}
	return c.refuse("no such copy loop is around it")
}
