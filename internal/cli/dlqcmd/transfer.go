package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
)

func exportCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export ENTITY [FILE]",
		Short: "Write dead letters as JSON Lines, and leave them there",
		Long:  "Write whole dead letters to stdout or to a new FILE, which is removed again if the export does not finish.",
		Example: `  relbus dlq export orders/billing billing.jsonl
  relbus dlq export jobs --reason BadInput | jq .body`,
		Args: command.Arguments(1, 2),
	}
	cmd.Flags().Bool("json", true, "an export is always JSON Lines")
	return withSelection(env, cmd, 0, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		dead, err := openDeadLetters(ctx, env, args[0], "Exporting")
		if err != nil {
			return err
		}
		var exported int
		if len(args) == 2 && args[1] != "-" {
			exported, err = dead.ExportToFile(ctx, args[1], s)
		} else {
			exported, err = dead.Export(ctx, jsonLineWriter{env.Stdout, dead.bar}, s)
		}
		dead.bar.Clear()
		if err == nil {
			env.Notef("Exported %s of %s.\n", terminal.Count(exported, "dead letter"), dead.Ref)
		}
		if err == nil && exported == 0 {
			return dead.sayWhatIsThere(ctx, env, s)
		}
		return err
	})
}

// jsonLineWriter passes whole lines of JSON to what may be a terminal.
type jsonLineWriter struct {
	out *terminal.Output
	bar *terminal.Progress
}

func (w jsonLineWriter) Write(line []byte) (int, error) {
	if !w.out.IsRegularFile() {
		w.bar.Clear()
	}
	if _, err := w.out.Write(terminal.CleanJSON(line)); err != nil {
		return 0, err
	}
	return len(line), nil
}

func importCommand(env *command.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "import ENTITY [FILE]",
		Short: "Add exported dead letters to a dead-letter queue",
		Long: `Add the dead letters in FILE, or on stdin, to an entity's dead-letter queue. They stay dead until they are redriven.
A file with a bad line is not imported at all; from a pipe, the lines before it are.`,
		Example: `  relbus dlq import orders/billing billing.jsonl
  relbus dlq export jobs | relbus dlq import jobs --url amqp://staging/`,
		Args:              command.Arguments(1, 2),
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, path := cmd.Context(), "-"
			if len(args) == 2 {
				path = args[1]
			}
			dead, err := openDeadLetters(ctx, env, args[0], "Importing")
			if err != nil {
				return err
			}
			input, release, err := env.OpenInput(ctx, path)
			if err != nil {
				return err
			}
			defer release()
			imported, err := dead.Import(ctx, input)
			dead.bar.Clear()
			if err != nil && imported == 0 {
				return err
			}
			env.Printf("Imported %s to %s.\n", terminal.Count(imported, "dead letter"), dead.Ref)
			return err
		},
	}
}
