package cleanupcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/cleanup"
	"github.com/relbus/relbus/internal/view"
)

type pruneFlags struct {
	command.Consent
	cleanup.PruneOptions
}

// Prune returns the command that deletes entities.
func Prune(env *command.Env) *cobra.Command {
	var f pruneFlags
	cmd := &cobra.Command{
		Use:   "prune PATTERN...",
		Short: "Delete orphaned or unwanted entities",
		Long: `Show the matching entities and how many messages would go with them, ask, and delete them.
A topic goes with its subscriptions. An entity with a consumer or a locked message is kept, and so is its topic.
So is one of which that cannot be told. Each entity is looked at again just before it is deleted.

` + command.PatternHelp,
		Example: `  relbus prune 'signalr_topic_dvs_*/*' --dry-run
  relbus prune 'test-*' --empty --yes
  relbus prune orders/old-billing`,
		Args:              command.Arguments(1, -1),
		ValidArgsFunction: env.CompleteEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return runPrune(cmd.Context(), env, args, f) },
	}
	f.AddFlags(cmd)
	cmd.Flags().BoolVar(&f.InUse, "in-use", false, "also delete entities that are in use")
	cmd.Flags().BoolVar(&f.Empty, "empty", false, "keep entities that hold messages, dead letters or the state of a session")
	env.AddJSONFlag(cmd)
	return cmd
}

func runPrune(ctx context.Context, env *command.Env, patterns []string, f pruneFlags) error {
	plan, err := cleanup.PlanPrune(ctx, env.Conn(), patterns, f.PruneOptions)
	if err != nil {
		return err
	}
	printMisses(env, plan.Misses)
	printPrunable(env, plan.Rows())
	proceed := false
	if entities, messages := plan.Planned(); entities == 0 {
		humanOutput(env).Printf("Nothing to prune.\n")
	} else {
		what := fmt.Sprintf("%s with %s", terminal.Count(entities, "entity"), terminal.Count(messages, "message"))
		humanOutput(env).Printf("%s would go.\n", what)
		if proceed, err = env.Confirm(ctx, f.Consent, "Delete "+what+" for good?"); err != nil {
			return err
		}
	}
	if proceed {
		err = deleteEntities(ctx, env, plan)
		entities, messages := plan.Deleted()
		humanOutput(env).Printf("Deleted %s with %s.\n", terminal.Count(entities, "entity"), terminal.Count(messages, "message"))
	}
	if env.JSON {
		return errors.Join(err, env.Stdout.PrintJSON(plan.Rows()))
	}
	return err
}

func printPrunable(env *command.Env, rows []view.PruneRow) {
	out, t := humanOutput(env), terminal.NewTable("ENTITY", "KIND", "MESSAGES", "DEAD", "CONSUMERS", "ACTION")
	for _, row := range rows {
		action := out.Paint(terminal.Red, "delete")
		if row.Kept != "" {
			action = terminal.Sprintf("keep: %s", row.Kept)
		}
		t.Add(row.Entity, row.Kind, row.Messages, row.DeadLetters, row.Consumers, action)
	}
	if len(rows) > 0 {
		t.Print(out)
	}
}

func deleteEntities(ctx context.Context, env *command.Env, plan *cleanup.Prune) error {
	bar := terminal.NewProgress(env.Stderr, "Deleting")
	defer bar.Clear()
	return plan.Run(ctx, bar.Set, func(spared view.PruneRow) {
		bar.Clear()
		env.Notef("Keeping %s after all: %s.\n", spared.Entity, spared.Kept)
	})
}
