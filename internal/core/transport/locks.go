package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
)

const (
	// spareLocks is how many nodes can be down with one lock's queue on each.
	spareLocks = 2
	// deadLockTimeout is how long a lock's queue that refuses a probe has to show that its node is up.
	deadLockTimeout = time.Second
	// deadLockMemory is how long such a queue is not given that time again.
	deadLockMemory = time.Minute
)

// Locks takes locks that exclude other goroutines and other processes.
//
// A cluster on Khepri, the default from RabbitMQ 4.2, keeps the exclusive queues of a node that is down
// until that is back. So each lock has spare queues, which stand in for those that are dead. Whoever has
// declared one of a lock's queues then probes the others, and holds the lock only if none of those is alive.
type Locks struct {
	control   *Conn
	publisher *Publisher
	tasks     *syncx.Tasks
	// dead has when each dead queue was last seen to be so.
	dead syncx.Cache[time.Time]

	// mu guards held, the names that this client has or is asking for. The
	// broker would grant a lock again to the connection that has it.
	mu   sync.Mutex
	held map[string]bool
}

// TryAcquire returns nil if another holds the lock. With quietly it probes first,
// because the broker logs an error for each declaration that it refuses.
func (ls *Locks) TryAcquire(ctx context.Context, name string, quietly bool) (*Lock, error) {
	ls.mu.Lock()
	taken := ls.held[name]
	ls.held[name] = true
	ls.mu.Unlock()
	if taken {
		return nil, nil //nolint:nilnil // Not getting the lock is no error.
	}
	l, queues := &Lock{locks: ls, name: name}, []string{name}
	for i := 1; i <= spareLocks && !ls.publisher.isOffline; i++ {
		queues = append(queues, names.SpareLock(name, i))
	}
	for i, queue := range queues {
		declared, err := ls.tryDeclare(ctx, l, queue, quietly)
		if declared {
			if alive, dead := ls.survey(ctx, slices.Delete(queues, i, i+1)); !alive {
				l.acquiredAt, l.isInherited = time.Now(), dead || i > 0
				return l, nil
			}
		}
		if declared || err != nil || !ls.isDead(ctx, queue) {
			l.Release(ctx)
			return nil, err
		}
	}
	l.Release(ctx)
	return nil, fmt.Errorf("%w: the lock %q is held on nodes that are down: start them, or remove them from the cluster", broker.ErrUnavailable, name)
}

// tryDeclare reports false, with no error, if the queue exists.
func (ls *Locks) tryDeclare(ctx context.Context, l *Lock, queue string, quietly bool) (bool, error) {
	if quietly || ls.dead.Contains(queue) {
		if exists, _ := ls.publisher.Probe(ctx, queue); exists {
			return false, nil
		}
	}
	err := ls.control.Do(ctx, func(conn broker.Conn) error { return l.declare(ctx, conn, queue) })
	// After any other error the queue may have been declared all the same.
	exists := broker.Is(err, broker.CodeLocked)
	if exists || buserr.IsDenied(err) || errors.Is(err, broker.ErrQueueLimit) {
		l.conn = nil
	}
	return err == nil, buserr.Ignore(err, broker.CodeLocked)
}

// survey reports whether any of a lock's queues is alive, and if not, whether any is dead. It takes
// a queue of which nothing can be found out for absent, or a user who may not probe could have no lock.
func (ls *Locks) survey(ctx context.Context, queues []string) (anyAlive, anyDead bool) {
	if len(queues) == 0 {
		return false, false
	}
	for i, answer := range ls.publisher.probe(ctx, queues...) {
		if answer == probeTaken || answer == probeRefused && !ls.isDead(ctx, queues[i]) {
			return true, false
		}
		anyDead = anyDead || answer == probeRefused
	}
	return false, anyDead
}

// isDead reports whether a lock's queue is on a node that is down. Such a queue refuses
// a probe, and unlike one that a policy makes refuse, does not answer a passive declare.
func (ls *Locks) isDead(ctx context.Context, queue string) bool {
	if ls.publisher.isOffline || ls.publisher.probe(ctx, queue)[0] != probeRefused {
		ls.dead.Remove(queue)
		return false
	}
	if seen, found := ls.dead.Get(queue); found && time.Since(seen) < deadLockMemory {
		return true
	}
	conn := ls.control.Current()
	// This outlasts a caller with a short deadline, who would otherwise never find out.
	return conn != nil && ls.tasks.FinishWithin(ctx, deadLockTimeout, func(ctx context.Context) error {
		if _, err := conn.StatQueue(ctx, queue); err == nil || ctx.Err() == nil {
			return errors.New("it answers")
		}
		ls.dead.Add(queue, time.Now())
		return nil
	}) == nil
}

// Acquire waits for a lock. A user who may not declare queues gets one that excludes nobody, and so
// does anyone at the broker's queue limit, who could otherwise not even delete a queue. That
// can cost a repeated step or an incomplete look, but no message.
func (ls *Locks) Acquire(ctx context.Context, name string) (*Lock, error) {
	for delay, again := 2*time.Millisecond, false; ; delay, again = min(2*delay, 100*time.Millisecond), true {
		l, err := ls.TryAcquire(ctx, name, again)
		if buserr.IsDenied(err) && ls.control.Current() != nil || errors.Is(err, broker.ErrQueueLimit) {
			return &Lock{}, nil
		}
		if l != nil || err != nil {
			return l, err
		}
		if err := ls.tasks.Sleep(ctx, syncx.Jitter(delay)); err != nil {
			return nil, err
		}
	}
}

// With runs work while it holds a lock, and stops it if that is lost.
func (ls *Locks) With(ctx context.Context, name string, work func(context.Context) error) error {
	l, err := ls.Acquire(ctx, name)
	if err != nil {
		return err
	}
	defer l.Release(ctx)
	return l.WhileHeld(ctx, work)
}

func (ls *Locks) forget(name string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.held, name)
}
