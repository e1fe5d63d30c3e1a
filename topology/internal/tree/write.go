package tree

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// JSON writes n on one line. Unlike encoding/json it escapes every unprintable
// character, so that a name cannot steer the terminal that shows it.
func JSON(n *Node) (line []byte, err error) {
	if err := checkWritable(n); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encodeJSON(n, encoder, &text)
	for _, r := range text.String() {
		if unicode.IsPrint(r) {
			line = utf8.AppendRune(line, r)
		} else if r != '\n' { // The encoder ends each value with a line break.
			for _, unit := range utf16.AppendRune(nil, r) {
				line = fmt.Appendf(line, `\u%04x`, unit)
			}
		}
	}
	return line, nil
}

// encodeJSON writes the brackets itself, because encoding/json has no object that keeps its keys in order.
func encodeJSON(n *Node, encoder *json.Encoder, out *bytes.Buffer) {
	if n.Kind != List && n.Kind != Object {
		scalars := [...]any{Null: nil, Bool: n.IsTrue(), Number: json.Number(n.Text), String: n.Text}
		_ = encoder.Encode(scalars[n.Kind]) // checkWritable has refused what would fail.
		return
	}
	brackets, comma := [...]string{List: "[]", Object: "{}"}[n.Kind], ""
	out.WriteByte(brackets[0])
	for _, item := range n.Items {
		out.WriteString(comma)
		encodeJSON(item, encoder, out)
		comma = ","
	}
	for _, field := range n.Fields {
		out.WriteString(comma)
		encodeJSON(NewString(field.Key), encoder, out)
		out.WriteByte(':')
		encodeJSON(field.Value, encoder, out)
		comma = ","
	}
	out.WriteByte(brackets[1])
}

// YAML writes n in block style. It quotes every string that YAML 1.1 or 1.2
// might take for something else.
func YAML(n *Node) ([]byte, error) {
	if err := checkWritable(n); err != nil {
		return nil, err
	}
	return []byte(yamlNode(n, 1).String() + "\n"), nil
}

var (
	plainText    = regexp.MustCompile(`^([$A-Za-z][\w./$-]*|(\d+(\.\d+)?(h|m|s|ms))+)$`)
	reservedWord = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// yamlNode builds the library's syntax tree, because its encoder leaves text such as 1e3 without quotes.
func yamlNode(n *Node, column int) ast.Node {
	t := &token.Token{Value: n.Text, Position: &token.Position{Column: column}}
	switch {
	case n.Kind == List:
		list := ast.Sequence(t, false)
		for _, item := range n.Items {
			list.Values = append(list.Values, yamlNode(item, column+2))
		}
		return list
	case n.Kind == Object:
		object := ast.Mapping(t, false)
		for _, field := range n.Fields {
			key := yamlNode(NewString(field.Key), column).(ast.MapKeyNode)
			object.Values = append(object.Values, ast.MappingValue(t, key, yamlNode(field.Value, column+2)))
		}
		return object
	case n.Kind == Null:
		return ast.Null(t)
	case n.Kind == String && (!plainText.MatchString(n.Text) || reservedWord.MatchString(n.Text)):
		t.Type = token.DoubleQuoteType
	}
	return ast.String(t)
}

// checkWritable refuses what the libraries would change, or write so that it reads back as something else.
func checkWritable(n *Node) (err error) {
	switch {
	case n.Kind == Unresolved:
		return &Error{At: n.At, Message: n.Text}
	case n.Kind == Number && !jsonNumber.MatchString(n.Text):
		return fmt.Errorf("%.40q may be a number or text: write plain decimal digits, or put it in quotes", n.Text)
	case !utf8.ValidString(n.Text):
		return fmt.Errorf("%.60q is not valid UTF-8, so a text file cannot hold it", n.Text)
	}
	for _, item := range n.Items {
		err = cmp.Or(err, checkWritable(item))
	}
	for _, field := range n.Fields {
		err = cmp.Or(err, checkWritable(NewString(field.Key)), checkWritable(field.Value))
	}
	return err
}
