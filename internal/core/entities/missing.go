package entities

import (
	"context"
	"slices"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

// missingOnly narrows the definitions of one call to what the broker lacks.
type missingOnly struct {
	*parts
	// begun has the entities that were missing at an earlier attempt of this call. What exists of them is its own half-done work.
	begun map[mapping.Ref]bool
}

// narrow returns the definitions to apply, and all of them as they will then be. An entity that exists keeps its
// present definition, which is applied only if objects of it may be missing, as they are if its creator died.
func (m missingOnly) narrow(ctx context.Context, wanted []mapping.Definition) (toApply, all []mapping.Definition, err error) {
	s, err := surveyor{m.parts}.survey(ctx, wanted)
	if err != nil {
		return nil, nil, err
	}
	hasQueue := map[string]bool{}
	for _, queue := range s.layout.Queues {
		hasQueue[queue.Name] = true
	}
	var existing []mapping.Definition
	for _, d := range wanted {
		current, exists := s.entities[d.Ref]
		// Settings are stored before the queue is made, and bindings come after it.
		exists = exists && (d.Kind == mapping.KindTopic || hasQueue[d.Queue()])
		isUnbound := s.complete && d.Kind == mapping.KindSubscription && len(current.Rules) == 0
		isStored := m.Catalog.Stored(d.Ref) != nil
		switch {
		case !exists, !isStored && (isUnbound || m.begun[d.Ref]):
			m.begun[d.Ref] = true
			toApply, all = append(toApply, d), append(all, d)
		case !isStored && !s.complete && d.Kind == mapping.KindSubscription: // Its rules cannot be seen.
			all = append(all, current.Definition)
		default:
			existing, all = append(existing, current.Definition), append(all, current.Definition)
		}
	}
	for i, change := range mapping.Drift(s.layout, existing) {
		if !s.complete || !isEmpty(change.Add) {
			toApply = append(toApply, existing[i])
		}
	}
	slices.SortFunc(toApply, func(a, b mapping.Definition) int { return a.Compare(b.Ref) })
	return toApply, all, nil
}

func isEmpty(l routing.Layout) bool { return len(l.Exchanges)+len(l.Queues)+len(l.Bindings) == 0 }
