package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/core/entities"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Step is the change to one entity.
type Step struct {
	Ref         mapping.Ref
	Action      view.Action
	Differences []view.Difference
	// Add has the missing objects, and Remove the stray ones.
	Add, Remove []view.Object
	// Holds is what an entity that is to be removed or recreated has in it.
	Holds count.Holdings

	current catalog.Entity
	// early says that the entity must go before the wanted ones can be made.
	early bool
}

// Deletes reports whether the step deletes its entity's queues.
func (s Step) Deletes() bool { return s.Action == view.Recreate || s.Action == view.Remove }

// LosesMessages reports whether the step may discard messages or the state of a session. A
// consumer counts, since it may hold some that no figure shows yet, and so does a figure that is unknown.
func (s Step) LosesMessages() bool { return !s.Holds.IsVacant() }

// Plan is what it takes to give a broker a topology.
type Plan struct {
	Steps []Step
	// Unlisted are the entities that the topology lacks, and that stay.
	Unlisted []mapping.Ref
	// Conflicts are why the plan cannot be carried out.
	Conflicts []string

	wanted mapping.Topology
}

// NewPlan compares the broker with a topology. With prune, the entities that the topology lacks are to go.
func NewPlan(ctx context.Context, bus *core.Bus, topology mapping.Topology, prune bool) (*Plan, error) {
	wanted, err := topology.Definitions()
	if err != nil {
		return nil, err
	}
	live, err := Read(ctx, bus)
	if err != nil {
		return nil, err
	}
	p := &Plan{wanted: topology}
	p.compare(live, wanted)
	p.considerOthers(live, wanted, prune)
	p.checkForwarding(live, wanted)

	var doomed []*Step
	for i := range p.Steps {
		if p.Steps[i].Deletes() {
			doomed = append(doomed, &p.Steps[i])
		}
	}
	return p, weigh(ctx, bus, doomed)
}

func weigh(ctx context.Context, bus *core.Bus, steps []*Step) error {
	if len(steps) == 0 {
		return nil
	}
	entities := make([]catalog.Entity, len(steps))
	for i, step := range steps {
		entities[i] = step.current
	}
	holdings, err := bus.Counter.Holdings(ctx, entities)
	for i, holds := range holdings {
		steps[i].Holds = holds
	}
	return err
}

func (p *Plan) compare(live *Live, wanted []mapping.Definition) {
	told := seen{}
	for i, drift := range mapping.Drift(live.Layout, wanted) {
		d, current := wanted[i], live.byRef[drift.Ref]
		step := Step{Ref: d.Ref, Action: view.Update, current: current, Add: told.objectsOf(drift.Add), Remove: told.objectsOf(drift.Remove)}
		if !live.has(d.Ref) {
			step.Action = view.Create
			p.Steps = append(p.Steps, step)
			continue
		}
		have := current.Definition
		if have.Settings.QueueType = ""; d.Kind != mapping.KindTopic {
			have.Settings.QueueType = live.queueType(d.Ref)
		}
		step.Differences = Differences(have, d)
		retyped := slices.ContainsFunc(step.Differences, func(d view.Difference) bool { return d.Type == "setting" && d.Name == "queueType" })
		if retyped || entities.CheckChange(have, d) != nil {
			step.Action, step.early, step.Add, step.Remove = view.Recreate, true, nil, nil
		}
		if len(step.Differences)+len(step.Add)+len(step.Remove) > 0 {
			p.Steps = append(p.Steps, step)
		}
	}
}

// refsOf has the definitions' entities, and the topics that they imply.
func refsOf(definitions []mapping.Definition) map[mapping.Ref]bool {
	refs := map[mapping.Ref]bool{}
	for _, d := range definitions {
		refs[d.Ref] = true
		if d.Kind == mapping.KindSubscription {
			refs[mapping.TopicRef(d.Topic)] = true
		}
	}
	return refs
}

// others lists the live entities that wanted lacks, and how each collides with
// it, if it does. A guess that collides is a wanted entity's own part, and is left out.
func others(live *Live, candidates []catalog.Entity, wanted []mapping.Definition) ([]catalog.Entity, map[mapping.Ref]error) {
	listed := refsOf(wanted)
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(e catalog.Entity) bool { return listed[e.Ref] })
	all := slices.Clone(wanted)
	for _, e := range candidates {
		all = append(all, e.Definition)
	}
	collisions := map[mapping.Ref]error{}
	for _, c := range mapping.Collisions(all) {
		if listed[c.First] && !listed[c.Second] {
			collisions[c.Second] = fmt.Errorf("%v needs the name %q, which %v has on the broker: rename it, or remove the other with --prune", c.First, c.Object, c.Second)
		}
	}
	return slices.DeleteFunc(candidates, func(e catalog.Entity) bool {
		return collisions[e.Ref] != nil && (isGuess(e) || isStored(e) && !live.has(e.Ref))
	}), collisions
}

func (p *Plan) considerOthers(live *Live, wanted []mapping.Definition, prune bool) {
	candidates := live.Entities
	if prune {
		candidates = slices.Concat(candidates, live.remains())
	}
	unlisted, collisions := others(live, candidates, wanted)
	for _, e := range unlisted {
		switch {
		case !live.has(e.Ref) && !live.hasExchange(deadExchangeOf(e.Ref)): // A record, and nothing to remove.
		case prune:
			inTheWay := collisions[e.Ref] != nil || e.Topic != "" && collisions[mapping.TopicRef(e.Topic)] != nil
			p.Steps = append(p.Steps, Step{Ref: e.Ref, Action: view.Remove, current: e, early: inTheWay})
		case collisions[e.Ref] != nil:
			p.Conflicts = append(p.Conflicts, collisions[e.Ref].Error())
		default:
			p.Unlisted = append(p.Unlisted, e.Ref)
		}
	}
}

func targetsOf(d mapping.Definition) []string {
	return slices.DeleteFunc([]string{d.Settings.ForwardTo, d.Settings.ForwardDeadLettersTo}, func(name string) bool { return name == "" })
}

// checkForwarding finds what would fail half-way: a target that will not be
// there, and one that must go while messages are still forwarded to it.
func (p *Plan) checkForwarding(live *Live, wanted []mapping.Definition) {
	stays, goesEarly := refsOf(wanted), map[mapping.Ref]bool{}
	for _, ref := range p.Unlisted {
		stays[ref] = true
	}
	for _, step := range p.Steps {
		goesEarly[step.Ref] = step.early
	}
	among := func(refs map[mapping.Ref]bool, name string) bool {
		return refs[mapping.QueueRef(name)] || refs[mapping.TopicRef(name)]
	}
	for _, d := range wanted {
		for _, target := range targetsOf(d) {
			if !among(stays, target) {
				p.Conflicts = append(p.Conflicts, fmt.Sprintf("%v forwards to %q, which would not exist: add that to the file", d.Ref, target))
			}
		}
	}
	for _, e := range live.Entities {
		for _, target := range targetsOf(e.Definition) {
			if among(goesEarly, target) && !goesEarly[e.Ref] {
				p.Conflicts = append(p.Conflicts, fmt.Sprintf("%q cannot be deleted while %v forwards to it: apply a file without that forwarding first", target, e.Ref))
			}
		}
	}
}

// ErrHoldsMessages means that a step would discard messages, and was not allowed to.
var ErrHoldsMessages = errors.New("it is not known to be empty and unused")

// Apply carries out a plan that has no conflicts. After a failure or a crash, a
// new plan goes on from where this one stopped. It tells progress how many steps are done.
func (p *Plan) Apply(ctx context.Context, bus *core.Bus, discard bool, progress func(done int)) error {
	var early, late []*Step
	for i := range p.Steps {
		if step := &p.Steps[i]; step.early {
			early = append(early, step)
		} else if step.Deletes() {
			late = append(late, step)
		}
	}
	done := 0
	deleteAll := func(steps []*Step) error {
		for _, batch := range inBatches(inDeletionOrder(steps)) {
			if err := deleteBatch(ctx, bus, batch, discard); err != nil {
				return err
			}
			done += len(batch)
			progress(done)
		}
		return nil
	}
	if err := deleteAll(early); err != nil {
		return err
	}
	if err := bus.Entities.Ensure(ctx, p.wanted, false); err != nil {
		return err
	}
	done = len(p.Steps) - len(late)
	progress(done)
	return deleteAll(late)
}

// inBatches groups the neighbours that can be deleted together.
func inBatches(steps []*Step) (batches [][]*Step) {
	for len(steps) > 0 {
		n := slices.IndexFunc(steps, func(s *Step) bool { return !entities.MayShareALook(s.current) })
		if n < 0 {
			n = len(steps)
		}
		n = min(max(n, 1), entities.MostInALook)
		batches, steps = append(batches, steps[:n]), steps[n:]
	}
	return batches
}

// deleteBatch looks again first, since messages may have come since the plan was made.
func deleteBatch(ctx context.Context, bus *core.Bus, steps []*Step, discard bool) error {
	deletions := make([]*entities.Deletion, len(steps))
	for i, s := range steps {
		deletions[i] = &entities.Deletion{Entity: s.current}
	}
	err := bus.Entities.DeleteEachUnless(ctx, deletions, func(h count.Holdings) bool { return !discard && !h.IsVacant() })
	for i, d := range deletions {
		if d.Kept {
			steps[i].Holds = d.Holds
			return fmt.Errorf("%v: %w", d.Ref, ErrHoldsMessages)
		}
		err = cmp.Or(err, d.Refusal)
	}
	if buserr.HasCode(err, buserr.CodeNotFound) && len(steps) == 1 {
		return nil
	}
	return err
}

// inDeletionOrder puts subscriptions before their topics, and forwarders before their targets.
func inDeletionOrder(steps []*Step) []*Step {
	dependants := map[string][]*Step{}
	for _, step := range steps {
		for _, name := range append(targetsOf(step.current.Definition), step.Ref.Topic) {
			dependants[name] = append(dependants[name], step)
		}
	}
	var (
		ordered []*Step
		visit   func(*Step)
	)
	visited := map[*Step]bool{}
	visit = func(step *Step) {
		if visited[step] {
			return
		}
		if visited[step] = true; step.Ref.Kind != mapping.KindSubscription {
			for _, dependant := range dependants[step.Ref.Name] {
				visit(dependant)
			}
		}
		ordered = append(ordered, step)
	}
	for _, step := range steps {
		visit(step)
	}
	return ordered
}
