package move

import (
	"context"
	"errors"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// errEnough stops a look whose flow wants no more.
var errEnough = errors.New("the flow has enough")

// Carrier feeds a flow with a source's messages, whose type is M.
type Carrier[M any] struct {
	Flow *Flow
	// Read converts a message. If it cannot, it tells [Flow.Stay] why and returns nil.
	Read func(M) *broker.Message
	// Remove takes messages from the source for good. A dry run never calls it.
	Remove func(context.Context, []M) error
}

// Put moves those of a batch that are selected, and returns the others.
// It finishes although ctx ends, so that an interrupt leaves nothing in both places.
func (c Carrier[M]) Put(ctx context.Context, batch []M) (passed []M, err error) {
	f, l := c.Flow, c.Flow.leg
	messages, largest := make([]*broker.Message, len(batch)), 0
	for i := range batch {
		if messages[i] = c.Read(batch[i]); messages[i] != nil {
			largest = max(largest, wire.Size(messages[i]))
		}
	}
	isSafe, err := c.publish(ctx, messages)
	if err != nil {
		return batch, err
	}
	var safe []M
	for i, m := range batch {
		if isSafe[i] {
			safe = append(safe, m)
			continue
		}
		passed = append(passed, m)
		if f.passed++; messages[i] != nil {
			f.passedBytes += wire.Size(messages[i])
		}
	}
	l.report.add(f.State, len(safe))
	l.meter.record(len(batch), len(safe), largest)
	if len(safe) == 0 || l.options.DryRun {
		return passed, nil
	}
	ctx, cancel := l.conn.LastStep(ctx)
	defer cancel()
	if err := c.Remove(ctx, safe); err != nil {
		return passed, fmt.Errorf("the last %d reached the target, but may also still be at the source: %w", len(safe), err)
	}
	return passed, nil
}

// publish reports for each message whether the target has it.
func (c Carrier[M]) publish(ctx context.Context, messages []*broker.Message) (isSafe []bool, _ error) {
	f, l := c.Flow, c.Flow.leg
	isSafe = make([]bool, len(messages))
	places := f.choose(messages)
	if len(places) == 0 {
		return isSafe, nil
	}
	chosen := make([]*broker.Message, len(places))
	for i, place := range places {
		chosen[i] = messages[place]
	}
	ctx, cancel := l.conn.LastStep(ctx)
	defer cancel()
	isTaken, err := l.target.put(ctx, f.State, chosen)
	if err != nil {
		return nil, err
	}
	for i, place := range places {
		if isSafe[place] = isTaken[i]; !isTaken[i] {
			f.Stay(1, l.target.whyUnrouted())
		}
	}
	return isSafe, nil
}

// Copy is for messages that can be seen without a lock. It gathers those that look gives to visit into batches.
// An error from visit must end the look, and be returned.
func (c Carrier[M]) Copy(ctx context.Context, look func(visit func(M) error) error) error {
	var batch []M
	size, err := c.Flow.Want(ctx)
	if size == 0 {
		return err
	}
	err = look(func(m M) (err error) {
		if batch = append(batch, m); len(batch) < size {
			return nil
		}
		if _, err := c.Put(ctx, batch); err != nil {
			return err
		}
		batch = nil
		if size, err = c.Flow.Want(ctx); size == 0 && err == nil {
			return errEnough
		}
		return err
	})
	if err == nil && len(batch) > 0 {
		_, err = c.Put(ctx, batch)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// Drain is for messages that must be locked to be reached. It asks receive for total of them, or until that
// returns none, and gives the ones that it has passed over, which are still locked, to pass.
func (c Carrier[M]) Drain(ctx context.Context, total int, receive func(ctx context.Context, n int) ([]M, error), pass func([]M)) error {
	f := c.Flow
	for f.Expect(total); total > 0; {
		if f.passed >= maxHeld || f.passedBytes >= maxHeldBytes {
			f.Stay(total, fmt.Sprintf("not looked at, since at most %d unselected messages or %d MiB of them are kept locked: select more", maxHeld, maxHeldBytes>>20))
			return nil
		}
		n, err := f.Want(ctx)
		if n == 0 {
			return err
		}
		batch, err := receive(ctx, min(n, total))
		if len(batch) == 0 {
			return err
		}
		total -= len(batch)
		passed, err := c.Put(ctx, batch)
		if pass(passed); err != nil {
			return err
		}
	}
	return nil
}
