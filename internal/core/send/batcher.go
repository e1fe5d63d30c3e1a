package send

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// A batch of less than worthwhileSize waits for the batcher's other members, for up to gatherTime.
	// Otherwise busy callers split into ever smaller groups, and the broker's cost is by the group.
	worthwhileSize = 100
	gatherTime     = 5 * time.Millisecond
)

// batcher does the work of concurrent callers in one go. They take turns, and
// whoever has the turn does that of all who wait, so a lone caller is not delayed.
type batcher[T any] struct {
	run func(context.Context, []T) error
	// size is an item's share of a batch, which holds maxSize unless one item alone has more.
	size    func(T) int
	maxSize int
	// abandoned, if set, is given each item that has been run although its caller has left.
	abandoned func(T)
	// turn has an element while a batch runs.
	turn chan struct{}

	// mu guards the fields below, and those of each job.
	mu      sync.Mutex
	waiting []*job[T]
	members int
	// gathered is set while a leader waits for the members.
	gathered chan struct{}
}

type job[T any] struct {
	item            T
	done            chan struct{}
	err             error
	isDone, hasLeft bool
}

// join counts a caller as one who is likely to come soon, until it calls quit.
func (b *batcher[T]) join() (quit func()) {
	b.update(func() { b.members++ })
	return func() { b.update(func() { b.members-- }) }
}

// update makes a change, and wakes a leader for whom that was enough.
func (b *batcher[T]) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if change(); b.gathered != nil && b.hasGatheredLocked() {
		close(b.gathered)
		b.gathered = nil
	}
}

func (b *batcher[T]) hasGatheredLocked() bool {
	size := 0
	for _, j := range b.waiting {
		if size += b.size(j.item); size >= worthwhileSize {
			return true
		}
	}
	return len(b.waiting) >= b.members
}

// do returns the result of a run that began after the call. If that is an error, the item may still be in use.
func (b *batcher[T]) do(ctx context.Context, item T) error {
	j := &job[T]{item: item, done: make(chan struct{})}
	b.update(func() { b.waiting = append(b.waiting, j) })
	for {
		select {
		case <-j.done:
			return j.err
		case <-ctx.Done():
			return b.leave(ctx, j)
		case b.turn <- struct{}{}:
			b.lead(ctx, j)
			<-b.turn
		}
	}
}

func (b *batcher[T]) leave(ctx context.Context, j *job[T]) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.isDone {
		return j.err
	}
	j.hasLeft = true
	return ctx.Err()
}

// lead runs a batch that has the leader's own job, unless that is done.
func (b *batcher[T]) lead(ctx context.Context, leader *job[T]) {
	b.gather(leader)
	batch := b.take(leader)
	if len(batch) == 0 {
		return
	}
	items := make([]T, len(batch))
	for i, j := range batch {
		items[i] = j.item
	}
	err := b.run(ctx, items)

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, j := range batch {
		switch {
		case err != nil && ctx.Err() != nil && j != leader: // The leader's deadline is not theirs.
			b.waiting = append(b.waiting, j)
		case j.hasLeft && err == nil && b.abandoned != nil:
			b.abandoned(j.item)
		default:
			j.err, j.isDone = err, true
			close(j.done)
		}
	}
}

func (b *batcher[T]) gather(leader *job[T]) {
	gathered := make(chan struct{})
	b.update(func() {
		if b.gathered = gathered; leader.isDone {
			close(gathered)
			b.gathered = nil
		}
	})
	select {
	case <-gathered:
	case <-time.After(gatherTime):
	}
	runtime.Gosched() // The member that quit last may be about to join again.
}

func (b *batcher[T]) take(leader *job[T]) []*job[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if leader.isDone {
		return nil
	}
	batch, size := []*job[T]{leader}, b.size(leader.item)
	b.waiting = slices.DeleteFunc(b.waiting, func(j *job[T]) bool {
		if j == leader || j.hasLeft {
			return true
		}
		if size+b.size(j.item) > b.maxSize {
			return false
		}
		batch, size = append(batch, j), size+b.size(j.item)
		return true
	})
	return batch
}
