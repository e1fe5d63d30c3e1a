package manage

import (
	"context"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/diagram"
	"github.com/relbus/relbus/mapping"
)

// mostDrawn is how many of a topic's subscriptions are drawn.
const mostDrawn = 25

// Layout is the exchanges, queues and bindings of an entity.
type Layout struct {
	Drawing diagram.Drawing
	// Undrawn counts the subscriptions that are left out of a topic's drawing.
	Undrawn int
	// Problems and Notes are how the broker differs from what the entity needs. Repairable counts those that [Repair] mends.
	Problems, Notes []view.Finding
	Repairable      int
}

// ReadLayout draws what an entity needs, and checks the broker for it. It needs the management API.
func ReadLayout(ctx context.Context, conn ops.Conn, d mapping.Definition) (Layout, error) {
	report, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) (*reconcile.Report, error) {
		return reconcile.Verify(ctx, bus, nil)
	})
	if err != nil {
		return Layout{}, err
	}
	var l Layout
	drawn := []mapping.Definition{d}
	for _, other := range report.Live.Entities {
		switch {
		case d.Kind != mapping.KindTopic || other.Topic != d.Name:
		case len(drawn) <= mostDrawn:
			drawn = append(drawn, other.Definition)
		default:
			l.Undrawn++
		}
	}
	l.Drawing = diagram.Needed(drawn, report.Live.Layout).Draw()
	for _, f := range report.Only(d.Ref).Findings {
		finding := view.Finding{Finding: string(f.Kind), Object: f.Object, Detail: f.Detail, Repairable: f.Repairable}
		if f.Ref != d.Ref {
			finding.Entity = view.EntityOf(f.Ref)
		}
		if f.Kind.IsProblem() {
			l.Problems = append(l.Problems, finding)
		} else {
			l.Notes = append(l.Notes, finding)
		}
		if f.Repairable {
			l.Repairable++
		}
	}
	return l, nil
}

// Repair declares what an entity lacks, and what a topic's subscriptions do. It removes nothing.
func Repair(ctx context.Context, conn ops.Conn, ref mapping.Ref) error {
	_, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) (struct{}, error) {
		report, err := reconcile.Verify(ctx, bus, nil)
		if err == nil {
			err = report.Only(ref).Repair(ctx, bus)
		}
		return struct{}{}, err
	})
	return err
}
