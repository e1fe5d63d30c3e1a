package inspectcmd

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

const (
	// defaultRows is how many rows a list has unless the user says.
	defaultRows = 100
	// tableRows is how many rows are lined up with each other, and so held.
	tableRows = 5000
)

// asListing makes cmd list the messages in one part of an entity.
func asListing(env *command.Env, cmd *cobra.Command, part messages.Part) *cobra.Command {
	var criteria selector.Criteria
	command.AddSelectorFlags(cmd, &criteria, defaultRows)
	if part == messages.Scheduled {
		command.AddDueFlags(cmd, &criteria)
	}
	cmd.Flags().BoolVar(&env.JSON, "json", false, "print whole messages as JSON Lines, which send can read")
	cmd.Args, cmd.ValidArgsFunction = command.Arguments(1, 1), env.CompleteEntity
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		selected, err := criteria.Compile(time.Now())
		if err != nil {
			return err
		}
		e, err := env.Conn().Resolve(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		bar := terminal.NewProgress(env.Stderr, "Reading")
		defer bar.Clear()
		l := &listing{env: env, bar: bar, ref: e.Ref, query: messages.Query{Part: part, Selector: selected, Progress: bar.Set}}
		return l.run(cmd.Context())
	}
	return cmd
}

// listing prints messages as a table, or as JSON Lines.
type listing struct {
	env   *command.Env
	bar   *terminal.Progress
	ref   mapping.Ref
	query messages.Query
	// table has the rows that are yet to be printed, or is nil.
	table *terminal.Table
	rows  int
}

// run prints one page if that is all that is wanted, since only a page is sorted. Otherwise it prints the messages as it meets them.
func (l *listing) run(ctx context.Context) error {
	env, s, first := l.env, l.query.Selector, l.query
	first.Selector = s.WithLimit(min(cmp.Or(s.Limit, messages.MaxPeek), messages.MaxPeek))
	page, err := messages.List(ctx, env.Conn(), l.ref, first, "")
	if err != nil {
		return err
	}
	if page.Next == "" || len(page.Messages) == s.Limit {
		for i := 0; i < len(page.Messages) && err == nil; i++ {
			err = l.add(page.Messages[i])
		}
	} else {
		if l.bar.Clear(); l.query.Part == messages.Scheduled {
			env.Notef("These are too many to sort, and come in no order.\n")
		}
		_, err = messages.Search(ctx, env.Conn(), l.ref, l.query, func(m messages.Message) error { return l.add(m.View()) })
	}
	l.flush()
	env.Warn(s.Warning())
	switch {
	case err != nil:
		return err
	case l.rows == 0 && s.NamesMessages():
		return ops.NotFoundf("%v has no such %s message", l.ref, l.query.Part)
	case l.rows == 0 && s.IsNarrowed():
		env.Notef("No %s messages match.\n", l.query.Part)
	case l.rows == 0:
		env.Notef("No %s messages.\n", l.query.Part)
	case page.Total > l.rows:
		env.Notef("These are the first %d of %d: pass -n 0 for all.\n", l.rows, page.Total)
	case page.Total < 0 && l.rows == s.Limit:
		env.Notef("These are the first %d: pass -n 0 for all.\n", l.rows)
	}
	return nil
}

func (l *listing) add(m *view.Message) error {
	if l.rows++; l.env.JSON {
		l.bar.Clear()
		return l.env.PrintMessage(m)
	}
	title, at := "ENQUEUED", m.EnqueuedTime
	if l.query.Part == messages.Scheduled {
		title, at = "DUE", m.ScheduledEnqueueTime
	}
	if l.table == nil {
		if l.table = terminal.NewTable(); l.rows == 1 {
			l.table = terminal.NewTable("SEQUENCE", title, "", "ID", "SESSION", "SUBJECT", "BODY")
		}
		l.table.Fit = terminal.Fit{Omit: []int{6, 1}, Elide: []int{3, 4, 5}}
	}
	body, _ := m.BodyText()
	l.table.Add(m.SequenceNumber, toSeconds(at), relative(at), cell(m.MessageID), cell(m.SessionID), cell(m.Subject), terminal.Shorten(body, 40))
	if l.rows%tableRows == 0 {
		l.flush()
	}
	return l.env.Stdout.Err()
}

func (l *listing) flush() {
	if l.bar.Clear(); l.table != nil {
		l.table.Print(l.env.Stdout)
		l.table = nil
	}
}

func cell(text *jsonl.Text) terminal.Safe {
	if text == nil {
		return "-"
	}
	return terminal.Shorten(string(*text), 60)
}

// toSeconds and relative take a time of a view, which may be "".
func toSeconds(at string) string {
	t, err := time.Parse(time.RFC3339, at)
	if err != nil {
		return cmp.Or(at, "-")
	}
	return t.Format(time.RFC3339)
}

func relative(at string) string {
	t, _ := time.Parse(time.RFC3339, at)
	return terminal.Relative(t)
}
