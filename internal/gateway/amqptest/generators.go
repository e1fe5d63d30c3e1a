package amqptest

import (
	"flag"
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// Seed makes properties repeat from run to run, unless -rapid.seed is given. Call it in TestMain.
func Seed() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

func as[From, To any](g *rapid.Generator[From], convert func(From) To) *rapid.Generator[any] {
	return rapid.Map(g, convert).AsAny()
}

func bytesOf(least, most int) *rapid.Generator[[]byte] {
	return rapid.Map(rapid.SliceOfN(rapid.Byte(), least, most), func(b []byte) []byte { return append([]byte{}, b...) })
}

func scalarTypes() []*rapid.Generator[any] {
	decimal := func(b []byte) codec.Decimal { return b }
	return []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(),
		rapid.Uint8().AsAny(), rapid.Uint16().AsAny(), rapid.Uint32().AsAny(), rapid.Uint64().AsAny(),
		rapid.Int8().AsAny(), rapid.Int16().AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(),
		rapid.Float32().AsAny(), rapid.Float64().AsAny(),
		as(bytesOf(4, 4), decimal), as(bytesOf(8, 8), decimal), as(bytesOf(16, 16), decimal),
		as(rapid.Rune(), func(r rune) codec.Char { return codec.Char(r) }),
		as(rapid.Int64(), func(ms int64) time.Time { return time.UnixMilli(ms).UTC() }),
		as(bytesOf(16, 16), func(b []byte) codec.UUID { return codec.UUID(b) }),
		bytesOf(0, 10).AsAny(), bytesOf(250, 260).AsAny(), rapid.String().AsAny(),
		as(rapid.String(), func(s string) codec.Symbol { return codec.Symbol(s) }),
	}
}

// Scalar draws a value of any type that holds no others, or one of .NET's described longs.
func Scalar() *rapid.Generator[any] {
	return rapid.OneOf(append(scalarTypes(), rapid.Custom(func(t *rapid.T) any {
		descriptor := rapid.SampledFrom([]codec.Symbol{"com.microsoft:timespan", "com.microsoft:datetime-offset", "other"})
		return codec.Described{Descriptor: descriptor.Draw(t, "descriptor"), Value: rapid.Int64().Draw(t, "ticks")}
	}))...)
}

// Value draws any value that nests up to so deep.
func Value(depth int) *rapid.Generator[any] {
	if depth == 0 {
		return Scalar()
	}
	inner := Value(depth - 1)
	list := as(rapid.SliceOfN(inner, 0, 4), func(items []any) []any { return append([]any{}, items...) })
	entries := Map(inner, inner).AsAny()
	array := rapid.Custom(func(t *rapid.T) any {
		item := rapid.SampledFrom(append(scalarTypes(), list, entries)).Draw(t, "type")
		a := codec.NewArray(item.Draw(t, "sample"), append([]any{}, rapid.SliceOfN(item, 0, 4).Draw(t, "items")...))
		a.Descriptor = rapid.SampledFrom([]any{nil, nil, uint64(7)}).Draw(t, "descriptor")
		return a
	})
	described := rapid.Custom(func(t *rapid.T) any {
		return codec.Described{Descriptor: Scalar().Draw(t, "descriptor"), Value: inner.Draw(t, "value")}
	})
	return rapid.OneOf(Scalar(), list, entries, array, described)
}

// Map draws a map whose keys differ.
func Map(key, value *rapid.Generator[any]) *rapid.Generator[codec.Map] {
	entry := rapid.Custom(func(t *rapid.T) codec.Entry {
		return codec.Entry{Key: key.Draw(t, "key"), Value: value.Draw(t, "value")}
	})
	entries := rapid.SliceOfNDistinct(entry, 0, 4, func(e codec.Entry) string { return string(codec.Append(nil, e.Key)) })
	return rapid.Map(entries, func(entries []codec.Entry) codec.Map { return append(codec.Map{}, entries...) })
}

// Message draws a message with every section, and with the types that Service Bus allows in each.
func Message() *rapid.Generator[codec.Message] {
	name := rapid.StringMatching(`[a-zA-Z.\-]{1,12}`)
	key := rapid.OneOf(as(name, func(s string) codec.Symbol { return codec.Symbol(s) }), rapid.Uint64().AsAny())
	text, symbol := rapid.Ptr(name, true), rapid.Ptr(rapid.Map(name, func(s string) codec.Symbol { return codec.Symbol(s) }), true)
	instant := rapid.Ptr(rapid.Map(rapid.Int64Range(0, 1<<47), func(ms int64) time.Time { return time.UnixMilli(ms).UTC() }), true)
	id := rapid.OneOf(name.AsAny(), rapid.Uint64().AsAny(), bytesOf(1, 20).AsAny(), as(bytesOf(16, 16), func(b []byte) codec.UUID { return codec.UUID(b) }))
	annotations := Map(key, Value(1))
	return rapid.Custom(func(t *rapid.T) codec.Message {
		m := codec.Message{
			Header: &codec.Header{
				Durable: true, Priority: rapid.Ptr(rapid.Uint8(), true).Draw(t, "priority"),
				TTL: rapid.Ptr(rapid.Uint32Range(1e6, 1e9), true).Draw(t, "ttl"), FirstAcquirer: rapid.Bool().Draw(t, "first"),
			},
			DeliveryAnnotations: annotations.Draw(t, "delivery"), MessageAnnotations: annotations.Draw(t, "message"), Footer: annotations.Draw(t, "footer"),
			ApplicationProperties: Map(name.AsAny(), Scalar()).Draw(t, "properties"),
			Properties: &codec.Properties{
				MessageID: id.Draw(t, "id"), UserID: bytesOf(0, 4).Draw(t, "user"), To: text.Draw(t, "to"), Subject: text.Draw(t, "subject"),
				ReplyTo: text.Draw(t, "reply to"), CorrelationID: id.Draw(t, "correlation"), ContentType: symbol.Draw(t, "type"),
				ContentEncoding: symbol.Draw(t, "encoding"), AbsoluteExpiryTime: instant.Draw(t, "expiry"), CreationTime: instant.Draw(t, "creation"),
				GroupID: text.Draw(t, "group"), GroupSequence: rapid.Ptr(rapid.Uint32(), true).Draw(t, "sequence"), ReplyToGroupID: text.Draw(t, "reply group"),
			},
		}
		switch rapid.IntRange(0, 2).Draw(t, "form") {
		case 0:
			m.Body.Data = rapid.SliceOfN(bytesOf(0, 20), 1, 3).Draw(t, "data")
		case 1:
			m.Body.Sequence = rapid.SliceOfN(rapid.SliceOfN(Value(1), 0, 3), 1, 3).Draw(t, "lists")
		default:
			m.Body.Value, m.Body.HasValue = Value(3).Draw(t, "value"), true
		}
		return m
	})
}

// Damaged draws a sound encoding with a few bytes changed, added or taken out.
func Damaged(sound *rapid.Generator[[]byte]) *rapid.Generator[[]byte] {
	return rapid.Custom(func(t *rapid.T) []byte {
		data := slices.Clone(sound.Draw(t, "sound"))
		for range rapid.IntRange(1, 3).Draw(t, "faults") {
			at := rapid.IntRange(0, len(data)).Draw(t, "at")
			data = slices.Replace(data, at, min(at+rapid.IntRange(0, 2).Draw(t, "cut"), len(data)), bytesOf(0, 2).Draw(t, "put")...)
		}
		return data
	})
}

// Comparable returns a message in a form for cmp.Diff, in which the order of its maps' own entries does not count.
func Comparable(m codec.Message) map[string]any {
	section := func(m codec.Map) map[string]string {
		byKey := map[string]string{}
		for _, e := range m {
			byKey[fmt.Sprintf("%T %[1]v", e.Key)] = fmt.Sprintf("%x", codec.Append(nil, e.Value))
		}
		return byKey
	}
	return map[string]any{
		"header": m.Header, "delivery annotations": section(m.DeliveryAnnotations), "message annotations": section(m.MessageAnnotations),
		"properties": m.Properties, "application properties": section(m.ApplicationProperties),
		"body": fmt.Sprintf("%x", codec.AppendMessage(nil, &codec.Message{Body: m.Body})), "footer": section(m.Footer),
	}
}
