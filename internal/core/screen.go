package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

const (
	// asideTimeout bounds a move that nobody asked for, since other messages wait behind it.
	asideTimeout = 2 * time.Second
	// postponement is how long a message waits after such a move has failed.
	postponement = time.Second
)

// doomed is a message that is to be dead-lettered.
type doomed struct {
	*held
	reason, description string
}

// screen returns those of the picked messages that the user is to get, and disposes of the others.
func (s *source) screen(ctx context.Context, e *entity, picked []*held) (passed []*held, err error) {
	if s.isDeadLetters {
		return slices.DeleteFunc(picked, func(h *held) bool {
			isStray := s.bus.isStray(ctx, h.msg, h.marks)
			if isStray {
				s.discard(ctx, h)
			}
			return isStray
		}), nil
	}
	var dying []doomed
	passed = picked[:0]
	for i, h := range picked {
		pass, death, failure := s.judge(ctx, e, h)
		if failure != nil {
			s.putAllBack(picked[i:], 0)
			err = failure
			break
		}
		if pass {
			passed = append(passed, h)
		} else if death.held != nil {
			dying = append(dying, death)
		}
	}
	if len(dying) > 0 {
		all := make([]*held, len(dying))
		for i, d := range dying {
			all[i] = d.held
		}
		err = errors.Join(err, s.aside(ctx, all, func(ctx context.Context) error { return s.deadLetter(ctx, dying...) }))
	}
	return passed, err
}

// judge lets a message pass, dooms it, or disposes of it. After an error it is still the caller's.
func (s *source) judge(ctx context.Context, e *entity, h *held) (pass bool, death doomed, err error) {
	if len(h.msg.Headers) > 0 {
		if early := time.Until(wire.Due(h.msg)); early > 0 && h.tap.kind != tapDeferred {
			s.delayAgain(ctx, h, early)
			return false, doomed{}, nil
		}
	}
	if !h.admitted && needsAdmission(e, h.msg) {
		copies, ruleFailure, err := s.bus.admit(ctx, s.ref, h.msg, h.marks)
		switch {
		case err != nil:
			return false, doomed{}, err
		case ruleFailure != nil:
			return false, doomed{h, wire.ReasonRuleFailed, ruleFailure.Error()}, nil
		case len(copies) == 0:
			s.discard(ctx, h)
			return false, doomed{}, nil
		case len(copies) > 1:
			return false, doomed{}, s.split(ctx, h, copies)
		}
		h.msg, h.attempts = copies[0], h.attempts-wire.Attempts(h.msg)+wire.Attempts(copies[0])
	}
	h.admitted = true

	if (len(h.msg.Headers) > 0 || e.Settings.TimeToLive > 0) && hasExpired(e, h.msg) {
		if e.Settings.DropExpired {
			s.discard(ctx, h)
			return false, doomed{}, nil
		}
		return false, doomed{h, wire.ReasonExpired, wire.ExpiredDescription}, nil
	}
	if h.suspect {
		s.readNote(ctx, h)
	}
	if e.isExhausted(h.attempts) {
		return false, exhausted(h, ""), nil
	}
	if h.accused && !s.tryAlone(h) {
		s.putAllBack([]*held{h}, trialPoll)
		return false, doomed{}, nil
	}
	if h.noted {
		s.writeNote(ctx, h, h.attempts+1)
	}
	return true, doomed{}, nil
}

// delayAgain is for a message that has left its ladder early, as it does if a
// policy shortens the rungs or one of them is missing. If no ladder will take it, it waits here.
func (s *source) delayAgain(ctx context.Context, h *held, left time.Duration) {
	if left > postponement && left <= MaxDelay && h.tap.kind == tapShared && s.bus.publishing.blocked() == "" {
		ctx, cancel := context.WithTimeout(ctx, asideTimeout)
		defer cancel()
		s.bus.ladderTo(naming.RoleRetry, s.queue).builder.suspect()
		if s.retryLater(ctx, h, left) == nil {
			return
		}
	}
	s.putAllBack([]*held{h}, time.Until(wire.Due(h.msg)))
}

func exhausted(h *held, lastError string) doomed {
	description := fmt.Sprintf("The message was delivered %d times and never completed.", h.attempts)
	if lastError != "" {
		description += " Last error: " + lastError
	}
	return doomed{h, wire.ReasonMaxDeliveryCount, description}
}

// split replaces a message by the copies that its rules' actions made of it.
func (s *source) split(ctx context.Context, h *held, copies []*broker.Message) error {
	messages := make([]broker.Message, len(copies))
	for i, m := range copies {
		messages[i] = redraftLive(m).ForQueue(h.tap.queue)
	}
	if err := s.bus.deliver(ctx, messages...); err != nil {
		return err
	}
	s.discard(ctx, h)
	return nil
}

// aside runs a move of messages. If the broker cannot take them now, as during
// an alarm, they wait and the receiver goes on. Only a refusal is an error.
func (s *source) aside(ctx context.Context, all []*held, move func(context.Context) error) error {
	err := errors.New("publishing is blocked")
	if s.bus.publishing.blocked() == "" {
		moveCtx, cancel := context.WithTimeout(ctx, asideTimeout)
		defer cancel()
		if err = move(moveCtx); err == nil {
			return nil
		}
	}
	s.putAllBack(all, postponement)
	if isDenied(err) || isMissing(err) || errors.Is(err, policy.ErrRefused) {
		return err
	}
	s.bus.log.Warn("a move is postponed", "entity", s.String(), "messages", len(all), "error", err)
	return nil
}

func (s *source) putAllBack(all []*held, delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range all {
		h.notBefore = time.Now().Add(delay)
		s.putBack(h)
	}
}
