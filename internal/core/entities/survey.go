package entities

import (
	"errors"
	"slices"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// survey is what the broker has that concerns some definitions.
type survey struct {
	layout   routing.Layout
	entities map[mapping.Ref]catalog.Entity
	// complete says that the layout has the bindings too, not just the names that AMQP can ask after.
	complete bool
}

// checkCollisions refuses definitions that need an object of another entity on the broker.
func (s *survey) checkCollisions(definitions []mapping.Definition) error {
	wanted := map[mapping.Ref]bool{}
	for _, d := range definitions {
		wanted[d.Ref] = true
	}
	var all []mapping.Definition
	for ref, e := range s.entities {
		if !wanted[ref] && !s.isGuess(e) {
			all = append(all, e.Definition)
		}
	}
	slices.SortFunc(all, func(a, b mapping.Definition) int { return a.Compare(b.Ref) })
	for _, d := range definitions {
		wanted[mapping.TopicRef(d.Topic)] = true
	}
	var errs []error
	for _, collision := range mapping.Collisions(append(all, definitions...)) {
		if wanted[collision.Second] {
			errs = append(errs, buserr.Invalid(collision))
		}
	}
	return errors.Join(errs...)
}

// isGuess recognises a queue that was taken for some topic's subscription for
// lack of any binding, and an unused -DLE that was taken for a topic. Either
// may be the remains of a wanted entity, after a crash.
func (s *survey) isGuess(e catalog.Entity) bool {
	if !e.CreatedAt.IsZero() {
		return false
	}
	if _, ok := naming.ParseDeadLetterExchange(e.Name); ok && e.Kind == mapping.KindTopic {
		return !slices.ContainsFunc(s.layout.Bindings, func(b routing.Binding) bool { return b.Source == e.Name })
	}
	return e.Kind == mapping.KindSubscription && len(e.Rules) == 0
}
