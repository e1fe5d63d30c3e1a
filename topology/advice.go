package topology

import (
	"maps"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

// advise warns of what is valid, but may not do on RabbitMQ what its author expects.
func (r *reader) advise(entities []*entity) {
	targets := map[string]bool{}
	spellings := map[mapping.Ref]*entity{}
	for _, e := range entities {
		targets[e.Exchange()] = true
		folded := mapping.Ref{Topic: strings.ToLower(e.Topic), Name: strings.ToLower(e.Name)}
		if first := spellings[folded]; first == nil {
			spellings[folded] = e
		} else if first.Name != e.Name {
			r.warn("case", e.at, "%v differs only in case from %v at %v: RabbitMQ keeps them apart, where a service bus sees one name",
				e.Ref, first.Ref, placeOf(first.at))
		}
	}
	names := slices.Sorted(maps.Keys(targets))
	for _, e := range entities {
		if r.warnings.isFull() {
			return
		}
		r.adviseOnSettings(e)
		r.adviseOnTarget(e, "forwardTo", e.settings.ForwardTo, names)
		r.adviseOnTarget(e, "forwardDeadLettersTo", e.settings.ForwardDeadLettersTo, names)
		for _, rule := range e.rules {
			r.adviseOnRule(e, rule)
		}
	}
}

func (r *reader) adviseOnSettings(e *entity) {
	if e.settings.Status != mapping.Active {
		r.warn("status", e.placeOfSetting("status"), "%v: only relbus clients heed the status %s; other AMQP clients still send and receive", e.Ref, e.settings.Status)
	}
	if e.settings.Partitions > 0 {
		r.warn("partitions", e.placeOfSetting("partitions"), "%v: partitions need the broker's plugin rabbitmq_consistent_hash_exchange", e.Ref)
	}
	switch {
	case e.settings.ForwardTo == "":
	case e.settings.ForwardTo == e.Topic:
		r.warn("own-topic", e.placeOfSetting("forwardTo"), "%v forwards to its own topic: relbus clients do that while one sends to the topic or receives from it, and dead-letter a message after four hops", e.Ref)
	case e.Definition().EvaluatesOnReceipt():
		r.warn("relayed", e.placeOfSetting("forwardTo"), "%v: its rules run on receipt, so messages move on only while a relbus client sends to the topic or receives from the target", e.Ref)
	case r.isAzure():
		r.warn("forwarding", e.placeOfSetting("forwardTo"), "%v: forwarding is a binding on RabbitMQ, so messages never rest here, and one that reaches a queue by two ways arrives once", e.Ref)
	}
}

func (r *reader) adviseOnTarget(e *entity, key, target string, sortedNames []string) {
	if _, isDefined := slices.BinarySearch(sortedNames, target); target == "" || isDefined {
		return
	}
	r.warn("outside-target", e.placeOfSetting(key), "%v forwards to %.80q, which is not in the file, so it must be on the broker already%s",
		e.Ref, target, suggestion(target, sortedNames))
}

func (r *reader) adviseOnRule(e *entity, rule rule) {
	at := rule.at
	if rule.filterNode != nil {
		at = rule.filterNode.At
	}
	var keys []string
	switch f := rule.Filter.(type) {
	case filter.Values:
		keys = f
	case filter.Pattern:
		keys = []string{strings.NewReplacer("*", "x", "#", "x").Replace(string(f))}
		if slices.ContainsFunc(strings.Split(string(f), "."), func(word string) bool { return len(word) > 1 && strings.ContainsAny(word, "*#") }) {
			r.warn("wildcard", at, `rule %q: "*" and "#" are wildcards only as whole words between dots; inside a word of %q they match themselves`, rule.Name, string(f))
		}
	case filter.Correlation:
		keys = []string{f.System[filter.Subject]}
		if len(f.Properties) > 0 && r.isAzure() {
			r.warn("property-case", at, "rule %q: property names are case-sensitive on RabbitMQ, so senders must spell them %.60q", rule.Name, slices.Sorted(maps.Keys(f.Properties)))
		}
	case filter.SQL:
		var exact bool
		if keys, _, exact = filter.Subjects(f); !exact {
			r.warn("sql-on-receipt", at, "rule %q: this SQL filter runs on receipt, so counts and other AMQP consumers of %v also see messages that it does not select", rule.Name, e.Ref)
		}
	}
	if rule.actionNode != nil {
		r.warn("action-on-receipt", rule.actionNode.At, "rule %q: this action runs on receipt, so other AMQP consumers of %v see messages unchanged", rule.Name, e.Ref)
	}
	for _, key := range keys {
		for _, warning := range naming.LintKey(key) {
			r.warn("key-convention", at, "rule %q: %s", rule.Name, warning.Message)
		}
	}
}
