package integration_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/servicebus"
)

// loseSubscriptionQueue leaves subscription tides/kept with one dead letter and no queue, as a policy's expiry does.
func (f *fixture) loseSubscriptionQueue(settings servicebus.Settings) {
	f.t.Helper()
	f.ensure(servicebus.Subscription{Topic: "tides", Name: "kept", Settings: settings}, servicebus.Subscription{Topic: "tides", Name: "sound"})
	f.send("tides", about("a"))
	r := f.receiver("tides/kept")
	f.ok(errors.Join(r.DeadLetterMessage(f.ctx, f.receiveOne(r), &servicebus.DeadLetterOptions{Reason: new("Stale")}), r.Close(f.ctx)))
	f.ok(f.rawConn().DeleteQueue(f.ctx, "tides_kept"))
}

func TestCLIShowsASubscriptionThatHasLostItsQueue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.loseSubscriptionQueue(servicebus.Settings{})
		f.cli(3, "status", "--exact").prints("tides/kept subscription 0 0 1 0 0 0 queue missing", "3 entities, 1 with alerts")
		f.cli(0, "dlq", "list").prints("tides/kept Stale 1")
		f.cli(0, "dlq", "show", "tides/kept").prints("reason Stale")
		f.cli(0, "peek", "tides/kept", "--dead-letter").prints("reason Stale")
		f.cli(4, "dlq", "redrive", "tides/kept").says("Ensure")
		f.cli(4, "dlq", "show", "tides/other")
		f.cli(0, "prune", "tides", "--empty", "--yes").prints("keep: it is not empty")

		f.ensure(servicebus.Subscription{Topic: "tides", Name: "kept"})
		f.cli(0, "dlq", "redrive", "tides/kept").prints("Redrove 1 message")
		f.cli(0, "status").omits("missing")

		f.ensure(servicebus.Queue{Name: "q"})
		f.ok(f.rawConn().DeleteQueue(f.ctx, "q"))
		f.cli(3, "status", "q").prints("queue missing")
	})
}

func TestCLIPrunesWhatIsLeftOfASubscription(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		for _, settings := range []servicebus.Settings{{}, {MaxDeliveryCount: 2}} {
			f.loseSubscriptionQueue(settings)
			f.ok(f.rawConn().DeleteQueue(f.ctx, "tides_kept-DLQ"))
			f.cli(0, "prune", "tides", "--yes").prints("Deleted 3 entities")
			f.equal(without(f.objects(), "relbus.settings"), []string{})
		}
	})
}

func TestCLIPrunesManyAndSparesOne(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		topology := servicebus.Topology{servicebus.Queue{Name: "a"}, servicebus.Queue{Name: "b", Settings: servicebus.Settings{ForwardTo: "a"}}}
		for i := range 120 {
			topology = append(topology, servicebus.FilteredSubscription{Topic: "t", Name: strconv.Itoa(i), Value: strconv.Itoa(i)})
		}
		f.ensure(topology...)
		f.send("t", about("77"))
		f.cli(0, "prune", "*", "--empty", "--yes").prints("Deleted 121 entities with 0 messages")
		f.holds(f.receiver("t/77"), "77")
		f.cli(0, "prune", "t", "--in-use", "--yes").prints("Deleted 2 entities")
		f.equal(without(f.objects(), "relbus.settings"), []string{})
	})
}

func TestCLISaysThatNothingMatched(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		f.cli(0, "dlq", "redrive", "q").omits("matched")
		f.cli(0, "dlq", "redrive", "q", "--reason", "rejected").says(`Nothing matched: queue "q" has no dead letters`)
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), &servicebus.DeadLetterOptions{Reason: new("Rejected")}))
		for _, command := range [][]string{{"redrive"}, {"redrive", "--dry-run"}, {"purge"}, {"purge", "--yes"}, {"show"}, {"list"}, {"export"}} {
			f.cli(0, append(append([]string{"dlq"}, command...), "q", "--reason", "rejected")...).
				says(`Nothing matched: queue "q" has 1 with the reason "Rejected"; for "rejected", try "Rejected"`).omits("No dead letters.")
		}
		f.cli(0, "dlq", "list", "--reason", "rejected").prints("No dead letters match.")
		f.cli(0, "dlq", "redrive", "q", "--reason", "Rejected", "--older-than", "1h").says("Nothing matched").omits("try")

		f.ensure(servicebus.Subscription{Topic: "tides", Name: "kept"})
		for _, command := range []string{"purge", "prune"} {
			f.cli(0, command, "tides_k*").says(`no entity matches "tides_k*"; did you mean "tides/kept"?`)
			f.cli(0, command, "zebra*", "q*", "--dry-run").says(`no entity matches "zebra*"; the broker has `, `"q"`).omits(`"q*"`)
		}
		f.cli(4, "status", "TIDES/*").says(`did you mean "tides/kept"?`)
	})
}

func TestCLIShowsForeignMessagesAsTheyAre(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		f.adminOK(packer.Write([]byte("high tide")))
		f.ok(packer.Close())
		messages := []broker.Message{
			{Body: packed.Bytes(), Optional: &broker.Details{ContentEncoding: "gzip"}},
			{Body: []byte("e\x00b\x00b\x00"), Optional: &broker.Details{ContentType: "text/plain; charset=utf-16", Timestamp: time.Unix(946684800, 0)}},
		}
		tool := f.rawConn()
		for _, exchange := range []string{"q", "q-DLE"} {
			f.ok(errors.Join(tool.Publish(f.ctx, exchange, messages, true)...))
		}
		for _, command := range [][]string{{"peek", "q"}, {"dlq", "show", "q"}} {
			f.cli(0, append(command, "-n", "1")...).prints("expanded from gzip", "high tide").omits("enqueued")
			f.cli(0, append(command, "-n", "1", "--json")...).prints(`"base64"`).omits("enqueuedTime")
			f.cli(0, command...).prints("decoded from utf-16", "ebb", "enqueued 2000-01-01")
		}
		f.equal(f.cli(0, "peek", "q", "-n", "1", "--raw").stdout, packed.String())
	})
}
