package admission

import (
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

type fataler interface{ Fatal(args ...any) }

func sql(expression string) filter.Rule {
	return filter.Rule{Name: expression, Filter: filter.SQL{Expression: expression}}
}

func setting(rule filter.Rule, action string) filter.Rule {
	rule.Name, rule.Action = rule.Name+action, &filter.Action{Expression: action}
	return rule
}

// rulesOf returns a subscription that had each set of rules in turn, from sequence numbers 100, 200 and so on.
func rulesOf(t fataler, settings mapping.Settings, history ...[]filter.Rule) Rules {
	var e *catalog.Entry
	for i, rules := range history {
		e = e.After(catalog.NewRecord(mapping.Definition{Ref: mapping.SubscriptionRef("t", "s"), Settings: settings, Rules: rules}, int64(100*(i+1))))
		if e.Unreadable != nil {
			t.Fatal(e.Unreadable)
		}
	}
	return Rules{Entry: e, NextSequence: func() int64 { return 9999 }}
}

func message(t fataler, sequence, n int64) *broker.Message {
	m, err := wire.Encode(&wire.Message{ApplicationProperties: map[string]any{"n": n}})
	if err != nil {
		t.Fatal(err)
	}
	m.Sequence = sequence
	return &m
}

func TestSelect(t *testing.T) {
	one, two, failing := sql("n = 1"), sql("n = 2"), sql("n / 0 = 1")
	for name, c := range map[string]struct {
		history [][]filter.Rule
		sent    int64
		// want has the sequence number of each copy.
		want  []int64
		fails bool
	}{
		"a rule selects":                     {[][]filter.Rule{{one}}, 150, []int64{150}, false},
		"no rule selects":                    {[][]filter.Rule{{two}}, 150, nil, false},
		"two plain rules make one copy":      {[][]filter.Rule{{one, sql("n > 0")}}, 150, []int64{150}, false},
		"each action makes a copy":           {[][]filter.Rule{{setting(one, "SET a = 1"), setting(one, "SET b = 1")}}, 150, []int64{150, 9999}, false},
		"the rules of its time hold":         {[][]filter.Rule{{one}, {two}}, 150, []int64{150}, false},
		"rules that had ended do not":        {[][]filter.Rule{{one}, {two}}, 250, nil, false},
		"a slow clock gets today's rules":    {[][]filter.Rule{{two}, {one}}, 150, []int64{150}, false},
		"a foreign message gets today's":     {[][]filter.Rule{{one}, {two}}, 0, nil, false},
		"the first rules hold before theirs": {[][]filter.Rule{{one}, {two}}, 50, []int64{50}, false},
		"a rule fails":                       {[][]filter.Rule{{failing}}, 150, nil, true},
	} {
		copies, failure := rulesOf(t, mapping.Settings{}, c.history...).Select(message(t, c.sent, 1))
		var got []int64
		for _, m := range copies {
			got = append(got, m.Sequence)
		}
		if !slices.Equal(got, c.want) || (failure != nil) != c.fails {
			t.Errorf("%s: got copies %v and failure %v", name, got, failure)
		}
	}
}

// What NeverKept reports is deleted from a DLQ, so it must be nothing that a receiver would have got or dead-lettered.
func TestAStrayIsNothingThatSelectKeeps(t *testing.T) {
	rule := rapid.SampledFrom([]filter.Rule{sql("n = 0"), sql("n = 1"), sql("n > 1"), sql("1 / n = 1")})
	var strays int
	rapid.Check(t, func(t *rapid.T) {
		settings := mapping.Settings{DropOnRuleError: rapid.Bool().Draw(t, "drops")}
		history := rapid.SliceOfN(rapid.SliceOfNDistinct(rule, 0, 2, func(r filter.Rule) string { return r.Name }), 1, 3).Draw(t, "history")
		rules := rulesOf(t, settings, history...)
		m := message(t, rapid.Int64Range(1, 400).Draw(t, "sent"), rapid.Int64Range(0, 2).Draw(t, "n"))
		if !rules.NeverKept(wire.ForRules(m), m.Sequence) {
			return
		}
		strays++
		if copies, failure := rules.Select(m); len(copies) > 0 || failure != nil && !settings.DropOnRuleError || m.Sequence < 100 {
			t.Fatalf("a stray has %d copies and failure %v", len(copies), failure)
		}
	})
	if strays == 0 {
		t.Error("no message was a stray")
	}
}

func TestExpiry(t *testing.T) {
	sent := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		own, limit, want time.Duration
		isForeign        bool
	}{
		"none":                     {},
		"its own":                  {own: time.Hour, want: time.Hour},
		"the entity's":             {limit: time.Hour, want: time.Hour},
		"the shorter of the two":   {own: time.Minute, limit: time.Hour, want: time.Minute},
		"whichever that is":        {own: time.Hour, limit: time.Minute, want: time.Minute},
		"not of a foreign message": {limit: time.Hour, isForeign: true},
	} {
		e := catalog.DefaultEntry(mapping.QueueRef("q"))
		e.Settings.TimeToLive = c.limit
		d := wire.Redraft(&broker.Message{Sequence: wire.SequenceAt(sent)})
		if c.own > 0 {
			d.SetTimeToLive(c.own)
		}
		if c.isForeign {
			d.Sequence = 0
		}
		m, end := &d.Message, sent.Add(c.want)
		if got := TimeToLive(e, m); got != c.want || HasExpired(e, m, end.Add(-time.Millisecond)) || HasExpired(e, m, end) != (c.want > 0) {
			t.Errorf("%s: it lives for %v, want %v; expired at the end: %v", name, got, c.want, HasExpired(e, m, end))
		}
	}
}
