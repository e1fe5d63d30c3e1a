package integration_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

func TestPropertiesOfTheSDKsTypesMakeTheRoundTrip(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		id, at := amqp.UUID{1, 2, 15: 16}, time.UnixMilli(1_700_000_000_123).UTC()
		sent := map[string]any{
			"uuid": id, "array": [16]byte(id), "symbol": amqp.Symbol("s"), "null": amqp.Null{},
			"*string": new("p"), "*int": new(7), "*uint64": new(uint64(8)), "*time": &at, "*uuid": &id, "nil": (*string)(nil),
		}
		want := map[string]any{
			"uuid": id, "array": [16]byte(id), "symbol": "s", "null": nil,
			"*string": "p", "*int": int64(7), "*uint64": uint64(8), "*time": at, "*uuid": id, "nil": nil,
		}
		f.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "s", Rules: []filter.Rule{{Name: "r", Filter: filter.SQL{Expression: "symbol = 's' AND uuid = [*uuid]"}}}})
		f.send("t", &servicebus.Message{ApplicationProperties: sent})
		r := f.receiver("t/s")
		m := f.receiveOne(r)
		f.equal(m.ApplicationProperties, want)

		f.ok(r.AbandonMessage(f.ctx, m, &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"*string": &id}}))
		want["*string"] = id
		f.equal(f.receiveOne(r).ApplicationProperties, want)
	})
}

func TestEachHeaderTypeSurvivesEveryMove(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		price, at := typed.Decimal{Scale: 2, Value: 150}, time.Unix(1_700_000_000, 0)
		headers := routing.Table{
			"void": nil, "bool": true, "int8": int8(-1), "uint8": uint8(1), "int16": int16(-2), "uint16": uint16(2), "int32": int32(-3),
			"uint32": uint32(3), "int64": int64(4), "float32": float32(0.5), "float64": 0.25, "decimal": price, "text": "\xff",
			"bytes": []byte{0}, "time": at, "list": []any{price, at}, "table": routing.Table{"decimal": price},
		}
		subscription := servicebus.FilteredSubscription{Topic: "t", Name: "s", Rules: []filter.Rule{
			{Name: "r", Filter: filter.SQL{Expression: "decimal > 1"}, Action: &filter.Action{Expression: "SET seen = TRUE"}},
		}}
		f.ensure(subscription, servicebus.Queue{Name: "copy"})
		conn := f.rawConn()
		f.ok(errors.Join(conn.Publish(f.ctx, "t", []broker.Message{{Headers: headers, Body: []byte("b")}}, true)...))

		r := f.receiver("t/s")
		m := f.receiveOne(r)
		f.equal([]any{m.ApplicationProperties["decimal"], m.ApplicationProperties["seen"]}, []any{1.5, true})
		f.ok(r.AbandonMessage(f.ctx, m, &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"p": 1}}))
		m = f.receiveOne(r)
		f.ok(r.DeferMessage(f.ctx, m, nil))
		deferred, err := r.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
		f.ok(err)
		f.ok(r.DeadLetterMessage(f.ctx, deferred[0], nil))
		export := f.cli(0, "dlq", "export", "t/s").stdout
		f.cli(0, "dlq", "purge", "t/s", "--yes")
		f.cliReading(strings.NewReader(export), 0, "dlq", "import", "t/s")
		f.cli(0, "dlq", "redrive", "t/s")
		f.cliReading(strings.NewReader(f.cli(0, "receive", "t/s", "--json", "-n", "1").stdout), 0, "send", "copy")

		reader, err := conn.OpenReader(f.ctx, "copy", make(chan struct{}, 1))
		f.ok(err)
		got, found, err := reader.Get(f.ctx)
		f.ok(err)
		f.equal(found, true)
		for name, value := range headers {
			arrived, has := got.Headers[name]
			f.equal([]any{name, arrived, has}, []any{name, value, true})
		}
	})
}

func TestASettlementMayBeRepeatedOnItsReceiver(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		for _, options := range []*servicebus.ReceiverOptions{nil, withoutWaiting} {
			f.queue(servicebus.Settings{}, "completed", "deferred", "dead", "abandoned")
			r, other := f.receiverWith("q", options), f.receiver("q")
			m := f.receive(r, 4)
			concurrent := faultGo(f, func() error { return r.CompleteMessage(f.ctx, m[0], nil) })
			for range 2 {
				f.ok(errors.Join(
					r.CompleteMessage(f.ctx, m[0], nil), r.CompleteMessages(f.ctx, m[:1], nil),
					r.DeferMessage(f.ctx, m[1], nil), r.DeadLetterMessage(f.ctx, m[2], nil), r.AbandonMessage(f.ctx, m[3], nil)))
			}
			f.ok(errors.Join(concurrent(), r.AbandonMessage(f.ctx, m[0], nil), r.AbandonMessage(f.ctx, m[2], nil)))
			for _, err := range []error{
				other.CompleteMessage(f.ctx, m[0], nil), r.RenewMessageLock(f.ctx, m[0], nil),
				r.DeadLetterMessage(f.ctx, m[0], nil), r.CompleteMessage(f.ctx, m[3], nil),
			} {
				f.failsWith(err, servicebus.CodeLockLost)
			}
			again := f.receiveOne(r)
			f.equal([]any{string(again.Body), again.DeliveryCount}, []any{"abandoned", uint32(2)})
			f.ok(r.CompleteMessage(f.ctx, again, nil))
			f.holds(f.deadReceiver("q"), "dead")
		}
	})
}

func TestARepeatOfALostAckFailsToo(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		other, proxy := f.proxied()
		r := other.receiver("q")
		m := other.receiveOne(r)
		proxy.Freeze()
		f.fails(r.CompleteMessage(f.within(silence), m, nil), "deadline")
		proxy.Cut()
		proxy.Thaw()
		f.failsWith(r.CompleteMessage(f.ctx, m, nil), servicebus.CodeLockLost)
	})
}

func TestAZeroedLockTokenIsALostLock(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		m := f.receiveOne(r)
		m.LockToken = [16]byte{}
		for _, err := range []error{r.RenewMessageLock(f.ctx, m, nil), r.CompleteMessage(f.ctx, m, nil), r.AbandonMessage(f.ctx, nil, nil)} {
			f.failsWith(err, servicebus.CodeLockLost)
		}
	})
}
