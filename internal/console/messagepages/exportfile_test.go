package messagepages

import (
	"os"
	"strings"
	"testing"
)

func TestAnExportIsBoundedAndLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	file, err := newExportFile(5)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := file.Write([]byte("12345")); err != nil {
		t.Fatal(err)
	}
	if _, err := file.Write([]byte("6")); err == nil || !strings.Contains(err.Error(), "relbus dlq export") {
		t.Errorf("over the limit: %v", err)
	}
	var copies strings.Builder
	for range 2 {
		if err := file.copyTo(&copies); err != nil {
			t.Fatal(err)
		}
	}
	file.remove()
	if left, _ := os.ReadDir(dir); copies.String() != "1234512345" || len(left) > 0 {
		t.Errorf("two downloads gave %q, and left %v", copies.String(), left)
	}
}
