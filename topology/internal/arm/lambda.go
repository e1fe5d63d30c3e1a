package arm

import (
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

var lambdaFunctions = map[string]function{
	"lambdavariables": {1, 1, false, lambdaVariable},
	"map":             {2, 2, false, mapItems},
	"filter":          {2, 2, false, filterItems},
	"reduce":          {3, 3, true, reduce},
	"sort":            {2, 2, false, sortItems},
	"toobject":        {2, 3, false, toObject},
	"groupby":         {2, 2, false, groupBy},
	"mapvalues":       {2, 2, false, mapValues},
}

// binding is a lambda's variable, in a list that runs outwards.
type binding struct {
	name  string
	value *tree.Node
	outer *binding
}

func lambdaVariable(c *call) *tree.Node {
	for b := c.bindings; b != nil; b = b.outer {
		if strings.EqualFold(b.name, c.text(0)) {
			return b.value
		}
	}
	return c.refuse("no lambda around it has the variable %.60q", c.text(0))
}

// apply calls the lambda that is argument i. It may name fewer variables than there are values.
func (c *call) apply(i int, values ...*tree.Node) *tree.Node {
	lambda, inner := c.written[i], c.scope
	count := len(lambda.arguments) - 1
	if c.failure != nil {
		return c.failure
	} else if !lambda.isLambda() || count < 0 || count > len(values) {
		return c.refuse("argument %d must be a lambda of at most %d variables", i+1, len(values))
	}
	for j, name := range lambda.arguments[:count] {
		inner.bindings = &binding{c.textOf(c.evaluate(name, c.at)), values[j], inner.bindings}
	}
	return inner.evaluate(lambda.arguments[count], c.at)
}

// holds calls a lambda that gives true or false.
func (c *call) holds(i int, values ...*tree.Node) bool {
	result := c.apply(i, values...)
	isTrue, ok := truth(result)
	if !ok {
		c.wrong(result, "true or false from its lambda")
	}
	return isTrue
}

func mapItems(c *call) *tree.Node {
	list := tree.NewList()
	for i, item := range c.list(0) {
		list.Items = append(list.Items, c.apply(1, item, tree.NewInt(int64(i))))
	}
	return list
}

func filterItems(c *call) *tree.Node {
	list := tree.NewList()
	for i, item := range c.list(0) {
		if c.holds(1, item, tree.NewInt(int64(i))) {
			list.Items = append(list.Items, item)
		}
	}
	return list
}

func reduce(c *call) *tree.Node {
	result := c.args[1]
	for i, item := range c.list(0) {
		result = c.apply(2, result, item, tree.NewInt(int64(i)))
	}
	return result
}

func sortItems(c *call) *tree.Node {
	return tree.NewList(slices.SortedStableFunc(slices.Values(c.list(0)), func(a, b *tree.Node) int {
		if c.holds(1, a, b) {
			return -1
		}
		return 0 // A stable sort asks only whether one comes before the other.
	})...)
}

func toObject(c *call) *tree.Node {
	object := newObjectBuilder(c.at)
	for _, item := range c.list(0) {
		key := c.textOf(c.apply(1, item))
		if len(c.args) == 3 {
			item = c.apply(2, item)
		}
		if object.get(key) != nil {
			return c.refuse("two items have the key %.60q", key)
		}
		object.set(key, item)
	}
	return object.Node
}

func groupBy(c *call) *tree.Node {
	groups := newObjectBuilder(c.at)
	for _, item := range c.list(0) {
		key := c.textOf(c.apply(1, item))
		if groups.get(key) == nil {
			groups.set(key, &tree.Node{Kind: tree.List, At: c.at})
		}
		group := groups.get(key)
		group.Items = append(group.Items, item)
	}
	return groups.Node
}

func mapValues(c *call) *tree.Node {
	object := tree.NewObject()
	for _, field := range c.fields(c.args[0]) {
		object.Add(field.Key, c.apply(1, field.Value))
	}
	return object
}

// userFunction calls a function that the template defines. Any other is Azure's, or misspelt.
func userFunction(c *call) *tree.Node {
	namespace, name, _ := strings.Cut(c.name, ".")
	for _, group := range c.template.Get("functions").Members() {
		members := group.Get("members")
		if members == nil || !strings.EqualFold(group.TextOf("namespace"), namespace) {
			continue
		}
		if i := slices.IndexFunc(members.Fields, func(f tree.Field) bool { return strings.EqualFold(f.Key, name) }); i >= 0 {
			return c.run(members.Fields[i].Value)
		}
	}
	return c.onlyInAzure()
}

func (c *call) run(definition *tree.Node) *tree.Node {
	parameters, output := definition.Get("parameters").Members(), definition.Get("output")
	if len(parameters) != len(c.args) || output == nil {
		return c.refuse("it is not defined for %d arguments", len(c.args))
	}
	inner := scope{expansion: c.expansion, frame: newFrame(c.template)}
	inner.caller = c.frame
	for i, parameter := range parameters {
		name := parameter.TextOf("name")
		inner.parameters[strings.ToLower(name)] = &symbol{name: name, declaration: parameter, value: c.args[i]}
	}
	return inner.member(output, "value")
}
