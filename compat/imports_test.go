package compat

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// layers has every package of the module. Each may import only those before it.
var layers = []string{
	"internal/format/integer",
	"internal/format/iso8601",
	"internal/format/suggest",
	"internal/format/textfile",
	"internal/format/jsonl",
	"internal/format/typed",

	"naming",
	"routing",
	"filter",

	"internal/broker",
	"internal/broker/endpoint",
	"internal/broker/queueargs",
	"internal/broker/policy",
	"internal/wire",
	"mapping",

	"internal/broker/management",
	"internal/broker/vhost",
	"internal/broker/memory",
	"internal/broker/rabbit",
	"internal/broker/brokertest",

	"internal/core/buserr",
	"internal/core/syncx",
	"internal/core/names",
	"internal/core/transport",
	"internal/core/policies",
	"internal/core/storage",
	"internal/core/journal",
	"internal/core/cancelled",
	"internal/core/catalog",
	"internal/core/admission",
	"internal/core/browse",
	"internal/core/deferral",
	"internal/core/delay",
	"internal/core/dlq",
	"internal/core/send",
	"internal/core/receive",
	"internal/core/shelf",
	"internal/core/session/protocol",
	"internal/core/session/mailbox",
	"internal/core/session/keeper",
	"internal/core/session",
	"internal/core/count",
	"internal/core/entities",
	"internal/core/health",
	"internal/core/reply",
	"internal/core",

	"servicebus",
	"servicebus/admin",
	"servicebus/otelbus",
	"deadletter",

	"topology/internal/tree",
	"topology/internal/arm",
	"topology/internal/bicep",
	"topology/internal/terraform",
	"topology/internal/tfconfig",
	"topology",
	"topology/terraform",

	"internal/view/diagram",
	"internal/view/explain",
	"internal/view/chart",
	"internal/view",

	"internal/ops/names",
	"internal/ops",
	"internal/ops/selector",
	"internal/ops/doctor",
	"internal/ops/reconcile",
	"internal/ops/migrate",
	"internal/ops/status",
	"internal/ops/messages",
	"internal/ops/dlq",
	"internal/ops/cleanup",
	"internal/ops/sessions",
	"internal/ops/move",
	"internal/ops/manage",
	"internal/ops/watch",

	"internal/metrics",
	"internal/console/shell",
	"internal/console/access",
	"internal/console/jobs",
	"internal/console/entitypages",
	"internal/console/messagepages",
	"internal/console",

	"internal/gateway/auth",
	"internal/gateway/codec",
	"internal/gateway/amqptest",
	"internal/gateway/server",
	"internal/gateway/bus",
	"internal/gateway/atom",
	"internal/gateway/port",
	"internal/gateway/meter",
	"internal/gateway",
	"internal/azure",

	"internal/testenv/container",
	"internal/testenv/rulegen",
	"internal/testenv/testbroker",
	"servicebus/servicebustest/internal/launch",
	"servicebus/servicebustest",
	"servicebus/servicebustest/container",

	"internal/cli/terminal",
	"internal/cli/command",
	"internal/cli/cleanupcmd",
	"internal/cli/democmd",
	"internal/cli/dlqcmd",
	"internal/cli/messagecmd",
	"internal/cli/inspectcmd",
	"internal/cli/movecmd",
	"internal/cli/metricscmd",
	"internal/cli/consolecmd",
	"internal/cli/topologycmd",
	"internal/cli/servecmd",
	"internal/cli/watchcmd",
	"internal/cli",
	"cmd/relbus",
	"examples/internal/example",
	"examples/...",
	"integration_test",
}

// anyExample stands in layers for the examples that are not listed by name.
const anyExample = "examples/..."

// heavy has the modules that a user's program or offline test must not compile.
var heavy = []string{
	"github.com/testcontainers/",
	"github.com/docker/",
	"github.com/moby/",
	"github.com/spf13/cobra",
	"github.com/hashicorp/hcl/",
	"github.com/zclconf/",
	"github.com/prometheus/",
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity",
	azure,
}

// dependencies has all that a package imports, directly or not.
func dependencies(root *packages.Package) []*packages.Package {
	return slices.DeleteFunc(slices.Collect(packages.Postorder([]*packages.Package{root})), func(pkg *packages.Package) bool { return pkg == root })
}

// layerFaults compares an order of packages with what each package of the module imports from it.
func layerFaults(order []string, imports map[string][]string) (faults []string) {
	position := func(path string) int {
		if strings.HasPrefix(path, "examples/") && !slices.Contains(order, path) {
			path = anyExample
		}
		return slices.Index(order, path)
	}
	used := make([]bool, len(order))
	for _, path := range slices.Sorted(maps.Keys(imports)) {
		at := position(path)
		if at < 0 {
			faults = append(faults, path+" is not in layers: add it after all that it imports")
			continue
		}
		used[at] = true
		for _, imported := range imports[path] {
			if position(imported) >= at {
				faults = append(faults, path+" imports "+imported+", which is not before it in layers")
			}
		}
	}
	for i, path := range order {
		if !used[i] {
			faults = append(faults, path+" does not exist or is listed twice: remove it from layers")
		}
	}
	return faults
}

func TestImportsPointOneWay(t *testing.T) {
	imports := map[string][]string{}
	for _, pkg := range load(t, relbusDir, packages.NeedImports, "./...") {
		path, _ := within(pkg)
		imports[path] = nil
		for _, imported := range slices.Sorted(maps.Keys(pkg.Imports)) {
			if other, ok := strings.CutPrefix(imported, relbus+"/"); ok {
				imports[path] = append(imports[path], other)
			}
		}
	}
	for _, fault := range layerFaults(layers, imports) {
		t.Error(fault)
	}
}

func TestLayerFaults(t *testing.T) {
	type imports = map[string][]string
	for name, c := range map[string]struct {
		order   string
		imports imports
		want    string // The start of the only fault.
	}{
		"in order":             {"a b", imports{"a": nil, "b": {"a"}}, ""},
		"against the order":    {"a b", imports{"a": {"b"}, "b": nil}, "a imports b"},
		"not listed":           {"a", imports{"a": {"b"}, "b": nil}, "b is not in layers"},
		"only parent listed":   {"a", imports{"a": nil, "a/b": nil}, "a/b is not in layers"},
		"gone":                 {"a b", imports{"a": nil}, "b does not exist"},
		"listed twice":         {"a a", imports{"a": nil}, "a does not exist or is listed twice"},
		"examples":             {"examples/a examples/...", imports{"examples/a": nil, "examples/b": {"examples/a"}}, ""},
		"example uses example": {"examples/...", imports{"examples/a": {"examples/b"}, "examples/b": nil}, "examples/a imports examples/b"},
		"no examples":          {"examples/...", imports{}, "examples/... does not exist"},
		"another wildcard":     {"a a/...", imports{"a": nil}, "a/... does not exist"},
	} {
		faults := layerFaults(strings.Fields(c.order), c.imports)
		if got := strings.Join(faults, "; "); len(faults) != min(len(c.want), 1) || !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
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
