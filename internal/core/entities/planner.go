package entities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// planner works out what it takes to give the broker some definitions. It changes nothing.
type planner struct{ *parts }

func (pl planner) plan(ctx context.Context, definitions []mapping.Definition) (*plan, error) {
	definitions = pl.withQueueType(definitions)
	s, err := surveyor(pl).survey(ctx, definitions)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.checkCollisions(definitions), pl.checkForwarding(ctx, definitions)); err != nil {
		return nil, err
	}

	hasQueue := map[string]bool{}
	for _, queue := range s.layout.Queues {
		hasQueue[queue.Name] = true
	}
	p := &plan{}
	capturing := pl.capturingTopics(definitions)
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
		pl.planRecords(p, s, d, capturing[d.Topic])
		if d.Settings.AutoDeleteOnIdle > 0 {
			p.idleLeases = append(p.idleLeases, catalog.IdleLease(d))
		}
		if exists && d.Settings.ForwardTo != "" {
			p.backlogs = append(p.backlogs, d)
		}
	}
	pl.adoptSubscriptions(p, s, definitions)
	p.add, _ = mapping.Diff(routing.Layout{}, p.add) // Without repeats.
	p.remove, _ = mapping.Diff(routing.Layout{}, p.remove)
	p.halfMade, p.exits = pl.halfMadeQueues(s, definitions, p.add), lostExits(s, p.add)
	return p, pl.checkPatterns(ctx, p.add.Bindings)
}

// halfMadeQueues finds those that this client has not finished, and those that nobody has bound yet.
func (pl planner) halfMadeQueues(s *survey, definitions []mapping.Definition, add routing.Layout) (queues []routing.Queue) {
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
			if exists[queue.Name] && (unbound[queue.Name] || pl.Creator.IsUnfinished(queue.Name)) {
				queues = append(queues, queue)
			}
		}
	}
	return queues
}

// checkPatterns refuses, before anything is changed, a pattern that the broker would.
func (pl planner) checkPatterns(ctx context.Context, bindings []routing.Binding) error {
	const maxHashes = 2
	for _, binding := range bindings {
		h, _ := naming.ParseHelper(binding.Source)
		words := strings.Split(binding.Key, ".")
		if h.Role != naming.RolePatterns || len(slices.DeleteFunc(words, func(word string) bool { return word != "#" })) <= maxHashes {
			continue
		}
		conn, err := pl.tr.Conns.Control.Get(ctx)
		if err != nil || !conn.Version().AtLeast(broker.Version{4, 3, 5}) {
			return err
		}
		return buserr.Invalid(fmt.Errorf("RabbitMQ %v takes at most %d # in a pattern, and %q has more: use several rules, or a SQL rule with LIKE",
			conn.Version(), maxHashes, binding.Key))
	}
	return nil
}

// withQueueType returns a copy in which the connection's queue type stands in for each one that is unset.
func (pl planner) withQueueType(definitions []mapping.Definition) []mapping.Definition {
	definitions = slices.Clone(definitions)
	for i := range definitions {
		settings := &definitions[i].Settings
		settings.QueueType = cmp.Or(settings.QueueType, mapping.QueueType(pl.tr.Endpoint.QueueType))
	}
	return definitions
}

// planRecords stores what the layout cannot say. A default entity needs no
// record, unless it has one already or its topic captures unrouted messages.
func (pl planner) planRecords(p *plan, s *survey, d mapping.Definition, captured bool) {
	current, exists := s.entities[d.Ref]
	stored := pl.Catalog.Stored(d.Ref)
	rulesUnknown := exists && d.Kind == mapping.KindSubscription && current.Rules == nil
	unverified := rulesUnknown && !takesEverything(d)
	if stored != nil && !exists {
		// Somebody else deleted it. Its history does not concern its successor.
		p.records = append(p.records, catalog.Tombstone(d.Ref, pl.tr.Process.Sequencer.Next()))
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
		p.records = append(p.records, pl.newRecord(before))
	}
	r := pl.newRecord(d)
	r.Unverified = unverified
	p.records = append(p.records, r)
	if exists && d.EvaluatesOnReceipt() && (stored == nil || !stored.Evaluates) {
		p.awaitReceivers = true
	}
}

func (pl planner) newRecord(d mapping.Definition) catalog.Record {
	return catalog.NewRecord(d, pl.tr.Process.Sequencer.Next())
}

func (pl planner) capturingTopics(definitions []mapping.Definition) map[string]bool {
	capturing := map[string]bool{}
	for _, d := range definitions { // A topic comes before its subscriptions.
		if d.Kind == mapping.KindTopic {
			capturing[d.Name] = d.Settings.CaptureUnrouted
		} else if _, known := capturing[d.Topic]; !known && d.Topic != "" {
			stored := pl.Catalog.Stored(mapping.TopicRef(d.Topic))
			capturing[d.Topic] = stored != nil && stored.Settings.CaptureUnrouted
		}
	}
	return capturing
}

// adoptSubscriptions stores the other subscriptions of each capturing topic, so
// that its senders can tell whether any will take a message.
func (pl planner) adoptSubscriptions(p *plan, s *survey, definitions []mapping.Definition) {
	capturing, listed := map[string]bool{}, map[mapping.Ref]bool{}
	for _, d := range definitions {
		listed[d.Ref] = true
		if d.Settings.CaptureUnrouted {
			capturing[d.Name] = true
		}
	}
	for ref, e := range s.entities {
		if capturing[ref.Topic] && !listed[ref] && e.Rules != nil && pl.Catalog.Stored(ref) == nil {
			p.records = append(p.records, pl.newRecord(e.Definition))
		}
	}
}

// checkForwarding refuses a target that does not exist, and a circle through stored entities.
func (pl planner) checkForwarding(ctx context.Context, definitions []mapping.Definition) error {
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
		kind, err := pl.Finder.KindOf(ctx, target)
		if err != nil {
			return err
		}
		if kind == "" {
			return buserr.Invalid(fmt.Errorf("%v forwards to %q, which is no queue or topic: create that first", ref, target))
		}
	}
	if len(forwarders) == 0 {
		return nil
	}
	for _, e := range pl.Catalog.Forwarders() {
		if !listed[e.Ref] {
			forwarders = append(forwarders, e.Definition)
		}
	}
	if _, err := forwarders.Definitions(); err != nil {
		return buserr.Invalid(err)
	}
	return nil
}
