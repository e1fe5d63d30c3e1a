package mapping_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/testenv/rulegen"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

func sql(name, expression string) mapping.FilteredSubscription {
	return filtered(name, filter.SQL{Expression: expression})
}

func routerOf(t rapid.TB, entities ...mapping.Entity) *routing.Router {
	t.Helper()
	router, layout := routing.New(), expand(t, entities...)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, exchange := range layout.Exchanges {
		check(router.AddExchange(exchange))
	}
	for _, queue := range layout.Queues {
		check(router.AddQueue(queue))
	}
	for _, binding := range layout.Bindings {
		check(router.AddBinding(binding))
	}
	return router
}

func reached(t rapid.TB, router *routing.Router, key string, headers routing.Table) []string {
	t.Helper()
	trace, err := router.Explain("T", key, headers)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Sorted(slices.Values(trace.Queues))
}

// Brokers hold objects under these names, so they can never change.
func TestTheObjectsOfANarrowedRule(t *testing.T) {
	stage := "relbus.sql-" + naming.Digest("region\x00string\x00n\x00int64\x00") + "-"
	own, shared := sql("S", "region = 'eu' AND total > 5 AND n = 7").Definition().Layout()
	wantObjects(t, routing.Layout{Exchanges: shared.Exchanges, Bindings: slices.Concat(shared.Bindings, own.Bindings)},
		"fanout T", "fanout "+stage+"0.T", "headers "+stage+"1.T", "headers "+stage+"2.T", "T → ("+stage+"2.T)", "T_S-DLE → T_S-DLQ",
		stage+"2.T → T_S map[n:7 region:eu x-match:all-with-x]", stage+"1.T → T_S map[region:eu x-match:all-with-x]", stage+"0.T → T_S")
}

func TestWhatTheBrokerRulesOut(t *testing.T) {
	router := routerOf(t, sql("eu", "region = 'eu'"), sql("us", "region IN ('us', 'ca') AND total > 5"), sql("7", "7 = n"), sql("8", "n = 8"),
		sql("a1", "a = 'x' AND b = 1"), sql("a2", "a = 'x' AND b = 2"), sql("a3", "a = 'y' AND b = 1"))
	known := routing.Table{"region": "eu", "n": int64(7), "a": "x", "b": int64(1)}
	for _, c := range []struct {
		drop, add string
		value     any
		want      string
	}{
		{want: "[T_7 T_a1 T_eu]"},
		{"region", "region", "ca", "[T_7 T_a1 T_us]"},
		{"region", "region", "mars", "[T_7 T_a1 T_eu T_us]"},
		{"region", "Region", "eu", "[T_7 T_a1 T_eu T_us]"},
		{"", "Region", "us", "[T_7 T_a1 T_eu]"},
		{"n", "n", int8(8), "[T_8 T_a1 T_eu]"},
		{"n", "n", 8.0, "[T_7 T_8 T_a1 T_eu]"},
		{"n", "n", "8", "[T_7 T_8 T_a1 T_eu]"},
		{"b", "b", int64(3), "[T_7 T_a1 T_a2 T_eu]"},
		{"a", "a", "z", "[T_7 T_a1 T_a2 T_a3 T_eu]"},
	} {
		headers := routing.Table{c.add: c.value}
		for name, value := range known {
			if name != c.drop {
				headers[name] = value
			}
		}
		if got := fmt.Sprint(reached(t, router, "", headers)); got != c.want {
			t.Errorf("%v reached %s, want %s", headers, got, c.want)
		}
	}
}

func TestRulesThatTheBrokerCannotNarrow(t *testing.T) {
	many := "n IN (0"
	for i := range 32 {
		many += fmt.Sprint(", ", i+1)
	}
	for _, expression := range []string{
		"n > 1", "n <> 1", "NOT (n = 1)", "n NOT IN (1)", "n = 1 OR m > 1", "n = 1.0", "n IN (1, NULL)", "n = m", "n + 0 = 1", many + ")",
		"sys.CorrelationId = 'a'", "sys.To = 1", "CC = 'a'", "DeadLetterReason = 'a'", "n = 1 OR sys.Label = 'a'",
	} {
		if own, _ := sql("S", expression).Definition().Layout(); !slices.Contains(objects(own), "T → T_S") {
			t.Errorf("%s: got %q, want a binding to the whole topic", expression, objects(own))
		}
	}
}

func TestNarrowingNeverChangesWhatARuleSelects(t *testing.T) {
	var selected, ruledOut int
	rapid.Check(t, func(t *rapid.T) {
		var (
			topology mapping.Topology
			sets     = map[string]*filter.Set{}
		)
		for i, rules := range rapid.SliceOfN(rulegen.Rules, 30, 30).Draw(t, "subscriptions") {
			s := mapping.FilteredSubscription{Topic: "T", Name: fmt.Sprint(i), Rules: rules}
			set, err := filter.Compile(rules...)
			if err != nil {
				t.Fatal(err)
			}
			topology, sets["T_"+s.Name] = append(topology, s), set
		}
		router := routerOf(t, topology...)
		for _, m := range rapid.SliceOfN(rulegen.Message, 150, 150).Draw(t, "messages") {
			queues, view := reached(t, router, m.Key, m.Headers), wire.ForRules(&m)
			for queue, set := range sets {
				copies, _ := set.Evaluate(view)
				switch isRouted := slices.Contains(queues, queue); {
				case len(copies) > 0 && !isRouted:
					t.Fatalf("%s selects %+v, which reaches only %v", queue, m, queues)
				case len(copies) > 0:
					selected++
				case !isRouted:
					ruledOut++
				}
			}
		}
	})
	if selected < 10_000 || ruledOut < 10_000 {
		t.Errorf("%d messages were selected and %d ruled out, which shows too little", selected, ruledOut)
	}
}
