package catalog

import (
	"slices"

	"github.com/relbus/relbus/mapping"
)

// index is the stored entities, by each way in which they are looked up.
type index struct {
	entries map[mapping.Ref]*Entry
	// subscriptions lists the stored subscriptions of each topic.
	subscriptions map[string]map[mapping.Ref]bool
	// forwarders lists the entities with ForwardTo. It is replaced, never changed.
	forwarders []*Entry
}

func newIndex() index {
	return index{entries: map[mapping.Ref]*Entry{}, subscriptions: map[string]map[mapping.Ref]bool{}}
}

func (x *index) put(e *Entry) {
	x.remove(e.Ref)
	x.entries[e.Ref] = e
	if e.Settings.ForwardTo != "" {
		x.forwarders = append(slices.Clip(x.forwarders), e)
	}
	if e.Kind == mapping.KindSubscription {
		if x.subscriptions[e.Topic] == nil {
			x.subscriptions[e.Topic] = map[mapping.Ref]bool{}
		}
		x.subscriptions[e.Topic][e.Ref] = true
	}
}

func (x *index) remove(ref mapping.Ref) {
	if before := x.entries[ref]; before != nil && before.Settings.ForwardTo != "" {
		x.forwarders = slices.DeleteFunc(slices.Clone(x.forwarders), func(e *Entry) bool { return e == before })
	}
	delete(x.entries, ref)
	if delete(x.subscriptions[ref.Topic], ref); len(x.subscriptions[ref.Topic]) == 0 {
		delete(x.subscriptions, ref.Topic)
	}
}
