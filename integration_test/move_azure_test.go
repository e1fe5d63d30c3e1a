package integration_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/port"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/servicebus"
)

// standIn is a gateway in a namespace's place, with a client of the bus behind it. Like Azure, it takes TLS only.
type standIn struct {
	*fixture
	host, caFile string
	key, listen  auth.Key
}

func newStandIn(behind *fixture) standIn {
	behind.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	behind.ok(err)
	address := listener.Addr().(*net.TCPAddr)
	s := standIn{
		fixture: behind, host: fmt.Sprint("localhost:", address.Port), caFile: filepath.Join(behind.t.TempDir(), "ca.pem"),
		key: auth.NewKey("root", auth.Manage), listen: auth.NewKey("listen", auth.Listen),
	}
	certificate, authority, err := port.NewCertificate(address)
	s.ok(err)
	s.ok(os.WriteFile(s.caFile, authority, 0o600))
	keys, err := auth.NewKeyring(s.key, s.listen)
	s.ok(err)
	own := newFixture(s.t, s.url)
	g := gateway.Start(gateway.Config{Bus: core.BusOf(own.Client), Keys: keys, TLS: &tls.Config{Certificates: []tls.Certificate{certificate}}}, port.Listener{Listener: listener})
	s.t.Cleanup(func() { s.ok(g.Shutdown(context.WithoutCancel(s.ctx))) })
	return s
}

// asFile adds the namespace to a command that takes a topology file, and from to a move's arguments.
func (s standIn) asFile(args ...string) []string {
	return append(args, s.key.ConnectionString(s.host, false), "--from-ca-file", s.caFile)
}

func (s standIn) from(args ...string) []string { return s.asFile(append(args, "--from")...) }

// fromStandIn runs a test with both buses offline, and with both on RabbitMQ.
func fromStandIn(t *testing.T, test func(azure standIn, f *fixture)) {
	t.Helper()
	t.Parallel()
	t.Run("offline", func(t *testing.T) {
		t.Parallel()
		test(newStandIn(newOfflineFixture(t)), newOfflineFixture(t))
	})
	t.Run("quorum", func(t *testing.T) {
		t.Parallel()
		test(newStandIn(newFixture(t, testbroker.VHost(t))), newFixture(t, testbroker.VHost(t)))
	})
}

func TestExportFromANamespace(t *testing.T) {
	t.Parallel()
	azure, f := newStandIn(newOfflineFixture(t)), newOfflineFixture(t)
	entities := []servicebus.Entity{
		servicebus.Queue{Name: "a/b", Settings: servicebus.Settings{
			LockDuration: 90 * time.Second, MaxDeliveryCount: 3, TimeToLive: 36 * time.Hour, DropExpired: true, RequiresSession: true, DuplicateWindow: time.Minute,
			AutoDeleteOnIdle: 48 * time.Hour, MaxMessageSize: 256 << 10, Status: "ReceiveDisabled", ForwardDeadLettersTo: "q0", Metadata: map[string]string{"UserMetadata": "<é>"},
		}},
		servicebus.Topic{Name: "t", Settings: servicebus.Settings{TimeToLive: time.Hour, DuplicateWindow: time.Hour, MaxMessageSize: 1 << 20, Status: "SendDisabled", AutoDeleteOnIdle: time.Hour}},
		servicebus.Subscription{Topic: "t", Name: "all", Settings: servicebus.Settings{ForwardTo: "q1"}},
		servicebus.FilteredSubscription{Topic: "t", Name: "value", Value: "high", Settings: servicebus.Settings{RequiresSession: true, MaxDeliveryCount: 2}},
		servicebus.FilteredSubscription{Topic: "t", Name: "ruleless", Rules: []filter.Rule{}},
		servicebus.FilteredSubscription{Topic: "t", Name: "rules", Settings: servicebus.Settings{DropOnRuleError: true, LockDuration: 5 * time.Second}, Rules: []filter.Rule{
			{Name: "correlation", Filter: filter.Correlation{System: map[filter.Field]string{filter.Subject: "s", filter.To: "x", filter.SessionID: "y"}, Properties: map[string]any{"n": 1, "b": true, "f": 1.5}}},
			{Name: "none", Filter: filter.None{}},
			{Name: "pattern", Filter: filter.Pattern("it's.#")},
			{
				Name: "sql", Filter: filter.SQL{Expression: "n > @least", Parameters: map[string]any{"@least": 5}},
				Action: &filter.Action{Expression: "SET tag = @tag", Parameters: map[string]any{"@tag": "big"}},
			},
		}},
	}
	for i := range 101 { // More than a page.
		entities = append(entities, servicebus.Queue{Name: fmt.Sprint("q", i)})
	}
	azure.ensure(entities...)
	secret := azure.key.Primary

	f.equal(f.cli(0, azure.asFile("export")...).omits(secret).stdout, azure.cli(0, "export").stdout)
	f.cli(0, azure.asFile("check")...).prints("sb://"+azure.host+" (namespace) is valid: 1 topic, 4 subscriptions and 102 queues", "runs on receipt").omits(secret)
	f.cli(0, azure.asFile("apply")...).omits(secret)
	f.cli(0, azure.asFile("plan", "--prune")...).prints("No changes")

	// The SDK cannot read a long.
	azure.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "odd", Rules: []filter.Rule{{Name: "r", Filter: filter.Correlation{Properties: map[string]any{"n": 1 << 40}}}}})
	f.cli(3, azure.asFile("export")...).prints("ruleless").says(`left out: subscription "odd"`)
	f.cli(3, azure.asFile("check")...).prints(`error: subscription "odd"`)
	f.cli(1, azure.asFile("apply", "--prune")...).says("cannot be used")

	f.cli(5, "export", azure.key.ConnectionString(azure.host, false)).says("--from-ca-file").omits(secret)
	f.cli(5, "export", azure.listen.ConnectionString(azure.host, false), "--from-ca-file", azure.caFile).says("the right Manage")
	f.cli(2, azure.asFile("export", "--vhost", "x")...).says("live namespace")
	f.cli(2, "export", azure.key.ConnectionString(azure.host, false)+";EntityPath=q0").says("EntityPath").omits(secret)
	f.cli(2, "export", "--from-ca-file", azure.caFile).says("none is given")
	f.cli(2, newStandIn(newOfflineFixture(t)).asFile("apply", "--prune")...).says("the namespace has no entity")
}

func TestMoveEveryStateFromANamespace(t *testing.T) {
	fromStandIn(t, func(azure standIn, f *fixture) {
		entities := []servicebus.Entity{dlqJobs, servicebus.Queue{Name: "whole"}, servicebus.Subscription{Topic: "t", Name: "a"}, servicebus.Subscription{Topic: "t", Name: "b"}}
		azure.ensure(entities...)
		f.ensure(entities...)
		deferred, scheduled := azure.fillStates()
		original := azure.sendWhole("whole")
		azure.send("t", texts("news")...)
		azure.drained("t/b", "news")
		due := time.Now().Add(moveDelay).Truncate(time.Second)
		azure.schedule("t", due, texts("announcement")...)

		f.equal(f.move(0, azure.from("jobs", "--state", "all", "--dry-run")...).Moved, moveAllStates)
		f.cli(0, azure.from("move", "*", "--state", "all")...).prints("Moved 8 messages (3 active, 3 scheduled, 1 deferred, 1 dead); nothing left.")
		f.hasStates(deferred, scheduled)
		f.isCopyOf(f.receiveOne(f.receiver("whole")), original)
		f.drained("t/a", "news")
		f.drained("t/b")
		f.equal(f.move(0, "t", "jobs", "--state", "scheduled", "--dry-run").Moved.Scheduled, 1)
		f.equal(azure.move(0, "t", "jobs", "--state", "scheduled", "--dry-run").Moved.Scheduled, 0)
		f.cli(4, azure.from("move", "jbos")...).says(`did you mean "jobs"`)
	})
}

func TestMoveSessionsFromANamespace(t *testing.T) {
	fromStandIn(t, func(azure standIn, f *fixture) {
		queue := servicebus.Queue{Name: "q", Settings: servicebus.Settings{RequiresSession: true, MaxDeliveryCount: 1}}
		azure.ensure(queue)
		f.ensure(queue)
		bodies := moveBodies(50)
		azure.send("q", slices.Concat(inSession("long", append([]string{"deferred"}, bodies...)...), inSession("split", "stays", "goes"), inSession("busy", "b"))...)
		azure.schedule("q", time.Now().Add(moveDelay), inSession("long", "later")...)
		azure.giveState("q", "long", "L")
		azure.giveState("q", "idle", "I")
		session := azure.moveSession("q", "long")
		deferred := azure.receiveOne(session)
		f.ok(session.DeferMessage(f.ctx, deferred, nil))
		f.ok(session.Close(f.ctx))

		f.equal(f.move(0, azure.from("q", "--text", "goes")...).Moved.Active, 1)
		busy := azure.moveSession("q", "busy")
		e := f.move(3, azure.from("q", "--state", "all")...)
		f.equal([]any{e.Moved, e.SessionStates, *e.Left}, []any{view.MessageCounts{Active: 51, Scheduled: 1, Deferred: 1}, 2, view.MessageCounts{Active: 1}})
		f.ok(busy.Close(f.ctx))
		f.sessionHas("q", "long", "L", bodies...)
		f.sessionHas("q", "split", "", "goes", "stays")
		f.sessionHas("q", "idle", "I")
		azure.sessionHas("q", "long", "")
		again, err := f.moveSession("q", "long").ReceiveDeferredMessages(f.ctx, []int64{*deferred.SequenceNumber}, nil)
		f.ok(err)
		f.equal(bodiesOf(again), []string{"deferred"})
	})
}

func TestMoveSelectsFromANamespace(t *testing.T) {
	t.Parallel()
	azure, f := newStandIn(newOfflineFixture(t)), newOfflineFixture(t)
	azure.ensure(servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 2}})
	f.ensure(dlqJobs, servicebus.Queue{Name: "sessions", Settings: servicebus.Settings{RequiresSession: true}})
	azure.send("jobs", texts("Slow", "Bad", "Slow")...)
	r := azure.receiver("jobs")
	for _, m := range azure.receive(r, 3) {
		f.ok(r.DeadLetterMessage(f.ctx, m, &servicebus.DeadLetterOptions{Reason: new(string(m.Body))}))
	}
	f.ok(r.Close(f.ctx))
	f.equal(*f.move(0, azure.from("jobs", "--state", "dead", "--reason", "Bad")...).Left, view.MessageCounts{Dead: 2})
	f.holds(f.deadReceiver("jobs"), "Bad")

	azure.send("jobs", texts("a1", "a 2", "b1", "a3")...)
	f.cli(3, azure.from("move", "jobs", "--text", "a 2")...).prints("Moved 0").says("1 message of jobs: behind an unselected message")
	f.equal(f.move(0, azure.from("jobs", "-n", "1")...).Moved.Active, 1)
	f.equal(f.move(0, azure.from("jobs", "--text", "a 2")...).Moved.Active, 1)
	f.drained("jobs", "a1", "a 2")
	// Only this costs them a delivery, and it does so once although it was to follow.
	f.cli(3, azure.from("move", "jobs", "sessions", "--follow")...).says("2 messages of jobs: no session id")
	for _, m := range azure.receive(azure.receiver("jobs"), 2) {
		f.equal(m.DeliveryCount, uint32(2))
	}
}

// The commands are read from the guide, and run by a shell against the command's own gateway.
func TestMovingGuide(t *testing.T) {
	u, f := cliOnBroker(t)
	old := f.secondBus()
	old.ensure(dlqJobs, servicebus.FilteredSubscription{Topic: "events", Name: "urgent", Value: "high"}, servicebus.Queue{Name: "carts", Settings: servicebus.Settings{RequiresSession: true}})
	deferred, scheduled := old.fillStates()
	old.send("carts", inSession("ann", "1", "2")...)
	old.giveState("carts", "ann", "A")
	old.ok(old.Close(f.ctx))
	old = newFixture(t, old.url)
	azure := u.serve("--dev", "--url", old.url)
	u.env = append(u.env, "AZURE="+azure.ConnectionString, "SSL_CERT_FILE="+azure.CAFile)
	binary, err := cliBinary()
	f.ok(err)

	guide, err := os.ReadFile("../docs/moving.md")
	f.ok(err)
	var printed string
	for _, step := range regexp.MustCompile(`(?m)^   (relbus .*)$`).FindAllStringSubmatch(string(guide), -1) {
		cmd := exec.CommandContext(f.ctx, "sh", "-c", "exec "+binary+strings.TrimPrefix(step[1], "relbus"))
		var out strings.Builder
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = u.dir, u.env, &out, &out
		f.ok(cmd.Start())
		want := 0
		if strings.Contains(step[1], "--follow") {
			r := f.receiver("events/urgent")
			for range 2 { // The second comes after the pass over its entity.
				old.send("events", about("high"))
				f.equal(f.take(r, 1), []string{"high"})
			}
			f.ok(cmd.Process.Signal(os.Interrupt))
			want = 130
		}
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != want {
			t.Fatalf("%s: %v: %s", step[1], cmd.ProcessState, &out)
		}
		printed += "$ " + step[1] + "\n" + out.String()
	}
	t.Log(printed)
	cliResult{t: t, stdout: printed}.prints("Would move 7 messages", "; nothing left.").omits("SharedAccessKey")
	f.hasStates(deferred, scheduled)
	f.sessionHas("carts", "ann", "A", "1", "2")
}
