package integration_test

import (
	"errors"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// plainChannel is a channel in confirm mode of a client that knows nothing of relbus.
func (f *fixture) plainChannel() *amqp.Channel {
	f.t.Helper()
	address, _, _ := strings.Cut(f.url, "?")
	conn, err := amqp.Dial(address)
	f.ok(err)
	f.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	f.ok(err)
	f.ok(ch.Confirm(false))
	return ch
}

func (f *fixture) plainPublish(ch *amqp.Channel, exchange, key string, m amqp.Publishing) {
	f.t.Helper()
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
	f.ok(err)
	f.equal(confirm.Wait(), true)
}

func TestForeignPublisherReachesSubscribers(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		f.ensure(fourEntities...)
		f.plainPublish(f.plainChannel(), "T", "v", amqp.Publishing{
			Body: []byte("hello"), CorrelationId: "c",
			Headers: amqp.Table{"nested": amqp.Table{"list": []any{int32(1)}}, "CC": []any{"Q"}},
		})
		r := f.receiver("T/F")
		peeked, err := r.PeekMessages(f.ctx, 1, nil)
		f.ok(err)
		m := f.receiveOne(r)
		want := &servicebus.Message{
			Body: []byte("hello"), CorrelationID: new("c"), Subject: new("v"), MessageID: new(""),
			ApplicationProperties: map[string]any{"nested": map[string]any{"list": []any{int32(1)}}, "CC": []any{"Q"}},
		}
		f.equal(m.Message(), want)
		if m.EnqueuedTime.IsZero() || *m.SequenceNumber <= 0 || *m.SequenceNumber != *peeked[0].SequenceNumber || m.DeliveryCount != 1 {
			t.Fatalf("got %+v", m)
		}

		// Its CC header must not act on the moves that relbus makes.
		f.ok(r.DeferMessage(f.ctx, m, nil))
		deferred, err := r.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
		f.ok(err)
		f.equal(deferred[0].Message(), want)
		f.holds(f.receiver("Q"))
	})
}

func TestForeignConsumerReadsOurMessages(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(fourEntities...)
		f.send("T", &servicebus.Message{
			Body: []byte("hello"), Subject: new("v"), MessageID: new("id"), ContentType: new("text/plain"),
			ApplicationProperties: map[string]any{"n": 1},
		})
		d, found, err := f.plainChannel().Get("T_F", true)
		f.ok(err)
		f.equal(
			[]any{found, string(d.Body), d.RoutingKey, d.MessageId, d.ContentType, d.DeliveryMode, d.Headers["n"]},
			[]any{true, "hello", "v", "id", "text/plain", amqp.Persistent, int64(1)})
		if _, isText := d.Headers["relbus-sequence"].(string); !isText {
			f.t.Errorf("the headers are %v, and some clients take only text", d.Headers)
		}
	})
}

// declareForeign makes subscription S of topic T as somebody else might: a direct
// -DLE, keys where we have none, and the broker's default delivery limit.
func (f *fixture) declareForeign(ch *amqp.Channel) {
	f.t.Helper()
	queueType := testbroker.Endpoint(f.t, f.url).QueueType
	_, queueErr := ch.QueueDeclare("T_S", true, false, false, false, amqp.Table{
		"x-queue-type": queueType, "x-dead-letter-exchange": "T_S-DLE", "x-dead-letter-routing-key": "dead", "x-max-length": 1000,
	})
	_, deadErr := ch.QueueDeclare("T_S-DLQ", true, false, false, false, amqp.Table{"x-queue-type": queueType})
	f.ok(errors.Join(queueErr, deadErr,
		ch.ExchangeDeclare("T", "fanout", true, false, false, false, amqp.Table{"alternate-exchange": "elsewhere"}),
		ch.ExchangeDeclare("T_S-DLE", "direct", true, false, false, false, nil),
		ch.QueueBind("T_S", "any", "T", false, nil),
		ch.QueueBind("T_S-DLQ", "dead", "T_S-DLE", false, nil)))
}

func TestAttachesToAForeignLayout(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.declareForeign(f.plainChannel())
		before := f.objects()
		f.ensure(servicebus.Topic{Name: "T"}, servicebus.Subscription{Topic: "T", Name: "S"})
		f.equal(f.objects(), before)

		f.send("T", texts("a", "b")...)
		for range 30 { // More often than a quorum queue's default delivery limit.
			peeked, err := f.receiver("T/S").PeekMessages(f.ctx, 5, nil)
			f.ok(err)
			f.equal(bodiesOf(peeked), []string{"a", "b"})
		}
		r := f.receiver("T/S")
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), &servicebus.DeadLetterOptions{Reason: new("mine")}))
		f.holds(r, "b")
		for range 30 {
			dlq := f.deadReceiver("T/S")
			f.ok(dlq.AbandonMessage(f.ctx, f.receiveOne(dlq), nil))
			f.ok(dlq.Close(f.ctx))
		}
		f.dead("T/S", "a", "mine")
	})
}

func TestHalfPresentEntityLosesNothing(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		r, ch := f.queue(servicebus.Settings{}, "a"), f.plainChannel()
		whole := f.objects()
		_, err := ch.QueueDelete("q-DLQ", false, false, false)
		f.ok(err)
		m := f.receiveOne(r)
		f.failsWith(r.DeadLetterMessage(f.ctx, m, nil), servicebus.CodeNotFound, "q-DLQ")
		f.ok(r.CompleteMessage(f.ctx, m, nil))

		_, err = ch.QueueDelete("q", false, false, false)
		f.ok(err)
		f.failsWith(f.sender("q").SendMessage(f.ctx, about("b"), nil), servicebus.CodeNotFound, "leads to no queue")
		f.holds(f.queue(servicebus.Settings{}, "c"), "c")
		f.equal(f.objects(), whole)
	})
}
