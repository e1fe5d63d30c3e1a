package servicebus

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// settleGrace is how long settling may go on after the drain has timed out.
	settleGrace = 5 * time.Second
	// troublePause follows a failure to receive, on top of the client's own retries.
	troublePause = time.Second
)

var (
	errDrainTimeout = errors.New("the processor is stopping, and its DrainTimeout has passed")
	errGoexit       = errors.New("a handler ended its goroutine, as t.Fatal does: return an error instead")
)

// run is one call of Processor.Run.
//
//nolint:containedctx // The contexts are its phases.
type run struct {
	*Processor
	// A run stops taking on work, then handling, then settling.
	taking, handling, settling             context.Context
	stopTaking, stopHandling, stopSettling context.CancelCauseFunc

	// turn is held by the one worker that is waiting for work. So nothing is
	// received without a worker free for it, and a failure is reported once.
	turn turn
	// sessions counts those that are held.
	sessions atomic.Int64
	// retries has the dead letters that wait in memory for another try.
	retries retryRoom

	failing sync.Once
	failure error
}

func newRun(ctx context.Context, p *Processor) *run {
	r := &run{Processor: p, turn: turn{freed: make(chan struct{}, 1)}, retries: newRetryRoom()}
	r.taking, r.stopTaking = context.WithCancelCause(ctx)
	r.settling, r.stopSettling = context.WithCancelCause(context.WithoutCancel(ctx))
	r.handling, r.stopHandling = context.WithCancelCause(r.settling)
	return r
}

func (r *run) end() {
	r.stopTaking(nil)
	r.stopSettling(nil)
}

// fail stops the run with an error.
func (r *run) fail(err error) {
	r.failing.Do(func() { r.failure = err })
	r.stopTaking(err)
}

// work runs the workers until they have drained.
func (r *run) work(serve func(*worker)) error {
	var workers sync.WaitGroup
	for range r.options.Concurrency {
		w := &worker{run: r, lease: newLease(r.handling, r.options.MaxLockRenewal)}
		keeping, stopKeeping := context.WithCancel(context.WithoutCancel(r.settling))
		workers.Go(func() { w.lease.keep(keeping) })
		workers.Go(func() {
			defer stopKeeping()
			hasReturned := false
			defer func() {
				if !hasReturned {
					r.fail(errGoexit)
				}
			}()
			serve(w)
			hasReturned = true
		})
	}

	<-r.taking.Done()
	cutOff := time.AfterFunc(r.options.DrainTimeout, func() { r.stopHandling(errDrainTimeout) })
	defer cutOff.Stop()
	giveUp := time.AfterFunc(extend(r.options.DrainTimeout, settleGrace), func() { r.stopSettling(errDrainTimeout) })
	defer giveUp.Stop()
	workers.Wait()
	return r.failure
}

// extend adds a margin to a user's duration, which may be negative or the largest there is.
func extend(d, margin time.Duration) time.Duration {
	return min(max(d, 0), math.MaxInt64-margin) + margin
}

// turn is a lock that a running worker may take ahead of those asleep. A plain
// channel would switch goroutines for each message, and waiting for a
// sync.Mutex stops the clock in testing/synctest.
type turn struct {
	isTaken atomic.Bool
	freed   chan struct{}
}

func (t *turn) take() {
	for !t.isTaken.CompareAndSwap(false, true) {
		<-t.freed
	}
}

func (t *turn) free() {
	t.isTaken.Store(false)
	select {
	case t.freed <- struct{}{}:
	default:
	}
}
