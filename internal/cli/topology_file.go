package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/topology"
)

const topologyFileHelp = `A FILE is relbus's own YAML or JSON, the Service Bus emulator's Config.json, an ARM template
or RabbitMQ's definitions.json. Its format is detected.`

// fileFlags supply what a topology file leaves open.
type fileFlags struct {
	options    topology.Options
	parameters []string
}

func (f *fileFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.options.ParametersFile, "parameters", "", "an ARM template's parameters `FILE`")
	flags.StringArrayVar(&f.parameters, "parameter", nil, "an ARM parameter, as `NAME=VALUE`; may be repeated")
	flags.StringVar(&f.options.Namespace, "namespace", "", "the `NAME` of the namespace to read from an ARM template or emulator file")
	flags.StringVar(&f.options.VHost, "vhost", "", "the `NAME` of the virtual host to read from a definitions file")
}

func (f *fileFlags) load(path string) (*topology.File, error) {
	options := f.options
	for _, parameter := range f.parameters {
		name, value, ok := strings.Cut(parameter, "=")
		if !ok || name == "" {
			return nil, usagef("a --parameter is not NAME=VALUE") // The value may be a secret.
		}
		if options.Parameters == nil {
			options.Parameters = map[string]string{}
		}
		options.Parameters[name] = value
	}
	return topology.Load(path, &options)
}

// readTopology reads the file in args. It returns nil if there is none.
func (a *app) readTopology(f *fileFlags, args []string) (mapping.Topology, error) {
	if len(args) == 0 {
		if o := f.options; len(f.parameters) > 0 || o.ParametersFile+o.Namespace+o.VHost != "" {
			return nil, usagef("--parameters, --parameter, --namespace and --vhost say how to read a FILE, and none is given; a broker's virtual host is in its URL")
		}
		return nil, nil
	}
	file, err := f.load(args[0])
	if err != nil {
		if _, ok := errors.AsType[*topology.Error](err); ok {
			err = exitf(exitFailed, "%s cannot be used:\n%w", args[0], err)
		}
		return nil, err
	}
	if len(file.Warnings) > 0 {
		a.notef("%s has %s: see 'relbus check'.\n", args[0], count(len(file.Warnings), "warning"))
	}
	return append(mapping.Topology{}, file.Topology...), nil
}

// fileOrBroker returns the entities and objects of the file in args or, without one, of the broker.
func (a *app) fileOrBroker(ctx context.Context, f *fileFlags, args []string) ([]mapping.Definition, routing.Layout, error) {
	entities, err := a.readTopology(f, args)
	if err != nil {
		return nil, routing.Layout{}, err
	}
	if entities == nil {
		live, err := a.readLive(ctx)
		if err != nil {
			return nil, routing.Layout{}, err
		}
		return live.Definitions(), live.Layout, nil
	}
	definitions, err := entities.Definitions()
	if err != nil {
		return nil, routing.Layout{}, err
	}
	layout, err := mapping.Expand(entities)
	return definitions, layout, err
}

func (a *app) readLive(ctx context.Context) (*reconcile.Live, error) {
	return onBus(ctx, a, 0, reconcile.Read)
}

// onBus runs work on the broker. It has --timeout, and that again for every ten entities that it is to change.
func onBus[T any](ctx context.Context, a *app, changes int, work func(context.Context, *core.Bus) (T, error)) (result T, err error) {
	bus, err := a.bus()
	if err != nil {
		return result, err
	}
	const longest = 24 * time.Hour
	ctx, cancel := context.WithTimeout(ctx, min(a.timeout, longest)*time.Duration(1+min(changes/10, 10_000)))
	defer cancel()
	return work(ctx, bus)
}

// entityJSON names an entity in JSON.
type entityJSON struct {
	Entity string       `json:"entity,omitempty"`
	Kind   mapping.Kind `json:"kind,omitempty"`
}

func entityOf(ref mapping.Ref) entityJSON { return entityJSON{pathOf(ref), ref.Kind} }

// orEmpty makes a list print as [], not null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
