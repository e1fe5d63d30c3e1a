// Package tree reads JSON and YAML into one kind of tree, in which every value
// knows its place in the file, and writes such trees.
package tree

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The limits on one file.
const (
	MaxDepth  = 64
	MaxValues = 2_000_000
	// MaxKeys bounds one object.
	MaxKeys = 1000
)

// Kind is the type of a value.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Object
	// Unresolved stands for a value that could not be computed. Text says why.
	Unresolved
)

func (k Kind) String() string {
	return [...]string{"nothing", "true or false", "a number", "text", "a list", "an object", "an unknown value"}[k]
}

// Node is a value.
type Node struct {
	Kind Kind
	// Text is a string's value, or the way a number or boolean was written.
	Text   string
	Items  []*Node
	Fields []Field
	At     *Location
	// source is the file from the start of a string on, if the string is written there.
	source string
}

// Field is a member of an object.
type Field struct {
	Key   string
	Value *Node
	// At is the place of the key.
	At *Location
}

// Location is a place in a file.
type Location struct {
	File         string
	Line, Column int

	parent *Location
	key    string
	index  int // Negative in an object.
}

// NewLocation returns a place in a file that this package does not parse. Its path is given whole.
func NewLocation(file string, line, column int, path string) *Location {
	return &Location{File: file, Line: line, Column: column, key: path}
}

// Error is a fault at a location.
type Error struct {
	At      *Location
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an [Error].
func Errorf(at *Location, format string, args ...any) *Error {
	return &Error{At: at, Message: fmt.Sprintf(format, args...)}
}

var plainKey = regexp.MustCompile(`^[$\pL_][\pL\d_-]{0,60}$`)

// Path is the way from the root, such as topics[0].name.
func (l *Location) Path() string {
	if l.parent == nil {
		return l.key
	}
	path := l.parent.Path()
	switch {
	case l.index >= 0:
		return fmt.Sprintf("%s[%d]", path, l.index)
	case plainKey.MatchString(l.key):
		return strings.TrimPrefix(path+"."+l.key, ".")
	default:
		return fmt.Sprintf("%s[%.60q]", path, l.key)
	}
}

func (l *Location) field(key string) Location {
	return Location{File: l.File, Line: l.Line, Column: l.Column, parent: l, key: key, index: -1}
}

func (l *Location) item(index int) Location {
	return Location{File: l.File, Line: l.Line, Column: l.Column, parent: l, index: index}
}

func (l Location) movedTo(line, column int) *Location {
	l.Line, l.Column = line, column
	return &l
}

// SameKey reports whether two keys differ at most in case and in "_", "-" and spaces.
func SameKey(a, b string) bool {
	return strings.EqualFold(a, b) ||
		(strings.ContainsAny(a, "_- ") || strings.ContainsAny(b, "_- ")) && strings.EqualFold(separators.Replace(a), separators.Replace(b))
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Get returns the value of the field whose key is the [SameKey], or nil. n may be nil.
func (n *Node) Get(key string) *Node {
	if n == nil {
		return nil
	}
	for _, field := range n.Fields {
		if SameKey(field.Key, key) {
			return field.Value
		}
	}
	return nil
}

// Exact is Get for a key that an author chose, in which case and "_" matter.
func (n *Node) Exact(key string) *Node {
	if n != nil {
		if i := slices.IndexFunc(n.Fields, func(f Field) bool { return f.Key == key }); i >= 0 {
			return n.Fields[i].Value
		}
	}
	return nil
}

// MovedTo returns a copy of n in which every value has one location.
func (n *Node) MovedTo(at *Location) *Node {
	moved := &Node{Kind: n.Kind, Text: n.Text, At: at}
	for _, item := range n.Items {
		moved.Items = append(moved.Items, item.MovedTo(at))
	}
	for _, field := range n.Fields {
		moved.Add(field.Key, field.Value.MovedTo(at))
	}
	return moved
}

// Add appends a field, and returns n.
func (n *Node) Add(key string, value *Node) *Node {
	n.Fields = append(n.Fields, Field{Key: key, Value: value, At: value.At})
	return n
}

// ForgetLines leaves each location in n with its file and path alone, for a text that the user never sees.
func (n *Node) ForgetLines() {
	n.At.Line, n.At.Column, n.source = 0, 0, ""
	for _, item := range n.Items {
		item.ForgetLines()
	}
	for _, field := range n.Fields {
		field.At.Line, field.At.Column = 0, 0
		field.Value.ForgetLines()
	}
}

// Members returns the items of a list, or the values of an object. n may be nil.
func (n *Node) Members() []*Node {
	if n == nil || n.Kind == Unresolved {
		return nil
	}
	members := slices.Clip(n.Items)
	for _, field := range n.Fields {
		members = append(members, field.Value)
	}
	return members
}

// TextOf returns the text of a scalar field, or "". n may be nil.
func (n *Node) TextOf(key string) string {
	if value := n.Get(key); value != nil && value.IsScalar() {
		return value.Text
	}
	return ""
}

// IsScalar reports whether n is a boolean, a number or a string.
func (n *Node) IsScalar() bool { return n.Kind == Bool || n.Kind == Number || n.Kind == String }

// IsTrue reports whether n is the boolean true.
func (n *Node) IsTrue() bool { return n != nil && n.Kind == Bool && strings.EqualFold(n.Text, "true") }

// NewString makes a string that has no location.
func NewString(s string) *Node { return &Node{Kind: String, Text: s} }

// NewInt makes a number that has no location.
func NewInt(i int64) *Node { return &Node{Kind: Number, Text: strconv.FormatInt(i, 10)} }

// NewBool makes a boolean that has no location.
func NewBool(b bool) *Node { return &Node{Kind: Bool, Text: strconv.FormatBool(b)} }

// NewList makes a list that has no location.
func NewList(items ...*Node) *Node { return &Node{Kind: List, Items: items} }

// NewObject makes an empty object that has no location.
func NewObject() *Node { return &Node{Kind: Object} }

// CharAt locates a string's nth character, counting from 1. It fails where the
// file does not spell the string out on one line.
func (n *Node) CharAt(nth int) (*Location, bool) {
	if n.source == "" {
		return nil, false
	}
	source, column, quote := n.source, n.At.Column, byte(0)
	if source[0] == '"' || source[0] == '\'' {
		source, column, quote = source[1:], column+1, source[0]
	}
	for _, r := range n.Text {
		if nth--; nth <= 0 {
			break
		}
		size, width := utf8.RuneLen(r), 1
		switch {
		case quote == '"' && strings.HasPrefix(source, `\`):
			size = escapeLength(source, r)
			width = size
		case quote == '\'' && r == '\'':
			size, width = 2, 2
		case r == '\n' || !strings.HasPrefix(source, string(r)):
			return nil, false
		}
		source, column = source[min(size, len(source)):], column+width
	}
	return n.At.movedTo(n.At.Line, column), true
}

func escapeLength(source string, r rune) int {
	switch {
	case strings.HasPrefix(source, `\u`) && r > 0xffff:
		return len(`\ud83d\ude00`)
	case strings.HasPrefix(source, `\u`):
		return len(`\u0000`)
	case strings.HasPrefix(source, `\U`):
		return len(`\U00000000`)
	case strings.HasPrefix(source, `\x`):
		return len(`\x00`)
	default:
		return len(`\n`)
	}
}

// keySet finds the keys that an object has twice.
type keySet map[string]*Location

func (s keySet) add(key string, at *Location) *Error {
	if first, ok := s[key]; ok {
		return Errorf(at, "the key %.60q is also on line %d: keep one", key, first.Line)
	}
	if s[key] = at; len(s) > MaxKeys {
		return tooWide(at)
	}
	return nil
}

func tooWide(at *Location) *Error {
	return Errorf(at, "an object has more than %d keys, which is the limit", MaxKeys)
}

func tooDeep(at *Location) *Error {
	return Errorf(&Location{File: at.File, Line: at.Line, Column: at.Column}, "values nest more than %d deep, which is the limit", MaxDepth)
}
