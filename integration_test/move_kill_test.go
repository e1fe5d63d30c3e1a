package integration_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/servicebus"
)

// signalMidway starts a move, and signals it once the queue "new" has grown. It returns what the move printed.
func (u cliUser) signalMidway(f *fixture, signal os.Signal, args ...string) string {
	f.t.Helper()
	depth := func() int {
		n, err := core.BusOf(f.Client).Transport.Objects.Ready(f.ctx, "new")
		f.ok(err)
		return n
	}
	before, cmd := depth(), u.command(append([]string{"move", "--follow"}, args...)...) // With --follow it cannot end first.
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	f.ok(cmd.Start())
	for deadline := time.Now().Add(2 * receiveDeadline); depth() < before+40 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	f.ok(cmd.Process.Signal(signal))
	if _ = cmd.Wait(); depth() < before+40 {
		f.t.Fatalf("the move did not get under way: %s", &out)
	}
	return out.String()
}

// finishMove moves until the source is empty, which it is not while the broker holds what a killed process had.
func (f *fixture) finishMove(n int) (arrived []*servicebus.ReceivedMessage) {
	f.t.Helper()
	f.until("all has been moved", func() bool {
		e := f.move(0, "old", "new")
		depth, err := core.BusOf(f.Client).Transport.Objects.Ready(f.ctx, "new")
		f.ok(err)
		if *e.Left != (view.MessageCounts{}) || depth < n {
			return false
		}
		arrived = f.receive(f.receiverWith("new", &servicebus.ReceiverOptions{ReceiveMode: servicebus.ReceiveModeReceiveAndDelete}), depth)
		return true
	})
	return arrived
}

func TestMoveLosesNothingWhenKilled(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]servicebus.Settings{"a queue": {}, "sessions": {RequiresSession: true}} {
		t.Run(name, func(t *testing.T) {
			const n, sessions, kills, batch = 3000, 3, 2, 100
			u, f := cliOnBroker(t)
			f.ensure(servicebus.Queue{Name: "old", Settings: settings}, servicebus.Queue{Name: "new"})
			sent := texts(moveBodies(n)...)
			for i, m := range sent {
				m.SessionID = new(fmt.Sprint(i % sessions))
			}
			f.send("old", sent...)
			for range kills {
				u.signalMidway(f, os.Kill, "old", "new", "--rate", fmt.Sprint(10*batch))
			}

			arrived := f.finishMove(n)
			seen, firsts, want := map[string]bool{}, map[string][]string{}, map[string][]string{}
			for _, m := range arrived {
				if body := string(m.Body); !seen[body] {
					seen[body], firsts[*m.SessionID] = true, append(firsts[*m.SessionID], body)
				}
			}
			for _, m := range sent {
				want[*m.SessionID] = append(want[*m.SessionID], string(m.Body))
			}
			if f.equal(len(seen), n); settings.RequiresSession {
				f.equal(firsts, want)
			}
			if repeats := len(arrived) - n; repeats > kills*batch {
				t.Fatalf("%d kills made %d repeats, over a batch of %d each", kills, repeats, batch)
			}
			t.Logf("%d repeats", len(arrived)-n)
		})
	}
}

func TestMoveRepeatsNothingWhenInterrupted(t *testing.T) {
	u, f := cliOnBroker(t)
	f.ensure(servicebus.Queue{Name: "old"}, servicebus.Queue{Name: "new"})
	bodies := moveBodies(1500)
	f.send("old", texts(bodies...)...)
	said := u.signalMidway(f, os.Interrupt, "old", "new", "--rate", "1000")
	f.equal(strings.HasPrefix(said, "Moved ") && strings.HasSuffix(said, "interrupted\n"), true)
	f.equal(bodiesOf(f.finishMove(len(bodies))), bodies)
}

// A kill rarely falls between the two steps, so this has the target withhold its confirm.
func TestMoveRemovesNothingWithoutAConfirm(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(dlqJobs, servicebus.Queue{Name: "full"})
		f.setPolicy(broker.Policy{Name: "full", Pattern: "^full$", Definition: map[string]any{"max-length": 2, "overflow": "reject-publish"}})
		f.send("full", texts("x", "y")...)
		bodies := moveBodies(30)
		f.send("jobs", texts(bodies...)...)
		e := f.move(1, "jobs", "full")
		f.drained("jobs", bodies[e.Moved.Active:]...)
		f.equal(f.take(f.receiver("full"), 2+e.Moved.Active)[2:], bodies[:e.Moved.Active])
	})
}
