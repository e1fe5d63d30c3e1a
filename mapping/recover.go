package mapping

import (
	"fmt"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Recover finds the entities in a layout, whoever declared it, in the order of
// [Ref.Compare]. It goes by bindings, since a queue's name does not tell its
// topic, and it tolerates entities with parts missing. A layout shows neither
// rule names, nor SQL rules, nor most settings.
func Recover(layout routing.Layout) []Definition {
	r := newIndex(layout)
	var definitions []Definition
	owned := map[string]bool{} // Exchanges that are part of some entity.
	for _, queue := range layout.Queues {
		if d, ok := r.entityOf(queue); ok {
			definitions = append(definitions, d)
			owned[d.Exchange()] = owned[d.Exchange()] || d.Kind == KindQueue
		}
	}
	for _, exchange := range layout.Exchanges {
		isQueue, isUsed := owned[exchange.Name]
		switch {
		case isQueue:
		case isUsed || r.looksLikeTopic(exchange):
			_, captures := r.queues[helper(naming.RoleUnrouted, "", exchange.Name)]
			definitions = append(definitions, Topic{exchange.Name, Settings{CaptureUnrouted: captures}}.Definition())
		case r.hasLostItsQueue(exchange):
			definitions = append(definitions, Queue{Name: exchange.Name}.Definition())
		}
	}
	slices.SortFunc(definitions, func(a, b Definition) int { return a.Compare(b.Ref) })
	return definitions
}

func (r index) entityOf(queue routing.Queue) (Definition, bool) {
	if naming.CheckQueue(queue.Name) != nil {
		return Definition{}, false
	}
	settings, inlets := r.settingsOf(queue), r.inlets(queue.Name)
	if slices.ContainsFunc(inlets, func(b routing.Binding) bool { return b.Source == queue.Name }) {
		return Queue{queue.Name, settings}.Definition(), true
	}
	topics := naming.PossibleTopics(queue.Name)
	subscription := func(topic string, rules []filter.Rule) (Definition, bool) {
		name, _ := naming.ParseSubscriptionQueue(queue.Name, topic)
		return Definition{Ref: SubscriptionRef(topic, name), Settings: settings, Rules: rules}, true
	}
	for _, topic := range topics {
		if rules := r.rulesOf(topic, inlets); len(rules) > 0 {
			return subscription(topic, rules)
		}
	}

	// No binding says whose it is. Its dead-letter exchange shows that it is somebody's.
	if !r.hasExchange(naming.DeadLetterExchange(queue.Name)) {
		return Definition{}, false
	}
	if r.hasExchange(queue.Name) || len(topics) == 0 {
		return Queue{queue.Name, settings}.Definition(), true
	}
	if i := slices.IndexFunc(topics, r.hasExchange); i >= 0 {
		return subscription(topics[i], []filter.Rule{})
	}
	return Definition{}, false
}

// settingsOf returns the settings that the layout shows.
func (r index) settingsOf(queue routing.Queue) Settings {
	var settings Settings
	if queue.Arguments["x-queue-type"] != string(Quorum) {
		settings.QueueType = Classic
	}
	if dead := r.from[naming.DeadLetterExchange(queue.Name)]; len(dead) == 1 && dead[0].ToExchange {
		settings.ForwardDeadLettersTo = dead[0].Destination
	}
	for _, binding := range r.from[helper(naming.RoleForward, "", queue.Name)] {
		settings.ForwardTo = binding.Destination
	}
	settings.Partitions = len(r.from[helper(naming.RolePartition, "", queue.Name)])
	return settings
}

func (r index) rulesOf(topic string, inlets []routing.Binding) []filter.Rule {
	var (
		filters []filter.Filter
		values  filter.Values
	)
	for _, binding := range inlets {
		switch binding.Source {
		case topic:
			return defaultRules(filter.All{})
		case naming.FilterExchange(topic):
			values = append(values, binding.Key)
		case helper(naming.RolePatterns, "", topic):
			filters = append(filters, filter.Pattern(binding.Key))
		case helper(naming.RoleHeaders, "", topic):
			filters = append(filters, wire.ParseMatchArguments(binding.Arguments))
		default:
			if narrowsFor(topic, binding.Source) { // Any message may come this way, and only the stored rules say more.
				return defaultRules(filter.All{})
			}
			if h, _ := naming.ParseHelper(binding.Source); h.Role == naming.RoleSubject {
				filters = append(filters, r.narrowedCorrelations(topic, binding)...)
			}
		}
	}
	if len(values) > 0 {
		slices.Sort(values)
		filters = slices.Insert(filters, 0, filter.Filter(slices.Compact(values)))
	}
	rules := make([]filter.Rule, len(filters))
	for i, f := range filters {
		rules[i] = filter.Rule{Name: filter.DefaultRule, Filter: f}
		if i > 0 {
			rules[i].Name = fmt.Sprintf("rule-%d", i+1)
		}
	}
	return rules
}

func (r index) narrowedCorrelations(topic string, inlet routing.Binding) []filter.Filter {
	var filters []filter.Filter
	for _, bySubject := range r.into[destination{inlet.Source, true}] {
		if bySubject.Source == naming.FilterExchange(topic) {
			correlation := wire.ParseMatchArguments(inlet.Arguments)
			correlation.System[filter.Subject] = bySubject.Key
			filters = append(filters, correlation)
		}
	}
	return filters
}

// looksLikeTopic judges an exchange that no subscription is bound to.
func (r index) looksLikeTopic(exchange routing.Exchange) bool {
	if exchange.Type != routing.Fanout || naming.CheckTopic(exchange.Name) != nil || r.hasLostItsQueue(exchange) {
		return false
	}
	queue, ok := naming.ParseDeadLetterExchange(exchange.Name)
	if !ok {
		return true
	}
	_, hasQueue := r.queues[queue]
	_, hasDeadQueue := r.queues[naming.DeadLetterQueue(queue)]
	return !hasQueue && !hasDeadQueue && !r.hasExchange(queue) && !slices.ContainsFunc(naming.PossibleTopics(queue), r.hasExchange)
}

// hasLostItsQueue recognises a queue entity whose queue is gone, as when a policy expires it.
func (r index) hasLostItsQueue(exchange routing.Exchange) bool {
	_, hasQueue := r.queues[exchange.Name]
	return !hasQueue && r.hasExchange(naming.DeadLetterExchange(exchange.Name))
}
