package manage

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/mapping"
)

func TestEverySettingSurvivesAForm(t *testing.T) {
	want := mapping.Settings{
		QueueType: mapping.Classic, LockDuration: 1500 * time.Millisecond, MaxDeliveryCount: 3, TimeToLive: 7 * 24 * time.Hour, DropExpired: true,
		DropOnRuleError: true, RequiresSession: true, Partitions: 4, DuplicateWindow: 90 * time.Minute, ForwardTo: "a/b", ForwardDeadLettersTo: "c",
		CaptureUnrouted: true, AutoDeleteOnIdle: 25 * time.Hour, MaxMessageSize: 1024, Metadata: map[string]string{"a\n": "<b>"},
	}
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() && field.Name != "Status" {
			t.Errorf("%s is new: give it a field in the form, and a value here", field.Name)
		}
	}
	var got mapping.Definition
	for _, got.Kind = range []mapping.Kind{mapping.KindQueue, mapping.KindTopic, mapping.KindSubscription} {
		form := map[string]string{}
		for _, s := range Settings(mapping.Definition{Ref: got.Ref, Settings: want}) {
			form[s.Name] = s.Value
		}
		if err := WithSettings(func(name string) string { return form[name] }, true)(&got); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(want, got.Settings); diff != "" {
		t.Error(diff)
	}

	// A browser posts nothing for a disabled field.
	if err := WithSettings(func(string) string { return "" }, false)(&got); err != nil || got.Settings.Partitions != 4 || got.Settings.LockDuration != 0 {
		t.Errorf("an empty form leaves %+v, %v", got.Settings, err)
	}
}

func TestEveryRuleSurvivesAForm(t *testing.T) {
	values := map[string]any{"@a": int32(1), "@b": "1", "@c": 1.5}
	versions := map[string]bool{}
	for _, f := range []filter.Filter{
		filter.All{}, filter.None{}, filter.Values{"a", " b"}, filter.Pattern("a.#"), filter.SQL{Expression: "a =\n@a", Parameters: values},
		filter.Correlation{System: map[filter.Field]string{filter.To: "x"}, Properties: values},
	} {
		for _, action := range []*filter.Action{nil, {Expression: "SET a = @a", Parameters: values}} {
			want := filter.Rule{Name: "r", Filter: f, Action: action}
			if got, err := FormOf(want).Rule(); err != nil || !cmp.Equal(got, want) {
				t.Errorf("%v: %v\n%s", f, err, cmp.Diff(want, got))
			}
			versions[Version(mapping.Definition{Rules: []filter.Rule{want}})] = true
		}
	}
	if len(versions) != 12 {
		t.Errorf("12 rules have %d versions", len(versions))
	}
}

func TestEffects(t *testing.T) {
	all := mapping.Subscription{Topic: "t", Name: "s"}.Definition()
	for want, edit := range map[string]Edit{
		"narrow nothing":     PutRule("", RuleForm{Name: "r", Type: PatternFilter, Pattern: "a.*"}),
		"no message at all":  RemoveRule(filter.DefaultRule),
		"so receivers do":    PutRule(filter.DefaultRule, RuleForm{Name: "r", Type: SQLFilter, SQL: "a > 1"}),
		"Its messages stay.": SetStatus(mapping.Disabled),
	} {
		after := all.Definition()
		err := edit(&after)
		if got := strings.Join(effectsOfChanging(all, after), " "); err != nil || !strings.Contains(got, want) {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}

func TestConsent(t *testing.T) {
	agreed := Consent{Messages: 3, Subscriptions: 1}
	regardless := Consent{AnyMessages: true, Subscriptions: 1}
	for h, want := range map[count.Holdings][2]bool{
		{Counts: count.Counts{Ready: 2, Dead: 1}}:      {true, true},
		{Counts: count.Counts{Ready: 3, Scheduled: 1}}: {false, true},
		{States: 1}:                {false, true},
		{Doubt: "a queue is down"}: {false, true},
		{Subscriptions: 2}:         {false, false},
	} {
		if got := [2]bool{agreed.covers(h), regardless.covers(h)}; got != want {
			t.Errorf("%+v: got %v, want %v", h, got, want)
		}
	}
}
