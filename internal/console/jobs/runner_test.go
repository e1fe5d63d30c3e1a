package jobs

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/ops"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newRunner(t *testing.T, limits Limits) *Runner {
	r := NewRunner(limits)
	t.Cleanup(r.Close)
	return r
}

func start(t *testing.T, r *Runner, spec Spec, work Work) *Job {
	t.Helper()
	job, _, err := r.Start(spec, work)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func untilStopped(ctx context.Context, progress ops.Progress) (Result, error) {
	progress(3, 10)
	<-ctx.Done()
	return Result{Text: "Did 3."}, ctx.Err()
}

func TestHowAJobEnds(t *testing.T) {
	r := newRunner(t, Limits{Running: 1, Kept: 9})
	for _, c := range []struct {
		work  Work
		state State
		err   string
	}{
		{func(context.Context, ops.Progress) (Result, error) { return Result{}, nil }, Done, ""},
		{func(context.Context, ops.Progress) (Result, error) { return Result{}, errors.New("refused") }, Failed, "refused"},
		{func(context.Context, ops.Progress) (Result, error) { return Result{}, context.Canceled }, Failed, "canceled"},
		{func(context.Context, ops.Progress) (Result, error) { panic("oops") }, Failed, "oops"},
	} {
		s := start(t, r, Spec{}, c.work).Wait(t.Context())
		if s.State != c.state || s.Ended.IsZero() || (s.Err == nil) != (c.err == "") || s.Err != nil && !strings.Contains(s.Err.Error(), c.err) {
			t.Errorf("got %s with %v, want %s with %q", s.State, s.Err, c.state, c.err)
		}
	}
}

func TestAStoppedJobSaysHowFarItGotAndFreesItsPlace(t *testing.T) {
	r := newRunner(t, Limits{Running: 1, Kept: 9})
	job := start(t, r, Spec{}, untilStopped)
	if _, _, err := r.Start(Spec{}, untilStopped); ops.FailureOf(err) != ops.Blocked {
		t.Fatalf("a job over the limit: %v", err)
	}
	if !job.Stop() || job.Stop() {
		t.Error("only the first Stop should find the job running")
	}
	if s := job.Wait(t.Context()); s.State != Stopped || s.Err != nil || s.Text != "Did 3." || s.Passed != 3 || s.Total != 10 {
		t.Errorf("got %+v", s)
	}
	next := start(t, r, Spec{}, untilStopped)
	if all := r.All(); len(all) != 2 || all[0].ID != next.ID {
		t.Errorf("the running job should be listed first: %+v", all)
	}
}

func TestAKeyRunsItsWorkOnce(t *testing.T) {
	r := newRunner(t, Limits{Running: 1, Kept: 9})
	var runs, news atomic.Int32
	submit := func() {
		job, isNew, err := r.Start(Spec{Key: "k"}, func(context.Context, ops.Progress) (Result, error) { runs.Add(1); return Result{}, nil })
		if err != nil {
			t.Error(err)
			return
		}
		if job.Wait(t.Context()); isNew {
			news.Add(1)
		}
	}
	var all sync.WaitGroup
	for range 20 {
		all.Go(submit)
	}
	all.Wait()
	if submit(); runs.Load() != 1 || news.Load() != 1 {
		t.Errorf("it ran %d times, and was new %d times", runs.Load(), news.Load())
	}
}

func TestOldResultsMakeRoom(t *testing.T) {
	r := newRunner(t, Limits{Running: 1, Kept: 3, Bytes: 100})
	var released []string
	leave := func(name string, bytes int) *Job {
		job := start(t, r, Spec{}, func(context.Context, ops.Progress) (Result, error) {
			return Result{Bytes: bytes, Release: func() { released = append(released, name) }}, nil
		})
		job.Wait(t.Context())
		return job
	}
	first, second := leave("a", 10), leave("b", 10)
	leave("c", 10)
	if leave("d", 10); !slices.Equal(released, []string{"a"}) || r.Find(first.ID) != nil || r.Find(second.ID) != second {
		t.Errorf("over the count, it released %v", released)
	}
	if large := leave("e", 500); len(released) != 4 || r.Find(large.ID) != large {
		t.Errorf("over the size, it released %v", released)
	}
	if r.Close(); len(released) != 5 {
		t.Errorf("at the end, it had released %v", released)
	}
}

func TestCloseEndsJobsAndRefusesMore(t *testing.T) {
	r := newRunner(t, Limits{Running: 2, Kept: 9})
	job := start(t, r, Spec{}, untilStopped)
	if r.Close(); job.Status().State != Stopped {
		t.Errorf("after Close the job is %s", job.Status().State)
	}
	if _, _, err := r.Start(Spec{}, untilStopped); err == nil {
		t.Error("a job started after Close")
	}
}
