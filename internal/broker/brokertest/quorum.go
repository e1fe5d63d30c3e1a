package brokertest

import (
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var quorumCases = []testCase{
	{"ReturnCounts", returnCounts},
	{"PolicyDeliveryLimit", policyDeliveryLimit},
	{"PolicyDelayedRetry", policyDelayedRetry},
	{"DelayedRetryEnds", delayedRetryEnds},
	{"UndeliverableDeadLettersBlockTheRest", undeliverableDeadLettersBlockTheRest},
	{"DeadLetterThatOneTargetRefusedIsHeld", deadLetterThatOneTargetRefusedIsHeld},
}

// nack takes the head of a queue and requeues it.
func (f *fixture) nack(queue string) broker.Delivery {
	f.Helper()
	r := f.reader(f.conn, queue)
	defer r.Close(f.ctx)
	return r.consume(1)[0]
}

// lose takes the head of a queue and closes the channel on it.
func (f *fixture) lose(queue string) broker.Delivery {
	f.Helper()
	r := f.reader(f.conn, queue)
	defer r.HandOver(f.ctx)
	return r.consume(1)[0]
}

func (f *fixture) awaitUnused(queue string) {
	f.Helper()
	f.eventually(queue+" has no consumer", func() bool { return f.stats(queue).Consumers == 0 })
}

func returnCounts(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 1)
	f.nack("q")
	afterNack, afterLoss := f.lose("q"), f.nack("q")
	want := []routing.Table{{"x-delivery-count": int64(1)}, {"x-delivery-count": int64(2)}}
	if f.atLeast(4, 3) {
		want = []routing.Table{{"x-acquired-count": int64(1)}, {"x-acquired-count": int64(2), "x-delivery-count": int64(1)}}
	}
	f.equal("headers", []routing.Table{afterNack.Headers, afterLoss.Headers}, want)
}

func policyDeliveryLimit(f *fixture) {
	f.queue("dead", nil)
	f.queue("q", nil)
	f.govern("q", toDead(routing.Table{"delivery-limit": 1}))
	f.fill("q", 0, 1)
	f.nack("q")
	f.nack("q")
	if f.atLeast(4, 3) { // Nacks do not count.
		f.lose("q")
		f.lose("q")
	}
	f.diedOf(&f.drain("dead", 1)[0], "delivery_limit")
}

func policyDelayedRetry(f *fixture) {
	delay := func(which string) routing.Table {
		return routing.Table{"delayed-retry-type": which, "delayed-retry-min": 3_600_000}
	}
	if !f.atLeast(4, 3, 1) {
		f.equal("it is refused", f.operator.SetPolicy(broker.Policy{Name: "p", Definition: delay("all")}) != nil, true)
		return
	}
	for _, c := range []struct {
		queue, which             string
		arguments                routing.Table
		hidesNacked, hidesFailed bool
	}{
		{"all", "all", nil, true, true},
		{"returned", "returned", nil, true, false},
		{"failed", "failed", nil, false, true},
		{"disabled", "disabled", nil, false, false},
		{"overruled", "all", routing.Table{"x-delayed-retry-type": "disabled"}, true, true},
		{"exempt", "all", routing.Table{"x-delayed-retry-min": 0}, false, false},
	} {
		f.queue(c.queue, c.arguments)
		f.govern(c.queue, delay(c.which))
		check := func(giveBack func(string) broker.Delivery, hidden bool) {
			f.fill(c.queue, 0, 1)
			giveBack(c.queue)
			f.awaitUnused(c.queue)
			f.equal(c.queue+" hides it", f.stats(c.queue).Ready == 0, hidden)
			purged, err := f.conn.Purge(f.ctx, c.queue)
			f.must(err)
			f.equal("purged", purged, 1)
		}
		check(f.nack, c.hidesNacked)
		check(f.lose, c.hidesFailed)
	}
}

func delayedRetryEnds(f *fixture) {
	// Releases before 4.3 ignore these, and so deliver at once.
	f.queue("q", routing.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 100})
	f.fill("q", 0, 1)
	f.nack("q")
	f.equal("redelivered", f.nack("q").Redelivered, true)
}

var atLeastOnce = routing.Table{"dead-letter-exchange": "dlx", "dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}

// rejectAll has q dead-letter one message for each key, in order.
func (f *fixture) rejectAll(keys ...string) {
	f.Helper()
	for _, key := range keys {
		f.must(f.publish("in", true, broker.Message{Key: key})[0])
	}
	r := f.reader(f.conn, "q")
	defer r.Close(f.ctx)
	r.settle(broker.Reject, r.consume(len(keys))...)
}

// blockedQueue declares q and dead, and gives q as many dead letters with the
// key "stuck" as it has on their way at once. Those with the key "free" lead to dead.
func (f *fixture) blockedQueue() {
	f.Helper()
	const window = 32
	f.exchange("in", routing.Fanout)
	f.queue("q", nil)
	f.bind("in", "q", "")
	f.queue("dead", nil)
	f.bind("dlx", "dead", "free")
	f.govern("q", atLeastOnce)

	var keys []string
	for range window - 1 {
		keys = append(keys, "stuck")
	}
	f.rejectAll(append(keys, "free", "stuck", "free")...)
	f.drain("dead", 1)
	f.awaitUnused("q")
}

// stillEmpty gives a dead letter time to arrive: that of one that takes a like path through another queue.
func (f *fixture) stillEmpty(queue string) {
	f.Helper()
	f.queue("witness", nil)
	f.queue("slow", routing.Table{"x-message-ttl": 100, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "witness"})
	f.fill("slow", 0, 1)
	f.awaitReady("witness", 1)
	f.equal("ready in "+queue, f.stats(queue).Ready, 0)
}

func undeliverableDeadLettersBlockTheRest(f *fixture) {
	f.exchange("dlx", routing.Direct)
	f.blockedQueue()
	f.stillEmpty("dead")

	// A changed policy makes the queue try those again that had no target.
	f.govern("q", toDead(routing.Table{"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}))
	f.awaitReady("dead", 33)
}

func deadLetterThatOneTargetRefusedIsHeld(f *fixture) {
	f.exchange("dlx", routing.Direct)
	f.queue("takes", nil)
	f.bind("dlx", "takes", "stuck")
	full := routing.Table{"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish"}
	f.must(errOf(f.conn.DeclareQueue(f.ctx, routing.Queue{Name: "full", Arguments: full})))
	f.bind("dlx", "full", "stuck")
	f.blockedQueue()
	f.awaitReady("takes", 32)
	f.stillEmpty("dead")
}
