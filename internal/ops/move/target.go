package move

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// target publishes the messages of one source entity. Its put is safe for concurrent use with active and deferred messages.
//
// It goes round duplicate detection, which would drop a message for having an id that the target has seen, and so lose it.
type target struct {
	catalog.Entity
	// end gets the active and deferred messages: the entity itself, or where its forwarding ends.
	end      catalog.Entity
	source   mapping.Ref
	conn     ops.Conn
	bus      *core.Bus
	isDryRun bool

	// rules has those of each subscription of a topic, or is nil if the broker alone can tell. A pass reads them once.
	rules     []*filter.Set
	readRules *sync.Once
	rulesErr  error
	// schedules has the numbers of the messages that were scheduled here as the pass needed to know, or is nil.
	schedules map[int64]bool
}

func newTarget(ctx context.Context, conn ops.Conn, source mapping.Ref, e catalog.Entity, isDryRun bool) (*target, error) {
	bus, err := conn.Bus()
	if err != nil {
		return nil, err
	}
	t := &target{Entity: e, end: e, source: source, conn: conn, bus: bus, isDryRun: isDryRun}
	for t.end.Settings.ForwardTo != "" { // This ends: Ensure refuses a circle of queues, and a topic does not forward.
		name := t.end.Settings.ForwardTo
		if t.end, err = conn.Describe(ctx, mapping.QueueRef(name)); ops.FailureOf(err) == ops.NotFound {
			t.end, err = conn.Describe(ctx, mapping.TopicRef(name))
		}
		if err != nil {
			return nil, fmt.Errorf("%v forwards to %q: %w", e.Ref, name, err)
		}
	}
	if path := bus.Transport.Endpoint.EntityPath; path != "" && path != e.Exchange() {
		return nil, ops.Invalidf("the connection string is for %q, not %q: remove its EntityPath", path, e.Exchange())
	}
	return t, nil
}

// leadsBack reports whether the source is the target or gets its messages, given that both are on one broker.
func (t *target) leadsBack() bool {
	return t.Ref == t.source || t.end.Ref == t.source || t.end.Ref == mapping.TopicRef(t.source.Topic)
}

func (t *target) beginPass() { t.readRules, t.schedules = new(sync.Once), nil }

// refusal says why the target cannot take a message, or is "".
func (t *target) refusal(state State, m *broker.Message) string {
	e := t.end
	if state == Scheduled || state == Dead {
		e = t.Entity
	}
	_, hasSession := wire.Text(m, filter.SessionID)
	switch s := e.Settings; {
	case state == Dead && e.Kind == mapping.KindTopic && !s.CaptureUnrouted:
		return fmt.Sprintf("%v has no dead-letter queue: name a queue or a subscription", e.Ref)
	case state == Dead:
		return ""
	case s.Status == mapping.Disabled || s.Status == mapping.SendDisabled:
		return fmt.Sprintf("%v has the status %s: set it to Active", e.Ref, s.Status)
	case state == Deferred && e.Kind == mapping.KindTopic:
		return fmt.Sprintf("%v cannot hold deferred messages: name a queue or a subscription", e.Ref)
	case state == Scheduled && e.Kind == mapping.KindSubscription:
		return fmt.Sprintf("%v cannot hold scheduled messages: name a queue or a topic", e.Ref)
	case state == Scheduled && time.Until(wire.Scheduled(m)) > delay.Max:
		return "scheduled more than 397 days ahead: move it nearer the time"
	case s.RequiresSession && !hasSession:
		return fmt.Sprintf("no session id, which %v requires", e.Ref)
	case s.MaxMessageSize > 0 && len(m.Body) > s.MaxMessageSize:
		return fmt.Sprintf("larger than the %d bytes that %v takes: raise its maxMessageSize", s.MaxMessageSize, e.Ref)
	}
	return ""
}

// whyUnrouted is the reason for a message that put has reported as not taken.
func (t *target) whyUnrouted() string {
	if t.end.Kind == mapping.KindTopic {
		return fmt.Sprintf("selected by no subscription of %v: add one, or name one as the target", t.end.Ref)
	}
	return fmt.Sprintf("%v leads to no queue: see 'relbus verify'", t.end.Ref)
}

// put reports for each message whether the broker has confirmed that a queue holds its copy.
func (t *target) put(ctx context.Context, state State, batch []*broker.Message) (isTaken []bool, err error) {
	isTaken = slices.Repeat([]bool{true}, len(batch))
	if state == Active && t.end.Kind == mapping.KindTopic {
		t.readRules.Do(func() { t.rules, t.rulesErr = t.subscriptionRules(ctx) })
		if t.rulesErr != nil {
			return nil, t.rulesErr
		}
	}
	switch {
	case state == Active:
		err = t.putActive(ctx, batch, isTaken)
	case t.isDryRun:
	case state == Scheduled:
		err = t.putScheduled(ctx, batch)
	case state == Deferred:
		err = t.putDeferred(ctx, batch)
	default:
		err = t.putDead(ctx, batch)
	}
	return isTaken, t.bus.Transport.Explain(t.Ref, err)
}

// restart drafts a live message for an entity.
func (t *target) restart(m *broker.Message, e *catalog.Entity) *wire.Draft {
	d := wire.Restarted(m, t.bus.Transport.Process.Sequencer.Next(), time.Now())
	if limit, own := e.Settings.TimeToLive, wire.TimeToLive(m); limit > 0 && (wire.TimeToLive(&d.Message) > limit || own == 0 && m.Expiration == "") {
		d.SetTimeToLive(limit)
	}
	if e.Kind == mapping.KindSubscription { // It was named, so its rules have no say.
		d.Accept(e.Queue())
	}
	return d
}

// putActive clears isTaken for the messages that would reach no receiver.
func (t *target) putActive(ctx context.Context, batch []*broker.Message, isTaken []bool) error {
	e, exchange := &t.end, t.end.Name
	if e.Kind == mapping.KindSubscription { // Its topic would give the messages to its siblings too.
		if exchange = ""; e.Settings.Partitions > 0 {
			exchange = names.Helper(naming.RolePartition, "", e.Queue())
		}
	}
	copies, places := make([]broker.Message, 0, len(batch)), make(map[int64][]int, len(batch))
	for i, m := range batch {
		d := t.restart(m, e)
		c := d.ForExchange()
		if exchange == "" {
			c = d.ForQueue(e.Queue())
		} else if m.Sequence == 0 && e.Kind == mapping.KindQueue && e.Settings.TimeToLive == 0 {
			if bare, ok := wire.Bare(&c); ok { // Another client's message stays as that sent it.
				c = bare
			}
		}
		if isTaken[i] = t.isSelected(&c); isTaken[i] {
			copies, places[c.Sequence] = append(copies, c), append(places[c.Sequence], i)
		}
	}
	if t.isDryRun {
		return nil
	}
	defer t.bus.Transport.Process.Announce(e.Exchange())
	unrouted, err := t.bus.Transport.Publisher.Publish(ctx, exchange, copies, true)
	for i := range unrouted { // Bare messages cannot be told apart, so in doubt they all stay.
		for _, place := range places[unrouted[i].Sequence] {
			isTaken[place] = false
		}
	}
	return t.bus.Entities.Policies.Blame(ctx, cmp.Or(e.Queue(), e.Name), err)
}

// isSelected reports whether a message passes the rules of a subscription. The broker's confirm does not show that for a SQL rule.
func (t *target) isSelected(m *broker.Message) bool {
	if t.rules == nil {
		return true
	}
	shown := wire.ForRules(m)
	return slices.ContainsFunc(t.rules, func(rules *filter.Set) bool {
		selected, _ := rules.Evaluate(shown) // A rule that fails selects nothing.
		return len(selected) > 0
	})
}

func (t *target) subscriptionRules(ctx context.Context) ([]*filter.Set, error) {
	runsOnReceipt := slices.ContainsFunc(t.bus.Entities.Catalog.SubscriptionsOf(t.end.Name), func(e *catalog.Entry) bool { return e.Evaluates })
	if !runsOnReceipt && !t.isDryRun {
		return nil, nil
	}
	entities, err := t.conn.List(ctx)
	if errors.Is(err, broker.ErrNoManagement) && !runsOnReceipt {
		return nil, nil
	}
	all := []*filter.Set{}
	for _, e := range entities {
		if e.Topic != t.end.Name {
			continue
		}
		if rules, err := filter.Compile(e.Rules...); err == nil {
			all = append(all, rules)
		}
	}
	return all, err
}

func (t *target) putScheduled(ctx context.Context, batch []*broker.Message) error {
	later := make([]delay.Message, len(batch))
	arrived := t.bus.Entities.Cancelled.Mark()
	for i, m := range batch {
		d := t.restart(m, &t.Entity)
		d.ScheduleOn(t.Name)
		d.Message = d.ForExchange()
		later[i] = delay.Message{Draft: d, Due: wire.Scheduled(m)}
		if view.Path(t.Ref) != view.Path(t.source) {
			continue
		}
		// A program that has stored the number can still cancel by it. But a number that is taken here would be
		// cancelled with its twin, and a message that comes back would find its number cancelled by its own move.
		numbered := d.Message
		numbered.Sequence = m.Sequence
		isCancelled, err := t.bus.Entities.Cancelled.Covers(ctx, &numbered, arrived)
		if err := cmp.Or(err, t.listSchedules(ctx)); err != nil {
			return err
		}
		if !isCancelled && !t.schedules[m.Sequence] {
			d.Sequence = m.Sequence
		}
	}
	return t.bus.Entities.Delays.Schedules(t.Name).Publish(ctx, later...)
}

func (t *target) listSchedules(ctx context.Context) error {
	if t.schedules != nil {
		return nil
	}
	t.schedules = map[int64]bool{}
	return scan(ctx, t.conn, t.Ref, Scheduled, func(m *broker.Message) error {
		t.schedules[m.Sequence] = true
		return nil
	})
}

// putDeferred keeps the sequence numbers, since nobody could ask for the messages otherwise.
func (t *target) putDeferred(ctx context.Context, batch []*broker.Message) error {
	queue := t.bus.Entities.Store.Queue(names.DeferredQueue(t.end.Queue()))
	copies := make([]broker.Message, len(batch))
	for i, m := range batch {
		d := wire.Numbered(&t.restart(m, &t.end).Message, wire.Sequence(m), time.Now())
		d.Expiration = "" // It expires only when it is asked for.
		copies[i] = d.ForQueue(queue.Name)
	}
	return t.bus.Entities.Store.Put(ctx, queue, "the deferred messages", copies...)
}

func (t *target) putDead(ctx context.Context, batch []*broker.Message) error {
	copies := make([]broker.Message, len(batch))
	for i, m := range batch {
		d := wire.Moved(new(wire.WithEarlierDeaths(m, wire.Deaths(m)-1)))
		if d.Renumber(t.bus.Transport.Process.Sequencer.Next()); t.Kind == mapping.KindSubscription {
			d.Accept(t.Queue())
		}
		copies[i] = d.Message
	}
	return t.bus.DeadLetters.Restore(ctx, t.Ref, copies)
}

// putState gives a session its state, or says what is in the way. It never replaces another state.
func (t *target) putState(ctx context.Context, id string, state []byte) (obstacle string, _ error) {
	session, err := t.bus.Sessions.Accept(ctx, t.end.Ref, id, receive.Options{})
	if isSessionLocked(err) {
		return reasonSessionLocked, nil
	} else if err != nil {
		return "", err
	}
	defer session.Close(ctx) //nolint:errcheck // It never fails.
	switch present, err := session.State(ctx); {
	case err != nil:
		return "", err
	case present != nil && !bytes.Equal(present, state):
		return fmt.Sprintf("%v has another state for the same session id: clear one of the two", t.end.Ref), nil
	}
	return "", session.SetState(ctx, state)
}
