package migrate

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// maxRepairRounds allows for one repair bringing another entity to light.
const maxRepairRounds = 3

// Verify checks the broker against a topology or, if that is nil, against its own bindings and stored settings.
// With repair it restores what is missing; it removes nothing.
func Verify(ctx context.Context, conn ops.Conn, wanted mapping.Topology, repair bool) (_ view.Verification, err error) {
	result := view.Verification{Repaired: []view.Finding{}, Problems: []view.Finding{}, Notes: []view.Finding{}}
	var report *reconcile.Report
	for round := 0; ; round++ {
		if report, err = ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) (*reconcile.Report, error) {
			return reconcile.Verify(ctx, bus, wanted)
		}); err != nil {
			return view.Verification{}, err
		}
		mendable := slices.DeleteFunc(slices.Clone(report.Findings), func(f reconcile.Finding) bool { return !f.Repairable })
		if !repair || len(mendable) == 0 || round == maxRepairRounds {
			break
		}
		if _, err := ops.OnBus(ctx, conn, len(mendable), func(ctx context.Context, bus *core.Bus) (any, error) {
			return nil, report.Repair(ctx, bus)
		}); err != nil {
			return view.Verification{}, err
		}
		for _, finding := range mendable {
			result.Repaired = append(result.Repaired, findingOf(finding))
		}
	}

	result.Entities = report.Entities
	left := map[string]bool{}
	for _, finding := range report.Findings {
		j := findingOf(finding)
		if left[j.Text()] = true; finding.Kind.IsProblem() {
			result.Problems = append(result.Problems, j)
		} else {
			result.Notes = append(result.Notes, j)
		}
	}
	result.Repaired = slices.DeleteFunc(result.Repaired, func(j view.Finding) bool { return left[j.Text()] })
	return result, nil
}

func findingOf(f reconcile.Finding) view.Finding {
	return view.Finding{Finding: string(f.Kind), Entity: view.EntityOf(f.Ref), Object: f.Object, Detail: f.Detail, Repairable: f.Repairable}
}
