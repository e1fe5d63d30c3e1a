package diagram

import (
	"strings"
	"testing"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

func TestDrawingKeepsBoxesApartAndMarksWhatIsMissing(t *testing.T) {
	topology := mapping.Topology{
		mapping.Subscription{Topic: "t", Name: strings.Repeat("long", 40), Settings: mapping.Settings{Partitions: 3}},
		mapping.FilteredSubscription{Topic: "t", Name: "a", Rules: []filter.Rule{{Filter: filter.Values{"x", "y"}}}},
		mapping.Subscription{Topic: "t", Name: "on", Settings: mapping.Settings{ForwardDeadLettersTo: "q"}},
		mapping.Queue{Name: "q", Settings: mapping.Settings{ForwardTo: "t"}},
	}
	definitions, _ := topology.Definitions()
	live, err := mapping.Expand(topology)
	if err != nil {
		t.Fatal(err)
	}
	live, _ = mapping.Diff(routing.Layout{
		Queues: []routing.Queue{{Name: "t_a-DLQ"}}, Bindings: []routing.Binding{{Source: "t-FE", Destination: "t_a", Key: "y"}},
	}, live)

	d := Needed(definitions, live).Draw()
	var missing []string
	for i, a := range d.Boxes {
		if a.Missing {
			missing = append(missing, a.Name)
		}
		if a.X+a.Width > d.Width || a.Y+a.Height > d.Height || widthOf(a.Text) > a.Width {
			t.Errorf("%+v does not fit", a)
		}
		for _, b := range d.Boxes[:i] {
			if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
				t.Errorf("%s lies on %s", a.Name, b.Name)
			}
		}
	}
	for _, a := range d.Arrows {
		if a.Missing {
			missing = append(missing, a.Label)
		}
	}
	if got := strings.Join(missing, "; "); got != "t_a-DLQ; x, y" {
		t.Errorf("missing are %q", got)
	}
}
