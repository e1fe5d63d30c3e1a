package inspectcmd

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/sessions"
	"github.com/relbus/relbus/internal/view"
)

func sessionsCommand(env *command.Env) *cobra.Command {
	return command.Group(&cobra.Command{
		Use:   "sessions",
		Short: "List sessions with their depths, owners and states",
		Long:  "Look at the sessions of a queue or subscription. This locks none of them, so their owners go on undisturbed.",
		Example: `  relbus sessions list chat
  relbus sessions show chat alice
  relbus search chat --session alice`,
	}, listSessionsCommand(env), showSessionCommand(env))
}

// withLister calls use with the sessions of the entity at path.
func withLister(ctx context.Context, env *command.Env, path string, use func(*sessions.Lister, *terminal.Progress) error) error {
	e, err := env.Conn().Resolve(ctx, path)
	if err != nil {
		return err
	}
	bar := terminal.NewProgress(env.Stderr, "Reading")
	lister, err := sessions.NewLister(ctx, env.Conn(), e.Ref, bar.Set)
	if err != nil {
		return err
	}
	err = use(lister, bar)
	bar.Clear()
	env.Warn(lister.Warning())
	return err
}

func listSessionsCommand(env *command.Env) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "list ENTITY",
		Short: "List the sessions that have messages, an owner or a state",
		Example: `  relbus sessions list chat
  relbus sessions list chat -n 0 --json | jq 'select(.messages > 1000)'`,
		Args:              command.Arguments(1, 1),
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			if limit < 0 {
				return ops.Invalidf("--count cannot be negative")
			}
			return withLister(cmd.Context(), env, args[0], func(lister *sessions.Lister, bar *terminal.Progress) error {
				return listSessions(cmd.Context(), env, lister, bar, cmp.Or(limit, math.MaxInt))
			})
		},
	}
	cmd.Flags().IntVarP(&limit, "count", "n", defaultRows, "how many at most; 0 is all")
	cmd.Flags().BoolVar(&env.JSON, "json", false, "print JSON Lines, one session to a line")
	return cmd
}

func listSessions(ctx context.Context, env *command.Env, lister *sessions.Lister, bar *terminal.Progress, limit int) (err error) {
	var page view.SessionPage
	for listed := 0; ; {
		page, err = lister.Page(ctx, page.Next, min(limit-listed, sessions.MaxPage))
		if bar.Clear(); err != nil {
			return err
		}
		if err := printSessions(env, page.Sessions, listed == 0); err != nil {
			return err
		}
		switch listed += len(page.Sessions); {
		case listed == 0:
			env.Notef("No sessions.\n")
			return nil
		case page.Next == nil:
			return nil
		case listed == limit:
			env.Notef("These are the first %d of %d: pass -n 0 for all.\n", listed, page.Total)
			return nil
		}
	}
}

func printSessions(env *command.Env, list []view.Session, withHeader bool) error {
	t := terminal.NewTable()
	if withHeader {
		t = terminal.NewTable("SESSION", "MESSAGES", "LOCKED", "OLDEST", "OWNER", "STATE")
	}
	t.Fit = terminal.Fit{Elide: []int{0, 4, 5}}
	for _, s := range list {
		if env.JSON {
			if err := env.Stdout.PrintJSONLine(s); err != nil {
				return err
			}
			continue
		}
		t.Add(string(s.ID), s.Messages, s.Locked, relative(s.Oldest), ownerOf(s), stateOf(s))
	}
	if !env.JSON && len(list) > 0 {
		t.Print(env.Stdout)
	}
	return env.Stdout.Err()
}

func ownerOf(s view.Session) string {
	if s.Owner == nil {
		return "-"
	}
	return cmp.Or(s.Owner.Client, "a client with no name")
}

func stateOf(s view.Session) terminal.Safe {
	switch {
	case s.State == nil:
		return "-"
	case s.State.Bytes == 0 || s.State.Value == nil || !s.State.Value.Readable():
		return terminal.Sprintf("(%s)", terminal.Count(s.State.Bytes, "byte"))
	}
	return terminal.Shorten(string(*s.State.Value), 40)
}

func showSessionCommand(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ENTITY ID",
		Short: "Print one session, with its whole state",
		Example: `  relbus sessions show chat alice
  relbus sessions show chat alice --json | jq -r .state.value`,
		Args:              command.Arguments(2, 2),
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withLister(cmd.Context(), env, args[0], func(lister *sessions.Lister, bar *terminal.Progress) error {
				s, err := lister.Get(cmd.Context(), args[1])
				if bar.Clear(); err != nil {
					return err
				} else if env.JSON {
					return env.Stdout.PrintJSON(s)
				}
				printSession(env.Stdout, s)
				return nil
			})
		},
	}
	env.AddJSONFlag(cmd)
	return cmd
}

func printSession(out *terminal.Output, s view.Session) {
	t := terminal.NewTable()
	t.Indent = "  "
	row := func(label string, value any) { t.Add(out.Paint(terminal.Faint, label), fmt.Sprint(value)) }
	row("messages", s.Messages)
	row("locked", s.Locked)
	row("oldest", toSeconds(s.Oldest))
	if row("owner", ownerOf(s)); s.Owner != nil {
		row("locked until", toSeconds(s.Owner.LockedUntil))
	}
	if s.State == nil {
		row("state", "-")
	} else {
		row("state set at", toSeconds(s.State.Updated))
	}
	out.Printf("%s\n", out.Paint(terminal.Bold, "Session "+s.ID))
	if t.Print(out); s.State != nil && s.State.Value != nil {
		terminal.PrintBody(out, "state", &view.Message{Body: s.State.Value})
	}
}
