package view

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "1.5d": 36 * time.Hour, "7": 0, "0s": 0, "-1d": 0, "NaNd": 0, "1e9d": 0} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v and error %v, want %v", text, got, err, want)
		}
	}
}

func TestJSONShapes(t *testing.T) {
	for _, test := range []struct {
		value any
		want  string
	}{
		{[]Figure{{7, true}, {7, false}}, `[7,null]`},
		{EntitiesOf(nil), `[]`},
		{EntityOf(mapping.SubscriptionRef("a", "b")), `{"entity":"a/b","kind":"subscription"}`},
		{Finding{Finding: "foreign"}, `{"finding":"foreign","repairable":false}`},
		{Step{Action: Remove, LosesMessages: true}, `{"action":"remove"}`},
	} {
		if got, err := json.Marshal(test.value); err != nil || string(got) != test.want {
			t.Errorf("got %s and error %v, want %s", got, err, test.want)
		}
	}
}

func TestParseMessageReadsWhatWasShown(t *testing.T) {
	want := wire.Message{
		Body: []byte("\xff\x00"), Subject: new(""), SessionID: new("alice"), TimeToLive: new(time.Hour),
		ApplicationProperties: map[string]any{"region": "eu"},
	}
	line, err := json.Marshal(NewMessage(want, 1, time.Now()))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := ParseMessage(jsonl.Line{Data: line}); err != nil || !reflect.DeepEqual(got.Message, want) {
		t.Errorf("%s: got %+v and error %v", line, got, err)
	}
}

func TestParseMessageRefuses(t *testing.T) {
	for line, want := range map[string]string{
		`{}`:                            `no "body"`,
		`{"format":"other","body":""}`:  "its format",
		`{"body":"","timeToLive":"0s"}`: "timeToLive",
		`{"body":"","scheduledEnqueueTime":"soon"}`: "scheduledEnqueueTime",
	} {
		if _, err := ParseMessage(jsonl.Line{Data: []byte(line)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want %q", line, err, want)
		}
	}
}

func TestAPropertyIsFoundAsItIsShown(t *testing.T) {
	m := &Message{Body: new(jsonl.Text), Properties: map[string]any{"at": time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC), "raw": []byte("abc")}}
	for text, want := range map[string]bool{"at=2030-01-31T09:00:00Z": true, "raw=YWJj": true, "raw=abc": true, "+0000 UTC": false} {
		if got := m.Contains(text); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}
