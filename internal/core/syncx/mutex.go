package syncx

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Mutex may be held during I/O, because waiting for it honours a context.
// Waiters get it in the order of their arrival. The zero value is unlocked.
type Mutex struct {
	once sync.Once
	slot semaphore.Weighted
}

// Lock waits for the mutex. It fails only if ctx has ended.
func (m *Mutex) Lock(ctx context.Context) error {
	m.once.Do(m.prepare)
	return m.slot.Acquire(ctx, 1)
}

// TryLock takes the mutex if that needs no wait.
func (m *Mutex) TryLock() bool {
	m.once.Do(m.prepare)
	return m.slot.TryAcquire(1)
}

// Unlock frees the mutex. Any goroutine may call it.
func (m *Mutex) Unlock() { m.slot.Release(1) }

func (m *Mutex) prepare() { m.slot = *semaphore.NewWeighted(1) }
