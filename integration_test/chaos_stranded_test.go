package integration_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// heldOnALostNode kills the node of a client that holds messages in each way that it
// can, on a queue each. They must come back while that node is still down.
func heldOnALostNode(t *testing.T, nodes []*testbroker.Node) {
	vhost := testbroker.VHostOn(t, nodes[0].URL())
	host := func(node int) string { return testbroker.Endpoint(t, nodes[node].URL()).Hosts[0] }
	leader, lost := newFixture(t, vhost), newFixture(t, strings.Replace(vhost, host(0), host(1), 1))
	const batch = 1000
	_, err := leader.rawConn().DeclareQueue(leader.ctx, routing.Queue{Name: "foreign", Arguments: routing.Table{"x-queue-type": "quorum"}})
	leader.ok(err)
	leader.equal(len(leader.rawConn().Publish(leader.ctx, "", []broker.Message{{Key: "foreign"}}, true)), 0)
	for queue, n := range map[string]int{"full": 1, "idle": 1, "batch": batch, "late-batch": batch} {
		leader.ensure(servicebus.Queue{Name: queue})
		leader.send(queue, texts(numbered(n)...)...)
	}

	var settling sync.WaitGroup
	hold := func(queue string, room int) (*servicebus.Receiver, []*servicebus.ReceivedMessage) {
		r := lost.receiver(queue)
		held, err := r.ReceiveMessages(lost.ctx, room, &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: time.Second})
		lost.ok(err)
		return r, held
	}
	// The first message is never settled, so it is owed whenever the node dies.
	settleQuickly := func(r *servicebus.Receiver, held []*servicebus.ReceivedMessage) {
		settling.Go(func() {
			for _, m := range held[1:] {
				if time.Sleep(2 * time.Millisecond); r.CompleteMessage(lost.ctx, m, nil) != nil {
					return
				}
			}
		})
	}
	lateReceiver, late := hold("late-batch", 2*batch)
	hold("full", 1)
	hold("idle", 10)
	hold("foreign", 10)
	settleQuickly(hold("batch", 2*batch))
	settleQuickly(lateReceiver, late)
	time.Sleep(time.Second)
	nodes[1].Kill()
	defer nodes[1].Start()
	settling.Wait()

	patience := 20 * time.Second
	if leader.rawConn().Version().AtLeast(broker.Version{4, 3}) {
		patience += time.Minute // It waits that long for a node that it has lost.
	}
	for _, queue := range []string{"full", "idle", "foreign", "batch", "late-batch"} {
		if messages, err := leader.receiver(queue).ReceiveMessages(leader.within(patience), 1, nil); len(messages) != 1 {
			t.Errorf("what a lost node's client held of queue %q did not come back: %v", queue, err)
		}
	}
}
