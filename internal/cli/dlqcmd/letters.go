package dlqcmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// deadLetters is the dead letters that a command's argument and flags select, with the bar that shows its progress.
type deadLetters struct {
	dlq.Scope
	// name is the argument, or "" for all entities.
	name     string
	selected *selector.Selector
	env      *command.Env
	bar      *terminal.Progress
}

// String names the entity, or the pattern.
func (dead *deadLetters) String() string {
	if dead.IsPattern {
		return fmt.Sprintf("the pattern %q", dead.name)
	}
	return dead.Refs[0].String()
}

// each calls do for each entity, and adds up its results. Meanwhile the bar has the label doing.
func (dead *deadLetters) each(doing string, do func(*dlq.Queue) (int, error)) (total int, err error) {
	dead.bar.Label = doing
	err = dead.Each(dead.bar.Set, func(q *dlq.Queue) error {
		n, err := do(q)
		dead.bar.Clear()
		total += n
		return err
	})
	if err == nil && total == 0 && dead.IsPattern && dead.selected.NamesMessages() {
		err = ops.NotFoundf("%v has %w", dead, dlq.ErrNoSuchLetter)
	}
	return total, err
}

// report prints a result for one entity, unless there is nothing to say of it.
func (dead *deadLetters) report(n int, err error, format string, args ...any) {
	if n > 0 || err == nil && !dead.IsPattern {
		dead.bar.Clear()
		dead.env.Printf(format, args...)
	}
}

// sayWhatIsThere is for a selection that has picked nothing, which must not pass for an empty queue.
func (dead *deadLetters) sayWhatIsThere(ctx context.Context) error {
	if !dead.selected.IsNarrowed() || dead.name == "" || dead.Miss != "" {
		return nil
	}
	dead.bar.Label = "Reading"
	groups, err := dead.Summarize(ctx, nil, dead.bar.Set)
	dead.bar.Clear()
	if err == nil {
		dead.env.Notef("Nothing matched: %v has %s.\n", dead, dlq.Describe(groups, dead.selected.Reasons))
	}
	return err
}

// confirm shows the selected letters by reason, and asks whether they are to go. If they are, it counts those of each entity.
func (dead *deadLetters) confirm(ctx context.Context, c command.Consent) (counts map[mapping.Ref]int, err error) {
	var rows []view.DeadLetterGroup
	counts = map[mapping.Ref]int{}
	total, err := dead.each("Reading", func(q *dlq.Queue) (int, error) {
		groups, n, err := q.Preview(ctx, dead.selected)
		rows, counts[q.Ref] = append(rows, groups...), n
		return n, err
	})
	if err != nil {
		return nil, err
	}
	if dead.printReasons(rows); total == 0 {
		return nil, dead.sayWhatIsThere(ctx)
	}
	if proceed, err := dead.env.Confirm(ctx, c, fmt.Sprintf("Delete %s for good?", terminal.Count(total, "dead letter"))); !proceed {
		return nil, err
	}
	return counts, nil
}

func (dead *deadLetters) printReasons(rows []view.DeadLetterGroup) {
	if len(rows) == 0 {
		dead.env.Printf("%s\n", dead.none())
		return
	}
	t := terminal.NewTable("ENTITY", "REASON", "COUNT", "OLDEST", "NEWEST", "DESCRIPTION")
	t.Fit = terminal.Fit{LastGoesBelow: true, Elide: []int{0, 1}}
	for _, row := range rows {
		t.Add(row.Entity, terminal.Shorten(cmp.Or(row.Reason, view.NoReason), 60), row.Count,
			terminal.Relative(row.OldestTime), terminal.Relative(row.NewestTime), terminal.Shorten(row.Description, 50))
	}
	t.Print(dead.env.Stdout)
}

// none is the sentence for a selection that has picked nothing.
func (dead *deadLetters) none() string {
	if dead.selected.IsNarrowed() {
		return "No dead letters match."
	}
	return "No dead letters."
}

// sum ends a command that has changed total letters. It adds up a pattern's entities, or says why there were none.
func (dead *deadLetters) sum(ctx context.Context, total int, err error) error {
	switch {
	case err != nil || total > 0 && !dead.IsPattern:
		return err
	case total > 0:
		dead.env.Printf("That is %d in all.\n", total)
		return nil
	case dead.IsPattern:
		dead.env.Printf("%s\n", dead.none())
	}
	return dead.sayWhatIsThere(ctx)
}
