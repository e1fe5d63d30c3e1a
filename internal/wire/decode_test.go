package wire_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

func TestAForeignMessage(t *testing.T) {
	m := &broker.Message{
		Key: "key", Body: []byte("b"), Expiration: "60000",
		Optional: &broker.Details{CorrelationID: "c", ContentType: "t", Timestamp: noon, UserID: "them", AppID: "app", Priority: 3},
		Headers:  routing.Table{"n": int32(1), "table": routing.Table{"at": noon}, "CC": []any{"other"}, "x-delivery-count": int32(4)},
	}
	decoded := wire.Message{
		Subject: new("key"), Body: []byte("b"), CorrelationID: new("c"), ContentType: new("t"), TimeToLive: new(time.Minute),
		ApplicationProperties: map[string]any{"n": int32(1), "table": map[string]any{"at": noon}, "CC": []any{"other"}},
	}
	want(t, "decoded", wire.Decode(m), decoded)
	want(t, "returns", wire.Returns(m), 4)
	want(t, "enqueued", wire.Enqueued(m), noon)
	want(t, "second of its number", wire.SequenceTime(wire.Sequence(m)).Truncate(time.Second), noon)

	moved := wire.Redraft(m).ForQueue("queue")
	want(t, "moved", wire.Decode(&moved), decoded)
	want(t, "identity", []any{wire.Sequence(&moved), wire.Enqueued(&moved), moved.Details().AppID, moved.Details().Priority}, []any{wire.Sequence(m), noon, "app", uint8(3)})
	want(t, "what the broker would act on", []any{moved.Details().UserID, moved.Headers["CC"], moved.Headers["x-delivery-count"]}, []any{"", nil, nil})
	want(t, "headers of the original", len(m.Headers), 4)
}

func TestABareMessage(t *testing.T) {
	m := &broker.Message{}
	want(t, "decoded", wire.Decode(m), wire.Message{})
	if _, isDead := wire.DeathOf(m); isDead || wire.Enqueued(m).IsZero() || wire.Sequence(m) <= 0 || wire.Extras(m) != nil {
		t.Errorf("dead %v, enqueued %v, number %d", isDead, wire.Enqueued(m), wire.Sequence(m))
	}
	if wire.Sequence(m) == wire.Sequence(&broker.Message{Body: []byte("other")}) {
		t.Error("different messages have one number")
	}
}

func TestAnEscapedPropertyWinsOverABareHeader(t *testing.T) {
	m := &broker.Message{Headers: routing.Table{"CC": []any{"a shovel's"}, "relbus-property-CC": "the user's"}}
	for range 50 { // Headers come in any order.
		want(t, "decoded", wire.Decode(m).ApplicationProperties, map[string]any{"CC": "the user's"})
		want(t, "moved", wire.Redraft(m).Headers["relbus-property-CC"], any("the user's"))
	}
}

func TestOurHeadersMayHoldAnything(t *testing.T) {
	names := append([]string{"relbus-ttl", "relbus-scheduled", "relbus-enqueued", "relbus-attempts", "relbus-dead-source", "relbus-amqp", "p"}, reservedNames...)
	values := rapid.SampledFrom([]any{
		nil, "", "text", int64(-1), int64(1<<63 - 1), uint8(1), 1.5, []byte{1}, noon, []any{}, []any{"x"},
		[]any{routing.Table{"queue": int64(1)}}, routing.Table{"p": "uuid"}, routing.Table{"p": "uint64"}, routing.Table{"p": int64(1)},
	})
	rapid.Check(t, func(t *rapid.T) {
		m := &broker.Message{
			Body: []byte("b"), Headers: rapid.MapOf(rapid.SampledFrom(names), values).Draw(t, "headers"),
			Expiration: rapid.SampledFrom([]string{"", "0", "-1", "soon", "9223372036854775807"}).Draw(t, "expiration"),
			Optional:   &broker.Details{Timestamp: time.Unix(rapid.Int64Range(0, 1<<45).Draw(t, "timestamp"), 0)},
		}
		decoded := wire.Decode(m)
		if string(decoded.Body) != "b" || decoded.TimeToLive != nil && *decoded.TimeToLive <= 0 || wire.Sequence(m) <= 0 || wire.Attempts(m) >= 1<<31 {
			t.Fatalf("got %+v, number %d, attempts %d", decoded, wire.Sequence(m), wire.Attempts(m))
		}
		if moved := wire.Redraft(m).ForQueue("q"); wire.ForRules(&moved).SequenceNumber != wire.Sequence(m) {
			t.Fatal("moving changed the number")
		}
	})
}
