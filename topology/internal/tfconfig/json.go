package tfconfig

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/topology/internal/tree"
)

// labelCounts has the blocks that matter, with the number of names that each takes.
var labelCounts = map[string]int{"resource": 2, "data": 2, "module": 1, "variable": 1, "output": 1, "locals": 0}

// jsonReader gives a .tf.json file the syntax tree of a .tf file, so that one evaluator serves both.
type jsonReader struct{ fault *tree.Error }

func fromJSON(root *tree.Node) (*hclsyntax.Body, *tree.Error) {
	r, body := &jsonReader{}, &hclsyntax.Body{}
	if root.Kind != tree.Object {
		return nil, tree.Errorf(root.At, "expected an object, but found %v", root.Kind)
	}
	for _, field := range root.Fields {
		if count, ok := labelCounts[field.Key]; ok {
			body.Blocks = append(body.Blocks, r.blocks(field.Key, nil, count, field.Value)...)
		}
	}
	return body, r.fault
}

func rangeOf(at *tree.Location) hcl.Range {
	position := hcl.Pos{Line: at.Line, Column: at.Column}
	return hcl.Range{Filename: at.File, Start: position, End: position}
}

func (r *jsonReader) blocks(kind string, labels []string, count int, n *tree.Node) (blocks []*hclsyntax.Block) {
	switch {
	case n.Kind == tree.List:
		for _, item := range n.Items {
			blocks = append(blocks, r.blocks(kind, labels, count, item)...)
		}
	case n.Kind != tree.Object:
		r.fault = tree.Errorf(n.At, "expected an object, but found %v", n.Kind)
	case len(labels) == count:
		blocks = append(blocks, &hclsyntax.Block{Type: kind, Labels: labels, Body: r.body(kind, n), TypeRange: rangeOf(n.At)})
	default:
		for _, field := range n.Fields {
			if field.Key != "//" {
				blocks = append(blocks, r.blocks(kind, append(labels[:len(labels):len(labels)], field.Key), count, field.Value)...)
			}
		}
	}
	return blocks
}

// body takes a nested block for an attribute, which evaluates to the same.
func (r *jsonReader) body(kind string, n *tree.Node) *hclsyntax.Body {
	body := &hclsyntax.Body{Attributes: hclsyntax.Attributes{}}
	for _, field := range n.Fields {
		var e hclsyntax.Expression
		switch at := rangeOf(field.Value.At); {
		case field.Key == "//":
		case field.Key == "dynamic" && kind != "locals":
			body.Blocks = append(body.Blocks, r.blocks(field.Key, nil, 1, field.Value)...)
		case field.Key == "content" && kind == "dynamic":
			body.Blocks = append(body.Blocks, r.blocks(field.Key, nil, 0, field.Value)...)
		case kind == "variable" && field.Key == "type", kind == "dynamic" && field.Key == "iterator":
			e = r.checked(parseExpression(at.Filename, field.Value.Text, at.Start))
		case kind == "variable":
			e = &hclsyntax.LiteralValueExpr{Val: fromTree(field.Value), SrcRange: at}
		default:
			e = r.expression(field.Value)
		}
		if e != nil {
			body.Attributes[field.Key] = &hclsyntax.Attribute{Name: field.Key, Expr: e, NameRange: rangeOf(field.At)}
		}
	}
	return body
}

func (r *jsonReader) expression(n *tree.Node) hclsyntax.Expression {
	at := rangeOf(n.At)
	switch {
	case n.Kind == tree.String && strings.Contains(n.Text, "{"):
		return r.checked(parseTemplate(at.Filename, n.Text, hcl.Pos{Line: at.Start.Line, Column: at.Start.Column + 1}))
	case n.Kind == tree.List:
		list := &hclsyntax.TupleConsExpr{SrcRange: at, OpenRange: at}
		for _, item := range n.Items {
			list.Exprs = append(list.Exprs, r.expression(item))
		}
		return list
	case n.Kind == tree.Object:
		object := &hclsyntax.ObjectConsExpr{SrcRange: at, OpenRange: at}
		for _, field := range n.Fields {
			key := r.expression(&tree.Node{Kind: tree.String, Text: field.Key, At: field.At})
			object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: key, ValueExpr: r.expression(field.Value)})
		}
		return object
	default:
		return &hclsyntax.LiteralValueExpr{Val: fromTree(n), SrcRange: at}
	}
}

func (r *jsonReader) checked(e hclsyntax.Expression, fault *tree.Error) hclsyntax.Expression {
	if fault != nil {
		r.fault = fault
		return &hclsyntax.LiteralValueExpr{Val: cty.DynamicVal}
	}
	return e
}
