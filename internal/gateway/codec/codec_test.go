package codec_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/codec"
)

func TestMain(m *testing.M) {
	amqptest.Seed()
	m.Run()
}

var exactly = cmp.AllowUnexported(codec.Array{})

func fromHex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

// These are the compact forms, which Append does not all write.
func TestEncodingsOfTheStandard(t *testing.T) {
	for text, want := range map[string]any{
		"40": nil, "41": true, "56 00": false, "43": uint32(0), "44": uint64(0), "52 ff": uint32(255), "53 07": uint64(7),
		"54 ff": int32(-1), "55 80": int64(-128), "51 ff": int8(-1), "61 ff fe": int16(-2), "72 3fc00000": float32(1.5),
		"73 0001f600": codec.Char('😀'), "74 01020304": codec.Decimal{1, 2, 3, 4}, "83 0000013167adb8a1": time.Date(2011, 7, 26, 18, 21, 3, 521e6, time.UTC),
		"a1 02 6869": "hi", "b3 00000001 61": codec.Symbol("a"), "a0 00": []byte{}, "45": []any{}, "c0 03 02 41 40": []any{true, nil},
		"c1 05 02 a30161 43": codec.Map{{Key: codec.Symbol("a"), Value: uint32(0)}},
		"e0 04 02 52 01 02":  codec.ArrayOf([]uint32{1, 2}),
		"e0 02 03 41":        codec.ArrayOf([]bool{true, true, true}),
		"e0 02 00 a3":        codec.ArrayOf([]codec.Symbol{}),
		"e0 04 01 c0 01 00":  codec.ArrayOf([][]any{{}}),
		"00 53 07 a1 00":     codec.Described{Descriptor: uint64(7), Value: ""},
	} {
		got, err := codec.Decode(fromHex(text))
		if diff := cmp.Diff(want, got, exactly); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", text, err, diff)
		}
	}
}

func TestValuesMakeTheRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := amqptest.Value(3).Draw(t, "value")
		got, err := codec.Decode(codec.Append(nil, value))
		if diff := cmp.Diff(value, got, exactly); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
	})
}

func TestGoAMQPAgrees(t *testing.T) {
	at := time.UnixMilli(1_700_000_000_123).UTC()
	sent := &amqp.Message{
		Header:      &amqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Minute, DeliveryCount: 3},
		Annotations: amqp.Annotations{"x-opt-a": at, int64(5): amqp.UUID{1}},
		Properties:  &amqp.MessageProperties{MessageID: uint64(9), Subject: new(""), ContentType: new("text/plain"), CreationTime: &at, GroupSequence: new(uint32(0))},
		ApplicationProperties: map[string]any{
			"int8": int8(-1), "uint16": uint16(2), "int32": int32(-70000), "uint64": uint64(math.MaxUint64), "float": 1.5, "long": strings.Repeat("x", 300),
		},
		Value:  map[string]any{"longs": []int64{1, 1 << 40}, "times": []time.Time{at}, "texts": []string{"a"}, "list": []any{nil, true, []byte{1}}},
		Footer: amqp.Annotations{"sum": []byte{2}},
	}
	theirs, err := sent.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	m, err := codec.DecodeMessage(theirs)
	if err != nil || *m.Header.TTL != 60_000 || m.ApplicationProperties.Get("int32") != int32(-70000) {
		t.Fatalf("got %+v, %v", m, err)
	}
	got := &amqp.Message{}
	err = got.UnmarshalBinary(codec.AppendMessage(nil, &m))
	if diff := cmp.Diff(sent, got, cmpopts.IgnoreUnexported(amqp.Message{})); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	var deep any
	for range codec.MaxDepth + 1 {
		deep = []any{deep}
	}
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"nothing":                     {nil, "cut short"},
		"a length past the end":       {fromHex("b0 ffffffff 00"), "cut short"},
		"an item past its list":       {fromHex("c0 02 01 52 01"), "cut short"},
		"an unknown code":             {fromHex("99"), "no format code"},
		"an array of no known type":   {fromHex("e0 02 00 99"), "no format code"},
		"half an entry":               {fromHex("c1 02 01 40"), "without a value"},
		"more after the value":        {fromHex("40 40"), "1 bytes follow"},
		"a count of billions":         {fromHex("d0 00000004 ffffffff"), "more values than bytes"},
		"a million nulls in 10 bytes": {fromHex("f0 00000005 000f4240 40"), "more values than bytes"},
		"too many values":             {codec.Append(nil, make([]any, codec.MaxValues+1)), "send the data as binary"},
		"lists too deep":              {codec.Append(nil, deep), "nest more than 32"},
		"descriptors too deep":        {make([]byte, 1<<20), "nest more than 32"},
	} {
		if _, err := codec.Decode(c.data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
	if _, err := codec.Decode(codec.Append(nil, deep.([]any)[0])); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a1 01 61":                    "is no section",
		"005375 a000 005377 40":       "more than one form",
		"005377 40 005377 40":         "repeated",
		"005374 a1 00":                "application-properties",
		"005370 c0 04 02 40 a1 00":    "amqp:header:list",
		"005370 c0 05 02 40 60 01 00": "amqp:header:list",
	} {
		if _, err := codec.DecodeMessage(fromHex(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func frames() []codec.Frame {
	fault := &codec.Error{Condition: "c", Description: "d", Info: codec.Map{{Key: "k", Value: "v"}}}
	return []codec.Frame{
		{},
		{IsSASL: true, Body: &codec.SASLInit{Mechanism: "PLAIN", Response: []byte{0}}},
		{Body: &codec.Open{ContainerID: "c", MaxFrameSize: 512, ChannelMax: 3, IdleTimeout: 1000}},
		{Channel: 258, Body: &codec.Begin{RemoteChannel: new(uint16(1)), IncomingWindow: 5000}},
		{Body: &codec.Attach{Name: "n", IsReceiver: true, Source: &codec.Source{Address: "q", Filter: codec.Map{}}, Target: &codec.Coordinator{}, MaxMessageSize: math.MaxUint64}},
		{Body: &codec.Flow{Handle: new(uint32(0)), LinkCredit: new(uint32(300)), Drain: true}},
		{Body: &codec.Transfer{DeliveryID: new(uint32(1)), DeliveryTag: []byte{}, MessageFormat: 0x80013700, More: true}, Payload: []byte("part")},
		{Body: &codec.Disposition{First: 1, State: &codec.TransactionalState{ID: []byte{1}, Outcome: &codec.Rejected{Error: fault}}}},
		{Body: &codec.Detach{Closed: true, Error: fault}},
		{Body: &codec.End{}},
		{Body: &codec.Close{Error: fault}},
	}
}

func TestFramesMakeTheRoundTrip(t *testing.T) {
	for _, frame := range frames() {
		got, err := codec.ReadFrame(bytes.NewReader(codec.AppendFrame(nil, frame)), 512)
		if diff := cmp.Diff(frame, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}

func TestAFrameHasTheStandardsDefaults(t *testing.T) {
	got, err := codec.CompositeOf(codec.Described{Descriptor: codec.Symbol("amqp:open:list"), Value: []any{"id", nil, nil}})
	if diff := cmp.Diff(codec.Composite(&codec.Open{ContainerID: "id", MaxFrameSize: math.MaxUint32, ChannelMax: math.MaxUint16}), got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestBadFramesAreRefused(t *testing.T) {
	for text, want := range map[string]codec.Symbol{
		"00000201 02 00 0000":                    codec.FramingError, // Refused before its body is waited for.
		"00000004 02 00 0000":                    codec.FramingError,
		"00000008 01 00 0000":                    codec.FramingError,
		"00000008 02 02 0000":                    codec.FramingError,
		"00000009 02 00 0000 40":                 codec.DecodeError,
		"0000000c 02 00 0000 0053ff 45":          codec.DecodeError,
		"00000010 02 00 0000 005316 c00301 54ff": codec.DecodeError,
	} {
		_, err := codec.ReadFrame(bytes.NewReader(fromHex(text)), 512)
		if fault, ok := errors.AsType[*codec.Error](err); !ok || fault.Condition != want {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

// checkStable wants any input either refused, or read as something whose encoding is then read alike.
func checkStable(t rapid.TB, data []byte) {
	if m, err := codec.DecodeMessage(data); err == nil {
		first := codec.AppendMessage(nil, &m)
		if again, err := codec.DecodeMessage(first); err != nil && !isOverBudget(err) || err == nil && !bytes.Equal(first, codec.AppendMessage(nil, &again)) {
			t.Fatalf("the message %x became %x, and then %+v, %v", data, first, again, err)
		}
	}
	framed := append(binary.BigEndian.AppendUint32(nil, uint32(len(data)+4)), data...)
	frame, err := codec.ReadFrame(bytes.NewReader(framed), math.MaxInt32)
	if _, isFault := errors.AsType[*codec.Error](err); isFault || errors.Is(err, io.ErrUnexpectedEOF) {
		return
	}
	first := codec.AppendFrame(nil, frame)
	if again, err := codec.ReadFrame(bytes.NewReader(first), math.MaxInt32); err != nil && !isOverBudget(err) || err == nil && !bytes.Equal(first, codec.AppendFrame(nil, again)) {
		t.Fatalf("the frame %x became %x, and then %+v, %v", framed, first, again, err)
	}
}

// isOverBudget is for an array of hundreds of nulls, which bytes that were then left out had paid for.
func isOverBudget(err error) bool { return strings.Contains(err.Error(), "more values than bytes") }

func TestDamagedInputIsRefusedOrStable(t *testing.T) {
	sound := rapid.OneOf(
		rapid.Map(amqptest.Message(), func(m codec.Message) []byte { return codec.AppendMessage(nil, &m) }),
		rapid.Map(rapid.SampledFrom(frames()), func(f codec.Frame) []byte { return codec.AppendFrame(nil, f)[4:] }))
	rapid.Check(t, func(t *rapid.T) {
		one := amqptest.Damaged(rapid.Just(sound.Draw(t, "sound")))
		for range 100 {
			checkStable(t, one.Draw(t, "data"))
		}
	})
}

func FuzzDecode(f *testing.F) {
	for i, frame := range frames() {
		f.Add(codec.AppendFrame(nil, frame)[4:])
		f.Add(codec.AppendMessage(nil, new(amqptest.Message().Example(i))))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkStable(t, data) })
}
