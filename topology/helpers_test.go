package topology_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func parse(t rapid.TB, text string, options *topology.Options) *topology.File {
	t.Helper()
	file, err := topology.Parse("f", []byte(text), options)
	if err != nil {
		t.Fatalf("%v\nin:\n%.3000s", err, text)
	}
	return file
}

func refusal(t *testing.T, text string, options *topology.Options) *topology.Error {
	t.Helper()
	file, err := topology.Parse("f", []byte(text), options)
	located, ok := errors.AsType[*topology.Error](err)
	if !ok || file != nil {
		t.Fatalf("got %+v, %v; want a *topology.Error", file, err)
	}
	return located
}

// folder writes files into a new folder, which becomes the current one. It takes names and contents in turn.
func folder(t *testing.T, files ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for pair := range slices.Chunk(files, 2) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(pair[0]), 0o700), os.WriteFile(pair[0], []byte(pair[1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func load(t *testing.T, path string, options *topology.Options) *topology.File {
	t.Helper()
	file, err := topology.Load(path, options)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// loadFaults also wants no secret in what would be printed. The tests' secrets all have "hunter2" in them.
func loadFaults(t *testing.T, path string, options *topology.Options) []topology.Problem {
	t.Helper()
	file, err := topology.Load(path, options)
	located, ok := errors.AsType[*topology.Error](err)
	if !ok {
		t.Fatalf("got %+v, %v; want a *topology.Error", file, err)
	}
	if text := fmt.Sprint(located.Problems, located.Warnings); strings.Contains(text, "hunter2") {
		t.Errorf("a secret is printed: %s", text)
	}
	return located.Problems
}

// wantEntities compares with a topology in relbus's own format, without its version.
func wantEntities(t *testing.T, got *topology.File, yaml string) {
	t.Helper()
	wantEqual(t, got.Topology, parse(t, "version: 1\n"+yaml, nil).Topology)
}

// wantTopology compares the entities' types and fields, not only what they mean.
func wantTopology(t *testing.T, got mapping.Topology, want ...mapping.Entity) {
	t.Helper()
	fields := func(entities []mapping.Entity) (all []any) {
		for _, entity := range entities {
			all = append(all, entity)
		}
		return all
	}
	if diff := cmp.Diff(fields(want), fields(got), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("topology (-want +got):\n%s", diff)
	}
}

func wantEqual(t rapid.TB, got, want mapping.Topology) {
	t.Helper()
	a, errA := got.Definitions()
	b, errB := want.Definitions()
	if err := errors.Join(errA, errB); err != nil || !slices.EqualFunc(a, b, mapping.Definition.Equal) {
		t.Fatalf("got  %#v\nwant %#v\n%v", a, b, err)
	}
}

// wantProblems needs one problem for each pattern, in order. A pattern's parts between "…" must occur in it.
func wantProblems(t *testing.T, got []topology.Problem, patterns ...string) {
	t.Helper()
	matches := func(problem topology.Problem, pattern string) bool {
		rest := problem.String()
		for part := range strings.SplitSeq(pattern, "…") {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				return false
			}
		}
		return true
	}
	if !slices.EqualFunc(got, patterns, matches) {
		t.Errorf("got:\n%.3000v\nwant:\n%s", &topology.Error{Problems: got}, strings.Join(patterns, "\n"))
	}
}
