package arm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

var logicFunctions = map[string]function{
	"true":  {0, 0, false, func(*call) *tree.Node { return tree.NewBool(true) }},
	"false": {0, 0, false, func(*call) *tree.Node { return tree.NewBool(false) }},
	"null":  {0, 0, false, func(*call) *tree.Node { return &tree.Node{} }},
	"not":   {1, 1, false, func(c *call) *tree.Node { return tree.NewBool(!c.boolean(0)) }},
	"and":   {2, many, true, decidedBy(false)},
	"or":    {2, many, true, decidedBy(true)},
	"if": {3, 3, true, func(c *call) *tree.Node {
		if c.boolean(0) {
			return c.args[1]
		}
		return c.args[2]
	}},
	"coalesce": {1, many, true, func(c *call) *tree.Node {
		return c.args[max(0, slices.IndexFunc(c.args, func(n *tree.Node) bool { return n.Kind != tree.Null }))]
	}},
	"bool": {1, 1, false, func(c *call) *tree.Node {
		if c.args[0].Kind == tree.Number {
			return tree.NewBool(c.integer(0) != 0)
		}
		return tree.NewBool(c.boolean(0))
	}},

	"fail": {1, 1, false, func(c *call) *tree.Node {
		return c.unresolved(c.at, c.name, "the template refuses its parameters: %.300q", c.text(0))
	}},

	"equals":          {2, 2, true, equals},
	"less":            {2, 2, false, func(c *call) *tree.Node { return tree.NewBool(c.order() < 0) }},
	"lessorequals":    {2, 2, false, func(c *call) *tree.Node { return tree.NewBool(c.order() <= 0) }},
	"greater":         {2, 2, false, func(c *call) *tree.Node { return tree.NewBool(c.order() > 0) }},
	"greaterorequals": {2, 2, false, func(c *call) *tree.Node { return tree.NewBool(c.order() >= 0) }},

	"int": {1, 1, false, func(c *call) *tree.Node { return tree.NewInt(c.integer(0)) }},
	"add": {2, 2, false, fold(func(a, b int64) int64 { return a + b })},
	"sub": {2, 2, false, fold(func(a, b int64) int64 { return a - b })},
	"mul": {2, 2, false, fold(func(a, b int64) int64 { return a * b })},
	"div": {2, 2, false, division(func(a, b int64) int64 { return a / b })},
	"mod": {2, 2, false, division(func(a, b int64) int64 { return a % b })},
	"min": {1, many, false, fold(func(a, b int64) int64 { return min(a, b) })},
	"max": {1, many, false, fold(func(a, b int64) int64 { return max(a, b) })},
}

// decidedBy makes and() and or(), which one argument can settle even if another is unresolved.
func decidedBy(decisive bool) func(*call) *tree.Node {
	return func(c *call) *tree.Node {
		for _, argument := range c.args {
			if value, ok := truth(argument); ok && value == decisive {
				return tree.NewBool(decisive)
			}
		}
		for i := range c.args {
			c.boolean(i)
		}
		return tree.NewBool(!decisive)
	}
}

func equals(c *call) *tree.Node {
	isNothing := func(n *tree.Node) bool { return n.Kind == tree.Null || n.Kind == tree.String && n.Text == "" }
	a, b := c.args[0], c.args[1]
	if isNothing(a) && isSomething(b) || isNothing(b) && isSomething(a) {
		return tree.NewBool(false)
	}
	return tree.NewBool(c.identity(a) == c.identity(b))
}

func (c *call) order() int {
	if c.args[0].Kind == tree.Number {
		return cmp.Compare(c.integer(0), c.integer(1))
	}
	// Azure sorts by letter first, and then puts lower case before upper.
	a, b := c.text(0), c.text(1)
	return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(b, a))
}

func fold(combine func(a, b int64) int64) func(*call) *tree.Node {
	return func(c *call) *tree.Node {
		if len(c.args) == 1 && len(c.args[0].Items) > 0 {
			if c.args = c.list(0); c.failure != nil {
				return c.failure
			}
		}
		result := c.integer(0)
		for i := 1; i < len(c.args); i++ {
			result = combine(result, c.integer(i))
		}
		return tree.NewInt(result)
	}
}

func division(divide func(a, b int64) int64) func(*call) *tree.Node {
	return func(c *call) *tree.Node {
		if c.integer(1) == 0 {
			return c.refuse("it divides by zero")
		}
		return tree.NewInt(divide(c.integer(0), c.integer(1)))
	}
}
