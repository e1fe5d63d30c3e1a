package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

var fourEntities = servicebus.Topology{
	servicebus.Topic{Name: "T"},
	servicebus.Subscription{Topic: "T", Name: "S"},
	servicebus.FilteredSubscription{Topic: "T", Name: "F", Value: "v"},
	servicebus.Queue{Name: "Q"},
}

var documentedLayout = []string{
	"binding Q -> Q",
	"binding Q-DLE -> Q-DLQ",
	"binding T -> T-FE",
	"binding T -> T_S",
	"binding T-FE -> T_F v",
	"binding T_F-DLE -> T_F-DLQ",
	"binding T_S-DLE -> T_S-DLQ",
	"direct T-FE",
	"fanout Q",
	"fanout Q-DLE",
	"fanout T",
	"fanout T_F-DLE",
	"fanout T_S-DLE",
	"queue Q",
	"queue Q-DLQ",
	"queue T_F",
	"queue T_F-DLQ",
	"queue T_S",
	"queue T_S-DLQ",
}

// objects lists all that the broker has, in the form of documentedLayout.
func (f *fixture) objects() (lines []string) {
	f.t.Helper()
	layout, err := core.BusOf(f.Client).Transport.Inspector.Layout(f.ctx)
	f.ok(err)
	for _, e := range layout.Exchanges {
		lines = append(lines, fmt.Sprint(e.Type, " ", e.Name))
	}
	for _, q := range layout.Queues {
		lines = append(lines, "queue "+q.Name)
	}
	for _, b := range layout.Bindings {
		lines = append(lines, strings.TrimSpace(fmt.Sprint("binding ", b.Source, " -> ", b.Destination, " ", b.Key)))
	}
	slices.Sort(lines)
	return lines
}

func without(lines []string, parts ...string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(line, part) })
	})
}

// withoutManagement is another client, which has AMQP alone.
func (f *fixture) withoutManagement() *fixture {
	f.t.Helper()
	address, query, _ := strings.Cut(f.url, "?")
	parameters := append(without(strings.Split(query, "&"), "management="), "management=off")
	return newFixture(f.t, address+"?"+strings.Join(parameters, "&"))
}

func TestLayoutIsTheDocumentedOne(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		for range 2 {
			f.ensure(fourEntities...)
			f.equal(f.objects(), documentedLayout)
		}

		// Ordinary use adds nothing.
		f.send("Q", texts("a", "b")...)
		r := f.receiver("Q")
		f.ok(r.AbandonMessage(f.ctx, f.receiveOne(r), nil))
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil))
		_, err := r.PeekMessages(f.ctx, 5, nil)
		f.ok(err)
		f.holds(r, "b")
		f.equal(f.objects(), documentedLayout)
	})
}

func TestLayoutIsDurableInTheManagementAPI(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		f.ensure(fourEntities...)
		e := testbroker.Endpoint(t, f.url)
		type object struct {
			Name, Type string
			Durable    bool
			AutoDelete bool `json:"auto_delete"`
		}
		var definitions struct{ Exchanges, Queues []object }
		f.ok(management.New(e).Get(f.ctx, nil, &definitions, "definitions", e.VHost))
		f.equal([]int{len(definitions.Exchanges), len(definitions.Queues)}, []int{6, 6})
		for _, o := range append(definitions.Exchanges, definitions.Queues...) {
			if !o.Durable || o.AutoDelete {
				t.Errorf("%+v is not durable", o)
			}
		}
		layout, err := core.BusOf(f.Client).Transport.Inspector.Layout(f.ctx)
		f.ok(err)
		for _, queue := range layout.Queues {
			f.equal(queue.Arguments["x-queue-type"], e.QueueType)
		}
	})
}

func TestDeleteRemovesAnEntityAndNoOther(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		second := servicebus.FilteredSubscription{Topic: "T", Name: "G", Value: "v"}
		f.ensure(append(slices.Clone(fourEntities), second)...)
		f.ok(f.Delete(f.ctx, second))
		f.equal(f.objects(), documentedLayout)

		f.failsWith(f.Delete(f.ctx, servicebus.Topic{Name: "Q"}), servicebus.CodeNotFound)
		f.failsWith(f.Delete(f.ctx, servicebus.Topic{Name: "Q-DLE"}), servicebus.CodeNotFound)
		f.failsWith(f.Delete(f.ctx, servicebus.Queue{Name: "T_S"}), servicebus.CodeNotFound)
		f.failsWith(f.Delete(f.ctx, servicebus.Queue{Name: "T"}), servicebus.CodeNotFound)
		f.equal(f.objects(), documentedLayout)

		f.ok(f.Delete(f.ctx, fourEntities[2]))
		f.equal(f.objects(), without(documentedLayout, "T_F", "T-FE"))
		f.ok(f.Delete(f.ctx, fourEntities[0]))
		f.equal(f.objects(), without(documentedLayout, "T"))
		f.ok(f.Delete(f.ctx, fourEntities[3]))
		f.equal(f.objects(), []string{})
	})
}

func TestDeleteRemovesHelpers(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		queue := servicebus.Queue{Name: "q", Settings: servicebus.Settings{DuplicateWindow: 1e9, AutoDeleteOnIdle: 1e12}}
		f.ok(f.Ensure(f.ctx, servicebus.Topology{queue}, &servicebus.EnsureOptions{Helpers: true}))
		if n := len(f.objects()); n < 100 {
			f.t.Fatalf("got %d objects, want the delay queues too", n)
		}
		f.ok(f.Delete(f.ctx, queue))
		f.equal(f.objects(), []string{"queue relbus.cancelled", "queue relbus.settings"})
	})
}

func TestChangedFilterReplacesItsBinding(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.FilteredSubscription{Topic: "T", Name: "F", Value: "old"})
		f.send("T", about("old"))
		f.ensure(fourEntities...)
		f.equal(f.objects(), documentedLayout)
		f.send("T", about("old"), about("v"))
		f.holds(f.receiver("T/F"), "old", "v")

		f.ensure(servicebus.Subscription{Topic: "T", Name: "F"})
		want := append(without(documentedLayout, "T-FE"), "binding T -> T_F")
		slices.Sort(want)
		f.equal(f.objects(), want)
	})
}

func TestEnsureWorksWithAMQPAlone(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		blind := f.withoutManagement()
		blind.ensure(fourEntities...)
		f.equal(f.objects(), documentedLayout)
		blind.fails(blind.Ensure(f.ctx, servicebus.Topology{servicebus.Topic{Name: "Q"}}, nil), `queue "Q"`, `topic "Q"`)
		blind.fails(blind.Ensure(f.ctx, servicebus.Topology{servicebus.Queue{Name: "T"}}, nil), `queue "T"`, `topic "T"`)

		// It cannot see the old value's binding, so its receivers filter.
		blind.ensure(servicebus.FilteredSubscription{Topic: "T", Name: "F", Value: "new"})
		blind.send("T", about("v"), about("new"))
		blind.holds(blind.receiver("T/F"), "new")

		blind.fails(blind.Delete(f.ctx, fourEntities[0]), "cannot be listed")
		blind.holds(blind.receiver("T/S"), "v", "new")
	})
}

func TestEnsureRefusesCollisionsWithLiveEntities(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(append(slices.Clone(fourEntities), servicebus.Subscription{Topic: "a_b", Name: "c"})...)
		before := f.objects()
		for _, c := range []struct {
			entity servicebus.Entity
			owner  string
		}{
			{servicebus.Subscription{Topic: "a", Name: "b_c"}, `subscription "c" of topic "a_b"`},
			{servicebus.Topic{Name: "Q"}, `queue "Q"`},
			{servicebus.Subscription{Topic: "Q", Name: "s"}, `queue "Q"`},
			{servicebus.Queue{Name: "T"}, `topic "T"`},
			{servicebus.Queue{Name: "T_S"}, `subscription "S" of topic "T"`},
			{servicebus.Topic{Name: "Q-DLE"}, `queue "Q"`},
			{servicebus.Queue{Name: "Q-DLQ"}, `queue "Q"`},
			{servicebus.Topic{Name: "T-FE"}, `topic "T"`},
		} {
			f.fails(f.Ensure(f.ctx, servicebus.Topology{c.entity}, nil), c.owner, c.entity.Definition().Exchange(), "both need")
		}
		f.equal(f.objects(), before)
	})
}

func TestTwentyClientsEnsureAtOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		var group errgroup.Group
		for range 20 {
			other := f.elsewhere()
			group.Go(func() error { return other.Ensure(f.ctx, fourEntities, nil) })
		}
		f.ok(group.Wait())
		f.equal(f.objects(), documentedLayout)
	})
}

func TestBadTopologyIsRefusedBeforeAnyIO(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f, proxy := f.proxied()
		long := strings.Repeat("x", 256)
		for entity, cause := range map[*servicebus.FilteredSubscription]string{
			{Topic: "t", Name: long, Value: "v"}:                                                   "256 bytes",
			{Topic: "amq.t", Name: "s", Value: "v"}:                                                "reserves",
			{Topic: "t", Name: "a\nb", Value: "v"}:                                                 "control character",
			{Topic: "t", Name: "s", Value: long}:                                                   "255",
			{Topic: "t", Name: "s"}:                                                                "no filter",
			{Topic: "t", Name: "s", Rules: rule(filter.SQL{Expression: "a = = 1"})}:                "column 5",
			{Topic: "t", Name: "s", Value: "v", Settings: servicebus.Settings{LockDuration: 1e12}}: "LockDuration",
		} {
			f.fails(f.Ensure(f.ctx, servicebus.Topology{*entity}, nil), cause)
		}
		f.equal(proxy.Dials(), 0)
	})
}

func TestNamesInOtherScripts(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		version, err := core.BusOf(f.Client).Transport.Inspector.Version(f.ctx)
		f.ok(err)
		_, receiveErr := f.receiver("заказы/注文").ReceiveMessages(f.within(receiveDeadline), 1, nil)
		sendErr := f.sender("заказы").SendMessage(f.within(receiveDeadline), about("x"), nil)
		ensureErr := f.Ensure(f.within(receiveDeadline), servicebus.Topology{servicebus.Subscription{Topic: "заказы", Name: "注文"}}, nil)
		if strings.HasPrefix(version, "3.") {
			for _, err := range []error{receiveErr, sendErr, ensureErr} {
				f.fails(err, "use RabbitMQ 4")
			}
			return
		}
		f.failsWith(receiveErr, servicebus.CodeNotFound)
		f.failsWith(sendErr, servicebus.CodeNotFound)
		f.ok(ensureErr)
		f.send("заказы", about("ü"))
		f.holds(f.receiver("заказы/注文"), "ü")
	})
}

func TestFixedSettingsCannotChange(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		changed := servicebus.Queue{Name: "q", Settings: servicebus.Settings{RequiresSession: true}}
		f.fails(f.Ensure(f.ctx, servicebus.Topology{changed}, nil), "RequiresSession", "fixed at creation")
	})
}
