package selector

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

var now = time.Date(2030, 1, 10, 0, 0, 0, 0, time.UTC)

// sent encodes a message that was sent so long ago.
func sent(t *testing.T, ago time.Duration, m wire.Message) *broker.Message {
	t.Helper()
	encoded, err := wire.Encode(&m)
	if err != nil {
		t.Fatal(err)
	}
	encoded.Sequence = wire.SequenceAt(now.Add(-ago))
	return &encoded
}

func compile(t *testing.T, c Criteria) *Selector {
	t.Helper()
	s, err := c.Compile(now)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestPicks(t *testing.T) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	if _, err := zipper.Write([]byte(strings.Repeat("packed Ärger ", 20))); err != nil || zipper.Close() != nil {
		t.Fatal(err)
	}
	foreign := &broker.Message{Body: zipped.Bytes()}
	foreign.SetDetails(broker.Details{ContentEncoding: "gzip"})
	order := sent(t, 2*time.Hour, wire.Message{
		MessageID: new("m1"), SessionID: new(""), Subject: new("Order"), Body: []byte("\x00\xffInvoice"),
		ApplicationProperties: map[string]any{"total": 250, "region": "eu"},
	})
	later := sent(t, time.Minute, wire.Message{ScheduledEnqueueTime: new(now.Add(time.Hour)), Body: []byte("later")})

	for _, test := range []struct {
		criteria Criteria
		want     string
	}{
		{Criteria{Limit: 1}, "order later foreign"},
		{Criteria{MessageIDs: []string{"m1", "m2"}}, "order"},
		{Criteria{MessageIDs: []string{}}, ""},
		{Criteria{SessionIDs: []string{""}}, "order"},
		{Criteria{Sequences: []int64{later.Sequence, wire.Sequence(foreign)}}, "later foreign"},
		{Criteria{Reasons: []string{view.NoReason}}, "order later foreign"},
		{Criteria{Reasons: []string{"Bad"}}, ""},
		{Criteria{OlderThan: time.Hour}, "order"},
		{Criteria{OlderThan: time.Second}, "order later"},
		{Criteria{NewerThan: time.Hour}, "later"},
		{Criteria{DueBefore: now.Add(2 * time.Hour)}, "later"},
		{Criteria{DueBefore: now.Add(time.Hour)}, ""},
		{Criteria{DueAfter: now}, "later"},
		{Criteria{DueAfter: now.Add(time.Hour)}, ""},
		{Criteria{Text: "INVOICE"}, "order"},
		{Criteria{Text: "order"}, "order"},
		{Criteria{Text: "total=25"}, "order"},
		{Criteria{Text: "ärger packed"}, "foreign"},
		{Criteria{Where: "total > 100 AND sys.Label = 'Order'"}, "order"},
		{Criteria{Where: "total IS NULL"}, "later foreign"},
		{Criteria{Where: "total IS NULL", Text: "later"}, "later"},
	} {
		s := compile(t, test.criteria)
		var picked []string
		for i, m := range []*broker.Message{order, later, foreign} {
			if s.Picks(m) {
				picked = append(picked, []string{"order", "later", "foreign"}[i])
			}
		}
		if got := strings.Join(picked, " "); got != test.want || s.IsNarrowed() == (s.Limit == 1) || s.Warning() != "" {
			t.Errorf("%+v: picked %q, want %q; narrowed %v, warning %q", test.criteria, got, test.want, s.IsNarrowed(), s.Warning())
		}
	}
}

func TestADeadLettersAgeIsSinceItsDeath(t *testing.T) {
	live := sent(t, 2*time.Hour, wire.Message{})
	dead := wire.Redraft(live)
	dead.Kill(wire.Death{Reason: "Bad", Description: "timed out", Source: "q", At: now.Add(-time.Minute)})
	older, newer := compile(t, Criteria{OlderThan: time.Hour}), compile(t, Criteria{NewerThan: time.Hour, Reasons: []string{"Bad"}, Text: "timed out"})
	if older.PicksDead(&dead.Message) || !newer.PicksDead(&dead.Message) || !older.Picks(&dead.Message) || older.PicksDead(live) {
		t.Error("a dead letter should go by its death alone, and any other message by its arrival")
	}
}

func TestAFailingFilterPicksNothingAndWarns(t *testing.T) {
	s := compile(t, Criteria{Where: "NOT (total > 1)"})
	if s.WithLimit(1).Picks(sent(t, 0, wire.Message{ApplicationProperties: map[string]any{"total": "many"}})) {
		t.Error("it was picked")
	}
	if warning := s.Warning(); !strings.Contains(warning, "left out") || strings.Contains(warning, "rule") {
		t.Errorf("the warning is %q", warning)
	}
}

func TestBadCriteria(t *testing.T) {
	for _, c := range []Criteria{{Limit: -1}, {Where: "total >"}, {Where: " "}} {
		if _, err := c.Compile(now); ops.FailureOf(err) != ops.Invalid || strings.Contains(err.Error(), "rule") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
