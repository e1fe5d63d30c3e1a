package deadletter

import (
	"context"

	"github.com/relbus/relbus/internal/core/names"
)

// Purge deletes the selected letters for good. It says how many, also if it fails.
func (q *Queue) Purge(ctx context.Context, selection *Selection) (purged int, err error) {
	s := orZero(selection)
	if q.picksAll(&s) && s.Limit == 0 {
		return q.purgeAll(ctx)
	}
	err = q.walk(ctx, s, batchLetters, func(p *pass, picks []pick) error {
		if err := ctx.Err(); err != nil || len(picks) == 0 {
			return err
		}
		for _, letter := range picks {
			p.Remove(letter.index)
		}
		if err := p.finish(p.Flush); err != nil {
			return err
		}
		purged += len(picks)
		return nil
	})
	return purged, err
}

func (q *Queue) purgeAll(ctx context.Context) (purged int, err error) {
	err = q.step(ctx, func(ctx context.Context) error {
		// Take a turn, or the letters that another call has passed would survive.
		turn, err := q.bus.Queues.Browse(ctx, names.DeadQueue(q.ref), true)
		if err != nil {
			return err
		}
		defer turn.Close(ctx)
		purged, err = q.bus.Counter.Purge(ctx, names.DeadQueue(q.ref))
		return err
	})
	return purged, err
}
