package gosdk_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

var someTime = time.UnixMilli(1_700_000_000_123).UTC()

func fullMessage() *azservicebus.Message {
	return &azservicebus.Message{
		Body: []byte("body"), ContentType: new("text/plain"), CorrelationID: new("c"), MessageID: new("m"), PartitionKey: new("p"),
		ReplyTo: new("r"), ReplyToSessionID: new("rs"), SessionID: new("p"), Subject: new("a.b"), TimeToLive: new(time.Hour), To: new("to"),
		ScheduledEnqueueTime: &someTime,
		ApplicationProperties: map[string]any{
			"null": nil, "bool": true, "int8": int8(-1), "int16": int16(-2), "int32": int32(-3), "int64": int64(math.MinInt64),
			"uint8": uint8(1), "uint16": uint16(2), "uint32": uint32(3), "uint64": uint64(math.MaxUint64), "float32": float32(1.5),
			"float64": math.Inf(1), "text": "é", "bytes": []byte{0}, "time": someTime, "uuid": amqp.UUID{1, 2}, "CC": "no routing key",
		},
	}
}

func TestAMessageIsTheSameForTheSDKAndTheLibrary(t *testing.T) {
	conform(t, func(f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "sdk"}, servicebus.Subscription{Topic: "t", Name: "library"})
		f.send("t", fullMessage())
		f.ok(must(f.library.NewSender("t", nil)).SendMessage(f.ctx, (*servicebus.Message)(fullMessage()), nil))
		library := must(f.library.NewReceiverForSubscription("t", "library", nil))
		for _, m := range f.receive(must(f.NewReceiverForSubscription("t", "sdk", nil)), 2) {
			twin := get(library.ReceiveMessages(f.ctx, 1, nil))(f)[0]
			f.equal(m.Message(), fullMessage())
			f.equal((*azservicebus.Message)(twin.Message()), fullMessage())
			f.equal([]any{m.SequenceNumber, m.EnqueuedTime, m.ExpiresAt, m.DeliveryCount}, []any{twin.SequenceNumber, twin.EnqueuedTime, twin.ExpiresAt, twin.DeliveryCount})
		}
	})
}

func TestEachKindOfBodyReachesTheLibraryAndComesBack(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		sender, receiver := f.sender("q"), f.receiver("q")
		for _, body := range []azservicebus.AMQPAnnotatedMessageBody{
			{Data: [][]byte{[]byte("a"), []byte("b")}},
			{Sequence: [][]any{{int32(1), "two"}, {someTime}}},
			{Value: map[string]any{"z": []any{uint8(1)}, "a": []int32{1, 2}, "m": []string{"x"}}},
		} {
			f.ok(sender.SendAMQPAnnotatedMessage(f.ctx, &azservicebus.AMQPAnnotatedMessage{
				Body: body, Footer: map[any]any{"sum": int16(7)}, Header: &azservicebus.AMQPAnnotatedMessageHeader{Priority: 9},
				Properties: &azservicebus.AMQPAnnotatedMessageProperties{MessageID: uint64(5), CreationTime: &someTime},
			}, nil))
			library := must(f.library.NewReceiverForQueue("q", &servicebus.ReceiverOptions{ReceiveMode: servicebus.ReceiveModeReceiveAndDelete}))
			between := get(library.ReceiveMessages(f.ctx, 1, nil))(f)[0].RawAMQPMessage
			f.ok(library.Close(f.ctx))
			f.equal(azservicebus.AMQPAnnotatedMessageBody(between.Body), body)
			f.ok(must(f.library.NewSender("q", nil)).SendAMQPAnnotatedMessage(f.ctx, between, nil))
			m := f.receive(receiver, 1)[0]
			f.ok(receiver.CompleteMessage(f.ctx, m, nil))
			raw := m.RawAMQPMessage
			f.equal([]any{raw.Body, raw.Footer, raw.Header.Priority, raw.Properties.MessageID, raw.Properties.CreationTime},
				[]any{body, map[any]any{"sum": int16(7)}, uint8(9), uint64(5), &someTime})
		}
	})
}

func TestEveryTypeSurvivesTheBroker(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		p := f.peer(operator)
		sender, receiver := p.Sender("q"), p.Receiver("q")
		for seed := range 100 {
			sent := amqptest.Message().Example(seed)
			f.accepted(sender.Send(sent, nil))
			got, id := receiver.Take()
			f.accepted(p.Settle(id, &codec.Accepted{}))
			got.MessageAnnotations = slices.DeleteFunc(got.MessageAnnotations, func(e codec.Entry) bool { return strings.HasPrefix(fmt.Sprint(e.Key), "x-opt-") })
			f.equal(amqptest.Comparable(got), amqptest.Comparable(sent))
		}
	})
}

func TestAMessageIsPlainToARabbitMQClient(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t), bus.Limits{})
	f.queue(mapping.Settings{})
	plainURL, _, _ := strings.Cut(f.url, "?")
	conn := get(amqp091.Dial(plainURL))(f)
	defer conn.Close()
	ch := get(conn.Channel())(f)

	f.send("q", &azservicebus.Message{Body: []byte("hello"), Subject: new("a.b"), MessageID: new("m"), ContentType: new("text/plain"), ApplicationProperties: map[string]any{"n": int32(1)}})
	d, _, err := ch.Get("q", true)
	f.ok(err)
	f.equal([]any{string(d.Body), d.RoutingKey, d.MessageId, d.ContentType, d.Headers["n"], d.Headers["relbus-amqp"]}, []any{"hello", "a.b", "m", "text/plain", int32(1), nil})

	headers := amqp091.Table{"table": amqp091.Table{"n": int16(2)}, "price": amqp091.Decimal{Scale: 1, Value: 15}, "DeadLetterReason": int32(4)}
	f.ok(ch.PublishWithContext(f.ctx, "q", "c.d", false, false, amqp091.Publishing{Body: []byte("back"), CorrelationId: "c", Headers: headers}))
	f.equal(f.receive(f.receiver("q"), 1)[0].Message(), &azservicebus.Message{
		Body: []byte("back"), Subject: new("c.d"), CorrelationID: new("c"),
		ApplicationProperties: map[string]any{"table": map[string]any{"n": int16(2)}, "price": 1.5, "DeadLetterReason": "4"},
	}, cmpopts.IgnoreFields(azservicebus.Message{}, "MessageID", "TimeToLive"))
}
