package admission

import (
	"cmp"
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/cancelled"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Arrival says where the journals' reads stood when a message arrived. A later
// read has every record that was written before the message was sent.
type Arrival struct{ settings, cancelled journal.Mark }

// Verdict is what an entity gets of a message.
type Verdict struct {
	// Copies has nothing, the message itself, or changed copies of it.
	Copies []*broker.Message
	// RuleFailure is set if there is no copy because a rule failed, and the message is to be dead-lettered for that.
	RuleFailure error
}

// Gate drops cancelled schedules and runs the rules.
type Gate struct {
	tr        *transport.Transport
	catalog   *catalog.Catalog
	cancelled *cancelled.List
}

// NewGate returns a Gate.
func NewGate(tr *transport.Transport, catalog *catalog.Catalog, cancelled *cancelled.List) *Gate {
	return &Gate{tr, catalog, cancelled}
}

// IsNeeded reports whether [Gate.Admit] could do anything to m.
func IsNeeded(e *catalog.Entry, m *broker.Message) bool {
	if e.Evaluates || len(m.Headers) == 0 {
		return e.Evaluates
	}
	_, isDead := wire.DeathOf(m)
	return isDead || !wire.Scheduled(m).IsZero()
}

// Now returns the Arrival of a message that has just come.
func (g *Gate) Now() Arrival { return Arrival{g.catalog.Mark(), g.cancelled.Mark()} }

// Admit judges a message from an entity's queue.
func (g *Gate) Admit(ctx context.Context, ref mapping.Ref, m *broker.Message, arrived Arrival) (Verdict, error) {
	death, isDead := wire.DeathOf(m)
	if isDead && death.Source == ref.Queue() {
		// Another tool, such as a shovel, has brought it back from the DLQ with all its headers.
		m, isDead = revived(m), false
	}
	if wire.Accepted(m, ref.Queue()) {
		return Verdict{Copies: []*broker.Message{m}}, nil
	}
	if isCancelled, err := g.cancelled.Covers(ctx, m, arrived.cancelled); isCancelled || err != nil {
		return Verdict{}, err
	}
	if isDead {
		if g.IsStray(ctx, m, arrived) {
			return Verdict{}, nil
		}
		m = g.rehomed(m, death)
	}
	e := g.catalog.Stored(ref)
	if e != nil && e.Evaluates {
		if err := g.catalog.CatchUp(ctx, arrived.settings); err != nil {
			return Verdict{}, err
		}
		e = g.catalog.Stored(ref)
	}
	if e == nil || !e.Evaluates {
		return Verdict{Copies: []*broker.Message{m}}, nil
	}
	if e.Unreadable != nil {
		return Verdict{}, e.Unreadable
	}
	if m.Sequence != 0 {
		var err error
		if e, err = g.catalog.AsOf(ctx, e, routedAt(m.Sequence, wire.Scheduled(m))); err != nil {
			return Verdict{}, err
		}
	}

	copies, failure := Rules{e, g.tr.Process.Sequencer.Next}.Select(m)
	if failure != nil && (len(copies) > 0 || e.Settings.DropOnRuleError) {
		g.tr.Log.Warn("a rule failed", "entity", ref.String(), "message", m.MessageID, "error", failure)
		failure = nil
	}
	return Verdict{copies, failure}, nil
}

// AdmitAll admits a batch that has just come. Those on which a rule failed come back as dead letters.
func (g *Gate) AdmitAll(ctx context.Context, ref mapping.Ref, batch []broker.Delivery) (selected []*broker.Message, dead []*wire.Draft, err error) {
	if err := g.catalog.Refresh(ctx, catalog.ReceiverMaxAge); err != nil {
		return nil, nil, err
	}
	arrived := g.Now()
	for i := range batch {
		verdict, err := g.Admit(ctx, ref, batch[i].Message, arrived)
		if err != nil {
			return nil, nil, err
		}
		if verdict.RuleFailure != nil {
			dead = append(dead, DeadCopy(batch[i].Message, ref.Queue(), wire.ReasonRuleFailed, verdict.RuleFailure.Error()))
		}
		selected = append(selected, verdict.Copies...)
	}
	return selected, dead, nil
}

// IsStray reports whether a dead letter was never its entity's: the broker let it
// expire before a receiver could drop it, as cancelled or as selected by no rule. In doubt it is not.
func (g *Gate) IsStray(ctx context.Context, m *broker.Message, arrived Arrival) bool {
	death, alive, ok := wire.DiedUnseen(m)
	if !ok || wire.Accepted(m, death.Source) {
		return false
	}
	if isCancelled, _ := g.cancelled.Covers(ctx, alive, arrived.cancelled); isCancelled {
		return true
	}
	if g.catalog.Refresh(ctx, catalog.ReceiverMaxAge) != nil {
		return false
	}
	e := g.catalog.OwnerOf(death.Source)
	if e == nil || !e.Evaluates || g.catalog.CatchUp(ctx, arrived.settings) != nil {
		return false
	}
	if e = g.catalog.Stored(e.Ref); e == nil || e.Unreadable != nil {
		return false
	}
	sent := cmp.Or(m.Sequence, wire.SequenceAt(death.At.Add(time.Second)))
	e, err := g.catalog.AsOf(ctx, e, routedAt(sent, wire.Scheduled(alive)))
	return err == nil && Rules{Entry: e}.NeverKept(wire.ForRules(alive), sent)
}

// rehomed gives another entity's dead letter a new start, or it would die again at once of its old attempts and age.
func (g *Gate) rehomed(m *broker.Message, death wire.Death) *broker.Message {
	// If it was not forwarded here as it died, it may have lain in a DLQ for any time.
	if source := g.catalog.OwnerOf(death.Source); source == nil || source.Settings.ForwardDeadLettersTo == "" {
		death.At = time.Now()
	}
	d := wire.Redraft(m)
	d.Rehome(death.At)
	return &d.Message
}

func revived(dead *broker.Message) *broker.Message {
	d := wire.Redraft(new(wire.WithEarlierDeaths(dead, wire.Deaths(dead))))
	d.Revive(time.Now())
	return &d.Message
}
