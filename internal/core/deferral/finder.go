// Package deferral finds deferred messages by their sequence numbers.
//
// AMQP can only take from the head of a queue. So the client that is asked takes the deferred queue's lock and
// its messages, and keeps them unacked in an index. It lets go of both when it is no longer asked, or
// another wants the lock. It acks nothing that is not safe elsewhere, so a crash gives every message back.
//
// The locks, in order: turn.mu, for a whole search; Finder.mu and channel.mu, never during I/O.
package deferral

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
)

const (
	// fewMessages is how many a queue may have and be searched afresh for each request.
	fewMessages = 64
	// wantedPoll is how often a holder asks whether another wants the queue.
	wantedPoll = 100 * time.Millisecond
)

// Request names messages. A number that it has twice asks for two messages, if two share it.
type Request struct {
	Queue     string
	Sequences []int64
	// Session, if not nil, is the id that the messages must have.
	Session *string
}

// Loan is messages that were found, on a Reader that takes no more. Closing that gives back those that are unsettled.
type Loan struct {
	Reader     broker.Reader
	Deliveries []broker.Delivery
}

// MissingError names a message that is not in the queue.
type MissingError struct{ Sequence int64 }

func (e *MissingError) Error() string {
	return fmt.Sprintf("there is no deferred message %d", e.Sequence)
}

// Finder has a client's indexes.
type Finder struct {
	tr       *transport.Transport
	policies *policies.Reader
	queues   *browse.Queues
	bodies   budget

	mu    sync.Mutex
	turns map[string]*turn
}

// turn lets one goroutine at a time work on a queue.
type turn struct {
	queue string
	// users is guarded by the Finder's mutex.
	users int
	mu    syncx.Mutex
	// index is nil unless this client holds the queue.
	index *index
}

// NewFinder returns a Finder.
func NewFinder(tr *transport.Transport, policies *policies.Reader, queues *browse.Queues) *Finder {
	return &Finder{tr: tr, policies: policies, queues: queues, turns: map[string]*turn{}}
}

// Take lends all the messages of a request or, with a *MissingError, none.
func (f *Finder) Take(ctx context.Context, r Request) ([]Loan, error) {
	t := f.join(r.Queue)
	defer f.leave(t)
	if err := t.mu.Lock(ctx); err != nil {
		return nil, err
	}
	defer t.mu.Unlock()

	if t.index != nil && !t.index.isSound(ctx) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		f.letGo(ctx, t)
	}
	var err error
	isNew := t.index == nil
	if isNew {
		t.index, err = f.open(ctx, r.Queue)
	}
	var loans []Loan
	if err == nil {
		loans, err = t.index.lend(ctx, r)
	}
	if _, isMissing := errors.AsType[*MissingError](err); err != nil && !isMissing || !t.index.isKept {
		f.letGo(ctx, t)
	} else if isNew {
		f.watch(t.index)
	}
	if buserr.IsMissing(err) {
		err = &MissingError{slices.Min(r.Sequences)}
	}
	return loans, err
}

// Close lets go of every queue.
func (f *Finder) Close(ctx context.Context) {
	f.mu.Lock()
	turns := slices.Collect(maps.Values(f.turns))
	f.mu.Unlock()
	_ = syncx.Parallel(ctx, turns, func(ctx context.Context, t *turn) error {
		f.letGoIf(ctx, t, func(*index) bool { return true })
		return nil
	})
}

func (f *Finder) open(ctx context.Context, queue string) (*index, error) {
	lock, err := f.queues.Claim(ctx, queue)
	if err != nil {
		return nil, err
	}
	stats, err := f.tr.Objects.Stat(ctx, queue)
	if err != nil {
		lock.Release(ctx)
		return nil, err
	}
	x := &index{tr: f.tr, queues: f.queues, bodies: &f.bodies, queue: queue, lock: lock, entries: map[int64][]*entry{}, tenure: tenure{began: time.Now()}}
	x.isDeep = stats.Ready > fewMessages
	// Without a lock, nobody could ask it to let go. A length limit does not count what is held, and would drop as many when that came back.
	x.isKept = x.isDeep && *lock != transport.Lock{} && !f.policies.Of(ctx, queue, policies.MaxAge).IsBounded()
	return x, nil
}

// watch lets go of an index when its tenure is over, its lock is lost or the client closes.
func (f *Finder) watch(x *index) {
	tasks, t := f.tr.Tasks, f.join(x.queue)
	tasks.Go(func() {
		defer f.leave(t)
		_ = x.lock.WhileHeld(tasks.UntilClosing(), func(ctx context.Context) error {
			for isHeld := true; isHeld && tasks.Sleep(ctx, wantedPoll) == nil; {
				isWanted := f.queues.IsWanted(ctx, x.queue)
				isHeld = f.letGoIf(ctx, t, func(held *index) bool { return held == x && x.tenure.isOver(time.Now(), isWanted) }) == x
			}
			return nil
		})
		f.letGoIf(tasks.UntilStopped(), t, func(held *index) bool { return held == x })
	})
}

// letGoIf waits for its turn, and returns the index that is held afterwards.
func (f *Finder) letGoIf(ctx context.Context, t *turn, isDue func(*index) bool) *index {
	if t.mu.Lock(ctx) != nil {
		return nil
	}
	defer t.mu.Unlock()
	if t.index != nil && isDue(t.index) {
		f.letGo(ctx, t)
	}
	return t.index
}

// letGo goes on in the background if ctx ends. The queue's lock keeps the next index waiting meanwhile.
func (f *Finder) letGo(ctx context.Context, t *turn) {
	if x := t.index; x != nil {
		t.index = nil
		_ = f.tr.Tasks.Finish(ctx, func(ctx context.Context) error {
			x.close(ctx)
			return nil
		})
	}
}

func (f *Finder) join(queue string) *turn {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.turns[queue] == nil {
		f.turns[queue] = &turn{queue: queue}
	}
	f.turns[queue].users++
	return f.turns[queue]
}

func (f *Finder) leave(t *turn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t.users--; t.users == 0 {
		delete(f.turns, t.queue)
	}
}
