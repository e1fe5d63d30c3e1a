package integration_test

import (
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/cli"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// cliKeepsAll wants every command that deletes what is empty to leave all as it is.
func (f *fixture) cliKeepsAll() {
	f.t.Helper()
	before := without(f.objects(), "relbus.")
	f.cli(0, "prune", "*", "--empty", "--yes").prints("keep: ")
	f.cli(0, "prune", "*", "--empty", "--in-use", "--yes").prints("keep: ")
	file := filepath.Join(f.t.TempDir(), "other.yaml")
	f.ok(os.WriteFile(file, []byte("version: 1\nqueues: [{name: other}]"), 0o600))
	f.cli(3, "apply", file, "--prune").says("--discard-messages")
	f.equal(without(f.objects(), "relbus."), before)
}

// cliDeadLetter gives queue q one dead letter.
func (f *fixture) cliDeadLetter() {
	f.t.Helper()
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", about("a"))
	r := f.receiver("q")
	f.ok(errors.Join(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil), r.Close(f.ctx)))
}

func TestCLIKeepsWhatHoldsAnything(t *testing.T) {
	for name, fill := range map[string]func(*fixture){
		"LockedDeadLetter": func(f *fixture) {
			f.cliDeadLetter()
			f.receiveOne(f.deadReceiver("q"))
			f.cli(0, "prune", "q", "--yes").prints("keep: it is in use")
		},
		"DeferredDeadLetter": func(f *fixture) {
			f.cliDeadLetter()
			r := f.deadReceiver("q")
			f.ok(errors.Join(r.DeferMessage(f.ctx, f.receiveOne(r), nil), r.Close(f.ctx)))
		},
		"LockedDeferred": func(f *fixture) {
			f.ensure(servicebus.Queue{Name: "q"})
			f.send("q", about("a"))
			r := f.receiver("q")
			m := f.receiveOne(r)
			f.ok(r.DeferMessage(f.ctx, m, nil))
			locked, err := r.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
			f.ok(err)
			f.equal(len(locked), 1)
		},
		"LockedInSession": func(f *fixture) {
			f.ensure(servicebus.Queue{Name: "q", Settings: withSessions})
			f.send("q", inSession("s", "a")...)
			f.receiveOne(f.accept("s"))
		},
		"SessionState": func(f *fixture) {
			f.ensure(servicebus.Queue{Name: "q", Settings: withSessions})
			session := f.accept("s")
			f.ok(errors.Join(session.SetSessionState(f.ctx, []byte("state"), nil), session.Close(f.ctx)))
			f.cli(0, "prune", "q", "--empty", "--dry-run", "--json").prints(`"sessionStates": 1`)
		},
		"ScheduledForASubscription": func(f *fixture) {
			f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
			f.send("t", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().Add(time.Hour))})
		},
	} {
		t.Run(name, func(t *testing.T) {
			conform(t, func(_ *testing.T, f *fixture) {
				fill(f)
				f.cliKeepsAll()
			})
		})
	}
}

func TestCLIKeepsALockedMessageOfAPartition(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) { cliKeepsAPartition(f) })
}

func cliKeepsAPartition(f *fixture) {
	if !f.partitioned(2) {
		return
	}
	f.send("t", keyed("k", "a"))
	r := f.receiver("t/s")
	m := f.receiveOne(r)
	f.cliKeepsAll()
	f.ok(errors.Join(r.CompleteMessage(f.ctx, m, nil), r.Close(f.ctx)))
	f.cli(0, "prune", "t", "--empty", "--yes").prints("Deleted 2 entities")
}

func TestCLIKeepsWhatAPlainClientHasGot(t *testing.T) {
	for queue, fill := range map[string]func(*fixture){
		"q-DLQ": (*fixture).cliDeadLetter,
		"relbus.unrouted.t": func(f *fixture) {
			f.ensure(servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}})
			f.send("t", about("a"))
		},
		"relbus.schedule-21.t": func(f *fixture) {
			f.ensure(servicebus.Topic{Name: "t"})
			f.send("t", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().Add(1<<21*time.Millisecond + 1<<15*time.Millisecond))})
		},
	} {
		t.Run(queue, func(t *testing.T) {
			onBroker(t, func(_ *testing.T, f *fixture) {
				fill(f)
				_, ok, err := f.plainChannel().Get(queue, false)
				f.ok(err)
				f.equal(ok, true)
				f.cliKeepsAll()
			})
		})
	}
}

func TestCLIKeepsAnExpiredMessageWithNowhereToGo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	f.ensure(servicebus.Queue{Name: "q"})
	ch := f.plainChannel()
	_, err := ch.QueueDelete("q-DLQ", false, false, false)
	f.ok(err)
	f.plainPublish(ch, "q", "", amqp.Publishing{Expiration: "1"})
	f.until("it has expired", func() bool {
		q, err := ch.QueueDeclarePassive("q", true, false, false, false, nil)
		return err == nil && q.Messages == 0
	})
	var rows []struct {
		Messages int
		Kept     string
	}
	f.cli(0, "prune", "q", "--empty", "--yes", "--json").decode(&rows)
	f.equal([]any{rows[0].Messages, rows[0].Kept}, []any{1, "it is not empty"})
	f.cliKeepsAll()
}

// onPlanShown calls back when prune has shown its plan.
type onPlanShown func()

func (do onPlanShown) Write(text []byte) (int, error) {
	if strings.Contains(string(text), "would go") {
		do()
	}
	return len(text), nil
}

func TestCLIPruneLooksAgainBeforeEachDeletion(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "a"}, servicebus.Queue{Name: "b"}, servicebus.Subscription{Topic: "t", Name: "old"})
		meanwhile := onPlanShown(func() {
			f.send("a", about("late"))
			f.ensure(servicebus.Subscription{Topic: "t", Name: "new"})
		})
		args := []string{"prune", "*", "--empty", "--yes", "--url", f.url}
		f.equal(cli.Run(f.ctx, args, strings.NewReader(""), meanwhile, io.Discard, func(string) string { return "" }), 0)
		queues := slices.DeleteFunc(without(f.objects(), "-DLQ", "relbus."), func(line string) bool { return !strings.HasPrefix(line, "queue ") })
		f.equal(queues, []string{"queue a", "queue t_new"})
		f.holds(f.receiver("a"), "late")
	})
}

func TestCLIPruneWithoutTheManagementAPI(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		blind := faultURL(f.t, f.url, func(u *url.URL) {
			query := u.Query()
			query.Set("management", "off")
			u.RawQuery = query.Encode()
		})
		f.ensure(servicebus.Queue{Name: "empty"}, servicebus.Queue{Name: "later"})
		f.send("later", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().Add(time.Minute))})
		f.cliDeadLetter()
		_, ok, err := f.plainChannel().Get("q-DLQ", false)
		f.ok(err)
		f.equal(ok, true)
		f.cli(0, "prune", "q", "later", "--empty", "--yes", "--url", blind).prints("Nothing to prune")

		r := f.cli(0, "prune", "empty", "--yes", "--url", blind)
		if strings.HasSuffix(f.url, "classic") {
			r.prints("empty queue unknown", "keep: it may be in use: only the management API")
			r = f.cli(0, "prune", "empty", "--in-use", "--yes", "--url", blind)
		}
		r.prints("Deleted 1 entity")
	})
}

func TestCLIPruneOverASlowNetwork(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	f.ensure(servicebus.Queue{Name: "q"})
	proxy := testbroker.NewProxy(t, f.url)
	proxy.Delay(150 * time.Millisecond) // A round trip then outlasts the broker's wait for a quorum queue.
	f.cli(0, "prune", "q", "--empty", "--dry-run", "--timeout", "3m", "--url", proxy.URL()).prints("q queue 0 0 0 delete")
}
