package core

import (
	"encoding/json"
	"math/bits"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newOfflineBus(t *testing.T) *Bus {
	t.Helper()
	b := New(Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	t.Cleanup(func() {
		if err := b.Close(t.Context()); err != nil {
			t.Error(err)
		}
	})
	return b
}

// Brokers hold records like these. They must open for ever, so never edit them.
const (
	settingsV1 = `{"v":1,"kind":"subscription","topic":"t","name":"s","at":4096,"settings":{"lockDuration":1,"maxDeliveryCount":2,` +
		`"timeToLive":3,"dropExpired":true,"dropOnRuleError":true,"requiresSession":true,"partitions":4,"duplicateWindow":5,` +
		`"forwardTo":"f","forwardDeadLettersTo":"d","captureUnrouted":true,"autoDeleteOnIdle":6,"maxMessageSize":7,"status":"Disabled",` +
		`"metadata":{"k":"v"}},"rules":[{"name":"a","type":"all"},{"name":"b","type":"none"},{"name":"c","type":"values","values":["x"]},` +
		`{"name":"d","type":"pattern","text":"*.x"},{"name":"e","type":"correlation","system":{"To":"x"},"properties":{"n":1}},` +
		`{"name":"f","type":"sql","text":"n = @n","properties":{"@n":1.5},"action":{"text":"SET m = @m","parameters":{"@m":true}}}]}`
	deletedV1   = `{"v":1,"kind":"subscription","topic":"t","name":"s","at":8192,"deleted":true}`
	cancelledV1 = `{"v":1,"at":5,"sequences":[7]}`
	seenV1      = `{"v":1,"state":"sent","token":3,"at":5,"until":9,"ids":["ab"]}`
)

func TestVersionOneRecords(t *testing.T) {
	b := newOfflineBus(t)
	want := mapping.Definition{
		Ref: mapping.SubscriptionRef("t", "s"),
		Settings: mapping.Settings{
			LockDuration: 1, MaxDeliveryCount: 2, TimeToLive: 3, DropExpired: true, DropOnRuleError: true, RequiresSession: true,
			Partitions: 4, DuplicateWindow: 5, ForwardTo: "f", ForwardDeadLettersTo: "d", CaptureUnrouted: true, AutoDeleteOnIdle: 6,
			MaxMessageSize: 7, Status: mapping.Disabled, Metadata: map[string]string{"k": "v"},
		},
		Rules: []filter.Rule{
			{Name: "a", Filter: filter.All{}}, {Name: "b", Filter: filter.None{}}, {Name: "c", Filter: filter.Values{"x"}},
			{Name: "d", Filter: filter.Pattern("*.x")},
			{Name: "e", Filter: filter.Correlation{System: map[filter.Field]string{filter.To: "x"}, Properties: map[string]any{"n": int64(1)}}},
			{
				Name: "f", Filter: filter.SQL{Expression: "n = @n", Parameters: map[string]any{"@n": 1.5}},
				Action: &filter.Action{Expression: "SET m = @m", Parameters: map[string]any{"@m": true}},
			},
		},
	}
	b.catalog.apply([]byte(settingsV1))
	e := b.catalog.stored(want.Ref)
	if diff := cmp.Diff(want, e.Definition); diff != "" || e.unreadable != nil {
		t.Errorf("read with error %v (-want +got):\n%s", e.unreadable, diff)
	}
	b.catalog.apply([]byte(deletedV1))
	if b.catalog.stored(want.Ref) != nil {
		t.Error("the entity outlived its deletion")
	}

	settings, deleted := b.newRecord(want), b.tombstone(want.Ref)
	settings.At, deleted.At = 4096, 8192
	for want, r := range map[string]any{
		settingsV1: settings, deletedV1: deleted,
		cancelledV1: cancelRecord{Version: formatVersion, At: 5, Sequences: []int64{7}},
		seenV1:      seenRecord{formatVersion, stateSent, 3, 5, 9, []string{"ab"}, false},
	} {
		if got, err := json.Marshal(r); err != nil || string(got) != want {
			t.Errorf("wrote %s, %v\nwant  %s", got, err, want)
		}
	}
}

func TestACancellationOfTheFirstReleaseHoldsForAnyEntity(t *testing.T) {
	b := newOfflineBus(t)
	b.cancelled.apply([]byte(cancelledV1))
	b.cancelled.apply([]byte(`{"v":1,"at":5,"sequences":[8],"entity":"a"}`))
	inLadderOf := func(entity string) routing.Table {
		return routing.Table{"x-death": []any{routing.Table{"queue": "relbus.schedule-5." + entity, "reason": "expired"}}}
	}
	for _, c := range []struct {
		sequence int64
		headers  routing.Table
		want     bool
	}{
		{7, routing.Table{"relbus-scheduled-on": "b"}, true},
		{8, routing.Table{"relbus-scheduled-on": "a"}, true},
		{8, routing.Table{"relbus-scheduled-on": "b"}, false},
		{8, inLadderOf("a"), true}, // The first release wrote no such header.
		{8, inLadderOf("b"), false},
	} {
		c.headers["relbus-scheduled"] = int64(6)
		if got, err := b.cancelled.covers(t.Context(), &broker.Message{Sequence: c.sequence, Headers: c.headers}, 0); got != c.want || err != nil {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestLaterRecordStopsOnlyItsEntity(t *testing.T) {
	b := newOfflineBus(t)
	if err := b.Ensure(t.Context(), mapping.Topology{mapping.Queue{Name: "later"}, mapping.Queue{Name: "other"}}, false); err != nil {
		t.Fatal(err)
	}
	later := json.RawMessage(`{"v":2,"kind":"queue","name":"later","settings":{"lockDuration":"PT1M"}}`)
	if err := b.catalog.journal.append(t.Context(), later, "no record"); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Describe(t.Context(), mapping.QueueRef("later")); err == nil || !strings.Contains(err.Error(), "upgrade relbus") {
		t.Errorf("got %v, want advice to upgrade", err)
	}
	if _, err := b.Describe(t.Context(), mapping.QueueRef("other")); err != nil {
		t.Error(err)
	}
}

func TestRungsAddUpToJustOverTheDelay(t *testing.T) {
	for delay := time.Duration(0); delay <= MaxDelay; delay = min(delay*21/20+time.Microsecond, max(MaxDelay, delay+1)) {
		var ms uint64
		rungs := rungsFor(delay)
		for _, rung := range rungs {
			ms += 1 << rung
		}
		late := time.Duration(ms)*time.Millisecond - delay //nolint:gosec // It is under 2^35.
		if late < time.Duration(len(rungs))*time.Millisecond || late > 64*time.Millisecond || bits.TrailingZeros64(ms) < bottomRung || bits.Len64(ms) > topRung+1 {
			t.Fatalf("%v takes rungs %v, which is %v late", delay, rungs, late)
		}
	}
}
