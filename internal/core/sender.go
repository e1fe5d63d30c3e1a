package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// Sender sends to one queue or topic.
type Sender struct {
	bus  *Bus
	name string
	// topic remembers, for a senderLease, that the target was seen to be a topic or to forward to one.
	topic atomic.Pointer[moment]
}

// NewSender checks the name and does no I/O.
func (b *Bus) NewSender(queueOrTopic string) (*Sender, error) {
	if err := b.Check(context.Background()); err != nil {
		return nil, err
	}
	if err := naming.CheckTopic(queueOrTopic); err != nil {
		return nil, err
	}
	return &Sender{bus: b, name: queueOrTopic}, nil
}

func (s *Sender) String() string { return fmt.Sprintf("queue or topic %q", s.name) }

// Send stamps each message with its sequence number, and returns once the
// broker has confirmed them all. After an error, some may have arrived.
func (s *Sender) Send(ctx context.Context, messages []broker.Message) error {
	if err := s.bus.Check(ctx); err != nil {
		return err
	}
	if err := s.send(ctx, messages); err != nil {
		return s.bus.withCaseHint(ctx, s.name, s.bus.explain(s, err))
	}
	return nil
}

func (s *Sender) send(ctx context.Context, messages []broker.Message) error {
	b := s.bus
	e, err := s.settings(ctx)
	if err != nil {
		return err
	}
	if e != nil {
		if err := prepare(e, messages); err != nil {
			return err
		}
	}
	b.local.sequencer.Stamp(messages)
	return s.sendStamped(ctx, e, messages)
}

func (s *Sender) sendStamped(ctx context.Context, e *entity, messages []broker.Message) error {
	b := s.bus
	defer b.relayAround(s.name, false)
	if e != nil && e.Settings.DuplicateWindow > 0 {
		return b.seenBy(s.name, e.Settings.DuplicateWindow).sendOnce(ctx, e, messages, func(fresh []broker.Message) error {
			return s.route(ctx, e, fresh)
		})
	}
	return s.route(ctx, e, messages)
}

// settings returns the target's record, or nil if it has none.
func (s *Sender) settings(ctx context.Context) (*entity, error) {
	c := s.bus.catalog
	if err := c.refresh(ctx, senderLease); err != nil {
		return nil, err
	}
	c.sweepIfDue()
	e := c.stored(mapping.QueueRef(s.name))
	if e == nil {
		e = c.stored(mapping.TopicRef(s.name))
	}
	if e != nil && e.unreadable != nil {
		return nil, e.unreadable
	}
	return e, s.bus.touch(ctx, e, true)
}

// prepare holds messages to an entity's settings.
func prepare(e *entity, messages []broker.Message) error {
	if err := e.checkStatus(mapping.SendDisabled); err != nil {
		return err
	}
	for i := range messages {
		m := &messages[i]
		if limit := e.Settings.MaxMessageSize; limit > 0 && wire.Size(m) > limit {
			return wire.ErrTooLarge
		}
		if _, ok := wire.Text(m, filter.SessionID); !ok && e.Settings.RequiresSession {
			return errors.New("it requires sessions: set SessionID on the message")
		}
		if limit, own := e.Settings.TimeToLive, wire.TimeToLive(m); limit > 0 && (own == 0 || own > limit) {
			d := wire.Reopen(m)
			d.SetTimeToLive(limit)
			*m = d.Message
		}
	}
	return nil
}

// route sends the messages that are due at once, and the others up the ladder.
func (s *Sender) route(ctx context.Context, e *entity, messages []broker.Message) error {
	var later []delayed
	for i := range messages {
		if due := wire.Scheduled(&messages[i]); !due.IsZero() && time.Until(due) > 0 {
			d := wire.Reopen(&messages[i])
			d.ScheduleOn(s.name)
			later = append(later, delayed{d, due})
		}
	}
	if len(later) == 0 {
		return s.publish(ctx, e, messages)
	}
	if err := s.bus.ladderTo(naming.RoleSchedule, s.name).climb(ctx, later); err != nil {
		return err
	}
	scheduled := map[int64]bool{}
	for _, d := range later {
		scheduled[d.draft.Sequence] = true
	}
	return s.publish(ctx, e, slices.DeleteFunc(slices.Clone(messages), func(m broker.Message) bool { return scheduled[m.Sequence] }))
}

func (s *Sender) publish(ctx context.Context, e *entity, messages []broker.Message) error {
	b := s.bus
	if e != nil && e.Settings.CaptureUnrouted {
		return b.publishCapturing(ctx, s.name, messages)
	}
	// A topic may drop a message. So may a queue that forwards to one.
	mayDrop := e != nil && e.Kind == mapping.KindTopic || s.isKnownTopic()
	unrouted, err := b.publish(ctx, s.name, messages, !mayDrop)
	if err != nil || len(unrouted) == 0 {
		return b.policies.blame(ctx, s.name, err)
	}
	seen, end := b.now(), s.name
	for ; e != nil && e.Kind == mapping.KindQueue && e.Settings.ForwardTo != ""; e = b.catalog.stored(mapping.QueueRef(end)) {
		end = e.Settings.ForwardTo // Ensure refuses circles.
	}
	if kind, err := b.kindOfTarget(ctx, end); err != nil {
		return fmt.Errorf("the message reached no queue, which is right only for a topic, and it could not be seen whether this is one: %w", err)
	} else if kind != mapping.KindTopic {
		return notFound(mapping.QueueRef(end), "its exchange leads to no queue: restore it with Ensure")
	}
	// A sender that cannot read the settings does not know whether the topic captures.
	if b.catalog.checkReadable() != nil {
		if captures, err := b.queueExists(ctx, DeadQueue(mapping.TopicRef(s.name))); err != nil {
			return fmt.Errorf("no subscription took the message, and it could not be seen whether the topic captures those: %w", errors.Join(b.catalog.checkReadable(), err))
		} else if captures {
			return b.capture(ctx, s.name, unrouted)
		}
	}
	s.topic.Store(&seen)
	return nil
}

func (s *Sender) isKnownTopic() bool {
	seen := s.topic.Load()
	return seen != nil && seen.generation == s.bus.local.generation.Load() && time.Since(seen.at) < senderLease
}
