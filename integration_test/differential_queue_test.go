package integration_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// TestDifferentialQueues takes random steps on a queue with two readers, and
// after each compares the deliveries and the counts of both brokers. At most one
// consumer is active at a time, since whose turn it is would depend on timing.
func TestDifferentialQueues(t *testing.T) {
	steps := max(150, twinSetting(t, "RELBUS_DIFFERENTIAL", 2000)/50)
	for _, c := range []struct {
		kind, name string
		arguments  routing.Table
		// getOnly is for limits, where RabbitMQ lets a publish overtake the ack that would make room.
		getOnly bool
	}{
		{"classic", "plain", nil, false},
		{"classic", "drop-head", routing.Table{"x-max-length": 3}, false},
		{"classic", "reject-publish", routing.Table{"x-max-length-bytes": 12, "x-overflow": "reject-publish"}, false},
		{"classic", "reject-publish-dlx", routing.Table{"x-max-length": 3, "x-overflow": "reject-publish-dlx"}, false},
		{"classic", "single-active", routing.Table{"x-single-active-consumer": true}, false},
		{"quorum", "single-active", routing.Table{"x-single-active-consumer": true}, false},
		{"quorum", "plain", nil, false},
		{"quorum", "delivery-limit", routing.Table{"x-delivery-limit": 2}, false},
		{"quorum", "at-least-once", routing.Table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}, false},
		{"quorum", "drop-head", routing.Table{"x-max-length": 3}, true},
	} {
		t.Run(c.kind+"/"+c.name, func(t *testing.T) {
			w := &queueTwins{twins: newTwins(t), getOnly: c.getOnly, singleActive: c.name == "single-active", dropsHead: c.name == "drop-head"}
			if c.kind == "quorum" && w.before4() {
				t.Skip("the offline broker models 4.x; 3.x orders, limits and counts a quorum queue's returns differently")
			}
			if w.singleActive && w.before4() {
				t.Skip("the offline broker models 4.x; on 3.x a cancel does not by itself start deliveries to the next consumer")
			}
			arguments := routing.Table{"x-queue-type": c.kind, "x-dead-letter-exchange": "amq.fanout"}
			maps.Copy(arguments, c.arguments)
			w.declareQueue(routing.Queue{Name: "q", Arguments: arguments})
			w.declareQueue(routing.Queue{Name: "dead", Arguments: routing.Table{"x-queue-type": c.kind}})
			w.both("bind", func(ctx context.Context, c broker.Conn) error {
				return c.Bind(ctx, routing.Binding{Source: "amq.fanout", Destination: "dead"})
			})
			w.readers = [2]*twinReader{w.reader("q"), w.reader("q")}
			for range steps {
				w.step(w.IntN(len(w.readers)))
				w.compare()
			}
			for i := range w.readers {
				w.reopen(i)
				w.compare()
			}
			for _, queue := range []string{"q", "dead"} {
				live, offline := w.drain(queue)
				w.same("the content of "+queue, twinView(live), twinView(offline))
			}
			if w.delivered < steps/10 {
				t.Errorf("only %d deliveries in %d steps, which shows too little", w.delivered, steps)
			}
		})
	}
}

type queueTwins struct {
	*twins
	getOnly, singleActive, dropsHead bool
	readers                          [2]*twinReader
	consuming                        [2]bool
	published, delivered             int
}

func (w *queueTwins) step(i int) {
	r := w.readers[i]
	switch n := w.IntN(20); {
	case n < 9 && len(r.held) > 0:
		w.settle(i, w.IntN(len(r.held)), twinPick(w.twins, broker.Ack, broker.Requeue, broker.Requeue, broker.Reject))
	case n == 9:
		w.reopen(i)
	case n < 12 && w.consuming[i]:
		w.cancel(i)
	case !w.consuming[i] && (n == 10 && !w.consuming[1-i] && !w.getOnly || n%4 == 0 && w.singleActive):
		prefetch := 1 + w.IntN(4)
		w.tell("reader %d consumes with a prefetch of %d", i, prefetch)
		r.both(func(ctx context.Context, r broker.Reader) error { return r.Start(ctx, prefetch) })
		w.consuming[i] = true
	case n%2 == 0 && !w.consuming[i] && !w.singleActive:
		w.tell("reader %d gets", i)
		w.received(r, w.get(r.live), w.get(r.offline))
	default:
		w.published++
		m := broker.Message{Key: "q", Body: fmt.Appendf(nil, "m%d", w.published), Expiration: twinPick(w.twins, "", "", "3600000")}
		w.tell("publish %s", m.Body)
		w.publish("", []broker.Message{m})
	}
}

func (w *queueTwins) get(r broker.Reader) []broker.Delivery {
	d, ok, err := r.Get(w.Context())
	w.must(err)
	if !ok {
		return nil
	}
	return []broker.Delivery{d}
}

func (w *queueTwins) settle(i, index int, verdict broker.Verdict) {
	r := w.readers[i]
	tag := r.held[index]
	r.held = slices.Delete(r.held, index, index+1)
	w.tell("reader %d settles tag %d with %s", i, tag, [...]string{"ack", "requeue", "reject"}[verdict])
	r.both(func(_ context.Context, r broker.Reader) error { return r.Settle(tag, verdict) })
	r.both(func(ctx context.Context, r broker.Reader) error { return r.Flush(ctx) })
}

func (w *queueTwins) cancel(i int) {
	w.tell("reader %d cancels", i)
	w.readers[i].both(func(ctx context.Context, r broker.Reader) error { return r.Cancel(ctx) })
	w.consuming[i] = false
}

func (w *queueTwins) reopen(i int) {
	// When several messages return to a full queue, what it drops depends on how they were batched.
	if w.dropsHead {
		for w.cancel(i); len(w.readers[i].held) > 0; w.compare() {
			w.settle(i, 0, broker.Requeue)
		}
	}
	w.tell("reader %d closes", i)
	w.consuming[i] = false
	w.readers[i].close()
	w.readers[i] = w.reader("q")
}

func (w *queueTwins) received(r *twinReader, live, offline []broker.Delivery) {
	w.same("the delivery", twinView(live), twinView(offline))
	for _, d := range live {
		w.tell("  %s arrives with tag %d", d.Body, d.Tag)
		r.held = append(r.held, d.Tag)
		w.delivered++
	}
}

func (w *queueTwins) compare() {
	for _, r := range w.readers {
		live, offline := r.take()
		w.received(r, live, offline)
	}
	w.converge("q")
	w.converge("dead")
}

// TestDifferentialDeadLetters sends messages with CC and BCC keys through random
// chains and cycles of queues that dead-letter them at once.
func TestDifferentialDeadLetters(t *testing.T) {
	w := newTwins(t)
	if w.before4() {
		t.Skip("the offline broker models 4.x; 3.x keeps its record of deaths differently")
	}
	names := []string{"a", "b", "c"}
	w.declareQueue(routing.Queue{Name: "log", Arguments: routing.Table{"x-queue-type": "classic"}})
	w.both("declare", func(ctx context.Context, c broker.Conn) error {
		return c.DeclareExchange(ctx, routing.Exchange{Name: "dlx", Type: routing.Topic})
	})
	bind := func(queue, key string) {
		w.both("bind "+queue, func(ctx context.Context, c broker.Conn) error {
			return c.Bind(ctx, routing.Binding{Source: "dlx", Destination: queue, Key: key})
		})
	}
	bind("log", "#")
	for range 6 {
		for _, name := range names {
			arguments := routing.Table{"x-queue-type": twinPick(w, "classic", "quorum"), "x-dead-letter-exchange": "dlx"}
			arguments[twinPick(w, "x-message-ttl", "x-max-length")] = 0
			if w.IntN(4) > 0 {
				arguments["x-dead-letter-routing-key"] = twinPick(w, names...)
			}
			w.deleteQueue(name)
			w.declareQueue(routing.Queue{Name: name, Arguments: arguments})
			bind(name, name)
		}
		for _, name := range names {
			headers := routing.Table{twinPick(w, "CC", "BCC", "other"): []any{twinPick(w, names...)}}
			w.tell("publish to %s with %v", name, headers)
			w.publish("dlx", []broker.Message{{Key: name, Headers: headers, Body: []byte(name), Expiration: twinPick(w, "", "3600000")}})
		}
		// Copies that take different paths race, so their order is left out.
		unordered := func(deliveries []broker.Delivery) []string {
			for i := range deliveries {
				deliveries[i].Tag = 0
			}
			return slices.Sorted(slices.Values(twinView(deliveries)))
		}
		live, offline := w.drain("log")
		w.same("the log", unordered(live), unordered(offline))
	}
}

// TestDifferentialLostConnections loses the connections that hold a message,
// rejects it, and compares what its dead-letter queue then says of it.
func TestDifferentialLostConnections(t *testing.T) {
	for _, kind := range []string{"quorum", "classic"} {
		for _, deadKind := range []string{"quorum", "classic"} {
			t.Run(kind+"/"+deadKind, func(t *testing.T) { loseConnections(t, kind, deadKind) })
		}
	}
}

func loseConnections(t *testing.T, kind, deadKind string) {
	w := newTwins(t)
	if w.before4() {
		t.Skip("the offline broker models 4.x; on 3.x a dead letter carries no delivery count")
	}
	w.declareQueue(routing.Queue{Name: "dead", Arguments: routing.Table{"x-queue-type": deadKind}})
	w.declareQueue(routing.Queue{Name: "q", Arguments: routing.Table{
		"x-queue-type": kind, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead",
	}})
	w.publish("", []broker.Message{{Key: "q", Body: []byte("m")}})
	consume := func(queue string) *twinReader {
		w.converge(queue)
		r := w.reader(queue)
		r.both(func(ctx context.Context, r broker.Reader) error { return r.Start(ctx, 1) })
		live, offline := r.take()
		w.same("the delivery from "+queue, twinView(live), twinView(offline))
		return r
	}
	for range 2 {
		consume("q")
		w.live.Close()
		w.offline.Close()
		w.dial()
	}
	consume("q").both(func(_ context.Context, r broker.Reader) error { return r.Settle(1, broker.Reject) })
	consume("dead").close()
	consume("dead")
}
