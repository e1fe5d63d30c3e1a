package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/servicebus"
)

// countingDown forwards a message for as long as its property "remaining" is above zero, and takes one from it each time.
func countingDown(topic, target string) servicebus.FilteredSubscription {
	return servicebus.FilteredSubscription{Topic: topic, Name: "again", Settings: servicebus.Settings{ForwardTo: target}, Rules: []filter.Rule{
		{Name: "r", Filter: filter.SQL{Expression: "remaining > 0"}, Action: &filter.Action{Expression: "SET remaining = remaining - 1"}},
	}}
}

func withRemaining(body string, hops int) *servicebus.Message {
	return &servicebus.Message{Body: []byte(body), ApplicationProperties: map[string]any{"remaining": hops}}
}

var countedDown = servicebus.FilteredSubscription{Topic: "t", Name: "done", Rules: []filter.Rule{{Name: "r", Filter: filter.SQL{Expression: "remaining = 0"}}}}

func TestASubscriptionForwardsToItsOwnTopic(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(countingDown("t", "t"), countedDown)
		var messages []*servicebus.Message
		var want []string
		for i := range 300 {
			want, messages = append(want, fmt.Sprint(i)), append(messages, withRemaining(fmt.Sprint(i), i%5))
		}
		f.send("t", append(messages, withRemaining("far", 5))...)
		done := f.receiver("t/done")
		f.equal(slices.Sorted(slices.Values(f.take(done, len(want)))), slices.Sorted(slices.Values(want)))

		dead := f.deadReceiver("t/again")
		m := f.receiveOne(dead)
		f.equal([]string{string(m.Body), *m.DeadLetterReason}, []string{"far", deadletter.ReasonMaxHops})
		f.equal(slices.Sorted(maps.Keys(m.ApplicationProperties)), []string{"DeadLetterErrorDescription", "DeadLetterReason", "RuleName", "remaining"})
		f.holds(done)
		f.holds(dead)
		f.ok(f.Delete(f.ctx, servicebus.Topic{Name: "t"}))
	})
}

func TestACircleThatNothingEndsStopsAfterFourHops(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		// Its dead letters would come back to the topic too.
		f.ensure(servicebus.Subscription{Topic: "t", Name: "again", Settings: servicebus.Settings{ForwardTo: "t", ForwardDeadLettersTo: "back"}},
			servicebus.Queue{Name: "back", Settings: servicebus.Settings{ForwardTo: "t"}}, servicebus.Subscription{Topic: "t", Name: "all"})
		f.send("t", about("v"))
		all, numbers := f.receiver("t/all"), map[int64]bool{}
		for _, m := range f.receive(all, 5) {
			numbers[*m.SequenceNumber] = true
			f.ok(all.CompleteMessage(f.ctx, m, nil))
		}
		f.equal(len(numbers), 5)
		f.equal(*f.receiveOne(f.deadReceiver("t/again")).DeadLetterReason, deadletter.ReasonMaxHops)
		f.holds(all)
	})
}

func TestACircleThroughAnotherEntity(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(countingDown("t", "q"), servicebus.Queue{Name: "q", Settings: servicebus.Settings{ForwardTo: "t"}}, countedDown)
		f.send("q", withRemaining("near", 4), withRemaining("far", 5))
		f.equal(f.take(f.receiver("t/done"), 1), []string{"near"})
		f.equal(f.take(f.deadReceiver("t/again"), 1), []string{"far"})
	})
}

func TestACircleLosesNothingWhenConnectionsAreCut(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(countingDown("t", "t"), countedDown)
		far, proxy := f.proxied()
		missing := map[string]bool{}
		for round := range 4 {
			var messages []*servicebus.Message
			for i := range 100 {
				body := fmt.Sprint(round, "-", i)
				missing[body], messages = true, append(messages, withRemaining(body, 4))
			}
			far.send("t", messages...)
			time.Sleep(time.Duration(round) * 15 * time.Millisecond) // The sender's relay is at another step each time.
			proxy.Cut()
		}
		// A cut may repeat a message, so there can be more than are missing.
		for done := f.receiver("t/done"); len(missing) > 0; {
			messages, err := done.ReceiveMessages(f.within(receiveDeadline), 500, nil)
			f.ok(err)
			for _, m := range messages {
				delete(missing, string(m.Body))
				f.ok(done.CompleteMessage(f.ctx, m, nil))
			}
		}
		f.holds(f.deadReceiver("t/again"))
	})
}
