package core

import (
	"context"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// A note keeps a message's attempts beside it, where republishing will not do.
// It is a queue with one message, the headers, and lasts until the message is settled.
//
// A message that kills its process comes back marked "redelivered", and so does
// one that was peeked at or prefetched. To tell them apart, the attempt is
// written down before such a suspect is handed out. A killer returns at the head
// of the queue, so it is enough to do that for a few.
//
// Notes also carry the attempts of ordered messages, which must not move, to their next owner.
//
// They are best effort: without one, a delivery count is too low, and nothing is lost.

const (
	suspectBurst      = 16
	suspectsPerSecond = 1
	noteLife          = 24 * time.Hour
	// trialPoll is how often an accused message asks for its turn.
	trialPoll = 50 * time.Millisecond
	// maxReturns stands in for notes, on a quorum queue, if the user may not declare them.
	maxReturns = 1000
)

func (s *source) noteQueue(h *held) string {
	return helper(naming.RoleAttempts, strconv.FormatInt(wire.Sequence(h.msg), 36), s.queue)
}

func (s *source) declareNote(ctx context.Context, h *held) (stats broker.QueueStats, err error) {
	conn, err := s.bus.control.get(ctx)
	if err == nil {
		stats, err = conn.DeclareQueue(ctx, routing.Queue{Name: s.noteQueue(h), Arguments: routing.Table{
			"x-queue-type": "classic", "x-max-length": int64(1), "x-overflow": "drop-head", "x-expires": noteLife.Milliseconds(),
		}})
	}
	if broker.Is(err, broker.CodePrecondition) { // The first release did not state the overflow.
		stats, err = conn.StatQueue(ctx, s.noteQueue(h))
	}
	h.noted = err == nil
	return stats, err
}

// readNote brings a suspect up to date with its note, and leaves it with one.
func (s *source) readNote(ctx context.Context, h *held) {
	h.suspect = false
	if h.tap.kind == tapDeferred || s.suspects.Tokens() < 1 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	stats, err := s.declareNote(ctx, h)
	if isDenied(err) && h.returns >= maxReturns {
		h.attempts = 1<<31 - 1
	}
	if stats.Ready == 0 {
		s.suspects.Allow() // Only a false alarm counts against the budget.
		return
	}
	c, err := s.bus.openCursor(ctx, s.noteQueue(h))
	if err != nil {
		return
	}
	defer c.close(ctx)
	if notes, _ := c.take(ctx, 1); len(notes) == 1 {
		c.keepAll(ctx, notes)
		if wire.EarlierDeaths(notes[0].Message) != wire.EarlierDeaths(h.msg) {
			return // It was left behind before the message died and was redriven.
		}
		h.accused = h.tap.kind == tapShared
		noted := *h.msg
		noted.Headers, noted.Sequence = notes[0].Headers, notes[0].Sequence
		h.msg, h.edited, h.attempts = &noted, true, max(h.attempts, wire.Attempts(&noted))
	}
}

// tryAlone reports whether an accused message may go out: only one does at a
// time, or a killer would take all that are handled beside it to the DLQ.
func (s *source) tryAlone(h *held) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.tap.onTrial == nil {
		h.tap.onTrial = h
	}
	return h.tap.onTrial == h
}

// writeNote reports whether the broker now has h's headers, with so many attempts.
func (s *source) writeNote(ctx context.Context, h *held, attempts uint32) bool {
	if s.bus.publishing.blocked() != "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	if !h.noted {
		if _, err := s.declareNote(ctx, h); err != nil {
			return false
		}
	}
	d := s.draft(h)
	d.SetAttempts(attempts)
	note := d.ForQueue(s.noteQueue(h))
	note.Body, note.Expiration = nil, ""
	return s.bus.deliver(ctx, note) == nil
}

// dropNotes deletes the notes of messages that have been acked. One that is missed expires.
func (s *source) dropNotes(ctx context.Context, settled ...*held) {
	for _, h := range settled {
		if !h.noted {
			continue
		}
		if conn := s.bus.control.current(); conn != nil {
			_ = s.bus.finish(ctx, func(ctx context.Context) error { return conn.DeleteQueue(ctx, s.noteQueue(h)) })
		}
	}
}
