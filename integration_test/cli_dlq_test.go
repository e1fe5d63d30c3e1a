package integration_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/servicebus"
)

func TestCLIWorksOnThePatternsDeadLetters(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "a"}, servicebus.Subscription{Topic: "t", Name: "b"}, servicebus.Subscription{Topic: "t", Name: "sound"})
		dlqFill(f, 1)
		f.send("t", about("red"), about("green"), about("blue"))
		dlqKill(f, "t/a", 3)
		dlqKill(f, "t/b", 2)

		f.cli(0, "dlq", "list", "t/*", "--text", "GREEN").prints("t/a green 1", "t/b green 1").omits("red", "jobs")
		var entities []string
		for _, m := range linesOf[view.Message](f.cli(0, "dlq", "show", "t/?", "-n", "1", "--json")) {
			entities = append(entities, m.Entity)
		}
		f.equal(entities, []string{"t/a", "t/b"})
		f.cli(0, "dlq", "show", "t/a", "--json").omits(`"entity"`, `"deliveryCount"`)
		f.cli(0, "dlq", "redrive", "t/*", "--reason", "Red").says(`Nothing matched: the pattern "t/*" has `, `2 with the reason "red"`, `try "red"`)
		f.cli(4, "dlq", "redrive", "t/*", "--id", "none").says("no such dead letter")
		f.cli(0, "dlq", "purge", "x*", "--yes").says(`no entity matches "x*"`)

		folder := filepath.Join(t.TempDir(), "backup")
		f.cli(0, "dlq", "export", "*", folder, "--where", "sys.Label IN ('red', 'blue')").says(`2 dead letters of subscription "a"`)
		files, err := filepath.Glob(filepath.Join(folder, "*"))
		f.ok(err)
		f.equal(files, []string{filepath.Join(folder, "t%2Fa.jsonl"), filepath.Join(folder, "t%2Fb.jsonl")})
		f.cli(1, "dlq", "export", "t/*", folder).says("exists already")

		f.cli(0, "dlq", "redrive", "t/*", "--where", "DeadLetterReason = 'green'").prints(`to subscription "a"`, `to subscription "b"`, "2 in all")
		f.cli(1, "dlq", "purge", "t/*").says("Delete 3 dead letters for good?")
		f.cliReading(strings.NewReader("y\n"), 0, "dlq", "purge", "t/*", "--text", "blue").prints(`Purged 1 dead letter of subscription "a"`)
		f.equal(f.printedBodies("dlq", "show", "*"), []string{"red", "red", "0"})
		f.holds(f.receiver("t/a"), "green")

		// One entity that cannot take its letters back stops no other.
		f.ok(f.rawConn().DeleteQueue(f.ctx, "t_a"))
		f.cli(3, "dlq", "redrive", "t/*").prints(`Redrove 1 message to subscription "b"`).says(`queue "t_a" was not found`, "Ensure")
	})
}

func TestCLITakesANameForItselfBeforeAPattern(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		dlqFill(f, 2)
		f.ensure(servicebus.Queue{Name: "j*"})
		f.cli(0, "dlq", "purge", "j*", "--yes").prints(`Purged 0 dead letters of queue "j*"`)
		f.cli(0, "dlq", "purge", `j\*`, "--yes").prints(`Purged 0 dead letters of queue "j*"`)
		f.equal(f.listed(dlqJobs), []string{"0", "1"})
	})
}

func TestCLIEditsADeadLetter(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		counting := servicebus.FilteredSubscription{Topic: "t", Name: "s", Rules: []filter.Rule{{
			Name: "count", Filter: filter.SQL{Expression: "n > 0"}, Action: &filter.Action{Expression: "SET n = n + 1"},
		}}}
		f.ensure(counting, servicebus.Subscription{Topic: "t", Name: "sibling"}, servicebus.Topic{Name: "t"})
		for _, id := range []string{"a", "b", "c"} {
			f.cli(0, "send", "t", id, "--id", id, "--subject", "Bad", "-P", "n=1", "-p", "debug=yes", "-P", `small={"type":"int8","value":3}`)
		}
		dlqKill(f, "t/s", 3)

		f.cli(2, "dlq", "edit", "t/s", "--body", "x").says("several dead letters")
		f.cli(4, "dlq", "edit", "t/s", "--id", "z", "--body", "x")
		f.cli(2, "dlq", "edit", "t/s", "--id", "b").says("set EDITOR")
		f.cli(2, "dlq", "edit", "t/s", "--id", "b", "--unset", "bug").says(`no property "bug"`)
		f.cli(2, "dlq", "edit", "t/*", "--id", "b", "--body", "x").says("one entity")
		f.cli(1, "dlq", "edit", "t/s", "--id", "b", "--body-file", "-").says("is empty")
		f.cliReading(strings.NewReader("{\n\"body\": ,\n}"), 1, "dlq", "edit", "t/s", "--id", "b", "-f", "-").says("line 2")
		f.cli(0, "dlq", "edit", "t/s", "--id", "b", "--body", "trial", "--dry-run").prints("trial").says("Dry run")
		f.equal(f.listed(counting), []string{"a", "b", "c"})

		f.cli(0, "dlq", "edit", "t/s", "--id", "b", "--body", "mended", "--set-subject", "Again", "-P", "size=2.5", "--unset", "debug").prints("Resubmitted")
		f.equal(f.listed(counting), []string{"a", "c"})
		r := f.receiver("t/s")
		m := f.receiveOne(r)
		f.equal([]any{string(m.Body), m.MessageID, *m.Subject, m.DeliveryCount, m.DeadLetterReason == nil}, []any{"mended", "b", "Again", uint32(1), true})
		f.equal(m.ApplicationProperties, map[string]any{"n": int64(2), "size": 2.5, "small": int8(3), "RuleName": "count"})
		f.ok(r.DeadLetterMessage(f.ctx, m, nil))
		f.cli(0, "dlq", "show", "t/s", "--id", "b").prints("deaths 2")

		// The file has a byte order mark and CRLF, and the rule would not select what it holds.
		line := f.cli(0, "dlq", "show", "t/s", "--id", "c", "--json").stdout
		file := "\ufeff" + strings.NewReplacer(`"body":"c"`, "\r\n"+`"body":"from a file"`, `"n":2`, `"n":0`).Replace(line)
		f.cliReading(strings.NewReader(file), 0, "dlq", "edit", "t/s", "--id", "c", "--file", "-")
		f.holds(r, "from a file")
		f.holds(f.receiver("t/sibling"), "a", "b", "c")
	})
}

func TestCLIKeepsADeadLetterWhoseEditWouldBeLost(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		big := filtered("big", filter.SQL{Expression: "total > 100"})
		f.ensure(big, servicebus.Queue{Name: "q", Settings: withSessions}, servicebus.Topic{Name: "lonely", Settings: servicebus.Settings{CaptureUnrouted: true}})
		f.cli(0, "send", "t", "mistyped", "-p", "total=500")
		f.cli(0, "send", "t", "sound", "-P", "total=500")
		r := f.receiver("t/big")
		f.holds(r, "sound")
		f.cli(3, "dlq", "edit", "t/big", "-P", "total=5").says("no rule", "the original stays")
		f.cli(0, "dlq", "edit", "t/big", "-P", "total=500")
		f.holds(r, "mistyped")

		f.cli(0, "send", "lonely", "unrouted")
		f.cli(3, "dlq", "edit", "lonely", "--body", "x").says("no subscription", "the original stays")
		f.equal(f.printedBodies("dlq", "show", "lonely"), []string{"unrouted"})

		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, err := zipper.Write([]byte("packed"))
		f.ok(errors.Join(err, zipper.Close()))
		foreign := broker.Message{Body: zipped.Bytes()}
		foreign.SetDetails(broker.Details{ContentEncoding: "gzip"})
		f.publishDead("q", foreign)
		f.cli(2, "dlq", "edit", "q", "--body", "plain", "--set-session", "s").says("content encoding is gzip")
		f.cli(2, "dlq", "edit", "q", "-p", "a=b").says("give the message a session id")
		f.cliReading(strings.NewReader(`{"body": "x", "sessionId": "s", "scheduledEnqueueTime": "2069-01-01T00:00:00Z"}`), 2, "dlq", "edit", "q", "-f", "-").says("arrives at once")
		f.cli(0, "dlq", "edit", "q", "--text", "packed", "--set-session", "s")
		f.holds(f.accept("s"), zipped.String())
	})
}

// publishDead puts messages into a queue's DLQ as another client would.
func (f *fixture) publishDead(queue string, messages ...broker.Message) {
	f.t.Helper()
	_, err := core.BusOf(f.Client).Transport.Publisher.Publish(f.ctx, naming.DeadLetterExchange(queue), messages, true)
	f.ok(err)
}

func TestResubmittingRemovesJustTheLetterThatWasRead(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs)
		// These have the same sequence number, which is derived from the body.
		f.publishDead("jobs", broker.Message{Body: []byte("twin"), Headers: map[string]any{"n": "first"}}, broker.Message{Body: []byte("twin"), Headers: map[string]any{"n": "second"}})
		q, err := dlq.Open(f.operatorConn(), mapping.QueueRef("jobs"), nil)
		f.ok(err)
		var letters []*view.Message
		_, err = q.Show(f.ctx, nil, func(m *view.Message) error { letters = append(letters, m); return nil })
		f.ok(err)
		_, err = q.Resubmit(f.ctx, letters[1], dlq.Edit{Body: []byte("once")})
		f.ok(err)
		_, err = q.Resubmit(f.ctx, letters[1], dlq.Edit{Body: []byte("twice")})
		f.equal(ops.FailureOf(err), ops.NotFound)
		f.holds(f.receiver("jobs"), "once")

		f.ok(f.rawConn().DeleteQueue(f.ctx, "jobs"))
		f.cli(4, "dlq", "edit", "jobs", "--body", "nowhere").says("the dead letter stays")
		f.cli(0, "dlq", "show", "jobs").prints("n=first").omits("n=second")
	})
}

func TestCLIEditsADeadLetterInAnEditor(t *testing.T) {
	u, f := cliOnBroker(t)
	dlqFill(f, 2)
	drafts := t.TempDir()
	// editor makes the user's editor a shell script, which gets the file as $2.
	editor := func(script string) cliUser {
		with := u
		with.env = append(slices.Clone(u.env), "VISUAL=", "TMPDIR="+drafts, "EDITOR=sh "+u.file("editor", script)+" --wait")
		return with
	}
	edit := []string{"dlq", "edit", "jobs", "--id", "0"}
	editor(`cat "$2"`).exits(1, edit...).says(`"messageId": "0"`, "nothing was changed").omits("even", "sequenceNumber")
	editor(`echo '{"body": "x"}' > "$2"; exit 1`).exits(1, edit...).says("the editor", "failed")
	broken := editor(`echo '{"body": "typed at length", "subjet": "x"}' > "$2"`).exits(1, edit...).says(`unknown field "subjet"`)
	kept := regexp.MustCompile(`kept in (\S+):`).FindStringSubmatch(broken.stderr)[1]
	text, err := os.ReadFile(kept)
	f.ok(errors.Join(err, os.Remove(kept)))
	f.equal(strings.Contains(string(text), "typed at length"), true)
	f.equal(f.listed(dlqJobs), []string{"0", "1"})

	editor(`text=$(sed 's/"body": "0"/"body": "zero"/' "$2"); echo "$text" > "$2"`).ok(edit...).prints("Resubmitted")
	editor(`echo "$(cat "$2") more" > "$2"`).ok("dlq", "edit", "jobs", "--edit-body")
	f.holds(f.receiver("jobs"), "zero", "1 more")
	f.equal(f.listed(dlqJobs), []string{})
	left, err := os.ReadDir(drafts)
	f.ok(err)
	f.equal(len(left), 0)
}
