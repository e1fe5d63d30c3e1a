package integration_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

func (f *fixture) letters(entity servicebus.Entity) *deadletter.Queue {
	f.t.Helper()
	letters, err := deadletter.New(f.Client, entity, nil)
	f.ok(err)
	return letters
}

func (f *fixture) listed(entity servicebus.Entity) (bodies []string) {
	f.t.Helper()
	for letter, err := range f.letters(entity).List(f.ctx, nil) {
		f.ok(err)
		bodies = append(bodies, string(letter.Body))
	}
	return bodies
}

// awaitReady waits until the broker itself has so many messages in a queue.
func (f *fixture) awaitReady(queue string, n int) {
	f.t.Helper()
	tool := f.rawConn()
	f.until("the queue fills", func() bool {
		stats, err := tool.StatQueue(f.ctx, queue)
		f.ok(err)
		return stats.Ready == n
	})
}

func TestASenderCancelsOnlyItsOwnSchedules(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "a"}, servicebus.Queue{Name: "b"}, servicebus.Queue{Name: "via", Settings: servicebus.Settings{ForwardTo: "b"}})
		for _, name := range []string{"b", "via"} { // These make the helpers, so that the cancels below are in time.
			f.ok(f.sender(name).CancelScheduledMessages(f.ctx, f.schedule(name, time.Now().Add(time.Hour), about("far")), nil))
		}
		due := time.Now().Add(3 * time.Second)
		own, forwarded := f.schedule("b", due, texts("kept", "cancelled")...), f.schedule("via", due, texts("cancelled on its way")...)
		f.ok(f.sender("a").CancelScheduledMessages(f.ctx, own, nil))
		f.ok(f.sender("b").CancelScheduledMessages(f.ctx, own[1:], nil))
		f.ok(f.sender("via").CancelScheduledMessages(f.ctx, forwarded, nil))
		f.holds(f.receiver("b"), "kept")
	})
}

func TestWhatWasNeverTheSubscriptionsNeverShowsInItsDLQ(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		big := filtered("big", filter.SQL{Expression: "n > 5"})
		f.ensure(big)
		brief := func(n int) *servicebus.Message {
			m := withN(n)
			m.TimeToLive = new(time.Millisecond)
			return m
		}
		for i, look := range []func() []string{
			func() []string { return f.listed(big) },
			func() []string { return bodiesOf(f.peek(f.deadReceiver("t/big"), 9, nil)) },
			func() []string {
				properties, err := f.admin().GetSubscriptionRuntimeProperties(f.ctx, "t", "big", nil)
				f.ok(err)
				f.equal(properties.DeadLetterMessageCount, int32(3))
				return f.listed(big)
			},
			func() []string { return f.take(f.deadReceiver("t/big"), 4) },
		} {
			f.send("t", brief(1), brief(6), brief(2))
			f.awaitReady("t_big-DLQ", i+3)
			f.equal(look(), []string{"6", "6", "6", "6"}[:i+1])
		}
		f.holds(f.deadReceiver("t/big"))
	})
}

func TestACancelledScheduleThatExpiresNeverShowsInTheDLQ(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		sender := f.sender("q")
		f.ok(sender.CancelScheduledMessages(f.ctx, f.schedule("q", time.Now().Add(time.Hour), about("makes the helpers")), nil))
		sequences := f.schedule("q", time.Now().Add(3*time.Second), texts("cancelled", "expired")...)
		f.ok(sender.CancelScheduledMessages(f.ctx, sequences[:1], nil))
		f.setPolicy(broker.Policy{Name: "brief", Pattern: "^q$", Definition: routing.Table{"message-ttl": int64(1)}})
		f.awaitReady("q-DLQ", 2)
		f.holds(f.deadReceiver("q"), "expired")
	})
}

func TestARedrivenMessageCountsFromOne(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		queue := servicebus.Queue{Name: "q"}
		f.queue(servicebus.Settings{}, "m")
		other := f.elsewhere()
		theirs := other.receiver("q")
		f.ok(theirs.AbandonMessage(f.ctx, other.receiveOne(theirs), &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"stored": true}}))
		f.ok(theirs.Close(f.ctx))

		// This client has the message, with its one failure, and gives it back.
		bystander := f.coreReceiver()
		got, err := bystander.Receive(f.ctx, 1, 0)
		f.ok(err)
		f.ok(bystander.Release(f.ctx, got[0].Token))

		theirs = other.receiver("q")
		f.ok(theirs.DeadLetterMessage(f.ctx, other.receiveOne(theirs), nil))
		f.ok(theirs.Close(f.ctx))
		_, err = other.letters(queue).Redrive(f.ctx, nil, nil)
		f.ok(err)
		f.equal(len(other.peek(other.receiver("q"), 1, nil)), 1) // Now it is marked as redelivered.
		f.equal(f.receiveOne(f.receiver("q")).DeliveryCount, uint32(1))
	})
}

// shovel moves a dead letter as RabbitMQ's shovel does, with all its headers.
func (f *fixture) shovel(from, to string) {
	f.t.Helper()
	tool := f.rawConn()
	reader, err := tool.OpenReader(f.ctx, from, make(chan struct{}, 1))
	f.ok(err)
	defer reader.Close(f.ctx)
	var d broker.Delivery
	f.until("there is a dead letter", func() (ok bool) {
		d, ok, err = reader.Get(f.ctx)
		f.ok(err)
		return ok
	})
	f.equal(tool.Publish(f.ctx, to, []broker.Message{*d.Message}, true), []error(nil))
	f.ok(reader.Settle(d.Tag, broker.Ack))
}

func TestAShovelledDeadLetterStartsAgain(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{MaxDeliveryCount: 2}, "poison")
		for range 3 {
			for attempt := range uint32(2) {
				m := f.receiveOne(r)
				f.equal([]any{m.DeliveryCount, m.DeadLetterReason == nil}, []any{attempt + 1, true})
				f.ok(r.AbandonMessage(f.ctx, m, &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"so that it is": "published again"}}))
			}
			f.shovel("q-DLQ", "q")
		}
		f.holds(r, "poison")
		f.ok(r.Close(f.ctx))

		const life = 3 * time.Second
		f.ensure(servicebus.Queue{Name: "other", Settings: servicebus.Settings{TimeToLive: life}})
		for _, to := range []string{"q", "other"} {
			f.send("q", &servicebus.Message{Body: []byte("expired"), TimeToLive: new(life)})
			time.Sleep(2*life + silence)
			f.shovel("q-DLQ", to)
			r := f.receiver(to)
			f.equal(f.take(r, 1), []string{"expired"})
			f.ok(r.Close(f.ctx))
		}
	})
}

// slowConn runs a function once, when a reader of the deferred queue has been opened.
type slowConn struct {
	broker.Conn
	meanwhile func()
}

func (c slowConn) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	if queue == "relbus.deferred.q" {
		c.meanwhile()
	}
	return c.Conn.OpenReader(ctx, queue, wake)
}

func TestASessionThatClosesWhileItFetchesADeferredMessageLeavesItToTheNext(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		var (
			mu      sync.Mutex
			closing *servicebus.SessionReceiver
			closed  sync.WaitGroup
		)
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn {
			return slowConn{conn, func() {
				mu.Lock()
				session := closing
				closing = nil
				mu.Unlock()
				if session != nil {
					closed.Go(func() { _ = session.Close(f.ctx) })
					time.Sleep(silence)
				}
			}}
		})
		f.queue(withSessions)
		f.send("q", inSession("s", "deferred")...)
		session := f.accept("s")
		m := f.receiveOne(session)
		f.ok(session.DeferMessage(f.ctx, m, nil))
		mu.Lock()
		closing = session
		mu.Unlock()
		_, err := session.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
		f.failsWith(err, servicebus.CodeClosed)
		closed.Wait()

		got, err := f.elsewhere().accept("s").ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
		f.ok(err)
		f.equal(bodiesOf(got), []string{"deferred"})
	})
}

func TestAScheduledArrivalKeepsAnEntityFromIdling(t *testing.T) {
	const idle = 4 * time.Second
	conform(t, func(_ *testing.T, f *fixture) {
		settings := servicebus.Settings{AutoDeleteOnIdle: idle}
		f.ensure(servicebus.Queue{Name: "q", Settings: settings}, servicebus.Topic{Name: "t", Settings: settings}, servicebus.Subscription{Topic: "t", Name: "s"})
		due := time.Now().Add(2 * idle)
		f.schedule("q", due, about("late"))
		f.schedule("t", due, about("late"))
		time.Sleep(time.Until(due) + silence)
		newcomer := f.elsewhere()
		newcomer.holds(newcomer.receiver("q"), "late")
		newcomer.holds(newcomer.receiver("t/s"), "late")
	})
}

func TestLookingDeletesNoIdleEntity(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		queue := servicebus.Queue{Name: "q", Settings: servicebus.Settings{AutoDeleteOnIdle: 2 * time.Second}}
		f.ensure(queue)
		f.send("q", about("old"))
		f.until("the lease is gone", func() bool { return len(f.layout().Queues) == 3 })
		time.Sleep(time.Second)
		before, looker := f.objects(), f.elsewhere()
		bus := core.BusOf(looker.Client)
		f.ok(bus.Ping(f.ctx))
		looker.adminDescribe(queue.Definition().Ref)
		_, _, err := bus.Entities.List(f.ctx)
		f.ok(err)
		f.equal(bodiesOf(looker.peek(looker.receiver("q"), 1, nil)), []string{"old"})
		time.Sleep(time.Second)
		f.equal(f.objects(), before)

		f.failsWith(looker.sender("q").SendMessage(f.ctx, about("too late"), nil), servicebus.CodeNotFound)
	})
}

func TestADeletedLeaseIsNoSignOfIdleness(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{AutoDeleteOnIdle: time.Hour})
		f.ok(f.rawConn().DeleteQueue(f.ctx, "relbus.idle-queue-3600000.q"))
		f.elsewhere().send("q", about("kept"))
		f.holds(r, "kept")
	})
}
