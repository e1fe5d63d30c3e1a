package tfconfig

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/topology/internal/tree"
)

// fileFunctions returns the functions that read files, in which long lists of entities are often kept.
func fileFunctions() map[string]ownFunction {
	return map[string]ownFunction{
		"file":         {1, 1, false, file},
		"fileexists":   {1, 1, false, fileExists},
		"fileset":      {2, 2, false, fileSet},
		"templatefile": {2, 2, false, templateFile},
	}
}

func (c *call) path() string {
	text, _ := c.textOf(c.args[0], c.at)
	return c.resolve(text)
}

// readFile reads each file once, however many instances ask for it.
func (c *call) readFile() (string, hcl.Diagnostics) {
	path := c.path()
	text, isRead := c.texts[path]
	if !isRead {
		data, err := readRegular(path)
		if err != nil {
			return "", errorAt(c.at, "%s() cannot read %.200q: %v", c.name, path, errors.Unwrap(err))
		}
		var fault *tree.Error
		if text, fault = c.decode(path, data); fault != nil {
			return "", errorAt(rangeOf(fault.At), "%s", fault.Message)
		}
		c.texts[path] = text
	}
	c.spend(c.at, len(text)/textPart)
	return text, nil
}

func file(c *call) (cty.Value, hcl.Diagnostics) {
	text, diagnostics := c.readFile()
	return cty.StringVal(text), diagnostics
}

func fileExists(c *call) (cty.Value, hcl.Diagnostics) {
	c.spend(c.at, 10*stepCost)
	info, err := os.Stat(c.path())
	return cty.BoolVal(err == nil && info.Mode().IsRegular()), nil
}

func fileSet(c *call) (cty.Value, hcl.Diagnostics) {
	pattern, _ := c.textOf(c.args[1], c.at)
	if strings.Contains(pattern, "**") || strings.Contains(pattern, "{") || strings.Count(pattern, "/") > 3 {
		return c.unknown(locate(c.at, ""), c.name, `fileset() is left to Terraform if its pattern has "**", "{" or more than four levels: simplify it, or read a state or plan`), nil
	}
	folder := os.DirFS(c.path())
	matches, err := fs.Glob(folder, path.Clean(pattern))
	if err != nil || !c.spend(c.at, 100*stepCost*(1+len(matches))) {
		return c.fail("the pattern is not valid")
	}
	var names []cty.Value
	for _, match := range matches {
		if info, err := fs.Stat(folder, match); err == nil && info.Mode().IsRegular() {
			names = append(names, cty.StringVal(match))
		}
	}
	if len(names) == 0 {
		return cty.SetValEmpty(cty.String), nil
	}
	return cty.SetVal(names), nil
}

func templateFile(c *call) (cty.Value, hcl.Diagnostics) {
	text, diagnostics := c.readFile()
	if diagnostics.HasErrors() {
		return cty.DynamicVal, diagnostics
	}
	if !isMapping(c.arg(1)) || !c.spend(c.at, len(text)) {
		return c.fail("its variables must be a map or an object")
	}
	template, fault := parseTemplate(c.path(), text, hcl.InitialPos)
	if fault != nil {
		return cty.DynamicVal, errorAt(rangeOf(fault.At), "%s", fault.Message)
	}
	return c.evaluate(template, &hcl.EvalContext{Variables: c.arg(1).AsValueMap()})
}
