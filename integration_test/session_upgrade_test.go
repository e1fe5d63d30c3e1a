package integration_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/servicebus"
)

const sessionTopology = "version: 1\nqueues: [{name: q, requiresSession: true, lockDuration: 5m}]"

func (f *fixture) firstReleaseObjects() []string {
	return slices.DeleteFunc(f.objects(), func(object string) bool {
		return !strings.Contains(object, "relbus.session-") && !strings.Contains(object, "relbus.state-") && !strings.Contains(object, "relbus.sessions.")
	})
}

func TestTheReleasesSessionsOpenWhole(t *testing.T) {
	for name, client := range map[string]func(*fixture) *fixture{"listed": (*fixture).elsewhere, "without management": (*fixture).withoutManagement} {
		t.Run(name, func(t *testing.T) {
			onBroker(t, func(_ *testing.T, f *fixture) {
				old := f.released()
				old.do("ensure", sessionTopology)
				old.send("q", slices.Concat(inSession("begun", numbered(beyondTheWindow)...), inSession("waiting", "w1", "w2"))...)
				old.do("accept", "q", "begun", "2m")
				deferred := old.do("settle", "begun", "complete", "defer", "hold", "abandon")[1]
				old.do("state", "begun", "half way")
				old.do("accept", "q", "waiting", "2m")
				old.do("settle", "waiting", "hold")
				old.do("accept", "q", "empty", "2m")
				old.do("state", "empty", "only a state")
				old.do("close", "empty")
				old.kill()
				f.send("q", slices.Concat(inSession("begun", "new"), inSession("fresh", "f"))...)

				next := client(f)
				f.equal(next.stateOf(next.accept("empty")), "only a state")
				want := map[string][]string{"begun": append(numbered(beyondTheWindow)[2:], "new"), "waiting": {"w1", "w2"}, "fresh": {"f"}}
				for range len(want) {
					s := next.acceptNext()
					got := next.receive(s, len(want[s.SessionID()]))
					f.equal(bodiesOf(got), want[s.SessionID()])
					if s.SessionID() != "begun" {
						continue
					}
					f.equal([]any{got[1].DeliveryCount, got[1].ApplicationProperties["tried"], next.stateOf(s)}, []any{uint32(2), true, "half way"})
					sequence, _ := strconv.ParseInt(deferred, 10, 64)
					got, err := s.ReceiveDeferredMessages(f.ctx, []int64{sequence}, nil)
					f.ok(err)
					f.equal(bodiesOf(got), numbered(2)[1:])
				}
				f.until("its queues are gone", func() bool { return len(without(f.firstReleaseObjects(), "relbus.sessions.")) == 0 })
			})
		})
	}
}

func TestTheReleaseAndThisVersionNeverShareASession(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		old := f.released()
		old.do("ensure", sessionTopology)
		old.send("q", inSession("theirs", "a", "b", "c")...)
		f.equal(bodiesOf(f.peek(f.receiver("q"), 5, nil)), []string{"a", "b", "c"}) // Looking does not shut it out.
		f.equal(f.sessionCounts().Ready, 3)
		old.do("accept", "q", "theirs", "2m")
		old.do("settle", "theirs", "complete")

		ours := f.accept("ours")
		old.send("q", slices.Concat(inSession("theirs", "d"), inSession("ours", "x"))...)
		f.holds(ours, "x")
		_, err := f.AcceptSessionForQueue(f.ctx, "q", "theirs", nil)
		f.fails(err, "locked by another receiver")
		_, err = f.AcceptNextSessionForQueue(f.within(time.Second), "q", nil)
		f.failsWith(err, servicebus.CodeTimeout)
		_, err = old.try("accept", "q", "ours", "1s")
		f.fails(err)

		old.do("settle", "theirs", "complete")
		old.do("state", "theirs", "two done")
		old.do("close", "theirs")
		theirs := f.acceptNext()
		f.equal(f.stateOf(theirs), "two done")
		f.holds(theirs, "c", "d")
		f.until("its queues are gone", func() bool { return len(f.firstReleaseObjects()) == 0 })

		f.close() // The release would not see what is parked, so it stays out even while no keeper runs.
		_, err = old.try("accept", "q", "theirs", "1s")
		f.fails(err)
	})
}
