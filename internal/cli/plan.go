package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops/reconcile"
)

type planFlags struct {
	fileFlags
	prune, discard, exitCode bool
}

func (a *app) addPlanFlags(cmd *cobra.Command, f *planFlags) {
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&f.prune, "prune", false, "remove every entity of the virtual host that is not in the file")
	a.jsonFlag(cmd)
}

func (a *app) planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Show how the broker differs from a topology file",
		Long:  "Show what 'relbus apply' would do. The exit code is 3 if a conflict would stop it.\n\n" + topologyFileHelp,
		Example: `  relbus plan bus.yaml
  relbus plan bus.yaml --prune
  relbus plan bus.yaml --exit-code --json`,
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.makePlan(cmd.Context(), args, &f)
			if err != nil {
				return err
			}
			if a.json {
				err = a.printJSON(newPlanJSON(p, false))
			}
			if err == nil && (len(p.Conflicts) > 0 || f.exitCode && len(p.Steps) > 0) {
				return errFindings
			}
			return err
		},
	}
	a.addPlanFlags(cmd, &f)
	cmd.Flags().BoolVar(&f.exitCode, "exit-code", false, "exit with 3 if there is anything to change")
	return cmd
}

func (a *app) applyCommand() *cobra.Command {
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
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.makePlan(cmd.Context(), args, &f)
			if err != nil {
				return err
			}
			err = a.applyPlan(cmd.Context(), p, f.discard)
			if a.json {
				return errors.Join(err, a.printJSON(newPlanJSON(p, err == nil)))
			}
			if err == nil && len(p.Steps) > 0 {
				a.printf("Applied.\n")
			}
			return err
		},
	}
	a.addPlanFlags(cmd, &f)
	cmd.Flags().BoolVar(&f.discard, "discard-messages", false, "remove or recreate an entity even if it holds messages or has consumers")
	return cmd
}

// makePlan also prints the plan, unless JSON is wanted.
func (a *app) makePlan(ctx context.Context, args []string, f *planFlags) (*reconcile.Plan, error) {
	wanted, err := a.readTopology(&f.fileFlags, args)
	if err != nil {
		return nil, err
	}
	if f.prune && len(wanted) == 0 {
		return nil, usagef("%s has no entity, so --prune would remove all: if you mean that, use 'relbus prune'", args[0])
	}
	p, err := onBus(ctx, a, 0, func(ctx context.Context, bus *core.Bus) (*reconcile.Plan, error) {
		return reconcile.NewPlan(ctx, bus, wanted, f.prune)
	})
	if err == nil && !a.json {
		a.printPlan(p)
	}
	return p, err
}

func (a *app) applyPlan(ctx context.Context, p *reconcile.Plan, discard bool) error {
	const wayOut = "drain it and stop its consumers, or pass --discard-messages"
	switch i := slices.IndexFunc(p.Steps, reconcile.Step.LosesMessages); {
	case len(p.Conflicts) > 0:
		return exitf(exitFindings, "nothing was changed: %s", p.Conflicts[0])
	case i >= 0 && !discard:
		step := p.Steps[i]
		return exitf(exitFindings, "nothing was changed: the plan is to %s %v, which has %s: %s", step.Action, step.Ref, holdingsText(step.Holds), wayOut)
	case len(p.Steps) == 0:
		return nil
	}
	bar := a.newProgress("Applying")
	defer bar.clear()
	_, err := onBus(ctx, a, len(p.Steps), func(ctx context.Context, bus *core.Bus) (any, error) {
		return nil, p.Apply(ctx, bus, discard, func(done int) { bar.set(done, len(p.Steps)) })
	})
	if errors.Is(err, reconcile.ErrHoldsMessages) {
		step := p.Steps[slices.IndexFunc(p.Steps, reconcile.Step.LosesMessages)]
		return exitf(exitFindings, "stopped part-way: %v has %s by now: %s", step.Ref, holdingsText(step.Holds), wayOut)
	} else if err != nil {
		return fmt.Errorf("%w\nA part of the plan may be done. It is safe to apply it again", err)
	}
	return nil
}

func (a *app) printPlan(p *reconcile.Plan) {
	marks := map[reconcile.Action]safe{
		reconcile.Create: a.stdout.paint(green, "+"), reconcile.Update: a.stdout.paint(yellow, "~"),
		reconcile.Recreate: a.stdout.paint(red, "!"), reconcile.Remove: a.stdout.paint(red, "-"),
	}
	totals := map[reconcile.Action]int{}
	for _, step := range p.Steps {
		totals[step.Action]++
		a.printf("%s %s %s %s\n", marks[step.Action], step.Action, step.Ref.Kind, pathOf(step.Ref))
		for _, difference := range step.Differences {
			a.printf("    %s %s\n", marks[reconcile.Update], difference)
		}
		if step.Action == reconcile.Update {
			for _, object := range step.Add {
				a.printf("    %s %s\n", marks[reconcile.Create], object)
			}
		}
		for _, object := range step.Remove {
			a.printf("    %s %s\n", marks[reconcile.Remove], object)
		}
		if step.LosesMessages() {
			a.printf("    %s\n", a.stdout.paint(red, "it has "+holdingsText(step.Holds)+", so this needs --discard-messages"))
		}
	}
	for _, conflict := range p.Conflicts {
		a.printf("%s %s\n", a.stdout.paint(red, "conflict:"), conflict)
	}
	if len(p.Steps) > 0 {
		a.printf("\nPlan: %d to create, %d to update, %d to recreate, %d to remove.\n",
			totals[reconcile.Create], totals[reconcile.Update], totals[reconcile.Recreate], totals[reconcile.Remove])
	} else if len(p.Conflicts) == 0 {
		a.printf("No changes: the broker matches the file.\n")
	}
	if len(p.Unlisted) > 0 {
		a.printf("The broker also has %s that the file lacks, and that only --prune removes.\n", count(len(p.Unlisted), "entity"))
	}
}

func holdingsText(c core.Holdings) string {
	var parts []string
	for _, part := range []struct {
		n    int
		noun string
	}{
		{c.Ready, "active message"}, {c.Locked, "locked message"}, {c.Dead, "dead letter"},
		{c.Deferred, "deferred message"}, {c.Scheduled, "scheduled message"}, {c.Outgoing, "expired message"},
		{c.States, "session state"}, {c.Consumers, "consumer"},
	} {
		if part.n > 0 {
			parts = append(parts, count(part.n, part.noun))
		}
	}
	if c.Doubt != "" {
		parts = append(parts, "contents that cannot be counted, as "+c.Doubt)
	}
	return strings.Join(parts, ", ")
}

type planJSON struct {
	Steps     []stepJSON   `json:"steps"`
	Unlisted  []entityJSON `json:"unlisted"`
	Conflicts []string     `json:"conflicts"`
	Applied   bool         `json:"applied"`
}

type stepJSON struct {
	Action reconcile.Action `json:"action"`
	entityJSON
	Changes []reconcile.Difference `json:"changes,omitempty"`
	Add     []reconcile.Object     `json:"add,omitempty"`
	Remove  []reconcile.Object     `json:"remove,omitempty"`
	Holds   *holdsJSON             `json:"holds,omitempty"`
}

type holdsJSON struct {
	countsJSON
	Expired       int `json:"expired,omitempty"`
	SessionStates int `json:"sessionStates,omitempty"`
}

func newPlanJSON(p *reconcile.Plan, applied bool) planJSON {
	j := planJSON{[]stepJSON{}, []entityJSON{}, orEmpty(p.Conflicts), applied}
	for _, step := range p.Steps {
		s := stepJSON{step.Action, entityOf(step.Ref), step.Differences, step.Add, step.Remove, nil}
		if step.Deletes() {
			s.Holds = &holdsJSON{newCountsJSON(step.Holds.Counts), step.Holds.Outgoing, step.Holds.States}
		}
		j.Steps = append(j.Steps, s)
	}
	for _, ref := range p.Unlisted {
		j.Unlisted = append(j.Unlisted, entityOf(ref))
	}
	return j
}
