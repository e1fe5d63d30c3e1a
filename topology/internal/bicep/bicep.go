// Package bicep runs Microsoft's Bicep compiler.
package bicep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/relbus/relbus/topology/internal/tree"
)

// The limits on one run.
const (
	// Timeout allows for the first download of a registry's modules.
	Timeout = 5 * time.Minute
	// MaxOutput is in bytes.
	MaxOutput      = 32 << 20
	maxDiagnostics = 1 << 20
)

// Compiler is "bicep" or "az bicep".
type Compiler struct {
	program string
	isAz    bool
	// NoRestore keeps it from downloading modules.
	NoRestore bool
}

// Find looks on the PATH. Its error wraps [exec.ErrNotFound].
func Find() (Compiler, error) {
	for _, name := range []string{"bicep", "az"} {
		if program, err := exec.LookPath(name); err == nil {
			return Compiler{program: program, isAz: name == "az"}, nil
		}
	}
	return Compiler{}, fmt.Errorf(`a Bicep file needs Microsoft's compiler, "bicep" or "az" (%w): install one as https://aka.ms/bicep-install says, `+
		`or compile the file elsewhere and read its ARM template`, exec.ErrNotFound)
}

// SourceErrors are the compiler's errors about the source.
type SourceErrors []*tree.Error

func (f SourceErrors) Error() string { return f[0].Message }

// Build compiles a .bicep file into an ARM template.
func (c Compiler) Build(ctx context.Context, path string) ([]byte, error) {
	return c.run(ctx, "build", path)
}

// BuildParameters compiles a .bicepparam file, and the template that it uses, if it has one.
// If template is not "", it must be that file.
func (c Compiler) BuildParameters(ctx context.Context, path, template string) (templateJSON, parametersJSON []byte, err error) {
	var extra []string
	if template != "" && !c.isAz {
		extra = []string{"--bicep-file", absolute(template)}
	}
	output, err := c.run(ctx, "build-params", path, extra...)
	if err != nil {
		return nil, nil, err
	}
	var built struct{ TemplateJSON, ParametersJSON string }
	if json.Unmarshal(output, &built) != nil || built.ParametersJSON == "" {
		return nil, nil, fmt.Errorf("%s gave no parameters for %q: upgrade it", filepath.Base(c.program), path)
	}
	if template != "" && c.isAz { // It cannot check that the two belong together.
		built.TemplateJSON = ""
	}
	return []byte(built.TemplateJSON), []byte(built.ParametersJSON), nil
}

// absolute keeps a name that starts with "-" from being read as a flag.
func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

// environment comes before the user's own, which overrides it.
var environment = []string{
	"DOTNET_CLI_TELEMETRY_OPTOUT=1", "AZURE_CORE_COLLECT_TELEMETRY=false", "AZURE_BICEP_CHECK_VERSION=false",
	// A packaged compiler may come with a newer .NET than it was built for.
	"DOTNET_ROLL_FORWARD=Major",
}

func (c Compiler) run(ctx context.Context, verb, path string, extra ...string) ([]byte, error) {
	args := []string{verb, absolute(path), "--stdout"}
	if c.isAz {
		args = []string{"bicep", verb, "--file", absolute(path), "--stdout"}
	}
	if c.NoRestore {
		args = append(args, "--no-restore")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, fmt.Errorf("it took more than %v, which is the limit", Timeout))
	defer cancel()
	stdout, stderr := &cappedBuffer{limit: MaxOutput}, &cappedBuffer{limit: maxDiagnostics}
	cmd := exec.CommandContext(ctx, c.program, append(args, extra...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = slices.Concat(environment, os.Environ()), stdout, stderr, time.Second

	err := cmd.Run()
	_, hasExited := errors.AsType[*exec.ExitError](err)
	switch faults := parseFaults(stderr.data.String(), path); {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("compiling %q: %w", path, context.Cause(ctx))
	case stdout.isCut:
		return nil, SourceErrors{tree.Errorf(&tree.Location{File: path}, "it compiles to more than %d MiB, which is the limit", MaxOutput>>20)}
	case hasExited && len(faults) > 0:
		return nil, faults
	case err != nil:
		return nil, fmt.Errorf("%s cannot compile %q (%w): %s", c.program, path, err, printable(stderr.data.String()))
	}
	return stdout.data.Bytes(), nil
}

// cappedBuffer drops what is written past its limit.
type cappedBuffer struct {
	data  bytes.Buffer
	limit int
	isCut bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	room := b.limit - b.data.Len()
	b.data.Write(p[:min(len(p), room)])
	b.isCut = b.isCut || len(p) > room
	return len(p), nil
}

var (
	// diagnostic matches "main.bicep(3,7) : Error BCP018: Expected…". az starts the first line with its own word.
	diagnostic = regexp.MustCompile(`(?m)^(?:ERROR: )?(.+?)\((\d+),(\d+)\) : Error ([\w-]+): (.*)$`)
	// literal matches a string where the compiler shows it as a type. It may be a password.
	literal = regexp.MustCompile(`(provided value is of type|but received an? (?:value|argument) of type|Argument of type) "[^"]*'.*?'[^"']*"`)
)

func parseFaults(diagnostics, path string) SourceErrors {
	var faults SourceErrors
	for _, parts := range diagnostic.FindAllStringSubmatch(diagnostics, -1) {
		at := &tree.Location{File: parts[1]}
		if relative, err := filepath.Rel(filepath.Dir(absolute(path)), at.File); err == nil {
			at.File = filepath.Join(filepath.Dir(path), relative)
		}
		at.Line, _ = strconv.Atoi(parts[2])
		at.Column, _ = strconv.Atoi(parts[3])
		message := literal.ReplaceAllString(parts[5], `$1 "string"`)
		if parts[4] == "BCP190" {
			message += ` Run "bicep restore" on the file, or allow restoring.`
		}
		faults = append(faults, tree.Errorf(at, "%s: %s", parts[4], printable(message)))
	}
	return faults
}

// printable makes one line of bounded length.
func printable(text string) string {
	return fmt.Sprintf("%.600s", strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
}
