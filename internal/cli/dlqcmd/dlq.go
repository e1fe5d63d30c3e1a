package dlqcmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/ops/selector"
)

// patternHelp ends the help of a subcommand that takes a pattern.
const patternHelp = "\n\n" + command.PatternHelp + "\nA pattern needs the management API, and --count holds for each of its entities."

// DLQ returns the dlq command with its subcommands.
func DLQ(env *command.Env) *cobra.Command {
	return command.Group(&cobra.Command{
		Use:   "dlq",
		Short: "Read why messages died, and send them again",
		Long: `Work on the dead letters of a queue or subscription, or on the unrouted messages that a topic has captured.
Interrupting any of these commands loses nothing.`,
		Example: `  relbus dlq list
  relbus dlq show orders/billing --reason TTLExpiredException
  relbus dlq redrive 'orders/*' --text 'timed out' --rate 50`,
	}, listCommand(env), showCommand(env), redriveCommand(env), editCommand(env), exportCommand(env), importCommand(env), purgeCommand(env))
}

// withSelection gives cmd the flags that select dead letters, and makes it call run with those that its first argument names.
func withSelection(env *command.Env, cmd *cobra.Command, defaultLimit int, run func(context.Context, []string, *deadLetters) error) *cobra.Command {
	var criteria selector.Criteria
	command.AddReasonFlag(cmd, &criteria)
	command.AddSelectorFlags(cmd, &criteria, defaultLimit)
	if cmd.Args == nil {
		cmd.Args = command.Arguments(1, 1)
	}
	cmd.ValidArgsFunction = env.CompleteEntity
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		dead := &deadLetters{env: env, bar: terminal.NewProgress(env.Stderr, "Reading")}
		if dead.selected, err = criteria.Compile(time.Now()); err != nil {
			return err
		}
		if len(args) == 0 {
			dead.Scope, err = dlq.FindAll(cmd.Context(), env.Conn())
		} else {
			dead.name = args[0]
			dead.Scope, err = dlq.Find(cmd.Context(), env.Conn(), dead.name)
		}
		if err != nil {
			return err
		}
		env.Warn(dead.Miss)
		err = run(cmd.Context(), args, dead)
		dead.bar.Clear()
		env.Warn(dead.selected.Warning())
		return err
	}
	return cmd
}
