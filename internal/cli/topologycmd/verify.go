package topologycmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/internal/view"
)

// Verify returns the command that checks the broker's objects, and can restore the missing ones.
func Verify(env *command.Env) *cobra.Command {
	var (
		f      fileFlags
		repair bool
	)
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Find missing, stray and orphaned objects",
		Long: `Check that each entity has its exchanges, queues and bindings, and no others. Without a FILE the entities are
those that the broker's bindings and stored settings tell of. The exit code is 3 if a problem is left.

` + topologyFileHelp,
		Example: `  relbus verify
  relbus verify --repair
  relbus verify bus.yaml --repair --json`,
		Args: command.Arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return runVerify(cmd.Context(), env, args, &f, repair) },
	}
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&repair, "repair", false, "restore what is missing; it removes nothing, and guesses no filter")
	env.AddJSONFlag(cmd)
	return cmd
}

func runVerify(ctx context.Context, env *command.Env, args []string, f *fileFlags, repair bool) error {
	wanted, err := readTopology(ctx, env, f, args)
	if err != nil {
		return err
	}
	result, err := migrate.Verify(ctx, env.Conn(), wanted, repair)
	if err != nil {
		return err
	}
	if env.JSON {
		err = env.Stdout.PrintJSON(result)
	} else {
		printFindings(env, result)
	}
	if err == nil && len(result.Problems) > 0 {
		return command.ErrFindings
	}
	return err
}

func printFindings(env *command.Env, r view.Verification) {
	t, repairable := terminal.NewTable(), 0
	for _, f := range r.Notes {
		t.Add(env.Stdout.Paint(terminal.Faint, "note"), f.Text())
	}
	for _, f := range r.Repaired {
		t.Add(env.Stdout.Paint(terminal.Green, "restored"), f.Text())
	}
	for _, f := range r.Problems {
		if t.Add(env.Stdout.Paint(terminal.Red, f.Finding), f.Text()); f.Repairable {
			repairable++
		}
	}
	t.Print(env.Stdout)
	env.Printf("Checked %s: %s, %s.\n", terminal.Count(r.Entities, "entity"), terminal.Count(len(r.Problems), "problem"), terminal.Count(len(r.Notes), "note"))
	if repairable > 0 {
		env.Printf("--repair restores %s.\n", terminal.Count(repairable, "object"))
	}
}
