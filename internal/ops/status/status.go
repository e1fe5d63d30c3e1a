// Package status counts the messages and consumers of entities, holds them to limits, and gives an overview of all. It changes nothing.
//
// A monitor can rely on silence: a pattern that matches nothing is an error, and an unknown figure that has a limit is an alert.
package status

import (
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Options say how to count, and what to list.
type Options struct {
	Limits
	// Exact asks each queue for its depth, which counts as a use of a queue that expires when idle.
	Exact bool
	// AlertsOnly leaves out the entities that pass no limit.
	AlertsOnly bool
}

// Read gives the status of the entities that patterns match, or of all if there is no pattern. A topic's
// name stands for its subscriptions too. It needs the management API.
func Read(ctx context.Context, conn ops.Conn, patterns []string, o Options) (view.Status, error) {
	entities, layout, err := conn.Survey(ctx)
	if err == nil {
		entities, err = selectEntities(entities, patterns)
	}
	if err != nil {
		return view.Status{}, err
	}
	counts, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) ([]count.Counts, error) {
		return bus.Counter.Counts(ctx, entities, o.Exact)
	})
	if err != nil {
		return view.Status{}, err
	}
	result := view.Status{Time: time.Now().UTC().Truncate(time.Second), Entities: []view.EntityStatus{}, Checked: len(entities)}
	hasQueue := map[string]bool{}
	for _, queue := range layout.Queues {
		hasQueue[queue.Name] = true
	}
	for i, e := range entities {
		row := view.EntityStatus{Entity: view.EntityOf(e.Ref), Counts: ops.CountsOf(counts[i])}
		// An entity without its queue gets no messages, so its figures would look healthy.
		if row.Alerts = o.alerts(e.Definition, row.Counts); e.Kind != mapping.KindTopic && !hasQueue[e.Queue()] {
			row.Alerts = slices.Insert(row.Alerts, 0, "queue missing")
		}
		if len(row.Alerts) > 0 {
			result.Alerting++
		} else if o.AlertsOnly {
			continue
		}
		result.Entities = append(result.Entities, row)
	}
	return result, nil
}

// Active asks an entity's queues how many messages wait in them. It fails if one does not say.
func Active(ctx context.Context, conn ops.Conn, entity mapping.Definition) (int, error) {
	counts, err := conn.ExactCounts(ctx, []catalog.Entity{{Definition: entity}})
	if err != nil {
		return 0, err
	}
	return counts[0].Ready, counts[0].Require(entity.Ref, count.Ready)
}

// selectEntities fails if a pattern matches nothing: a monitor with a mistyped one would never alert.
func selectEntities(all []catalog.Entity, patterns []string) ([]catalog.Entity, error) {
	if len(patterns) == 0 {
		return all, nil
	}
	var selected []catalog.Entity
	for _, text := range patterns {
		pattern, before := names.ParsePattern(text), len(selected)
		named := names.Readings(pattern.Literal)
		for _, e := range all {
			isNamed := !pattern.Wild && (slices.Contains(named, e.Ref) || slices.Contains(named, mapping.TopicRef(e.Topic)))
			if isNamed || pattern.Matches(view.Path(e.Ref)) {
				selected = append(selected, e)
			}
		}
		if len(selected) == before {
			return nil, ops.NotFoundf("%s", names.NoMatch(text, ops.RefsOf(all)))
		}
	}
	return ops.Distinct(selected), nil
}
