package syncx

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
)

// TaskTimeout bounds work that has no caller to bound it.
const TaskTimeout = 30 * time.Second

// Tasks owns a client's goroutines, so that none outlives it. A client ends in
// two steps: after BeginClose new calls fail while held messages are given back,
// and Stop then cancels whatever still runs.
type Tasks struct {
	untilClosing, untilStopped context.Context
	beginClose, stop           context.CancelFunc

	// mu orders Go before or after Stop, so that Wait misses no goroutine.
	mu      sync.Mutex
	running sync.WaitGroup
	// draining is held, once, by each task that Drain waits for.
	draining *semaphore.Weighted
}

// NewTasks returns the Tasks of an open client.
func NewTasks() *Tasks {
	t := &Tasks{draining: semaphore.NewWeighted(math.MaxInt32)}
	t.untilStopped, t.stop = context.WithCancel(context.Background())
	t.untilClosing, t.beginClose = context.WithCancel(t.untilStopped)
	return t
}

// UntilClosing is the context for background work that Close should interrupt.
func (t *Tasks) UntilClosing() context.Context { return t.untilClosing }

// UntilStopped is the context for work that Close lets finish, such as giving messages back.
func (t *Tasks) UntilStopped() context.Context { return t.untilStopped }

// IsClosing reports whether BeginClose has been called.
func (t *Tasks) IsClosing() bool { return t.untilClosing.Err() != nil }

// Check returns the error for a call that cannot begin.
func (t *Tasks) Check(ctx context.Context) error {
	if t.IsClosing() {
		return buserr.ErrClosed
	}
	return ctx.Err()
}

// Go runs task in a goroutine that Wait waits for. It reports false, and runs nothing, after Stop.
func (t *Tasks) Go(task func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.untilStopped.Err() != nil {
		return false
	}
	t.running.Go(task)
	return true
}

// GoUntilDrained is Go for a task that Close gives a moment to end. It reports false, and runs nothing, once Drain has been called.
func (t *Tasks) GoUntilDrained(task func()) bool {
	return t.draining.TryAcquire(1) && t.Go(func() {
		defer t.draining.Release(1)
		task()
	})
}

// Drain waits for the tasks of GoUntilDrained, or for ctx.
func (t *Tasks) Drain(ctx context.Context) {
	_ = t.draining.Acquire(ctx, math.MaxInt32) // Stop cancels what is left.
}

// GoWithTimeout is Go with a context that ends after TaskTimeout, or at Stop.
func (t *Tasks) GoWithTimeout(task func(context.Context)) bool {
	return t.Go(func() {
		ctx, cancel := context.WithTimeout(t.untilStopped, TaskTimeout)
		defer cancel()
		task(ctx)
	})
}

// Finish runs a task that must not stop half-way. If ctx ends first, Finish
// returns and the task goes on without its caller, for up to TaskTimeout.
func (t *Tasks) Finish(ctx context.Context, task func(context.Context) error) error {
	return t.FinishWithin(ctx, TaskTimeout, task)
}

// FinishWithin is Finish with another limit for the task.
func (t *Tasks) FinishWithin(ctx context.Context, timeout time.Duration, task func(context.Context) error) error {
	done := make(chan error, 1)
	if !t.Go(func() {
		ctx, cancel := context.WithTimeout(t.untilStopped, timeout)
		defer cancel()
		done <- task(ctx)
	}) {
		return buserr.ErrClosed
	}
	select {
	case err := <-done:
		if err == context.DeadlineExceeded { //nolint:errorlint // The caller must not take the task's deadline for its own.
			return fmt.Errorf("%w: the broker has not answered for %v", broker.ErrUnavailable, timeout)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sleep waits for d. It fails at once if ctx ends or the client begins to close.
func (t *Tasks) Sleep(ctx context.Context, d time.Duration) error { return t.SleepUnless(ctx, d, nil) }

// SleepUnless is Sleep, but returns nil early if wake is ready.
func (t *Tasks) SleepUnless(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
		return nil
	case <-wake:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-t.untilClosing.Done():
		return buserr.ErrClosed
	}
}

// BeginClose makes Check and Sleep fail from now on.
func (t *Tasks) BeginClose() { t.beginClose() }

// Stop cancels the context of every task, and refuses new ones.
func (t *Tasks) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop()
}

// Wait returns when every task has. Call Stop first.
func (t *Tasks) Wait() { t.running.Wait() }
