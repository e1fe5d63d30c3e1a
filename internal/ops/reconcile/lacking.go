package reconcile

import (
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

// Lacking lists, for each definition, the objects that [Verify] would find missing from a layout.
// One that several of them need is listed for each.
func Lacking(layout routing.Layout, definitions []mapping.Definition) [][]view.Object {
	lacking := make([][]view.Object, len(definitions))
	for i, drift := range mapping.Drift(layout, definitions) {
		if len(drift.Add.Exchanges)+len(drift.Add.Queues)+len(drift.Add.Bindings) > 0 {
			lacking[i] = seen{}.objectsOf(withoutNarrowing(definitions[i], drift).Add)
		}
	}
	return lacking
}
