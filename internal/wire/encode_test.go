package wire_test

import (
	"errors"
	"flag"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

var reservedNames = []string{
	"CC", "BCC", "x-death", "x-delivery-count", "x-first-death-queue", "x-match",
	"relbus-subject", "relbus-types", "relbus-sequence", "relbus-property-CC", "relbus-delay-1",
}

var anyValue = rapid.OneOf(
	rapid.String().AsAny(), rapid.Bool().AsAny(), rapid.Int8().AsAny(), rapid.Int16().AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(),
	rapid.Uint8().AsAny(), rapid.Uint16().AsAny(), rapid.Uint32().AsAny(), rapid.Uint64().AsAny(), rapid.Float32().AsAny(), rapid.Float64().AsAny(),
	rapid.SliceOf(rapid.Byte()).AsAny(),
	rapid.Map(rapid.Int64(), func(n int64) any { return time.Duration(n) }),
	rapid.Map(rapid.Int64Range(-1e14, 1e14), func(ms int64) any { return time.UnixMilli(ms).UTC() }),
	rapid.SampledFrom([]any{
		nil, "\xff", "NaN", [16]byte{1}, math.NaN(), float32(math.NaN()), math.Inf(-1), uint64(math.MaxUint64), time.Time{},
		[]any{"a", int64(1)}, map[string]any{"nested": []any{true}},
	}))

var anyMessage = rapid.Custom(func(t *rapid.T) wire.Message {
	text := rapid.Ptr(rapid.StringN(0, 20, 255), true)
	return wire.Message{
		Body:      rapid.SliceOf(rapid.Byte()).Draw(t, "body"),
		MessageID: new(rapid.StringN(1, 20, 255).Draw(t, "id")),
		Subject:   rapid.Ptr(rapid.OneOf(rapid.StringN(0, 5, -1), rapid.Just(strings.Repeat("é", 200))), true).Draw(t, "subject"),

		ContentType: text.Draw(t, "type"), CorrelationID: text.Draw(t, "correlation"), PartitionKey: text.Draw(t, "key"), To: text.Draw(t, "to"),
		ReplyTo: text.Draw(t, "reply"), ReplyToSessionID: text.Draw(t, "reply session"), SessionID: text.Draw(t, "session"),

		TimeToLive:            rapid.Ptr(rapid.SampledFrom([]time.Duration{time.Millisecond, 2400 * time.Hour, math.MaxInt64}), true).Draw(t, "ttl"),
		ScheduledEnqueueTime:  rapid.Ptr(rapid.Just(noon), true).Draw(t, "scheduled"),
		ApplicationProperties: rapid.MapOf(rapid.OneOf(rapid.StringN(0, 10, -1), rapid.SampledFrom(reservedNames)), anyValue).Draw(t, "properties"),
	}
})

func TestAMessageSurvivesEveryWayOfMovingIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := anyMessage.Draw(t, "message")
		sent := encode(t, m)
		queued := wire.Redraft(sent).ForQueue("queue")
		forwarded := wire.Redraft(&queued).ForExchange()
		rewritten := wire.Redraft(sent)
		if err := rewritten.Rewrite(wire.ForRules(sent)); err != nil {
			t.Fatal(err)
		}
		for way, moved := range map[string]*broker.Message{"sent": sent, "queued": &queued, "forwarded": &forwarded, "rewritten": &rewritten.Message} {
			if diff := cmp.Diff(m, wire.Decode(moved), cmpopts.EquateEmpty(), cmpopts.EquateNaNs()); diff != "" {
				t.Fatalf("%s (-want +got):\n%s", way, diff)
			}
		}
		if queued.Key != "queue" || forwarded.Key != sent.Key {
			t.Fatalf("keys: sent %q, queued %q, forwarded %q", sent.Key, queued.Key, forwarded.Key)
		}
	})
}

func TestASimpleMessageIsPlainAMQP(t *testing.T) {
	m := encode(t, wire.Message{Body: []byte("b"), Subject: new("s")})
	stamped := []broker.Message{*m, *m, {MessageID: "chosen"}}
	wire.NewSequencer().Stamp(stamped)
	if _, err := uuid.Parse(stamped[0].MessageID); err != nil || stamped[0].MessageID == stamped[1].MessageID || stamped[0].SequenceHeaderValue() != "" {
		t.Errorf("generated id %q: %v", stamped[0].MessageID, err)
	}
	want(t, "chosen id", stamped[2].MessageID, "chosen")
	want(t, "message", *m, broker.Message{Key: "s", Body: []byte("b")})
}

func TestValuesThatChangeOnTheWay(t *testing.T) {
	got := wire.Decode(encode(t, wire.Message{ApplicationProperties: map[string]any{
		"int": math.MaxInt32, "uint": uint(1), "time": noon.Add(1999 * time.Microsecond).In(time.FixedZone("", 3600)),
	}}))
	want(t, "properties", got.ApplicationProperties, map[string]any{"int": int64(math.MaxInt32), "uint": uint64(1), "time": noon.Add(time.Millisecond)})
}

func TestReservedNamesNeverReachTheBroker(t *testing.T) {
	for _, name := range reservedNames {
		m := encode(t, wire.Message{ApplicationProperties: map[string]any{name: []any{"v"}}})
		want(t, name, m.Headers, routing.Table{"relbus-property-" + name: []any{"v"}})
	}
}

func TestALongSubjectHasAKeyOfItsOwn(t *testing.T) {
	exact := strings.Repeat("s", 255)
	want(t, "key at the limit", encode(t, wire.Message{Subject: &exact}).Key, exact)
	long := "order." + strings.Repeat("語", 100)
	a, b := encode(t, wire.Message{Subject: new(long + "a")}), encode(t, wire.Message{Subject: new(long + "b")})
	if a.Key == b.Key || len(a.Key) > 255 || !utf8.ValidString(a.Key) || !strings.HasPrefix(a.Key, "order.") {
		t.Errorf("keys %q and %q", a.Key, b.Key)
	}
}

func TestTimesAreNeverCutShort(t *testing.T) {
	for ttl, expiration := range map[time.Duration]string{
		1: "1", 1001 * time.Microsecond: "2", 2400 * time.Hour: "8640000000", 87600 * time.Hour: "315360000000", 87600*time.Hour + 1: "",
	} {
		want(t, ttl.String(), encode(t, wire.Message{TimeToLive: &ttl}).Expiration, expiration)
	}
	want(t, "schedule", wire.Scheduled(encode(t, wire.Message{ScheduledEnqueueTime: new(noon.Add(1))})), noon.Add(time.Millisecond))
	want(t, "zero schedule", encode(t, wire.Message{ScheduledEnqueueTime: &time.Time{}}).Headers, nil)
}

func TestEncodeAndDecodeShareNothing(t *testing.T) {
	data := []byte("a")
	m := encode(t, wire.Message{Body: data, ApplicationProperties: map[string]any{"p": data, "list": []any{data}}})
	data[0] = 'x'
	first := wire.Decode(m)
	first.Body[0], first.ApplicationProperties["p"].([]byte)[0], first.ApplicationProperties["list"].([]any)[0].([]byte)[0] = 'y', 'y', 'y'
	second := wire.Decode(m)
	want(t, "body", second.Body, []byte("a"))
	want(t, "properties", second.ApplicationProperties, map[string]any{"p": []byte("a"), "list": []any{[]byte("a")}})
}

func TestEncodeRefusesWithTheCause(t *testing.T) {
	long := strings.Repeat("x", 256)
	property := func(name string, value any) *wire.Message {
		return &wire.Message{ApplicationProperties: map[string]any{name: value}}
	}
	circular := map[string]any{}
	circular["self"] = circular
	for cause, m := range map[string]*wire.Message{
		"is nil":                    nil,
		"MessageId has 256 bytes":   {MessageID: &long},
		"SessionId has 256 bytes":   {SessionID: &long},
		"TimeToLive is -1s":         {TimeToLive: new(-time.Second)},
		"over its limit of 255":     property(long, 1),
		"over its limit of 239":     property("relbus-"+long[:233], 1),
		`property "p": a struct {}`: property("p", struct{}{}),
		"a []string cannot":         property("p", []string{"a"}),
		"is over 255 bytes":         property("p", map[string]any{long: 1}),
		"nested over 16 deep":       property("p", circular),
	} {
		if _, err := wire.Encode(m); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
}

func TestSizeLimits(t *testing.T) {
	body, text := make([]byte, wire.MaxBodySize+1), strings.Repeat("x", wire.MaxHeaderSize)
	if size := wire.Size(encode(t, wire.Message{Body: body[1:], ApplicationProperties: map[string]any{"p": text[100:]}})); size < len(body)+len(text)-100 {
		t.Errorf("Size is %d, less than the content", size)
	}
	for name, m := range map[string]*wire.Message{"body": {Body: body}, "property": {ApplicationProperties: map[string]any{"p": text}}, "subject": {Subject: &text}} {
		if _, err := wire.Encode(m); !errors.Is(err, wire.ErrTooLarge) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestMatchArguments(t *testing.T) {
	c := filter.Correlation{
		System:     map[filter.Field]string{filter.To: "to"},
		Properties: map[string]any{"n": int64(1), "CC": "c", "x-match": "mine"},
	}
	arguments, err := wire.MatchArguments(c)
	want(t, "error", err, nil)
	want(t, "arguments", arguments, routing.Table{
		"x-match": "all-with-x", "relbus-to": "to", "n": int64(1), "relbus-property-CC": "c", "relbus-property-x-match": "mine",
	})
	for range 50 { // The two names for x-match come in any order.
		want(t, "parsed", wire.ParseMatchArguments(arguments), c)
	}
	arguments, _ = wire.MatchArguments(filter.Correlation{System: map[filter.Field]string{filter.Subject: "s"}})
	want(t, "subject alone", arguments, nil)
}
