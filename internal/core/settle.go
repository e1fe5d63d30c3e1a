package core

import (
	"context"
	"errors"
	"time"

	"github.com/relbus/relbus/internal/wire"
)

var (
	errNotLocked = errors.New("only a message that was received in peek-lock mode can be settled or renewed")
	errIsDead    = errors.New("the message is dead-lettered already: complete or abandon it")
)

// find returns the source of a lock.
func (r *Receiver) find(ctx context.Context, token Token) (*source, uint64, error) {
	if token == (Token{}) {
		return nil, 0, errNotLocked
	}
	if err := r.source.bus.Check(ctx); err != nil {
		return nil, 0, err
	}
	s, number := r.source.holderOf(token)
	if s == nil {
		return nil, 0, errLockLost
	}
	return s, number, nil
}

// locked returns the message under a lock that still holds, or nil. The caller holds the mutex.
func (s *source) locked(number uint64, now time.Time) *held {
	h := s.locks[number]
	if h == nil || s.session == nil && !now.Before(h.lockedUntil) || s.session != nil && !now.Before(s.session.lockedUntil) {
		return nil
	}
	return h
}

// settle takes a message out of its lock, with changed properties, for do to
// dispose of. If that fails, the message is locked as it was.
func (r *Receiver) settle(ctx context.Context, token Token, properties map[string]any, do func(*source, *held) error) error {
	s, number, err := r.find(ctx, token)
	if err != nil {
		return err
	}
	s.mu.Lock()
	h := s.locked(number, time.Now())
	if h == nil || !s.pull(h.tap) {
		s.mu.Unlock()
		return errLockLost
	}
	delete(s.locks, number)
	s.mu.Unlock()

	msg, attempts, edited := h.msg, h.attempts, h.edited
	if len(properties) > 0 {
		d := wire.Redraft(h.msg)
		err = d.SetProperties(properties)
		h.msg, h.edited = &d.Message, true
	}
	if err == nil {
		if err = do(s, h); err == nil {
			return nil
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	h.msg, h.attempts, h.edited = msg, attempts, edited
	if !s.pull(h.tap) {
		s.remember(h, h.attempts+1)
		return errLockLost
	}
	s.locks[number] = h
	s.arm(h.lockedUntil)
	return s.bus.explain(s, err)
}

// Abandon ends a lock with a failed delivery.
func (r *Receiver) Abandon(ctx context.Context, token Token, properties map[string]any) error {
	return r.settle(ctx, token, properties, func(s *source, h *held) error {
		return s.fail(ctx, h, failure{mustStore: len(properties) > 0})
	})
}

// Retry is Abandon with a delay, and a cause for the description of a dead letter.
func (r *Receiver) Retry(ctx context.Context, token Token, delay time.Duration, cause string) error {
	return r.settle(ctx, token, nil, func(s *source, h *held) error {
		return s.fail(ctx, h, failure{delay: min(delay, MaxDelay-time.Second), cause: cause})
	})
}

// Release ends the lock of a message that the user's code never got, so it counts no delivery.
func (r *Receiver) Release(ctx context.Context, token Token) error {
	return r.settle(ctx, token, nil, func(s *source, h *held) error {
		s.putAllBack([]*held{h}, 0)
		return nil
	})
}

// DeadLetter moves a locked message to the dead-letter queue.
func (r *Receiver) DeadLetter(ctx context.Context, token Token, reason, description string, properties map[string]any) error {
	return r.settle(ctx, token, properties, func(s *source, h *held) error {
		if s.isDeadLetters {
			return errIsDead
		}
		h.attempts++
		return s.deadLetter(ctx, doomed{h, reason, description})
	})
}

// Defer sets a locked message aside until it is asked for by its sequence number.
func (r *Receiver) Defer(ctx context.Context, token Token, properties map[string]any) error {
	return r.settle(ctx, token, properties, func(s *source, h *held) error {
		// The next delivery counts one higher, but deferring never dead-letters.
		if !s.entity().isExhausted(h.attempts + 1) {
			h.attempts++
		}
		return s.setAside(ctx, h)
	})
}

// Renew extends a lock, and returns its new end.
func (r *Receiver) Renew(ctx context.Context, token Token) (time.Time, error) {
	s, number, err := r.find(ctx, token)
	if err != nil {
		return time.Time{}, err
	}
	if s.session != nil {
		return s.session.Renew(ctx)
	}
	e := s.entity()
	if err := s.bus.touch(ctx, e, true); err != nil {
		return time.Time{}, s.bus.explain(s, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	h := s.locked(number, now)
	if h == nil || !s.pull(h.tap) {
		return time.Time{}, errLockLost
	}
	h.lockedUntil = now.Add(e.lockDuration())
	s.arm(h.lockedUntil)
	return h.lockedUntil, nil
}

// failure describes a delivery that did not complete.
type failure struct {
	delay time.Duration
	cause string
	// mustStore says that the message has changes that a crash must not undo.
	mustStore bool
}

// fail counts a failed delivery. As a rule the message stays here, unacked, and
// is offered again at once, as on the service bus. The count reaches the broker
// if no receiver takes it soon: see letGo.
func (s *source) fail(ctx context.Context, h *held, f failure) error {
	h.attempts++
	switch kind := h.tap.kind; {
	case !s.isDeadLetters && s.entity().isExhausted(h.attempts):
		return s.deadLetter(ctx, exhausted(h, f.cause))
	case kind == tapDeferred, f.mustStore && !kind.isOrdered():
		return s.requeue(ctx, h)
	case f.mustStore:
		if !s.writeNote(ctx, h, h.attempts) {
			return errors.New("the changed properties could not be stored: try again, or abandon without them")
		}
	case f.delay > 0 && kind == tapShared && !s.isDeadLetters && s.bus.publishing.blocked() == "":
		if err := s.retryLater(ctx, h, f.delay); !cannotDelay(err) {
			return err
		}
	}
	s.putAllBack([]*held{h}, f.delay)
	return nil
}
