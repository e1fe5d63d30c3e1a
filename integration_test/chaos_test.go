package integration_test

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// docs/faults.md describes the method.

// chaosResume is how soon work must go on after a fault in the full run.
const chaosResume = 5 * time.Second

var chaosNodeOptions = testbroker.Options{Plugins: []string{"rabbitmq_consistent_hash_exchange"}}

// TestChaos has each fault that one node can show, once: the kill at first use
// stands for any kill of the broker. Its limits of time allow for a busy machine.
func TestChaos(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, chaosNodeOptions)
	newChaosRun(t, testbroker.VHostOn(t, node.URL()), chaosPlan{
		chaosJob: chaosJob{Inboxes: chaosInboxNames(), Rate: 110, HasSessions: true}, features: chaosFeatures,
		faults: slices.Concat([]chaosFault{chaosFirstUse, chaosAlarm}, chaosRemakes, chaosLightFaults, chaosSessionFaults),
		resume: receiveDeadline, overrun: faultPromptly, patience: 4 * time.Minute,
	}, node).check()
}

func TestChaosInFull(t *testing.T) {
	if os.Getenv("RELBUS_CHAOS") == "" {
		t.Skip("it takes minutes: run make chaos")
	}
	plan := func(inboxes []string, rate, messages int, faults ...[]chaosFault) chaosPlan {
		return chaosPlan{
			chaosJob: chaosJob{Inboxes: inboxes, Rate: rate, HasSessions: true}, features: chaosFeatures, messages: messages, faults: slices.Concat(faults...),
			resume: chaosResume, overrun: time.Second, patience: 4 * time.Minute,
		}
	}
	t.Run("OneNode", func(t *testing.T) {
		node := testbroker.StartNode(t, chaosNodeOptions)
		newChaosRun(t, testbroker.VHostOn(t, node.URL()), plan(chaosInboxNames(), 300, 130_000,
			slices.Repeat([]chaosFault{chaosFirstUse}, 3), slices.Repeat([]chaosFault{chaosBrokerKilled, chaosAlarm}, 2),
			slices.Repeat(chaosRemakes, 2), slices.Repeat(chaosLightFaults, 2), chaosSessionFaults,
		), node).check()
	})
	t.Run("Cluster", func(t *testing.T) {
		nodes := testbroker.StartCluster(t, 3, chaosNodeOptions)
		t.Run("Chaos", func(t *testing.T) {
			// A classic queue is gone while its node is, so it has no part here. The rate leaves three nodes some of two cores.
			newChaosRun(t, testbroker.VHostOn(t, testbroker.ClusterURL(nodes...)), plan(chaosInboxNames("classic"), 60, 20_000,
				[]chaosFault{chaosLeaderKilled, chaosLeaderKilled, chaosFirstUse, chaosAlarm}, chaosRemakes, chaosLightFaults, chaosSessionFaults,
			), nodes...).check()
		})
		t.Run("HeldWhileTheLeaderDies", func(t *testing.T) { heldWhileTheLeaderDies(t, nodes) })
		t.Run("HeldOnALostNode", func(t *testing.T) { heldOnALostNode(t, nodes) })
		t.Run("LockOnALostNode", func(t *testing.T) { lockOnALostNode(t, nodes) })
		t.Run("FirstUseWithoutANode", func(t *testing.T) { firstUseWithoutANode(t, nodes) })
		t.Run("QueueOnALostNode", func(t *testing.T) { queueOnALostNode(t, nodes) })
	})
}

// lockOnALostNode kills the node of a session's owner, and later that of the next. The cluster
// counts their consumers, and on Khepri keeps their locks, until the node is back.
func lockOnALostNode(t *testing.T, nodes []*testbroker.Node) {
	vhost := testbroker.VHostOn(t, nodes[0].URL())
	host := func(node int) string { return testbroker.Endpoint(t, nodes[node].URL()).Hosts[0] }
	through := func(node int) *fixture { return newFixture(t, strings.Replace(vhost, host(0), host(node), 1)) }
	first, second, third := through(1), through(0), through(2)
	second.queue(withSessions)
	second.send("q", inSession("s", "work")...)
	first.receiveOne(first.accept("s"))
	time.Sleep(time.Second)
	nodes[1].Kill()
	restart := sync.OnceFunc(nodes[1].Start)
	defer restart()

	takeOver := func(f *fixture) (session *servicebus.SessionReceiver) {
		f.until("the session has a new owner", func() bool {
			var err error
			if session, err = f.AcceptNextSessionForQueue(f.within(10*time.Second), "q", nil); err != nil {
				t.Log(err)
			}
			return err == nil
		})
		f.holds(session, "work")
		return session
	}
	session := takeOver(second)
	for range 2 { // While the node is down, and once it has freed the lock's first queue.
		_, err := third.AcceptSessionForQueue(third.ctx, "q", "s", nil)
		third.fails(err, "locked by another receiver")
		second.ok(session.RenewSessionLock(second.ctx, nil))
		restart()
	}

	// The next keeper gets the lock's first queue, so only the dead spare shows that a node is down.
	second.send("q", inSession("s", "work")...)
	second.receiveOne(session)
	time.Sleep(time.Second)
	nodes[0].Kill()
	defer nodes[0].Start()
	takeOver(third)
}

// firstUseWithoutANode makes queues while a node is down. The cluster then takes 5 s to delete a quorum
// queue, and no call may sit that out for the trial queue that makes its new queues safe.
func firstUseWithoutANode(t *testing.T, nodes []*testbroker.Node) {
	f := newFixture(t, testbroker.VHostOn(t, nodes[0].URL()))
	f.queue(withSessions)
	nodes[2].Kill()
	defer nodes[2].Start()
	f.until("the elections are over", func() bool { return canConsume(f.plainURL(nodes[0]), []string{"q", "relbus.settings"}) })
	f.send("q", inSession("s", "m")...)

	var session *servicebus.SessionReceiver
	q := &newQueue{client: f.Client, ledger: newChaosLedger(), inbox: chaosInbox{entity: servicebus.Queue{Name: "new"}}}
	q.ledger.open(q.inbox)
	for _, step := range []newQueueStep{
		{"Ensure", q.ensure}, {"send", q.send}, {"schedule", q.schedule}, {"retry", q.retry}, {"deferral", q.deferOne},
		{"session", func(context.Context) error { session = f.accept("s"); return nil }},
		{"session state", func(ctx context.Context) error { return session.SetSessionState(ctx, []byte("state"), nil) }},
	} {
		start := time.Now()
		f.ok(step.do(f.ctx))
		took := time.Since(start).Round(time.Millisecond)
		if t.Logf("the first %s took %v", step.name, took); took > chaosResume {
			t.Errorf("the limit is %v", chaosResume)
		}
	}
	f.until("no trial queue is left", func() bool { return !strings.Contains(strings.Join(f.objects(), " "), "relbus.trial") })
}

// heldWhileTheLeaderDies completes messages while their queue elects a leader. Cancelling
// their parked consumer just then would cost the connection, and so the other locks.
func heldWhileTheLeaderDies(t *testing.T, nodes []*testbroker.Node) {
	leader, slow := newFixture(t, nodes[0].URL()), newFixture(t, nodes[1].URL())
	leader.ensure(servicebus.Queue{Name: "elects"})
	leader.send("elects", texts("a", "b", "c")...)
	receiver := slow.receiver("elects")
	held := slow.receive(receiver, 3)
	slow.send("elects", texts("d", "e")...)
	time.Sleep(time.Second)
	nodes[0].Kill()
	defer nodes[0].Start()

	for _, m := range held {
		slow.ok(receiver.CompleteMessage(slow.ctx, m, nil))
		time.Sleep(time.Second)
	}
	slow.holds(receiver, "d", "e")
}

// The same death loses messages if, and only if, the ack goes ahead of the dead letter.
func TestChaosAuditCatchesAnEarlyAck(t *testing.T) {
	t.Parallel()
	for acksEarly, patience := range map[bool]time.Duration{false: receiveDeadline, true: 3 * time.Second} {
		t.Run("AcksEarly="+strconv.FormatBool(acksEarly), func(t *testing.T) {
			t.Parallel()
			audit := newChaosRun(t, testbroker.VHost(t), chaosPlan{
				chaosJob: chaosJob{Inboxes: []string{"classic"}, Rate: 300, AcksEarly: acksEarly},
				faults:   []chaosFault{childKilled(moveDeadLetter.at(beforePublish), "receiver")},
				resume:   receiveDeadline, patience: patience,
			}).run()
			if isLossy := len(audit.lost) > 0; isLossy != acksEarly {
				t.Errorf("the audit found %d of %d messages lost%v", audit.lost.count(), audit.owed, audit.lost)
			}
		})
	}
}
