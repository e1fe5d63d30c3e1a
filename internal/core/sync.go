package core

import (
	"context"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"
)

// turn is a mutex that can be held during I/O, since waiting for it honours a context.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) release() { <-t }

// signal wakes the waiter on a channel of capacity one, now or when it next waits.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// registry keeps one value for each name.
type registry[V any] struct {
	mu     sync.Mutex
	values map[string]V
}

func (r *registry[V]) get(name string, create func() V) V {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.values[name]; !ok {
		r.store(name, create())
	}
	return r.values[name]
}

// find returns the zero value for an unknown name.
func (r *registry[V]) find(name string) V {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.values[name]
}

func (r *registry[V]) set(name string, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.store(name, value)
}

func (r *registry[V]) store(name string, value V) {
	if r.values == nil {
		r.values = map[string]V{}
	}
	r.values[name] = value
}

func (r *registry[V]) forget(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.values, name)
}

// maxHints bounds what a client remembers of each kind about the broker's queues.
const maxHints = 4096

// hints keeps values by name, and forgets those that were used least recently. It is safe for concurrent use.
type hints[V any] struct{ *lru.Cache[string, V] }

func newHints[V any]() hints[V] {
	cache, _ := lru.New[string, V](maxHints) // It fails only for a size below 1.
	return hints[V]{cache}
}

// inParallel calls do for each item, a few at a time, and stops at the first error.
func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}
