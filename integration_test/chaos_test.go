package integration_test

import (
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/testenv/testbroker"
)

// docs/faults.md describes the method.

var chaosNodeOptions = testbroker.Options{Plugins: []string{"rabbitmq_consistent_hash_exchange"}}

// TestChaos has each fault that one node can show, once: the kill at first use
// stands for any kill of the broker. Its limits of time allow for a busy machine.
func TestChaos(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, chaosNodeOptions)
	newChaosRun(t, testbroker.VHostOn(t, node.URL()), chaosPlan{
		chaosJob: chaosJob{Inboxes: chaosInboxNames(), Rate: 110}, features: chaosFeatures,
		faults: slices.Concat([]chaosFault{chaosFirstUse, chaosAlarm}, chaosRemakes, chaosLightFaults),
		resume: receiveDeadline, overrun: faultPromptly, patience: 4 * time.Minute,
	}, node).check()
}

func TestChaosInFull(t *testing.T) {
	if os.Getenv("RELBUS_CHAOS") == "" {
		t.Skip("it takes minutes: run make chaos")
	}
	plan := func(inboxes []string, rate, messages int, faults ...[]chaosFault) chaosPlan {
		return chaosPlan{
			chaosJob: chaosJob{Inboxes: inboxes, Rate: rate}, features: chaosFeatures, messages: messages, faults: slices.Concat(faults...),
			resume: 5 * time.Second, overrun: time.Second, patience: 4 * time.Minute,
		}
	}
	t.Run("OneNode", func(t *testing.T) {
		node := testbroker.StartNode(t, chaosNodeOptions)
		newChaosRun(t, testbroker.VHostOn(t, node.URL()), plan(chaosInboxNames(), 300, 130_000,
			slices.Repeat([]chaosFault{chaosFirstUse}, 3), slices.Repeat([]chaosFault{chaosBrokerKilled, chaosAlarm}, 2),
			slices.Repeat(chaosRemakes, 2), slices.Repeat(chaosLightFaults, 2),
		), node).check()
	})
	t.Run("Cluster", func(t *testing.T) {
		nodes := testbroker.StartCluster(t, 3, chaosNodeOptions)
		t.Run("Chaos", func(t *testing.T) {
			// A classic queue is gone while its node is, so it has no part here. The rate leaves three nodes some of two cores.
			newChaosRun(t, testbroker.VHostOn(t, testbroker.ClusterURL(nodes...)), plan(chaosInboxNames("classic"), 60, 20_000,
				[]chaosFault{chaosLeaderKilled, chaosLeaderKilled, chaosFirstUse, chaosAlarm}, chaosRemakes, chaosLightFaults,
			), nodes...).check()
		})
		t.Run("QueueOnALostNode", func(t *testing.T) { seamQueueOnALostNode(t, nodes) })
	})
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
