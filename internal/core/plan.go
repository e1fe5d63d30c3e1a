package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// plan is all that it takes to give the broker some definitions.
type plan struct {
	add, remove routing.Layout
	records     []record
	leases      []routing.Queue
	// halfMade are the queues that exist, but whose creation may have been cut short.
	halfMade []routing.Queue
	// exits lead from the ladders of entities that are being restored. Delayed messages wait for them.
	exits []routing.Binding
	// awaitReceivers says that receivers elsewhere must know the records before the bindings change.
	awaitReceivers bool
	// backlogs are the entities whose waiting messages are to be forwarded.
	backlogs []mapping.Definition
}

func (b *Bus) plan(ctx context.Context, definitions []mapping.Definition) (*plan, error) {
	definitions = b.withQueueType(definitions)
	s, err := b.survey(ctx, definitions)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.checkCollisions(definitions), b.checkForwarding(ctx, definitions)); err != nil {
		return nil, err
	}

	hasQueue := map[string]bool{}
	for _, queue := range s.layout.Queues {
		hasQueue[queue.Name] = true
	}
	p := &plan{}
	capturing := b.capturingTopics(definitions)
	for i, change := range mapping.Drift(s.layout, definitions) {
		d := definitions[i]
		current, exists := s.entities[d.Ref]
		if exists && hasQueue[d.Queue()] {
			if err := CheckChange(current.Definition, d); err != nil {
				return nil, err
			}
		}
		if !s.complete {
			// Bindings cannot be seen: make them all, and remove what the record tells of.
			own, shared := d.Layout()
			change.Add.Bindings = slices.Concat(shared.Bindings, own.Bindings)
			change.Remove = blindStrays(current.Definition, d)
		}
		p.include(change, current.Definition, d)
		b.planRecords(p, s, d, capturing[d.Topic])
		if d.Settings.AutoDeleteOnIdle > 0 {
			p.leases = append(p.leases, idleLease(d))
		}
		if exists && d.Settings.ForwardTo != "" {
			p.backlogs = append(p.backlogs, d)
		}
	}
	b.adoptSubscriptions(p, s, definitions)
	p.add, _ = mapping.Diff(routing.Layout{}, p.add) // Without repeats.
	p.remove, _ = mapping.Diff(routing.Layout{}, p.remove)
	p.halfMade, p.exits = b.halfMadeQueues(s, definitions, p.add), lostExits(s, p.add)
	return p, b.checkPatterns(ctx, p.add.Bindings)
}

// halfMadeQueues finds those that this client has not finished, and those that nobody has bound yet.
func (b *Bus) halfMadeQueues(s *survey, definitions []mapping.Definition, add routing.Layout) (queues []routing.Queue) {
	exists, unbound := map[string]bool{}, map[string]bool{}
	for _, queue := range s.layout.Queues {
		exists[queue.Name] = true
	}
	for _, binding := range add.Bindings {
		unbound[binding.Destination] = s.complete
	}
	for _, binding := range s.layout.Bindings {
		if !binding.ToExchange {
			delete(unbound, binding.Destination)
		}
	}
	for _, d := range definitions {
		own, _ := d.Layout()
		for _, queue := range own.Queues {
			if exists[queue.Name] && (unbound[queue.Name] || b.newQueues.isUnfinished(queue.Name)) {
				queues = append(queues, queue)
			}
		}
	}
	return queues
}

// lostExits lists the bindings that ladders had to the objects that are to be made again. Without a listing, the ladders may not exist.
func lostExits(s *survey, add routing.Layout) (exits []routing.Binding) {
	exists := map[string]bool{}
	for _, exchange := range s.layout.Exchanges {
		exists[exchange.Name] = true
	}
	include := func(role naming.Role, owner string) {
		exit := rungs{role: role, owner: owner}.exit()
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

// checkPatterns refuses, before anything is changed, a pattern that the broker would.
func (b *Bus) checkPatterns(ctx context.Context, bindings []routing.Binding) error {
	const maxHashes = 2
	for _, binding := range bindings {
		h, _ := naming.ParseHelper(binding.Source)
		words := strings.Split(binding.Key, ".")
		if h.Role != naming.RolePatterns || len(slices.DeleteFunc(words, func(word string) bool { return word != "#" })) <= maxHashes {
			continue
		}
		conn, err := b.control.get(ctx)
		if err != nil || !conn.Version().AtLeast(broker.Version{4, 3, 5}) {
			return err
		}
		return invalid(fmt.Errorf("RabbitMQ %v takes at most %d # in a pattern, and %q has more: use several rules, or a SQL rule with LIKE",
			conn.Version(), maxHashes, binding.Key))
	}
	return nil
}

// withQueueType returns a copy in which the connection's queue type stands in for each one that is unset.
func (b *Bus) withQueueType(definitions []mapping.Definition) []mapping.Definition {
	definitions = slices.Clone(definitions)
	for i := range definitions {
		settings := &definitions[i].Settings
		settings.QueueType = cmp.Or(settings.QueueType, mapping.QueueType(b.queueType()))
	}
	return definitions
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
	return invalid(fmt.Errorf("%v: %s is fixed at creation: drain and delete the entity, then create it again", wanted.Ref, fixed))
}

// planRecords stores what the layout cannot say. A default entity needs no
// record, unless it has one already or its topic captures unrouted messages.
func (b *Bus) planRecords(p *plan, s *survey, d mapping.Definition, captured bool) {
	current, exists := s.entities[d.Ref]
	stored := b.catalog.stored(d.Ref)
	rulesUnknown := exists && d.Kind == mapping.KindSubscription && current.Rules == nil
	unverified := rulesUnknown && !takesEverything(d)
	if stored != nil && !exists {
		// Somebody else deleted it. Its history does not concern its successor.
		p.records = append(p.records, b.tombstone(d.Ref))
		stored = nil
	}
	if stored == nil && d.IsDefault() && !captured && !unverified || stored != nil && sameStored(stored.Definition, d) {
		return
	}
	if exists && stored == nil && d.Kind == mapping.KindSubscription {
		// Its waiting messages were selected by the rules that it had so far.
		before := current.Definition
		if rulesUnknown {
			before = mapping.Subscription{Topic: d.Topic, Name: d.Name}.Definition()
		}
		p.records = append(p.records, b.newRecord(before))
	}
	r := b.newRecord(d)
	r.Unverified = unverified
	p.records = append(p.records, r)
	if exists && d.EvaluatesOnReceipt() && (stored == nil || !stored.evaluates) {
		p.awaitReceivers = true
	}
}

func takesEverything(d mapping.Definition) bool {
	return slices.ContainsFunc(d.Rules, func(rule filter.Rule) bool { return rule.Filter == filter.Filter(filter.All{}) })
}

func sameStored(stored, wanted mapping.Definition) bool {
	wanted.Settings.QueueType = ""
	return stored.Equal(wanted)
}

func (b *Bus) tombstone(ref mapping.Ref) record {
	r := b.newRecord(mapping.Definition{Ref: ref})
	r.Deleted = true
	return r
}

func (b *Bus) capturingTopics(definitions []mapping.Definition) map[string]bool {
	capturing := map[string]bool{}
	for _, d := range definitions { // A topic comes before its subscriptions.
		if d.Kind == mapping.KindTopic {
			capturing[d.Name] = d.Settings.CaptureUnrouted
		} else if _, known := capturing[d.Topic]; !known && d.Topic != "" {
			stored := b.catalog.stored(mapping.TopicRef(d.Topic))
			capturing[d.Topic] = stored != nil && stored.Settings.CaptureUnrouted
		}
	}
	return capturing
}

// adoptSubscriptions stores the other subscriptions of each capturing topic, so
// that its senders can tell whether any will take a message.
func (b *Bus) adoptSubscriptions(p *plan, s *survey, definitions []mapping.Definition) {
	capturing, listed := map[string]bool{}, map[mapping.Ref]bool{}
	for _, d := range definitions {
		listed[d.Ref] = true
		if d.Settings.CaptureUnrouted {
			capturing[d.Name] = true
		}
	}
	for ref, e := range s.entities {
		if capturing[ref.Topic] && !listed[ref] && e.Rules != nil && b.catalog.stored(ref) == nil {
			p.records = append(p.records, b.newRecord(e.Definition))
		}
	}
}

// checkForwarding refuses a target that does not exist, and a circle through stored entities.
func (b *Bus) checkForwarding(ctx context.Context, definitions []mapping.Definition) error {
	var (
		forwarders mapping.Topology
		targets    = map[string]mapping.Ref{}
		listed     = map[mapping.Ref]bool{}
	)
	for _, d := range definitions {
		listed[d.Ref] = true
		targets[d.Settings.ForwardTo], targets[d.Settings.ForwardDeadLettersTo] = d.Ref, d.Ref
		if d.Settings.ForwardTo != "" {
			forwarders = append(forwarders, d)
		}
	}
	delete(targets, "")
	for _, d := range definitions {
		delete(targets, d.Exchange())
	}
	for target, ref := range targets {
		kind, err := b.kindOf(ctx, target)
		if err != nil {
			return err
		}
		if kind == "" {
			return invalid(fmt.Errorf("%v forwards to %q, which is no queue or topic: create that first", ref, target))
		}
	}
	if len(forwarders) == 0 {
		return nil
	}
	for _, e := range b.catalog.forwarders() {
		if !listed[e.Ref] {
			forwarders = append(forwarders, e.Definition)
		}
	}
	if _, err := forwarders.Definitions(); err != nil {
		return invalid(err)
	}
	return nil
}
