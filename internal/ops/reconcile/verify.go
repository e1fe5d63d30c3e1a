package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Kind is a kind of finding.
type Kind string

// The kinds. The last three are notes, and the others problems.
const (
	Missing  Kind = "missing"
	Stray    Kind = "stray"
	Unbound  Kind = "unbound"
	Orphaned Kind = "orphaned"
	Differs  Kind = "differs"
	Collides Kind = "collides"

	Arguments Kind = "arguments"
	Foreign   Kind = "foreign"
	Unlisted  Kind = "unlisted"
)

// IsProblem tells a fault from a note.
func (k Kind) IsProblem() bool { return k != Arguments && k != Foreign && k != Unlisted }

// Finding is one thing that is not as it should be.
type Finding struct {
	Kind Kind
	// Ref is zero if no entity is concerned, and Object nil if no one object is.
	Ref    mapping.Ref
	Object *view.Object
	// Detail says more, with the way out.
	Detail string
	// Repairable says that [Report.Repair] will mend it.
	Repairable bool
}

// Report is the outcome of [Verify].
type Report struct {
	Findings []Finding
	// Entities is how many were checked.
	Entities int
	// Live is the virtual host that was checked.
	Live *Live

	restore []mapping.Definition
	ensure  mapping.Topology
}

// Verify checks the broker against a topology or, if that is nil, against what
// its own bindings and records say.
func Verify(ctx context.Context, bus *core.Bus, topology mapping.Topology) (*Report, error) {
	wanted, err := topology.Definitions()
	if err != nil {
		return nil, err
	}
	live, err := Read(ctx, bus)
	if err != nil {
		return nil, err
	}
	r := &Report{Live: live}
	owners, blocked := slices.Clone(wanted), false
	if topology == nil {
		for _, e := range live.Entities {
			if e.Kind != mapping.KindTopic || !isGuess(e) {
				wanted = append(wanted, e.Definition)
			}
		}
		owners = wanted
	} else {
		unlisted, collisions := others(live, live.Entities, wanted)
		for _, e := range unlisted {
			owners = append(owners, e.Definition)
			if err := collisions[e.Ref]; err != nil {
				blocked = true
				r.add(Finding{Kind: Collides, Ref: e.Ref, Detail: err.Error()})
			} else {
				r.add(Finding{Kind: Unlisted, Ref: e.Ref, Detail: "it is not in the file"})
			}
		}
	}
	r.Entities = len(wanted)
	r.checkEntities(live, wanted, topology != nil, blocked)
	r.checkForeignBindings(live, wanted)
	r.checkOrphans(live, owners)
	return r, nil
}

// Repair restores what is missing. It removes nothing, and changes no stored setting or rule.
func (r *Report) Repair(ctx context.Context, bus *core.Bus) error {
	if len(r.ensure) > 0 {
		if err := bus.Entities.Ensure(ctx, r.ensure, false); err != nil {
			return err
		}
	}
	if len(r.restore) == 0 {
		return nil
	}
	return bus.Entities.DeclareMissing(ctx, r.restore)
}

// Only narrows a report to an entity and, for a topic, its subscriptions. Its Repair then touches no other.
func (r *Report) Only(ref mapping.Ref) *Report {
	isOther := func(other mapping.Ref) bool {
		return other != ref && (ref.Kind != mapping.KindTopic || other.Topic != ref.Name)
	}
	return &Report{
		Findings: slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return isOther(f.Ref) }),
		Live:     r.Live,
		restore:  slices.DeleteFunc(slices.Clone(r.restore), func(d mapping.Definition) bool { return isOther(d.Ref) }),
		ensure:   slices.DeleteFunc(slices.Clone(r.ensure), func(e mapping.Entity) bool { return isOther(e.Definition().Ref) }),
	}
}

func (r *Report) add(f Finding) { r.Findings = append(r.Findings, f) }

const lostFilter = "no binding leads to it and nothing records its filter, so it gets no messages: repair it from a topology file, or remove it"

func (r *Report) checkEntities(live *Live, wanted []mapping.Definition, fromFile, blocked bool) {
	told := seen{}
	for i, drift := range mapping.Drift(live.Layout, wanted) {
		d := wanted[i]
		drift = withoutNarrowing(d, drift)
		current, known := live.byRef[d.Ref]
		isNew := fromFile && (!known || !isStored(current) && (HasLostItsFilter(current) || !live.has(d.Ref)))
		repairable := !blocked
		if !fromFile && HasLostItsFilter(current) {
			r.add(Finding{Kind: Unbound, Ref: d.Ref, Detail: lostFilter})
		}
		// Bindings are all that a default entity has, and they are compared below.
		if fromFile && !isNew && (isStored(current) || !d.IsDefault()) {
			current.Settings.QueueType = ""
			for _, difference := range Differences(current.Definition, d) {
				repairable = false
				r.add(Finding{Kind: Differs, Ref: d.Ref, Detail: difference.String() + ": apply the file to change it"})
			}
		}

		for _, object := range told.objectsOf(drift.Add) {
			r.add(Finding{Kind: Missing, Ref: d.Ref, Object: &object, Repairable: repairable})
		}
		for _, object := range told.objectsOf(drift.Remove) {
			r.add(Finding{Kind: Stray, Ref: d.Ref, Object: &object, Detail: "applying a topology file removes it"})
		}
		r.checkArguments(live, d, fromFile)

		d.Settings.QueueType = cmp.Or(live.queueType(d.Ref), d.Settings.QueueType)
		switch lacks := len(drift.Add.Exchanges)+len(drift.Add.Queues)+len(drift.Add.Bindings) > 0; {
		case !lacks || !repairable:
		case isNew:
			r.ensure = append(r.ensure, d)
		default:
			r.restore = append(r.restore, d)
		}
	}
}

// withoutNarrowing accepts a subscription that is bound to its whole topic although the broker could narrow its
// SQL rules. The first release binds it so, and it gets the same messages.
func withoutNarrowing(d mapping.Definition, drift mapping.Change) mapping.Change {
	isWide := func(b routing.Binding) bool { return b.Source == d.Topic }
	_, shared := d.Layout()
	if !slices.ContainsFunc(drift.Remove.Bindings, isWide) || !slices.ContainsFunc(shared.Exchanges, func(e routing.Exchange) bool { return isNarrowing(e.Name) }) {
		return drift
	}
	// With that binding it needs no other way in.
	isBehindTopic := func(name string) bool {
		h, _ := naming.ParseHelper(name)
		return h.Role == naming.RoleSubject || name != d.Topic && slices.ContainsFunc(shared.Exchanges, func(e routing.Exchange) bool { return e.Name == name })
	}
	drift.Remove.Bindings = slices.DeleteFunc(drift.Remove.Bindings, isWide)
	drift.Add.Exchanges = slices.DeleteFunc(drift.Add.Exchanges, func(e routing.Exchange) bool { return isBehindTopic(e.Name) })
	drift.Add.Bindings = slices.DeleteFunc(drift.Add.Bindings, func(b routing.Binding) bool { return isBehindTopic(b.Source) || isBehindTopic(b.Destination) })
	return drift
}

func isNarrowing(exchange string) bool {
	h, _ := naming.ParseHelper(exchange)
	return h.Role == naming.RoleSQL
}

// checkArguments notes the objects that were declared otherwise than relbus would.
func (r *Report) checkArguments(live *Live, d mapping.Definition, fromFile bool) {
	if !fromFile || d.Settings.QueueType == "" {
		d.Settings.QueueType = live.queueType(d.Ref)
	}
	own, _ := d.Layout()
	for _, want := range own.Exchanges {
		if have, ok := live.exchanges[want.Name]; ok && have.Type != want.Type {
			r.add(Finding{
				Kind: Arguments, Ref: d.Ref, Object: &view.Object{Type: "exchange", Name: want.Name},
				Detail: fmt.Sprintf("its type is %s, where relbus declares %s", have.Type, want.Type),
			})
		}
	}
	for _, want := range own.Queues {
		if have, ok := live.queues[want.Name]; ok {
			if detail := compareArguments(have.Arguments, want.Arguments); detail != "" {
				r.add(Finding{Kind: Arguments, Ref: d.Ref, Object: &view.Object{Type: "queue", Name: want.Name}, Detail: detail})
			}
		}
	}
}

func compareArguments(have, want routing.Table) string {
	text := func(value any) string {
		if value == nil {
			return "none"
		}
		return fmt.Sprint(value)
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(have)), maps.Keys(want))
	slices.Sort(keys)
	var parts []string
	for _, key := range slices.Compact(keys) {
		if text(have[key]) != text(want[key]) {
			parts = append(parts, fmt.Sprintf("%s is %s (relbus: %s)", key, text(have[key]), text(want[key])))
		}
	}
	return strings.Join(parts, ", ")
}

// checkForeignBindings notes what reaches an entity's queue from outside its topic.
func (r *Report) checkForeignBindings(live *Live, wanted []mapping.Definition) {
	byQueue := map[string]mapping.Ref{}
	for _, d := range wanted {
		byQueue[d.Queue()] = d.Ref
	}
	for _, b := range live.Layout.Bindings {
		ref, ok := byQueue[b.Destination]
		_, isHelper := naming.ParseHelper(b.Source)
		if ok && !b.ToExchange && !isHelper && b.Source != ref.Exchange() && b.Source != naming.FilterExchange(ref.Topic) {
			r.add(Finding{Kind: Foreign, Ref: ref, Object: new(bindingObject(b)), Detail: "it lets in messages from elsewhere"})
		}
	}
}

func deadExchangeOf(ref mapping.Ref) string { return naming.DeadLetterExchange(ref.Queue()) }

// checkOrphans finds the objects that are named as part of an entity, and belong to none.
func (r *Report) checkOrphans(live *Live, owners []mapping.Definition) {
	queues, exchanges := map[string]bool{}, map[string]bool{}
	for _, d := range owners {
		own, shared := d.Layout()
		for _, queue := range own.Queues {
			queues[queue.Name] = true
		}
		for _, exchange := range slices.Concat(own.Exchanges, shared.Exchanges) {
			exchanges[exchange.Name] = true
		}
	}
	feeds := map[string]bool{}
	for _, b := range live.Layout.Bindings {
		feeds[b.Source] = true
	}
	// The owner's name in a helper of the greatest length may be cut, so that one is given the benefit of the doubt.
	servesNobody := func(name string) bool {
		h, ok := naming.ParseHelper(name)
		return ok && h.Owner != "" && len(name) < 250 && !queues[h.Owner] && !exchanges[h.Owner] && !live.hasQueue(h.Owner)
	}
	orphan := func(kind, name, detail string) {
		r.add(Finding{Kind: Orphaned, Object: &view.Object{Type: kind, Name: name}, Detail: detail})
	}
	const ownerGone = "the entity that it served is gone"
	for _, queue := range live.Layout.Queues {
		owner, isDeadQueue := naming.ParseDeadLetterQueue(queue.Name)
		switch {
		case queues[queue.Name]:
		case live.hasExchange(naming.DeadLetterExchange(queue.Name)):
			r.add(Finding{Kind: Unbound, Object: &view.Object{Type: "queue", Name: queue.Name}, Detail: lostFilter})
		case isDeadQueue && !live.hasQueue(owner), servesNobody(queue.Name):
			orphan("queue", queue.Name, ownerGone+"; it may still hold messages")
		}
	}
	for _, exchange := range live.Layout.Exchanges {
		owner, isDeadExchange := naming.ParseDeadLetterExchange(exchange.Name)
		_, isFilterExchange := naming.ParseFilterExchange(exchange.Name)
		switch {
		case exchanges[exchange.Name]:
		case isFilterExchange && !feeds[exchange.Name]:
			orphan("exchange", exchange.Name, "no filtered subscription is bound to it")
		case isDeadExchange && !live.hasQueue(owner), servesNobody(exchange.Name):
			orphan("exchange", exchange.Name, ownerGone)
		case isNarrowing(exchange.Name) && !feeds[exchange.Name]:
			orphan("exchange", exchange.Name, "no subscription with a SQL rule is bound to it")
		}
	}
}
