package topologycmd

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops/migrate"
)

type graphFlags struct {
	fileFlags
	format string
	only   []string
}

// Graph returns the command that draws a topology.
func Graph(env *command.Env) *cobra.Command {
	var f graphFlags
	cmd := &cobra.Command{
		Use:   "graph [FILE]",
		Short: "Draw the exchanges, queues and bindings",
		Long:  "Draw the layout of a FILE, with no broker, or else that of the broker's entities.\n\n" + topologyFileHelp,
		Example: `  relbus graph bus.yaml
  relbus graph --only 'conversions_*' --format mermaid
  relbus graph bus.yaml --format dot | dot -Tsvg > bus.svg`,
		Args: command.Arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return runGraph(cmd.Context(), env, args, &f) },
	}
	f.addFlags(cmd)
	addFormatFlag(cmd, &f.format, "tree", "mermaid", "dot")
	cmd.Flags().StringArrayVar(&f.only, "only", nil, "draw just the queues and topics that match this `PATTERN`; may be repeated")
	env.AddJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

func runGraph(ctx context.Context, env *command.Env, args []string, f *graphFlags) error {
	entities, err := readTopology(ctx, env, &f.fileFlags, args)
	if err != nil {
		return err
	}
	g, err := migrate.Graph(ctx, env.Conn(), entities, f.only)
	if err != nil {
		return err
	}
	if env.JSON {
		return env.Stdout.PrintJSON(g)
	}
	draw := map[string]func() string{"tree": g.Tree, "mermaid": g.Mermaid, "dot": g.DOT}[f.format]
	_, err = io.WriteString(env.Stdout, draw())
	return err
}
