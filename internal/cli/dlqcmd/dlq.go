package dlqcmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
)

// DLQ returns the dlq command with its subcommands.
func DLQ(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "Read why messages died, and send them again",
		Long: `Work on the dead letters of a queue or subscription, or on the unrouted messages that a topic has captured.
Interrupting any of these commands loses nothing.`,
		Example: `  relbus dlq list
  relbus dlq show orders/billing --reason TTLExpiredException
  relbus dlq redrive orders/billing --reason TTLExpiredException --rate 50`,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return ops.Invalidf("dlq has no command %q; did you mean %q?", args[0], similar[0])
			}
			return ops.Invalidf("dlq has no command %q", args[0])
		},
	}
	cmd.AddCommand(listCommand(env), showCommand(env), redriveCommand(env), exportCommand(env), importCommand(env), purgeCommand(env))
	return cmd
}

// withSelection gives cmd the flags that select dead letters, and makes it call run with that selection.
func withSelection(env *command.Env, cmd *cobra.Command, defaultLimit int, run func(context.Context, []string, *deadletter.Selection) error) *cobra.Command {
	var f dlq.Filter
	flags := cmd.Flags()
	flags.StringArrayVar(&f.Reasons, "reason", nil, "only those with this `REASON`; may be repeated")
	flags.StringArrayVar(&f.MessageIDs, "id", nil, "only those with this message `ID`; may be repeated")
	flags.Int64SliceVar(&f.Sequences, "sequence", nil, "only those with these sequence `NUMBERS`")
	flags.Var((*command.Duration)(&f.OlderThan), "older-than", "only those that died longer ago, such as 90m or 7d")
	flags.Var((*command.Duration)(&f.NewerThan), "newer-than", "only those that died more recently")
	flags.IntVarP(&f.Limit, "count", "n", defaultLimit, "how many at most; 0 is all")
	if cmd.Args == nil {
		cmd.Args = command.Arguments(1, 1)
	}
	cmd.ValidArgsFunction = env.CompleteEntity
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.Limit < 0 {
			return ops.Invalidf("--count cannot be negative")
		}
		return run(cmd.Context(), args, f.Selection(time.Now()))
	}
	return cmd
}

// deadLetters is one entity's dead letters, with the bar that shows a call's progress.
type deadLetters struct {
	*dlq.Queue
	bar *terminal.Progress
}

// openDeadLetters finds the entity at path. Its progress bar has the label doing.
func openDeadLetters(ctx context.Context, env *command.Env, path, doing string) (deadLetters, error) {
	e, err := env.Conn().Resolve(ctx, path)
	if err != nil {
		return deadLetters{}, err
	}
	bar := terminal.NewProgress(env.Stderr, doing)
	queue, err := dlq.Open(env.Conn(), e.Ref, bar.Set)
	return deadLetters{queue, bar}, err
}

// sayWhatIsThere is for a selection that has picked nothing, which must not pass for an empty queue.
func (dead deadLetters) sayWhatIsThere(ctx context.Context, env *command.Env, s *deadletter.Selection) error {
	if !dlq.IsNarrowed(s) {
		return nil
	}
	dead.bar.Label = "Reading"
	groups, err := dead.Summarize(ctx, nil)
	dead.bar.Clear()
	if err == nil {
		env.Notef("Nothing matched: %v has %s.\n", dead.Ref, dlq.Describe(groups, s))
	}
	return err
}

// confirmLetters shows the selected letters by reason, and asks whether they are to go.
func confirmLetters(ctx context.Context, env *command.Env, dead deadLetters, s *deadletter.Selection, c command.Consent) (total int, proceed bool, err error) {
	label := dead.bar.Label
	dead.bar.Label = "Reading"
	groups, total, err := dead.Preview(ctx, s)
	dead.bar.Clear()
	dead.bar.Label = label
	if err != nil {
		return 0, false, err
	}
	if printReasons(env, groups, s); total == 0 {
		return 0, false, dead.sayWhatIsThere(ctx, env, s)
	}
	proceed, err = env.Confirm(ctx, c, fmt.Sprintf("Delete %s for good?", terminal.Count(total, "dead letter")))
	return total, proceed, err
}
