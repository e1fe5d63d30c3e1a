package dlqcmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
)

func redriveCommand(env *command.Env) *cobra.Command {
	var (
		options deadletter.RedriveOptions
		dryRun  bool
	)
	cmd := &cobra.Command{
		Use:   "redrive ENTITY|PATTERN",
		Short: "Send dead letters back to their queue or subscription",
		Long: `Move dead letters back to the one entity that they died in; its siblings see nothing.
It stops at the depth that it found at its start, so messages that die again stay dead.` + patternHelp,
		Example: `  relbus dlq redrive orders/billing
  relbus dlq redrive jobs --reason MaxDeliveryCountExceeded --newer-than 2h --rate 50
  relbus dlq redrive jobs --id job-17
  relbus dlq redrive 'orders/*' --text 'connection refused'`,
	}
	cmd.Flags().Float64Var(&options.PerSecond, "rate", 0, "at most so many `MESSAGES` a second")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would be redriven, and change nothing")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !(options.PerSecond >= 0) {
			return ops.Invalidf("--rate must be a positive number")
		}
		return nil
	}
	return withSelection(env, cmd, 0, func(ctx context.Context, _ []string, dead *deadLetters) error {
		if dryRun {
			_, err := dead.confirm(ctx, command.Consent{DryRun: true})
			return err
		}
		return redrive(ctx, dead, &options)
	})
}

// redrive goes on with a pattern's other entities if one cannot take its letters back.
func redrive(ctx context.Context, dead *deadLetters, options *deadletter.RedriveOptions) error {
	var obstacles []error
	total, err := dead.each("Redriving", func(q *dlq.Queue) (int, error) {
		result, err := q.Redrive(ctx, dead.selected, options)
		dead.report(result.Redriven, err, "Redrove %s to %s.\n", terminal.Count(result.Redriven, "message"), q.Ref)
		if err == nil && result.Unrouted > 0 {
			obstacles = append(obstacles, ops.Blockedf("%s stayed, with no subscription to go to, in %v", terminal.Count(result.Unrouted, "message"), q.Ref))
		} else if dead.IsPattern && ops.FailureOf(err) == ops.NotFound && !errors.Is(err, dlq.ErrNoSuchLetter) {
			obstacles = append(obstacles, ops.Blockedf("%w", err))
		}
		return result.Redriven + result.Unrouted, err
	})
	return dead.sum(ctx, total, errors.Join(append(obstacles, err)...))
}
