package reconcile

import (
	"fmt"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// StepTo says what it takes to give the broker one definition. Its Action is empty if that takes nothing. For a new
// entity, the differences are those from the defaults. It fails if another entity has a name that this one needs.
func StepTo(live *Live, d mapping.Definition) (view.Step, error) {
	wanted := []mapping.Definition{d}
	unlisted, collisions := others(live, live.Entities, wanted)
	for _, e := range unlisted {
		if collisions[e.Ref] != nil {
			return view.Step{}, fmt.Errorf("%v needs a name on the broker that %v has: choose another name", d.Ref, e.Ref)
		}
	}
	var p Plan
	if p.compare(live, wanted); len(p.Steps) == 0 {
		return view.Step{Entity: view.EntityOf(d.Ref)}, nil
	}
	step := p.Steps[0]
	if step.Action == view.Create {
		step.Differences = Differences(mapping.Definition{Ref: d.Ref}, d)
	}
	return view.Step{Action: step.Action, Entity: view.EntityOf(d.Ref), Changes: step.Differences, Add: step.Add, Remove: step.Remove}, nil
}
