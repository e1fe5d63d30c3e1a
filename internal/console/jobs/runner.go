// Package jobs runs work in the background and keeps its results, within limits. It knows nothing of HTTP.
//
// A job outlives the request that starts it, so closing a browser's tab never cuts a change in half.
package jobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/ops"
)

// Limits bound a [Runner].
type Limits struct {
	// Running is how many jobs may run at once. One more is refused, not queued.
	Running int
	// Kept is how many ended jobs stay, and Bytes how much their results may hold. The one that ended last always stays.
	Kept, Bytes int
}

// Runner starts and keeps jobs. It is safe for concurrent use.
type Runner struct {
	limits Limits
	life   context.Context //nolint:containedctx // Jobs outlive the calls that start them.
	end    context.CancelFunc
	active sync.WaitGroup

	// mu guards the lists, and is taken before a job's own lock.
	mu sync.Mutex
	// running is in the order of their starts, and kept in that of their ends.
	running, kept []*Job
	keptBytes     int
}

// NewRunner makes a runner, which the caller must close.
func NewRunner(limits Limits) *Runner {
	r := &Runner{limits: limits}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// Start runs work in the background. If a job has the spec's key already, it returns that one, and isNew is false.
func (r *Runner) Start(spec Spec, work Work) (job *Job, isNew bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if job := r.find(func(j *Job) bool { return spec.Key != "" && j.Status().Key == spec.Key }); job != nil {
		return job, false, nil
	}
	switch {
	case r.life.Err() != nil:
		return nil, false, ops.Blockedf("the console is shutting down, so nothing was started")
	case len(r.running) >= r.limits.Running:
		return nil, false, ops.Blockedf("%d such tasks are under way, which is the limit, so nothing was started: try again when one has ended", len(r.running))
	}
	ctx, stop := context.WithCancel(r.life)
	job = &Job{ID: rand.Text(), stop: stop, ended: make(chan struct{})}
	job.status = Status{Spec: spec, ID: job.ID, State: Running, Started: time.Now()}
	r.running = append(r.running, job)
	r.active.Go(func() {
		defer stop()
		r.run(ctx, job, work)
	})
	return job, true, nil
}

func (r *Runner) run(ctx context.Context, job *Job, work Work) {
	defer close(job.ended)
	result, err := contain(ctx, job.report, work)
	state := Done
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		state, err = Stopped, nil
	} else if err != nil {
		state = Failed
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	job.end(state, result, err)
	r.running = slices.DeleteFunc(r.running, func(j *Job) bool { return j == job })
	r.kept, r.keptBytes = append(r.kept, job), r.keptBytes+result.Bytes
	for len(r.kept) > 1 && (len(r.kept) > r.limits.Kept || r.keptBytes > r.limits.Bytes) {
		r.dropOldest()
	}
}

// contain turns a panic into the job's failure, as net/http does for a request: the process may also be a gateway.
func contain(ctx context.Context, progress ops.Progress, work Work) (result Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in relbus ended it: %v", cause)
		}
	}()
	return work(ctx, progress)
}

func (r *Runner) dropOldest() {
	result := r.kept[0].Status().Result
	r.kept, r.keptBytes = slices.Delete(r.kept, 0, 1), r.keptBytes-result.Bytes
	if result.Release != nil {
		result.Release()
	}
}

// Find returns the job with an id, or nil if none is kept.
func (r *Runner) Find(id string) *Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.find(func(j *Job) bool { return j.ID == id })
}

func (r *Runner) find(matches func(*Job) bool) *Job {
	for _, job := range slices.Concat(r.running, r.kept) {
		if matches(job) {
			return job
		}
	}
	return nil
}

// All lists the running jobs and then the ended ones, each with the latest first.
func (r *Runner) All() []Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all []Status
	for _, job := range slices.Backward(slices.Concat(r.kept, r.running)) {
		all = append(all, job.Status())
	}
	return all
}

// Close stops the running jobs, waits for them, and releases every result.
func (r *Runner) Close() {
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.active.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.kept) > 0 {
		r.dropOldest()
	}
}
