package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops/reconcile"
)

type verifyJSON struct {
	Entities int           `json:"entities"`
	Repaired []findingJSON `json:"repaired"`
	Problems []findingJSON `json:"problems"`
	Notes    []findingJSON `json:"notes"`
}

type findingJSON struct {
	Finding reconcile.Kind `json:"finding"`
	entityJSON
	Object     *reconcile.Object `json:"object,omitempty"`
	Detail     string            `json:"detail,omitempty"`
	Repairable bool              `json:"repairable"`
}

func newFindingJSON(f reconcile.Finding) findingJSON {
	return findingJSON{f.Kind, entityOf(f.Ref), f.Object, f.Detail, f.Repairable}
}

func (f findingJSON) text() string {
	var text string
	if f.Entity != "" {
		text = string(f.Kind) + " " + f.Entity + ": "
	}
	switch {
	case f.Object == nil:
		return text + f.Detail
	case f.Detail == "":
		return text + f.Object.String()
	}
	return text + f.Object.String() + ": " + f.Detail
}

func (a *app) verifyCommand() *cobra.Command {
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
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.verify(cmd.Context(), args, &f, repair) },
	}
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&repair, "repair", false, "restore what is missing; it removes nothing, and guesses no filter")
	a.jsonFlag(cmd)
	return cmd
}

// maxRepairRounds allows for one repair bringing another entity to light.
const maxRepairRounds = 3

func (a *app) verify(ctx context.Context, args []string, f *fileFlags, repair bool) error {
	wanted, err := a.readTopology(f, args)
	if err != nil {
		return err
	}
	result := verifyJSON{Repaired: []findingJSON{}, Problems: []findingJSON{}, Notes: []findingJSON{}}
	var report *reconcile.Report
	for round := 0; ; round++ {
		if report, err = onBus(ctx, a, 0, func(ctx context.Context, bus *core.Bus) (*reconcile.Report, error) {
			return reconcile.Verify(ctx, bus, wanted)
		}); err != nil {
			return err
		}
		mendable := slices.DeleteFunc(slices.Clone(report.Findings), func(f reconcile.Finding) bool { return !f.Repairable })
		if !repair || len(mendable) == 0 || round == maxRepairRounds {
			break
		}
		if _, err := onBus(ctx, a, len(mendable), func(ctx context.Context, bus *core.Bus) (any, error) {
			return nil, report.Repair(ctx, bus)
		}); err != nil {
			return err
		}
		for _, finding := range mendable {
			result.Repaired = append(result.Repaired, newFindingJSON(finding))
		}
	}

	result.Entities = report.Entities
	left := map[string]bool{}
	for _, finding := range report.Findings {
		j := newFindingJSON(finding)
		if left[j.text()] = true; finding.Kind.IsProblem() {
			result.Problems = append(result.Problems, j)
		} else {
			result.Notes = append(result.Notes, j)
		}
	}
	result.Repaired = slices.DeleteFunc(result.Repaired, func(j findingJSON) bool { return left[j.text()] })
	if a.json {
		err = a.printJSON(result)
	} else {
		a.printFindings(result)
	}
	if err == nil && len(result.Problems) > 0 {
		return errFindings
	}
	return err
}

func (a *app) printFindings(r verifyJSON) {
	t, repairable := newTable(), 0
	for _, f := range r.Notes {
		t.add(a.stdout.paint(faint, "note"), f.text())
	}
	for _, f := range r.Repaired {
		t.add(a.stdout.paint(green, "restored"), f.text())
	}
	for _, f := range r.Problems {
		if t.add(a.stdout.paint(red, f.Finding), f.text()); f.Repairable {
			repairable++
		}
	}
	t.print(a.stdout)
	a.printf("Checked %s: %s, %s.\n", count(r.Entities, "entity"), count(len(r.Problems), "problem"), count(len(r.Notes), "note"))
	if repairable > 0 {
		a.printf("--repair restores %s.\n", count(repairable, "object"))
	}
}
