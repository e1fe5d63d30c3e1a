package tfconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/topology/internal/terraform"
	"github.com/relbus/relbus/topology/internal/tree"
)

// loader reads the folders of modules, each once.
type loader struct {
	root         string
	findings     *terraform.Findings
	limits       *budget
	files, bytes int
	byFolder     map[string]*config
	// texts has the files that functions have read, by path.
	texts map[string]string
	// A key is the names of the calls that lead to a module, with dots between, as in Terraform's own list of modules.
	downloaded map[string]string
	callees    map[string]*callee
	contents   map[string]contents
}

func newLoader(root string, findings *terraform.Findings, limits *budget) *loader {
	l := &loader{
		root: root, findings: findings, limits: limits,
		byFolder: map[string]*config{}, texts: map[string]string{}, downloaded: map[string]string{}, callees: map[string]*callee{}, contents: map[string]contents{},
	}
	var list struct{ Modules []struct{ Key, Dir string } }
	if data, err := readRegular(filepath.Join(root, ".terraform", "modules", "modules.json")); err == nil && json.Unmarshal(data, &list) == nil {
		for _, m := range list.Modules {
			l.downloaded[m.Key] = l.resolve(m.Dir)
		}
	}
	return l
}

// resolve takes a path as Terraform does, which runs in the root module's folder.
func (l *loader) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.root, path)
}

// readRegular refuses a pipe or a device, on which reading could wait for ever.
func readRegular(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	}
	return textfile.ReadBytes(path, MaxFileSize)
}

// decode counts a file against the limits.
func (l *loader) decode(name string, data []byte) (string, *tree.Error) {
	l.files, l.bytes = l.files+1, l.bytes+len(data)
	at := hcl.Range{Filename: name}
	if !l.limits.within(at, l.files, MaxFiles, "the configuration has more than %d files") ||
		!l.limits.within(at, l.bytes>>20, MaxTotalSize>>20, "the configuration's files have more than %d MiB") || !l.limits.spend(at, stepCost) {
		return "", l.limits.runaway
	}
	return tree.Decode(name, data, MaxFileSize)
}

// filesIn lists the files of a folder that end in a suffix, by name, without those that Terraform passes over.
func filesIn(folder string, suffixes ...string) (paths []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(name, s) }) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	return paths, err
}

var overrideFile = regexp.MustCompile(`(^|_)override\.tf(\.json)?$`)

func isOverride(path string) bool { return overrideFile.MatchString(filepath.Base(path)) }

// loadRoot reads the root module. If one file is named, the rest of its folder only supplies what it refers to.
func (l *loader) loadRoot(file string, data []byte) (*config, error) {
	paths, err := filesIn(l.root, ".tf", ".tf.json")
	if file == "" {
		if err == nil && len(paths) == 0 {
			l.findings.Fail(&tree.Location{File: l.root}, "the folder has no .tf file: name a Terraform folder, or one file of another format")
		}
		return l.load(l.root, paths, "", nil), err
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == filepath.Base(file) })
	return l.load(l.root, append([]string{file}, paths...), file, data), nil
}

func (l *loader) load(folder string, paths []string, only string, onlyData []byte) *config {
	c := &config{folder: folder, byAddress: map[string]*block{}}
	overrides := func(path string) bool { return path != only && isOverride(path) }
	mentionsServiceBus := false
	for _, path := range slices.Concat(slices.DeleteFunc(slices.Clone(paths), overrides), slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return !overrides(p) })) {
		data, err := onlyData, error(nil)
		if path != only {
			data, err = readRegular(path)
		}
		mentionsServiceBus = mentionsServiceBus || bytes.Contains(bytes.ToLower(data), []byte("microsoft.servicebus/"))
		isAside := only != "" && path != only
		blocks, fault := l.parse(path, data, err)
		if fault != nil && !isAside {
			l.findings.Errors = append(l.findings.Errors, fault)
		} else if fault != nil {
			l.findings.Warn("left-out", fault.At, "this file is passed over: %s", fault.Message)
		}
		for _, b := range blocks {
			b.isAside = isAside
			switch earlier := c.add(b); {
			case earlier == nil:
			case overrides(path):
				earlier.override(b)
			case !isAside:
				l.findings.Fail(locate(b.header, b.address), "this is also declared in %.80q on line %d: keep one", filepath.Base(earlier.header.Filename), earlier.header.Start.Line)
			}
		}
	}
	for _, b := range c.blocks {
		b.mentionsServiceBus = mentionsServiceBus
	}
	return c
}

func (l *loader) parse(path string, data []byte, readErr error) ([]*block, *tree.Error) {
	if readErr != nil {
		return nil, tree.Errorf(&tree.Location{File: path}, "it cannot be read: %v", errors.Unwrap(readErr))
	}
	text, fault := l.decode(path, data)
	if fault != nil {
		return nil, fault
	}
	body, fault := parseFile(path, text)
	if fault != nil {
		return nil, fault
	}
	return declarations(body)
}

// callee is the module that a call names. If it cannot be had, config is nil, and problem says why.
type callee struct {
	config  *config
	problem string
	// isSuspect says that it probably has entities, so that going on without it would mislead.
	isSuspect bool
}

var (
	localSource = regexp.MustCompile(`^\.\.?([/\\]|$)`)
	suspectName = regexp.MustCompile(`(?i)service.?bus|queue|topic|(^|[^a-z])(a?sb|bus)([^a-z]|$)`)
)

// callee loads the module that a call names. A source is never printed, since a URL may hold a token.
func (l *loader) callee(caller *config, call *block, key string) *callee {
	if found := l.callees[key]; found != nil {
		return found
	}
	found := &callee{isSuspect: true}
	l.callees[key] = found
	if !l.limits.within(call.header, strings.Count(key, ".")+1, MaxModuleDepth, "modules nest more than %d deep") || !l.limits.spend(call.header, 100*stepCost) {
		return found
	}
	source, folder := literalText(call, "source"), l.downloaded[key]
	if localSource.MatchString(source) {
		folder = filepath.Join(caller.folder, strings.ReplaceAll(source, `\`, "/"))
	}
	if found.config = l.byFolder[folder]; found.config != nil {
		return found
	}
	paths, _ := filesIn(folder, ".tf", ".tf.json") // A folder that cannot be read has none.
	switch {
	case len(paths) > 0:
		found.config = l.load(folder, paths, "", nil)
		l.byFolder[folder] = found.config
	case source == "":
		found.problem = "a module needs a source, as plain text"
	case localSource.MatchString(source):
		found.problem = fmt.Sprintf("the module's folder %.200q has no .tf file: mend its source", folder)
	default:
		found.problem = `this module is not downloaded, so its entities and outputs are not known: run "terraform get" in the folder, or read a state or plan`
		found.isSuspect = suspectName.MatchString(call.name() + " " + source)
	}
	return found
}

// literalText returns an attribute that is plain text, or "".
func literalText(b *block, attribute string) string {
	e := b.expression(attribute)
	if template, ok := e.(*hclsyntax.TemplateExpr); ok && template.IsStringLiteral() {
		e = template.Parts[0]
	}
	if literal, ok := e.(*hclsyntax.LiteralValueExpr); ok && literal.Val.Type() == cty.String {
		return literal.Val.AsString()
	}
	return ""
}

// contents is what a module and those below it have.
type contents struct{ entities, missingModules bool }

func (l *loader) contentsOf(c *config, key string) contents {
	found, isKnown := l.contents[key]
	if isKnown {
		return found
	}
	for _, b := range c.blocks {
		if found.entities = found.entities || b.mayBeEntity(); b.kind != "module" {
			continue
		}
		if callee := l.callee(c, b, key+"."+b.name()); callee.config == nil {
			found.missingModules, found.entities = true, found.entities || callee.isSuspect
		} else {
			below := l.contentsOf(callee.config, key+"."+b.name())
			found = contents{found.entities || below.entities, found.missingModules || below.missingModules}
		}
	}
	l.contents[key] = found
	return found
}

func (l *loader) hasEntities(c *config, key string) bool { return l.contentsOf(c, key).entities }

// mayHaveEntities spares the other modules of a large configuration from needing their variables.
func (l *loader) mayHaveEntities(caller *config, call *block, key string) bool {
	callee := l.callee(caller, call, key)
	return callee.config == nil || l.contentsOf(callee.config, key) != contents{}
}
