package topology_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/relbus/relbus/topology"
)

// withCompiler returns options that keep the compiler off the network.
func withCompiler(t *testing.T, options topology.Options) *topology.Options {
	t.Helper()
	if _, err := exec.LookPath("bicep"); err != nil && os.Getenv("RELBUS_TEST_STRICT") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("no Bicep compiler is on the PATH")
	}
	options.NoRestore = true
	return &options
}

var ferry = []string{
	"main.bicep", `// Ferries.
type route = { from: string, tries: int?, closed: bool? }
param season string
param routes route[]
@secure()
param key string = ''

func named(season string, what string) string => toLower('${season}-${what}')

resource bus 'Microsoft.ServiceBus/namespaces@2021-11-01' = {
  name: take('ferry${uniqueString(resourceGroup().id)}', 50)
  location: resourceGroup().location
  sku: { name: 'Premium' }
  tags: { key: key }

  resource sailings 'topics' = {
    name: named(season, 'Sailings')
    resource late 'subscriptions' = {
      name: 'late'
      properties: { forwardTo: piers[0].outputs.name }
      resource rule 'rules' = {
        name: 'delayed'
        properties: { filterType: 'CorrelationFilter', correlationFilter: { label: 'late' } }
      }
    }
  }
}

module piers 'parts/pier.bicep' = [for r in filter(routes, r => !(r.?closed ?? false)): {
  name: '${deployment().name}-${uniqueString(r.from)}'
  params: { busId: bus.id, name: named(season, r.from), tries: r.?tries }
}]
`,
	"parts/pier.bicep", `param busId string
param name string
param tries int = 4

resource bus 'Microsoft.ServiceBus/namespaces@2021-11-01' existing = {
  name: last(split(busId, '/'))
}

resource queue 'Microsoft.ServiceBus/namespaces/queues@2021-11-01' = {
  parent: bus
  name: name
  properties: { maxDeliveryCount: tries, maxMessageSizeInKilobytes: bus.sku.name == 'Premium' ? 1024 : null }
}

output name string = queue.name
`,
	"summer.bicepparam", "\ufeffusing 'main.bicep'\r\nparam season = 'Summer'\r\nparam key = 'hunter2'\r\n" +
		"param routes = [{ from: 'Oban' }, { from: 'Mull', tries: 2 }, { from: 'Iona', closed: true }]\r\n",
	"summer.json", `{"parameters": {"season": {"value": "Summer"}, "routes": {"value": [{"from": "Oban"}, {"from": "Mull", "tries": 2}]}}}`,
	"wrong.bicepparam", "using 'main.bicep'\nparam season = 'a'\nparam routes = 'hunter2'\n",
}

const ferryEntities = `
topics:
  - name: summer-sailings
    subscriptions: [{name: late, forwardTo: summer-oban, rules: [{name: delayed, correlation: {subject: late}}]}]
queues:
  - {name: summer-oban, maxDeliveryCount: 4, maxMessageSize: 1048576}
  - {name: summer-mull, maxDeliveryCount: 2, maxMessageSize: 1048576}`

func TestBicep(t *testing.T) {
	folder(t, ferry...)
	file := load(t, "summer.bicepparam", withCompiler(t, topology.Options{}))
	if file.Format != topology.Bicep {
		t.Errorf("detected %q", file.Format)
	}
	wantEntities(t, file, ferryEntities)
	wantEntities(t, load(t, "main.bicep", withCompiler(t, topology.Options{ParametersFile: "summer.json"})), ferryEntities)

	file = load(t, "main.bicep", withCompiler(t, topology.Options{ParametersFile: "summer.bicepparam", Parameters: map[string]string{"season": "winter"}}))
	wantEntities(t, file, strings.ReplaceAll(ferryEntities, "summer", "winter"))
}

func TestBicepFaults(t *testing.T) {
	folder(t, ferry...)
	options := withCompiler(t, topology.Options{})
	wantProblems(t, loadFaults(t, "main.bicep", options), `main.bicep: parameter "season" has no value`, `main.bicep: parameter "routes" has no value`)
	wantProblems(t, loadFaults(t, "wrong.bicepparam", options), `wrong.bicepparam:3:16: BCP033: Expected a value of type`)

	options.Format = topology.Bicep
	const fromRegistry = "module m 'br/public:no/such/module:0.0.0' = {\n  name: 'm'\n}\n"
	wantProblems(t, refusal(t, fromRegistry, options).Problems, `f:1:10: BCP190: …has not been restored…"bicep restore"`)
}

// The script stands for the Azure CLI, which passes these arguments on to the compiler in this way.
func TestBicepThroughAz(t *testing.T) {
	options := withCompiler(t, topology.Options{ParametersFile: "summer.bicepparam"})
	if runtime.GOOS == "windows" {
		t.Skip("the script needs a shell")
	}
	folder(t, append([]string{"bin/az", `#!/bin/sh
[ "$1 $3 $5 $6 $AZURE_CORE_COLLECT_TELEMETRY" = "bicep --file --stdout --no-restore false" ] || exit 2
PATH=$REAL_PATH exec bicep "$2" "$4" "$5" "$6"`}, ferry...)...)
	bin, err := filepath.Abs("bin")
	if err := errors.Join(err, os.Chmod("bin/az", 0o700)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("REAL_PATH", os.Getenv("PATH"))
	t.Setenv("PATH", bin)
	wantEntities(t, load(t, "main.bicep", options), ferryEntities)
}

func TestBicepHonoursItsContext(t *testing.T) {
	folder(t, ferry...)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := topology.LoadContext(ctx, "main.bicep", withCompiler(t, topology.Options{})); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestBicepWithoutACompiler(t *testing.T) {
	folder(t, ferry...)
	t.Setenv("PATH", t.TempDir())
	for _, path := range []string{"main.bicep", "summer.bicepparam"} {
		if _, err := topology.Load(path, nil); !errors.Is(err, exec.ErrNotFound) || !strings.Contains(err.Error(), "https://aka.ms/bicep-install") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
