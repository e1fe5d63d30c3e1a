package wire_test

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

const noonMillis = int64(1893499200000)

func encode(t interface{ Fatal(...any) }, m wire.Message) *broker.Message {
	encoded, err := wire.Encode(&m)
	if err != nil {
		t.Fatal(err)
	}
	return &encoded
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Messages outlive releases in queues. Add to this table; never change it.
func TestTheStoredFormat(t *testing.T) {
	stored := broker.Message{
		Key: "queue", Body: []byte("body"), MessageID: "id",
		Optional: &broker.Details{CorrelationID: "correlation", ContentType: "text/plain", ReplyTo: "reply"},
		Headers: routing.Table{
			"relbus-message-id": "id", "relbus-correlation-id": "correlation", "relbus-content-type": "text/plain", "relbus-reply-to": "reply",
			"relbus-to": "to", "relbus-session-id": "session", "relbus-reply-to-session-id": "reply-session", "relbus-partition-key": "key",
			"relbus-subject": "subject", "relbus-ttl": int64(1500), "relbus-scheduled": noonMillis, "relbus-enqueued": noonMillis + 1000,
			"relbus-attempts": int64(2), "relbus-accepted": "T_S", "relbus-delay-3": true, "relbus-amqp": `{"a":1}`,
			"relbus-dead-source": "T_S", "relbus-dead-at": noonMillis, "DeadLetterReason": "why", "DeadLetterErrorDescription": "how",

			"plain": int64(1), "relbus-property-CC": "cc", "small": int64(7), "large": "18446744073709551615", "when": noonMillis,
			"long": int64(5), "id": make([]byte, 16), "single": "+Inf", "double": "-Inf",
			"relbus-types": routing.Table{
				"small": "uint64", "large": "uint64", "when": "time", "long": "duration", "id": "uuid", "single": "float32", "double": "float64",
			},
		},
	}
	m := wire.Message{
		Body: []byte("body"), MessageID: new("id"), CorrelationID: new("correlation"), ContentType: new("text/plain"), ReplyTo: new("reply"),
		To: new("to"), SessionID: new("session"), ReplyToSessionID: new("reply-session"), PartitionKey: new("key"), Subject: new("subject"),
		TimeToLive: new(1500 * time.Millisecond), ScheduledEnqueueTime: &noon,
		ApplicationProperties: map[string]any{
			"plain": int64(1), "CC": "cc", "small": uint64(7), "large": uint64(math.MaxUint64), "when": noon,
			"long": time.Duration(5), "id": [16]byte{}, "single": float32(math.Inf(1)), "double": math.Inf(-1),
		},
	}
	death := wire.Death{Reason: "why", Description: "how", Source: "T_S", At: noon}

	d := wire.Reopen(encode(t, m))
	d.Revive(noon.Add(time.Second))
	d.SetAttempts(2)
	d.Accept("T_S")
	d.Delay([]int{3})
	d.Kill(death)
	want(t, "SetExtras", d.SetExtras(map[string]any{"a": 1}), nil)
	want(t, "written", d.ForQueue("queue"), stored)

	m.ApplicationProperties["DeadLetterReason"], m.ApplicationProperties["DeadLetterErrorDescription"] = "why", "how"
	want(t, "read", wire.Decode(&stored), m)
	got, _ := wire.DeathOf(&stored)
	want(t, "death", got, death)
	want(t, "attempts", wire.Attempts(&stored), 2)
	want(t, "accepted", []bool{wire.Accepted(&stored, "T_S"), wire.Accepted(&stored, "other")}, []bool{true, false})
	want(t, "enqueued", wire.Enqueued(&stored), noon.Add(time.Second))
	want(t, "extras", wire.Extras(&stored), map[string]any{"a": int64(1)})
	want(t, "delay binding", wire.DelayArguments(3), routing.Table{"x-match": "all", "relbus-delay-3": true})
	want(t, "sequence header", broker.SequenceHeader, "relbus-sequence")
	want(t, "sequence number", wire.SequenceAt(time.Date(2000, 1, 1, 0, 0, 1, 0, time.UTC)), 1_000_000<<12)
}
