package syncx

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Mutex may be held during I/O, because waiting for it honours a context.
// Waiters get it in the order of their arrival.
type Mutex struct{ slot *semaphore.Weighted }

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return Mutex{semaphore.NewWeighted(1)} }

// Lock waits for the mutex. It fails only if ctx has ended.
func (m Mutex) Lock(ctx context.Context) error { return m.slot.Acquire(ctx, 1) }

// TryLock takes the mutex if that needs no wait.
func (m Mutex) TryLock() bool { return m.slot.TryAcquire(1) }

// Unlock frees the mutex. Any goroutine may call it.
func (m Mutex) Unlock() { m.slot.Release(1) }
