package messagecmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
)

// Peek returns the command that prints messages and leaves them.
func Peek(env *command.Env) *cobra.Command {
	var f readFlags
	cmd := &cobra.Command{
		Use:   "peek ENTITY",
		Short: "Print messages, and leave them there",
		Long: `Print the first messages of a queue or subscription, without removing them or counting a delivery.
Deferred messages follow, and then a queue's scheduled ones. Those that receivers hold are not shown.`,
		Example: `  relbus peek orders/billing
  relbus peek jobs -n 100 --json | jq .subject
  relbus peek chat --session alice`,
		Args:              command.Arguments(1, 1),
		ValidArgsFunction: env.CompleteEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return runPeek(cmd.Context(), env, args[0], f) },
	}
	addReadFlags(env, cmd, &f, 10)
	return cmd
}

func runPeek(ctx context.Context, env *command.Env, path string, f readFlags) error {
	if f.count > messages.MaxPeek {
		return ops.Invalidf("--count is limited to %d, since a peek holds all that it shows", messages.MaxPeek)
	}
	reader, err := openReader(ctx, env, path, f)
	if err != nil {
		return err
	}
	defer reader.Close(ctx)
	peeked, err := reader.Peek(ctx, f.count)
	if err != nil {
		return err
	}
	if len(peeked) == 0 {
		env.Notef("No messages.\n")
	}
	return printMessages(env, peeked, f)
}
