package core

import (
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
)

// PurgeReady removes the messages that [Counts.Ready] counts, and says how many, also if it fails.
func (b *Bus) PurgeReady(ctx context.Context, e Entity) (removed int, err error) {
	entities := []Entity{e}
	queues, listed, err := b.queuesOf(ctx, entities)
	if err == nil && !listed && e.Settings.RequiresSession {
		err = fmt.Errorf("listing its sessions: %w", broker.ErrNoManagement)
	}
	if err != nil {
		return 0, b.explain(e.Ref, err)
	}
	tallies := newTallies(entities)
	for _, queue := range queues {
		if tallies.of(queue.Name).figure != CountReady {
			continue
		}
		n, err := b.Purge(ctx, queue.Name)
		if removed += n; err != nil && (queue.Down || !isMissing(err)) {
			return removed, err
		}
	}
	return removed, nil
}
