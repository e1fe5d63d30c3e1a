// Package watch follows a broker's figures over time, and says which entities need attention.
//
// However many readers there are, one poll runs at a time, and the rest after it is several times its length. So a
// large broker is polled less often. Nothing here touches a message.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/chart"
	"github.com/relbus/relbus/mapping"
)

const (
	// readRest is the least time between polls while somebody reads, and idleRest while nobody does.
	readRest, idleRest = 2 * time.Second, 15 * time.Second
	// restFactor is how many times its own length the broker is left alone after a poll.
	restFactor = 4
	// patience is how long a reader waits for fresh figures before it takes the old ones.
	patience = time.Second
	// overdue is how much longer than the last one a poll may take before readers are told.
	overdue = 5 * time.Second
)

// Watcher polls a broker, and keeps the recent history.
type Watcher struct {
	overview func(context.Context) (view.Overview, error)
	backlog  int
	wanted   chan struct{}

	// mu guards the rest.
	mu      sync.Mutex
	state   State
	history history
	// began and ended are those of the last poll that has ended. Running is when the one under way began, or zero.
	began, ended, running time.Time
	// lengths are those of the last two polls that succeeded.
	lengths [2]time.Duration
	// polled is closed, and replaced, at the end of each poll.
	polled chan struct{}
}

// State is what a Watcher knows. Readers share it, so none may change it.
type State struct {
	// Survey is the last that succeeded, or nil.
	*Survey
	// Err is why the last poll failed, if it did.
	Err error
	// Overdue says that the poll under way is taking unusually long.
	Overdue bool
}

// New returns a Watcher that asks overview. From backlog waiting messages on, an entity needs attention.
func New(overview func(context.Context) (view.Overview, error), backlog int) *Watcher {
	return &Watcher{overview: overview, backlog: backlog, wanted: make(chan struct{}, 1), polled: make(chan struct{})}
}

// Run polls until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for ctx.Err() == nil {
		rest := w.poll(ctx)
		select {
		case <-w.wanted:
		case <-time.After(max(rest, idleRest)):
		case <-ctx.Done():
		}
	}
}

func (w *Watcher) poll(ctx context.Context) (rest time.Duration) {
	began := time.Now()
	w.mu.Lock()
	w.running = began
	w.mu.Unlock()

	overview, err := w.overview(ctx)
	var survey *Survey
	if err == nil {
		survey = newSurvey(overview, w.backlog)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.began, w.ended, w.running, w.state.Err = began, time.Now(), time.Time{}, err
	if w.history.add(w.ended, survey); survey != nil {
		w.state.Survey, w.lengths = survey, [2]time.Duration{w.lengths[1], w.ended.Sub(began)}
	}
	select {
	case <-w.wanted: // This poll was the answer. A reader who needs a later one asks again.
	default:
	}
	close(w.polled)
	w.polled = make(chan struct{})
	return w.rest()
}

// rest is how long the last poll's outcome is good for.
func (w *Watcher) rest() time.Duration {
	// One slow poll may have waited for a connection, which says nothing of the broker's size.
	return max(readRest, restFactor*min(w.lengths[0], w.lengths[1]))
}

// Read returns the state. If that is old, or from before since, it asks for a poll and waits a moment for it.
func (w *Watcher) Read(ctx context.Context, since time.Time) State {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		w.mu.Lock()
		state, polled := w.state, w.polled
		isFresh := !w.began.IsZero() && !w.began.Before(since) && time.Since(w.ended) < w.rest()
		state.Overdue = !w.running.IsZero() && time.Since(w.running) > overdue+w.ended.Sub(w.began)
		if !isFresh {
			select {
			case w.wanted <- struct{}{}:
			default:
			}
		}
		w.mu.Unlock()
		if isFresh {
			return state
		}
		select {
		case <-polled:
		case <-ctx.Done():
			return state
		}
	}
}

// Trend is the recent history of an entity's active messages and dead letters.
type Trend struct{ Active, Dead chart.Chart }

// Trend draws the history of an entity or, for the zero Ref, of all together.
func (w *Watcher) Trend(ref mapping.Ref) Trend {
	w.mu.Lock()
	active, dead := w.history.of(ref)
	w.mu.Unlock()
	return Trend{chart.New(active), chart.New(dead)}
}
