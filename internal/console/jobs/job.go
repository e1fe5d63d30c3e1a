package jobs

import (
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

// Spec says what a job is.
type Spec struct {
	// Key, unless it is empty, makes a second start of the same work return the first job, for as long as that is kept.
	Key string
	// Title says what the job does, Ref to which entity, and Link which page it belongs to.
	Title string
	Ref   mapping.Ref
	Link  string
}

// Work does a job. It must return soon after ctx ends. Its result counts even with an error, to say how far it got.
type Work func(ctx context.Context, progress ops.Progress) (Result, error)

// Result is what a job leaves behind.
type Result struct {
	// Text is a sentence that says what was done.
	Text string
	// Value must not change once the work has returned it.
	Value any
	// Bytes is what Value holds, against [Limits.Bytes].
	Bytes int
	// Release, if set, is called once, when the job is no longer kept.
	Release func()
}

// State is where a job stands.
type State string

// The states. The last three are final.
const (
	Running  State = "running"
	Stopping State = "stopping"
	Done     State = "done"
	Stopped  State = "stopped"
	Failed   State = "failed"
)

// Status is a job at one moment.
type Status struct {
	Spec
	Result
	ID    string
	State State
	// Err is set if the job has failed.
	Err error
	// Passed and Total are the latest progress. A total of 0 is unknown.
	Passed, Total int
	// Ended is zero while the job runs.
	Started, Ended time.Time
}

// Job is work that runs, or has run. It is safe for concurrent use.
type Job struct {
	// ID cannot be guessed.
	ID string

	stop  context.CancelFunc
	ended chan struct{}

	mu     sync.Mutex
	status Status
}

// Status says how the job stands now.
func (j *Job) Status() Status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.status
}

// Wait returns the status once the job or ctx has ended.
func (j *Job) Wait(ctx context.Context) Status {
	select {
	case <-j.ended:
	case <-ctx.Done():
	}
	return j.Status()
}

// Stop asks the job to end, and reports whether it was running.
func (j *Job) Stop() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.status.State != Running {
		return false
	}
	j.status.State = Stopping
	j.stop()
	return true
}

func (j *Job) report(passed, total int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.status.Passed, j.status.Total = passed, total
}

func (j *Job) end(state State, result Result, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.status.State, j.status.Result, j.status.Err, j.status.Ended = state, result, err, time.Now()
}
