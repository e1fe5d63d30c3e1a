package mapping_test

import (
	"flag"
	"fmt"
	"slices"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

func expand(t rapid.TB, entities ...mapping.Entity) routing.Layout {
	t.Helper()
	layout, err := mapping.Expand(entities)
	if err != nil {
		t.Fatal(err)
	}
	return layout
}

func definitions(t rapid.TB, entities ...mapping.Entity) []mapping.Definition {
	t.Helper()
	all, err := mapping.Topology(entities).Definitions()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// objects has a line for each object. An exchange that is bound to is in parentheses.
func objects(layout routing.Layout) []string {
	var lines []string
	for _, e := range layout.Exchanges {
		lines = append(lines, fmt.Sprint(e.Type, " ", e.Name))
	}
	for _, q := range layout.Queues {
		lines = append(lines, "queue "+q.Name)
	}
	for _, b := range layout.Bindings {
		line := b.Source + " → " + b.Destination
		if b.ToExchange {
			line = b.Source + " → (" + b.Destination + ")"
		}
		if b.Key != "" {
			line += " key " + b.Key
		}
		if len(b.Arguments) > 0 {
			line += fmt.Sprint(" ", b.Arguments)
		}
		lines = append(lines, line)
	}
	return lines
}

func wantObjects(t rapid.TB, got routing.Layout, want ...string) {
	t.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(objects(got))), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
}

// without drops the objects that have these lines.
func without(layout routing.Layout, lines ...string) routing.Layout {
	gone := func(one routing.Layout) bool { return slices.Contains(lines, objects(one)[0]) }
	return routing.Layout{
		Exchanges: slices.DeleteFunc(slices.Clone(layout.Exchanges), func(e routing.Exchange) bool { return gone(routing.Layout{Exchanges: []routing.Exchange{e}}) }),
		Queues:    slices.DeleteFunc(slices.Clone(layout.Queues), func(q routing.Queue) bool { return gone(routing.Layout{Queues: []routing.Queue{q}}) }),
		Bindings:  slices.DeleteFunc(slices.Clone(layout.Bindings), func(b routing.Binding) bool { return gone(routing.Layout{Bindings: []routing.Binding{b}}) }),
	}
}

func filtered(name string, filters ...filter.Filter) mapping.FilteredSubscription {
	s := mapping.FilteredSubscription{Topic: "T", Name: name, Rules: []filter.Rule{}}
	for i, f := range filters {
		s.Rules = append(s.Rules, filter.Rule{Name: fmt.Sprint("r", i), Filter: f})
	}
	return s
}

// Few values, so that filters and messages often meet.
var (
	anySubject      = rapid.SampledFrom([]string{"a", "A", "b", "a.b", "a.b.c", "*"})
	anyPropertyName = rapid.SampledFrom([]string{"p", "P", "x-p", "x-match", "CC", "relbus-to"})
	anyValue        = rapid.SampledFrom([]any{"a", "1", 1, int8(1), uint64(1), 1.0, float32(1), true, []byte("a")})
)

var anyCorrelation = rapid.Custom(func(t *rapid.T) filter.Filter {
	return filter.Correlation{
		System:     rapid.MapOfN(rapid.SampledFrom([]filter.Field{filter.Subject, filter.To, filter.CorrelationID}), anySubject, 0, 2).Draw(t, "system"),
		Properties: rapid.MapOfN(anyPropertyName, anyValue, 0, 2).Draw(t, "properties"),
	}
}).Filter(func(f filter.Filter) bool {
	c := f.(filter.Correlation)
	return len(c.System)+len(c.Properties) > 0
})

// brokerFilter is one that bindings can express and that selects something.
var brokerFilter = rapid.OneOf(anyCorrelation, anyCorrelation,
	rapid.Map(rapid.SliceOfN(anySubject, 1, 2), func(values []string) filter.Filter { return filter.Values(values) }),
	rapid.SampledFrom([]filter.Filter{filter.Pattern("a.*"), filter.Pattern("#"), filter.Pattern("*"), filter.Pattern("#.b.#"), filter.All{}}))

// anyTopology has names that are easy to confuse, and the settings that show in a layout.
var anyTopology = rapid.Custom(func(t *rapid.T) mapping.Topology {
	name := rapid.SampledFrom([]string{"a", "b", "a_b", "b_a", "a-FE", "a_b-DLQ"})
	settings := rapid.SampledFrom([]mapping.Settings{
		{}, {}, {QueueType: mapping.Classic}, {Partitions: 2}, {ForwardTo: "sink"}, {ForwardDeadLettersTo: "sink"},
	})
	topology := mapping.Topology{mapping.Queue{Name: "sink"}}
	for range rapid.IntRange(1, 6).Draw(t, "entities") {
		topic := mapping.Topic{Name: name.Draw(t, "name")}
		var added mapping.Topology
		switch rapid.IntRange(0, 4).Draw(t, "kind") {
		case 0:
			topic.Settings.CaptureUnrouted = rapid.Bool().Draw(t, "captures")
			added = mapping.Topology{topic}
		case 1:
			added = mapping.Topology{mapping.Queue{Name: topic.Name, Settings: settings.Draw(t, "settings")}}
		default:
			s := filtered(name.Draw(t, "subscription"), rapid.SliceOfN(brokerFilter, 1, 3).Draw(t, "filters")...)
			s.Topic, s.Settings = topic.Name, settings.Draw(t, "settings")
			added = mapping.Topology{topic, s}
		}
		if _, err := slices.Concat(topology, added).Definitions(); err == nil {
			topology = append(topology, added...)
		}
	}
	return topology
})
