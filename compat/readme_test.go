package compat

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// readmeMain drives the README's functions, and stops once the message is handled.
const readmeMain = `package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/relbus/relbus/servicebus"
)

func main() {
	ctx := context.Background()
	client, err := connect(ctx, "memory://readme")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	if err := send(ctx, client); err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := subscribe(ctx, client); err != nil {
		log.Fatal(err)
	}
}
`

// TestREADMERunsInAModuleOfItsOwn does what a new user does, with a local git
// repository in place of the public one.
func TestREADMERunsInAModuleOfItsOwn(t *testing.T) {
	const module = "github.com/relbus/relbus"
	repository, user, bin := t.TempDir(), t.TempDir(), t.TempDir()
	var env []string
	run := func(dir string, command ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
		}
		return strings.TrimSpace(string(out))
	}

	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	run(repository, "git", "init", "-q", "--bare")
	git := []string{"git", "--git-dir", repository, "--work-tree", root, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}
	run(root, append(git, "add", "-A")...)
	run(root, append(git, "commit", "-qm", "Snapshot")...)
	run(root, append(git, "tag", "v0.1.0")...)

	// A module cache of its own keeps this v0.1.0 out of the real one, which serves the dependencies.
	run(root, "go", "mod", "download")
	env = []string{
		"GOMODCACHE=" + t.TempDir(), "GOBIN=" + bin, "GOPRIVATE=" + module, "GOSUMDB=off", "GOWORK=off",
		"GOFLAGS=-modcacherw -trimpath " + run(root, "go", "env", "GOFLAGS"),
		"GOPROXY=file://" + filepath.ToSlash(run(root, "go", "env", "GOMODCACHE")) + "/cache/download," + run(root, "go", "env", "GOPROXY"),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + filepath.ToSlash(repository) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file",
	}

	source := readmeMain
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(readText(t, "../README.md"), -1) {
		source += "\n" + block[1]
	}
	if err := os.WriteFile(filepath.Join(user, "main.go"), []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	run(user, "go", "mod", "init", "example.com/subscriber")
	run(user, "go", "get", module+"/servicebus@v0.1.0")
	if got := run(user, "go", "run", "."); got != "converting report.pdf" {
		t.Errorf("the subscriber printed %q", got)
	}
	run(user, "go", "install", module+"/cmd/relbus@v0.1.0")
	if got := run(user, filepath.Join(bin, "relbus"), "--version"); !strings.Contains(got, "v0.1.0") {
		t.Errorf("the command printed %q", got)
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	links := regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]*))?\)`)
	headings := regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation := regexp.MustCompile(`[^\w -]`) // An anchor leaves it out.
	checked := 0
	err := filepath.WalkDir("..", func(page string, _ fs.DirEntry, err error) error {
		if name := filepath.Base(page); name == "node_modules" || name == ".venv" { // The SDKs that sdktest installs have pages too.
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		for _, link := range links.FindAllStringSubmatch(readText(t, page), -1) {
			checked++
			target := filepath.Join(filepath.Dir(page), link[1])
			_, err := os.Stat(target)
			found := err == nil && link[2] == ""
			if err == nil && !found {
				for _, heading := range headings.FindAllStringSubmatch(readText(t, target), -1) {
					found = found || strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(heading[1], "")), " ", "-") == link[2]
				}
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d links: %v", checked, err)
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
