package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
)

func purgeCommand(env *command.Env) *cobra.Command {
	var c command.Consent
	cmd := &cobra.Command{
		Use:   "purge ENTITY",
		Short: "Delete dead letters for good",
		Long:  "Show the selected dead letters, ask, and delete them. Those that die while it asks are kept.",
		Example: `  relbus dlq purge orders/billing --older-than 30d
  relbus dlq export jobs jobs.jsonl && relbus dlq purge jobs`,
	}
	c.AddFlags(cmd)
	return withSelection(env, cmd, 0, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		dead, err := openDeadLetters(ctx, env, args[0], "Purging")
		if err != nil {
			return err
		}
		if !c.Yes || c.DryRun {
			var proceed bool
			if s.Limit, proceed, err = confirmLetters(ctx, env, dead, s, c); !proceed {
				return err
			}
		}
		purged, err := dead.Purge(ctx, s)
		dead.bar.Clear()
		if err == nil || purged > 0 {
			env.Printf("Purged %s of %s.\n", terminal.Count(purged, "dead letter"), dead.Ref)
		}
		if err == nil && purged == 0 {
			return dead.sayWhatIsThere(ctx, env, s)
		}
		return err
	})
}
