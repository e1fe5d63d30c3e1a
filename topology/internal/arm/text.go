package arm

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/relbus/relbus/topology/internal/tree"
)

var textFunctions = map[string]function{
	"concat":         {1, many, true, concat},
	"format":         {1, many, true, format},
	"tolower":        {1, 1, true, eachPiece(strings.ToLower)},
	"toupper":        {1, 1, true, eachPiece(strings.ToUpper)},
	"trim":           {1, 1, false, func(c *call) *tree.Node { return tree.NewString(strings.TrimSpace(c.text(0))) }},
	"startswith":     {2, 2, false, ignoringCase(strings.HasPrefix)},
	"endswith":       {2, 2, false, ignoringCase(strings.HasSuffix)},
	"replace":        {3, 3, false, replace},
	"substring":      {2, 3, false, substring},
	"padleft":        {2, 3, false, padLeft},
	"split":          {2, 2, true, split},
	"base64":         {1, 1, false, func(c *call) *tree.Node { return tree.NewString(base64.StdEncoding.EncodeToString([]byte(c.text(0)))) }},
	"base64tostring": {1, 1, false, func(c *call) *tree.Node { return tree.NewString(c.decoded()) }},
	"base64tojson":   {1, 1, false, func(c *call) *tree.Node { return c.parseJSON(c.decoded()) }},
	"join":           {2, 2, false, join},
	"string": {1, 1, false, func(c *call) *tree.Node {
		if n := c.args[0]; n.Kind == tree.List || n.Kind == tree.Object {
			return tree.NewString(c.json(n))
		}
		return tree.NewString(c.text(0))
	}},
	"json": {1, 1, false, func(c *call) *tree.Node { return c.parseJSON(c.text(0)) }},
}

func (c *call) decoded() string {
	data, err := base64.StdEncoding.DecodeString(c.text(0))
	if err != nil || !utf8.Valid(data) {
		c.refuse("the text is not base64 of UTF-8")
	}
	return string(data)
}

func (c *call) parseJSON(text string) *tree.Node {
	if !c.afford(valueCost * len(text) / 2) {
		return c.failure
	}
	value, err := tree.ParseJSON("", text)
	if err != nil {
		return c.refuse("%v", err)
	}
	return value.MovedTo(c.at)
}

// joined puts texts together. If some are unresolved, so is the result, but it keeps the [pieces].
func (c *call) joined(parts []*tree.Node) *tree.Node {
	var all []*tree.Node
	var text strings.Builder
	for _, part := range parts {
		for _, piece := range pieces(part) {
			if !c.afford(valueCost + len(piece.Text)) {
				return c.failure
			}
			if piece.Kind != tree.Unresolved {
				piece = tree.NewString(c.textOf(piece))
				text.WriteString(piece.Text)
			}
			all = append(all, piece)
		}
	}
	if i := slices.IndexFunc(all, isUnresolved); i >= 0 {
		return &tree.Node{Kind: tree.Unresolved, Text: all[i].Text, At: all[i].At, Items: all}
	}
	return tree.NewString(text.String())
}

func concat(c *call) *tree.Node {
	if !slices.ContainsFunc(c.args, func(n *tree.Node) bool { return n.Kind == tree.List }) {
		return c.joined(c.args)
	}
	list := tree.NewList()
	for i := range c.args {
		list.Items = append(list.Items, c.list(i)...)
	}
	return list
}

var placeholder = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)

// zeroPadding matches the two ways in which .NET asks for a least number of digits: D3 and 000.
var zeroPadding = regexp.MustCompile(`^(?:[dD](\d{0,2})|(0{1,99}))$`)

func format(c *call) *tree.Node {
	layout, done := c.text(0), 0
	if !c.afford(valueCost * (strings.Count(layout, "{") + strings.Count(layout, "}"))) {
		return c.failure
	}
	var parts []*tree.Node
	for _, match := range placeholder.FindAllStringIndex(layout, -1) {
		found := layout[match[0]:match[1]]
		parts, done = append(parts, tree.NewString(layout[done:match[0]])), match[1]
		if found == "{{" || found == "}}" {
			parts = append(parts, tree.NewString(found[:1]))
			continue
		}
		number, style, hasStyle := strings.Cut(strings.Trim(found, "{}"), ":")
		i, err := strconv.Atoi(number)
		digits := zeroPadding.FindStringSubmatch(style)
		if err != nil || i < 0 || i >= len(c.args)-1 || hasStyle && digits == nil {
			return c.refuse("%.20q is not the number of an argument, such as {0} or {0:D2}", found)
		}
		value := c.args[i+1]
		if hasStyle && value.Kind == tree.Number {
			width, _ := strconv.Atoi(digits[1])
			value = tree.NewString(fmt.Sprintf("%.*d", max(1, width, len(digits[2])), c.integer(i+1)))
		}
		parts = append(parts, value)
	}
	return c.joined(append(parts, tree.NewString(layout[done:])))
}

func eachPiece(change func(string) string) func(*call) *tree.Node {
	return func(c *call) *tree.Node {
		parts := slices.Clone(pieces(c.args[0]))
		for i, part := range parts {
			if part.Kind != tree.Unresolved {
				parts[i] = tree.NewString(change(c.textOf(part)))
			}
		}
		return c.joined(parts)
	}
}

func ignoringCase(test func(a, b string) bool) func(*call) *tree.Node {
	return func(c *call) *tree.Node {
		return tree.NewBool(test(strings.ToLower(c.text(0)), strings.ToLower(c.text(1))))
	}
}

func replace(c *call) *tree.Node {
	text, old, replacement := c.text(0), c.text(1), c.text(2)
	if old == "" {
		return c.refuse("the text to replace is empty")
	}
	if !c.afford(strings.Count(text, old) * len(replacement)) {
		return c.failure
	}
	return tree.NewString(strings.ReplaceAll(text, old, replacement))
}

func substring(c *call) *tree.Node {
	text, start := []rune(c.text(0)), c.integer(1)
	length := int64(len(text)) - start
	if len(c.args) == 3 {
		length = c.integer(2)
	}
	if start < 0 || length < 0 || length > int64(len(text))-start {
		return c.refuse("the part lies outside the text, which has %d characters", len(text))
	}
	return tree.NewString(string(text[start : start+length]))
}

func padLeft(c *call) *tree.Node {
	text, padding := c.text(0), " "
	if len(c.args) == 3 {
		padding = c.text(2)
	}
	if utf8.RuneCountInString(padding) != 1 {
		return c.refuse("the padding must be one character")
	}
	missing := max(0, int(max(0, min(c.integer(1), 2*MaxWork)))-utf8.RuneCountInString(text))
	if !c.afford(missing * len(padding)) {
		return c.failure
	}
	return tree.NewString(strings.Repeat(padding, missing) + text)
}

func split(c *call) *tree.Node {
	if parts := c.idParts[c.args[0]]; parts != nil && c.args[1].Text == "/" {
		return tree.NewList(parts...)
	}
	delimiters := []*tree.Node{c.args[1]}
	if c.args[1].Kind == tree.List {
		delimiters = c.list(1)
	}
	parts := []string{c.text(0)}
	for _, n := range delimiters {
		delimiter := c.textOf(n)
		if delimiter == "" {
			continue
		}
		var finer []string
		for _, part := range parts {
			if !c.afford(len(part) + valueCost*(1+strings.Count(part, delimiter))) {
				return c.failure
			}
			finer = append(finer, strings.Split(part, delimiter)...)
		}
		parts = finer
	}
	list := tree.NewList()
	for _, part := range parts {
		list.Items = append(list.Items, &tree.Node{Kind: tree.String, Text: part, At: c.at})
	}
	return list
}

func join(c *call) *tree.Node {
	var parts []*tree.Node
	for i, item := range c.list(0) {
		if i > 0 {
			parts = append(parts, c.args[1])
		}
		parts = append(parts, item)
	}
	return c.joined(parts)
}
