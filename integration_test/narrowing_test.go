package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/testenv/rulegen"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

func where(name, expression string) servicebus.FilteredSubscription {
	return filtered(name, filter.SQL{Expression: expression})
}

func inRegion(region string) *servicebus.Message {
	return with(region, map[string]any{"region": region})
}

// narrowingObjects lists the exchanges that narrow SQL rules, and their bindings.
func (f *fixture) narrowingObjects() []string {
	return without(f.objects(), without(f.objects(), "relbus.sql-")...)
}

func TestTheBrokerNarrowsSQLRules(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(where("eu", "region = 'eu'"), where("us", "region IN ('us', 'ca')"), where("7", "n = 7"), where("8", "n = 8"))
		f.send("t",
			with("eu 7", map[string]any{"region": "eu", "n": 7}),
			with("ca 8", map[string]any{"region": "ca", "n": uint8(8)}),
			with("EU 8.0", map[string]any{"REGION": "eu", "n": 8.0}),
			with("mars", map[string]any{"region": "mars", "n": "seven"}))
		for name, want := range map[string][]string{"eu": {"eu 7", "EU 8.0"}, "us": {"ca 8"}, "7": {"eu 7"}, "8": {"ca 8", "EU 8.0"}} {
			f.equal([]any{name, f.depth(mapping.SubscriptionRef("t", name))}, []any{name, 3})
			f.holds(f.receiver("t/"+name), want...)
		}
		f.dead("t/7", "mars", "FilterException")
	})
}

func TestNarrowingExchangesGoWithTheirLastRule(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		clients := []*fixture{f}
		if !f.offline {
			clients = append(clients, f.withoutManagement())
		}
		for _, client := range clients {
			client.ensure(where("a", "region = 'eu' AND n = 1"), where("b", "region = 'us' AND n = 1"), where("c", "n = 1"))
			client.ensure(where("a", "n > 1"))
			client.ok(client.Delete(f.ctx, where("c", "")))
			f.equal(len(f.narrowingObjects()), 3+4) // Those of b.
			client.ensure(where("b", "n > 1"))
			f.equal(f.narrowingObjects(), []string{})

			client.ensure(where("b", "n = 1"))
			client.ok(client.Delete(f.ctx, servicebus.Topic{Name: "t"}))
			f.equal(f.objects(), []string{"queue relbus.settings"})
		}
	})
}

func TestTheBrokerNarrowsWithoutChangingWhatRulesSelect(t *testing.T) {
	t.Parallel()
	runOn(t, []string{"offline", "classic"}, false, func(t *testing.T, f *fixture) { // Two goroutines must not share a generator.
		const subscriptions, messages = 30, 250
		var topology servicebus.Topology
		for seed := 0; len(topology) < subscriptions; seed++ {
			s := servicebus.FilteredSubscription{Topic: "t", Name: strconv.Itoa(seed), Rules: rulegen.Rules.Example(seed)}
			s.Settings.DropOnRuleError = true
			if _, shared := s.Definition().Layout(); slices.ContainsFunc(shared.Exchanges, func(e routing.Exchange) bool { return e.Type == routing.Headers }) {
				topology = append(topology, s)
			}
		}
		f.ensure(topology...)
		// What the broker lists of the bindings must be what was declared, or each Ensure would change them.
		_, layout, err := core.BusOf(f.Client).Entities.List(f.ctx)
		f.ok(err)
		definitions, err := topology.Definitions()
		f.ok(err)
		for _, change := range mapping.Drift(layout, definitions) {
			f.equal(change, mapping.Change{Ref: change.Ref})
		}

		sent := make([]broker.Message, messages)
		for i := range sent {
			sent[i] = rulegen.Message.Example(i)
			sent[i].Body = []byte(strconv.Itoa(i))
		}
		f.equal(f.rawConn().Publish(f.ctx, "t", sent, false), []error(nil))
		var selected, routed int
		for _, d := range definitions {
			rules, err := filter.Compile(d.Rules...)
			f.ok(err)
			var want []string
			for i := range sent {
				if copies, _ := rules.Evaluate(wire.ForRules(&sent[i])); len(copies) > 0 {
					want = append(want, strconv.Itoa(i))
				}
			}
			selected, routed = selected+len(want), routed+f.depth(d.Ref)
			shown, err := f.receiver("t/"+d.Name).PeekMessages(f.ctx, messages, nil)
			f.ok(err)
			f.equal([]any{d.Rules, setOf(bodiesOf(shown))}, []any{d.Rules, setOf(want)})
		}
		if selected < messages || routed > subscriptions*messages*95/100 {
			t.Errorf("%d copies were selected and %d routed, which shows too little", selected, routed)
		}
	})
}

func TestARuleMissesNothingWhileItAndOthersChange(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(where("s", "region = 'eu'"))
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var (
			group errgroup.Group
			sent  []string
		)
		sender := f.elsewhere().sender("t")
		group.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				sent = append(sent, strconv.Itoa(len(sent)))
				err = sender.SendMessage(f.ctx, with(sent[len(sent)-1], map[string]any{"region": "eu", "n": 1}), nil)
				time.Sleep(time.Millisecond)
			}
			return err
		})
		for _, step := range []servicebus.Entity{
			where("other", "region = 'eu' AND n = 1"), where("s", "region IN ('us', 'eu') AND n = 1"), where("s", "N = 1"), where("other", "N IN (1, 2)"),
			where("s", "n > 0"), where("s", "n = 1 AND region = 'eu'"), where("other", "n = 1 AND region = 'us'"), where("s", "region = 'eu'"),
		} {
			f.ensure(step)
			time.Sleep(20 * time.Millisecond)
		}
		stop()
		f.ok(group.Wait())
		f.holds(f.receiver("t/s"), sent...)
	})
}

func TestSQLRulesOfTheReleaseAndOfThisVersion(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		topology := func(second string) string {
			return fmt.Sprintf("version: 1\nsubscriptions: [{topic: t, name: a, rules: [{name: rule0, sql: region = 'eu'}]}, "+
				"{topic: t, name: b, rules: [{name: rule0, sql: region = '%s'}]}]", second)
		}
		old := f.released()
		// routes has the release send three messages, and wants so many of them to reach the first subscription's queue.
		routes := func(toFirst int, second string) {
			f.t.Helper()
			old.send("t", inRegion("eu"), inRegion("us"), inRegion("ca"))
			f.equal(f.depth(mapping.SubscriptionRef("t", "a")), toFirst)
			f.equal(old.do("take", "t/a", "1"), []string{"eu"})
			r := f.receiver("t/b")
			f.holds(r, second)
			f.ok(r.Close(f.ctx))
			report, err := reconcile.Verify(f.ctx, core.BusOf(f.Client), nil)
			f.ok(err)
			f.equal(slices.DeleteFunc(report.Findings, func(finding reconcile.Finding) bool { return finding.Ref.Name != "a" }), []reconcile.Finding{})
		}
		old.do("ensure", topology("us"))
		routes(3, "us")
		for _, client := range []*fixture{f, f.withoutManagement()} {
			client.ensure(where("a", "region = 'eu'"), where("b", "region = 'us'"))
			routes(2, "us")
			old.do("ensure", topology("ca"))
			routes(3, "ca")
			f.ensure(where("b", "region = 'us'"))
		}
		// The release does not know of the exchanges, and leaves them behind with no record.
		old.do("unsubscribe", "t", "a")
		old.do("unsubscribe", "t", "b")
		f.ok(f.Delete(f.ctx, servicebus.Topic{Name: "t"}))
		f.equal(f.objects(), []string{"queue relbus.settings"})
	})
}
