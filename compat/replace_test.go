package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A user's module is written for the Azure SDK, follows the manual's commands, and gets relbus from git. The
// repository is a copy of the working tree, to which git is sent in GitHub's place; it may use no other transport.
func TestTheManualsReplaceLineWorksFromGit(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(relbusDir, "docs", "migration.md"))
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("(?s)```sh\n(go mod edit -replace.*?)```").FindSubmatch(manual)
	if block == nil {
		t.Fatal("the manual has no commands that replace the SDK")
	}
	root, err := filepath.Abs(relbusDir)
	if err != nil {
		t.Fatal(err)
	}
	origin, user := t.TempDir(), t.TempDir()
	environment := os.Environ()
	run := func(dir string, command ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		var problems strings.Builder
		cmd.Dir, cmd.Env, cmd.Stderr = dir, environment, &problems
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%q: %v\n%s", command, err, &problems)
		}
		return strings.TrimSpace(string(output))
	}

	want := run(root, "env", "RELBUS_URL=memory://replace", "go", "run", "./examples/dropin")
	run(origin, "git", "init", "--quiet", "--initial-branch=main")
	run(origin, "git", "--work-tree="+root, "add", "--all")
	run(origin, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--quiet", "--message=relbus")

	// The copy must stay out of the real module cache, which serves as a proxy for the other modules.
	cached := "file://" + filepath.ToSlash(filepath.Join(run(".", "go", "env", "GOMODCACHE"), "cache", "download"))
	environment = append(environment,
		"GOPROXY="+cached+","+run(".", "go", "env", "GOPROXY"), "GOMODCACHE="+t.TempDir(), "GOTOOLCHAIN=local",
		"GOFLAGS=-modcacherw -trimpath "+run(".", "go", "env", "GOFLAGS"),
		"PATH="+filepath.Join(run(".", "go", "env", "GOROOT"), "bin")+string(os.PathListSeparator)+os.Getenv("PATH"),
		"GOPRIVATE="+filepath.ToSlash(filepath.Dir(relbus)), "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file", "RELBUS_URL=memory://replace",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+filepath.ToSlash(origin)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+relbus)

	source, err := os.ReadFile(filepath.Join(relbusDir, "examples", "dropin", "main.go"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"main.go": strings.ReplaceAll(string(source), relbus+"/servicebus", azure),
		"go.mod":  "module example.com/shop\n\ngo 1.26.0\n\nrequire " + azure + " v1.11.0\n",
	} {
		if err := os.WriteFile(filepath.Join(user, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(string(block[1])) {
		run(user, strings.Fields(line)...)
	}

	commit := run(origin, "git", "rev-parse", "HEAD")[:12]
	if modules := run(user, "go", "list", "-m", azure, relbus); strings.Count(modules, commit) != 2 {
		t.Fatalf("both modules should come from commit %s:\n%s", commit, modules)
	}
	if got := run(user, "go", "run", "."); got != want || got == "" {
		t.Errorf("the program printed\n%s\nwant\n%s", got, want)
	}
}
