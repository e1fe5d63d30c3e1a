package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/view"
)

func showCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ENTITY|PATTERN",
		Short: "Print dead letters, and leave them there",
		Long:  "Print the selected dead letters, and leave them there." + patternHelp,
		Example: `  relbus dlq show orders/billing
  relbus dlq show jobs --id job-17
  relbus dlq show jobs -n 0 --json | jq .deadLetter.description`,
	}
	cmd.Flags().BoolVar(&env.JSON, "json", false, "print JSON Lines, which send can read")
	return withSelection(env, cmd, 10, func(ctx context.Context, _ []string, dead *deadLetters) error {
		var isCut bool
		total, err := dead.each("Reading", func(q *dlq.Queue) (int, error) {
			shown, err := q.Show(ctx, dead.selected, func(m *view.Message) error {
				if dead.bar.Clear(); dead.IsPattern {
					m.Entity = view.Path(q.Ref)
				}
				return env.PrintMessage(m)
			})
			isCut = isCut || shown == dead.selected.Limit && !cmd.Flags().Changed("count")
			return shown, err
		})
		switch {
		case err != nil:
			return err
		case total == 0:
			env.Notef("%s\n", dead.none())
			return dead.sayWhatIsThere(ctx)
		case isCut && dead.IsPattern:
			env.Notef("These are the first %d of each entity: pass -n 0 for all.\n", dead.selected.Limit)
		case isCut:
			env.Notef("These are the first %d: pass -n 0 for all.\n", total)
		}
		return nil
	})
}
