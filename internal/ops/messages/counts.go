package messages

import (
	"context"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
)

// Counts says how many messages each part of an entity has. Unlike [ops.Conn.ExactCounts] it never touches
// one, so it needs the management API, and on RabbitMQ its figures are a few seconds old.
func Counts(ctx context.Context, conn ops.Conn, e catalog.Entity) (map[Part]view.Figure, error) {
	counts, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) ([]count.Counts, error) {
		return bus.Counter.Counts(ctx, []catalog.Entity{e}, false)
	})
	if err != nil {
		return nil, err
	}
	c := ops.CountsOf(counts[0])
	return map[Part]view.Figure{Active: c.Active, Deferred: c.Deferred, Scheduled: c.Scheduled, Dead: c.Dead}, nil
}
