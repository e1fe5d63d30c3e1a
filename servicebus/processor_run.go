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
	// A run stops receiving, then handling, then settling.
	receiving, handling, settling             context.Context
	stopReceiving, stopHandling, stopSettling context.CancelCauseFunc

	// turn is held by the one worker that is waiting for work. So nothing is
	// received without a worker free for it, and a failure is reported once.
	turn turn
	// sessions counts those that are held.
	sessions atomic.Int64

	failing sync.Once
	failure error
}

func newRun(ctx context.Context, p *Processor) *run {
	r := &run{Processor: p, turn: turn{freed: make(chan struct{}, 1)}}
	r.receiving, r.stopReceiving = context.WithCancelCause(ctx)
	r.settling, r.stopSettling = context.WithCancelCause(context.WithoutCancel(ctx))
	r.handling, r.stopHandling = context.WithCancelCause(r.settling)
	return r
}

func (r *run) end() {
	r.stopReceiving(nil)
	r.stopSettling(nil)
}

// fail stops the run with an error.
func (r *run) fail(err error) {
	r.failing.Do(func() { r.failure = err })
	r.stopReceiving(err)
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

	<-r.receiving.Done()
	cutOff := time.AfterFunc(r.options.DrainTimeout, func() { r.stopHandling(errDrainTimeout) })
	defer cutOff.Stop()
	giveUp := time.AfterFunc(extend(r.options.DrainTimeout, settleGrace), func() { r.stopSettling(errDrainTimeout) })
	defer giveUp.Stop()
	workers.Wait()
	return r.failure
}

// inTurn calls try until it succeeds. It reports false if the run stops receiving first.
func (r *run) inTurn(try func() error) bool {
	r.turn.take() // Its holder honours the context.
	defer r.turn.free()
	for r.receiving.Err() == nil {
		switch err := try(); {
		case err == nil:
			return true
		case r.receiving.Err() != nil:
		case r.bus.Receivers.WillNotHeal(r.ref, r.bySession, err):
			r.fail(err)
		default:
			r.options.OnError(nil, err)
			r.pause(troublePause)
		}
	}
	return false
}

func (r *run) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.receiving.Done():
	case <-r.bus.Transport.Tasks.UntilClosing().Done():
	}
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
