package cleanup

import (
	"testing"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/mapping"
)

func TestWhatPruneKeeps(t *testing.T) {
	type holdings = count.Holdings
	var (
		waiting   = holdings{Counts: count.Counts{Ready: 1}}
		consumed  = holdings{Counts: count.Counts{Consumers: 1}}
		scheduled = holdings{Counts: count.Counts{Scheduled: 1}}
		doubtful  = holdings{Doubt: "why"}
	)
	for _, test := range []struct {
		options             PruneOptions
		topic, subscription holdings
		want                [2]string
	}{
		{PruneOptions{}, scheduled, waiting, [2]string{}},
		{PruneOptions{}, holdings{}, consumed, [2]string{subscriptionStays, "it is in use"}},
		{PruneOptions{}, holdings{}, doubtful, [2]string{subscriptionStays, "it may be in use: why"}},
		{PruneOptions{InUse: true}, doubtful, consumed, [2]string{}},
		{PruneOptions{Empty: true}, holdings{}, waiting, [2]string{subscriptionStays, "it is not empty"}},
		{PruneOptions{Empty: true}, scheduled, holdings{}, [2]string{"it is not empty", "its topic has scheduled messages"}},
	} {
		rows := []candidate{
			test.options.judge(catalog.Entity{Definition: mapping.Definition{Ref: mapping.TopicRef("t")}}, test.topic),
			test.options.judge(catalog.Entity{Definition: mapping.Definition{Ref: mapping.SubscriptionRef("t", "s")}}, test.subscription),
		}
		spareRelatives(rows, test.options)
		if got := [2]string{rows[0].Kept, rows[1].Kept}; got != test.want {
			t.Errorf("%+v: got %q, want %q", test.options, got, test.want)
		}
	}
}
