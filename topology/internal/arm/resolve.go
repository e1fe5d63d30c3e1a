package arm

import (
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

// The limits on one expansion.
const (
	// MaxCopies is Azure's own limit on a loop.
	MaxCopies = 800
	// MaxWork counts the bytes of text that are read or built, and valueCost for each value.
	MaxWork = 256 << 20
	// MaxDepth is how deep values, calls and references may nest, all together.
	MaxDepth  = 256
	valueCost = 64
)

// spend reports whether the expansion may go on after so much more work.
func (x *expansion) spend(at *tree.Location, work int) bool {
	if x.spent += work; x.runaway == nil && x.spent > MaxWork {
		x.runaway = tree.Errorf(at, "the template expands to more than %d MiB, which is the limit", MaxWork>>20)
	}
	return x.runaway == nil
}

// spendOn counts a value with all that is in it, since values that share their parts can be vast.
func (x *expansion) spendOn(n *tree.Node, at *tree.Location, depth int) bool {
	return x.within(at, depth) && x.spend(at, valueCost+len(n.Text)) &&
		!slices.ContainsFunc(n.Items, func(item *tree.Node) bool { return !x.spendOn(item, at, depth+1) }) &&
		!slices.ContainsFunc(n.Fields, func(f tree.Field) bool { return !x.spend(at, len(f.Key)) || !x.spendOn(f.Value, at, depth+1) })
}

func (x *expansion) within(at *tree.Location, depth int) bool {
	if x.runaway == nil && depth > MaxDepth {
		x.runaway = tree.Errorf(at, "expressions and references nest more than %d deep, which is the limit", MaxDepth)
	}
	return x.runaway == nil
}

// resolve returns n with its expressions evaluated and its loops unrolled.
func (s scope) resolve(n *tree.Node) *tree.Node {
	s.depth++
	defer func() { s.depth-- }()
	if !s.within(n.At, s.depth) || !s.spend(n.At, valueCost) {
		return abandoned
	}
	switch n.Kind {
	case tree.String:
		return s.resolveText(n)
	case tree.List:
		list := &tree.Node{Kind: tree.List, At: n.At}
		for _, item := range n.Items {
			list.Items = append(list.Items, s.resolve(item))
		}
		return list
	case tree.Object:
		return s.resolveObject(n)
	default:
		return n
	}
}

func (s scope) resolveText(n *tree.Node) *tree.Node {
	switch {
	case !strings.HasPrefix(n.Text, "[") || !strings.HasSuffix(n.Text, "]"):
		return n
	case strings.HasPrefix(n.Text, "[["):
		return &tree.Node{Kind: tree.String, Text: n.Text[1:], At: n.At}
	}
	e, isParsed := s.parsed[n]
	if !isParsed {
		if !s.spend(n.At, len(n.Text)) {
			return abandoned
		}
		var err error
		if e, err = parseExpression(n.Text[1 : len(n.Text)-1]); err != nil {
			return s.unresolved(n.At, "expression", "this expression cannot be read: %v", err)
		}
		s.parsed[n] = e
	}
	return s.evaluate(e, n.At)
}

func (s scope) resolveObject(n *tree.Node) *tree.Node {
	object := &tree.Node{Kind: tree.Object, At: n.At}
	for _, field := range n.Fields {
		if isLoops(field) {
			for _, loop := range field.Value.Items {
				object.Add(loop.Get("name").Text, s.repeat(loop, false))
			}
			continue
		}
		key := s.resolve(&tree.Node{Kind: tree.String, Text: field.Key, At: field.At})
		if key.Kind == tree.Unresolved {
			return whole(key)
		}
		if !key.IsScalar() {
			return s.unresolved(field.At, "key", "a key must be text, not %v", key.Kind)
		}
		object.Fields = append(object.Fields, tree.Field{Key: key.Text, Value: s.resolve(field.Value), At: field.At})
	}
	return object
}

type loop struct {
	name      string
	index     int
	isUnnamed bool
}

// isLoops recognises the field that builds an object's lists by loops.
func isLoops(field tree.Field) bool {
	return strings.EqualFold(field.Key, "copy") && field.Value.Kind == tree.List &&
		!slices.ContainsFunc(field.Value.Items, func(n *tree.Node) bool { return n.Get("name") == nil })
}

// iterations returns one scope for each turn of a loop, or an unresolved value that says why not.
func (s scope) iterations(declaration *tree.Node, isUnnamed bool) (turns []scope, failure *tree.Node) {
	countNode := s.member(declaration, "count")
	if countNode.Kind == tree.Unresolved {
		return nil, whole(countNode)
	}
	count, err := strconv.Atoi(countNode.Text)
	if err != nil || count < 0 || count > MaxCopies {
		return nil, s.unresolved(declaration.At, "count", "a copy loop's count must be a whole number from 0 to %d", MaxCopies)
	}
	if !s.spend(declaration.At, count*valueCost) {
		return nil, abandoned
	}
	name := s.member(declaration, "name").Text
	for i := range count {
		turn := s
		turn.loops = append(slices.Clip(s.loops), loop{name, i, isUnnamed})
		turns = append(turns, turn)
	}
	return turns, nil
}

// repeat builds a list by a loop. Only an output's loop, like a resource's, is unnamed in copyIndex().
func (s scope) repeat(declaration *tree.Node, isUnnamed bool) *tree.Node {
	turns, failure := s.iterations(declaration, isUnnamed)
	if failure != nil {
		return failure
	}
	list := &tree.Node{Kind: tree.List, At: declaration.At}
	for _, turn := range turns {
		list.Items = append(list.Items, turn.member(declaration, "input"))
	}
	return list
}
