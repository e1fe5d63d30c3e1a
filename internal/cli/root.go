// Package cli is the relbus command: it puts the commands together, runs one, and turns its error into an exit code.
//
// The commands are in the packages whose names end in "cmd". Each reads its flags, calls an operation under
// internal/ops, and prints the values of internal/view that it gets back.
package cli

import (
	"context"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/cleanupcmd"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/consolecmd"
	"github.com/relbus/relbus/internal/cli/democmd"
	"github.com/relbus/relbus/internal/cli/dlqcmd"
	"github.com/relbus/relbus/internal/cli/inspectcmd"
	"github.com/relbus/relbus/internal/cli/messagecmd"
	"github.com/relbus/relbus/internal/cli/metricscmd"
	"github.com/relbus/relbus/internal/cli/movecmd"
	"github.com/relbus/relbus/internal/cli/servecmd"
	"github.com/relbus/relbus/internal/cli/topologycmd"
	"github.com/relbus/relbus/internal/cli/watchcmd"
	"github.com/relbus/relbus/internal/ops"
)

// Run runs the command that args name, and returns its exit code. Ending ctx interrupts it.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, getenv func(string) string) int {
	env := command.NewEnv(stdin, stdout, stderr, getenv)
	started := false
	root := rootCommand(env, func() { started = true })
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	cmd, err := root.ExecuteContextC(ctx)
	if closeErr := env.Close(ctx); err == nil {
		err = closeErr
	}
	if err == nil {
		err = env.Stdout.Err()
	}
	if err != nil && !started { // Cobra's own errors, such as an unknown flag, have no kind.
		err = ops.Invalidf("%w", err)
	}
	return report(ctx, env, cmd, err)
}

type commandGroup struct {
	title    string
	commands []*cobra.Command
}

// commands lists every command, in the order of the help.
func commands(env *command.Env) []commandGroup {
	return []commandGroup{
		{"Start:", []*cobra.Command{democmd.Demo(env)}},
		{"Migrate:", []*cobra.Command{
			topologycmd.Check(env), topologycmd.Plan(env), topologycmd.Apply(env),
			topologycmd.Export(env), topologycmd.Graph(env), topologycmd.Explain(env), movecmd.Move(env),
		}},
		{"Serve:", []*cobra.Command{servecmd.Serve(env), servecmd.Key(env)}},
		{"Watch:", []*cobra.Command{
			consolecmd.Console(env), watchcmd.Status(env), metricscmd.Metrics(env), topologycmd.Verify(env), watchcmd.Doctor(env),
		}},
		{"Look inside:", inspectcmd.Commands(env)},
		{"Messages:", []*cobra.Command{
			messagecmd.Send(env), messagecmd.Receive(env), messagecmd.Peek(env),
			dlqcmd.DLQ(env), cleanupcmd.Purge(env), cleanupcmd.Prune(env),
		}},
	}
}

// rootCommand calls onStart once the arguments and flags have passed their checks.
func rootCommand(env *command.Env, onStart func()) *cobra.Command {
	root := &cobra.Command{
		Use:   "relbus",
		Short: "Topics, subscriptions and queues on RabbitMQ",
		Long: "relbus migrates a service-bus topology to RabbitMQ, and runs it day to day.\n\n" +
			"An ENTITY is a queue, a topic, or topic/subscription.\n\n" + exitCodeHelp,
		Example: `  relbus demo
  export RELBUS_URL=amqp://user:password@host/vhost
  relbus dlq list orders/billing`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if env.Conn().Timeout <= 0 {
				return ops.Invalidf("--timeout must be more than zero, as in --timeout 30s")
			}
			// Cobra would check these after this hook, when a fault no longer counts as one of usage.
			if err := cmd.ValidateRequiredFlags(); err != nil {
				return err
			}
			if err := cmd.ValidateFlagGroups(); err != nil {
				return err
			}
			onStart()
			return nil
		},
	}
	root.SetIn(env.Stdin)
	root.SetOut(env.Stdout)
	root.SetErr(env.Stderr)
	env.AddConnectionFlags(root)
	for _, group := range commands(env) {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func init() { cobra.EnableCommandSorting = false } // Help lists the commands in the order of their use.
