package servicebus

import (
	"context"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/core/receive"
)

// lockCheckInterval bounds how long a handler works on with a lock that is lost.
const lockCheckInterval = time.Second

// lease keeps the lock of whichever message a worker is handling. One goroutine,
// timer and context serve message after message, and all rest while there is none.
//
//nolint:containedctx // The handler's context is what it manages.
type lease struct {
	parent     context.Context
	maxRenewal time.Duration
	wake       chan struct{}

	mu sync.Mutex
	// ctx is the handler's, and is replaced once a lost lock has ended it.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	current heldLock
	awake   bool
}

// heldLock is zero between messages.
type heldLock struct {
	receiver     *receive.Receiver
	token        receive.Token
	since, until time.Time
}

func newLease(parent context.Context, maxRenewal time.Duration) *lease {
	return &lease{parent: parent, maxRenewal: maxRenewal, wake: make(chan struct{}, 1)}
}

// begin starts to keep a message's lock, and returns the context for its handler.
func (l *lease) begin(receiver *receive.Receiver, m *receive.Received) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(l.parent)
	}
	l.current = heldLock{receiver, m.Token, time.Now(), m.LockedUntil}
	if !l.awake {
		l.awake = true
		l.wake <- struct{}{}
	}
	return l.ctx
}

func (l *lease) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = heldLock{}
}

// keep tends the locks until ctx ends.
func (l *lease) keep(ctx context.Context) {
	var due <-chan time.Time
	for {
		select {
		case <-l.wake:
		case <-due:
			l.tend(ctx)
		case <-ctx.Done():
			return
		}
		due = l.nextCheck()
	}
}

// nextCheck returns when to look again, or nil to leave it to begin to wake the keeper.
func (l *lease) nextCheck() <-chan time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.awake = l.current.receiver != nil; !l.awake {
		return nil
	}
	return time.After(min(max(time.Until(l.current.until)/3, time.Millisecond), lockCheckInterval))
}

// tend renews the current lock, or ends the handler's context if that is lost.
func (l *lease) tend(ctx context.Context) {
	l.mu.Lock()
	lock := l.current
	l.mu.Unlock()
	if lock.receiver == nil {
		return
	}
	if time.Since(lock.since) < l.maxRenewal {
		renewing, cancel := context.WithDeadline(ctx, lock.until)
		// After a failure the lock may hold all the same, and then there is another try.
		if until, err := lock.receiver.Renew(renewing, lock.token); err == nil {
			lock.until = until
		}
		cancel()
	}
	lost := lock.receiver.CheckLock(ctx, lock.token)

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.current.token != lock.token: // The handler has returned meanwhile.
	case lost != nil:
		l.cancel(lost)
		l.ctx, l.current = nil, heldLock{}
	default:
		l.current = lock
	}
}
