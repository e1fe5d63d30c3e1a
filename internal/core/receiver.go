package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
)

// MaxReceive is the most messages that one call returns.
const MaxReceive = 5000

// Receiver receives from an entity, its dead-letter queue or one session.
type Receiver struct {
	source *source
	// deletes says that messages are acked as they are handed out.
	deletes   bool
	receiving atomic.Bool
	closing   sync.Once
	closed    chan struct{}

	peekTurn turn
	// peeked is the cursor: how many messages of each sequence number it has passed.
	peeked map[int64]int
}

// Received is a message for the user.
type Received struct {
	// Message is shared: copy what the user gets.
	Message *broker.Message
	// Token and LockedUntil are zero unless the message is locked.
	Token         Token
	LockedUntil   time.Time
	DeliveryCount uint32
	Deferred      bool
	// TimeToLive is the limit in force, or 0.
	TimeToLive time.Duration
}

var errReceiverClosed = Errorf(CodeClosed, "the receiver is closed: make a new one")

// NewReceiver checks the names and does no I/O.
func (b *Bus) NewReceiver(ref mapping.Ref, deadLetters, deletes bool) (*Receiver, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	s, err := b.attach(ref, deadLetters)
	if err != nil {
		return nil, err
	}
	return newReceiver(s, deletes), nil
}

func newReceiver(s *source, deletes bool) *Receiver {
	return &Receiver{source: s, deletes: deletes, closed: make(chan struct{}), peekTurn: newTurn(), peeked: map[int64]int{}}
}

// Deletes reports whether the receiver is in receive-and-delete mode.
func (r *Receiver) Deletes() bool { return r.deletes }

func (r *Receiver) check(ctx context.Context) error {
	select {
	case <-r.closed:
		return errReceiverClosed
	default:
	}
	if err := r.source.check(); err != nil {
		return err
	}
	return r.source.bus.Check(ctx)
}

func (r *Receiver) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	s := r.source
	return s.bus.withCaseHint(ctx, s.queue, s.bus.explain(s, err))
}

func checkCount(n int) error {
	if n < 1 || n > MaxReceive {
		return fmt.Errorf("%d messages were asked for: ask for 1 to %d", n, MaxReceive)
	}
	return nil
}

// Receive waits for a message, then gathers up to n for at most gather. It
// returns messages or an error, never both.
func (r *Receiver) Receive(ctx context.Context, n int, gather time.Duration) ([]Received, error) {
	if err := checkCount(n); err != nil {
		return nil, err
	}
	if !r.receiving.CompareAndSwap(false, true) {
		return nil, errors.New("this receiver is already receiving: give each goroutine a receiver of its own")
	}
	defer r.receiving.Store(false)
	s := r.source
	s.enter()
	defer s.leave()
	for {
		got, err := r.gather(ctx, n, gather)
		if received := s.handOut(ctx, got, r.deletes); len(received) > 0 {
			return received, nil
		}
		if err != nil {
			return nil, r.explain(ctx, err)
		}
	}
}

func (r *Receiver) gather(ctx context.Context, n int, gather time.Duration) (got []*held, err error) {
	s := r.source
	var enough *time.Timer
	for {
		if err := r.check(ctx); err != nil {
			return got, err
		}
		e, err := s.freshEntity(ctx, true)
		if err != nil {
			return got, err
		}
		if err := s.checkReceivable(e); err != nil {
			return got, err
		}
		picked := s.pick(n - len(got))
		if len(picked) > 0 {
			if picked, err = s.screen(ctx, e, picked); got == nil {
				got = picked
			} else {
				got = append(got, picked...)
			}
			if err != nil || len(got) == n {
				return got, err
			}
			continue
		}
		if len(got) > 0 && enough == nil {
			if gather <= 0 {
				return got, nil
			}
			enough = time.NewTimer(gather)
			defer enough.Stop() // Once, by the check above.
		}
		if err := s.feed(ctx, e, n-len(got)); err != nil {
			return got, err
		}
		if !r.wait(ctx, enough) {
			return got, nil
		}
	}
}

// wait reports false if it is enough that has fired. All else is a cause to look again.
func (r *Receiver) wait(ctx context.Context, enough *time.Timer) bool {
	s := r.source
	var gathered, touchDue <-chan time.Time
	if enough != nil {
		gathered = enough.C
	}
	if interval := s.bus.touchEvery(s.ref); interval > 0 {
		touchDue = time.After(interval)
	}
	select {
	case <-gathered:
		return false
	case <-s.wake:
	case <-touchDue:
	case <-ctx.Done():
	case <-r.closed:
	case <-s.ended:
	}
	return true
}

func (s *source) checkReceivable(e *entity) error {
	switch {
	case s.isDeadLetters || s.session != nil:
		return nil
	case e.Settings.RequiresSession:
		return errors.New("it requires sessions: use AcceptNextSession or AcceptSession")
	case e.Settings.ForwardTo != "":
		return fmt.Errorf("it forwards its messages: receive from %q", e.Settings.ForwardTo)
	default:
		return nil
	}
}

// Close ends the receiver's calls and gives back what was prefetched for it. Its locks stay.
func (r *Receiver) Close(ctx context.Context) error {
	s, b := r.source, r.source.bus
	var isLast bool
	r.closing.Do(func() {
		close(r.closed)
		b.mu.Lock()
		defer b.mu.Unlock()
		s.receivers--
		isLast = s.receivers == 0
	})
	if !isLast || b.open.Err() != nil {
		return nil
	}
	// The work goes on if ctx ends, so that is no failure to close.
	_ = b.finish(ctx, func(ctx context.Context) error {
		s.letGo(ctx, func(*tap) bool { return true })
		return nil
	})
	return nil
}
