package topology

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/relbus/relbus/topology/internal/bicep"
	"github.com/relbus/relbus/topology/internal/tree"
)

func isBicepParameters(path string) bool { return hasSuffix(path, ".bicepparam") }

// readBicep reads the template that a .bicep or .bicepparam file compiles to.
func (r *reader) readBicep(ctx context.Context, path string) error {
	template, parametersFile := path, r.options.ParametersFile
	if isBicepParameters(path) {
		if parametersFile != "" {
			r.fail(r.wholeFile(), "this is a parameters file already: leave the other out")
			return nil
		}
		template, parametersFile = "", path
	}
	compiler, err := r.compiler()
	if err != nil {
		return err
	}

	var compiled []byte
	var parameters *tree.Node
	if isBicepParameters(parametersFile) {
		compiled, parameters, err = r.compileParameters(ctx, parametersFile, template)
	} else {
		parameters, err = r.armParameters(ctx)
	}
	if err != nil || r.faults > 0 {
		return err
	}
	if len(compiled) == 0 && template == "" {
		r.fail(r.wholeFile(), "it uses no local template: read the template, and give this as its parameters file")
		return nil
	} else if len(compiled) == 0 {
		if compiled, err = compiler.Build(ctx, template); err != nil {
			return r.compilerFaults(err)
		}
	}
	if root := r.compiledDocument(r.name, compiled); root != nil {
		r.expandARM(root, parameters)
	}
	return nil
}

// readBicepText compiles text that is in no file, or in one whose name the compiler would refuse.
func (r *reader) readBicepText(ctx context.Context, data []byte) error {
	text, ok := r.decode(r.name, data)
	if !ok {
		return nil
	}
	folder, err := os.MkdirTemp("", "relbus-bicep-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	path := filepath.Join(folder, "main.bicep")
	if isBicepParameters(r.name) {
		path += "param"
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	err = r.readBicep(ctx, path)
	for i := range r.errors {
		if r.errors[i].Place.File == path {
			r.errors[i].Place.File = r.name
		}
	}
	return err
}

func (r *reader) compiler() (bicep.Compiler, error) {
	compiler, err := bicep.Find()
	compiler.NoRestore = r.options.NoRestore
	return compiler, err
}

func (r *reader) compileParameters(ctx context.Context, path, template string) (compiled []byte, parameters *tree.Node, err error) {
	if _, err := os.Stat(path); err != nil {
		return nil, nil, err
	}
	compiler, err := r.compiler()
	if err != nil {
		return nil, nil, err
	}
	compiled, data, err := compiler.BuildParameters(ctx, path, template)
	if err != nil {
		return nil, nil, r.compilerFaults(err)
	}
	return compiled, r.compiledDocument(path, data), nil
}

// compilerFaults records the compiler's errors about the source, and returns any other.
func (r *reader) compilerFaults(err error) error {
	if faults, ok := errors.AsType[bicep.SourceErrors](err); ok {
		r.failAll(faults)
		return nil
	}
	return err
}

// compiledDocument parses the compiler's output. Its lines are not those of any file that the user has.
func (r *reader) compiledDocument(name string, data []byte) *tree.Node {
	root, fault := tree.ParseJSON(name, strings.TrimPrefix(string(data), "\ufeff"))
	if fault != nil {
		r.fail(&tree.Location{File: name}, "in what it compiles to, %s", fault.Message)
		return nil
	}
	root.ForgetLines()
	return root
}
