package gosdk_test

import (
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/servicebus"
)

func TestAKeyHasOnlyItsRightsOverItsEntities(t *testing.T) {
	f := offline(t, bus.Limits{})
	f.ensure(servicebus.Queue{Name: "q"}, servicebus.Queue{Name: "other"})
	send := func(connectionString, to string) error {
		return must(f.connect(connectionString).NewSender(to, nil)).SendMessage(f.ctx, texts("a")[0], nil)
	}
	sending, listening := producer.ConnectionString(f.address, true), consumer.ConnectionString(f.address, true)
	f.ok(send(sending, "q"))
	f.failsWith(send(listening, "q"), azservicebus.CodeUnauthorizedAccess, "lacks the right Send")
	f.failsWith(send(sending, "other"), azservicebus.CodeUnauthorizedAccess, "is not for")
	f.failsWith(send(sending, "absent"), azservicebus.CodeUnauthorizedAccess, "is not for")
	f.failsWith(send(strings.Replace(sending, producer.Primary, consumer.Primary, 1), "q"), azservicebus.CodeUnauthorizedAccess, "key is wrong")
	f.failsWith(errorOf(must(f.connect(sending).NewReceiverForQueue("q", nil)).ReceiveMessages(f.ctx, 1, nil)), azservicebus.CodeUnauthorizedAccess, "lacks the right Listen")
	f.holds(must(f.connect(listening).NewReceiverForQueue("q", nil)), "a")

	via := codec.Attach{Target: &codec.Target{Address: "q"}, Properties: table(codec.Symbol("com.microsoft:transfer-destination-address"), "other")}
	f.refused(f.peer(producer).Attach(via).Detached(), "amqp:unauthorized-access", `is not for "other"`)
	f.equal(f.dial().Login(producer.Name, consumer.Primary), uint8(1))
}

func TestEachOperationNeedsItsRight(t *testing.T) {
	f := offline(t, bus.Limits{})
	f.ensure(servicebus.Queue{Name: "q"})
	sending, listening := f.node(f.peer(producer), "q/$management"), f.node(f.peer(consumer), "q/$management")
	for _, operation := range []string{"schedule-message", "cancel-scheduled-message"} {
		f.fails(listening.failure(operation), "401", "lacks the right Send")
		f.fails(sending.failure(operation), "400")
	}
	for _, operation := range strings.Fields(`peek-message receive-by-sequence-number batch-delete-messages renew-lock update-disposition
		renew-session-lock get-session-state set-session-state get-message-sessions add-rule remove-rule enumerate-rules`) {
		f.fails(sending.failure(operation), "401", "lacks the right Listen")
		f.fails(listening.failure(operation), "400")
	}
}

func TestNoLinkOpensWithoutAToken(t *testing.T) {
	f := offline(t, bus.Limits{})
	f.ensure(servicebus.Queue{Name: "q"})
	p := f.dial().Open()
	f.fails(f.node(p, "$cbs").putToken("sb://h/q", "eyJhbGciOiJub25lIn0.e30."), "401", "connection string")
	for _, address := range []string{"q", "absent", "q/$DeadLetterQueue", "q/$management"} {
		f.refused(p.Sender(address).Detach(), "amqp:unauthorized-access")
		f.refused(p.Receiver(address).Detach(), "amqp:unauthorized-access")
	}
}

func TestALinkLastsAsLongAsItsTokenIsRenewed(t *testing.T) {
	f := offline(t, bus.Limits{TimeToAuthenticate: 2 * time.Second})
	f.ensure(servicebus.Queue{Name: "q"}, servicebus.Queue{Name: "renewed"})
	p, soon := f.dial().Open(), time.Now().Add(4*time.Second)
	cbs := f.node(p, "$cbs")
	put := func(queue string, expires time.Time) {
		f.fails(cbs.putToken("sb://h/"+queue, auth.Sign(operator.Name, operator.Primary, "sb://h/"+queue, expires)), "202")
	}
	put("q", soon)
	put("renewed", soon)
	renewed, links := p.Sender("renewed"), []*amqptest.Link{p.Sender("q"), p.Receiver("q"), p.Sender("q/$management"), p.Receiver("q/$management")}
	put("renewed", soon.Add(3*time.Second))
	for _, l := range links {
		f.refused(l.Detached(), "amqp:unauthorized-access", "expired")
	}
	f.accepted(renewed.Send(data("a"), nil))
	f.refused(renewed.Detached(), "expired")
	f.refused(amqptest.Expect[*codec.Close](p).Error, "no valid token for 2s")
}

func TestConnectionsAreLimited(t *testing.T) {
	f := offline(t, bus.Limits{Connections: 1})
	f.ensure(servicebus.Queue{Name: "q"})
	first := f.peer(operator)
	second := f.dial()
	second.Header(codec.HeaderAMQP)
	second.Send(&codec.Open{})
	f.refused(amqptest.Expect[*codec.Close](second).Error, "amqp:resource-limit-exceeded", "1 connections")
	first.Close()
	f.until("the first has gone", func() bool { return f.gateway.Connections() == 0 })
	f.send("q", texts("a")...)
}
