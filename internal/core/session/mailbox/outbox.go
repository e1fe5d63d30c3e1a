package mailbox

import (
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/syncx"
)

// Outbox collects items while the batch before them is being sent, so that concurrent callers share a frame.
type Outbox[T any] struct {
	wake chan struct{}

	mu    sync.Mutex
	items []T
}

// NewOutbox returns an empty Outbox.
func NewOutbox[T any]() *Outbox[T] { return &Outbox[T]{wake: make(chan struct{}, 1)} }

// Add never blocks.
func (o *Outbox[T]) Add(item T) {
	o.mu.Lock()
	o.items = append(o.items, item)
	o.mu.Unlock()
	syncx.Signal(o.wake)
}

// Take returns the items that have not been sent. It keeps spare, for the next ones.
func (o *Outbox[T]) Take(spare []T) []T {
	clear(spare)
	o.mu.Lock()
	defer o.mu.Unlock()
	items := o.items
	o.items = spare[:0]
	return items
}

// Run calls send with each batch, which it must not keep, until that fails or ctx ends. At each beat, if that is not nil, an empty batch will do.
func (o *Outbox[T]) Run(ctx context.Context, beat <-chan time.Time, send func([]T) error) error {
	var batch []T
	for {
		isBeat := false
		select {
		case <-o.wake:
		case <-beat:
			isBeat = true
		case <-ctx.Done():
			return ctx.Err()
		}
		if batch = o.Take(batch); len(batch) == 0 && !isBeat {
			continue
		}
		if err := send(batch); err != nil {
			return err
		}
	}
}
