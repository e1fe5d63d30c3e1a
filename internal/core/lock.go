package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
)

// lock excludes other processes and goroutines. It is an exclusive queue, which
// the broker deletes if its owner dies.
type lock struct {
	bus  *Bus
	name string
	// conn owns the queue.
	conn broker.Conn
	// answered is closed once conn's declaration is no longer under way.
	answered chan struct{}
}

// The topology lock serialises changes to entities. A queue's lock serialises
// looking through it, since each looker hides messages from the next.
func topologyLock() string          { return helper(naming.RoleLock, "", "") }
func queueLock(queue string) string { return helper(naming.RoleLock, "", queue) }

// tryLock returns nil if another holds the lock. With quietly it looks first,
// to spare the broker's log a refusal.
func (b *Bus) tryLock(ctx context.Context, name string, quietly bool) (*lock, error) {
	b.mu.Lock()
	taken := b.locks[name]
	b.locks[name] = true
	b.mu.Unlock()
	if taken {
		return nil, nil //nolint:nilnil // Not getting the lock is no error.
	}
	l := &lock{bus: b, name: name}
	if quietly {
		if taken, _ = b.probe(ctx, name); taken {
			l.release(ctx)
			return nil, nil //nolint:nilnil // As above.
		}
	}
	err := b.control.do(ctx, func(conn broker.Conn) error { return l.declare(ctx, conn) })
	if err == nil {
		return l, nil
	}
	// After any other error the queue may have been declared all the same.
	taken = broker.Is(err, broker.CodeLocked)
	if taken || isDenied(err) || errors.Is(err, broker.ErrQueueLimit) {
		l.conn = nil
	}
	l.release(ctx)
	if taken {
		err = nil
	}
	return nil, err
}

// declare sees the declaration through even if ctx ends. Otherwise release could
// overtake it, and leave the lock taken for as long as the connection lives.
func (l *lock) declare(ctx context.Context, conn broker.Conn) error {
	var answer error
	answered := make(chan struct{})
	if !l.bus.spawn(func() {
		defer close(answered)
		answer = conn.DeclareExclusive(l.bus.life, l.name)
	}) {
		return errClosed
	}
	l.conn, l.answered = conn, answered
	select {
	case <-answered:
		return answer
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lock waits for a lock. A user who may not declare queues goes without, which
// costs tidiness but no message. So does anyone at the broker's queue limit, who could otherwise not even delete.
func (b *Bus) lock(ctx context.Context, name string) (*lock, error) {
	for delay, again := 2*time.Millisecond, false; ; delay, again = min(2*delay, 100*time.Millisecond), true {
		l, err := b.tryLock(ctx, name, again)
		if isDenied(err) && b.control.current() != nil || errors.Is(err, broker.ErrQueueLimit) {
			return &lock{}, nil
		}
		if l != nil || err != nil {
			return l, err
		}
		if err := b.pause(ctx, jitter(delay)); err != nil {
			return nil, err
		}
	}
}

// underLock runs work while it holds a lock, and stops it if that is lost.
func (b *Bus) underLock(ctx context.Context, name string, work func(context.Context) error) error {
	l, err := b.lock(ctx, name)
	if err != nil {
		return err
	}
	defer l.release(ctx)
	return l.whileHeld(ctx, work)
}

// lockRenewal is how often a lock that guards work is looked at. That keeps a
// policy from expiring its queue, and shows if somebody has deleted it.
const lockRenewal = 500 * time.Millisecond

var errLockGone = fmt.Errorf("%w: the lock that kept other clients out was lost, so the work has stopped", broker.ErrClosed)

// heldLock is in the context of work that a lock guards.
type heldLock struct {
	*lock
	stop context.CancelCauseFunc
}

type heldLockKey struct{}

// whileHeld runs work that must not go on, on a new connection, once the lock is lost with the old one.
func (l *lock) whileHeld(ctx context.Context, work func(context.Context) error) error {
	if l.conn == nil {
		return work(ctx)
	}
	if isGone(l.conn) {
		return errLockGone
	}
	held, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	held = context.WithValue(held, heldLockKey{}, heldLock{l, stop})
	l.bus.spawn(func() {
		for held.Err() == nil {
			select {
			case <-l.conn.Done():
				stop(errLockGone)
			case <-time.After(lockRenewal):
				_ = confirmLock(held) // It stops the work itself.
			case <-held.Done():
			}
		}
	})
	err := work(held)
	if err != nil && ctx.Err() == nil && (held.Err() != nil || isGone(l.conn)) {
		return errLockGone
	}
	return err
}

// checkLock ends the context of guarded work at once if its lock's connection is gone, so that no step slips through on a new one.
func checkLock(ctx context.Context) error {
	if l, isGuarded := ctx.Value(heldLockKey{}).(heldLock); isGuarded && isGone(l.conn) {
		l.stop(errLockGone)
		return context.Canceled
	}
	return nil
}

// confirmLock is checkLock with a round trip, since the broker can drop a connection before the client hears of it.
func confirmLock(ctx context.Context) error {
	l, isGuarded := ctx.Value(heldLockKey{}).(heldLock)
	if !isGuarded {
		return nil
	}
	_, err := l.conn.StatQueue(ctx, l.name)
	if err != nil && ctx.Err() == nil {
		l.stop(errLockGone)
	}
	return ctx.Err()
}

// release frees the lock, in the background if ctx has ended.
func (l *lock) release(ctx context.Context) {
	b := l.bus
	if b == nil {
		return
	}
	forget := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.locks, l.name)
	}
	if l.conn == nil {
		forget()
		return
	}
	_ = b.finish(ctx, func(context.Context) error {
		defer forget()
		<-l.answered
		// No timeout: giving up would keep the lock. If the connection is gone, so is the queue.
		return l.conn.DeleteQueue(b.life, l.name)
	})
}

// jitter returns from d to 2d, so that processes fall out of step.
func jitter(d time.Duration) time.Duration {
	return d + rand.N(d) //nolint:gosec // No secret.
}
