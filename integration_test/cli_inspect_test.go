package integration_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// linesOf reads stdout as JSON Lines.
func linesOf[T any](r cliResult) (values []T) {
	r.t.Helper()
	for line := range strings.Lines(r.stdout) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			r.t.Fatalf("%v: %s", err, r)
		}
		values = append(values, value)
	}
	return values
}

// printedBodies runs a command with --json, and returns the bodies of the messages that it prints.
func (f *fixture) printedBodies(args ...string) (bodies []string) {
	f.t.Helper()
	for _, m := range linesOf[view.Message](f.cli(0, append(args, "--json")...)) {
		bodies = append(bodies, string(*m.Body))
	}
	return bodies
}

// takeUncounted wants these bodies next, each at its first delivery, and completes them.
func (f *fixture) takeUncounted(r anyReceiver, bodies ...string) {
	f.t.Helper()
	got := f.receive(r, len(bodies))
	f.equal(bodiesOf(got), bodies)
	for _, m := range got {
		f.equal([]any{string(m.Body), m.DeliveryCount}, []any{string(m.Body), uint32(1)})
		f.ok(r.CompleteMessage(f.ctx, m, nil))
	}
}

func (f *fixture) operatorConn() ops.Conn {
	return ops.Conn{Client: func() (*servicebus.Client, error) { return f.Client, nil }, Timeout: receiveDeadline}
}

func TestCLISearchesEveryState(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{MaxDeliveryCount: 2}, "dead Needle", "deferred needle")
		taken := f.receive(r, 2)
		f.ok(r.DeadLetterMessage(f.ctx, taken[0], &servicebus.DeadLetterOptions{Reason: new("Bad"), ErrorDescription: new("timed out")}))
		f.ok(r.DeferMessage(f.ctx, taken[1], nil))
		f.ok(r.Close(f.ctx))
		f.send("q", texts(numbered(12)...)...)
		f.cli(0, "send", "q", "active NEEDLE", "-P", "total=250", "-P", "rush=true", "-p", "code=7")
		f.cli(0, "send", "q", "hay", "-p", "total=many")
		f.cli(0, "send", "q", "scheduled needle", "--delay", "4m", "-P", "total=101.5")

		f.equal(f.printedBodies("search", "q", "needle"), []string{"active NEEDLE", "deferred needle", "scheduled needle", "dead Needle"})
		f.equal(f.printedBodies("search", "q", "needle", "--in", "scheduled,dead"), []string{"scheduled needle", "dead Needle"})
		f.equal(f.printedBodies("search", "q", "--where", "total = 250 AND rush = TRUE AND code = '7'"), []string{"active NEEDLE"})
		f.cli(0, "search", "q", "--where", "total > 200").prints("entity q", "total=250").says("SQL filter fails").omits("hay")
		f.cli(0, "search", "q*", "TIMED OUT").prints("reason Bad")
		f.cli(0, "search", "q").says("These are the first 10")
		f.equal(f.printedBodies("search", "q", "-n", "3"), numbered(3))
		f.cli(0, "search", "q", "straw", "--in", "dead,deferred").says("Nothing matched among 2 messages")
		f.cli(0, "deferred", "list", "q").prints(fmt.Sprint(*taken[1].SequenceNumber), "deferred needle")
		f.cli(0, "deferred", "list", "q", "--older-than", "1h").says("No deferred messages match")
		f.cli(4, "deferred", "list", "q", "--id", "none")
		f.cli(4, "search", "q", "--id", "none")

		r = f.receiver("q")
		f.takeUncounted(r, append(numbered(12), "active NEEDLE", "hay")...)
		f.equal(f.fetch(r, *taken[1].SequenceNumber), []string{"deferred needle"})
		f.holds(f.deadReceiver("q"), "dead Needle")
	})
}

func TestCLISearchShowsWhatASubscriptionWouldDeliver(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(filtered("big", filter.SQL{Expression: "total > 100"}), servicebus.Subscription{Topic: "t", Name: "all"})
		f.cli(0, "send", "t", "small", "-P", "total=5")
		f.cli(0, "send", "t", "large", "-P", "total=500")
		f.equal(f.printedBodies("search", "t/big"), []string{"large"})
		f.equal(f.printedBodies("search", "t*"), []string{"small", "large", "large"})
		f.cli(2, "search", "t", "--in", "active").says("name a subscription")
		f.cli(4, "search", "t", "--in", "dead").says("CaptureUnrouted")
		f.cli(2, "scheduled", "list", "t/all").says(`name its topic, "t"`)
		f.cli(4, "search", "zebra*").says("no entity matches")
	})
}

func TestCLIRefusesBadSelectors(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		dlqFill(f, 2)
		f.cli(2, "dlq", "purge", "jobs", "--yes", "--text", "").says("it is empty")
		f.cli(2, "dlq", "purge", "jobs", "--yes", "--where", "a = 1", "--where", "1 = 1").says("only once")
		f.cli(2, "dlq", "purge", "jobs", "--yes", "--where", "total >").says("the SQL filter is wrong")
		f.cli(2, "search", "jobs", "").says("it is empty")
		f.cli(2, "search", "jobs", "--in", "lost").says("active, deferred, scheduled or dead")
		f.cli(2, "scheduled", "cancel", "jobs", "--due-before", "soon").says("2030-01-31T09:00:00Z")
		f.cli(2, "deferred", "jobs").says("relbus deferred list jobs")
		f.cli(2, "sessions", "list", "jobs").says("RequiresSession")
		f.cli(2, "send", "jobs", "x", "-P", "region=eu").says("needs a JSON value")
		f.equal(f.listed(dlqJobs), []string{"0", "1"})
	})
}

func TestCLIListsAndCancelsSchedules(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
		f.cli(0, "scheduled", "list", "t").says("No scheduled messages.")
		soonest := time.Now().Add(testDeadline * 3 / 4)
		f.schedule("t", soonest.Add(20*time.Second), about("third"))
		f.schedule("t", soonest.Add(10*time.Second), about("second"))
		first := f.schedule("t", soonest, about("first"))
		f.equal(f.printedBodies("scheduled", "list", "t"), []string{"first", "second", "third"})
		f.cli(0, "scheduled", "list", "t", "-n", "1").prints(fmt.Sprint(first[0]), " in ").says("first 1 of 3").omits("second")
		f.equal(f.printedBodies("scheduled", "list", "t", "--due-after", soonest.Add(5*time.Second).Format(time.RFC3339)), []string{"second", "third"})

		f.cli(0, "scheduled", "cancel", "t", "--dry-run").prints("Selected 3 scheduled messages")
		f.cli(1, "scheduled", "cancel", "t").says("nothing was changed")
		f.cliReading(strings.NewReader("y\n"), 0, "scheduled", "cancel", "t", "-n", "1").prints("Cancelled 1 message.")
		f.cli(4, "scheduled", "cancel", "t", "--sequence", fmt.Sprint(first[0]), "--yes").says("no such scheduled message")
		f.equal(f.printedBodies("scheduled", "list", "t", "-n", "0"), []string{"second", "third"})

		f.cli(0, "scheduled", "cancel", "t", "--where", "sys.Label = 'third'", "--due-before", "1h", "--yes").prints("Cancelled 1 message.")
		f.equal(f.printedBodies("scheduled", "list", "t"), []string{"second"})
		if f.offline { // Only here is the wait free.
			time.Sleep(time.Until(soonest.Add(time.Minute / 2)))
			f.holds(f.receiver("t/s"), "second")
		}
	})
}

func TestCancellingSaysWhatCameDueMeanwhile(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		f.schedule("q", time.Now().Add(time.Second), about("soon"))
		f.schedule("q", time.Now().Add(time.Minute), about("late"))
		plan, err := messages.PlanCancel(f.ctx, f.operatorConn(), mapping.QueueRef("q"), nil, nil)
		f.ok(err)
		f.schedule("q", time.Now().Add(time.Minute), about("new"))
		time.Sleep(2 * time.Second)
		cancelled, tooLate, err := plan.Apply(f.ctx)
		f.ok(err)
		f.equal([]int{cancelled, tooLate}, []int{1, 1})
		time.Sleep(time.Minute)
		f.holds(r, "soon", "new")
	})
}

func TestCLIListsMoreThanAPage(t *testing.T) {
	t.Parallel()
	runOn(t, offlineBackends[:1], false, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		bodies := numbered(messages.MaxPeek + 2)
		f.cliReading(strings.NewReader(strings.Join(bodies, "\n")), 0, "send", "q", "--lines", "--delay", "1s")
		listed := f.cli(0, "scheduled", "list", "q", "-n", "0").says("too many to sort")
		f.equal(strings.Count(listed.stdout, "\n"), len(bodies)+1)
	})
}

func TestCLIListsSessionsWithoutTakingAny(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true, MaxDeliveryCount: 2})
		f.cli(0, "sessions", "list", "q").says("No sessions.")
		f.send("q", slices.Concat(inSession("alice", "a1", "a2"), inSession("", "nameless"))...)
		before := f.objects()
		f.cli(0, "sessions", "list", "q").prints("alice 2 0 ")
		f.equal(f.objects(), before)
		f.send("q", inSession("deep", numbered(beyondTheWindow)...)...)

		// The fixture's client becomes the keeper, and another owns a session through it.
		ended := f.accept("ended")
		f.ok(ended.SetSessionState(f.ctx, []byte(strings.Repeat("large", 1000)), nil))
		f.ok(ended.Close(f.ctx))
		billing, err := servicebus.NewClientFromConnectionString(f.url, &servicebus.ClientOptions{ApplicationID: "billing"})
		f.ok(err)
		defer billing.Close(f.ctx)
		alice, err := billing.AcceptSessionForQueue(f.ctx, "q", "alice", nil)
		f.ok(err)
		f.ok(alice.SetSessionState(f.ctx, []byte("step 2"), nil))
		held := f.receive(alice, 2)

		listed := linesOf[view.Session](f.cli(0, "sessions", "list", "q", "--json"))
		var rows []string
		for _, s := range listed {
			rows = append(rows, fmt.Sprint(s.ID, " ", s.Messages, " ", s.Locked, " ", s.Owner != nil, s.State != nil))
		}
		f.equal(rows, []string{" 1 0 false false", "alice 2 2 true true", fmt.Sprint("deep ", beyondTheWindow, " 0 false false"), "ended 0 0 false true"})
		until, err := time.Parse(time.RFC3339, listed[1].Owner.LockedUntil)
		f.ok(err)
		f.equal(until.Sub(alice.LockedUntil()).Abs() < 10*time.Second, true)
		f.cli(0, "sessions", "list", "q").prints("billing (", fmt.Sprintf("pid %d) step 2", os.Getpid()), "(5000 bytes)")
		f.cli(0, "sessions", "list", "q", "-n", "2").says("first 2 of 4").omits("deep")
		f.cli(0, "sessions", "show", "q", "ended").prints("state (5000 bytes)", strings.Repeat("large", 1000))
		f.cli(4, "sessions", "show", "q", "bob").says(`no session "bob"`)
		f.equal(f.printedBodies("search", "q", "--session", "alice"), []string{"a1", "a2"})

		for _, m := range held {
			f.ok(alice.CompleteMessage(f.ctx, m, nil))
		}
		f.takeUncounted(f.accept("deep"), numbered(3)...)
	})
}

func TestLookingAtSessionsKeepsTheirOrder(t *testing.T) {
	for name, look := range map[string]func(*fixture){
		"a deep peek": func(f *fixture) { f.peek(f.receiver("q"), 1000, nil) },
		"a search":    func(f *fixture) { f.cli(0, "search", "q", "none") },
		"a list":      func(f *fixture) { f.cli(0, "sessions", "list", "q") },
	} {
		t.Run(name, func(t *testing.T) {
			procOffline(t, func(_ *testing.T, f *fixture) {
				f.queue(withSessions)
				bodies := numbered(1000)
				f.send("q", inSession("alice", bodies...)...)
				first := f.elsewhere()
				look(first)
				first.equal(first.take(first.accept("alice"), 40), bodies[:40])
				first.close()
				f.equal(bodiesOf(f.receive(f.accept("alice"), 960)), bodies[40:])
			})
		})
	}
}

func TestLookingAtSessionsCountsNoDelivery(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true, MaxDeliveryCount: 2})
		bodies := numbered(beyondTheWindow)
		f.send("q", inSession("alice", bodies...)...)
		for range 2 { // Each command is the keeper, and so is a client between them.
			f.cli(0, "search", "q", bodies[len(bodies)-1]).prints("session alice")
			between := f.elsewhere()
			between.accept("other")
			between.close()
			f.cli(0, "sessions", "list", "q").prints(fmt.Sprintf("alice %d 0 ", len(bodies)))
		}
		got := f.receive(f.accept("alice"), len(bodies))
		f.equal(bodiesOf(got), bodies)
		f.equal(slices.ContainsFunc(got, func(m *servicebus.ReceivedMessage) bool { return m.DeliveryCount != 1 }), false)
	})
}

func TestCLILeavesTheFirstReleaseItsSessions(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		old := f.released()
		old.do("ensure", sessionTopology)
		old.send("q", inSession("theirs", "a", "b")...)
		f.cli(0, "sessions", "list", "q").prints("theirs 2 0 ")
		old.do("accept", "q", "theirs", "2m")
		f.cli(0, "sessions", "list", "q").says("the first release")
		old.do("settle", "theirs", "complete", "complete")
	})
}

func TestOperationsLeaveNothingOpenOnALastingConnection(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		f.send("q", texts(numbered(7)...)...)
		conn := f.operatorConn()
		reader, err := messages.Open(f.ctx, conn, "q", messages.Source{})
		f.ok(err)
		_, err = reader.Receive(f.ctx, messages.ReceiveOptions{Count: 2}, func([]messages.Message) error { return nil })
		f.ok(err)
		reader.Close(f.ctx)
		_, err = reader.Peek(f.ctx, 1)
		f.failsWith(err, servicebus.CodeClosed)

		s, err := selector.Criteria{Limit: 2}.Compile(time.Now())
		f.ok(err)
		var bodies []string
		for page := (view.MessagePage{}); page.Next != "" || bodies == nil; {
			page, err = messages.List(f.ctx, conn, mapping.QueueRef("q"), messages.Query{Part: messages.Active, Selector: s}, page.Next)
			f.ok(err)
			f.equal([]bool{len(page.Messages) > 0, page.Total == 5}, []bool{true, page.Next == ""})
			for _, m := range page.Messages {
				bodies = append(bodies, string(*m.Body))
			}
		}
		f.equal(bodies, numbered(7)[2:])
		f.takeUncounted(f.elsewhere().receiver("q"), bodies...)
	})
}
