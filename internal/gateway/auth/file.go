package auth

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
)

const (
	fileVersion = 1
	// MaxFile is the most bytes that a key file may have: room for about a thousand keys.
	MaxFile = 256 << 10
	// maxBrackets bounds a key file's nesting, whose cost to the YAML parser grows with its square.
	maxBrackets = 8192
)

// File is a key file: YAML, or JSON of the same shape. The zero File has no keys.
type File struct {
	Keys []Key

	comments yaml.CommentMap
}

type storedFile struct {
	Version int         `yaml:"version"`
	Keys    []storedKey `yaml:"keys"`
}

type storedKey struct {
	Name      scalar   `yaml:"name"`
	Rights    []string `yaml:"rights,flow"`
	Entities  []scalar `yaml:"entities,flow"`
	Primary   scalar   `yaml:"primaryKey"`
	Secondary scalar   `yaml:"secondaryKey,omitempty"`
}

// scalar is text as it was typed. Left to itself, the YAML library reads 007 as "7", and writes "a,b" in a list as two.
type scalar string

func (s *scalar) UnmarshalYAML(node ast.Node) error {
	switch node.(type) {
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		*s = scalar(node.GetToken().Value)
		return nil
	}
	return &yaml.TypeError{DstType: reflect.TypeFor[string](), SrcType: reflect.TypeOf(node), Token: node.GetToken()}
}

func (s scalar) MarshalYAML() ([]byte, error) { return []byte(strconv.Quote(string(s))), nil }

func convert[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}

// ParseFile reads the text of a key file. [NewKeyring] checks the keys.
func ParseFile(text string) (File, error) {
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return File{}, fmt.Errorf("it has over %d brackets, which no key file needs", maxBrackets)
	}
	var stored storedFile
	f := File{comments: yaml.CommentMap{}}
	decoder := yaml.NewDecoder(strings.NewReader(text), yaml.Strict(), yaml.CommentToMap(f.comments))
	switch err := decoder.Decode(&stored); {
	case errors.Is(err, io.EOF):
		return File{}, nil
	case err != nil:
		return File{}, withoutSource(err)
	case !errors.Is(decoder.Decode(new(storedFile)), io.EOF):
		return File{}, errors.New("it has a second document, after '---': put all keys in one list")
	case stored.Version != fileVersion:
		return File{}, fmt.Errorf("its version is %d, and this relbus reads version %d: start the file with 'version: %[2]d', or upgrade relbus", stored.Version, fileVersion)
	}
	for i, k := range stored.Keys {
		rights, err := ParseRights(k.Rights)
		if err != nil {
			return File{}, fmt.Errorf("key number %d: %w", i+1, err)
		}
		f.Keys = append(f.Keys, Key{string(k.Name), rights, convert[string](k.Entities), string(k.Primary), string(k.Secondary)})
	}
	return f, nil
}

// withoutSource keeps only the place of a parser's error, whose text quotes the file and so perhaps a secret.
func withoutSource(err error) error {
	cause := "this is not YAML (look for tabs, no-break spaces and stray text), or a field is there twice"
	if _, ok := errors.AsType[*yaml.UnknownFieldError](err); ok {
		cause = "this field is unknown"
	} else if _, ok := errors.AsType[*yaml.SyntaxError](err); !ok {
		cause = "this value is of the wrong kind"
	}
	if e, ok := errors.AsType[yaml.Error](err); ok && e.GetToken() != nil {
		cause = fmt.Sprintf("line %d: %s", e.GetToken().Position.Line, cause)
	}
	return errors.New(cause + `: the file has version and keys, and each key has name, rights: [Send], entities: ["*"], primaryKey and secondaryKey`)
}

// Marshal writes the file, with the comments that it was read with.
func (f File) Marshal() ([]byte, error) {
	stored := storedFile{Version: fileVersion}
	for _, k := range f.Keys {
		stored.Keys = append(stored.Keys, storedKey{scalar(k.Name), k.Rights.Names(), convert[scalar](k.Entities), scalar(k.Primary), scalar(k.Secondary)})
	}
	return yaml.MarshalWithOptions(stored, yaml.IndentSequence(true), yaml.WithComment(f.comments))
}
