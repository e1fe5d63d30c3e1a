package syncx

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Parallelism is how many declarations, or other round trips of one call, are under way at once.
const Parallelism = 8

// Parallel calls do for each item, a few at a time, and stops at the first error.
func Parallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Parallelism)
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

// Filter returns the items for which keep reports true, in no fixed order. It asks about a few at a time.
func Filter[T any](ctx context.Context, items []T, keep func(context.Context, T) (bool, error)) ([]T, error) {
	var (
		mu   sync.Mutex
		kept []T
	)
	err := Parallel(ctx, items, func(ctx context.Context, item T) error {
		ok, err := keep(ctx, item)
		if ok {
			mu.Lock()
			defer mu.Unlock()
			kept = append(kept, item)
		}
		return err
	})
	return kept, err
}
