package syncx

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/core/buserr"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCacheForgetsWhatWasUsedLeastRecently(t *testing.T) {
	c := NewCache[int]()
	for i := range 2 * cacheSize {
		c.GetOrAdd(strconv.Itoa(i), func() int { return i })
		if got := c.GetOrAdd("0", func() int { return -1 }); got != 0 {
			t.Fatalf("after %d others, the entry in use was made again", i)
		}
	}
	if c.Len() != cacheSize || c.Contains("1") {
		t.Errorf("it has %d entries; the oldest among them: %v", c.Len(), c.Contains("1"))
	}
}

func TestFinishOutlastsItsCallerButNotStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks, start := NewTasks(), time.Now()
		var ranFor time.Duration
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := tasks.Finish(ctx, func(ctx context.Context) error {
			<-ctx.Done()
			ranFor = time.Since(start)
			return nil
		})
		tasks.BeginClose()
		time.Sleep(time.Second)
		tasks.Stop()
		tasks.Wait()
		if !errors.Is(err, context.DeadlineExceeded) || ranFor != 2*time.Second || tasks.Go(func() {}) {
			t.Errorf("the caller got %v, and the task ran for %v", err, ranFor)
		}
	})
}

func TestATasksTimeoutIsNotTakenForTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := NewTasks()
		defer tasks.Stop()
		err := tasks.Finish(t.Context(), func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		if !buserr.IsTransient(err) || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
