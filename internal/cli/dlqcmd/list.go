package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

func listCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [ENTITY|PATTERN]",
		Short: "Count dead letters by reason",
		Long:  "Count the dead letters of one entity by reason. Without an entity, do so for all, which needs the management API." + patternHelp,
		Example: `  relbus dlq list
  relbus dlq list orders/billing --newer-than 1h --json`,
		Args: command.Arguments(0, 1),
	}
	env.AddJSONFlag(cmd)
	return withSelection(env, cmd, 0, func(ctx context.Context, _ []string, dead *deadLetters) error {
		rows, err := dead.Summarize(ctx, dead.selected, dead.bar.Set)
		if dead.bar.Clear(); err == nil && len(rows) == 0 {
			err = dead.sayWhatIsThere(ctx)
		}
		if err != nil {
			return err
		}
		if env.JSON {
			return env.Stdout.PrintJSON(rows)
		}
		dead.printReasons(rows)
		return nil
	})
}
