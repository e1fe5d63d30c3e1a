package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// ExemptPattern matches relbus's own queues and the dead-letter queues.
const ExemptPattern = `^relbus\.|-DLQ$`

// exemptPriority is above any priority that people choose, for when the other policies cannot be listed.
const exemptPriority = 1000

// harmfulKeys are left out of an exemption. The dead-letter keys would send dead letters on from a DLQ.
var harmfulKeys = []string{
	Expires, MessageTTL, MaxLength, MaxBytes, Overflow, DeliveryLimit, MaxAge, DelayedRetry, "delayed-retry-min", "delayed-retry-max",
	"dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy",
}

// Exempt returns the policy that takes the place of a harmful one on the queues
// of ExemptPattern. A queue is under one policy of a kind only, so it outranks
// all, and keeps the harmful one's other keys, such as those for mirroring.
func Exempt(harmful broker.Policy, all []broker.Policy) broker.Policy {
	exempt := broker.Policy{
		Name: "relbus-exempt-" + harmful.Name, Pattern: ExemptPattern, ApplyTo: cmp.Or(harmful.ApplyTo, "queues"),
		Priority: max(exemptPriority, harmful.Priority+1), Operator: harmful.Operator, Definition: maps.Clone(harmful.Definition),
	}
	// Some of the keys that go had kept the harmful policy to one type of queue.
	switch has := func(key string) bool { return harmful.Definition[key] != nil }; {
	case has(DeliveryLimit), has("dead-letter-strategy"):
		exempt.ApplyTo = "quorum_queues"
	case has(MaxAge):
		exempt.ApplyTo = "streams"
	case exempt.ApplyTo == "all":
		exempt.ApplyTo = "queues"
	}
	for _, other := range all {
		if other.Operator == exempt.Operator && other.Pattern != ExemptPattern {
			exempt.Priority = max(exempt.Priority, other.Priority+1)
		}
	}
	for _, key := range harmfulKeys {
		delete(exempt.Definition, key)
	}
	if len(exempt.Definition) == 0 {
		// A policy cannot be empty. This is the one key that every queue type and both kinds of policy take.
		exempt.Definition = routing.Table{MaxBytes: int64(1<<53 - 1)}
	}
	return exempt
}

// Exemption is the command, for a POSIX shell, that sets the policy from Exempt.
func Exemption(vhost string, harmful broker.Policy, all []broker.Policy) string {
	exempt, verb := Exempt(harmful, all), "set_policy"
	if exempt.Operator {
		verb = "set_operator_policy"
	}
	definition, _ := json.Marshal(exempt.Definition) // It was read from JSON.
	return fmt.Sprintf("rabbitmqctl %s --vhost=%s --priority=%d --apply-to=%s %s %s %s",
		verb, quote(vhost), exempt.Priority, quote(exempt.ApplyTo), quote(exempt.Name), quote(exempt.Pattern), quote(string(definition)))
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
