package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// ErrPrunesAll refuses a plan that would remove every entity, since an empty topology is more likely a mistake.
var ErrPrunesAll = ops.Invalidf("the topology has no entity, so pruning would remove all")

// LossError means that a step would discard messages or cut off consumers, and was not allowed to.
// [Plan.Apply] returns it as an [ops.Blocked] failure.
type LossError struct {
	Ref    mapping.Ref
	Action view.Action
	Holds  view.Holdings
	// PartWay says that the entity was empty and unused when the plan was made, and that earlier steps may be done.
	PartWay bool
}

func (e *LossError) Error() string {
	return fmt.Sprintf("cannot %s %v: %v", e.Action, e.Ref, reconcile.ErrHoldsMessages)
}

// Plan is what it takes to give a broker a topology.
type Plan struct {
	conn    ops.Conn
	plan    *reconcile.Plan
	applied bool
}

// NewPlan compares the broker with a topology. With prune, the entities that the topology lacks are to go.
func NewPlan(ctx context.Context, conn ops.Conn, wanted mapping.Topology, prune bool) (*Plan, error) {
	if prune && len(wanted) == 0 {
		return nil, ErrPrunesAll
	}
	return ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) (*Plan, error) {
		plan, err := reconcile.NewPlan(ctx, bus, wanted, prune)
		if err != nil {
			return nil, err
		}
		return &Plan{conn: conn, plan: plan}, nil
	})
}

// View shows the plan, and whether it has been applied.
func (p *Plan) View() view.Plan {
	v := view.Plan{Steps: []view.Step{}, Unlisted: view.EntitiesOf(p.plan.Unlisted), Conflicts: view.OrEmpty(p.plan.Conflicts), Applied: p.applied}
	for _, step := range p.plan.Steps {
		s := view.Step{Action: step.Action, Entity: view.EntityOf(step.Ref), Changes: step.Differences, Add: step.Add, Remove: step.Remove}
		if step.Deletes() {
			s.Holds, s.LosesMessages = new(holdingsOf(step.Holds)), step.LosesMessages()
		}
		v.Steps = append(v.Steps, s)
	}
	return v
}

// Apply carries out the plan. It changes nothing if there is a conflict or, without discard, if a step would lose messages.
func (p *Plan) Apply(ctx context.Context, discard bool, progress ops.Progress) error {
	if len(p.plan.Conflicts) > 0 {
		return ops.Blockedf("nothing was changed: %s", p.plan.Conflicts[0])
	}
	if err := p.firstLoss(false); err != nil && !discard {
		return err
	}
	if total := len(p.plan.Steps); total > 0 {
		_, err := ops.OnBus(ctx, p.conn, total, func(ctx context.Context, bus *core.Bus) (any, error) {
			return nil, p.plan.Apply(ctx, bus, discard, func(done int) { progress.Report(done, total) })
		})
		if errors.Is(err, reconcile.ErrHoldsMessages) {
			return cmp.Or(p.firstLoss(true), err)
		} else if err != nil {
			return fmt.Errorf("%w\nA part of the plan may be done. It is safe to apply it again", err)
		}
	}
	p.applied = true
	return nil
}

// firstLoss returns a LossError for the first step that would lose messages, or nil.
func (p *Plan) firstLoss(partWay bool) error {
	for _, step := range p.plan.Steps {
		if step.LosesMessages() {
			return ops.Blockedf("%w", &LossError{step.Ref, step.Action, holdingsOf(step.Holds), partWay})
		}
	}
	return nil
}

func holdingsOf(h count.Holdings) view.Holdings {
	return view.Holdings{Counts: ops.CountsOf(h.Counts), Expired: h.Outgoing, SessionStates: h.States, Doubt: h.Doubt}
}
