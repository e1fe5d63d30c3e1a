package core

import (
	"context"
	"errors"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// Each move here takes messages that are out, and acks them once their copies
// are confirmed. After an error they are still the caller's. If the ack fails,
// that is no error: the copy is safe, and the original becomes a duplicate.

// draft copies a message with all that we know of it.
func (s *source) draft(h *held) *wire.Draft {
	d := wire.Redraft(h.msg)
	if s.isDeadLetters {
		return d
	}
	d.KeepExpiry(time.Now())
	if h.attempts > 0 {
		d.SetAttempts(h.attempts)
	}
	if h.admitted {
		d.Accept(s.queue)
	}
	return d
}

// ack removes a message that is out. The caller holds the mutex.
func (s *source) ack(h *held) error {
	t := h.tap
	t.checkIn(h)
	if t.dead {
		return errLockLost
	}
	if err := t.reader.Settle(h.tag, broker.Ack); err != nil {
		s.remember(h, h.attempts+1)
		s.lose(t, err)
		return errLockLost
	}
	if h.consumer == t.consumer {
		t.inFlight--
	}
	if h.key != "" && s.waiting > 0 {
		signal(s.wake)
	}
	if t.out == 0 && (s.waiting == 0 || t.kind != tapShared) {
		s.armForIdle(t)
	}
	return nil
}

func (s *source) discard(ctx context.Context, all ...*held) {
	s.mu.Lock()
	for _, h := range all {
		_ = s.ack(h)
	}
	s.mu.Unlock()
	s.dropNotes(ctx, all...)
}

func (s *source) deadLetter(ctx context.Context, dying ...doomed) error {
	drafts, all := make([]*wire.Draft, len(dying)), make([]*held, len(dying))
	for i, d := range dying {
		drafts[i], all[i] = s.draft(d.held), d.held
		drafts[i].Kill(wire.Death{Reason: d.reason, Description: d.description, Source: s.queue, At: time.Now()})
	}
	if err := s.bus.deadLetters.publish(ctx, s.ref, drafts); err != nil {
		return err
	}
	s.discard(ctx, all...)
	return nil
}

// requeue sends messages to the back of their queue, with their attempts and changes.
func (s *source) requeue(ctx context.Context, all ...*held) error {
	messages := make([]broker.Message, len(all))
	for i, h := range all {
		d := s.draft(h)
		if h.tap.kind == tapDeferred {
			d.Expiration = ""
		}
		messages[i] = d.ForQueue(h.tap.queue)
	}
	if err := s.bus.deliver(ctx, messages...); err != nil {
		return err
	}
	s.discard(ctx, all...)
	return nil
}

func deferredQueue(queue string) string { return helper(naming.RoleDeferred, "", queue) }

func (s *source) setAside(ctx context.Context, h *held) error {
	d := s.draft(h)
	d.Expiration = "" // As on the service bus, it expires only when it is asked for.
	queue := s.bus.keepingQueue(deferredQueue(s.queue))
	err := s.bus.storage.put(ctx, queue, "the deferred message", d.ForQueue(queue.Name))
	if err == nil {
		s.discard(ctx, h)
	}
	return err
}

// retryLater has a message come back to this queue alone after a delay.
func (s *source) retryLater(ctx context.Context, h *held, delay time.Duration) error {
	d, due := s.draft(h), time.Now().Add(delay)
	d.Postpone(due)
	err := s.bus.ladderTo(naming.RoleRetry, s.queue).climb(ctx, []delayed{{d, due}})
	if err == nil {
		s.discard(ctx, h)
	}
	return err
}

// cannotDelay reports whether the broker will not keep a delayed message, however often it is asked.
func cannotDelay(err error) bool {
	return isDenied(err) || errors.Is(err, policy.ErrRefused) || errors.Is(err, broker.ErrQueueLimit)
}
