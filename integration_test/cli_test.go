package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/relbus/relbus/internal/cli"
	"github.com/relbus/relbus/internal/testenv/testbroker"
)

// cliDir holds the built command. It is removed when the tests end.
var cliDir string

var cliBinary = sync.OnceValues(func() (binary string, err error) {
	if cliDir, err = os.MkdirTemp("", "relbus-cli-"); err != nil {
		return "", err
	}
	binary = filepath.Join(cliDir, "relbus")
	build := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-o", binary, "../cmd/relbus")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building relbus: %w\n%s", err, output)
	}
	return binary, nil
})

// cliUser runs the built command as a user does, in a directory of its own.
type cliUser struct {
	t   *testing.T
	dir string
	env []string
	// input is the command's stdin.
	input string
}

// newCLIUser sets RELBUS_URL to url, which may be "".
func newCLIUser(t *testing.T, url string) cliUser {
	t.Helper()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RELBUS_") })
	return cliUser{t: t, dir: t.TempDir(), env: append(env, "RELBUS_URL="+url)}
}

// cliOnBroker starts a parallel test with a user and a client of one fresh virtual host.
func cliOnBroker(t *testing.T) (cliUser, *fixture) {
	t.Helper()
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	return newCLIUser(t, f.url), f
}

func (u cliUser) piping(input string) cliUser {
	u.input = input
	return u
}

// file writes a file in the user's directory, and returns its name.
func (u cliUser) file(name, content string) string {
	u.t.Helper()
	if err := os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o600); err != nil {
		u.t.Fatal(err)
	}
	return name
}

// command is for a test that starts and signals the process itself.
func (u cliUser) command(args ...string) *exec.Cmd {
	u.t.Helper()
	binary, err := cliBinary()
	if err != nil {
		u.t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(u.t.Context(), testDeadline)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env, cmd.Stdin = u.dir, u.env, strings.NewReader(u.input)
	return cmd
}

type cliResult struct {
	t              *testing.T
	args           []string
	stdout, stderr string
	code           int
}

// exits runs the command, and wants an exit code.
func (u cliUser) exits(code int, args ...string) cliResult {
	u.t.Helper()
	cmd := u.command(args...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	r := cliResult{u.t, args, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	if r.code != code {
		u.t.Fatalf("want exit code %d: %s", code, r)
	}
	return r
}

// ok runs the command, and wants success.
func (u cliUser) ok(args ...string) cliResult {
	u.t.Helper()
	return u.exits(0, args...)
}

func (r cliResult) String() string {
	return fmt.Sprintf("relbus %q exited with %d\nstdout:\n%.4000s\nstderr:\n%.4000s", r.args, r.code, r.stdout, r.stderr)
}

// prints wants each of parts on stdout. A run of spaces counts as one.
func (r cliResult) prints(parts ...string) cliResult {
	r.t.Helper()
	return r.has("stdout", r.stdout, parts)
}

// says is prints for stderr.
func (r cliResult) says(parts ...string) cliResult {
	r.t.Helper()
	return r.has("stderr", r.stderr, parts)
}

func (r cliResult) has(stream, text string, parts []string) cliResult {
	r.t.Helper()
	squeezed := strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' }), " ")
	for _, part := range parts {
		if !strings.Contains(text, part) && !strings.Contains(squeezed, part) {
			r.t.Fatalf("%s lacks %q: %s", stream, part, r)
		}
	}
	return r
}

// omits wants none of parts on either stream.
func (r cliResult) omits(parts ...string) cliResult {
	r.t.Helper()
	for _, part := range parts {
		if strings.Contains(r.stdout+r.stderr, part) {
			r.t.Fatalf("the output has %q: %s", part, r)
		}
	}
	return r
}

// decode reads stdout as one JSON value.
func (r cliResult) decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), into); err != nil {
		r.t.Fatalf("%v: %s", err, r)
	}
}

func TestCLIHabits(t *testing.T) {
	t.Parallel()
	u := newCLIUser(t, "")
	u.ok("--version").prints("relbus version ")
	u.ok("--help").prints("Examples:", "Exit codes:", "130 interrupted")
	u.ok("completion", "bash").prints("__start_relbus")
	u.exits(2, "--colour").says("unknown flag: --colour", "relbus --help")
}

// cli runs the command inside the test's process, where it can reach an offline bus too, and wants an exit code.
func (f *fixture) cli(code int, args ...string) cliResult {
	f.t.Helper()
	return f.cliReading(strings.NewReader(""), code, args...)
}

func (f *fixture) cliReading(stdin io.Reader, code int, args ...string) cliResult {
	f.t.Helper()
	var stdout, stderr strings.Builder
	env := map[string]string{"RELBUS_URL": f.url}
	got := cli.Run(f.ctx, args, stdin, &stdout, &stderr, func(name string) string { return env[name] })
	r := cliResult{f.t, args, stdout.String(), stderr.String(), got}
	if got != code {
		f.t.Fatalf("want exit code %d: %s", code, r)
	}
	return r
}
