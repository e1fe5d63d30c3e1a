package integration_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/servicebustest"
)

var testkitTopology = servicebus.Topology{
	servicebus.Subscription{Topic: "orders", Name: "audit"},
	servicebus.Queue{Name: "jobs"},
	servicebus.Queue{Name: "chats", Settings: servicebus.Settings{RequiresSession: true}},
}

// testkitRun runs one test offline and on the broker.
func testkitRun(t *testing.T, test func(t *testing.T, bus *servicebustest.Bus, f *fixture)) {
	t.Parallel()
	for _, place := range []string{"offline", "broker"} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			options := &servicebustest.Options{Broker: servicebustest.Offline, Timeout: receiveDeadline}
			if place == "broker" {
				options.Broker = testbroker.VHost(t)
			}
			bus := servicebustest.New(t, testkitTopology, options)
			test(t, bus, newFixture(t, bus.URL))
		})
	}
}

func TestKitWaitsAndAsserts(t *testing.T) {
	testkitRun(t, func(t *testing.T, bus *servicebustest.Bus, f *fixture) {
		var calls atomic.Int32
		processor, err := bus.Client.NewProcessorForQueue("jobs", func(_ context.Context, m *servicebus.ReceivedMessage) error {
			if calls.Add(1); string(m.Body) == "bad" {
				return servicebus.DeadLetter("Bad", nil)
			} else if m.DeliveryCount < 3 {
				return errors.New("not yet")
			}
			return nil
		}, &servicebus.ProcessorOptions{RetryDelay: func(uint32) time.Duration { return 300 * time.Millisecond }})
		f.ok(err)
		bus.Go(processor.Run)
		bus.Send("jobs", texts("good", "bad")...)
		bus.WaitDrained("jobs")
		f.equal(calls.Load(), int32(4))
		f.equal(*bus.ExpectDead("jobs", "bad")[0].DeadLetterReason, "Bad")

		for _, id := range []string{"a", "b", "a"} {
			bus.Send("chats", &servicebus.Message{SessionID: &id, Body: []byte(id)})
		}
		bus.Expect("chats", "a", "a", "b")
	})
}

func TestKitFaults(t *testing.T) {
	testkitRun(t, func(_ *testing.T, bus *servicebustest.Bus, f *fixture) {
		bus.Inject(servicebustest.RefuseSend{To: "jobs"})
		f.send("orders", texts("spared")...)
		f.fails(f.sender("jobs").SendMessage(f.ctx, servicebustest.Text("refused"), nil), "refused the message")
		f.send("jobs", texts("taken")...)
		bus.Expect("jobs", "taken")

		receiver := f.receiver("jobs")
		for _, fault := range []servicebustest.Fault{servicebustest.LoseLock{At: "jobs"}, servicebustest.DropConnection{}} {
			f.send("jobs", texts("again")...)
			m := f.receiveOne(receiver)
			bus.Inject(fault)
			f.failsWith(receiver.CompleteMessage(f.ctx, m, nil), servicebus.CodeLockLost)
			again := f.receiveOne(receiver)
			f.equal([]any{again.MessageID, again.DeliveryCount}, []any{m.MessageID, uint32(2)})
			f.ok(receiver.CompleteMessage(f.ctx, again, nil))
		}

		bus.Inject(servicebustest.DeliverTwice{At: "jobs"})
		bus.Expect("orders/audit", "spared")
		f.send("jobs", texts("twice")...)
		f.holds(f.receiver("orders/audit"))
		f.equal(slices.Concat(f.take(receiver, 1), f.take(receiver, 1)), []string{"twice", "twice"})
		bus.WaitDrained("jobs")

		bus.Inject(servicebustest.DeliverTwice{At: "chats"})
		bus.Send("chats", &servicebus.Message{SessionID: new("a"), Body: []byte("hello")})
		bus.Expect("chats", "hello", "hello")
	})
}

func TestKitTakesItsBrokerFromTheEnvironment(t *testing.T) {
	t.Setenv("SERVICEBUSTEST_BROKER", testbroker.VHost(t))
	var url string
	t.Run("owner", func(t *testing.T) { url = servicebustest.New(t, testkitTopology[:1], nil).URL })
	if !strings.HasPrefix(url, "amqp") {
		t.Fatalf("the bus was at %v", testbroker.Endpoint(t, url))
	}
	if conn, err := rabbit.NewDialer(testbroker.Endpoint(t, url)).Dial(t.Context(), t.Name()); err == nil {
		conn.Close()
		t.Error("the virtual host outlived its test")
	}
}
