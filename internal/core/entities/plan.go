package entities

import (
	"fmt"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// plan is all that it takes to give the broker some definitions.
type plan struct {
	add, remove routing.Layout
	records     []catalog.Record
	idleLeases  []routing.Queue
	// halfMade are the queues that exist, but whose creation may have been cut short.
	halfMade []routing.Queue
	// exits lead from the delay queues of entities that are being restored. Delayed messages wait for them.
	exits []routing.Binding
	// awaitReceivers says that receivers elsewhere must know the records before the bindings change.
	awaitReceivers bool
	// backlogs are the entities whose waiting messages are to be forwarded.
	backlogs []mapping.Definition
}

func (p *plan) include(change mapping.Change, current, wanted mapping.Definition) {
	p.add.Exchanges = append(p.add.Exchanges, change.Add.Exchanges...)
	p.add.Queues = append(p.add.Queues, change.Add.Queues...)
	p.add.Bindings = append(p.add.Bindings, change.Add.Bindings...)
	p.remove.Exchanges = append(p.remove.Exchanges, change.Remove.Exchanges...)
	p.remove.Bindings = append(p.remove.Bindings, change.Remove.Bindings...)
	if old := current.Settings.ForwardDeadLettersTo; old != "" && old != wanted.Settings.ForwardDeadLettersTo {
		p.remove.Bindings = append(p.remove.Bindings,
			routing.Binding{Source: naming.DeadLetterExchange(wanted.Queue()), Destination: old, ToExchange: true})
	}
	if wanted.Kind == mapping.KindSubscription && len(change.Remove.Bindings) > 0 {
		for _, name := range sharedExchanges(wanted.Topic) {
			p.remove.Exchanges = append(p.remove.Exchanges, routing.Exchange{Name: name})
		}
		for _, binding := range change.Remove.Bindings {
			if isNarrowing(binding.Source) {
				p.remove.Exchanges = append(p.remove.Exchanges, routing.Exchange{Name: binding.Source})
			}
		}
	}
}

// blindStrays is what may be left of an entity's former self, as far as that is known.
func blindStrays(current, wanted mapping.Definition) routing.Layout {
	if current.Kind == "" {
		return routing.Layout{}
	}
	if current.Kind == mapping.KindSubscription && current.Rules == nil {
		current.Rules = []filter.Rule{{Filter: filter.All{}}}
	}
	have, _ := current.Layout()
	for _, binding := range have.Bindings {
		if isNarrowing(binding.Source) { // The first release has bound such a subscription to the topic itself.
			have.Bindings = append(have.Bindings, routing.Binding{Source: current.Topic, Destination: binding.Destination, ToExchange: binding.ToExchange})
		}
	}
	want, _ := wanted.Layout()
	_, strays := mapping.Diff(have, want)
	strays.Queues = nil
	return strays
}

// CheckChange says why an entity cannot be changed from one definition to another in place.
func CheckChange(current, wanted mapping.Definition) error {
	var fixed string
	switch have, want := current.Settings, wanted.Settings; {
	case have.RequiresSession != want.RequiresSession:
		fixed = "RequiresSession"
	case have.Partitions != want.Partitions:
		fixed = "Partitions"
	case have.DropExpired != want.DropExpired:
		fixed = "DropExpired (DeadLetteringOnMessageExpiration)"
	default:
		return nil
	}
	return buserr.Invalid(fmt.Errorf("%v: %s is fixed at creation: drain and delete the entity, then create it again", wanted.Ref, fixed))
}

// lostExits lists the bindings that led from delay queues to the objects that are to be made again. Without a listing, those queues may not exist.
func lostExits(s *survey, add routing.Layout) (exits []routing.Binding) {
	exists := map[string]bool{}
	for _, exchange := range s.layout.Exchanges {
		exists[exchange.Name] = true
	}
	include := func(role naming.Role, owner string) {
		exit := delay.Layout{Role: role, Owner: owner}.Exit()
		if exists[exit.Source] || !s.complete && len(s.layout.Queues) > 0 {
			exits = append(exits, exit)
		}
	}
	for _, queue := range add.Queues {
		include(naming.RoleRetry, queue.Name)
	}
	for _, exchange := range add.Exchanges {
		include(naming.RoleSchedule, exchange.Name)
	}
	return exits
}

func takesEverything(d mapping.Definition) bool {
	return slices.ContainsFunc(d.Rules, func(rule filter.Rule) bool { return rule.Filter == filter.Filter(filter.All{}) })
}

func sameStored(stored, wanted mapping.Definition) bool {
	wanted.Settings.QueueType = ""
	return stored.Equal(wanted)
}

// sharedExchanges lists the exchanges behind a topic, which last while a subscription uses them.
func sharedExchanges(topic string) []string {
	return []string{naming.FilterExchange(topic), names.Helper(naming.RolePatterns, "", topic), names.Helper(naming.RoleHeaders, "", topic)}
}

// isNarrowing recognises the exchanges behind a topic that narrow SQL rules. They too last while a subscription uses them.
func isNarrowing(exchange string) bool {
	h, _ := naming.ParseHelper(exchange)
	return h.Role == naming.RoleSQL
}
