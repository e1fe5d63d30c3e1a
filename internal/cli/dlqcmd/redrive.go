package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
)

func redriveCommand(env *command.Env) *cobra.Command {
	var (
		options deadletter.RedriveOptions
		dryRun  bool
	)
	cmd := &cobra.Command{
		Use:   "redrive ENTITY",
		Short: "Send dead letters back to their queue or subscription",
		Long: `Move dead letters back to the one entity that they died in; its siblings see nothing.
It stops at the depth that it found at its start, so messages that die again stay dead.`,
		Example: `  relbus dlq redrive orders/billing
  relbus dlq redrive jobs --reason MaxDeliveryCountExceeded --newer-than 2h --rate 50
  relbus dlq redrive jobs --id job-17`,
	}
	cmd.Flags().Float64Var(&options.PerSecond, "rate", 0, "at most so many `MESSAGES` a second")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would be redriven, and change nothing")
	return withSelection(env, cmd, 0, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		if !(options.PerSecond >= 0) {
			return ops.Invalidf("--rate must be a positive number")
		}
		dead, err := openDeadLetters(ctx, env, args[0], "Redriving")
		if err != nil {
			return err
		}
		if dryRun {
			_, _, err := confirmLetters(ctx, env, dead, s, command.Consent{DryRun: true})
			return err
		}
		result, err := dead.Redrive(ctx, s, &options)
		dead.bar.Clear()
		if err == nil || result.Redriven > 0 {
			env.Printf("Redrove %s to %s.\n", terminal.Count(result.Redriven, "message"), dead.Ref)
		}
		if err == nil && result.Unrouted > 0 {
			return ops.Blockedf("%s stayed, with no subscription to go to", terminal.Count(result.Unrouted, "message"))
		}
		if err == nil && result.Redriven == 0 {
			return dead.sayWhatIsThere(ctx, env, s)
		}
		return err
	})
}
