package integration_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func rule(filters ...filter.Filter) []filter.Rule {
	rules := make([]filter.Rule, len(filters))
	for i, f := range filters {
		rules[i] = filter.Rule{Name: fmt.Sprint("rule", i), Filter: f}
	}
	return rules
}

func filtered(name string, filters ...filter.Filter) servicebus.FilteredSubscription {
	return servicebus.FilteredSubscription{Topic: "t", Name: name, Rules: rule(filters...)}
}

func with(subject string, properties map[string]any) *servicebus.Message {
	m := about(subject)
	m.ApplicationProperties = properties
	return m
}

func withN(n int) *servicebus.Message { return with(fmt.Sprint(n), map[string]any{"n": n}) }

// depth is how many messages the broker itself has routed to a queue.
func (f *fixture) depth(ref mapping.Ref) int {
	f.t.Helper()
	counts, err := core.BusOf(f.Client).Counter.Counts(f.ctx, []catalog.Entity{{Definition: mapping.Definition{Ref: ref}}}, true)
	f.ok(err)
	return counts[0].Ready
}

func TestEveryKindOfFilter(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		red := map[string]any{"colour": "red"}
		cases := map[string]struct {
			filters []filter.Filter
			routed  int
			want    []string
		}{
			"values":   {[]filter.Filter{filter.Values{"a.b", "c"}}, 2, []string{"a.b", "c"}},
			"pattern":  {[]filter.Filter{filter.Pattern("a.*"), filter.Pattern("#.z")}, 2, []string{"a.b", "a.y.z"}},
			"property": {[]filter.Filter{filter.Correlation{Properties: map[string]any{"n": int32(2), "x-y": true}}}, 1, []string{"a.y.z"}},
			"system":   {[]filter.Filter{filter.Correlation{System: map[filter.Field]string{filter.CorrelationID: "7"}}}, 1, []string{"d"}},
			"both": {[]filter.Filter{
				filter.Correlation{System: map[filter.Field]string{filter.Subject: "c"}, Properties: red},
				filter.Correlation{System: map[filter.Field]string{filter.Subject: "d"}, Properties: red},
			}, 1, []string{"c"}},
			"overlap":  {[]filter.Filter{filter.Values{"a.b"}, filter.Pattern("a.b.#"), filter.Correlation{Properties: red}}, 2, []string{"a.b", "c"}},
			"sql":      {[]filter.Filter{filter.SQL{Expression: "N > @low OR colour IS NULL", Parameters: map[string]any{"@low": 2}}}, 4, []string{"a.y.z", "c", "d"}},
			"narrowed": {[]filter.Filter{filter.SQL{Expression: "sys.Label IN ('a.b', 'c') AND n = 3"}}, 2, []string{"c"}},
			"none":     {nil, 0, nil},
		}
		var topology servicebus.Topology
		for name, c := range cases {
			topology = append(topology, filtered(name, c.filters...))
		}
		f.ensure(topology...)
		f.ensure(topology...)
		correlated := about("d")
		correlated.CorrelationID = new("7")
		f.send("t", with("a.b", map[string]any{"colour": "red", "n": 1}), with("a.y.z", map[string]any{"n": 2, "x-y": true}),
			with("c", map[string]any{"colour": "red", "n": 3}), correlated)

		other := f.elsewhere()
		for name, c := range cases {
			f.equal([]any{name, f.depth(mapping.SubscriptionRef("t", name))}, []any{name, c.routed})
			other.holds(other.receiver("t/"+name), c.want...)
		}

		for name := range cases {
			f.ensure(servicebus.Subscription{Topic: "t", Name: name})
		}
		f.equal(without(f.objects(), "t_", "relbus.settings"), []string{"fanout t"})
		f.equal(len(without(f.objects(), "relbus.settings")), 1+5*len(cases))
	})
}

func TestActionsChangeTheirOwnCopies(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "plain"}, servicebus.FilteredSubscription{Topic: "t", Name: "s", Rules: []filter.Rule{
			{Name: "small", Filter: filter.SQL{Expression: "n < 3"}},
			{Name: "double", Filter: filter.SQL{Expression: "n > 1"}, Action: &filter.Action{Expression: "SET twice = n * 2; REMOVE n; SET sys.Label = 'big'"}},
		}})
		f.send("t", withN(1), withN(2), withN(3))
		r := f.receiver("t/s")
		// An abandoned copy does not meet the rules again, although it has lost what they select by.
		for _, m := range f.receive(r, 4) {
			f.ok(r.AbandonMessage(f.ctx, m, nil))
		}
		f.ok(r.Close(f.ctx))

		other := f.elsewhere()
		var got []string
		for _, m := range other.receive(other.receiver("t/s"), 4) {
			got = append(got, fmt.Sprint(string(m.Body), " ", *m.Subject, " ", m.ApplicationProperties))
		}
		slices.Sort(got)
		f.equal(got, []string{"1 1 map[n:1]", "2 2 map[n:2]", "2 big map[RuleName:double twice:4]", "3 big map[RuleName:double twice:6]"})
		other.holds(other.receiver("t/s"))
		f.equal(f.receive(f.receiver("t/plain"), 3)[2].ApplicationProperties, map[string]any{"n": int64(3)})
	})
}

func TestFailingRuleDeadLetters(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		drops := filtered("drops", filter.SQL{Expression: "6 / n = 3"})
		drops.Settings.DropOnRuleError = true
		f.ensure(filtered("keeps", filter.SQL{Expression: "6 / n = 3"}), drops)
		f.send("t", withN(0), withN(2))
		f.holds(f.receiver("t/keeps"), "2")
		f.dead("t/keeps", "0", "FilterException")
		f.holds(f.receiver("t/drops"), "2")
		f.holds(f.deadReceiver("t/drops"))
	})
}

func TestRuleChangesHoldElsewhereAndSpareTheBacklog(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "s", Value: "1"})
		other := f.elsewhere()
		r := other.receiver("t/s")
		f.send("t", withN(1), withN(2))
		other.holds(r, "1")

		f.send("t", withN(1))
		f.ensure(filtered("s", filter.SQL{Expression: "n = 2"}))
		// The 3 goes first, so that it has been judged when the 2 arrives. One that still waited would be selected by the next rule.
		f.send("t", withN(1), withN(3), withN(2))
		other.holds(r, "1", "2")

		f.send("t", withN(2))
		f.ensure(filtered("s", filter.SQL{Expression: "n = 3"}))
		f.send("t", withN(2), withN(3))
		other.holds(r, "2", "3")
	})
}

func TestNewSubscriptionNeverGetsWhatItsFilterExcludes(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Topic{Name: "t"})
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var group errgroup.Group
		s := f.elsewhere().sender("t")
		group.Go(func() (err error) {
			for n := 0; err == nil && ctx.Err() == nil; n++ {
				err = s.SendMessage(f.ctx, withN(n%2), nil)
				time.Sleep(time.Millisecond)
			}
			return err
		})
		for name, selects := range map[string]filter.Filter{
			"value": filter.Values{"1"}, "sql": filter.SQL{Expression: "n = 1"}, "header": filter.Correlation{Properties: map[string]any{"n": 1}},
		} {
			f.ensure(filtered(name, selects))
			f.equal(f.take(f.receiver("t/"+name), 20), slices.Repeat([]string{"1"}, 20))
		}
		stop()
		f.ok(group.Wait())
	})
}

func TestCaptureHoldsOnlyWhatNobodyTook(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "earlier", Value: "1"})
		f.ensure(servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}})
		f.send("t", withN(1), withN(2))
		f.ensure(filtered("sql", filter.SQL{Expression: "n = 3"}), servicebus.FilteredSubscription{Topic: "t", Name: "later", Value: "4"})
		f.send("t", withN(1), withN(3), withN(4), withN(5))
		f.ensure(servicebus.Subscription{Topic: "t", Name: "plain"})
		f.send("t", withN(6))

		f.holds(f.receiver("t/earlier"), "1", "1")
		f.holds(f.receiver("t/sql"), "3")
		f.holds(f.receiver("t/later"), "4")
		browser, err := core.BusOf(f.Client).Queues.Browse(f.ctx, names.DeadQueue(mapping.TopicRef("t")), true)
		f.ok(err)
		defer browser.Close(f.ctx)
		captured, err := browser.Next(f.ctx, 10)
		f.ok(err)
		f.equal(len(captured), 2)
		f.equal([]string{string(captured[0].Body), string(captured[1].Body)}, []string{"2", "5"})
	})
}
