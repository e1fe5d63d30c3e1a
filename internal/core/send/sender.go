package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Sender sends to one queue or topic. It is safe for concurrent use.
type Sender struct {
	service *Service
	tr      *transport.Transport
	target  target
	// confirmed is when a recent send began that the broker has confirmed.
	confirmed atomic.Pointer[transport.Moment]
}

// checkedFor is how long a confirmed send shows that the target exists.
const checkedFor = time.Second

// Copy is a message from wire.Encode that may stand for one that was received elsewhere.
type Copy struct {
	broker.Message
	// Foreign says that another client than relbus published the original.
	Foreign bool
}

func (s *Sender) String() string { return fmt.Sprintf("queue or topic %q", s.target.name) }

// Send stamps each message with its sequence number, and returns once the
// broker has confirmed them all. After an error, some may have arrived.
func (s *Sender) Send(ctx context.Context, messages []broker.Message) error {
	if err := s.tr.Tasks.Check(ctx); err != nil {
		return err
	}
	began := s.tr.Process.Now()
	e, err := s.prepare(ctx, messages)
	if err == nil {
		s.tr.Process.Sequencer.Stamp(messages)
		err = s.sendStamped(ctx, e, messages)
	}
	if err != nil {
		return s.tr.WithCaseHint(ctx, s.target.name, s.tr.Explain(s, err))
	}
	if !s.hasSentWithin(checkedFor / 2) {
		s.confirmed.Store(new(began))
	}
	return nil
}

// Check fails as a send would if the broker or the target is not there for one. It returns the target's limit for a message, or 0.
func (s *Sender) Check(ctx context.Context) (maxMessageSize int, err error) {
	e, err := s.prepare(ctx, nil)
	if err == nil && (!s.hasSentWithin(checkedFor) || s.tr.Conns.Control.Current() == nil) {
		err = s.checkExists(ctx)
	}
	if err != nil || e == nil {
		return 0, s.tr.WithCaseHint(ctx, s.target.name, s.tr.Explain(s, err))
	}
	return e.Settings.MaxMessageSize, nil
}

// Resend is Send, except that a foreign message is given no id. Nor is it
// given a header, unless the target, whose kind the caller has looked up, has a use for one.
func (s *Sender) Resend(ctx context.Context, kind mapping.Kind, copies []Copy) error {
	if err := s.tr.Tasks.Check(ctx); err != nil {
		return err
	}
	for len(copies) > 0 {
		var run []broker.Message
		foreign := copies[0].Foreign
		for ; len(copies) > 0 && copies[0].Foreign == foreign; copies = copies[1:] {
			run = append(run, copies[0].Message)
		}
		if !foreign {
			if err := s.Send(ctx, run); err != nil {
				return err
			}
		} else if err := s.sendForeign(ctx, kind, run); err != nil {
			return s.tr.Explain(s, err)
		}
	}
	return nil
}

// Cancel calls off messages that were scheduled on this queue or topic. It has no effect on one that is already due.
func (s *Sender) Cancel(ctx context.Context, sequences []int64) error {
	if err := s.tr.Tasks.Check(ctx); err != nil || len(sequences) == 0 {
		return err
	}
	at := time.Now()
	err := s.checkExists(ctx)
	if err == nil {
		err = s.target.Cancelled.Add(ctx, s.target.name, sequences, at)
	}
	return s.tr.Explain(s, err)
}

func (s *Sender) hasSentWithin(d time.Duration) bool {
	last := s.confirmed.Load()
	return last != nil && last.Generation == s.tr.Process.Generation.Load() && time.Since(last.At) < d
}

func (s *Sender) checkExists(ctx context.Context) error {
	exists, err := s.tr.Objects.ExchangeExists(ctx, s.target.name)
	if err == nil && !exists {
		return buserr.NotFound(s, buserr.CreateHint)
	}
	return err
}

func (s *Sender) sendForeign(ctx context.Context, kind mapping.Kind, messages []broker.Message) error {
	e, err := s.prepare(ctx, messages)
	if err != nil {
		return err
	}
	var settings mapping.Settings
	if e != nil {
		settings = e.Settings
	}
	// Rules and duplicate detection read our headers, and a time to live is counted from the sequence number.
	isPlain := kind == mapping.KindQueue && settings.ForwardTo == "" && settings.DuplicateWindow == 0 && settings.TimeToLive == 0
	for i := range messages {
		if bare, ok := wire.Bare(&messages[i]); ok && isPlain {
			messages[i] = bare
		} else {
			messages[i].Sequence = s.tr.Process.Sequencer.Next()
		}
	}
	return s.sendStamped(ctx, e, messages)
}

// prepare returns the target's entry, or nil if it has none, and holds the messages to its settings.
func (s *Sender) prepare(ctx context.Context, messages []broker.Message) (*catalog.Entry, error) {
	e, err := s.target.entry(ctx)
	if err != nil || e == nil {
		return nil, err
	}
	if err := e.CheckStatus(mapping.SendDisabled); err != nil {
		return nil, err
	}
	for i := range messages {
		m := &messages[i]
		if limit := e.Settings.MaxMessageSize; limit > 0 && wire.Size(m) > limit {
			return nil, wire.ErrTooLarge
		}
		if _, ok := wire.Text(m, filter.SessionID); !ok && e.Settings.RequiresSession {
			return nil, buserr.NotAllowed.Mark(errors.New("it requires sessions: set SessionID on the message"))
		}
		if limit, own := e.Settings.TimeToLive, wire.TimeToLive(m); limit > 0 && (own == 0 || own > limit) {
			d := wire.Reopen(m)
			d.SetTimeToLive(limit)
			*m = d.Message
		}
	}
	return e, nil
}

func (s *Sender) sendStamped(ctx context.Context, e *catalog.Entry, messages []broker.Message) error {
	defer s.service.Relays.runFrom(s.target.name)
	if e != nil && e.Settings.DuplicateWindow > 0 {
		return s.service.deduplicator(e.Definition).sendOnce(ctx, e, messages, func(fresh []broker.Message) error {
			return s.route(ctx, e, fresh)
		})
	}
	return s.route(ctx, e, messages)
}

// route publishes the messages that are due, and delays the others.
func (s *Sender) route(ctx context.Context, e *catalog.Entry, messages []broker.Message) error {
	var later []delay.Message
	for i := range messages {
		if due := wire.Scheduled(&messages[i]); !due.IsZero() && time.Until(due) > 0 {
			d := wire.Reopen(&messages[i])
			d.ScheduleOn(s.target.name)
			later = append(later, delay.Message{Draft: d, Due: due})
		}
	}
	if len(later) == 0 {
		return s.target.publish(ctx, e, messages)
	}
	if err := s.target.Delays.Schedules(s.target.name).Publish(ctx, later...); err != nil {
		return err
	}
	scheduled := map[int64]bool{}
	for _, m := range later {
		scheduled[m.Draft.Sequence] = true
	}
	return s.target.publish(ctx, e, slices.DeleteFunc(slices.Clone(messages), func(m broker.Message) bool { return scheduled[m.Sequence] }))
}
