package cleanupcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/cleanup"
)

// Purge returns the command that deletes waiting messages.
func Purge(env *command.Env) *cobra.Command {
	var c command.Consent
	cmd := &cobra.Command{
		Use:   "purge PATTERN...",
		Short: "Delete the waiting messages of queues and subscriptions",
		Long: `Show how many messages wait in the matching queues and subscriptions, ask, and delete all that wait then.
Locked, deferred and scheduled messages stay, and so do dead letters: see 'relbus dlq purge'.

` + command.PatternHelp,
		Example: `  relbus purge jobs
  relbus purge 'conversions_RP*/*' --dry-run
  relbus purge 'test-*' --yes`,
		Args:              command.Arguments(1, -1),
		ValidArgsFunction: env.CompleteEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return runPurge(cmd.Context(), env, args, c) },
	}
	c.AddFlags(cmd)
	env.AddJSONFlag(cmd)
	return cmd
}

func runPurge(ctx context.Context, env *command.Env, patterns []string, c command.Consent) error {
	plan, err := cleanup.PlanPurge(ctx, env.Conn(), patterns)
	if err != nil {
		return err
	}
	printMisses(env, plan.Misses)
	t, total := terminal.NewTable("ENTITY", "MESSAGES"), 0
	for _, row := range plan.Rows {
		t.Add(row.Entity, row.Messages)
		total += row.Messages
	}
	proceed := false
	switch {
	case len(plan.Misses) == len(patterns):
		humanOutput(env).Printf("Nothing to purge.\n")
	case total == 0:
		humanOutput(env).Printf("Nothing to purge: no message waits in what matches.\n")
	default:
		t.Print(humanOutput(env))
		question := fmt.Sprintf("Delete %s from %s for good?", terminal.Count(total, "message"), terminal.Count(len(plan.Rows), "entity"))
		if proceed, err = env.Confirm(ctx, c, question); err != nil {
			return err
		}
	}
	if proceed {
		bar := terminal.NewProgress(env.Stderr, "Purging")
		total, err = plan.Run(ctx, bar.Set)
		bar.Clear()
		humanOutput(env).Printf("Purged %s.\n", terminal.Count(total, "message"))
	}
	if env.JSON {
		return errors.Join(err, env.Stdout.PrintJSON(plan.Rows))
	}
	return err
}

func printMisses(env *command.Env, misses []string) {
	for _, miss := range misses {
		env.Notef("%s %s\n", env.Stderr.Paint(terminal.Yellow, "warning:"), miss)
	}
}

// humanOutput is where a command that asks shows its plan: stdout, unless that is kept for JSON.
func humanOutput(env *command.Env) *terminal.Output {
	if env.JSON {
		return env.Stderr
	}
	return env.Stdout
}
