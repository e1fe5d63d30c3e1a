package rabbit

import (
	"context"
	"maps"
	"sync"
	"time"
)

// When a quorum queue is deleted, RabbitMQ 3 tries for 30 ms to subscribe each
// of its consumers again. If it finds a new queue of that name, the consumer is
// not cancelled, and is assigned messages that never reach it. So a name rests
// for some times that long before it is used again.
const nameRest = 150 * time.Millisecond

// tombstones has the queues that were lately seen to be gone, and when each may be declared.
type tombstones struct {
	mu        sync.Mutex
	until     map[string]time.Time
	nextSweep time.Time
}

func (t *tombstones) add(queue string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.After(t.nextSweep) {
		maps.DeleteFunc(t.until, func(_ string, until time.Time) bool { return now.After(until) })
		t.nextSweep = now.Add(nameRest)
	}
	if t.until == nil {
		t.until = map[string]time.Time{}
	}
	t.until[queue] = now.Add(nameRest)
}

// await returns when the name has rested.
func (t *tombstones) await(ctx context.Context, queue string) error {
	t.mu.Lock()
	left := time.Until(t.until[queue])
	t.mu.Unlock()
	if left <= 0 {
		return nil
	}
	select {
	case <-time.After(left):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
