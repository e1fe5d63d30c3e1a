package topology

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology/internal/tree"
)

// check runs the checks of [mapping] part by part, so that each fault has its place.
func (r *reader) check() mapping.Topology {
	if len(r.entities) == 0 && len(r.errors) == 0 {
		r.warn("empty", r.wholeFile(), "the file defines no topic, subscription or queue")
	}
	var entities []*entity
	byRef := map[mapping.Ref]*entity{}
	for _, e := range r.entities {
		if r.errors.isFull() {
			return nil
		}
		if !r.checkEntity(e) {
			continue
		}
		switch first := byRef[e.Ref]; {
		case first == nil:
			byRef[e.Ref], entities = e, append(entities, e)
		case first.Definition().Equal(e.Definition()):
			r.warn("duplicate", e.at, "%v is also defined at %v", e.Ref, placeOf(first.at))
		default:
			r.fail(e.at, "%v is also defined at %v, in another way: keep one", e.Ref, placeOf(first.at))
		}
	}
	r.checkCollisions(entities)
	r.advise(entities)
	if len(r.errors) > 0 {
		return nil
	}

	slices.SortFunc(entities, func(a, b *entity) int { return a.Compare(b.Ref) })
	topology := make(mapping.Topology, len(entities))
	for i, e := range entities {
		topology[i] = entityOf(e.Definition())
	}
	// What is left to find is a circle of forwarding. Its error starts with an entity on it.
	if _, err := topology.Definitions(); err != nil {
		e := entities[max(0, slices.IndexFunc(entities, func(e *entity) bool { return strings.HasPrefix(err.Error(), e.String()) }))]
		r.failWith(e.placeOfSetting("forwardTo"), err)
	}
	return topology
}

func (r *reader) failWith(at *tree.Location, err error) {
	r.fail(at, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
}

func (e *entity) placeOfSetting(key string) *tree.Location { return cmp.Or(e.settingAt[key], e.at) }

func (e *entity) Definition() mapping.Definition { return e.with(e.settings, e.rules...) }

func (e *entity) with(s mapping.Settings, rules ...rule) mapping.Definition {
	d := mapping.Definition{Ref: e.Ref, Settings: s}
	if e.Kind == mapping.KindSubscription {
		d.Rules = make([]filter.Rule, len(rules))
		for i := range rules {
			d.Rules[i] = rules[i].Rule
		}
	}
	return d.Definition()
}

// checkEntity reports whether the entity's name is good. It drops the rules that are not.
func (r *reader) checkEntity(e *entity) bool {
	if err := e.Check(); err != nil {
		r.failWith(e.at, err)
		return false
	}
	whole := e.Definition().Check()
	if whole == nil {
		return true
	}

	faults := r.faults
	for _, s := range settings {
		var alone mapping.Settings
		reflect.ValueOf(s.field(&alone)).Elem().Set(reflect.ValueOf(s.field(&e.settings)).Elem())
		if err := e.with(alone).Check(); err != nil {
			r.failWith(e.placeOfSetting(s.key), err)
		}
	}
	names := map[string]*tree.Location{}
	e.rules = slices.DeleteFunc(e.rules, func(candidate rule) bool {
		if first := names[candidate.Name]; first != nil {
			r.fail(candidate.at, "%v: the rule %.60q is also defined at %v: rename one", e.Ref, candidate.Name, placeOf(first))
			return true
		}
		names[candidate.Name] = candidate.at
		return !r.checkRule(e, candidate)
	})
	if r.faults == faults { // Each part is fine, but they do not go together.
		r.failWith(e.placeOfSetting("forwardTo"), whole)
	}
	return true
}

func (r *reader) checkRule(e *entity, candidate rule) bool {
	if candidate.Name == "" {
		r.fail(candidate.at, "%v: a rule's name is empty: give it one", e.Ref)
		return false
	}
	passes := func(part filter.Rule, written *tree.Node) bool {
		err := e.with(mapping.Settings{}, rule{Rule: part}).Check()
		if err == nil {
			return true
		}
		at := candidate.at
		if written != nil {
			at = written.At
			if syntax, ok := errors.AsType[*filter.SyntaxError](err); ok {
				exact, _ := written.CharAt(syntax.Column)
				at = cmp.Or(exact, at)
			}
		}
		r.failWith(at, err)
		return false
	}
	if !passes(filter.Rule{Name: candidate.Name, Filter: filter.All{}}, nil) {
		return false
	}
	filterPasses := passes(filter.Rule{Name: candidate.Name, Filter: candidate.Filter}, candidate.filterNode)
	return passes(filter.Rule{Name: candidate.Name, Filter: filter.All{}, Action: candidate.Action}, candidate.actionNode) && filterPasses
}

func (r *reader) checkCollisions(entities []*entity) {
	definitions := make([]mapping.Definition, len(entities))
	places := map[mapping.Ref]*tree.Location{}
	for i, e := range entities {
		// Helper objects cannot collide unless their owners do, so settings, which may be bad, are left out.
		definitions[i], places[e.Ref] = e.with(mapping.Settings{}, e.rules...), e.at
		if topic := mapping.TopicRef(e.Topic); e.Kind == mapping.KindSubscription && places[topic] == nil {
			places[topic] = e.at
		}
	}
	for _, c := range mapping.Collisions(definitions) {
		r.fail(places[c.Second], "%v and %v, at %v, both need the name %q: rename one of them", c.Second, c.First, placeOf(places[c.First]), c.Object)
	}
}

// entityOf returns the simplest of the four entities that has the definition d.
func entityOf(d mapping.Definition) mapping.Entity {
	switch d.Kind {
	case mapping.KindTopic:
		return mapping.Topic{Name: d.Name, Settings: d.Settings}
	case mapping.KindQueue:
		return mapping.Queue{Name: d.Name, Settings: d.Settings}
	default:
	}
	if len(d.Rules) == 1 && d.Rules[0].Name == filter.DefaultRule && d.Rules[0].Action == nil {
		switch f := d.Rules[0].Filter.(type) {
		case filter.All:
			return mapping.Subscription{Topic: d.Topic, Name: d.Name, Settings: d.Settings}
		case filter.Values:
			if len(f) == 1 && f[0] != "" {
				return mapping.FilteredSubscription{Topic: d.Topic, Name: d.Name, Value: f[0], Settings: d.Settings}
			}
		}
	}
	return mapping.FilteredSubscription{Topic: d.Topic, Name: d.Name, Rules: d.Rules, Settings: d.Settings}
}
