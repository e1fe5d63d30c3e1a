package inspectcmd

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

func searchCommand(env *command.Env) *cobra.Command {
	var (
		criteria selector.Criteria
		parts    []string
	)
	cmd := &cobra.Command{
		Use:   "search ENTITY|PATTERN [TEXT]",
		Short: "Find messages by a text or a SQL filter",
		Long: `Print the active, deferred, scheduled and dead messages that have TEXT in them, or that the flags select.
It removes nothing and counts no delivery, but receivers cannot have the messages that it has passed until it ends.
It does not see those that receivers hold, unless they belong to a session.

` + command.PatternHelp,
		Example: `  relbus search jobs invoice-4711
  relbus search 'orders/*' --where "total > 100 AND region = 'eu'" --in active,dead
  relbus search chat --session alice -n 0 --json`,
		Args:              command.Arguments(1, 2),
		ValidArgsFunction: env.CompleteEntity,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 2 {
				if err := cmd.Flags().Set("text", args[1]); err != nil {
					return ops.Invalidf("%w", err)
				}
			}
			s := &search{env: env, bar: terminal.NewProgress(env.Stderr, "Searching")}
			if s.selected, err = criteria.Compile(time.Now()); err != nil {
				return err
			}
			for _, name := range parts {
				part, err := messages.ParsePart(name)
				if err != nil {
					return err
				}
				if !slices.Contains(s.parts, part) {
					s.parts = append(s.parts, part)
				}
			}
			if err = s.run(cmd.Context(), args[0]); err == nil && s.isFull() && !cmd.Flags().Changed("count") {
				env.Notef("These are the first %d: pass -n 0 for all.\n", s.found)
			}
			return err
		},
	}
	cmd.Flags().StringSliceVar(&parts, "in", nil, "look only at these `STATES`: active, deferred, scheduled, dead")
	cmd.Flags().BoolVar(&env.JSON, "json", false, "print JSON Lines, which send can read")
	command.AddSelectorFlags(cmd, &criteria, 10)
	command.AddReasonFlag(cmd, &criteria)
	command.AddDueFlags(cmd, &criteria)
	return cmd
}

// search goes through the parts of entities, until it has printed enough.
type search struct {
	env      *command.Env
	bar      *terminal.Progress
	selected *selector.Selector
	// parts is empty for all that an entity has.
	parts []messages.Part
	// seen counts the messages gone through, and found those printed.
	seen, found int
}

func (s *search) run(ctx context.Context, pattern string) error {
	entities, misses, err := s.env.Conn().Match(ctx, []string{pattern})
	if err != nil {
		return err
	} else if len(misses) > 0 {
		return ops.NotFoundf("%s", misses[0])
	}
	defer func() { s.env.Warn(s.selected.Warning()) }()
	// A part that was asked for by name, of an entity that was too, must be there.
	isExact := len(s.parts) > 0 && !names.ParsePattern(pattern).Wild
	var tooDeep []error
	for _, e := range entities {
		for _, part := range s.partsOf(e.Ref, isExact) {
			switch err := s.lookInto(ctx, e.Ref, part); {
			case errors.Is(err, messages.ErrTooDeep):
				tooDeep = append(tooDeep, err)
			case err != nil && (isExact || ops.FailureOf(err) != ops.NotFound):
				return err
			}
		}
	}
	switch {
	case s.found > 0 || len(tooDeep) > 0:
	case s.selected.NamesMessages():
		return ops.NotFoundf("there is no such message among %s", terminal.Count(s.seen, "message"))
	default:
		s.env.Notef("Nothing matched among %s.\n", terminal.Count(s.seen, "message"))
	}
	return errors.Join(tooDeep...)
}

func (s *search) partsOf(ref mapping.Ref, isExact bool) []messages.Part {
	if isExact {
		return s.parts
	}
	return slices.DeleteFunc(messages.PartsOf(ref.Kind), func(part messages.Part) bool { return len(s.parts) > 0 && !slices.Contains(s.parts, part) })
}

func (s *search) isFull() bool { return s.found > 0 && s.found == s.selected.Limit }

func (s *search) lookInto(ctx context.Context, ref mapping.Ref, part messages.Part) error {
	if s.isFull() {
		return nil
	}
	defer s.bar.Clear()
	before := s.seen
	query := messages.Query{Part: part, Selector: s.selected.WithLimit(max(s.selected.Limit-s.found, 0)), Progress: func(done, total int) {
		s.seen = before + done
		s.bar.Set(done, total)
	}}
	found, err := messages.Search(ctx, s.env.Conn(), ref, query, func(m messages.Message) error {
		shown := m.View()
		shown.Entity = view.Path(ref)
		s.bar.Clear()
		return s.env.PrintMessage(shown)
	})
	s.found += found
	return err
}
