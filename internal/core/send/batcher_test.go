package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/core/journal"
)

func TestBatcher(t *testing.T) {
	// Caller n comes at n milliseconds, with a deadline if it has one. A run takes a second.
	for name, c := range map[string]struct {
		deadlines            []time.Duration
		runs, failed, orphan string
	}{
		"those who wait share a run, up to its size":     {[]time.Duration{0, 0, 0, 0, 0}, "[[0] [1 2 3] [4]]", "[]", "[]"},
		"one who leaves before its run is not run":       {[]time.Duration{0, 0, time.Millisecond}, "[[0] [1]]", "[2]", "[]"},
		"one who leaves during its run is told of":       {[]time.Duration{0, 0, 1500 * time.Millisecond}, "[[0] [1 2]]", "[2]", "[2]"},
		"the leader's deadline does not fail the others": {[]time.Duration{0, 1500 * time.Millisecond, 0}, "[[0] [1 2] [2]]", "[1]", "[]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var (
				runs            [][]int
				failed, orphans []int
			)
			b := &batcher[int]{
				size: func(int) int { return 1 }, maxSize: 3, turn: make(chan struct{}, 1),
				abandoned: func(n int) { orphans = append(orphans, n) },
				run: func(ctx context.Context, items []int) error {
					runs = append(runs, slices.Sorted(slices.Values(items)))
					select {
					case <-time.After(time.Second):
					case <-ctx.Done():
					}
					return ctx.Err()
				},
			}
			results := make([]chan error, len(c.deadlines))
			for n, deadline := range c.deadlines {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				if deadline > 0 {
					ctx, cancel = context.WithTimeout(ctx, deadline)
					defer cancel()
				}
				results[n] = make(chan error, 1)
				go func() { results[n] <- b.do(ctx, n) }()
				time.Sleep(time.Millisecond)
			}
			for n, result := range results {
				if errors.Is(<-result, context.DeadlineExceeded) {
					failed = append(failed, n)
				}
			}
			if got, want := fmt.Sprint(runs, failed, orphans), fmt.Sprint(c.runs, " ", c.failed, " ", c.orphan); got != want {
				t.Errorf("%s: the runs, the failed and the abandoned are %s, want %s", name, got, want)
			}
		})
	}
}

func TestAnIDGoesToOneMessageOfAClaim(t *testing.T) {
	a, b := messageID{key: journal.Key{Low: 1}}, messageID{key: journal.Key{Low: 2}}
	first, second := &bid{ids: []messageID{a, a, b}}, &bid{ids: []messageID{a, a, b}}
	shareOut([]*bid{first, second}, []verdict{verdictSend, verdictSend, verdictDrop, verdictSend, verdictSend, verdictDrop})
	if !slices.Equal(first.verdicts, []verdict{verdictSend, verdictDrop, verdictDrop}) || !slices.Equal(second.verdicts, []verdict{verdictWait, verdictDrop, verdictDrop}) {
		t.Errorf("got %v and %v", first.verdicts, second.verdicts)
	}
}

func TestASmallBatchWaitsForTheOtherMembers(t *testing.T) {
	// The first member comes at once.
	for name, c := range map[string]struct {
		size        int
		secondComes time.Duration
		secondQuits bool
		runs        string
	}{
		"one that comes soon shares the run": {1, time.Millisecond, false, "[2 at 1ms]"},
		"one that quits ends the wait":       {1, time.Millisecond, true, "[1 at 1ms]"},
		"a slow one is left behind":          {1, time.Second, false, "[1 at 5ms 1 at 1s]"},
		"a large batch does not wait":        {worthwhileSize, time.Millisecond, false, "[1 at 0s 1 at 1ms]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var runs []string
			start := time.Now()
			b := &batcher[int]{
				size: func(int) int { return c.size }, maxSize: idsPerRecord, turn: make(chan struct{}, 1),
				run: func(_ context.Context, items []int) error {
					runs = append(runs, fmt.Sprint(len(items), " at ", time.Since(start)))
					return nil
				},
			}
			firstQuit, secondQuit := b.join(), b.join()
			var members errgroup.Group
			members.Go(func() error {
				defer firstQuit()
				return b.do(t.Context(), 1)
			})
			members.Go(func() error {
				defer secondQuit()
				if time.Sleep(c.secondComes); c.secondQuits {
					return nil
				}
				return b.do(t.Context(), 2)
			})
			if err := members.Wait(); err != nil || fmt.Sprint(runs) != c.runs {
				t.Errorf("%s: got %v and %v, want %s", name, runs, err, c.runs)
			}
		})
	}
}
