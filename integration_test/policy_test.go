package integration_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

func everywhere(definition routing.Table) broker.Policy {
	return broker.Policy{Name: "the house rule", Pattern: ".*", ApplyTo: "all", Definition: definition}
}

func (f *fixture) isClassic() bool {
	return core.BusOf(f.Client).Transport.Endpoint.QueueType == "classic"
}

// A policyWork stores something and gets it back. It returns the error of the call that relbus may refuse.
type policyWork func(f *fixture) error

const policyDelay = 1500 * time.Millisecond

var policyWorks = map[string]policyWork{
	"schedule": func(f *fixture) error {
		r, due := f.queue(servicebus.Settings{}), time.Now().Add(policyDelay)
		if _, err := f.sender("q").ScheduleMessages(f.ctx, texts("a", "b"), due, nil); err != nil {
			return err
		}
		f.equal(setOf(f.take(r, 2)), setOf([]string{"a", "b"}))
		f.equal(time.Now().Before(due), false)
		return nil
	},
	"retry": func(f *fixture) error {
		r := f.queue(servicebus.Settings{}, "m")
		start := time.Now()
		f.retry(f.coreReceiver(), policyDelay)
		m := f.receiveOne(r)
		f.equal([]any{m.DeliveryCount, time.Since(start) < policyDelay}, []any{uint32(2), false})
		return nil
	},
	"defer": func(f *fixture) error {
		r := f.queue(servicebus.Settings{}, "a", "b")
		held := f.receive(r, 2)
		for _, m := range held {
			if err := r.DeferMessage(f.ctx, m, nil); err != nil {
				f.ok(r.CompleteMessage(f.ctx, m, nil)) // It is still locked.
				return err
			}
		}
		for range 8 {
			f.equal(setOf(bodiesOf(f.peek(f.receiver("q"), 5, nil))), setOf([]string{"a", "b"}))
		}
		for _, m := range slices.Backward(held) {
			got, err := r.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
			f.ok(err)
			f.equal(bodiesOf(got), []string{string(m.Body)})
			f.ok(r.CompleteMessage(f.ctx, got[0], nil))
		}
		return nil
	},
	"session": func(f *fixture) error {
		f.queue(withSessions)
		bodies := numbered(5)
		f.send("q", inSession("s", bodies...)...)
		for range 8 { // Each owner gives them all back.
			session, err := f.AcceptNextSessionForQueue(f.within(receiveDeadline), "q", nil)
			if err != nil {
				return err
			}
			f.equal(bodiesOf(f.receive(session, 2)), bodies[:2])
			peeked, err := session.PeekMessages(f.ctx, 3, nil)
			f.ok(err)
			f.equal(bodiesOf(peeked), bodies[:3])
			f.ok(session.Close(f.ctx))
		}
		f.holds(f.acceptNext(), bodies...)
		return nil
	},
	"state": func(f *fixture) error {
		f.queue(withSessions)
		session, err := f.AcceptSessionForQueue(f.ctx, "q", "s", nil)
		for i := 0; i < 5 && err == nil; i++ {
			err = session.SetSessionState(f.ctx, fmt.Append(nil, i), nil)
		}
		for i := 0; i < 8 && err == nil; i++ {
			f.equal(f.stateOf(session), "4")
		}
		return err
	},
	"dead-letter": func(f *fixture) error {
		r := f.queue(servicebus.Settings{}, "a", "b")
		for _, m := range f.receive(r, 2) {
			if err := r.DeadLetterMessage(f.ctx, m, nil); err != nil {
				f.ok(r.CompleteMessage(f.ctx, m, nil)) // It is still locked.
				return err
			}
		}
		for range 8 {
			f.equal(bodiesOf(f.peek(f.deadReceiver("q"), 5, nil)), []string{"a", "b"})
			f.equal(f.listed(servicebus.Queue{Name: "q"}), []string{"a", "b"})
		}
		f.holds(f.deadReceiver("q"), "a", "b")
		return nil
	},
}

// Each work is done whole under each policy, or is one that it is known to rule
// out. Then the error names the policy, and the exemption lets the work be done.
func TestEveryFeatureUnderEveryPolicy(t *testing.T) {
	t.Parallel()
	const tenMinutes, day = int64(600_000), int64(86_400_000)
	for name, c := range map[string]struct {
		definition routing.Table
		refused    []string
	}{
		"overflow":       {definition: routing.Table{"overflow": "reject-publish"}},
		"max-length":     {definition: routing.Table{"max-length": int64(20)}},
		"delivery-limit": {definition: routing.Table{"delivery-limit": int64(3)}},
		"message-ttl":    {routing.Table{"message-ttl": tenMinutes}, []string{"defer", "state", "dead-letter"}},
		"expires":        {routing.Table{"expires": day}, []string{"defer", "session", "state"}},
	} {
		for workName, work := range policyWorks {
			t.Run(name+"/"+workName, func(t *testing.T) {
				conform(t, func(_ *testing.T, f *fixture) {
					harmful := everywhere(c.definition)
					f.setPolicy(harmful)
					err := work(f)
					if !slices.Contains(c.refused, workName) {
						f.ok(err)
						return
					}
					f.fails(err, harmful.Name, name, "relbus doctor")
					f.setPolicy(policy.Exempt(harmful, nil))
					f.ok(f.Close(f.ctx))
					after := f.elsewhere()
					f.ok(after.Delete(f.ctx, servicebus.Queue{Name: "q"}))
					f.ok(work(after))
				})
			})
		}
	}
}

func TestEveryFeatureUnderDelayedRetry(t *testing.T) {
	t.Parallel()
	for name, work := range policyWorks {
		t.Run(name, func(t *testing.T) {
			conform(t, func(t *testing.T, f *fixture) {
				if !f.rawConn().Version().AtLeast(broker.Version{4, 3, 1}) {
					t.Skip("the policy is new in RabbitMQ 4.3.1")
				}
				hiding := everywhere(routing.Table{"delayed-retry-type": "all", "delayed-retry-min": int64(600_000)})
				f.setPolicy(hiding)
				if (name == "session" || name == "state") && !f.isClassic() { // The entity's own queue must be left out.
					f.queue(withSessions)
					_, err := f.AcceptSessionForQueue(f.ctx, "q", "s", nil)
					f.fails(err, hiding.Name, "delayed-retry-type")
					hiding.Pattern = `^relbus\.`
					f.setPolicy(hiding)
					f = f.elsewhere()
				}
				f.ok(work(f))
			})
		})
	}
}

// scheduleSingly has more pass through the delay queues than a quorum queue will hold on to.
func (f *fixture) scheduleSingly(r *servicebus.Receiver, n int) {
	f.t.Helper()
	for _, body := range numbered(n) {
		f.schedule("q", time.Now().Add(200*time.Millisecond), about(body))
		time.Sleep(30 * time.Millisecond)
	}
	f.equal(setOf(f.take(r, n)), setOf(numbered(n)))
}

func TestAHundredSchedulesArriveUnderRejectPublish(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.setPolicy(everywhere(routing.Table{"overflow": "reject-publish"}))
		f.scheduleSingly(f.queue(servicebus.Settings{}), 100)
	})
}

func TestADelayThatAPolicyWouldCutShortIsRefused(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		for _, key := range []string{"expires", "message-ttl"} {
			f.setPolicy(everywhere(routing.Table{key: int64(600_000)}))
			client := f.elsewhere()
			_, err := client.sender("q").ScheduleMessages(f.ctx, texts("lost"), time.Now().Add(time.Hour), nil)
			f.fails(err, "the house rule", key+"=600000")
			client.schedule("q", time.Now().Add(silence), about("in time"))
			f.holds(r, "in time")
		}
	})
}

func TestARetryThatAPolicyWouldCutShortWaitsInTheClient(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "m")
		f.setPolicy(broker.Policy{Name: "brief", Pattern: `^relbus\.`, Definition: routing.Table{"message-ttl": int64(100)}})
		start := time.Now()
		f.retry(f.coreReceiver(), policyDelay)
		f.equal([]any{f.receiveOne(r).DeliveryCount, time.Since(start) < policyDelay}, []any{uint32(2), false})
	})
}

// Publishing is no use of a queue, so the delay queues would expire under these messages.
func TestSchedulingKeepsItsQueuesFromExpiring(t *testing.T) {
	const expires, delay = 8 * time.Second, 3 * time.Second
	test := func(f, client *fixture) {
		r := f.queue(servicebus.Settings{})
		f.setPolicy(broker.Policy{Name: "tidy", Pattern: `^relbus\.`, Definition: routing.Table{"expires": expires.Milliseconds()}})
		bodies := numbered(14)
		for _, body := range bodies {
			client.schedule("q", time.Now().Add(delay), about(body))
			time.Sleep(time.Second)
		}
		f.equal(setOf(f.take(r, len(bodies))), setOf(bodies))
	}
	t.Run("Known", func(t *testing.T) { conform(t, func(_ *testing.T, f *fixture) { test(f, f) }) })
	t.Run("Unknown", func(t *testing.T) { onBroker(t, func(_ *testing.T, f *fixture) { test(f, f.withoutManagement()) }) })
}

func TestAFullQueueRefusesRatherThanDrops(t *testing.T) {
	const limit = 3
	for _, overflow := range []string{"drop-head", "reject-publish"} {
		t.Run(overflow, func(t *testing.T) {
			conform(t, func(_ *testing.T, f *fixture) {
				r := f.queue(servicebus.Settings{}, numbered(20)...)
				held := f.receive(r, 20)
				f.setPolicy(everywhere(routing.Table{"max-length": int64(limit), "overflow": overflow}))
				// fill returns how many were taken before the refusal. A quorum queue hears of its limit a little late.
				fill := func(put func(i int) error) int {
					for i := range 10 {
						if err := put(i); err != nil {
							f.fails(err, "the house rule", "max-length=3")
							return i
						}
						time.Sleep(50 * time.Millisecond)
					}
					f.t.Fatal("nothing was refused")
					return 0
				}
				dead := fill(func(i int) error { return r.DeadLetterMessage(f.ctx, held[i], nil) })
				f.holds(f.deadReceiver("q"), bodiesOf(held[:dead])...)

				deferred := fill(func(i int) error { return r.DeferMessage(f.ctx, held[10+i], nil) })
				for _, m := range held[10 : 10+deferred] {
					got, err := r.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
					f.ok(err)
					f.ok(r.CompleteMessage(f.ctx, got[0], nil))
				}

				scheduled := fill(func(int) error {
					_, err := f.sender("q").ScheduleMessages(f.ctx, texts("far"), time.Now().Add(time.Hour), nil)
					return err
				})
				f.equal([]bool{dead >= limit, deferred >= limit, scheduled == limit || f.isClassic() && overflow == "reject-publish"}, []bool{true, true, true})
			})
		})
	}
}

func TestMoreSessionsThanALengthLimitAllFlow(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.setPolicy(broker.Policy{Name: "short", Pattern: `^relbus\.`, Definition: routing.Table{"max-length": int64(3)}})
		const sessions, each = 6, 5
		for i := range sessions {
			f.send("q", inSession(fmt.Sprint(i), numbered(each)...)...)
		}
		for range sessions {
			session := f.acceptNext()
			for _, want := range numbered(each) {
				f.equal(f.take(session, 1), []string{want})
			}
			f.ok(session.Close(f.ctx))
		}
	})
}

func TestAnExpiredDLQIsMadeAgain(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.setPolicy(everywhere(routing.Table{"expires": int64(86_400_000)}))
		r := f.queue(servicebus.Settings{}, "a", "b")
		before := f.objects()
		for _, m := range f.receive(r, 2) {
			f.ok(f.rawConn().DeleteQueue(f.ctx, "q-DLQ")) // As the policy would after a day.
			f.ok(r.DeadLetterMessage(f.ctx, m, nil))
			f.equal(f.listed(servicebus.Queue{Name: "q"}), []string{string(m.Body)})
			f.equal(f.objects(), before)
		}
	})
}

func TestAPolicyThatExpiresTheLeaseDeletesNoEntity(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.setPolicy(broker.Policy{Name: "tidy", Pattern: `^relbus\.idle`, Definition: routing.Table{"expires": int64(1000)}})
		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{AutoDeleteOnIdle: 2 * time.Second}})
		time.Sleep(3 * time.Second)
		f.elsewhere().send("q", about("kept"))
	})
}

func TestPartitionsAreRefusedUnderADeliveryLimit(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.setPolicy(everywhere(routing.Table{"delivery-limit": int64(3)}))
		if !f.partitioned(2) {
			return
		}
		f.send("t", keyed("k", "m"))
		got, err := f.receiver("t/s").ReceiveMessages(f.within(receiveDeadline), 1, nil)
		if f.isClassic() { // The policy does not apply there.
			f.equal([]any{bodiesOf(got), err}, []any{[]string{"m"}, nil})
		} else {
			f.fails(err, "the house rule", "delivery-limit=3")
		}
	})
}

// With AMQP alone no policy can be read, so relbus measures or makes up for what it can.
func TestPoliciesWithoutTheManagementAPI(t *testing.T) {
	t.Parallel()
	blindly := func(definition routing.Table, work policyWork) func(*testing.T) {
		return func(t *testing.T) {
			onBroker(t, func(_ *testing.T, f *fixture) {
				harmful := everywhere(definition)
				if definition["message-ttl"] != nil {
					harmful.Pattern = `^relbus\.`
				}
				f.setPolicy(harmful)
				f.ok(work(f.withoutManagement()))
			})
		}
	}
	for name, work := range policyWorks {
		t.Run("delivery-limit/"+name, blindly(routing.Table{"delivery-limit": int64(3)}, work))
	}
	t.Run("overflow/state", blindly(routing.Table{"overflow": "reject-publish"}, policyWorks["state"]))
	for _, name := range []string{"schedule", "retry"} {
		t.Run("message-ttl/"+name, blindly(routing.Table{"message-ttl": int64(100)}, policyWorks[name]))
	}
	t.Run("message-ttl/state", blindly(routing.Table{"message-ttl": int64(100)}, func(f *fixture) error {
		f.queue(withSessions)
		session := f.accept("s")
		f.ok(session.SetSessionState(f.ctx, []byte("brief"), nil))
		time.Sleep(time.Second)
		f.equal(f.stateOf(session), "brief") // What a keeper holds does not expire.
		f.close()
		next := f.withoutManagement()
		if state, err := next.accept("s").GetSessionState(f.ctx, nil); err == nil || !strings.Contains(err.Error(), "message-ttl") {
			return errors.Join(fmt.Errorf("the lost state read as %q", state), err)
		}
		return nil
	}))
}
