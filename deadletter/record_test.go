package deadletter

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The file is what users have stored. It must never be changed to make this test pass.
func TestVersion1(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	messages := []broker.Message{
		{Key: "jobs-DLQ", Sequence: 3878000000000000001, MessageID: "m1", Body: []byte("two\nlines"), Headers: routing.Table{
			"DeadLetterReason": "BadInput", "DeadLetterErrorDescription": "<no> & café", "relbus-subject": "high",
			"relbus-dead-at": at.UnixMilli() + 6, "relbus-dead-source": "jobs", "relbus-earlier-deaths": int64(1),
		}},
		{
			Key: "key", Expiration: "60000", Body: []byte{0, 0xff},
			Optional: &broker.Details{
				CorrelationID: "\xfe", ContentType: "application/x-thing", ContentEncoding: "gzip", ReplyTo: "back", Type: "T",
				AppID: "A", UserID: "U", Timestamp: at, Priority: 5,
			},
			Headers: routing.Table{
				"bytes": []byte{1}, "none": nil, "small": int8(-1),
				"x-death": []any{routing.Table{"count": int64(3), "queue": "theirs", "reason": "rejected", "time": at}},
			},
		},
		{Body: []byte{}},
	}
	golden, err := os.ReadFile("testdata/version1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var read []broker.Message
	if err := readRecords(t.Context(), bytes.NewReader(golden), func(m broker.Message) error { read = append(read, m); return nil }); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(messages, read); diff != "" {
		t.Errorf("reading (-want +got):\n%s", diff)
	}
	var written strings.Builder
	encoder := json.NewEncoder(&written)
	encoder.SetEscapeHTML(false)
	for i := range messages {
		if err := encoder.Encode(newRecord(&messages[i])); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(string(golden), written.String()); diff != "" {
		t.Errorf("writing (-want +got):\n%s", diff)
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	const start = `{"format":"relbus-dead-letter","version":1,`
	headers := func(text string) string { return start + `"body":"","headers":{` + text + `}}` }
	for line, want := range map[string]string{
		start + `"version":"1"}`:                            `field "version"`,
		`[]`:                                                "one whole JSON object",
		start:                                               "one whole JSON object",
		start + `"body":""} {}`:                             "more after",
		`{"subject":"x","body":""}`:                         "no exported dead letter",
		start + `"version":2,"novel":1}`:                    "version 2",
		start + `"bdy":""}`:                                 `unknown field "bdy"`,
		start + `"type":"T"}`:                               `no "body"`,
		start + `"body":{"base64":"!"}}`:                    "valid base64",
		start + `"body":"","priority":256}`:                 `"priority"`,
		start + "\"body\":\"\xe9\"}":                        "not UTF-8",
		headers(`"h":{"type":"uint64","value":1}`):          "no uint64",
		headers(`"h":{"type":"float32","value":"NaN"}`):     "NaN",
		headers(`"` + strings.Repeat("n", 256) + `":1`):     "255 bytes",
		headers(`"h":"` + strings.Repeat("v", 1<<17) + `"`): "128 KiB",
		start + `"body":"","type":"` + strings.Repeat("t", 256) + `"}`:                              "255 bytes",
		headers(`"h":` + strings.Repeat(`{"type":"list","value":[`, 26) + strings.Repeat("]}", 26)): "nested",
	} {
		err := readRecords(t.Context(), strings.NewReader("\r\n"+line), func(broker.Message) error { return nil })
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.90s: got %v, want line 2 and %q", line, err, want)
		}
	}
}
