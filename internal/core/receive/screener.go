package receive

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// postponement is how long a message waits after it could not be moved.
	postponement = time.Second
	// isolationPoll is how often a message with a confirmed crash asks whether it may go out.
	isolationPoll = 50 * time.Millisecond
)

// screener keeps from the user what is early, cancelled, selected by no rule, expired or out of attempts.
type screener struct{ mover }

// screen returns those of the picked messages that the user is to get, and disposes of the others.
func (s screener) screen(ctx context.Context, e *catalog.Entry, picked []*unackedMessage) (passed []*unackedMessage, err error) {
	if s.origin.isDeadLetters {
		return s.dropStrays(ctx, picked), nil
	}
	if session := s.origin.session; session != nil {
		if err := session.Confirm(ctx); err != nil {
			s.inventory.putBack(0, picked...)
			return nil, err
		}
	}
	var dying []pendingDeadLetter
	passed = picked[:0]
	for i, m := range picked {
		passes, death, failure := s.judge(ctx, e, m)
		if failure != nil {
			s.inventory.putBack(0, picked[i:]...)
			err = failure
			break
		}
		if passes {
			passed = append(passed, m)
		} else if death.message != nil {
			dying = append(dying, death)
		}
	}
	if len(dying) > 0 {
		err = errors.Join(err, s.deadLetterOrPostpone(ctx, dying))
	}
	return passed, err
}

func (s screener) dropStrays(ctx context.Context, picked []*unackedMessage) []*unackedMessage {
	return slices.DeleteFunc(picked, func(m *unackedMessage) bool {
		isStray := s.origin.Gate.IsStray(ctx, m.msg, m.arrival)
		if isStray {
			s.discard(ctx, m)
		}
		return isStray
	})
}

// judge lets a message pass, says why it is to be dead-lettered, or disposes of it. After an error it is still the caller's.
func (s screener) judge(ctx context.Context, e *catalog.Entry, m *unackedMessage) (passes bool, death pendingDeadLetter, err error) {
	if len(m.msg.Headers) > 0 {
		if early := time.Until(wire.Due(m.msg)); early > 0 && m.channel.kind != deferredChannel {
			s.delayAgain(ctx, m, early)
			return false, death, nil
		}
	}
	if !m.admitted && admission.IsNeeded(e, m.msg) {
		verdict, err := s.origin.Gate.Admit(ctx, s.origin.ref, m.msg, m.arrival)
		switch {
		case err != nil:
			return false, death, err
		case verdict.RuleFailure != nil:
			return false, pendingDeadLetter{m, wire.ReasonRuleFailed, verdict.RuleFailure.Error()}, nil
		case len(verdict.Copies) == 0:
			s.discard(ctx, m)
			return false, death, nil
		case len(verdict.Copies) > 1:
			return false, death, s.split(ctx, m, verdict.Copies)
		}
		m.msg, m.attempts = verdict.Copies[0], attemptsAs(verdict.Copies[0], m.msg, m.attempts)
	}
	m.admitted = true

	if (len(m.msg.Headers) > 0 || e.Settings.TimeToLive > 0) && admission.HasExpired(e, m.msg, time.Now()) {
		if e.Settings.DropExpired {
			s.discard(ctx, m)
			return false, death, nil
		}
		return false, pendingDeadLetter{m, wire.ReasonExpired, wire.ExpiredDescription}, nil
	}
	if m.maybeCrashed {
		s.records.read(ctx, m)
	}
	if e.IsExhausted(m.attempts) {
		return false, exhausted(m, ""), nil
	}
	if m.crashConfirmed && !s.inventory.isolate(m) {
		s.inventory.putBack(isolationPoll, m)
		return false, death, nil
	}
	if m.hasRecord {
		s.records.write(ctx, m, m.attempts+1) // Count the attempt beforehand, since a crash leaves no time afterwards.
	}
	return true, death, nil
}

// delayAgain is for a message that has left its delay queues early, as it does if a
// policy shortens their TTL or one of them is missing. If they will not take it again, it waits here.
func (s screener) delayAgain(ctx context.Context, m *unackedMessage, left time.Duration) {
	o := s.origin
	if left > postponement && left <= delay.Max && m.channel.kind == sharedChannel && !o.Transport.Publisher.IsBlocked() {
		ctx, cancel := context.WithTimeout(ctx, sideWorkTimeout)
		defer cancel()
		o.Delays.Retries(o.queue).CameEarly()
		if s.retryLater(ctx, m, left) == nil {
			return
		}
	}
	s.inventory.putBack(time.Until(wire.Due(m.msg)), m)
}

// deadLetterOrPostpone has the messages wait, and the receiver go on, if the broker
// cannot take them now, as during an alarm. Only a refusal is an error.
func (s screener) deadLetterOrPostpone(ctx context.Context, dying []pendingDeadLetter) error {
	tr := s.origin.Transport
	err := errors.New("publishing is blocked")
	if !tr.Publisher.IsBlocked() {
		ctx, cancel := context.WithTimeout(ctx, sideWorkTimeout)
		defer cancel()
		if err = s.deadLetter(ctx, dying...); err == nil {
			return nil
		}
	}
	for _, d := range dying {
		s.inventory.putBack(postponement, d.message)
	}
	if buserr.IsDenied(err) || buserr.IsMissing(err) || errors.Is(err, policy.ErrRefused) {
		return err
	}
	tr.Log.Warn("a move is postponed", "entity", s.origin.String(), "messages", len(dying), "error", err)
	return nil
}
