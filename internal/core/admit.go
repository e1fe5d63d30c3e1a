package core

import (
	"cmp"
	"context"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// marks says where the journals' reads stood when a message arrived. A later
// read has every record that was written before the message was sent.
type marks struct{ settings, cancelled uint64 }

func (b *Bus) marks() marks { return marks{b.catalog.journal.mark(), b.cancelled.journal.mark()} }

// needsAdmission reports whether admit could do anything to m.
func needsAdmission(e *entity, m *broker.Message) bool {
	if e.evaluates || len(m.Headers) == 0 {
		return e.evaluates
	}
	_, isDead := wire.DeathOf(m)
	return isDead || !wire.Scheduled(m).IsZero()
}

// admit does on receipt what the broker could not: it drops cancelled schedules
// and runs the rules. It returns the copies that the entity is to have: none, m
// itself, or changed ones. If there is none because a rule failed, it says why.
func (b *Bus) admit(ctx context.Context, ref mapping.Ref, m *broker.Message, arrived marks) (copies []*broker.Message, ruleFailure, err error) {
	death, isDead := wire.DeathOf(m)
	if isDead && death.Source == ref.Queue() {
		// Another tool, such as a shovel, has brought it back from the DLQ with all its headers.
		m, isDead = revived(m), false
	}
	if wire.Accepted(m, ref.Queue()) {
		return []*broker.Message{m}, nil, nil
	}
	if cancelled, err := b.cancelled.covers(ctx, m, arrived.cancelled); cancelled || err != nil {
		return nil, nil, err
	}
	if isDead {
		if b.isStray(ctx, m, arrived) {
			return nil, nil, nil
		}
		// Another entity's dead letter would die again at once of its old attempts and age.
		// If it was not forwarded here as it died, it may have lain in a DLQ for any time.
		if source := b.catalog.ownerOf(death.Source); source == nil || source.Settings.ForwardDeadLettersTo == "" {
			death.At = time.Now()
		}
		d := wire.Redraft(m)
		d.Rehome(death.At)
		m = &d.Message
	}
	e := b.catalog.stored(ref)
	if e != nil && e.evaluates {
		if err := b.catalog.journal.catchUp(ctx, arrived.settings); err != nil {
			return nil, nil, err
		}
		e = b.catalog.stored(ref)
	}
	if e == nil || !e.evaluates {
		return []*broker.Message{m}, nil, nil
	}
	if e.unreadable != nil {
		return nil, nil, e.unreadable
	}

	copies, ruleFailure = b.evaluate(e, m)
	if ruleFailure != nil && (len(copies) > 0 || e.Settings.DropOnRuleError) {
		b.log.Warn("a rule failed", "entity", ref.String(), "message", m.MessageID, "error", ruleFailure)
		ruleFailure = nil
	}
	return copies, ruleFailure, nil
}

func revived(dead *broker.Message) *broker.Message {
	d := wire.Redraft(new(wire.WithEarlierDeaths(dead, wire.Deaths(dead))))
	d.Revive(time.Now())
	return &d.Message
}

// isStray reports whether a dead letter was never its entity's: the broker let it
// expire before a receiver could drop it, as cancelled or as selected by no rule. In doubt it is not.
func (b *Bus) isStray(ctx context.Context, m *broker.Message, arrived marks) bool {
	death, alive, ok := wire.DiedUnseen(m)
	if !ok || wire.Accepted(m, death.Source) {
		return false
	}
	if cancelled, _ := b.cancelled.covers(ctx, alive, arrived.cancelled); cancelled {
		return true
	}
	if b.catalog.refresh(ctx, receiverLease) != nil {
		return false
	}
	e := b.catalog.ownerOf(death.Source)
	if e == nil || !e.evaluates || b.catalog.journal.catchUp(ctx, arrived.settings) != nil {
		return false
	}
	if e = b.catalog.stored(e.Ref); e == nil || e.unreadable != nil {
		return false
	}
	// A DLQ can outlive its entity, and the rules of an earlier one of that name are not known.
	sent := cmp.Or(m.Sequence, wire.SequenceAt(death.At.Add(time.Second)))
	if sent < e.history[0].since {
		return false
	}
	view := wire.ForRules(alive)
	for _, rules := range []*filter.Set{e.rulesAt(max(sent, wire.SequenceAt(view.ScheduledEnqueueTime))), e.currentRules()} {
		if selected, failure := rules.Evaluate(view); len(selected) > 0 || failure != nil && !e.Settings.DropOnRuleError {
			return false
		}
	}
	return true
}

// evaluate applies the rules that held when m was sent. If they select nothing
// it tries today's, so that a sender's slow clock cannot lose a message.
func (b *Bus) evaluate(e *entity, m *broker.Message) ([]*broker.Message, error) {
	view, rules := wire.ForRules(m), e.currentRules()
	if m.Sequence != 0 {
		rules = e.rulesAt(max(m.Sequence, wire.SequenceAt(view.ScheduledEnqueueTime)))
	}
	selected, failure := rules.Evaluate(view)
	if len(selected) == 0 && failure == nil && rules != e.currentRules() {
		rules = e.currentRules()
		selected, failure = rules.Evaluate(view)
	}
	if len(selected) == 1 && !rules.HasActions() {
		return []*broker.Message{m}, failure
	}

	copies := make([]*broker.Message, 0, len(selected))
	for i, result := range selected {
		changed, err := b.copyAs(m, result, e.Queue(), i > 0)
		if err != nil {
			failure = err
			continue
		}
		copies = append(copies, changed)
	}
	return copies, failure
}

func (b *Bus) copyAs(m *broker.Message, result filter.Message, queue string, isExtra bool) (*broker.Message, error) {
	d := wire.Redraft(m)
	d.Accept(queue)
	if isExtra {
		d.Renumber(b.local.sequencer.Next())
	}
	return &d.Message, d.Rewrite(result)
}

// timeToLive is the limit in force for m, or 0. A foreign message's timestamp
// may mean anything, so its expiry is left to the broker.
func timeToLive(e *entity, m *broker.Message) time.Duration {
	own, limit := wire.TimeToLive(m), e.Settings.TimeToLive
	if m.Sequence != 0 && limit > 0 && (own == 0 || limit < own) {
		return limit
	}
	return own
}

func hasExpired(e *entity, m *broker.Message) bool {
	ttl := timeToLive(e, m)
	return ttl > 0 && time.Since(wire.Enqueued(m)) >= ttl
}

// redraftLive is for a message that moves on without dying.
func redraftLive(m *broker.Message) *wire.Draft {
	d := wire.Redraft(m)
	d.KeepExpiry(time.Now())
	return d
}

// admitAll admits a batch. Those on which a rule failed come back as dead letters.
func (b *Bus) admitAll(ctx context.Context, ref mapping.Ref, batch []broker.Delivery) (selected []*broker.Message, dead []*wire.Draft, err error) {
	if err := b.catalog.refresh(ctx, receiverLease); err != nil {
		return nil, nil, err
	}
	arrived := b.marks()
	for i := range batch {
		copies, ruleFailure, err := b.admit(ctx, ref, batch[i].Message, arrived)
		if err != nil {
			return nil, nil, err
		}
		if ruleFailure != nil {
			dead = append(dead, killed(batch[i].Message, ref.Queue(), wire.ReasonRuleFailed, ruleFailure.Error()))
		}
		selected = append(selected, copies...)
	}
	return selected, dead, nil
}

func killed(m *broker.Message, queue, reason, description string) *wire.Draft {
	d := wire.Redraft(m)
	d.Kill(wire.Death{Reason: reason, Description: description, Source: queue, At: time.Now()})
	return d
}
