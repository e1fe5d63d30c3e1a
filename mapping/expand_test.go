package mapping_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

func TestTheDocumentedLayout(t *testing.T) {
	wantObjects(t, expand(t, mapping.Topic{Name: "T"}), "fanout T")
	wantObjects(t, expand(t, mapping.Subscription{Topic: "T", Name: "S"}),
		"fanout T", "fanout T_S-DLE", "queue T_S", "queue T_S-DLQ", "T → T_S", "T_S-DLE → T_S-DLQ")
	wantObjects(t, expand(t, mapping.Queue{Name: "Q"}),
		"fanout Q", "fanout Q-DLE", "queue Q", "queue Q-DLQ", "Q → Q", "Q-DLE → Q-DLQ")
	for _, s := range []mapping.FilteredSubscription{
		{Topic: "T", Name: "S", Value: "v"},
		filtered("S", filter.Correlation{System: map[filter.Field]string{filter.Subject: "v"}}),
		filtered("S", filter.SQL{Expression: "sys.Label = 'v'"}),
	} {
		wantObjects(t, expand(t, s), "fanout T", "direct T-FE", "fanout T_S-DLE", "queue T_S", "queue T_S-DLQ",
			"T → (T-FE)", "T-FE → T_S key v", "T_S-DLE → T_S-DLQ")
	}
}

// A queue's arguments cannot change once it exists.
func TestQueueArguments(t *testing.T) {
	keeping := routing.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1 << 30)}
	for _, c := range []struct {
		settings   mapping.Settings
		live, dead routing.Table
	}{
		{mapping.Settings{}, routing.Table{
			"x-queue-type": "quorum", "x-delivery-limit": int64(1 << 30),
			"x-dead-letter-exchange": "Q-DLE", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
		}, keeping},
		{mapping.Settings{DropExpired: true}, keeping, keeping},
		{mapping.Settings{QueueType: mapping.Classic}, routing.Table{"x-queue-type": "classic", "x-dead-letter-exchange": "Q-DLE"}, routing.Table{"x-queue-type": "classic"}},
	} {
		want := []routing.Queue{{Name: "Q", Arguments: c.live}, {Name: "Q-DLQ", Arguments: c.dead}}
		if diff := cmp.Diff(want, expand(t, mapping.Queue{Name: "Q", Settings: c.settings}).Queues); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", c.settings, diff)
		}
	}
}

func TestWhatOptionsAdd(t *testing.T) {
	base := expand(t, filtered("S"))
	wantObjects(t, base, "fanout T", "fanout T_S-DLE", "queue T_S", "queue T_S-DLQ", "T_S-DLE → T_S-DLQ")
	with := func(s mapping.Settings) mapping.Entity {
		return mapping.Subscription{Topic: "T", Name: "S", Settings: s}
	}
	narrowed := "relbus.subject-" + naming.Digest("v") + ".T_S"
	for name, c := range map[string]struct {
		entity mapping.Entity
		adds   []string
	}{
		"stored settings":    {with(mapping.Settings{MaxDeliveryCount: 3, TimeToLive: 1e9, RequiresSession: true}), []string{"T → T_S"}},
		"none":               {filtered("S", filter.None{}), nil},
		"all beside a value": {filtered("S", filter.Values{"v"}, filter.All{}), []string{"T → T_S"}},
		"SQL":                {filtered("S", filter.SQL{Expression: "p > 1"}), []string{"T → T_S"}},
		"pattern": {filtered("S", filter.Pattern("a.#")), []string{
			"topic relbus.patterns.T", "T → (relbus.patterns.T)", "relbus.patterns.T → T_S key a.#",
		}},
		"property": {filtered("S", filter.Correlation{Properties: map[string]any{"p": 1}}), []string{
			"headers relbus.headers.T", "T → (relbus.headers.T)", "relbus.headers.T → T_S map[p:1 x-match:all-with-x]",
		}},
		"subject and more": {filtered("S", filter.Correlation{System: map[filter.Field]string{filter.Subject: "v", filter.To: "x"}}), []string{
			"direct T-FE", "T → (T-FE)", "headers " + narrowed, "T-FE → (" + narrowed + ") key v", narrowed + " → T_S map[relbus-to:x x-match:all-with-x]",
		}},
		"forwarding": {with(mapping.Settings{ForwardTo: "Q"}), []string{
			"fanout relbus.forward.T_S", "T → (relbus.forward.T_S)", "relbus.forward.T_S → (Q)",
		}},
		"forwarding dead letters": {with(mapping.Settings{ForwardDeadLettersTo: "Q"}), []string{"T → T_S", "T_S-DLE → (Q)"}},
		"partitions": {with(mapping.Settings{Partitions: 1}), []string{
			"x-consistent-hash relbus.partition.T_S", "T → (relbus.partition.T_S)",
			"queue relbus.partition-0.T_S", "relbus.partition.T_S → relbus.partition-0.T_S key 1",
		}},
		"capture": {mapping.Topic{Name: "T", Settings: mapping.Settings{CaptureUnrouted: true}}, []string{"queue relbus.unrouted.T"}},
	} {
		t.Run(name, func(t *testing.T) {
			added, _ := mapping.Diff(base, expand(t, c.entity))
			wantObjects(t, added, c.adds...)
		})
	}
}

func TestOrderAndRepetitionDoNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology := anyTopology.Draw(t, "topology")
		shuffled := rapid.Permutation(slices.Concat(topology, topology)).Draw(t, "shuffled")
		if diff := cmp.Diff(expand(t, topology...), expand(t, shuffled...)); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestAnEntityOwnsWhatGoesWithIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		owners := map[string]mapping.Ref{}
		for _, d := range definitions(t, anyTopology.Draw(t, "topology")...) {
			own, _ := d.Layout()
			for _, object := range objects(own) {
				if other, isTaken := owners[object]; isTaken && other != d.Ref {
					t.Fatalf("%v and %v both own %s", other, d.Ref, object)
				}
				owners[object] = d.Ref
			}
		}
	})
	_, shared := mapping.FilteredSubscription{Topic: "T", Name: "S", Value: "v"}.Definition().Layout()
	wantObjects(t, shared, "fanout T", "direct T-FE", "T → (T-FE)")
}

func TestTheLongestNamesFitTheBroker(t *testing.T) {
	s := filtered("s", filter.Pattern("#"), filter.Correlation{System: map[filter.Field]string{filter.Subject: "v", filter.To: "x"}})
	s.Topic, s.Settings.Partitions = strings.Repeat("t", 249), 128
	layout := expand(t, s, mapping.Queue{Name: strings.Repeat("q", 251), Settings: mapping.Settings{ForwardTo: s.Topic}})
	for _, b := range layout.Bindings {
		if len(b.Source) > 255 || len(b.Destination) > 255 {
			t.Errorf("too long: %+v", b)
		}
	}
	if got := mapping.Recover(layout); len(got) != 3 || len(got[1].Rules) != 2 || got[1].Settings.Partitions != 128 || got[2].Settings.ForwardTo != s.Topic {
		t.Errorf("recovered %+v", got)
	}
}

func TestBindingsSelectWhatRulesSelect(t *testing.T) {
	anyFilter := rapid.OneOf(brokerFilter, brokerFilter, rapid.SampledFrom([]filter.Filter{
		filter.None{}, filter.Values{""}, filter.SQL{Expression: "sys.Label IN ('a', 'b')"}, filter.SQL{Expression: "1 = 0"},
		filter.SQL{Expression: "sys.Label = 'a' AND sys.To = 'b'"}, filter.SQL{Expression: "sys.Label <> 'a'"},
	}))
	rapid.Check(t, func(t *rapid.T) {
		var topology mapping.Topology
		for i := range 6 {
			topology = append(topology, filtered(fmt.Sprint(i), rapid.SliceOfN(anyFilter, 0, 2).Draw(t, "filters")...))
		}
		router, err := routing.FromLayout(expand(t, topology...))
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			m, err := wire.Encode(&wire.Message{
				Subject: rapid.Ptr(anySubject, true).Draw(t, "subject"), To: rapid.Ptr(anySubject, true).Draw(t, "to"),
				CorrelationID:         rapid.Ptr(anySubject, true).Draw(t, "correlation"),
				ApplicationProperties: rapid.MapOf(anyPropertyName, anyValue).Draw(t, "properties"),
			})
			if err != nil {
				t.Fatal(err)
			}
			reached, err := router.Route(nil, "T", m.Key, m.Headers)
			if err != nil {
				t.Fatal(err)
			}
			for _, entity := range topology {
				d := entity.Definition()
				rules, _ := filter.Compile(d.Rules...)
				copies, _ := rules.Evaluate(wire.ForRules(&m))
				// Where receivers run the rules, the broker may let more through, but never less.
				if isSelected, isRouted := len(copies) > 0, slices.Contains(reached, d.Queue()); isSelected != isRouted && (isSelected || !d.EvaluatesOnReceipt()) {
					t.Fatalf("rules %v, message %+v: selected %v, routed %v", d.Rules, m, isSelected, isRouted)
				}
			}
		}
	})
}

func TestEvaluatesOnReceipt(t *testing.T) {
	for expression, want := range map[string]bool{"sys.Label = 'a'": false, "1 = 1": false, "p = 1": true, "sys.Label = 'a' AND p = 1": true} {
		if got := filtered("S", filter.SQL{Expression: expression}).Definition().EvaluatesOnReceipt(); got != want {
			t.Errorf("%s: got %v", expression, got)
		}
	}
	s := filtered("S", filter.All{})
	if s.Rules[0].Action = (&filter.Action{Expression: "SET p = 1"}); !s.Definition().EvaluatesOnReceipt() {
		t.Error("the broker cannot run an action")
	}
}
