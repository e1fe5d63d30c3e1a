package testbroker

import (
	"strings"
	"testing"
)

func TestATestWithoutANodeIsNamedAtTheEnd(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("RELBUS_TEST_INSTALLS", t.TempDir())
	t.Setenv("RELBUS_TEST_STRICT", "")
	t.Cleanup(func() { skipped = skipList{} })
	if got := skipped.summary(); got != "" {
		t.Errorf("with nothing skipped, got %q", got)
	}
	for _, name := range []string{"b", "a"} {
		t.Run(name, func(t *testing.T) {
			StartNode(t, Options{})
			t.Error("a node has started")
		})
	}
	for _, want := range []string{"\t" + t.Name() + "/a\n\t" + t.Name() + "/b\n", "micromamba", `make test-broker TESTFLAGS="-run '` + t.Name() + `'"`} {
		if got := skipped.summary(); !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
