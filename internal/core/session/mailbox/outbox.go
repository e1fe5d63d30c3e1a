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

	mu sync.Mutex
	// taken is the last batch, whose room serves the next but one.
	items, taken []T
}

// NewOutbox returns an empty Outbox.
func NewOutbox[T any]() *Outbox[T] { return &Outbox[T]{wake: make(chan struct{}, 1)} }

// Add never blocks. The item waits until Wake is called.
func (o *Outbox[T]) Add(item T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.items = append(o.items, item)
}

// Wake tells Run, or whoever else waits on Woken, that there are items.
func (o *Outbox[T]) Wake() { syncx.Signal(o.wake) }

// Woken is signalled by Wake.
func (o *Outbox[T]) Woken() <-chan struct{} { return o.wake }

// Take returns the items that have not been sent. They are good until the next Take.
func (o *Outbox[T]) Take() []T {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.taken)
	o.taken, o.items = o.items, o.taken[:0]
	return o.taken
}

// Run calls send with each batch, which it must not keep, until that fails or ctx ends. At each beat, if that is not nil, an empty batch will do.
func (o *Outbox[T]) Run(ctx context.Context, beat <-chan time.Time, send func([]T) error) error {
	for {
		isBeat := false
		select {
		case <-o.wake:
		case <-beat:
			isBeat = true
		case <-ctx.Done():
			return ctx.Err()
		}
		batch := o.Take()
		if len(batch) == 0 && !isBeat {
			continue
		}
		if err := send(batch); err != nil {
			return err
		}
	}
}
