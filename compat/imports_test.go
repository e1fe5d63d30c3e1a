package compat

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// layers is the order of the packages. Each may depend on those before it only.
var layers = []string{
	"naming",
	"routing",
	"filter",
	"internal/broker",
	"internal/broker/policy",
	"internal/wire",
	"mapping",
	"internal/broker/memory",
	"internal/broker/rabbit",
	"internal/core",
	"servicebus",
}

// heavy has the modules that a user's program or offline test must not compile.
var heavy = []string{
	"github.com/testcontainers/",
	"github.com/docker/",
	"github.com/moby/",
	"github.com/spf13/cobra",
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity",
	azure,
}

// dependencies has all that a package imports, directly or not.
func dependencies(root *packages.Package) []*packages.Package {
	return slices.DeleteFunc(slices.Collect(packages.Postorder([]*packages.Package{root})), func(pkg *packages.Package) bool { return pkg == root })
}

// layerOf puts the other public packages and the CLI last. The other internal
// packages are helpers, which count for what they depend on.
func layerOf(path string) int {
	if i := slices.Index(layers, path); i >= 0 || isInternal(path) && path != "internal/cli" {
		return i
	}
	return len(layers)
}

func TestImportsPointOneWay(t *testing.T) {
	var found int
	for _, pkg := range load(t, relbusDir, packages.NeedImports|packages.NeedDeps, "./...") {
		path, _ := within(pkg)
		layer := slices.Index(layers, path)
		if layer < 0 {
			continue
		}
		found++
		for _, dependency := range dependencies(pkg) {
			if other, ok := within(dependency); ok && layerOf(other) > layer {
				t.Errorf("%s depends on %s, which comes after it", path, other)
			}
		}
	}
	if found != len(layers) {
		t.Errorf("found %d of the %d layers", found, len(layers))
	}
}

func TestUsersCompileNothingHeavy(t *testing.T) {
	heavyIn := func(path string) (found []string) {
		for _, dependency := range dependencies(load(t, relbusDir, packages.NeedImports|packages.NeedDeps, "./"+path)[0]) {
			if slices.ContainsFunc(heavy, func(prefix string) bool { return strings.HasPrefix(dependency.PkgPath, prefix) }) {
				found = append(found, dependency.PkgPath)
			}
		}
		return found
	}
	for _, path := range []string{"servicebus", "servicebus/admin", "servicebus/servicebustest", "deadletter", "topology"} {
		if found := heavyIn(path); len(found) > 0 {
			t.Errorf("%s compiles %q", path, found)
		}
	}
	if len(heavyIn("cmd/relbus")) == 0 {
		t.Error("the check misses cobra in cmd/relbus")
	}
}
