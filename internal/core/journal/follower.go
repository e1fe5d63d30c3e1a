package journal

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core/transport"
)

const (
	// followIdle is how long a consumer stays on the stream after it was last waited for.
	followIdle = time.Second
	// followPatience is how long it may be silent while a confirmed record is due. A consumer of a stream that is gone may just fall silent.
	followPatience = 500 * time.Millisecond
)

// follower keeps a consumer on the stream while a client is busy with it, which
// spares the round trips of a read. If that fails in any way, reads take its place.
type follower struct {
	tr      *transport.Transport
	replica *replica

	// mu guards the fields below.
	mu       sync.Mutex
	lastUsed time.Time
	consumer *consumer
}

type consumer struct {
	stop  context.CancelFunc
	idle  *time.Timer
	ended <-chan struct{}
	// records counts those that it has been given.
	records atomic.Int64
}

// await reports whether seen was closed before the consumer ended or fell silent.
func (c *consumer) await(ctx context.Context, seen <-chan struct{}) bool {
	for {
		before := c.records.Load()
		select {
		case <-seen:
			return true
		case <-c.ended:
			return false
		case <-ctx.Done():
			return false
		case <-time.After(followPatience):
		}
		if c.idle.Reset(followIdle); c.records.Load() == before {
			c.stop()
		}
	}
}

// publishAndSee returns once the records have been applied, with the place of each.
// Its offset is 0 for a record that a checkpoint has covered before this client came to it.
func (f *follower) publishAndSee(ctx context.Context, bodies [][]byte, publish func(context.Context, [][]byte) error) ([]place, error) {
	w := f.replica.watches.add(bodies)
	defer f.replica.watches.remove(w)
	c, isBusy := f.use()
	if err := publish(ctx, bodies); err != nil {
		return nil, err
	}
	if c != nil && c.await(ctx, w.seen) {
		return w.places, nil
	}
	if err := f.replica.catchUp(ctx, f.replica.mark()); err != nil {
		return nil, err
	}
	if isBusy {
		f.start()
	}
	return w.places, nil
}

// use returns the running consumer or nil, and whether one would have been of use.
func (f *follower) use() (c *consumer, isBusy bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	isBusy, f.lastUsed = now.Sub(f.lastUsed) < followIdle, now
	if f.consumer != nil {
		f.consumer.idle.Reset(followIdle)
	}
	return f.consumer, isBusy
}

func (f *follower) isRunning() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.consumer != nil
}

func (f *follower) start() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.consumer != nil {
		return
	}
	ctx, stop := context.WithCancel(f.tr.Tasks.UntilStopped())
	c := &consumer{stop: stop, idle: time.AfterFunc(followIdle, stop), ended: ctx.Done()}
	f.consumer = c
	f.tr.Tasks.Go(func() {
		f.follow(ctx, c)
		stop()
		f.mu.Lock()
		defer f.mu.Unlock()
		c.idle.Stop()
		f.consumer = nil
	})
}

// follow begins at the last record that was applied, which shows that the stream is still the same.
func (f *follower) follow(ctx context.Context, c *consumer) {
	r := f.replica
	if r.mu.Lock(ctx) != nil {
		return
	}
	from, conn, epoch := r.last, r.conn, r.epoch
	r.mu.Unlock()
	if from == nil {
		return
	}
	isSame := false
	_ = conn.FollowStream(ctx, r.config.Stream, from.Offset, func(offset int64, body []byte) bool { // A read will meet the error.
		c.records.Add(1)
		rec := newRecord(offset, body)
		if isSame = isSame || rec.place == *from; !isSame || r.mu.Lock(ctx) != nil {
			return false
		}
		defer r.mu.Unlock()
		if r.epoch == epoch && offset > r.last.Offset {
			r.apply(conn, rec)
			r.applied(&r.tail)
		}
		return r.epoch == epoch
	})
}

// watchList has the records that a client has published and waits to see applied.
type watchList struct {
	mu      sync.Mutex
	watches []*watch
}

type watch struct {
	places []place
	unseen int
	seen   chan struct{}
}

func (l *watchList) add(bodies [][]byte) *watch {
	w := &watch{places: make([]place, len(bodies)), unseen: len(bodies), seen: make(chan struct{})}
	for i, body := range bodies {
		w.places[i].Digest = digest(body)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watches = append(l.watches, w)
	return w
}

// remove leaves w to its owner.
func (l *watchList) remove(w *watch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watches = slices.DeleteFunc(l.watches, func(other *watch) bool { return other == w })
}

func (l *watchList) saw(p place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.watches {
		if i := slices.Index(w.places, place{Digest: p.Digest}); i >= 0 && p.Offset > 0 {
			w.places[i] = p
			if w.unseen--; w.unseen == 0 {
				close(w.seen)
			}
		}
	}
}
