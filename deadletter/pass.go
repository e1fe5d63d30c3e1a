package deadletter

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
)

// A batch aims at these limits, going by the sizes seen so far. Each costs a quorum queue several
// writes to disk, so they are larger for a pass that only reads, of which a crash can repeat nothing.
const (
	batchLetters = 256
	readLetters  = 4096
	batchBytes   = 8 << 20
)

// pass is one walk through the queue.
type pass struct {
	*browse.Browser
	finish finisher
	// done counts the letters before the current batch.
	done int
}

// pick is a selected letter, and its place in the current batch.
type pick struct {
	*broker.Message
	index int
}

// walk gives visit the selected letters, a batch at a time. Those that it does not remove stay, in order.
func (q *Queue) walk(ctx context.Context, s Selection, maxBatch int, visit func(*pass, []pick) error) error {
	if err := s.check(); err != nil {
		return err
	}
	finish, stop := q.newFinisher(ctx)
	defer stop()
	p := &pass{finish: finish}
	err := q.step(ctx, func(ctx context.Context) (err error) {
		p.Browser, err = q.bus.Queues.Browse(ctx, names.DeadQueue(q.ref), true)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = p.finish(func(ctx context.Context) error { p.Close(ctx); return nil }) }()

	for size, picked := 1, 0; s.Limit == 0 || picked < s.Limit; {
		if s.Limit > 0 && q.picksAll(&s) {
			size = min(size, s.Limit-picked)
		}
		batch, err := p.next(ctx, size)
		if len(batch) == 0 {
			return err
		}
		var picks []pick
		for i := range batch {
			if m := batch[i].Message; (s.Limit == 0 || picked < s.Limit) && q.picks(&s, m) {
				picks = append(picks, pick{m, i})
				picked++
			}
		}
		if err := visit(p, picks); err != nil {
			return err
		}
		p.done += len(batch)
		q.options.Progress(p.done, p.Depth())
		size = min(sizeAfter(batch), maxBatch)
	}
	return nil
}

func (p *pass) next(ctx context.Context, size int) (batch []broker.Delivery, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	err = p.finish(func(ctx context.Context) (err error) {
		batch, err = p.Next(ctx, size)
		return err
	})
	return batch, err
}

// sizeAfter grows batches by steps, since a letter's size is not known until it is taken.
func sizeAfter(batch []broker.Delivery) int {
	largest := 1
	for i := range batch {
		largest = max(largest, wire.Size(batch[i].Message))
	}
	return max(1, min(4*len(batch), batchBytes/largest))
}

// each calls do with every selected letter, and removes none.
func (q *Queue) each(ctx context.Context, s *Selection, do func(*broker.Message) error) error {
	return q.walk(ctx, orZero(s), readLetters, func(_ *pass, picks []pick) error {
		for _, letter := range picks {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := do(letter.Message); err != nil {
				return err
			}
		}
		return nil
	})
}
