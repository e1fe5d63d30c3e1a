package transport

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
)

// Lock is an exclusive queue, which the broker deletes if its owner dies. The zero value excludes nobody.
type Lock struct {
	locks *Locks
	name  string
	// conn owns the queue, which has the lock's name or is one of its spares.
	conn  broker.Conn
	queue string
	// answered is closed once conn's declaration is no longer under way.
	answered    chan struct{}
	acquiredAt  time.Time
	isInherited bool
}

// Lost is closed when the lock has gone with its connection.
func (l *Lock) Lost() <-chan struct{} { return l.conn.Done() }

// IsLost reports whether Lost is closed.
func (l *Lock) IsLost() bool { return IsGone(l.conn) }

// IsInherited reports whether an earlier holder's node is down.
func (l *Lock) IsInherited() bool { return l.isInherited }

// Age is how long it has been held.
func (l *Lock) Age() time.Duration { return time.Since(l.acquiredAt) }

// Version is that of the broker in which the lock is held.
func (l *Lock) Version() broker.Version { return l.conn.Version() }

// DeleteQueue deletes a queue on the lock's own connection, so that it cannot happen once the lock is lost.
func (l *Lock) DeleteQueue(ctx context.Context, name string) error {
	return l.conn.DeleteQueue(ctx, name)
}

// declare sees the declaration through even if ctx ends. Otherwise Release could
// overtake it, and leave the lock taken for as long as the connection lives.
func (l *Lock) declare(ctx context.Context, conn broker.Conn, queue string) error {
	var answer error
	answered := make(chan struct{})
	if !l.locks.tasks.Go(func() {
		defer close(answered)
		answer = conn.DeclareExclusive(l.locks.tasks.UntilStopped(), queue)
	}) {
		return buserr.ErrClosed
	}
	l.conn, l.queue, l.answered = conn, queue, answered
	select {
	case <-answered:
		return answer
	case <-ctx.Done():
		return ctx.Err()
	}
}

// WhileHeld runs work, and cancels its context if the lock is lost. Otherwise the
// work would go on over a new connection, while another process has the lock.
func (l *Lock) WhileHeld(ctx context.Context, work func(context.Context) error) error {
	if l.conn == nil {
		return work(ctx)
	}
	if IsGone(l.conn) {
		return errLockGone
	}
	held, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	held = context.WithValue(held, heldLockKey{}, heldLock{l, stop})
	l.locks.tasks.Go(func() {
		for held.Err() == nil {
			select {
			case <-l.conn.Done():
				stop(errLockGone)
			case <-time.After(lockRenewal):
				_ = ConfirmLock(held) // It stops the work itself.
			case <-held.Done():
			}
		}
	})
	err := work(held)
	if err != nil && ctx.Err() == nil && (held.Err() != nil || IsGone(l.conn)) {
		return errLockGone
	}
	return err
}

// Release frees the lock, in the background if ctx has ended.
func (l *Lock) Release(ctx context.Context) {
	switch {
	case l.locks == nil:
	case l.conn == nil:
		l.locks.forget(l.name)
	default:
		_ = l.locks.tasks.Finish(ctx, func(context.Context) error {
			defer l.locks.forget(l.name)
			<-l.answered
			// No timeout: giving up would keep the lock. If the connection is gone, so is the queue.
			return l.conn.DeleteQueue(l.locks.tasks.UntilStopped(), l.queue)
		})
	}
}

// lockRenewal is how often a lock that guards work is looked at. That keeps a
// policy from expiring its queue, and shows if somebody has deleted it.
const lockRenewal = 500 * time.Millisecond

var errLockGone = fmt.Errorf("%w: the lock that kept other clients out was lost, so the work has stopped", broker.ErrClosed)

// heldLock is in the context of work that a lock guards.
type heldLock struct {
	*Lock
	stop context.CancelCauseFunc
}

type heldLockKey struct{}

// checkLock ends the context of guarded work at once if its lock's connection is gone, so that no step slips through on a new one.
func checkLock(ctx context.Context) error {
	if l, isGuarded := ctx.Value(heldLockKey{}).(heldLock); isGuarded && IsGone(l.conn) {
		l.stop(errLockGone)
		return context.Canceled
	}
	return nil
}

// ConfirmLock fails if ctx is that of work whose lock is lost. It takes a round trip,
// since the broker can drop a connection before the client hears of it.
func ConfirmLock(ctx context.Context) error {
	l, isGuarded := ctx.Value(heldLockKey{}).(heldLock)
	if !isGuarded {
		return nil
	}
	_, err := l.conn.StatQueue(ctx, l.queue)
	if err != nil && ctx.Err() == nil {
		l.stop(errLockGone)
	}
	return ctx.Err()
}
