package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

type exportFlags struct {
	fileFlags
	format, toVHost string
}

func (a *app) exportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the broker's entities, or a file's, as a topology file",
		Long: "Write the broker's entities to stdout, whoever declared them. Given a FILE, convert that, with no broker.\n\n" +
			topologyFileHelp,
		Example: `  relbus export > bus.yaml
  relbus export azuredeploy.json --parameter env=prod > bus.yaml
  relbus export bus.yaml --format definitions --to-vhost shop > definitions.json`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.export(cmd.Context(), args, &f) },
	}
	f.addFlags(cmd)
	formatFlag(cmd, &f.format, "yaml", "json", "definitions")
	cmd.Flags().StringVar(&f.toVHost, "to-vhost", "", "the `NAME` of the virtual host in the definitions written (default the one read, else /)")
	a.jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

// formatFlag adds --format, which takes one of choices. The first is the default.
func formatFlag(cmd *cobra.Command, format *string, choices ...string) {
	*format = choices[0]
	usage := string(sprintf("the `FORMAT`, one of %s (default %s)", choices, choices[0]))
	cmd.Flags().Func("format", usage, func(value string) error {
		if *format = value; !slices.Contains(choices, value) {
			return usagef("choose one of %s", choices)
		}
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

func (a *app) export(ctx context.Context, args []string, f *exportFlags) error {
	format, vhost := topology.Format(f.format), f.options.VHost
	if a.json {
		format = topology.JSON
	}
	if f.toVHost != "" && format != topology.Definitions {
		return usagef("--to-vhost needs --format definitions")
	}
	entities, err := a.readTopology(&f.fileFlags, args)
	if err == nil && entities == nil {
		if entities, err = a.liveTopology(ctx); err == nil {
			vhost = core.BusOf(a.client).Endpoint().VHost
		}
	}
	if err != nil {
		return err
	}
	var options topology.MarshalOptions
	if format == topology.Definitions {
		options.VHost = cmp.Or(f.toVHost, vhost)
	}
	data, warnings, err := topology.Marshal(entities, format, &options)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		a.notef("%s %s\n", a.stderr.paint(yellow, "warning:"), warning)
	}
	_, err = a.stdout.Write(cleanJSON(data)) // YAML has such characters only in strings that are quoted as JSON's are.
	return err
}

func (a *app) liveTopology(ctx context.Context) (mapping.Topology, error) {
	live, err := a.readLive(ctx)
	if err != nil {
		return nil, err
	}
	var entities mapping.Topology
	for _, e := range live.Entities {
		warning := a.stderr.paint(yellow, "warning:")
		if reconcile.HasLostItsFilter(e) {
			a.notef("%s %v is left out, since it has no binding and its filter is unknown: add it by hand\n", warning, e.Ref)
		} else if err := e.Check(); err != nil {
			a.notef("%s an entity is left out: %v\n", warning, err)
		} else {
			entities = append(entities, e.Definition)
		}
	}
	return entities, nil
}
