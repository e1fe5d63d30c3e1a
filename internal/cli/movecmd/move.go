// Package movecmd is the command that moves messages between entities, between brokers, and from Azure.
package movecmd

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/azure"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/internal/ops/selector"
)

type moveFlags struct {
	origin   origin
	states   []string
	criteria selector.Criteria
	options  move.Options
}

// Move returns the move command.
func Move(env *command.Env) *cobra.Command {
	var f moveFlags
	cmd := &cobra.Command{
		Use:   "move SOURCE [TARGET]",
		Short: "Move messages between entities or brokers, or from Azure",
		Long: `Move the messages of SOURCE, an entity or a PATTERN, to the entity TARGET on the broker. With --from, SOURCE is on
another broker or in a Service Bus namespace, and without a TARGET each entity goes to the one of its own name.

A message leaves its source only once the broker has confirmed its copy. Ctrl-C finishes the batch under way.
A kill loses nothing, but can leave a batch in both places. The exit code is 3 if something could not move.

` + command.PatternHelp,
		Example: `  relbus move jobs-old jobs --rate 200
  relbus move orders/audit orders/billing --where "region = 'eu'" --dry-run
  relbus move jobs --from amqp://user:password@old-host/vhost --follow
  AZURE='Endpoint=sb://...' relbus move '*' --from env:AZURE --state all`,
		Args:              command.Arguments(1, 2),
		ValidArgsFunction: env.CompleteEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), env, args, &f) },
	}
	flags := cmd.Flags()
	f.origin.addFlags(cmd)
	flags.StringSliceVar(&f.states, "state", []string{string(move.Active)}, "the `STATES` to move, of active, scheduled, deferred and dead, or all; each arrives as it was")
	flags.Float64Var(&f.options.PerSecond, "rate", 0, "at most so many `MESSAGES` a second")
	flags.BoolVar(&f.options.Follow, "follow", false, "go on moving what arrives, until interrupted")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "show what would be moved, and change nothing")
	command.AddSelectorFlags(cmd, &f.criteria, 0)
	command.AddReasonFlag(cmd, &f.criteria)
	env.AddJSONFlag(cmd)
	return cmd
}

func run(ctx context.Context, env *command.Env, args []string, f *moveFlags) (err error) {
	from, to, err := f.entities(args)
	if err != nil {
		return err
	}
	o, bar := f.options, terminal.NewProgress(env.Stderr, "Moving")
	if o.Progress = bar.Set; o.DryRun {
		bar.Label = "Reading"
	}
	if o.States, err = parseStates(f.states); err != nil {
		return err
	}
	if o.Selector, err = f.criteria.Compile(time.Now()); err != nil {
		return err
	}
	source, closeSource, err := f.origin.open(ctx, env)
	if err != nil {
		return err
	}
	defer closeSource()
	plan, err := move.NewPlan(ctx, source, from, env.Conn(), to, o)
	if err != nil {
		return err
	}

	result, err := plan.Run(ctx)
	bar.Clear()
	if warning := o.Selector.Warning(); warning != "" {
		env.Notef("%s %s\n", env.Stderr.Paint(terminal.Yellow, "warning:"), warning)
	}
	if env.JSON {
		err = errors.Join(err, env.Stdout.PrintJSON(result))
	} else {
		printMove(env, result, o.States)
	}
	if err == nil && result.IsObstructed() {
		return command.ErrFindings
	}
	return err
}

// entities returns the arguments, with "" for a TARGET that is left out.
func (f *moveFlags) entities(args []string) (from, to string, _ error) {
	switch {
	case slices.ContainsFunc(args, func(arg string) bool { return azure.IsConnectionString(arg) || strings.Contains(arg, "://") }):
		return "", "", ops.Invalidf("SOURCE and TARGET are entities: name the source's broker or namespace with --from, and the target's with --url")
	case slices.Contains(args, ""):
		return "", "", ops.Invalidf("an entity's name is empty")
	case len(args) == 2:
		return args[0], args[1], nil
	case f.origin.from == nil:
		return "", "", ops.Invalidf("name a TARGET, or with --from another broker or a namespace to move from")
	}
	return args[0], "", nil
}

// parseStates returns each state once.
func parseStates(words []string) ([]move.State, error) {
	if len(words) == 0 {
		return nil, ops.Invalidf("--state is empty: choose from %s, or all", move.States())
	}
	for _, word := range words {
		if word != "all" && !slices.Contains(move.States(), move.State(word)) {
			return nil, ops.Invalidf("--state %q is unknown: choose from %s, or all", word, move.States())
		}
	}
	return slices.DeleteFunc(move.States(), func(s move.State) bool { return !slices.Contains(words, "all") && !slices.Contains(words, string(s)) }), nil
}
