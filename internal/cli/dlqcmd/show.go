package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/view"
)

func showCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ENTITY",
		Short: "Print dead letters, and leave them there",
		Example: `  relbus dlq show orders/billing
  relbus dlq show jobs --id job-17
  relbus dlq show jobs -n 0 --json | jq .deadLetter.description`,
	}
	cmd.Flags().BoolVar(&env.JSON, "json", false, "print JSON Lines, which send can read")
	return withSelection(env, cmd, 10, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		dead, err := openDeadLetters(ctx, env, args[0], "Reading")
		if err != nil {
			return err
		}
		shown, err := dead.Show(ctx, s, func(m *view.Message) error {
			dead.bar.Clear()
			return env.PrintMessage(m)
		})
		dead.bar.Clear()
		switch {
		case err != nil:
			return err
		case shown == 0:
			env.Notef("%s\n", noneFor(s))
			return dead.sayWhatIsThere(ctx, env, s)
		case shown == s.Limit && !cmd.Flags().Changed("count"):
			env.Notef("These are the first %d: pass -n 0 for all.\n", shown)
		}
		return nil
	})
}
