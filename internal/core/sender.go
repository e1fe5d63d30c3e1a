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

// topicLease is how long a sender goes on taking its target for a topic without looking.
const topicLease = time.Minute

// Sender sends to one queue or topic.
type Sender struct {
	bus  *Bus
	name string
	// topic remembers that the target was seen to be a topic.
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
	defer b.relayAround(s.name, false)
	if e != nil && e.Settings.DuplicateWindow > 0 {
		window := e.Settings.DuplicateWindow
		return b.seenBy(s.name, window).sendOnce(ctx, messages, window, func(fresh []broker.Message) error {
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
	e := c.stored(mapping.QueueRef(s.name))
	if e == nil {
		e = c.stored(mapping.TopicRef(s.name))
	}
	if e != nil && e.unreadable != nil {
		return nil, e.unreadable
	}
	return e, s.bus.touch(ctx, e)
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
			later = append(later, delayed{wire.Reopen(&messages[i]), due})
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
	// A topic may drop a message, and a queue that forwards may lead to one.
	mayDrop := e != nil && (e.Kind == mapping.KindTopic || e.Settings.ForwardTo != "") || s.isKnownTopic()
	unrouted, err := b.publish(ctx, s.name, messages, !mayDrop)
	if err != nil || len(unrouted) == 0 {
		return err
	}
	seen := b.now()
	kind, err := b.kindOf(ctx, s.name)
	if err != nil && !isDenied(err) {
		return err
	}
	if kind == mapping.KindQueue {
		return notFound(mapping.QueueRef(s.name), "its exchange is there, but leads to no queue: restore it with Ensure")
	}
	s.topic.Store(&seen)
	return nil
}

func (s *Sender) isKnownTopic() bool {
	seen := s.topic.Load()
	return seen != nil && seen.generation == s.bus.local.generation.Load() && time.Since(seen.at) < topicLease
}
