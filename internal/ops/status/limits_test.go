package status

import (
	"slices"
	"testing"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

func TestAlerts(t *testing.T) {
	counts := view.Counts{Active: view.Figure{N: 5, Known: true}, Consumers: view.Figure{Known: true}}
	queue, topic := mapping.Definition{Ref: mapping.QueueRef("q")}, mapping.Definition{Ref: mapping.TopicRef("t")}
	forwarder := queue
	forwarder.Settings.ForwardTo = "t"
	for _, test := range []struct {
		name   string
		entity mapping.Definition
		limits Limits
		want   []string
	}{
		{"no limit", queue, Limits{}, nil},
		{"at the limits", queue, Limits{MaxActive: new(5), MinConsumers: new(0)}, nil},
		{"past the limits", queue, Limits{MaxActive: new(4), MinConsumers: new(1)}, []string{"active > 4", "consumers < 1"}},
		{"an unknown figure", queue, Limits{MaxDead: new(9)}, []string{"dead unknown"}},
		{"a topic needs no consumer", topic, Limits{MinConsumers: new(1)}, nil},
		{"a forwarder needs no consumer", forwarder, Limits{MinConsumers: new(1)}, nil},
	} {
		if got := test.limits.alerts(test.entity, counts); got == nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: got %#v, want %q", test.name, got, test.want)
		}
	}
}
