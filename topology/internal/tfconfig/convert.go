package tfconfig

import (
	"fmt"
	"strconv"

	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/topology/internal/tree"
)

// fromTree converts JSON or YAML.
func fromTree(n *tree.Node) cty.Value {
	switch n.Kind {
	case tree.Bool:
		return cty.BoolVal(n.IsTrue())
	case tree.Number:
		if number, err := cty.ParseNumberVal(n.Text); err == nil {
			return number
		}
		return cty.StringVal(n.Text)
	case tree.String:
		return cty.StringVal(n.Text)
	case tree.List:
		items := make([]cty.Value, len(n.Items))
		for i, item := range n.Items {
			items[i] = fromTree(item)
		}
		return cty.TupleVal(items)
	case tree.Object:
		fields := map[string]cty.Value{}
		for _, field := range n.Fields {
			fields[field.Key] = fromTree(field.Value)
		}
		return cty.ObjectVal(fields)
	default:
		return cty.NullVal(cty.DynamicPseudoType)
	}
}

// toTree converts an attribute's value. What is unknown in it has the place of its cause.
func (e *evaluation) toTree(v cty.Value, at *tree.Location) *tree.Node {
	unresolved := func(c *cause) *tree.Node { return &tree.Node{Kind: tree.Unresolved, Text: c.message, At: c.at} }
	if !v.IsKnown() {
		return unresolved(e.causeOf(v, rangeOf(at)))
	}
	v, _ = v.Unmark()
	n := &tree.Node{At: at}
	switch t := v.Type(); {
	case v.IsNull(), !e.spend(rangeOf(at), stepCost):
	case t == cty.String && hasPlaceholder(v.AsString()):
		if c := e.lastCause(v.AsString()); c != nil {
			return unresolved(c)
		}
		return unresolved(e.causeOf(v, rangeOf(at)))
	case t == cty.String:
		e.spend(rangeOf(at), len(v.AsString())/4)
		n.Kind, n.Text = tree.String, v.AsString()
	case t == cty.Number:
		n.Kind, n.Text = tree.Number, v.AsBigFloat().Text('f', -1)
	case t == cty.Bool:
		n.Kind, n.Text = tree.Bool, strconv.FormatBool(v.True())
	case t.IsObjectType(), t.IsMapType():
		n.Kind = tree.Object
		for key, element := range v.Elements() {
			if name := key.AsString(); name != resourceMark {
				n.Add(name, e.toTree(element, tree.NewLocation(at.File, at.Line, at.Column, fmt.Sprintf("%s.%s", at.Path(), plain(name)))))
			}
		}
	default:
		n.Kind = tree.List
		for _, element := range v.Elements() {
			n.Items = append(n.Items, e.toTree(element, at))
		}
	}
	return n
}

// plain quotes a name for a path, unless it is short and safe to print.
func plain(name string) string {
	if quoted := fmt.Sprintf("%.60q", name); quoted != `"`+name+`"` {
		return quoted
	}
	return name
}
