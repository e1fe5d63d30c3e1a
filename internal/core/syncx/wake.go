package syncx

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// What AMQP cannot announce is polled for, at intervals that double from MinPoll to MaxPoll.
const (
	MinPoll = 5 * time.Millisecond
	MaxPoll = 200 * time.Millisecond
)

// Jitter returns from d to 2d, so that processes which poll fall out of step.
func Jitter(d time.Duration) time.Duration { return d + rand.N(d) }

// Signal wakes the waiter on a channel of capacity one, now or when it next waits.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Broadcast wakes any number of waiters. The zero value is ready for use.
type Broadcast struct{ next atomic.Pointer[chan struct{}] }

// Next returns a channel that the next Notify closes. Call it before looking at
// the state that you will wait on, or a change in between is missed.
func (b *Broadcast) Next() <-chan struct{} {
	for {
		if next := b.next.Load(); next != nil {
			return *next
		}
		b.next.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// Notify wakes all who have called Next. If nobody has, it writes nothing, which is what makes it cheap on a busy path.
func (b *Broadcast) Notify() {
	if next := b.next.Load(); next != nil && b.next.CompareAndSwap(next, nil) {
		close(*next)
	}
}

// Latch is set once, and stays so. It makes a channel only for one who waits. The zero value is not set.
type Latch struct {
	isSet   atomic.Bool
	waiters Broadcast
}

// Set reports whether this call has set it.
func (l *Latch) Set() bool {
	defer l.waiters.Notify()
	return !l.isSet.Swap(true)
}

// IsSet never waits.
func (l *Latch) IsSet() bool { return l.isSet.Load() }

// Done returns a channel that is closed once the latch is set.
func (l *Latch) Done() <-chan struct{} {
	done := l.waiters.Next()
	if l.IsSet() {
		l.waiters.Notify()
	}
	return done
}
