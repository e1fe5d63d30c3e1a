package explain_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/view/explain"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

func TestMessage(t *testing.T) {
	sql := func(expression string, settings mapping.Settings) mapping.Entity {
		return mapping.FilteredSubscription{Topic: "t", Name: "s", Settings: settings, Rules: []filter.Rule{{Filter: filter.SQL{Expression: expression}}}}
	}
	toQ := mapping.Settings{ForwardTo: "q"}
	for name, tc := range map[string]struct {
		topology mapping.Topology
		want     string
	}{
		"no subscription":  {mapping.Topology{mapping.Topic{Name: "t"}}, "t dropped"},
		"false on receipt": {mapping.Topology{sql("n > 5", mapping.Settings{})}, "s missed, t dropped"},
		"rule fails":       {mapping.Topology{sql("n > 'x'", mapping.Settings{})}, "s dead-lettered"},
		"failure dropped":  {mapping.Topology{sql("n > 'x'", mapping.Settings{DropOnRuleError: true})}, "s missed, t dropped"},
		"no session id":    {mapping.Topology{sql("n = 1", mapping.Settings{RequiresSession: true})}, "s dead-lettered"},
		"partitions":       {mapping.Topology{mapping.Queue{Name: "t", Settings: mapping.Settings{Partitions: 2}}}, "t delivered"},
		"disabled":         {mapping.Topology{mapping.Queue{Name: "t", Settings: mapping.Settings{Status: mapping.Disabled}}}, "t refused"},
		"two ways, one copy": {mapping.Topology{
			mapping.Queue{Name: "q"}, mapping.Subscription{Topic: "t", Name: "a", Settings: toQ}, mapping.Subscription{Topic: "t", Name: "b", Settings: toQ},
		}, "a forwarded, q delivered, b forwarded, q missed"},
		"a circle ends": {mapping.Topology{sql("n = 1", mapping.Settings{ForwardTo: "t"})}, strings.Repeat("s forwarded, ", 4) + "s dead-lettered"},
		"an action changes what is forwarded": {mapping.Topology{
			mapping.FilteredSubscription{Topic: "t", Name: "s", Settings: mapping.Settings{ForwardTo: "u"}, Rules: []filter.Rule{
				{Filter: filter.All{}, Action: &filter.Action{Expression: "SET sys.Label = 'new'"}},
			}},
			mapping.FilteredSubscription{Topic: "u", Name: "new", Value: "new"}, mapping.FilteredSubscription{Topic: "u", Name: "old", Value: "old"},
		}, "s forwarded, new delivered, old missed"},
	} {
		t.Run(name, func(t *testing.T) {
			definitions, err := tc.topology.Definitions()
			if err != nil {
				t.Fatal(err)
			}
			layout, _ := mapping.Expand(tc.topology)
			m, _ := wire.Encode(&wire.Message{Subject: new("old"), ApplicationProperties: map[string]any{"n": 1}})
			result, err := explain.Message(definitions, layout, "t", &m)
			if got := strings.Join(outcomes(result), ", "); err != nil || got != tc.want {
				t.Errorf("got %q and error %v, want %q:\n%v", got, err, tc.want, result)
			}
		})
	}
}

func outcomes(verdicts []explain.Verdict) (all []string) {
	for _, v := range verdicts {
		all = append(append(all, fmt.Sprint(v.Ref.Name, " ", v.Outcome)), outcomes(v.Next)...)
	}
	return all
}
