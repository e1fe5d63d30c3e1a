package integration_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/servicebus"
)

func cliForeignMessage() amqp.Publishing {
	at := time.Unix(1_700_000_000, 0)
	return amqp.Publishing{
		ContentType: "text/plain", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "c\xfe",
		ReplyTo: "back", Expiration: "600000", Timestamp: at, Type: "Job", AppId: "agent", Body: []byte{0x1f, 0x8b, 0},
		Headers: amqp.Table{
			"i8": int8(-1), "u8": uint8(1), "i16": int16(2), "i32": int32(3), "i64": int64(1 << 60), "f32": float32(1.5), "f64": 2.0,
			"text": "é", "raw": "\xff", "bytes": []byte{1}, "yes": true, "void": nil, "at": at, "x-match": "any", "CC": []any{"other"},
			"table": amqp.Table{"at": at, "list": []any{int32(1), "a"}},
		},
	}
}

// plainGet takes a queue's head as a plain client sees it, without the headers in which the broker counts deliveries.
func (f *fixture) plainGet(ch *amqp.Channel, queue string) (key string, m amqp.Publishing) {
	f.t.Helper()
	d, ok, err := ch.Get(queue, true)
	f.ok(err)
	f.equal(ok, true)
	delete(d.Headers, "x-delivery-count")
	delete(d.Headers, "x-acquired-count")
	return d.RoutingKey, amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

func TestCLICopiesAForeignMessageWhole(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs, servicebus.Queue{Name: "copy"})
		ch := f.plainChannel()
		named := cliForeignMessage()
		named.MessageId = "m1"
		for key, sent := range map[string]amqp.Publishing{
			"job.high": cliForeignMessage(), "named": named, "": {DeliveryMode: amqp.Persistent, Body: []byte("bare")},
		} {
			f.plainPublish(ch, "jobs", key, sent)
			for _, command := range []string{"peek", "receive"} {
				f.cliReading(strings.NewReader(f.cli(0, command, "jobs", "--json").stdout), 0, "send", "copy", "--json")
				gotKey, got := f.plainGet(ch, "copy")
				f.equal(gotKey, key)
				f.equal(got, sent)
			}
		}
	})
}

func TestCLICopiesAForeignDeadLetterWhole(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs, servicebus.Queue{Name: "copy"})
		ch, sent := f.plainChannel(), cliForeignMessage()
		sent.Expiration = "" // A dead letter has none.
		f.plainPublish(ch, "jobs", "job.high", sent)
		r := f.receiver("jobs")
		f.ok(errors.Join(r.DeadLetterMessage(f.ctx, f.receiveOne(r), &servicebus.DeadLetterOptions{Reason: new("Bad")}), r.Close(f.ctx)))

		f.cliReading(strings.NewReader(f.cli(0, "dlq", "show", "jobs", "--json").stdout), 0, "send", "copy")
		key, got := f.plainGet(ch, "copy")
		sent.Headers["DeadLetterReason"] = "Bad"
		f.equal(key, "job.high")
		f.equal(got, sent)
	})
}

func TestCLICopyOfAForeignMessageMeetsRulesAndSettings(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		correlated := func(id string) filter.Filter {
			return filter.Correlation{System: map[filter.Field]string{filter.CorrelationID: id}}
		}
		f.ensure(
			filtered("yes", correlated("c")), filtered("no", correlated("d")),
			servicebus.Queue{Name: "brief", Settings: servicebus.Settings{TimeToLive: time.Hour}},
			servicebus.Queue{Name: "once", Settings: servicebus.Settings{DuplicateWindow: time.Hour}},
		)
		const line = `{"correlationId":"c","amqp":{"foreign":true,"type":"Job","timestamp":1000000000},"body":"old"}` + "\n"
		for _, target := range []string{"t", "brief"} {
			f.cliReading(strings.NewReader(line), 0, "send", target, "--json")
		}
		f.cli(0, "peek", "t/yes", "--json").prints(`"amqp":{"foreign":true,"type":"Job","timestamp":1000000000}`).omits("messageId")
		f.holds(f.receiver("t/no"))
		f.holds(f.receiver("brief"), "old")
		f.cliReading(strings.NewReader(line+line), 0, "send", "once", "--json", "--id", "x")
		f.cliReading(strings.NewReader(line), 0, "send", "once", "--json")
		f.holds(f.receiver("once"), "old", "old")

		long := `{"body":"","amqp":{"type":"` + strings.Repeat("t", 256) + `"}}`
		f.cliReading(strings.NewReader(long), 1, "send", "once", "--json").says("line 1", "the type has 256 bytes")
	})
}

func TestCLICopiesAnAnnotatedMessageWhole(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs, servicebus.Queue{Name: "copy"})
		f.ok(f.sender("jobs").SendAMQPAnnotatedMessage(f.ctx, &servicebus.AMQPAnnotatedMessage{
			Body:               servicebus.AMQPAnnotatedMessageBody{Sequence: [][]any{{int32(1), "a"}}},
			Header:             &servicebus.AMQPAnnotatedMessageHeader{Priority: 7},
			Footer:             map[any]any{"sum": int16(4)},
			MessageAnnotations: map[any]any{"x-note": "n"},
			Properties: &servicebus.AMQPAnnotatedMessageProperties{
				MessageID: uint64(9), ContentEncoding: new("utf-8"), GroupSequence: new(uint32(2)), UserID: []byte("u"),
			},
		}, nil))
		lines := f.cli(0, "peek", "jobs", "--json").stdout
		r := f.receiver("jobs")
		original := f.receiveOne(r)
		f.ok(r.DeadLetterMessage(f.ctx, original, nil))
		lines += f.cli(0, "dlq", "show", "jobs", "--json").stdout + f.cli(0, "receive", "jobs", "--dead-letter", "--json").stdout
		f.cliReading(strings.NewReader(lines), 0, "send", "copy")
		want := original.RawAMQPMessage
		for _, m := range f.receive(f.receiver("copy"), 3) {
			got := m.RawAMQPMessage
			f.equal([]any{got.Body, got.Footer, got.Properties, got.Header.Priority, got.MessageAnnotations["x-note"]},
				[]any{want.Body, want.Footer, want.Properties, uint8(7), "n"})
		}
	})
}

// The line is what users have stored. It must never be changed to make this test pass.
func TestCLISendReadsTheLinesOfTheFirstRelease(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs)
		const line = `{"format":"relbus-message","messageId":"m1","subject":"high","timeToLive":"1h0m0s",` +
			`"properties":{"n":{"type":"int16","value":3}},"body":{"base64":"AP8="},"sequenceNumber":"3488","enqueuedTime":"2030-01-02T03:04:05Z",` +
			`"deliveryCount":1,"deadLetter":{"reason":"r","description":"","source":"jobs","count":1}}`
		f.cliReading(strings.NewReader(line), 0, "send", "jobs")
		f.cli(0, "peek", "jobs", "--json").omits("amqp")
		f.equal(f.receiveOne(f.receiver("jobs")).Message(), &servicebus.Message{
			MessageID: new("m1"), Subject: new("high"), TimeToLive: new(time.Hour), Body: []byte{0, 0xff},
			ApplicationProperties: map[string]any{"n": int16(3)},
		})
	})
}
