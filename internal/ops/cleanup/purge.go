// Package cleanup deletes waiting messages, and whole entities.
//
// Each deletion is planned first, which changes nothing, and then run. A run touches only the entities of its plan.
package cleanup

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Purge is a plan to delete the waiting messages of some queues and subscriptions.
type Purge struct {
	// Rows has the entities in which messages wait. Run fills in how many it deleted.
	Rows []view.PurgeRow
	// Misses says which patterns have matched nothing.
	Misses []string

	conn ops.Conn
	// entities has the entity of each row.
	entities []catalog.Entity
}

// PlanPurge counts the waiting messages of what patterns match. It fails if only topics match, or if a count is unknown.
func PlanPurge(ctx context.Context, conn ops.Conn, patterns []string) (*Purge, error) {
	matched, misses, err := conn.Match(ctx, patterns)
	if err != nil {
		return nil, err
	}
	entities := slices.DeleteFunc(slices.Clone(matched), func(e catalog.Entity) bool { return e.Kind == mapping.KindTopic })
	if len(entities) == 0 && len(matched) > 0 {
		return nil, ops.Invalidf("%v holds no messages: name its subscriptions, as in %q", matched[0].Ref, matched[0].Name+"/*")
	}
	counts, err := conn.ExactCounts(ctx, entities)
	p := &Purge{Rows: []view.PurgeRow{}, Misses: misses, conn: conn}
	for i := range counts {
		if err := counts[i].Require(entities[i].Ref, count.Ready); err != nil {
			return nil, err
		}
		if counts[i].Ready > 0 {
			p.Rows = append(p.Rows, view.PurgeRow{Entity: view.Path(entities[i].Ref), Messages: counts[i].Ready})
			p.entities = append(p.entities, entities[i])
		}
	}
	return p, err
}

// Run deletes all that waits by now, and says how many messages that was. It stops at the first failure.
func (p *Purge) Run(ctx context.Context, progress ops.Progress) (purged int, err error) {
	for i := 0; i < len(p.Rows) && err == nil; i++ {
		p.Rows[i].Purged, err = ops.OnBus(ctx, p.conn, 0, func(ctx context.Context, bus *core.Bus) (int, error) {
			return bus.Counter.PurgeReady(ctx, p.entities[i])
		})
		purged += p.Rows[i].Purged
		progress.Report(i+1, len(p.Rows))
	}
	return purged, err
}
