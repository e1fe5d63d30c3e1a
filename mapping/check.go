package mapping

import (
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/naming"
)

// CollisionError says that two entities need one exchange or queue. RabbitMQ
// would merge most such pairs without a word.
type CollisionError struct {
	// Object is the name of the exchange or queue.
	Object        string
	First, Second Ref
}

func (e *CollisionError) Error() string {
	if e.First == e.Second {
		return fmt.Sprintf("%v is defined twice, in different ways: keep one", e.First)
	}
	return fmt.Sprintf("%v and %v both need the name %q: rename one of them", e.First, e.Second, e.Object)
}

// Check says what is wrong with one entity's name, settings or rules, or returns nil.
func (d Definition) Check() error {
	if err := d.Ref.Check(); err != nil {
		return err
	}
	if err := errors.Join(d.Settings.check(d.Kind), d.checkTargets(), d.checkRules()); err != nil {
		return fmt.Errorf("%v: %w", d.Ref, err)
	}
	return nil
}

func (d Definition) checkTargets() error {
	for _, target := range []string{d.Settings.ForwardTo, d.Settings.ForwardDeadLettersTo} {
		if target == "" {
			continue
		}
		if err := naming.CheckTopic(target); err != nil {
			return fmt.Errorf("forwarding target: %w", err)
		}
	}
	// A subscription may forward to its own topic, because clients do that, and count the hops.
	if own := d.Exchange(); own != "" && (d.Settings.ForwardDeadLettersTo == own || d.Settings.ForwardTo == own && d.Kind != KindSubscription) {
		return fmt.Errorf("forwarding to %q would lead back here: choose another target", own)
	}
	return nil
}

func (d Definition) checkRules() error {
	switch {
	case d.Kind != KindSubscription && d.Rules != nil:
		return errors.New("only a subscription has rules: remove them")
	case d.Kind != KindSubscription:
		return nil
	case d.Rules == nil:
		return errors.New("it has no filter: give it a Value or Rules, or make it a Subscription to take every message")
	}
	if _, err := filter.Compile(d.Rules...); err != nil {
		return err
	}
	_, err := routesFor(d.Rules)
	return err
}

// Definitions checks the topology and returns its entities once each, in the
// order of [Ref.Compare]. Topics that are only implied are not among them.
func (t Topology) Definitions() ([]Definition, error) {
	var (
		definitions []Definition
		errs        []error
	)
	for i, entity := range t {
		if entity == nil {
			return nil, fmt.Errorf("entity %d of the topology is nil", i)
		}
		d := entity.Definition()
		if err := d.Check(); err != nil {
			errs = append(errs, err)
			continue
		}
		definitions = append(definitions, d)
	}
	slices.SortStableFunc(definitions, func(a, b Definition) int { return a.Compare(b.Ref) })
	definitions = slices.CompactFunc(definitions, func(a, b Definition) bool {
		if a.Ref == b.Ref && !a.Equal(b) {
			errs = append(errs, &CollisionError{Object: a.Name, First: a.Ref, Second: b.Ref})
		}
		return a.Ref == b.Ref
	})
	for _, collision := range Collisions(definitions) {
		errs = append(errs, collision)
	}
	if err := errors.Join(append(errs, checkForwardingCycles(definitions))...); err != nil {
		return nil, err
	}
	return definitions, nil
}

// Collisions returns one error for each pair of entities that need the same object.
func Collisions(definitions []Definition) []*CollisionError {
	type object struct {
		name    string
		isQueue bool
	}
	var collisions []*CollisionError
	owners := map[object]Ref{}
	reported := map[[2]Ref]bool{}
	claim := func(o object, claimant Ref) {
		owner, taken := owners[o]
		if !taken {
			owners[o] = claimant
		} else if pair := [2]Ref{owner, claimant}; owner != claimant && !reported[pair] {
			reported[pair] = true
			collisions = append(collisions, &CollisionError{Object: o.name, First: owner, Second: claimant})
		}
	}
	for _, d := range definitions {
		own, shared := d.Layout()
		for _, queue := range own.Queues {
			claim(object{queue.Name, true}, d.Ref)
		}
		for _, exchange := range own.Exchanges {
			claim(object{exchange.Name, false}, d.Ref)
		}
		for _, exchange := range shared.Exchanges {
			claim(object{exchange.Name, false}, TopicRef(d.Topic))
		}
	}
	return collisions
}

// checkForwardingCycles refuses a circle of bindings, in which the broker would drop a message on
// meeting an exchange a second time. Where clients do the forwarding, they end a circle by counting its hops.
func checkForwardingCycles(definitions []Definition) error {
	forwarders := map[string][]Definition{}
	for _, d := range definitions {
		if d.Settings.ForwardTo != "" && !d.EvaluatesOnReceipt() {
			forwarders[d.Exchange()] = append(forwarders[d.Exchange()], d)
		}
	}
	const onPath, cleared = 1, 2
	state := map[string]int{}
	var visit func(exchange string) error
	visit = func(exchange string) error {
		if state[exchange] == cleared {
			return nil
		}
		state[exchange] = onPath
		for _, d := range forwarders[exchange] {
			if state[d.Settings.ForwardTo] == onPath {
				return fmt.Errorf("%v: ForwardTo %q closes a circle of bindings: break it, or give one of its subscriptions a rule with an action", d.Ref, d.Settings.ForwardTo)
			}
			if err := visit(d.Settings.ForwardTo); err != nil {
				return err
			}
		}
		state[exchange] = cleared
		return nil
	}
	for _, d := range definitions {
		if err := visit(d.Exchange()); err != nil {
			return err
		}
	}
	return nil
}
