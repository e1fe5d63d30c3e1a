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

func TestAlarmRingsAtTheEarliestTimeUntilStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, rings := time.Now(), make(chan time.Duration, 4)
		a := Alarm{Ring: func() { rings <- time.Since(start) }}
		for _, at := range []time.Time{start.Add(3 * time.Second), start.Add(time.Second), {}, start.Add(2 * time.Second)} {
			a.Set(at)
		}
		first := <-rings
		a.Rang()
		a.Set(start.Add(5 * time.Second))
		second := <-rings
		a.Rang()
		a.Set(start.Add(7 * time.Second))
		a.Stop()
		a.Set(start.Add(6 * time.Second))
		time.Sleep(time.Minute)
		if first != time.Second || second != 5*time.Second || len(rings) > 0 {
			t.Errorf("it rang after %v and %v, and %d times more", first, second, len(rings))
		}
	})
}

func TestLatchWakesEarlyAndLateWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Latch
		early := l.Done()
		select {
		case <-early:
			t.Fatal("it woke a waiter before it was set")
		default:
		}
		if l.IsSet() || !l.Set() || l.Set() || !l.IsSet() {
			t.Error("only the first Set may report true")
		}
		<-early
		<-l.Done()
	})
}
