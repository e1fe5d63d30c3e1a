// Package admission gives the verdict on a delivery: hand it out, drop it or dead-letter it.
// It does on receipt what the broker could not, and neither publishes nor acks.
//
// A message is judged by the rules and cancellations that were stored before it was sent. In
// doubt it is admitted. [Rules] and the functions decide without I/O; a [Gate] first
// brings the journals up to date. The package has no state and no lock.
package admission

import (
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/wire"
)

// Rules decides by the rules of one readable subscription.
type Rules struct {
	Entry *catalog.Entry
	// NextSequence numbers the extra copies that actions make.
	NextSequence func() int64
}

// Select applies the rules that held when m was sent, and returns m itself, changed copies or nothing.
// If those rules select nothing it tries today's, so that a sender's slow clock cannot lose a message.
// A rule can fail while others select.
func (r Rules) Select(m *broker.Message) (copies []*broker.Message, failure error) {
	view, rules := wire.ForRules(m), r.Entry.CurrentRules()
	if m.Sequence != 0 {
		rules = r.Entry.RulesAt(routedAt(m.Sequence, view.ScheduledEnqueueTime))
	}
	selected, failure := rules.Evaluate(view)
	if len(selected) == 0 && failure == nil && rules != r.Entry.CurrentRules() {
		rules = r.Entry.CurrentRules()
		selected, failure = rules.Evaluate(view)
	}
	if len(selected) == 1 && !rules.HasActions() {
		return []*broker.Message{m}, failure
	}

	copies = make([]*broker.Message, 0, len(selected))
	for i, result := range selected {
		d := wire.Redraft(m)
		d.Accept(r.Entry.Queue())
		if i > 0 {
			d.Renumber(r.NextSequence())
		}
		if err := d.Rewrite(result); err != nil {
			failure = err
			continue
		}
		copies = append(copies, &d.Message)
	}
	return copies, failure
}

// Keeps reports whether today's rules would hand out or dead-letter a message.
func (r Rules) Keeps(view filter.Message) bool { return r.keeps(r.Entry.CurrentRules(), view) }

// NeverKept reports whether a message that was sent at a sequence number is
// kept neither by the rules of that time nor by today's.
func (r Rules) NeverKept(view filter.Message, sent int64) bool {
	// A DLQ can outlive its entity, and the rules of an earlier one of that name are not known.
	if sent < r.Entry.RulesKnownSince() {
		return false
	}
	return !r.keeps(r.Entry.RulesAt(routedAt(sent, view.ScheduledEnqueueTime)), view) && !r.Keeps(view)
}

// routedAt is the sequence number of the moment at which a message entered its topic.
func routedAt(sent int64, scheduled time.Time) int64 { return max(sent, wire.SequenceAt(scheduled)) }

func (r Rules) keeps(rules *filter.Set, view filter.Message) bool {
	selected, failure := rules.Evaluate(view)
	return len(selected) > 0 || failure != nil && !r.Entry.Settings.DropOnRuleError
}
