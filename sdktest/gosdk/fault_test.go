package gosdk_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// brief has the gateway give up on the broker soon. Those who use it try again until the broker is quick enough.
var brief = bus.Limits{BrokerTimeout: time.Second}

func TestNothingIsAnsweredBeforeTheBrokerHas(t *testing.T) {
	t.Parallel()
	proxy := testbroker.NewProxy(t, testbroker.VHost(t))
	f := newFixture(t, proxy.URL(), brief)
	f.queue(mapping.Settings{})
	client := f.patient()
	sender, receiver := must(client.NewSender("q", nil)), must(client.NewReceiverForQueue("q", nil))
	f.ok(sender.SendMessage(f.ctx, texts("a")[0], nil))
	p := f.peer(operator)
	var raw, locked *amqptest.Link
	f.until("both links are open", func() bool {
		raw, locked = p.Sender("q"), p.Receiver("q")
		return raw.Answer.Target != nil && locked.Answer.Source != nil
	})
	_, id := locked.Take()

	proxy.HoldReplies()
	f.rejected(raw.Send(data("unconfirmed"), nil), "com.microsoft:server-busy")
	f.rejected(p.Settle(id, &codec.Accepted{}), "com.microsoft:server-busy")

	proxy.Refuse()
	proxy.Cut()
	proxy.Thaw()
	var waiting errgroup.Group
	waiting.Go(func() error { return sender.SendMessage(f.ctx, texts("patient")[0], nil) })
	f.rejected(raw.Send(data("refused"), nil), "com.microsoft:server-busy")
	proxy.Accept()
	f.ok(waiting.Wait())
	for string(f.receive(receiver, 1)[0].Body) != "patient" { // What was not confirmed may have arrived before it.
	}
}

func TestAnAlarmIsAnErrorThatTheSDKRetries(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{})
	f := newFixture(t, node.URL(), brief)
	f.ensure(servicebus.Queue{Name: "q"}, servicebus.Queue{Name: "more"})
	client, impatient := f.patient(), f.sender("more")
	f.ok(must(client.NewSender("q", nil)).SendMessage(f.ctx, texts("a")[0], nil))

	node.Ctl("set_vm_memory_high_watermark", "absolute", "1MB")
	f.until("a send is refused at once", func() bool {
		err := impatient.SendMessage(f.ctx, texts("x")[0], nil)
		return err != nil && strings.Contains(err.Error(), "server-busy") && strings.Contains(err.Error(), "resource alarm")
	})
	var waiting errgroup.Group
	waiting.Go(func() error { return must(client.NewSender("q", nil)).SendMessage(f.ctx, texts("patient")[0], nil) })
	receiver := must(client.NewReceiverForQueue("q", nil))
	m := f.receive(receiver, 1)[0]
	f.ok(receiver.CompleteMessage(f.ctx, m, nil))
	f.equal(string(m.Body), "a")

	node.Ctl("set_vm_memory_high_watermark", "0.6")
	f.ok(waiting.Wait())
	for string(f.receive(receiver, 1)[0].Body) != "patient" { // A slow confirm may have had "a" sent twice.
	}
}

func TestAClientThatDoesNotReadHoldsBackOnlyItself(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{LockDuration: 5 * time.Minute})
		sender, message := f.sender("q"), &azservicebus.Message{Body: make([]byte, 100<<10)}
		f.peer(operator).Receiver("q").Flow(1_000_000, false)
		const total = 400 // Far more than the sockets can buffer.
		var sending errgroup.Group
		sending.SetLimit(20)
		for range total {
			sending.Go(func() error { return sender.SendMessage(f.ctx, message, nil) })
		}
		f.ok(sending.Wait())
		f.receive(f.receiver("q"), total/2)
	})
}

func TestADrainLetsLockedMessagesFinish(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a")...)
		idle, busy := f.peer(operator), f.peer(operator)
		sender, receiver := busy.Sender("q"), busy.Receiver("q")
		_, id := receiver.Take()
		receiver.Flow(10, false)

		var draining errgroup.Group
		draining.Go(func() error { return f.gateway.Drain(f.ctx) })
		f.refused(amqptest.Expect[*codec.Close](idle).Error, "amqp:connection:forced")
		time.Sleep(silence)
		f.accepted(sender.Send(data("b"), nil))
		receiver.Flow(10, true)
		f.equal(receiver.Drained(), uint32(11))
		f.accepted(busy.Settle(id, &codec.Accepted{}))
		f.refused(amqptest.Expect[*codec.Close](busy).Error, "amqp:connection:forced")
		f.ok(draining.Wait())
		f.equal(f.leftWithoutGateway("q"), []string{"b"})
	})
}

func TestADrainThatRunsOutOfTimeLosesNothing(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a")...)
		f.receive(f.receiver("q"), 1)
		f.fails(f.gateway.Drain(f.within(silence)), context.DeadlineExceeded.Error())
		f.equal([]any{f.gateway.Connections(), f.leftWithoutGateway("q")}, []any{0, []string{"a"}})
	})
}
