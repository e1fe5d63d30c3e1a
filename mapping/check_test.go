package mapping_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

func TestCollisionsNameBothClaimants(t *testing.T) {
	valued := func(value string) mapping.Entity {
		return mapping.FilteredSubscription{Topic: "T", Name: "s", Value: value}
	}
	for _, c := range []struct {
		a, b   mapping.Entity
		object string
		// claimant stands in for b, if b's topic is the one that needs the object.
		claimant mapping.Ref
	}{
		{a: mapping.Subscription{Topic: "a_b", Name: "c"}, b: mapping.Subscription{Topic: "a", Name: "b_c"}, object: "a_b_c"},
		{a: mapping.Queue{Name: "X"}, b: mapping.Topic{Name: "X"}, object: "X"},
		{a: mapping.Queue{Name: "T"}, b: valued("v"), object: "T", claimant: mapping.TopicRef("T")},
		{a: mapping.Queue{Name: "T_s"}, b: mapping.Subscription{Topic: "T", Name: "s"}, object: "T_s"},
		{a: mapping.Topic{Name: "X-DLE"}, b: mapping.Queue{Name: "X"}, object: "X-DLE"},
		{a: mapping.Queue{Name: "X-DLQ"}, b: mapping.Queue{Name: "X"}, object: "X-DLQ"},
		{a: mapping.Subscription{Topic: "T", Name: "s-DLQ"}, b: valued("v"), object: "T_s-DLQ"},
		{a: mapping.Topic{Name: "T-FE"}, b: valued("v"), object: "T-FE", claimant: mapping.TopicRef("T")},
		{a: valued("one"), b: valued("other"), object: "s"},
	} {
		a, b := c.a.Definition().Ref, c.b.Definition().Ref
		if c.claimant != (mapping.Ref{}) {
			b = c.claimant
		}
		for _, topology := range []mapping.Topology{{c.a, c.b}, {c.b, c.a}} {
			_, err := mapping.Expand(topology)
			got, ok := errors.AsType[*mapping.CollisionError](err)
			if !ok || got.Object != c.object || [2]mapping.Ref{got.First, got.Second} != [2]mapping.Ref{a, b} && [2]mapping.Ref{got.Second, got.First} != [2]mapping.Ref{a, b} {
				t.Errorf("%v and %v: got %v", a, b, err)
			} else if text := err.Error(); !strings.Contains(text, a.String()) || !strings.Contains(text, b.String()) || strings.Contains(text, "\n") {
				t.Errorf("want one line that names %v and %v: %s", a, b, text)
			}
		}
	}
}

func TestNearMissesDoNotCollide(t *testing.T) {
	topology := mapping.Topology{
		mapping.Subscription{Topic: "T", Name: "s"}, mapping.Subscription{Topic: "t", Name: "s"},
		mapping.Topic{Name: "T-FE"}, // T has no filtered subscription.
		mapping.Topic{Name: "T_s"},  // Exchanges and queues have names apart.
		mapping.Topic{Name: "T_s-DLQ"},
	}
	if got := definitions(t, topology...); len(got) != len(topology) {
		t.Errorf("got %v", got)
	}
}

func TestBadEntitiesAreRefusedWithTheCause(t *testing.T) {
	queue := func(s mapping.Settings) mapping.Entity { return mapping.Queue{Name: "Q", Settings: s} }
	topic := func(s mapping.Settings) mapping.Entity { return mapping.Topic{Name: "T", Settings: s} }
	for want, entity := range map[string]mapping.Entity{
		"is nil":                         nil,
		"no kind of entity":              mapping.Definition{Ref: mapping.Ref{Name: "x"}},
		"only a subscription may":        mapping.Definition{Ref: mapping.Ref{Kind: mapping.KindQueue, Topic: "T", Name: "x"}},
		"only a subscription has rules":  mapping.Definition{Ref: mapping.QueueRef("Q"), Rules: []filter.Rule{}},
		"it has no filter":               mapping.FilteredSubscription{Topic: "T", Name: "S"},
		"column 4":                       filtered("S", filter.SQL{Expression: "p ="}),
		"256 bytes":                      mapping.FilteredSubscription{Topic: "T", Name: "S", Value: strings.Repeat("v", 256)},
		"over its limit":                 filtered("S", filter.Correlation{Properties: map[string]any{"relbus-" + strings.Repeat("p", 240): 1}}),
		"LockDuration is 5m1s":           queue(mapping.Settings{LockDuration: 301 * time.Second}),
		"MaxDeliveryCount is -1":         queue(mapping.Settings{MaxDeliveryCount: -1}),
		"TimeToLive is 30ns":             queue(mapping.Settings{TimeToLive: 30}),
		"Partitions is 129":              queue(mapping.Settings{Partitions: 129}),
		"DuplicateWindow is 169h":        queue(mapping.Settings{DuplicateWindow: 169 * time.Hour}),
		"AutoDeleteOnIdle is 1ms":        queue(mapping.Settings{AutoDeleteOnIdle: time.Millisecond}),
		"MaxMessageSize is 16777217":     queue(mapping.Settings{MaxMessageSize: 16<<20 + 1}),
		`QueueType is "stream"`:          queue(mapping.Settings{QueueType: "stream"}),
		`Status is "off"`:                queue(mapping.Settings{Status: "off"}),
		"two ways to keep order":         queue(mapping.Settings{RequiresSession: true, Partitions: 2}),
		"set those on the target":        queue(mapping.Settings{RequiresSession: true, ForwardTo: "R"}),
		"would lead back here":           queue(mapping.Settings{ForwardDeadLettersTo: "Q"}),
		"forwarding target":              queue(mapping.Settings{ForwardTo: "amq.direct"}),
		"a queue has no CaptureUnrouted": queue(mapping.Settings{CaptureUnrouted: true}),
		"a queue has no DropOnRuleError": queue(mapping.Settings{DropOnRuleError: true}),
		"a topic has no LockDuration":    topic(mapping.Settings{LockDuration: time.Second}),
		"a topic has no Status":          topic(mapping.Settings{Status: mapping.ReceiveDisabled}),
		"has no DuplicateWindow":         mapping.Subscription{Topic: "T", Name: "S", Settings: mapping.Settings{DuplicateWindow: time.Second}},
	} {
		if _, err := mapping.Expand(mapping.Topology{entity}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEveryBadEntityIsReported(t *testing.T) {
	_, err := mapping.Expand(mapping.Topology{mapping.Topic{}, mapping.Queue{Name: "amq.q"}, mapping.Subscription{Topic: "T", Name: "\n"}})
	if !errors.Is(err, naming.ErrInvalidName) || strings.Count(err.Error(), "invalid name") != 3 {
		t.Errorf("got %v", err)
	}
}

func TestForwardingMayCircleThroughAClient(t *testing.T) {
	own := mapping.Subscription{Topic: "T", Name: "again", Settings: mapping.Settings{ForwardTo: "T"}}
	for _, binding := range expand(t, own).Bindings {
		if binding.Destination == "T" {
			t.Errorf("%v leads back to the topic", binding)
		}
	}
	acting := []filter.Rule{{Filter: filter.All{}, Action: &filter.Action{Expression: "SET seen = 1"}}}
	expand(t, mapping.FilteredSubscription{Topic: "T", Name: "out", Rules: acting, Settings: mapping.Settings{ForwardTo: "Q"}},
		mapping.Queue{Name: "Q", Settings: mapping.Settings{ForwardTo: "T"}})
	own.Settings = mapping.Settings{ForwardDeadLettersTo: "T"}
	if _, err := mapping.Expand(mapping.Topology{own}); err == nil {
		t.Error("dead letters may go back to their topic")
	}
}

func TestForwardingMayMeetButNotCircle(t *testing.T) {
	to := func(target string) mapping.Settings { return mapping.Settings{ForwardTo: target} }
	diamond := mapping.Topology{
		mapping.Subscription{Topic: "T", Name: "left", Settings: to("A")}, mapping.Subscription{Topic: "T", Name: "right", Settings: to("B")},
		mapping.Queue{Name: "A", Settings: to("C")}, mapping.Queue{Name: "B", Settings: to("C")},
	}
	expand(t, diamond...)
	if _, err := mapping.Expand(append(diamond, mapping.Queue{Name: "C", Settings: to("T")})); err == nil || !strings.Contains(err.Error(), "circle") {
		t.Errorf("got %v", err)
	}
}
