package status

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relbus/relbus/internal/view"
)

// slowMonitor takes ten seconds for a listing, and counts those that have begun and those that are under way.
func slowMonitor() (m *Monitor, begun, running *atomic.Int64) {
	begun, running = new(atomic.Int64), new(atomic.Int64)
	return &Monitor{read: func(ctx context.Context) (view.Overview, error) {
		begun.Add(1)
		running.Add(1)
		defer running.Add(-1)
		select {
		case <-time.After(10 * time.Second):
			return view.Overview{Time: time.Now()}, nil
		case <-ctx.Done():
			return view.Overview{}, ctx.Err()
		}
	}}, begun, running
}

func TestCallersShareAListingThatOutlastsTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, begun, _ := slowMonitor()
		start := time.Now()
		var callers sync.WaitGroup
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			if _, err := m.Overview(ctx); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 3*time.Second {
				t.Errorf("the impatient caller got %v after %v", err, time.Since(start))
			}
		})
		time.Sleep(time.Second)
		for range 20 {
			callers.Go(func() {
				if got, err := m.Overview(t.Context()); err != nil || got.Time.Sub(start) != 10*time.Second {
					t.Errorf("got the overview of %v, and %v", got.Time, err)
				}
			})
		}
		callers.Wait()
		if got, err := m.Overview(t.Context()); err != nil || got.Time.Sub(start) != 20*time.Second || begun.Load() != 2 {
			t.Errorf("a later caller got the overview of %v and %v, after %d listings", got.Time, err, begun.Load())
		}
	})
}

func TestAListingEndsWithItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _, running := slowMonitor()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := m.Overview(ctx); err == nil || running.Load() != 0 || time.Since(start) != time.Second {
			t.Errorf("got %v after %v, with %d listings still under way", err, time.Since(start), running.Load())
		}
		if _, err := m.Overview(t.Context()); err != nil {
			t.Errorf("the next caller got %v", err)
		}
	})
}
