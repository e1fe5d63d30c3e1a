package manage

import (
	"fmt"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

func effectsOfCreating(d mapping.Definition) []string {
	var effects []string
	switch {
	case d.Kind == mapping.KindSubscription:
		effects = append(effects, "It gets messages that are sent from now on, and none from before.")
	case d.Kind == mapping.KindTopic && !d.Settings.CaptureUnrouted:
		effects = append(effects, "Until it has a subscription, what is sent to it is dropped.")
	}
	return append(effects, effectsOfChanging(mapping.Definition{Ref: d.Ref}, d)...)
}

var effectOfStatus = map[mapping.Status]string{
	mapping.Active:          "Clients can use it again.",
	mapping.Disabled:        "relbus clients and the gateway refuse to use it. Its messages stay. Other AMQP clients are not stopped.",
	mapping.SendDisabled:    "relbus clients and the gateway refuse to send to it. What it holds can still be received. Other AMQP clients are not stopped.",
	mapping.ReceiveDisabled: "relbus clients and the gateway refuse to receive from it, so messages pile up. Other AMQP clients are not stopped.",
}

// effectsOfChanging tells of what a list of differences does not make plain, above all of what can lose messages.
func effectsOfChanging(before, after mapping.Definition) (effects []string) {
	say := func(applies bool, format string, args ...any) {
		if applies {
			effects = append(effects, fmt.Sprintf(format, args...))
		}
	}
	was, is := before.Settings, after.Settings
	say(was.Status != is.Status, "%s", effectOfStatus[is.Status])
	say(was.Status != is.Status && is.Status == mapping.Disabled && after.Kind == mapping.KindSubscription, "Its topic's messages still arrive, and pile up.")
	say(was.ForwardTo != is.ForwardTo && is.ForwardTo != "", "Its messages go to %q, those that wait now included, and cannot be received here.", is.ForwardTo)
	say(was.ForwardTo != "" && is.ForwardTo == "", "Its messages wait here for a receiver.")
	say(was.ForwardDeadLettersTo != is.ForwardDeadLettersTo && is.ForwardDeadLettersTo != "", "New dead letters go to %q.", is.ForwardDeadLettersTo)
	expires := was.TimeToLive != is.TimeToLive && is.TimeToLive != 0
	say(expires && is.DropExpired, "A message that is older than %v is dropped.", view.FormatDuration(is.TimeToLive))
	say(expires && !is.DropExpired, "A message that is older than %v expires, and is not delivered.", view.FormatDuration(is.TimeToLive))
	say(was.AutoDeleteOnIdle != is.AutoDeleteOnIdle && is.AutoDeleteOnIdle != 0,
		"It is deleted, with all of its messages, once no client has used it for %v.", view.FormatDuration(is.AutoDeleteOnIdle))
	say(!was.DropOnRuleError && is.DropOnRuleError, "A message on which a rule fails is dropped.")
	say(was.CaptureUnrouted && !is.CaptureUnrouted, "A message that no subscription takes is dropped.")

	if before.Settings = is; after.Kind != mapping.KindSubscription || before.Rules != nil && before.Equal(after) {
		return effects
	}
	say(before.Rules != nil, "The new rules apply to messages that are sent from now on. Those that wait already stay.")
	say(len(after.Rules) == 0, "With no rule, it gets no message at all.")
	if i := slices.IndexFunc(after.Rules, takesAll); i >= 0 {
		say(len(after.Rules) > 1, "The rule %q takes every message, so the other rules narrow nothing.", after.Rules[i].Name)
	}
	say(after.EvaluatesOnReceipt() && !before.EvaluatesOnReceipt(),
		"The broker cannot run these rules alone, so receivers do. Its count of active messages can include some that the rules will drop.")
	return effects
}

func takesAll(rule filter.Rule) bool {
	_, isAll := rule.Filter.(filter.All)
	return isAll && rule.Action == nil
}
