package inspectcmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
)

func scheduledCommand(env *command.Env) *cobra.Command {
	return command.Group(&cobra.Command{
		Use:   "scheduled",
		Short: "List and cancel scheduled messages",
		Example: `  relbus scheduled list reminders
  relbus scheduled cancel reminders --id reminder-17`,
	}, asListing(env, &cobra.Command{
		Use:   "list QUEUE|TOPIC",
		Short: "List the messages that are not yet due, soonest first",
		Example: `  relbus scheduled list reminders --due-before 2h
  relbus scheduled list orders --where "region = 'eu'" -n 0 --json`,
	}, messages.Scheduled), cancelCommand(env))
}

func cancelCommand(env *command.Env) *cobra.Command {
	var (
		criteria selector.Criteria
		consent  command.Consent
	)
	cmd := &cobra.Command{
		Use:   "cancel QUEUE|TOPIC",
		Short: "Call scheduled messages off for good",
		Long: `Count the selected scheduled messages, ask, and cancel them. Those that are scheduled while it asks are kept.
Receivers drop a cancelled message when it comes due, so until then 'relbus status' still counts it.`,
		Example: `  relbus scheduled cancel reminders --id reminder-17
  relbus scheduled cancel orders --text tenant-4 --due-after 2030-01-31T09:00:00Z --yes`,
		Args:              command.Arguments(1, 1),
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			selected, err := criteria.Compile(time.Now())
			if err != nil {
				return err
			}
			return runCancel(cmd.Context(), env, args[0], selected, consent)
		},
	}
	command.AddSelectorFlags(cmd, &criteria, 0)
	command.AddDueFlags(cmd, &criteria)
	consent.AddFlags(cmd)
	return cmd
}

func runCancel(ctx context.Context, env *command.Env, path string, selected *selector.Selector, consent command.Consent) error {
	e, err := env.Conn().Resolve(ctx, path)
	if err != nil {
		return err
	}
	bar := terminal.NewProgress(env.Stderr, "Reading")
	plan, err := messages.PlanCancel(ctx, env.Conn(), e.Ref, selected, bar.Set)
	bar.Clear()
	env.Warn(selected.Warning())
	switch {
	case err != nil:
		return err
	case plan.Count() == 0 && selected.IsNarrowed():
		env.Printf("No scheduled messages match.\n")
		return nil
	case plan.Count() == 0:
		env.Printf("No scheduled messages.\n")
		return nil
	}
	first, last := plan.Span()
	count, due := terminal.Count(plan.Count(), "scheduled message"), "at "+first.Format(time.RFC3339)
	if last.Unix() > first.Unix() {
		due = fmt.Sprintf("from %s to %s", first.Format(time.RFC3339), last.Format(time.RFC3339))
	}
	env.Printf("Selected %s of %s, due %s.\n", count, e.Ref, due)
	if proceed, err := env.Confirm(ctx, consent, fmt.Sprintf("Cancel %s for good?", count)); !proceed {
		return err
	}
	cancelled, tooLate, err := plan.Apply(ctx)
	if err == nil || cancelled > 0 {
		env.Printf("Cancelled %s.\n", terminal.Count(cancelled, "message"))
	}
	if err == nil && tooLate > 0 {
		return ops.Blockedf("%s came due first, and may be delivered", terminal.Count(tooLate, "message"))
	}
	return err
}
