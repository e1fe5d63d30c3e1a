package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// maxNamed is how many of an entity's missing objects are named. A subscription can have a binding for each of many values.
const maxNamed = 5

func readOverview(ctx context.Context, bus *core.Bus) (view.Overview, error) {
	entities, snapshot, err := bus.Entities.Snapshot(ctx)
	if err != nil {
		return view.Overview{}, err
	}
	entities = ops.Distinct(entities)
	readings, err := bus.Counter.Read(ctx, entities, snapshot.Queues)
	if err != nil {
		return view.Overview{}, err
	}
	definitions := make([]mapping.Definition, len(entities))
	for i, e := range entities {
		definitions[i] = e.Definition
	}
	overview := view.Overview{Time: time.Now().UTC().Truncate(time.Second), Entities: make([]view.EntityOverview, len(entities))}
	for i, lacking := range reconcile.Lacking(snapshot.Layout, definitions) {
		e, reading := entities[i], readings[i]
		row := view.EntityOverview{
			Entity: view.EntityOf(e.Ref), Ref: e.Ref, Counts: ops.CountsOf(reading.Counts), Oldest: reading.Oldest.UTC(),
			Status: cmp.Or(string(e.Settings.Status), "Active"), ForwardTo: e.Settings.ForwardTo, RequiresSession: e.Settings.RequiresSession,
		}
		if unreadable := bus.Entities.Catalog.StoredOrDefault(e.Ref).Unreadable; unreadable != nil {
			row.Health, row.Problems = view.Broken, []string{unreadable.Error()}
		} else {
			row.Health, row.Problems = diagnose(e, reading, lacking)
		}
		overview.Entities[i] = row
	}
	return overview, nil
}

// diagnose does not count the bindings of a missing queue against an entity, as they go with the queue.
func diagnose(e catalog.Entity, reading count.Reading, lacking []view.Object) (view.Health, []string) {
	var lostQueues []string
	for _, o := range lacking {
		if o.Type == "queue" {
			lostQueues = append(lostQueues, o.Name)
		}
	}
	lacking = slices.DeleteFunc(lacking, func(o view.Object) bool {
		return o.DestinationType == "queue" && slices.Contains(lostQueues, o.Destination)
	})

	var problems []string
	for _, queue := range reading.Down {
		problems = append(problems, fmt.Sprintf("queue %q is down", queue))
	}
	if reconcile.HasLostItsFilter(e) && !slices.Contains(lostQueues, e.Queue()) {
		problems = append(problems, "no binding leads to it, so it gets no messages")
	}
	health := view.Healthy
	if len(problems) > 0 || len(lacking) > len(lostQueues) {
		health = view.Broken
	} else if len(lostQueues) > 0 {
		health = view.HalfPresent
	}
	for _, o := range lacking[:min(len(lacking), maxNamed)] {
		problems = append(problems, o.String()+" is missing")
	}
	if more := len(lacking) - maxNamed; more > 0 {
		problems = append(problems, fmt.Sprintf("and %d more", more))
	}
	return health, problems
}
