package migrate_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/mapping"
)

// A gateway cannot have these entities, and Azure can.
func TestReviewLeavesOutWhatRabbitMQCannotHave(t *testing.T) {
	found := func(e mapping.Entity) migrate.Found { return migrate.Found{Definition: e.Definition()} }
	n := migrate.Review("sb://host", []migrate.Found{
		found(mapping.Subscription{Topic: "a", Name: "b"}),
		found(mapping.Queue{Name: "a_b"}),
		found(mapping.FilteredSubscription{Topic: "a", Name: "odd", Rules: []filter.Rule{{Name: "r", Filter: filter.SQL{Expression: "("}}}}),
		{Definition: mapping.Queue{Name: "unread"}.Definition(), Fault: errors.New("no answer")},
	})
	if len(n.Topology) != 1 || n.Topology[0].Definition().Ref != mapping.SubscriptionRef("a", "b") {
		t.Errorf("the topology is %v", n.Topology)
	}
	_, err := n.Whole()
	for _, name := range []string{`"a_b"`, `"odd"`, `"unread"`} {
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s is not named in %v", name, err)
		}
	}
}
