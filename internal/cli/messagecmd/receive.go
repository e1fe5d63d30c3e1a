package messagecmd

import (
	"context"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/messages"
)

// fileBatch is how many messages share one sync of an output file.
const fileBatch = 100

type receiveFlags struct {
	readFlags
	all, follow bool
	wait        command.Duration
}

// Receive returns the command that prints messages and removes them.
func Receive(env *command.Env) *cobra.Command {
	f := receiveFlags{wait: command.Duration(2 * time.Second)}
	cmd := &cobra.Command{
		Use:   "receive ENTITY",
		Short: "Print messages, and remove them",
		Long: `Print the messages of a queue or subscription, and remove each once it has been written out.
What could not be written stays where it was. To only look, use peek.`,
		Example: `  relbus receive orders/billing
  relbus receive jobs --all --json > jobs.jsonl
  relbus receive scans --raw > page.pdf
  relbus receive chat --session alice --follow`,
		Args:              command.Arguments(1, 1),
		ValidArgsFunction: env.CompleteEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return runReceive(cmd.Context(), env, args[0], f) },
	}
	addReadFlags(env, cmd, &f.readFlags, 1)
	cmd.Flags().BoolVar(&f.all, "all", false, "go on until no message comes for --wait")
	cmd.Flags().BoolVar(&f.follow, "follow", false, "go on until interrupted")
	cmd.Flags().Var(&f.wait, "wait", "how long to wait for a message")
	cmd.MarkFlagsMutuallyExclusive("count", "all", "follow")
	cmd.MarkFlagsMutuallyExclusive("wait", "follow")
	return cmd
}

func runReceive(ctx context.Context, env *command.Env, path string, f receiveFlags) error {
	if f.all || f.follow {
		f.count = math.MaxInt
	}
	reader, err := openReader(ctx, env, path, f.readFlags)
	if err != nil {
		return err
	}
	defer reader.Close(ctx)
	bar := terminal.NewProgress(env.Stderr, "Receiving")
	defer bar.Clear()
	options := messages.ReceiveOptions{Count: f.count}
	if !f.follow {
		options.Wait = time.Duration(f.wait)
	}
	if env.Stdout.IsRegularFile() {
		options.BatchSize, options.Progress = fileBatch, bar.Set
	}
	received, err := reader.Receive(ctx, options, func(batch []messages.Message) error {
		if err := printMessages(env, batch, f.readFlags); err != nil {
			return err
		}
		return env.Stdout.Sync(ctx) // The batch is removed next, so a write that is only buffered is not enough.
	})
	if err == nil && received == 0 {
		env.Notef("No message came within %s.\n", &f.wait)
	}
	return err
}
