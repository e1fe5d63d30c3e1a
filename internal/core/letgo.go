package core

import (
	"context"
	"slices"
	"time"
)

// letGo gives the broker back the ready messages of the taps that are due, and closes those that then hold nothing.
func (s *source) letGo(ctx context.Context, isDue func(*tap) bool) {
	if s.io.take(ctx) != nil {
		return
	}
	defer s.io.release()
	s.letGoInTurn(ctx, isDue)
	s.retireIfUnused()
}

func (s *source) letGoInTurn(ctx context.Context, isDue func(*tap) bool) {
	s.mu.Lock()
	due := slices.DeleteFunc(slices.Clone(s.taps), func(t *tap) bool { return !s.pull(t) || !isDue(t) })
	s.mu.Unlock()
	for _, t := range due {
		if t.kind == tapPartition {
			s.leavePartition(ctx, t)
		} else if err := s.emptyTap(ctx, t); err != nil {
			s.mu.Lock()
			s.lose(t, err)
			s.mu.Unlock()
		}
	}
	if len(due) > 0 {
		signal(s.wake) // A waiting receiver needs a new consumer.
	}
}

func (s *source) emptyTap(ctx context.Context, t *tap) error {
	if err := s.stopConsumer(ctx, t); err != nil {
		return err
	}
	s.mu.Lock()
	var leaving []*held
	now, isEnding := time.Now(), s.endCause != nil
	t.ready = slices.DeleteFunc(t.ready, func(h *held) bool {
		if h.notBefore.After(now) && !isEnding {
			return false
		}
		leaving = append(leaving, h)
		return true
	})
	t.out += len(leaving)
	t.paused = true
	// A quorum queue may itself have returned the deliveries that the cancel overtook, so look in any case.
	c := &cursor{bus: s.bus, queue: t.queue, reader: t.reader, wake: s.wake, inReturns: true, isPrefetch: true}
	s.mu.Unlock()

	leaving = s.storeChanges(ctx, t, leaving)
	for _, h := range leaving {
		c.keepReturned(ctx, h.tag, h.msg, h.returns)
	}
	err := c.giveBack(ctx)

	s.mu.Lock()
	if c.lastFresh != (messageLife{}) {
		s.returned[c.lastFresh] = 0
	}
	for _, h := range leaving {
		t.checkIn(h)
		s.remember(h, h.attempts)
	}
	t.paused = false
	isEmpty := err == nil && !t.dead && (isEnding || t.out == 0 && len(t.ready) == 0 && t.kind != tapSession)
	if isEmpty {
		s.detach(t)
		t.flushedAtClose = true
	}
	s.mu.Unlock()
	if isEmpty {
		t.reader.Close(ctx)
	}
	return err
}

// storeChanges tells the broker the attempts of the messages that are leaving,
// if it can. It returns those that are still to be given back.
func (s *source) storeChanges(ctx context.Context, t *tap, leaving []*held) []*held {
	var changed []*held
	for _, h := range leaving {
		if h.hasChanged() && !s.isDeadLetters {
			changed = append(changed, h)
		}
	}
	if len(changed) == 0 || s.bus.publishing.blocked() != "" {
		return leaving
	}
	if t.kind.isOrdered() {
		_ = inParallel(ctx, changed, func(ctx context.Context, h *held) error {
			s.writeNote(ctx, h, h.attempts)
			return nil
		})
		return leaving
	}
	unchanged := slices.DeleteFunc(slices.Clone(leaving), (*held).hasChanged)
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	if err := s.requeue(ctx, changed...); err != nil {
		s.bus.log.Warn("delivery counts were not stored", "entity", s.String(), "error", err)
		return leaving
	}
	return unchanged
}

// leavePartition closes a partition's channel, which hands the queue and its
// messages to the next receiver in one step. It must not while a message is out.
func (s *source) leavePartition(ctx context.Context, t *tap) {
	s.mu.Lock()
	now := time.Now()
	isBusy := t.out > 0 || slices.ContainsFunc(t.ready, func(h *held) bool { return h.notBefore.After(now) })
	if t.dead || isBusy && s.endCause == nil {
		s.mu.Unlock()
		return
	}
	leaving := t.ready
	s.detach(t)
	t.flushedAtClose = true
	s.mu.Unlock()

	s.storeChanges(ctx, t, leaving)
	t.reader.HandOver(ctx)
}

// end gives back all that the source holds, and makes its calls fail with cause.
// With failed, the locked messages count a failed delivery.
func (s *source) end(ctx context.Context, cause error, failed bool) {
	s.mu.Lock()
	if s.endCause == nil {
		s.endCause = cause
		close(s.ended)
		if s.timer != nil {
			s.timer.Stop()
		}
	}
	for number, h := range s.locks {
		if failed {
			h.attempts++
		}
		delete(s.locks, number)
		s.putBack(h)
	}
	s.mu.Unlock()
	s.letGo(ctx, func(*tap) bool { return true })
}
