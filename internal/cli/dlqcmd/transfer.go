package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/dlq"
)

func exportCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export ENTITY|PATTERN [FILE|FOLDER]",
		Short: "Write dead letters as JSON Lines, and leave them there",
		Long: "Write whole dead letters to stdout or to a new FILE, which is removed again if the export does not finish.\n" +
			"A pattern takes a FOLDER, in which each entity with letters gets a new file." + patternHelp,
		Example: `  relbus dlq export orders/billing billing.jsonl
  relbus dlq export jobs --reason BadInput | jq .body
  relbus dlq export '*' backup/`,
		Args: command.Arguments(1, 2),
	}
	cmd.Flags().Bool("json", true, "an export is always JSON Lines")
	return withSelection(env, cmd, 0, func(ctx context.Context, args []string, dead *deadLetters) error {
		total, err := dead.each("Exporting", func(q *dlq.Queue) (exported int, err error) {
			switch {
			case len(args) < 2 || args[1] == "-":
				exported, err = q.Export(ctx, jsonLineWriter{env.Stdout, dead.bar}, dead.selected)
			case dead.IsPattern:
				exported, err = q.ExportToFolder(ctx, args[1], dead.selected)
			default:
				exported, err = q.ExportToFile(ctx, args[1], dead.selected)
			}
			if dead.bar.Clear(); err == nil && (exported > 0 || !dead.IsPattern) {
				env.Notef("Exported %s of %s.\n", terminal.Count(exported, "dead letter"), q.Ref)
			}
			return exported, err
		})
		if err != nil || total > 0 {
			return err
		}
		if dead.IsPattern {
			env.Notef("%s\n", dead.none())
		}
		return dead.sayWhatIsThere(ctx)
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
			e, err := env.Conn().Resolve(ctx, args[0])
			if err != nil {
				return err
			}
			bar := terminal.NewProgress(env.Stderr, "Importing")
			dead, err := dlq.Open(env.Conn(), e.Ref, bar.Set)
			if err != nil {
				return err
			}
			input, release, err := env.OpenInput(ctx, path)
			if err != nil {
				return err
			}
			defer release()
			imported, err := dead.Import(ctx, input)
			bar.Clear()
			if err != nil && imported == 0 {
				return err
			}
			env.Printf("Imported %s to %s.\n", terminal.Count(imported, "dead letter"), dead.Ref)
			return err
		},
	}
}
