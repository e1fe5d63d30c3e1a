package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

func (f *fixture) ensureMissing(entities ...servicebus.Entity) {
	f.t.Helper()
	f.ok(f.Ensure(f.ctx, entities, &servicebus.EnsureOptions{OnlyMissing: true}))
}

func TestEnsureOnlyMissingKeepsWhatExists(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		tuned, other := servicebus.Settings{MaxDeliveryCount: 3}, servicebus.Settings{LockDuration: 7 * time.Second, RequiresSession: true}
		f.ensure(
			servicebus.Queue{Name: "plain"}, servicebus.Queue{Name: "tuned", Settings: tuned}, servicebus.Topic{Name: "t"},
			servicebus.FilteredSubscription{Topic: "t", Name: "old", Value: "a"}, filtered("big", filter.SQL{Expression: "n > 5"}),
		)
		wanted := servicebus.Topology{
			servicebus.Queue{Name: "plain", Settings: other}, servicebus.Queue{Name: "tuned"},
			servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}},
			servicebus.FilteredSubscription{Topic: "t", Name: "old", Value: "b"}, servicebus.Subscription{Topic: "t", Name: "big"},
		}
		describe := func(entities servicebus.Topology) (all []string) {
			for _, entity := range entities {
				all = append(all, fmt.Sprintf("%+v", f.adminDescribe(entity.Definition().Ref)))
			}
			return all
		}
		clients := []*fixture{f}
		if !f.offline {
			clients = append(clients, f.withoutManagement())
		}
		for i, client := range clients {
			objects, definitions := f.objects(), describe(wanted)
			client.ensureMissing(wanted...)
			f.equal(f.objects(), objects)

			name := fmt.Sprint("new", i)
			client.ensureMissing(append(wanted, servicebus.Queue{Name: name, Settings: tuned}, servicebus.FilteredSubscription{Topic: "t", Name: name, Value: name})...)
			f.equal(describe(wanted), definitions)
			f.equal(f.adminDescribe(mapping.QueueRef(name)).Settings.MaxDeliveryCount, tuned.MaxDeliveryCount)
			f.send("t", about("a"), about("b"), about(name))
			f.holds(f.receiver("t/old"), "a")
			f.holds(f.receiver("t/"+name), name)
		}
	})
}

func TestEnsureOnlyMissingFinishesWhatADeadCreatorBegan(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		tuned := servicebus.Settings{MaxDeliveryCount: 3}
		wanted := servicebus.Topology{servicebus.Queue{Name: "q", Settings: tuned}, servicebus.Subscription{Topic: "t", Name: "s"}, servicebus.Queue{Name: "early", Settings: tuned}}
		f.ensure(wanted[:2]...)
		tool := f.rawConn()
		f.ok(tool.Unbind(f.ctx, routing.Binding{Source: "q", Destination: "q"}))
		f.ok(tool.Unbind(f.ctx, routing.Binding{Source: "t", Destination: "t_s"}))
		for _, exchange := range []string{"early-DLE", "early"} {
			f.ok(tool.DeclareExchange(f.ctx, routing.Exchange{Name: exchange, Type: routing.Fanout}))
		}

		f.ensureMissing(wanted...)
		for to, from := range map[string]string{"q": "q", "t": "t/s", "early": "early"} {
			f.send(to, texts("a")...)
			f.holds(f.receiver(from), "a")
		}
		f.equal(f.adminDescribe(mapping.QueueRef("early")).Settings.MaxDeliveryCount, tuned.MaxDeliveryCount)
	})
}
