package tfconfig

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/relbus/relbus/topology/internal/tree"
)

// libraryFunctions need nothing but their arguments. Those from stdlib are the ones that Terraform uses.
var libraryFunctions = map[string]function.Function{
	"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "max": stdlib.MaxFunc, "min": stdlib.MinFunc,
	"log": stdlib.LogFunc, "parseint": stdlib.ParseIntFunc, "pow": stdlib.PowFunc, "signum": stdlib.SignumFunc,

	"chomp": stdlib.ChompFunc, "formatlist": stdlib.FormatListFunc, "indent": stdlib.IndentFunc, "join": stdlib.JoinFunc,
	"lower": stdlib.LowerFunc, "regex": stdlib.RegexFunc, "regexall": stdlib.RegexAllFunc, "split": stdlib.SplitFunc,
	"strrev": stdlib.ReverseFunc, "title": stdlib.TitleFunc, "trim": stdlib.TrimFunc,
	"trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc, "trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc,
	"csvdecode": stdlib.CSVDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc, "formatdate": stdlib.FormatDateFunc, "timeadd": stdlib.TimeAddFunc,

	"chunklist": stdlib.ChunklistFunc, "coalescelist": stdlib.CoalesceListFunc, "compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc,
	"contains": stdlib.ContainsFunc, "distinct": stdlib.DistinctFunc, "element": stdlib.ElementFunc, "flatten": stdlib.FlattenFunc,
	"merge": stdlib.MergeFunc, "range": stdlib.RangeFunc, "reverse": stdlib.ReverseListFunc, "slice": stdlib.SliceFunc,
	"sort": stdlib.SortFunc, "values": stdlib.ValuesFunc, "zipmap": stdlib.ZipmapFunc,
	"setintersection": stdlib.SetIntersectionFunc, "setproduct": stdlib.SetProductFunc,
	"setsubtract": stdlib.SetSubtractFunc, "setunion": stdlib.SetUnionFunc,

	"tobool": stdlib.MakeToFunc(cty.Bool), "tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String),
	"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)),

	"startswith":  textTest(strings.HasPrefix),
	"endswith":    textTest(strings.HasSuffix),
	"strcontains": textTest(strings.Contains),
	"basename":    textChange(func(s string) (string, error) { return path.Base(s), nil }),
	"dirname":     textChange(func(s string) (string, error) { return path.Dir(s), nil }),
	"alltrue":     listOf(cty.Bool, cty.True, cty.Value.And),
	"anytrue":     listOf(cty.Bool, cty.False, cty.Value.Or),
	"sum":         listOf(cty.Number, cty.Zero, cty.Value.Add),
	"transpose":   transpose,
}

// otherFunctions are known to exist, so that none is taken for a misspelling.
var otherFunctions = []string{"timestamp", "plantimestamp", "uuid", "uuidv5", "yamlencode", "sha512", "filemd5", "filesha1", "filesha256", "list", "map"}

// ownFunction is one that needs the evaluation, or must see through unknown values as the library's does not.
type ownFunction struct {
	least, most int // Arguments.
	// lenient functions are given their unknown arguments too.
	lenient bool
	run     func(*call) (cty.Value, hcl.Diagnostics)
}

const many = 1 << 30

var ownFunctions map[string]ownFunction

// The table is filled here because its functions refer back to it.
func init() {
	ownFunctions = map[string]ownFunction{
		"coalesce":     {1, many, true, coalesce},
		"format":       {1, many, true, format},
		"index":        {2, 2, false, indexOf},
		"keys":         {1, 1, false, keys},
		"length":       {1, 1, false, length},
		"lookup":       {2, 3, true, lookup},
		"one":          {1, 1, false, one},
		"replace":      {3, 3, false, replace},
		"tolist":       {1, 1, false, toCollection(cty.List(cty.DynamicPseudoType), isSequence)},
		"tomap":        {1, 1, false, toCollection(cty.Map(cty.DynamicPseudoType), isMapping)},
		"sensitive":    {1, 1, true, func(c *call) (cty.Value, hcl.Diagnostics) { return c.hidden(c.args[0], locate(c.at, "")), nil }},
		"nonsensitive": {1, 1, true, nonsensitive},
		"jsondecode":   {1, 1, false, decoder(tree.ParseJSON)},
		"yamldecode":   {1, 1, false, decoder(tree.ParseYAML)},
		"substr":       {3, 3, false, onWholeText(stdlib.SubstrFunc)},
		"md5":          {1, 1, false, onWholeText(digest(md5.New))},
		"sha1":         {1, 1, false, onWholeText(digest(sha1.New))},
		"sha256":       {1, 1, false, onWholeText(digest(sha256.New))},
		"base64encode": {1, 1, false, onWholeText(textChange(func(s string) (string, error) { return base64.StdEncoding.EncodeToString([]byte(s)), nil }))},
		"base64decode": {1, 1, false, onWholeText(textChange(decodeBase64))},
	}
	maps.Copy(ownFunctions, fileFunctions())
}

func textTest(test func(a, b string) bool) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "text", Type: cty.String}, {Name: "part", Type: cty.String}},
		Type:   function.StaticReturnType(cty.Bool),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			return cty.BoolVal(test(args[0].AsString(), args[1].AsString())), nil
		},
	})
}

func textChange(change func(string) (string, error)) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "text", Type: cty.String}},
		Type:   function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			text, err := change(args[0].AsString())
			return cty.StringVal(text), err
		},
	})
}

func digest(newHash func() hash.Hash) function.Function {
	return textChange(func(s string) (string, error) {
		h := newHash()
		h.Write([]byte(s))
		return hex.EncodeToString(h.Sum(nil)), nil
	})
}

func decodeBase64(s string) (string, error) {
	data, err := base64.StdEncoding.DecodeString(s)
	if err != nil || !utf8.Valid(data) {
		return "", errors.New("the text is not base64 of UTF-8")
	}
	return string(data), nil
}

// listOf makes a function that combines the items of a list.
func listOf(item cty.Type, start cty.Value, combine func(a, b cty.Value) cty.Value) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "list", Type: cty.List(item)}},
		Type:   function.StaticReturnType(item),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			result := start
			for _, v := range args[0].Elements() {
				if v.IsNull() && item != cty.Bool {
					return cty.NilVal, errors.New("an item is null")
				} else if v.IsNull() {
					v = cty.False
				}
				result = combine(result, v)
			}
			return result, nil
		},
	})
}

var transpose = function.New(&function.Spec{
	Params: []function.Parameter{{Name: "lists", Type: cty.Map(cty.List(cty.String))}},
	Type:   function.StaticReturnType(cty.DynamicPseudoType),
	Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
		if !args[0].IsWhollyKnown() {
			return cty.DynamicVal, nil
		}
		lists, result := map[string][]cty.Value{}, map[string]cty.Value{}
		for key, list := range args[0].Elements() {
			if list.IsNull() || slices.ContainsFunc(list.AsValueSlice(), cty.Value.IsNull) {
				return cty.NilVal, errors.New("an item is null")
			}
			for _, item := range list.Elements() {
				lists[item.AsString()] = append(lists[item.AsString()], key)
			}
		}
		for key, list := range lists {
			result[key] = cty.ListVal(list)
		}
		return cty.ObjectVal(result), nil
	},
})

// arg is an argument without the marks that a set takes from its items.
func (c *call) arg(i int) cty.Value {
	v, _ := c.args[i].Unmark()
	return v
}

func coalesce(c *call) (cty.Value, hcl.Diagnostics) {
	for i, v := range c.args {
		switch {
		case !v.IsKnown() && i < len(c.args)-1 && c.causeOf(v, c.at).text == "":
			return c.derived(markedCause(v)), nil
		case !v.IsNull() && !c.arg(i).RawEquals(cty.StringVal("")):
			return v, nil
		}
	}
	return c.fail("every argument is null or empty")
}

// format keeps what is known of its result, as a template does.
func format(c *call) (cty.Value, hcl.Diagnostics) {
	if !slices.ContainsFunc(c.args, isUnknown) || !c.args[0].IsKnown() {
		return c.run(stdlib.FormatFunc, c.args...)
	}
	args := slices.Clone(c.args)
	for i, v := range args {
		if !v.IsKnown() {
			args[i] = cty.StringVal(c.place(c.causeOf(v, c.at)))
		}
	}
	if v, diagnostics := c.run(stdlib.FormatFunc, args...); !diagnostics.HasErrors() && v.IsKnown() && c.lastCause(v.AsString()) != nil {
		return c.partlyKnown(v.AsString()), nil
	}
	return c.run(stdlib.FormatFunc, c.args...)
}

func indexOf(c *call) (cty.Value, hcl.Diagnostics) {
	if c.measure(c.arg(0), c.at); !isSequence(c.arg(0)) || c.runaway != nil {
		return c.fail("it needs a list")
	}
	for i, item := range c.arg(0).AsValueSlice() {
		if isEqual, _ := item.Equals(c.args[1]).Unmark(); !isEqual.IsKnown() {
			return c.derived(innerCause(cty.TupleVal(c.args))), nil
		} else if isEqual.True() {
			return cty.NumberIntVal(int64(i)), nil
		}
	}
	return c.fail("the list does not have the item")
}

// keys and length do not look at a collection's values, so they are cheap in a loop.
func keys(c *call) (cty.Value, hcl.Diagnostics) {
	if !isMapping(c.arg(0)) {
		return c.fail("it needs a map or an object")
	}
	var names []cty.Value
	for key := range c.arg(0).Elements() {
		names = append(names, key)
	}
	if c.spend(c.at, len(names)); len(names) == 0 {
		return cty.ListValEmpty(cty.String), nil
	}
	return cty.ListVal(names), nil
}

func length(c *call) (cty.Value, hcl.Diagnostics) {
	switch v := c.arg(0); {
	case v.Type().IsSetType() && !v.IsWhollyKnown():
		return c.derived(markedCause(c.args[0])), nil
	case isSequence(v), isMapping(v):
		return cty.NumberIntVal(int64(v.LengthInt())), nil
	default:
		return c.run(stdlib.StrlenFunc, v)
	}
}

func lookup(c *call) (cty.Value, hcl.Diagnostics) {
	if i := slices.IndexFunc(c.args[:2], isUnknown); i >= 0 {
		return c.derived(markedCause(c.args[i])), nil
	}
	key, err := convert.Convert(c.arg(1), cty.String)
	if !isMapping(c.arg(0)) || err != nil || key.IsNull() {
		return c.fail("it needs a map and a key")
	}
	v, diagnostics := c.element(c.arg(0), key, hcl.TraverseIndex{Key: key, SrcRange: c.at}, c.at)
	if diagnostics.HasErrors() && len(c.args) == 3 {
		return c.args[2], nil
	}
	return v, diagnostics
}

func one(c *call) (cty.Value, hcl.Diagnostics) {
	switch v := c.arg(0); {
	case !isSequence(v) || v.LengthInt() > 1:
		return c.fail("it needs a list of at most one item")
	case v.LengthInt() == 0:
		return cty.NullVal(cty.DynamicPseudoType), nil
	default:
		return c.settled(v.AsValueSlice()[0].WithSameMarks(c.args[0])), nil
	}
}

// replace takes a pattern between slashes for a regular expression.
func replace(c *call) (cty.Value, hcl.Diagnostics) {
	if old, _ := c.textOf(c.args[1], c.at); len(old) > 1 && strings.HasPrefix(old, "/") && strings.HasSuffix(old, "/") {
		return c.run(stdlib.RegexReplaceFunc, c.args[0], cty.StringVal(old[1:len(old)-1]), c.args[2])
	}
	return c.run(stdlib.ReplaceFunc, c.args...)
}

// toCollection leaves a value as it is if its items differ in type, as resources do here.
func toCollection(t cty.Type, isOfKind func(cty.Value) bool) func(*call) (cty.Value, hcl.Diagnostics) {
	to := stdlib.MakeToFunc(t)
	return func(c *call) (cty.Value, hcl.Diagnostics) {
		v, diagnostics := c.run(to, c.args...)
		if diagnostics.HasErrors() && isOfKind(c.arg(0)) && c.runaway == nil {
			return c.args[0], nil
		}
		return v, diagnostics
	}
}

func nonsensitive(c *call) (cty.Value, hcl.Diagnostics) {
	v := c.args[0]
	for hidden := markedCause(v); hidden != nil && hidden.secret != nil; hidden = markedCause(v) {
		v = *hidden.secret
	}
	return v, nil
}

// decoder reads JSON or YAML with the limits of a topology file.
func decoder(parse func(file, text string) (*tree.Node, *tree.Error)) func(*call) (cty.Value, hcl.Diagnostics) {
	return func(c *call) (cty.Value, hcl.Diagnostics) {
		text, ok := c.textOf(c.args[0], c.at)
		if !ok || !c.spend(c.at, len(text)) {
			return c.fail("it needs text")
		}
		n, fault := parse("", text)
		if fault != nil {
			return c.fail("on line %d of the text, %s", fault.At.Line, fault.Message)
		}
		v := fromTree(n)
		c.measure(v, c.at)
		return v, nil
	}
}

// onWholeText is for a function that would turn a placeholder into nonsense that passes for known.
func onWholeText(f function.Function) func(*call) (cty.Value, hcl.Diagnostics) {
	return func(c *call) (cty.Value, hcl.Diagnostics) {
		if text, _ := c.textOf(c.args[0], c.at); hasPlaceholder(text) {
			return c.derived(c.lastCause(text)), nil
		}
		return c.run(f, c.args...)
	}
}
