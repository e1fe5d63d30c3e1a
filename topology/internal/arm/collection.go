package arm

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/relbus/relbus/topology/internal/tree"
)

var collectionFunctions = map[string]function{
	indexOperator:     {2, 2, false, index},
	"tryget":          {2, many, false, tryGet},
	"createarray":     {0, many, true, func(c *call) *tree.Node { return tree.NewList(c.args...) }},
	"createobject":    {0, many, true, createObject},
	"length":          {1, 1, false, func(c *call) *tree.Node { return tree.NewInt(c.length()) }},
	"empty":           {1, 1, true, func(c *call) *tree.Node { return tree.NewBool(!isSomething(c.args[0]) && c.length() == 0) }},
	"take":            {2, 2, false, func(c *call) *tree.Node { return c.part(0, c.integer(1)) }},
	"skip":            {2, 2, false, func(c *call) *tree.Node { return c.part(c.integer(1), c.length()) }},
	"first":           {1, 1, false, func(c *call) *tree.Node { return only(c.part(0, 1)) }},
	"last":            {1, 1, false, func(c *call) *tree.Node { return only(c.part(c.length()-1, c.length())) }},
	"contains":        {2, 2, false, contains},
	"range":           {2, 2, false, integers},
	"union":           {2, many, false, union},
	"items":           {1, 1, false, items},
	"objectkeys":      {1, 1, false, objectKeys},
	"intersection":    {2, many, false, intersection},
	"distinct":        {1, 1, false, union},
	"shallowmerge":    {1, 1, false, shallowMerge},
	"indexof":         {2, 2, false, func(c *call) *tree.Node { return c.position(false) }},
	"lastindexof":     {2, 2, false, func(c *call) *tree.Node { return c.position(true) }},
	"indexfromend":    {2, 2, false, fromEnd(index)},
	"tryindexfromend": {2, many, false, fromEnd(tryGet)},
	"array": {1, 1, false, func(c *call) *tree.Node {
		if c.args[0].Kind == tree.List {
			return c.args[0]
		}
		return tree.NewList(c.args[0])
	}},
	"flatten": {1, 1, false, func(c *call) *tree.Node {
		if c.args = c.list(0); len(c.args) == 0 {
			return tree.NewList()
		}
		return concat(c)
	}},
}

// element returns what argument i selects in a list or object, or nil.
func (c *call) element(from *tree.Node, i int) *tree.Node {
	switch from.Kind {
	case tree.Unresolved:
		return c.derivedFrom(from)
	case tree.List:
		if n := c.integer(i); n >= 0 && n < int64(len(from.Items)) {
			return from.Items[n]
		}
	default:
		c.afford(len(from.Fields))
		for _, field := range from.Fields {
			if strings.EqualFold(field.Key, c.text(i)) {
				return c.force(field.Value)
			}
		}
		if other := c.otherFields[from]; other != nil {
			return c.derivedFrom(other)
		}
	}
	return nil
}

func index(c *call) *tree.Node {
	if value := c.element(c.args[0], 1); value != nil {
		return value
	}
	var keys []string
	if c.afford(valueCost * len(c.args[0].Fields)) {
		for _, field := range c.args[0].Fields {
			keys = append(keys, field.Key)
		}
	}
	return c.refuse("there is no %.60q in %v%s", c.args[1].Text, c.args[0].Kind, hint(c.args[1].Text, keys))
}

func tryGet(c *call) *tree.Node {
	value := c.args[0]
	for i := 1; i < len(c.args); i++ {
		if value = c.element(value, i); value == nil {
			return &tree.Node{}
		}
	}
	return value
}

// fromEnd makes the ^ operator of an ordinary index.
func fromEnd(get func(*call) *tree.Node) func(*call) *tree.Node {
	return func(c *call) *tree.Node {
		c.args[1] = tree.NewInt(int64(len(c.args[0].Items)) - c.integer(1))
		return get(c)
	}
}

func createObject(c *call) *tree.Node {
	if len(c.args)%2 != 0 {
		return c.refuse("it needs a value for each key")
	}
	object := tree.NewObject()
	for i := 0; i < len(c.args); i += 2 {
		object.Add(c.text(i), c.args[i+1])
	}
	return object
}

func (c *call) length() int64 {
	n := c.args[0]
	if n.Kind == tree.Number || n.Kind == tree.Bool || n.Kind == tree.Unresolved {
		c.wrong(n, "text, a list or an object")
	}
	return int64(utf8.RuneCountInString(n.Text) + len(n.Items) + len(n.Fields))
}

// part cuts a text or a list, as far as it reaches.
func (c *call) part(from, to int64) *tree.Node {
	from, to = max(0, min(from, c.length())), max(0, min(to, c.length()))
	switch n := c.args[0]; n.Kind {
	case tree.List:
		return tree.NewList(n.Items[from:to]...)
	case tree.String:
		return tree.NewString(string([]rune(n.Text)[from:to]))
	default:
		c.wrong(n, "text or a list")
		return c.failure
	}
}

func only(part *tree.Node) *tree.Node {
	switch {
	case part.Kind != tree.List:
		return part
	case len(part.Items) == 0:
		return &tree.Node{}
	default:
		return part.Items[0]
	}
}

func contains(c *call) *tree.Node {
	switch c.args[0].Kind {
	case tree.Object:
		return tree.NewBool(c.element(c.args[0], 1) != nil)
	case tree.List:
		wanted := c.identity(c.args[1])
		return tree.NewBool(slices.ContainsFunc(c.list(0), func(n *tree.Node) bool { return c.identity(n) == wanted }))
	default:
		return tree.NewBool(strings.Contains(c.text(0), c.text(1)))
	}
}

func integers(c *call) *tree.Node {
	const most = 10_000 // Azure's limit.
	start, count := c.integer(0), c.integer(1)
	if count < 0 || count > most {
		return c.refuse("the count must be from 0 to %d", most)
	}
	list := tree.NewList()
	// Bicep repeats a loop's range in every expression, so an item is counted as cheap.
	for i := int64(0); i < count && c.afford(valueCost/4); i++ {
		item := tree.NewInt(start + i)
		item.At = c.at
		list.Items = append(list.Items, item)
	}
	return list
}

func union(c *call) *tree.Node {
	if c.args[0].Kind == tree.Object {
		result := c.args[0]
		for _, other := range c.args[1:] {
			if other.Kind != tree.Object {
				c.wrong(other, "an object")
			}
			result = c.merged(result, other)
		}
		return result
	}
	list, seen := tree.NewList(), map[string]bool{}
	for i := range c.args {
		for _, item := range c.list(i) {
			if identity := c.identity(item); !seen[identity] {
				seen[identity] = true
				list.Items = append(list.Items, item)
			}
		}
	}
	return list
}

// merged lays one value over another. Objects merge at every depth.
func (c *call) merged(under, over *tree.Node) *tree.Node {
	if under.Kind == tree.Unresolved && over.Kind == tree.Object {
		return under
	}
	if under.Kind != tree.Object || over.Kind != tree.Object || !c.afford(valueCost*(1+len(under.Fields)+len(over.Fields))) {
		return over
	}
	result := newObjectBuilder(c.at)
	for _, field := range slices.Concat(under.Fields, over.Fields) {
		if earlier := result.get(field.Key); earlier != nil {
			field.Value = c.merged(earlier, field.Value)
		}
		result.set(field.Key, field.Value)
	}
	return result.Node
}

func items(c *call) *tree.Node {
	if c.args[0].Kind != tree.Object {
		c.wrong(c.args[0], "an object")
	}
	if !c.afford(2 * valueCost * len(c.args[0].Fields)) {
		return c.failure
	}
	list := tree.NewList()
	for _, field := range slices.SortedFunc(slices.Values(c.args[0].Fields), func(a, b tree.Field) int {
		return strings.Compare(strings.ToLower(a.Key), strings.ToLower(b.Key))
	}) {
		item := &tree.Node{Kind: tree.Object, At: field.At}
		list.Items = append(list.Items, item.Add("key", &tree.Node{Kind: tree.String, Text: field.Key, At: field.At}).Add("value", field.Value))
	}
	return list
}

func objectKeys(c *call) *tree.Node {
	list := tree.NewList()
	for _, item := range items(c).Members() {
		list.Items = append(list.Items, item.Get("key"))
	}
	return list
}

func shallowMerge(c *call) *tree.Node {
	result := newObjectBuilder(c.at)
	for _, object := range c.list(0) {
		for _, field := range c.fields(object) {
			result.set(field.Key, field.Value)
		}
	}
	return result.Node
}

func intersection(c *call) *tree.Node {
	// An object's members are its fields, so they are compared as objects of one field.
	members := func(n *tree.Node) []*tree.Node {
		if c.args[0].Kind != tree.Object {
			return c.items(n)
		}
		var singles []*tree.Node
		for _, field := range c.fields(n) {
			singles = append(singles, tree.NewObject().Add(field.Key, field.Value))
		}
		return singles
	}
	// holders counts the arguments, from the first on, that all have a member.
	holders, result := map[string]int{}, &tree.Node{Kind: c.args[0].Kind}
	for i, argument := range c.args[1:] {
		for _, member := range members(argument) {
			if identity := c.identity(member); holders[identity] == i {
				holders[identity]++
			}
		}
	}
	for _, member := range members(c.args[0]) {
		identity := c.identity(member)
		if holders[identity] != len(c.args)-1 {
			continue
		}
		if delete(holders, identity); result.Kind == tree.Object {
			result.Fields = append(result.Fields, member.Fields...)
		} else {
			result.Items = append(result.Items, member)
		}
	}
	return result
}

// position finds an item in a list, or a text in another whatever their case.
func (c *call) position(last bool) *tree.Node {
	found := -1
	if c.args[0].Kind == tree.List {
		wanted := c.identity(c.args[1])
		for i, item := range c.list(0) {
			if (found < 0 || last) && c.identity(item) == wanted {
				found = i
			}
		}
		return tree.NewInt(int64(found))
	}
	text, find := strings.ToLower(c.text(0)), strings.Index
	if last {
		find = strings.LastIndex
	}
	if found = find(text, strings.ToLower(c.text(1))); found > 0 {
		found = utf8.RuneCountInString(text[:found])
	}
	return tree.NewInt(int64(found))
}

// objectBuilder makes an object whose keys ignore case.
type objectBuilder struct {
	*tree.Node
	positions map[string]int
}

func newObjectBuilder(at *tree.Location) objectBuilder {
	return objectBuilder{&tree.Node{Kind: tree.Object, At: at}, map[string]int{}}
}

func (b objectBuilder) get(key string) *tree.Node {
	if i, ok := b.positions[strings.ToLower(key)]; ok {
		return b.Fields[i].Value
	}
	return nil
}

func (b objectBuilder) set(key string, value *tree.Node) {
	if i, ok := b.positions[strings.ToLower(key)]; ok {
		b.Fields[i].Value = value
		return
	}
	b.positions[strings.ToLower(key)] = len(b.Fields)
	b.Add(key, value)
}
