package bus

import (
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

func TestMain(m *testing.M) {
	amqptest.Seed()
	m.Run()
}

func TestAddresses(t *testing.T) {
	q, s := mapping.QueueRef("a/q"), mapping.SubscriptionRef("a/t", "s")
	for text, want := range map[string]address{
		"a/q":                                  {path: "a/q", entity: q},
		"/a/q/":                                {path: "a/q", entity: q},
		"amqps://host:5671/a/q/$MANAGEMENT":    {path: "a/q/$MANAGEMENT", entity: q, node: managementNode},
		"a/t/subscriptions/s/$deadletterqueue": {path: "a/t/subscriptions/s/$deadletterqueue", entity: s, isDeadLetters: true},
		"a/q/$Transfer/$DeadLetterQueue/$management": {
			path: "a/q/$Transfer/$DeadLetterQueue/$management", entity: q, node: managementNode, isDeadLetters: true, isTransfer: true,
		},
		"$cbs": {path: "$cbs", node: cbsNode},
	} {
		if got, err := parseAddress(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "sb://host", "relbus.settings", "amq.direct", "t/Subscriptions/" + string(make([]byte, 300))} {
		if _, err := parseAddress(text); err == nil {
			t.Errorf("%.40q was taken", text)
		}
	}
}

// back returns a stored message without the annotations that the gateway gives.
func back(stored *broker.Message) codec.Message {
	m := fromStored(&receive.Received{Message: stored, DeliveryCount: 1})
	m.MessageAnnotations = slices.DeleteFunc(m.MessageAnnotations, func(e codec.Entry) bool {
		name, _ := codec.Text(e.Key)
		return isReserved(name)
	})
	return m
}

func TestAMessageKeepsEverySectionAndType(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			sent := amqptest.Message().Draw(t, "message")
			stored, err := toStored(&sent)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(amqptest.Comparable(sent), amqptest.Comparable(back(&stored))); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}

func TestADamagedMessageIsRefusedOrHandedOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		damaged := amqptest.Damaged(rapid.Just(codec.AppendMessage(nil, new(amqptest.Message().Draw(t, "message")))))
		for range 30 {
			stored, _ := appendPayloads(nil, damaged.Draw(t, "payload"))
			for i := range stored {
				if _, err := codec.DecodeMessage(codec.AppendMessage(nil, new(back(&stored[i])))); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}

func TestTypesThatGoLacksAreReadAsTheirKinUntilChanged(t *testing.T) {
	noon := time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	offset := codec.Described{Descriptor: dateTimeOffset, Value: ticksOf(noon) + 1}
	stored, err := toStored(&codec.Message{ApplicationProperties: codec.Map{
		{Key: "at", Value: offset}, {Key: "initial", Value: codec.Char('é')},
		{Key: "took", Value: codec.Described{Descriptor: timeSpan, Value: int64(15_000_000)}}, {Key: "kind", Value: codec.Symbol("k")},
	}})
	want := map[string]any{"at": noon, "initial": "é", "took": 1500 * time.Millisecond, "kind": amqp.Symbol("k")}
	if diff := cmp.Diff(want, wire.Decode(&stored).ApplicationProperties); err != nil || diff != "" {
		t.Fatalf("%v\n%s", err, diff)
	}
	d := wire.Reopen(&stored)
	if err := d.SetProperties(map[string]any{"initial": "x", deadLetterReason: int64(7), deadLetterDescription: nil}); err != nil {
		t.Fatal(err)
	}
	got := back(&d.Message).ApplicationProperties
	if len(got) != 5 || got.Get("at") != offset || got.Get("initial") != "x" || got.Get(deadLetterReason) != "7" {
		t.Errorf("got %v", got)
	}
}

func TestATimeToLivePastTheHeadersRangeIsKept(t *testing.T) {
	const year = 365 * 24 * time.Hour
	now := time.UnixMilli(1_900_000_000_000)
	stored, err := toStored(&codec.Message{
		Header: &codec.Header{TTL: new(uint32(math.MaxUint32))}, Properties: &codec.Properties{CreationTime: &now, AbsoluteExpiryTime: new(now.Add(year))},
	})
	if got := wire.TimeToLive(&stored); err != nil || got != year {
		t.Errorf("stored %v, %v", got, err)
	}
	stored, err = wire.Encode(&wire.Message{TimeToLive: new(year)})
	if m := back(&stored); err != nil || *m.Header.TTL != math.MaxUint32 || m.Properties.AbsoluteExpiryTime.Sub(*m.Properties.CreationTime) != year {
		t.Errorf("handed out %+v, %v", m.Properties, err)
	}
}

func TestOpenTransactionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ts transactions
		var last []byte
		for range maxTransactions {
			last, _ = ts.declare(nil)
		}
		if _, err := ts.declare(nil); err == nil {
			t.Error("one transaction too many was declared")
		}
		if ts.enlist(last, step{size: maxEnlisted - stepSize}) != nil || ts.enlist(last, step{}) == nil {
			t.Error("the limit on their size is not where it is stated")
		}
		time.Sleep(transactionTimeout + time.Second)
		if _, err := ts.end(last); !errors.Is(err, errNoTransaction) || ts.count() != 0 || ts.size != 0 {
			t.Errorf("after their time: %v, with %d of %d bytes", err, ts.count(), ts.size)
		}
	})
}
