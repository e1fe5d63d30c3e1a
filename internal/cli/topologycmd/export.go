package topologycmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

type exportFlags struct {
	fileFlags
	format, toVHost string
}

// Export returns the command that writes a topology file.
func Export(env *command.Env) *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the entities of the broker, a file or a live namespace as a topology file",
		Long: "Write the broker's entities to stdout, whoever declared them. Given a FILE, convert that, with no broker.\n" +
			"The exit code is 3 if an entity of a live namespace had to be left out.\n\n" +
			topologyFileHelp,
		Example: `  relbus export > bus.yaml
  AZURE='Endpoint=sb://...' relbus export env:AZURE > bus.yaml
  relbus export azuredeploy.json --parameter env=prod > bus.yaml
  relbus export bus.yaml --format definitions --to-vhost shop > definitions.json`,
		Args: command.Arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return runExport(cmd.Context(), env, args, &f) },
	}
	f.addFlags(cmd)
	addFormatFlag(cmd, &f.format, "yaml", "json", "definitions")
	cmd.Flags().StringVar(&f.toVHost, "to-vhost", "", "the `NAME` of the virtual host in the definitions written (default the one read, else /)")
	env.AddJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

func runExport(ctx context.Context, env *command.Env, args []string, f *exportFlags) error {
	format := topology.Format(f.format)
	if env.JSON {
		format = topology.JSON
	}
	if f.toVHost != "" && format != topology.Definitions {
		return ops.Invalidf("--to-vhost needs --format definitions")
	}
	entities, leftOut, err := readExported(ctx, env, &f.fileFlags, args)
	if err != nil {
		return err
	}
	options := migrate.ExportOptions{Format: format, FromVHost: f.options.VHost, ToVHost: f.toVHost}
	data, err := migrate.Export(ctx, env.Conn(), entities, options, func(warning string) {
		env.Notef("%s %s\n", env.Stderr.Paint(terminal.Yellow, "warning:"), warning)
	})
	if err != nil {
		return err
	}
	_, err = env.Stdout.Write(terminal.CleanJSON(data)) // YAML has such characters only in strings that are quoted as JSON's are.
	if err == nil && leftOut > 0 {
		return command.ErrFindings
	}
	return err
}

// readExported is readTopology, except that it goes on without those entities of a namespace that no file could hold.
func readExported(ctx context.Context, env *command.Env, f *fileFlags, args []string) (entities mapping.Topology, leftOut int, _ error) {
	namespace, err := readNamespace(ctx, env, f, args)
	if err != nil {
		return nil, 0, err
	} else if namespace == nil {
		entities, err = readTopology(ctx, env, f, args)
		return entities, 0, err
	}
	noteWarnings(env, namespace.Name, namespace.Warnings)
	for _, fault := range namespace.Faults {
		env.Notef("%s %s\n", env.Stderr.Paint(terminal.Red, "left out:"), fault)
	}
	return namespace.Topology, len(namespace.Faults), nil
}
