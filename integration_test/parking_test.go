package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// When a node dies, RabbitMQ before 4.3 frees only what running consumers hold.
// One node cannot show that, but it can show which consumers the queue takes for running.
func TestSlowHoldersAreParked(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{Config: fmt.Sprint("consumer_max_per_channel = ", parkingConsumerLimit)})
	if newFixture(t, node.URL()).rawConn().Version().AtLeast(broker.Version{4, 3}) {
		t.Skip("this broker frees what cancelled consumers hold")
	}
	for _, c := range []struct {
		name string
		test func(parkingFixture)
	}{
		{"Receiver", parkedReceiver},
		{"RunOfAcks", parkedRunOfAcks},
		{"ForeignQueue", parkedOnAForeignQueue},
		{"DeliveryCounts", parkingCountsNoDelivery},
		{"RequeueOrder", parkedRequeueOrder},
		{"QueueDeleted", parkedQueueDeleted},
		{"OtherQueues", parkingSparesOtherQueues},
		{"ConsumerLimit", parkingLearnsTheConsumerLimit},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, testbroker.VHostOn(t, node.URL()))
			c.test(parkingFixture{f, node, f.rawConn()})
		})
	}
}

const parkingConsumerLimit = 4

type parkingFixture struct {
	*fixture
	node *testbroker.Node
	conn broker.Conn
}

// running counts the consumers that the broker does not take for cancelled.
func (f parkingFixture) running() (n int) {
	vhost := testbroker.Endpoint(f.t, f.url).VHost
	for _, status := range strings.Fields(f.node.Ctl("list_consumers", "--silent", "-p", vhost, "activity_status")) {
		if status == "up" || status == "single_active" || status == "waiting" {
			n++
		}
	}
	return n
}

func (f parkingFixture) awaitRunning(n int) {
	f.t.Helper()
	f.until(fmt.Sprint(n, " consumers run"), func() bool { return f.running() == n })
}

func (f parkingFixture) ready(queue string) int {
	f.t.Helper()
	stats, err := f.conn.StatQueue(f.ctx, queue)
	f.ok(err)
	return stats.Ready
}

// holding returns a reader with one cancelled consumer for each size, and what they hold.
func (f parkingFixture) holding(queue string, sizes ...int) (r broker.Reader, held []broker.Delivery) {
	f.t.Helper()
	r, err := f.conn.OpenReader(f.ctx, queue, make(chan struct{}, 1))
	f.ok(err)
	for _, size := range sizes {
		held = append(held, f.hold(r, size)...)
	}
	return r, held
}

func (f parkingFixture) hold(r broker.Reader, n int) (held []broker.Delivery) {
	f.t.Helper()
	f.ok(r.Start(f.ctx, n))
	f.until("they arrive", func() bool {
		var err error
		held, err = r.Take(held)
		f.ok(err)
		return len(held) >= n
	})
	f.ok(r.Cancel(f.ctx))
	f.equal(len(held), n)
	return held
}

func (f parkingFixture) getsNoMore(r broker.Reader) {
	f.t.Helper()
	f.ok(r.Flush(f.ctx))
	more, err := r.Take(nil)
	f.ok(err)
	f.equal(len(more), 0)
}

func parkedReceiver(f parkingFixture) {
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", texts("a", "b")...)
	r := f.receiver("q")
	held, err := r.ReceiveMessages(f.ctx, 10, &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: silence})
	f.ok(err)
	time.Sleep(silence) // The idle receiver stops its consumer, which has room for more.
	f.send("q", texts("c", "d")...)

	for _, m := range held {
		f.until("the holder runs", func() bool { return f.running() > 0 })
		f.equal(f.ready("q"), 2)
		time.Sleep(silence) // Acks in quick succession would let messages in.
		f.ok(r.CompleteMessage(f.ctx, m, nil))
	}
	f.awaitRunning(0)
	_, rest := f.holding("q", 2)
	f.equal([]bool{rest[0].Redelivered, rest[1].Redelivered}, []bool{false, false})
}

// What a run of acks lets in goes back, in order, while the last message is still locked.
func parkedRunOfAcks(f parkingFixture) {
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", texts(numbered(20)...)...)
	r := f.receiver("q")
	held, err := r.ReceiveMessages(f.ctx, 30, &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: silence})
	f.ok(err)
	time.Sleep(silence)
	f.send("q", texts(numbered(30)...)...)
	for _, m := range held[1:] {
		f.ok(r.CompleteMessage(f.ctx, m, nil))
	}
	time.Sleep(silence)
	f.until("all are back", func() bool { return f.ready("q") == 30 })
	f.awaitRunning(1)
	f.holds(f.elsewhere().receiver("q"), numbered(30)...)
	f.ok(r.CompleteMessage(f.ctx, held[0], nil))
}

func parkedOnAForeignQueue(f parkingFixture) {
	_, err := f.conn.DeclareQueue(f.ctx, routing.Queue{Name: "theirs", Arguments: routing.Table{"x-queue-type": "quorum"}})
	f.ok(err)
	f.equal(len(f.conn.Publish(f.ctx, "", slices.Repeat([]broker.Message{{Key: "theirs"}}, 3), true)), 0)
	_, err = f.receiver("theirs").ReceiveMessages(f.ctx, 10, nil)
	f.ok(err)
	time.Sleep(silence)
	f.until("it is parked", func() bool {
		return strings.TrimSpace(f.node.Ctl("list_consumers", "--silent", "-p", testbroker.Endpoint(f.t, f.url).VHost, "prefetch_count", "activity_status")) == "1\tup"
	})
}

// The consumer is parked and cancelled again around each of the three verdicts.
func parkingCountsNoDelivery(f parkingFixture) {
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", texts("a", "b", "c", "d")...)
	r, held := f.holding("q", 3)
	for i, verdict := range []broker.Verdict{broker.Ack, broker.Reject, broker.Requeue} {
		f.awaitRunning(1)
		f.ok(r.Settle(held[i].Tag, verdict))
		f.getsNoMore(r)
	}
	f.awaitRunning(0)
	returns := map[string]int64{}
	for _, d := range f.hold(r, 2) {
		returns[string(d.Body)] = wire.Returns(d.Message)
	}
	f.equal(returns, map[string]int64{"c": 1, "d": 0})
}

func parkedRequeueOrder(f parkingFixture) {
	bodies := strings.Split("abcdefghij", "")
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", texts(bodies...)...)
	r, held := f.holding("q", 2, 3)
	f.awaitRunning(2)
	held = append(held, f.hold(r, 3)...) // Parking must not have left it a prefetch of 1.
	f.awaitRunning(3)
	for _, d := range held[:3] {
		f.ok(r.Settle(d.Tag, broker.Requeue))
	}
	f.getsNoMore(r)
	f.awaitRunning(2)
	r.Close(f.ctx)
	f.awaitRunning(0)
	f.holds(f.receiver("q"), bodies...)
}

// As with any cancelled consumer, the reader learns of it only when it next consumes.
func parkedQueueDeleted(f parkingFixture) {
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", texts("a", "b", "c")...)
	r, held := f.holding("q", 2)
	f.awaitRunning(1)
	f.ok(f.conn.DeleteQueue(f.ctx, "q"))
	for _, d := range held {
		f.ok(r.Settle(d.Tag, broker.Ack))
		time.Sleep(silence)
		f.getsNoMore(r)
	}
	f.equal(broker.Is(r.Start(f.ctx, 1), broker.CodeNotFound), true)
}

// These queues would take a parked consumer for a new one, and give it a message.
func parkingSparesOtherQueues(f parkingFixture) {
	single := routing.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}
	partition := naming.Helper{Role: naming.RolePartition, Detail: "0", Owner: "q"}.String()
	f.ok(f.conn.DeclareExchange(f.ctx, routing.Exchange{Name: naming.DeadLetterExchange("classic"), Type: routing.Fanout}))
	for name, arguments := range map[string]routing.Table{"classic": {"x-queue-type": "classic"}, "foreign": single, partition: single} {
		_, err := f.conn.DeclareQueue(f.ctx, routing.Queue{Name: name, Arguments: arguments})
		f.ok(err)
		f.equal(len(f.conn.Publish(f.ctx, "", slices.Repeat([]broker.Message{{Key: name}}, 3), true)), 0)
		r, _ := f.holding(name, 1)
		f.ok(r.Park(f.ctx))
		other, _ := f.holding(name)
		f.ok(other.Start(f.ctx, 1))
		time.Sleep(silence)
		f.getsNoMore(r)
		f.equal(f.running(), 1)
		f.ok(f.conn.DeleteQueue(f.ctx, name))
	}
}

// The broker tells its limit only by closing the connection, which must not happen twice.
func parkingLearnsTheConsumerLimit(f parkingFixture) {
	f.ensure(servicebus.Queue{Name: "q"})
	f.send("q", texts(strings.Split("abcdefghijkl", "")...)...)
	ones := slices.Repeat([]int{1}, parkingConsumerLimit)
	r, _ := f.holding("q", ones...)
	f.awaitRunning(parkingConsumerLimit)
	wantError(f.t, "one consumer too many", r.Start(f.ctx, 1), broker.ErrClosed)
	f.conn.Close()

	f.conn = f.rawConn()
	r, _ = f.holding("q", ones...)
	f.awaitRunning(parkingConsumerLimit - 1)
	f.hold(r, 1)
	f.getsNoMore(r)
}
