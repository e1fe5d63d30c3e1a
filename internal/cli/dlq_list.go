package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/mapping"
)

// reasonJSON is a row of dlq list.
type reasonJSON struct {
	Entity      string `json:"entity"`
	Reason      string `json:"reason"`
	Count       int    `json:"count"`
	Oldest      string `json:"oldest,omitempty"`
	Newest      string `json:"newest,omitempty"`
	Description string `json:"description"`

	group deadletter.Group
}

func (a *app) dlqListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [ENTITY]",
		Short: "Count dead letters by reason",
		Long:  "Count the dead letters of one entity by reason. Without an entity, do so for all, which needs the management API.",
		Example: `  relbus dlq list
  relbus dlq list orders/billing --newer-than 1h --json`,
		Args: arguments(0, 1),
	}
	a.jsonFlag(cmd)
	return a.letterCommand(cmd, 0, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		refs, err := a.refsToList(ctx, args)
		if err != nil {
			return err
		}
		rows := []reasonJSON{}
		for _, ref := range refs {
			dead, err := a.deadLettersOf(ref, "Reading")
			if err != nil {
				return err
			}
			groups, err := dead.summarize(ctx, s)
			if err != nil && (len(args) > 0 || !core.HasCode(err, core.CodeNotFound)) { // Of many, one may go meanwhile.
				return err
			}
			rows = append(rows, groups...)
		}
		if a.json {
			return a.printJSON(rows)
		}
		a.printReasons(rows)
		return nil
	})
}

// refsToList gives the entity that was named, or else all that have dead letters.
func (a *app) refsToList(ctx context.Context, args []string) (refs []mapping.Ref, err error) {
	if len(args) > 0 {
		e, err := a.resolve(ctx, args[0])
		return []mapping.Ref{e.Ref}, err
	}
	entities, err := a.listEntities(ctx)
	if err != nil {
		return nil, err
	}
	counts, err := a.exactCounts(ctx, entities)
	for i := range counts {
		if counts[i].Dead > 0 || !counts[i].Knows(core.CountDead) {
			refs = append(refs, entities[i].Ref)
		}
	}
	return refs, err
}

func (d deadLetters) summarize(ctx context.Context, s *deadletter.Selection) ([]reasonJSON, error) {
	defer d.bar.clear()
	groups, err := d.Summarize(ctx, s)
	rows := make([]reasonJSON, len(groups))
	for i, g := range groups {
		rows[i] = reasonJSON{pathOf(d.ref), g.Reason, g.Letters, jsonl.Time(g.Oldest), jsonl.Time(g.Newest), g.Description, g}
	}
	return rows, err
}

func (a *app) printReasons(rows []reasonJSON) {
	if len(rows) == 0 {
		a.printf("No dead letters.\n")
		return
	}
	t := newTable("ENTITY", "REASON", "COUNT", "OLDEST", "NEWEST", "DESCRIPTION")
	for _, row := range rows {
		t.add(row.Entity, shorten(cmp.Or(row.Reason, noReason), 60), row.Count, timeAgo(row.group.Oldest), timeAgo(row.group.Newest), shorten(row.Description, 50))
	}
	t.print(a.stdout)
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

func (a *app) dlqShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ENTITY",
		Short: "Print dead letters, and leave them there",
		Example: `  relbus dlq show orders/billing
  relbus dlq show jobs --id job-17
  relbus dlq show jobs -n 0 --json | jq .deadLetter.description`,
	}
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON Lines, which send can read")
	return a.letterCommand(cmd, 10, func(ctx context.Context, args []string, s *deadletter.Selection) error {
		dead, err := a.resolveDeadLetters(ctx, args[0], "Reading")
		if err != nil {
			return err
		}
		defer dead.bar.clear()
		shown, err := a.showLetters(ctx, dead, s)
		if err != nil {
			return err
		}
		dead.bar.clear()
		switch err := noneWithID(dead.ref, s, shown, nil); {
		case err != nil:
			return err
		case shown == 0:
			a.notef("No dead letters.\n")
		case shown == s.Limit && !cmd.Flags().Changed("count"):
			a.notef("These are the first %d: pass -n 0 for all.\n", shown)
		}
		return nil
	})
}

func (a *app) showLetters(ctx context.Context, dead deadLetters, s *deadletter.Selection) (shown int, err error) {
	if a.json {
		return dead.Export(ctx, exportedLetters(func(m *broker.Message) error {
			dead.bar.clear()
			return a.printMessage(wholeLetterJSON(m))
		}), s)
	}
	for letter, err := range dead.List(ctx, s) {
		if dead.bar.clear(); err == nil {
			err = a.printMessage(letterJSON(letter))
		}
		if err != nil {
			return shown, err
		}
		shown++
	}
	return shown, nil
}
