package dlqcmd

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/view"
)

func listCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [ENTITY]",
		Short: "Count dead letters by reason",
		Long:  "Count the dead letters of one entity by reason. Without an entity, do so for all, which needs the management API.",
		Example: `  relbus dlq list
  relbus dlq list orders/billing --newer-than 1h --json`,
		Args: command.Arguments(0, 1),
	}
	env.AddJSONFlag(cmd)
	return withSelection(env, cmd, 0, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		rows, err := summarize(ctx, env, args, s)
		if err != nil {
			return err
		}
		if env.JSON {
			return env.Stdout.PrintJSON(rows)
		}
		printReasons(env, rows, s)
		return nil
	})
}

// summarize groups the dead letters of the entity in args or, without one, of all entities.
func summarize(ctx context.Context, env *command.Env, args []string, s *deadletter.Selection) ([]view.DeadLetterGroup, error) {
	if len(args) > 0 {
		dead, err := openDeadLetters(ctx, env, args[0], "Reading")
		if err != nil {
			return nil, err
		}
		defer dead.bar.Clear()
		rows, err := dead.Summarize(ctx, s)
		if err == nil && len(rows) == 0 {
			err = dead.sayWhatIsThere(ctx, env, s)
		}
		return rows, err
	}
	bar := terminal.NewProgress(env.Stderr, "Reading")
	defer func() { bar.Clear() }()
	return dlq.SummarizeAll(ctx, env.Conn(), s, func() ops.Progress {
		bar.Clear()
		bar = terminal.NewProgress(env.Stderr, "Reading")
		return bar.Set
	})
}

func printReasons(env *command.Env, rows []view.DeadLetterGroup, s *deadletter.Selection) {
	if len(rows) == 0 {
		env.Printf("%s\n", noneFor(s))
		return
	}
	t := terminal.NewTable("ENTITY", "REASON", "COUNT", "OLDEST", "NEWEST", "DESCRIPTION")
	t.Fit = terminal.Fit{LastGoesBelow: true, Elide: []int{0, 1}}
	for _, row := range rows {
		t.Add(row.Entity, terminal.Shorten(cmp.Or(row.Reason, view.NoReason), 60), row.Count, timeAgo(row.OldestTime), timeAgo(row.NewestTime), terminal.Shorten(row.Description, 50))
	}
	t.Print(env.Stdout)
}

// noneFor is the sentence for a selection that has picked nothing.
func noneFor(s *deadletter.Selection) string {
	if dlq.IsNarrowed(s) {
		return "No dead letters match."
	}
	return "No dead letters."
}

func timeAgo(t time.Time) string {
	switch age := max(time.Since(t), 0); {
	case t.IsZero():
		return "-"
	case age < 2*time.Minute:
		return fmt.Sprintf("%ds ago", age/time.Second)
	case age < 2*time.Hour:
		return fmt.Sprintf("%dm ago", age/time.Minute)
	case age < 48*time.Hour:
		return fmt.Sprintf("%dh ago", age/time.Hour)
	default:
		return fmt.Sprintf("%dd ago", age/(24*time.Hour))
	}
}
