package terraform_test

import (
	"strings"
	"testing"

	"github.com/relbus/relbus/topology"
)

// This test binary, like most programs, does not import package topology/terraform.
func TestWithoutTheImportOnlyHCLIsRefused(t *testing.T) {
	if _, err := topology.Parse("main.tf", []byte("locals {}"), nil); err == nil || !strings.Contains(err.Error(), `import _ "github.com/relbus/relbus/topology/terraform"`) {
		t.Errorf("got %v", err)
	}
	if file, err := topology.Parse("state.json", []byte(`{"format_version": "1.0"}`), nil); err != nil || file.Format != topology.TerraformState {
		t.Errorf("got %+v, %v", file, err)
	}
}
