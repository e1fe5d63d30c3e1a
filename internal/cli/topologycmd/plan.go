package topologycmd

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/internal/view"
)

type planFlags struct {
	fileFlags
	prune, discard, exitCode bool
}

func addPlanFlags(env *command.Env, cmd *cobra.Command, f *planFlags) {
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&f.prune, "prune", false, "remove every entity of the virtual host that is not in the file")
	env.AddJSONFlag(cmd)
}

// Plan returns the command that shows what apply would do.
func Plan(env *command.Env) *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Show how the broker differs from a topology file",
		Long:  "Show what 'relbus apply' would do. The exit code is 3 if a conflict would stop it.\n\n" + topologyFileHelp,
		Example: `  relbus plan bus.yaml
  relbus plan bus.yaml --prune
  relbus plan bus.yaml --exit-code --json`,
		Args: command.Arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := makePlan(cmd.Context(), env, args, &f)
			if err != nil {
				return err
			}
			shown := p.View()
			if env.JSON {
				err = env.Stdout.PrintJSON(shown)
			}
			if err == nil && (len(shown.Conflicts) > 0 || f.exitCode && len(shown.Steps) > 0) {
				return command.ErrFindings
			}
			return err
		},
	}
	addPlanFlags(env, cmd, &f)
	cmd.Flags().BoolVar(&f.exitCode, "exit-code", false, "exit with 3 if there is anything to change")
	return cmd
}

// Apply returns the command that makes the broker match a topology file.
func Apply(env *command.Env) *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make the broker match a topology file",
		Long: `Create what is missing, change settings and rules, and remove stray bindings. Messages stay where they are.
A change of queueType, requiresSession, partitions or dropExpired means deleting the entity and creating it again.
If it is interrupted, run it again.

` + topologyFileHelp,
		Example: `  relbus apply bus.yaml
  relbus apply azuredeploy.json --parameters prod.parameters.json
  relbus apply bus.yaml --prune --discard-messages`,
		Args: command.Arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := makePlan(cmd.Context(), env, args, &f)
			if err != nil {
				return err
			}
			err = applyPlan(cmd.Context(), env, p, f.discard)
			if env.JSON {
				return errors.Join(err, env.Stdout.PrintJSON(p.View()))
			}
			if err == nil && len(p.View().Steps) > 0 {
				env.Printf("Applied.\n")
			}
			return err
		},
	}
	addPlanFlags(env, cmd, &f)
	cmd.Flags().BoolVar(&f.discard, "discard-messages", false, "remove or recreate an entity even if it holds messages or has consumers")
	return cmd
}

// makePlan also prints the plan, unless JSON is wanted.
func makePlan(ctx context.Context, env *command.Env, args []string, f *planFlags) (*migrate.Plan, error) {
	wanted, err := readTopology(ctx, env, &f.fileFlags, args)
	if err != nil {
		return nil, err
	}
	p, err := migrate.NewPlan(ctx, env.Conn(), wanted, f.prune)
	if errors.Is(err, migrate.ErrPrunesAll) {
		name := args[0]
		if namesNamespace(name) { // It may have a key in it.
			name = "the namespace"
		}
		return nil, ops.Invalidf("%s has no entity, so --prune would remove all: if you mean that, use 'relbus prune'", name)
	}
	if err == nil && !env.JSON {
		printPlan(env, p.View())
	}
	return p, err
}

// applyPlan words a refusal to lose messages with the flag that overrides it.
func applyPlan(ctx context.Context, env *command.Env, p *migrate.Plan, discard bool) error {
	bar := terminal.NewProgress(env.Stderr, "Applying")
	defer bar.Clear()
	err := p.Apply(ctx, discard, bar.Set)
	const wayOut = "drain it and stop its consumers, or pass --discard-messages"
	switch loss, ok := errors.AsType[*migrate.LossError](err); {
	case !ok:
		return err
	case loss.PartWay:
		return ops.Blockedf("stopped part-way: %v has %s by now: %s", loss.Ref, holdingsText(loss.Holds), wayOut)
	default:
		return ops.Blockedf("nothing was changed: the plan is to %s %v, which has %s: %s", loss.Action, loss.Ref, holdingsText(loss.Holds), wayOut)
	}
}

func printPlan(env *command.Env, p view.Plan) {
	marks := map[view.Action]terminal.Safe{
		view.Create: env.Stdout.Paint(terminal.Green, "+"), view.Update: env.Stdout.Paint(terminal.Yellow, "~"),
		view.Recreate: env.Stdout.Paint(terminal.Red, "!"), view.Remove: env.Stdout.Paint(terminal.Red, "-"),
	}
	totals := map[view.Action]int{}
	for _, step := range p.Steps {
		totals[step.Action]++
		env.Printf("%s %s %s %s\n", marks[step.Action], step.Action, step.Kind, step.Path)
		for _, difference := range step.Changes {
			env.Printf("    %s %s\n", marks[view.Update], difference)
		}
		if step.Action == view.Update {
			for _, object := range step.Add {
				env.Printf("    %s %s\n", marks[view.Create], object)
			}
		}
		for _, object := range step.Remove {
			env.Printf("    %s %s\n", marks[view.Remove], object)
		}
		if step.LosesMessages {
			env.Printf("    %s\n", env.Stdout.Paint(terminal.Red, "it has "+holdingsText(*step.Holds)+", so this needs --discard-messages"))
		}
	}
	for _, conflict := range p.Conflicts {
		env.Printf("%s %s\n", env.Stdout.Paint(terminal.Red, "conflict:"), conflict)
	}
	if len(p.Steps) > 0 {
		env.Printf("\nPlan: %d to create, %d to update, %d to recreate, %d to remove.\n",
			totals[view.Create], totals[view.Update], totals[view.Recreate], totals[view.Remove])
	} else if len(p.Conflicts) == 0 {
		env.Printf("No changes: the broker matches the file.\n")
	}
	if len(p.Unlisted) > 0 {
		env.Printf("The broker also has %s that the file lacks, and that only --prune removes.\n", terminal.Count(len(p.Unlisted), "entity"))
	}
}

func holdingsText(c view.Holdings) string {
	var parts []string
	for _, part := range []struct {
		n    int
		noun string
	}{
		{c.Active.N, "active message"}, {c.Locked.N, "locked message"}, {c.Dead.N, "dead letter"},
		{c.Deferred.N, "deferred message"}, {c.Scheduled.N, "scheduled message"}, {c.Expired, "expired message"},
		{c.SessionStates, "session state"}, {c.Consumers.N, "consumer"},
	} {
		if part.n > 0 {
			parts = append(parts, terminal.Count(part.n, part.noun))
		}
	}
	if c.Doubt != "" {
		parts = append(parts, "contents that cannot be counted, as "+c.Doubt)
	}
	return strings.Join(parts, ", ")
}
