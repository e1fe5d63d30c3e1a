package gosdk_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// These are what the other SDKs do and Go's does not.

func TestADrainEndsAWaitingReceive(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a")...)
		l := f.peer(operator).Receiver("q")
		l.Flow(5, false)
		l.Receive()
		l.Flow(4, true)
		f.equal(l.Drained(), uint32(5))
		f.send("q", texts("b")...)
		f.queueHolds("q", "b")
	})
}

func TestARequestFindsAPresettledDeferralDone(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a")...)
		p := f.peer(operator)
		management := f.node(p, "q/$management")
		m, id := p.Receiver("q").Take()
		p.Send(&codec.Disposition{IsReceiver: true, First: id, Settled: true, State: &codec.Modified{UndeliverableHere: true}})
		got := management.call("receive-by-sequence-number", "sequence-numbers", []any{m.MessageAnnotations.Get("x-opt-sequence-number")}, "receiver-settle-mode", uint8(1))
		f.equal(len(got.Get("messages").([]any)), 1)
	})
}

func TestAPresettledSendArrivesOrEndsItsLink(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		p := f.peer(operator)
		good, bad := p.Sender("q"), p.Sender("q")
		good.Transfer(codec.Transfer{Settled: true}, codec.AppendMessage(nil, new(data("a"))))
		f.equal(good.Detach(), (*codec.Error)(nil))
		bad.Transfer(codec.Transfer{Settled: true}, []byte("no message"))
		f.refused(bad.Detached(), "amqp:decode-error")
		f.queueHolds("q", "a")
	})
}

func TestTheWaitForAFreeSessionEndsWithATimeout(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{RequiresSession: true, LockDuration: time.Second})
		p := f.peer(operator)
		accept := func(id any, wait uint32) *amqptest.Link {
			return p.Attach(codec.Attach{
				IsReceiver: true, Source: &codec.Source{Address: "q", Filter: table(codec.Symbol("com.microsoft:session-filter"), id)},
				Properties: table(codec.Symbol("com.microsoft:timeout"), wait),
			})
		}
		f.refused(accept(nil, 1).Detached(), "com.microsoft:timeout")
		f.refused(accept(nil, 300).Detached(), "com.microsoft:timeout")
		l := accept("s", 0)
		f.equal(l.Answer.Source.Filter.Get("com.microsoft:session-filter"), any("s"))
		f.refused(l.Detached(), "com.microsoft:session-lock-lost")
	})
}

func TestRules(t *testing.T) {
	conform(t, func(f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
		management := f.node(f.peer(operator), "t/Subscriptions/s/$management")
		big := table("sql-filter", table("expression", "n > 1"), "sql-rule-action", table("expression", "SET big = TRUE"))
		management.call("add-rule", "rule-name", "big", "rule-description", big)
		management.call("add-rule", "rule-name", "red", "rule-description", table("correlation-filter", table("label", "red", "to", nil, "properties", table("n", int32(0)))))
		management.call("remove-rule", "rule-name", "$Default")
		f.fails(management.failure("add-rule", "rule-name", "big", "rule-description", big), "409", "entity-already-exists")
		f.fails(management.failure("add-rule", "rule-name", "bad", "rule-description", table("sql-filter", table("expression", "n >"))), "400")
		f.fails(management.failure("remove-rule", "rule-name", "absent"), "404")

		described := func(code uint64, fields ...any) any { return codec.Described{Descriptor: code, Value: fields} }
		f.equal(management.call("enumerate-rules", "skip", 0, "top", 100), table("rules", []any{
			table("rule-description", described(0x13700000004, described(0x1370000006, "n > 1", int32(20)), described(0x13700000006, "SET big = TRUE", int32(20)), "big")),
			table("rule-description", described(0x13700000004, described(0x1370000009, nil, nil, nil, nil, "red", nil, nil, nil, table("n", int32(0))), described(0x13700000005), "red")),
		}))
		f.equal(management.call("enumerate-rules", "skip", 2, "top", 100), table("rules", []any{}))

		numberedAs := func(n int32, subject string) *azservicebus.Message {
			return &azservicebus.Message{Body: fmt.Append(nil, subject, n), Subject: &subject, ApplicationProperties: map[string]any{"n": n}}
		}
		f.send("t", numberedAs(0, "red"), numberedAs(1, "red"), numberedAs(2, "blue"))
		f.holds(must(f.NewReceiverForSubscription("t", "s", nil)), "red0", "blue2")
	})
}

func TestABatchDeleteStopsAtItsCountAndItsTime(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts(numbered(400)...)...)
		time.Sleep(5 * time.Millisecond)
		before := time.Now()
		f.send("q", texts("new")...)
		management := f.node(f.peer(operator), "q/$management")
		for _, want := range []any{int32(300), int32(100), nil} {
			f.equal(management.call("batch-delete-messages", "message-count", 300, "enqueued-time-utc", before).Get("message-count"), want)
		}
		f.queueHolds("q", "new")
		f.equal(management.call("batch-delete-messages", "message-count", 1, "enqueued-time-utc", time.Now()), codec.Map{})
	})
}

func TestTheTransferDeadLetterQueueIsEmpty(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("dead")...)
		r := f.receiver("q")
		f.ok(r.DeadLetterMessage(f.ctx, f.receive(r, 1)[0], nil))
		transfer := must(f.NewReceiverForQueue("q", &azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueTransfer}))
		f.equal(bodiesOf(get(transfer.PeekMessages(f.ctx, 1, nil))(f)), []string{})
		f.holds(transfer)
		management := f.node(f.peer(operator), "q/$Transfer/$DeadLetterQueue/$management")
		f.equal(management.call("batch-delete-messages", "message-count", 1, "enqueued-time-utc", time.Now()), codec.Map{})
		f.queueHolds("q/$DeadLetterQueue", "dead")
	})
}

func TestBadRequestsAreNamed(t *testing.T) {
	f := offline(t, bus.Limits{MessageSize: 1000})
	f.ensure(servicebus.Queue{Name: "q"}, servicebus.Topic{Name: "t"})
	p := f.peer(operator)
	management, topic, sender := f.node(p, "q/$management"), f.node(p, "t/$management"), p.Sender("q")
	f.fails(management.failure("fly"), "501", `no operation "com.microsoft:fly"`)
	f.fails(management.failure("peek-message", "message-count", 1), "400", `needs "from-sequence-number" as an integer`)
	f.fails(management.failure("peek-message", "from-sequence-number", 0, "message-count", -1), "400", "ask for 1 to")
	f.fails(management.failure("renew-lock", "lock-tokens", []any{"text"}), "400", "a list of UUIDs")
	f.fails(management.failure("update-disposition", "lock-tokens", []any{}, "disposition-status", "lost"), "400", `"defered"`)
	f.fails(management.failure("get-session-state", "session-id", "s"), "410", "session-lock-lost")
	f.fails(management.failure("get-session-state"), "400", `needs "session-id"`)
	f.fails(management.failure("enumerate-rules"), "400", "only a subscription has rules")
	f.fails(topic.failure("renew-lock", "lock-tokens", []any{codec.UUID{1}}), "400", "is a topic")
	f.rejected(p.Sender("t/$management").Send(codec.Message{Body: codec.Body{Sequence: [][]any{{}}, HasValue: true}}, nil), "more than one form")
	f.rejected(p.Sender("$cbs").Send(value(nil), nil), "attach a receiver")
	f.rejected(p.Outcome(true, sender.Transfer(codec.Transfer{MessageFormat: 1}, nil)), "format 0x1 is unknown")
	f.rejected(sender.Send(codec.Message{ApplicationProperties: table(1, 2)}, nil), "use a string")
	f.refused(p.Receiver("").Detached(), "the address of no queue")
	sender.Transfer(codec.Transfer{}, make([]byte, 1001))
	f.refused(sender.Detached(), "message-size-exceeded", "1000 bytes")
}
