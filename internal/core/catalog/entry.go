package catalog

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Entity is a definition, with what is known of its history. The times are zero
// unless it has stored settings.
type Entity struct {
	mapping.Definition
	CreatedAt, UpdatedAt time.Time
}

// Entry is what the settings stream says of one entity. It never changes.
type Entry struct {
	Entity
	// Evaluates says that receivers run the rules. It stays set once it is,
	// since messages that the broker could not filter may still be queued.
	Evaluates bool
	// Relayed says that clients do its forwarding, because a binding cannot run its rules.
	Relayed bool
	// Unreadable is why this version of relbus cannot honour the settings.
	Unreadable error
	// history has the latest sets of rules, each with the sequence number from which it
	// held. The first also stands for all earlier times. [Catalog.AsOf] finds those before it.
	history []ruleVersion
	// rulesSince is the sequence number of the first set of rules that it ever had.
	rulesSince int64
	// record is the text of its last record.
	record []byte
}

// maxHistory is how many sets of rules an Entry keeps.
const maxHistory = 8

type ruleVersion struct {
	since int64
	rules *filter.Set
}

// DefaultEntry stands in for the record that an entity with default settings does not have.
func DefaultEntry(ref mapping.Ref) *Entry {
	return &Entry{Entity: Entity{Definition: mapping.Definition{Ref: ref}}}
}

// After returns what an entity becomes with a new record. The receiver may be nil.
func (e *Entry) After(r Record) *Entry {
	definition, err := r.definition()
	at := wire.SequenceTime(r.At)
	next := &Entry{Entity: Entity{Definition: definition, CreatedAt: at, UpdatedAt: at}}
	if e != nil {
		next.CreatedAt, next.history, next.rulesSince, next.Evaluates = e.CreatedAt, e.history, e.rulesSince, e.Evaluates
	}
	if r.Version != journal.Version {
		err = fmt.Errorf("they have format version %d", r.Version)
	}
	if err == nil && r.Kind == mapping.KindSubscription {
		if len(next.history) == 0 {
			next.rulesSince = r.At
		}
		if len(next.history) == 0 || !reflect.DeepEqual(e.Rules, definition.Rules) {
			var rules *filter.Set
			rules, err = filter.Compile(definition.Rules...)
			next.history = slices.Concat(next.history[max(len(next.history)+1-maxHistory, 0):], []ruleVersion{{r.At, rules}})
		}
		next.Evaluates = next.Evaluates || r.Unverified || definition.EvaluatesOnReceipt()
		next.Relayed = definition.Settings.ForwardTo != "" && definition.EvaluatesOnReceipt()
	}
	if err != nil {
		next.history = nil
		next.Unreadable = fmt.Errorf("its stored settings cannot be read (%w): upgrade relbus", err)
	}
	return next
}

// RulesAt returns the rules that a readable subscription had when a sequence number was given.
// For a number that may be many changes old, the entry must come from [Catalog.AsOf].
func (e *Entry) RulesAt(sequence int64) *filter.Set {
	for _, version := range slices.Backward(e.history) {
		if version.since <= sequence {
			return version.rules
		}
	}
	return e.history[0].rules
}

// CurrentRules returns the rules that a readable subscription has now.
func (e *Entry) CurrentRules() *filter.Set { return e.history[len(e.history)-1].rules }

// RulesKnownSince is the sequence number of a readable subscription's first record.
func (e *Entry) RulesKnownSince() int64 { return e.rulesSince }

// LockDuration is the setting, or its default.
func (e *Entry) LockDuration() time.Duration {
	return cmp.Or(e.Settings.LockDuration, mapping.DefaultLockDuration)
}

// IsExhausted reports whether so many failed deliveries dead-letter a message.
func (e *Entry) IsExhausted(attempts uint32) bool {
	return int64(attempts) >= int64(cmp.Or(e.Settings.MaxDeliveryCount, mapping.DefaultMaxDeliveryCount))
}

// CheckStatus fails if the entity is disabled, or has the status that refuses the caller's work.
func (e *Entry) CheckStatus(refusing mapping.Status) error {
	if status := e.Settings.Status; status == mapping.Disabled || status == refusing {
		return buserr.EntityDisabled.Mark(fmt.Errorf("its status is %s: set it to Active first", status))
	}
	return nil
}
