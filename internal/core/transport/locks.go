package transport

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
)

// Locks takes locks that exclude other goroutines and other processes.
type Locks struct {
	control   *Conn
	publisher *Publisher
	tasks     *syncx.Tasks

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
	l := &Lock{locks: ls, name: name}
	if quietly {
		if taken, _ = ls.publisher.Probe(ctx, name); taken {
			l.Release(ctx)
			return nil, nil //nolint:nilnil // As above.
		}
	}
	err := ls.control.Do(ctx, func(conn broker.Conn) error { return l.declare(ctx, conn) })
	if err == nil {
		return l, nil
	}
	// After any other error the queue may have been declared all the same.
	taken = broker.Is(err, broker.CodeLocked)
	if taken || buserr.IsDenied(err) || errors.Is(err, broker.ErrQueueLimit) {
		l.conn = nil
	}
	l.Release(ctx)
	if taken {
		err = nil
	}
	return nil, err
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
