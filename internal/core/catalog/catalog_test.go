package catalog

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newOffline(t *testing.T) *Catalog {
	t.Helper()
	tr := transport.New(transport.Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	t.Cleanup(tr.Close)
	return New(tr)
}

// Brokers hold records like these. They must open for ever, so never edit them.
const (
	settingsV1 = `{"v":1,"kind":"subscription","topic":"t","name":"s","at":4096,"settings":{"lockDuration":1,"maxDeliveryCount":2,` +
		`"timeToLive":3,"dropExpired":true,"dropOnRuleError":true,"requiresSession":true,"partitions":4,"duplicateWindow":5,` +
		`"forwardTo":"f","forwardDeadLettersTo":"d","captureUnrouted":true,"autoDeleteOnIdle":6,"maxMessageSize":7,"status":"Disabled",` +
		`"metadata":{"k":"v"}},"rules":[{"name":"a","type":"all"},{"name":"b","type":"none"},{"name":"c","type":"values","values":["x"]},` +
		`{"name":"d","type":"pattern","text":"*.x"},{"name":"e","type":"correlation","system":{"To":"x"},"properties":{"n":1}},` +
		`{"name":"f","type":"sql","text":"n = @n","properties":{"@n":1.5},"action":{"text":"SET m = @m","parameters":{"@m":true}}}]}`
	deletedV1 = `{"v":1,"kind":"subscription","topic":"t","name":"s","at":8192,"deleted":true}`
)

func TestVersionOneRecords(t *testing.T) {
	c := newOffline(t)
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
	c.apply(1, []byte(settingsV1))
	e := c.Stored(want.Ref)
	if diff := cmp.Diff(want, e.Definition); diff != "" || e.Unreadable != nil {
		t.Errorf("read with error %v (-want +got):\n%s", e.Unreadable, diff)
	}
	c.apply(2, []byte(deletedV1))
	if c.Stored(want.Ref) != nil {
		t.Error("the entity outlived its deletion")
	}

	for want, r := range map[string]Record{settingsV1: NewRecord(want, 4096), deletedV1: Tombstone(want.Ref, 8192)} {
		if got, err := json.Marshal(r); err != nil || string(got) != want {
			t.Errorf("wrote %s, %v\nwant  %s", got, err, want)
		}
	}
}

func TestForwardersFollowTheRecords(t *testing.T) {
	c := newOffline(t)
	forwarding := func(name, to string) Record {
		return NewRecord(mapping.Queue{Name: name, Settings: mapping.Settings{ForwardTo: to}}.Definition(), 1)
	}
	for _, step := range []struct {
		record Record
		want   []string
	}{
		{forwarding("a", "x"), []string{"a>x"}},
		{forwarding("b", "x"), []string{"a>x", "b>x"}},
		{forwarding("a", "y"), []string{"b>x", "a>y"}},
		{forwarding("b", ""), []string{"a>y"}},
		{Tombstone(mapping.QueueRef("a"), 2), nil},
	} {
		if err := c.Write(t.Context(), step.record); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, e := range c.Forwarders() {
			got = append(got, e.Name+">"+e.Settings.ForwardTo)
		}
		if !slices.Equal(got, step.want) {
			t.Fatalf("after %+v: got %q, want %q", step.record, got, step.want)
		}
	}
}

func TestAFollowerSeesEachChange(t *testing.T) {
	c, ref := newOffline(t), mapping.QueueRef("q")
	follower := c.Follow(ref)
	expect := func(err error, want string) {
		t.Helper()
		if e := follower.Entry(); err != nil || e.Ref != ref || e.Settings.ForwardTo != want {
			t.Fatalf("got %+v and %v, want it forwarded to %q", e, err, want)
		}
	}
	expect(nil, "")
	expect(c.Write(t.Context(), NewRecord(mapping.Queue{Name: "q", Settings: mapping.Settings{ForwardTo: "x"}}.Definition(), 1)), "x")
	checkpoint, err := c.save()
	expect(err, "x")
	expect(c.Delete(t.Context(), ref), "")
	expect(c.restore(checkpoint), "x")
}

// Brokers hold checkpoints with a state like this. It must open for ever, so never edit it.
const savedV2 = `[{"record":{"v":1,"kind":"subscription","topic":"t","name":"s","at":16384000,"settings":{"forwardTo":"q"},"rules":[{"name":"a","type":"all"}]},` +
	`"created":946684800001,"evaluates":true,"firstRules":4096000,"lastRules":8192000},` +
	`{"record":{"v":2,"kind":"queue","name":"later","settings":{"lockDuration":"PT1M"}},"created":946684800000}]`

func TestACheckpointSaysWhatTheRecordsDo(t *testing.T) {
	read, restored := newOffline(t), newOffline(t)
	for offset, record := range []string{
		`{"v":2,"kind":"queue","name":"later","settings":{"lockDuration":"PT1M"}}`,
		`{"v":1,"kind":"subscription","topic":"t","name":"s","at":4096000,"rules":[{"name":"a","type":"sql","text":"n > 1"}]}`,
		`{"v":1,"kind":"subscription","topic":"t","name":"s","at":8192000,"rules":[{"name":"a","type":"all"}]}`,
		`{"v":1,"kind":"subscription","topic":"t","name":"s","at":16384000,"settings":{"forwardTo":"q"},"rules":[{"name":"a","type":"all"}]}`,
	} {
		read.apply(int64(offset), []byte(record))
	}
	if err := restored.restore([]byte(savedV2)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []*Catalog{read, restored} {
		if got, err := c.save(); err != nil || string(got) != savedV2 {
			t.Errorf("wrote %s, %v\nwant  %s", got, err, savedV2)
		}
		if len(c.Forwarders()) != 1 || len(c.SubscriptionsOf("t")) != 1 || c.Stored(mapping.QueueRef("later")).Unreadable == nil {
			t.Errorf("got %v", c.All())
		}
	}
}
