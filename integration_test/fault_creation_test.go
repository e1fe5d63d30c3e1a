package integration_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// TestFaultKillAroundCreation needs a node of its own, since only a node's first stream is at risk.
func TestFaultKillAroundCreation(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{})
	t.Run("DuringTheFirstStream", func(t *testing.T) {
		f := faultOn(t, node, "quorum")
		ensure := func() error {
			return f.Ensure(f.ctx, servicebus.Topology{servicebus.Queue{Name: "q", Settings: servicebus.Settings{MaxDeliveryCount: 1}}}, nil)
		}
		isVersion3 := !f.rawConn().Version().AtLeast(broker.Version{4})
		f.killAfterDeclaring(node, "relbus.settings", func() error {
			err := ensure()
			if err == nil || !isVersion3 {
				return err
			}
			// There only an operator can delete the stream, so the error's command must work.
			f.fails(err, "rabbitmqctl eval '")
			node.Ctl("eval", strings.Split(err.Error(), "'")[1])
			return ensure()
		})
		fresh := f.elsewhere()
		fresh.send("q", about("m"))
		r := fresh.receiver("q")
		f.ok(r.AbandonMessage(f.ctx, fresh.receiveOne(r), nil))
		fresh.dead("q", "m", "MaxDeliveryCountExceeded")
	})
	t.Run("DuringAnEntity", func(t *testing.T) {
		f := faultOn(t, node, "quorum")
		topic := servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}} // It has one queue.
		f.killAfterDeclaring(node, "relbus.unrouted.t", func() error { return f.Ensure(f.ctx, servicebus.Topology{topic}, nil) })
		f.send("t", about("m"))
		f.equal(f.listed(topic), []string{"m"})
	})
	t.Run("DuringAHelper", func(t *testing.T) {
		f := faultOn(t, node, "quorum")
		f.killAfterDeclaring(node, "relbus.deferred.q", func() error {
			r := f.queue(servicebus.Settings{}, "m")
			_ = r.DeferMessage(f.ctx, f.receiveOne(r), nil) // Its lock has gone with the broker.
			return nil
		})
		r := f.receiver("q")
		m := f.receiveOne(r)
		f.until("the message is deferred", func() bool {
			err := r.DeferMessage(f.ctx, m, nil)
			if err != nil {
				f.failsWith(err, servicebus.CodeLockLost)
				m = f.receiveOne(r)
			}
			return err == nil
		})
		got, err := r.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
		f.ok(err)
		f.equal(bodiesOf(got), []string{"m"})
	})
	t.Run("DuringDelayQueues", func(t *testing.T) {
		f := faultOn(t, node, "quorum")
		later := func(ctx context.Context) error {
			_, err := f.sender("q").ScheduleMessages(ctx, texts("later"), time.Now().Add(time.Minute), nil)
			return err
		}
		f.killAfterDeclaring(node, "relbus.schedule-sink.q", func() error { // It is the last of a dozen, which all need mending.
			f.queue(servicebus.Settings{})
			_ = later(f.within(2 * time.Second))
			return nil
		})
		f.ok(later(f.ctx))
		f.schedule("q", time.Now().Add(time.Second), about("m"))
		f.equal(f.take(f.receiver("q"), 1), []string{"m"})
	})
	// A kill at another moment leaves a queue that the broker knows, but for which it starts no process.
	t.Run("DuringAQueuesProcess", func(t *testing.T) {
		f := faultOn(t, node, "quorum")
		f.queue(servicebus.Settings{})
		const queue = "relbus.schedule-sink.q"
		var hasStopped atomic.Bool
		client := f.elsewhere()
		transport.Intercept(core.BusOf(client.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn {
			return declareWatcher{conn, func(declared string) {
				if declared == queue && !hasStopped.Swap(true) {
					node.Ctl("eval", fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<%q>>)), ra:stop_server(quorum_queues, amqqueue:get_pid(Q)).`,
						testbroker.Endpoint(t, f.url).VHost, queue))
					conn.Close()
				}
			}}
		})
		client.schedule("q", time.Now().Add(time.Second), about("m"))
		f.equal([]any{f.take(f.receiver("q"), 1), hasStopped.Load()}, []any{[]string{"m"}, true})
	})
	// Only the queue that was made last is at risk, so each use has a kill of its own.
	for name, use := range firstUses {
		t.Run("After/"+name, func(t *testing.T) {
			check := use(faultOn(t, node, "quorum"))
			node.Kill()
			node.Start()
			check()
		})
	}
}

// firstUses each make a queue and trust a message to it. They return the check for after a restart.
var firstUses = map[string]func(*fixture) (check func()){
	"Ensure": func(f *fixture) func() {
		r := f.queue(servicebus.Settings{}, "dead", "live")
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil))
		return func() {
			f.equal(f.take(f.deadReceiver("q"), 1), []string{"dead"})
			for f.take(r, 1)[0] != "live" { // The ack of the dead one may have been lost.
			}
		}
	},
	"Schedule": func(f *fixture) func() {
		r := f.queue(servicebus.Settings{})
		f.schedule("q", time.Now().Add(time.Second), about("short"))
		f.schedule("q", time.Now().Add(2500*time.Millisecond), about("long")) // One more delay queue, which is the last queue made.
		return func() {
			for seen := map[string]bool{}; len(seen) < 2; {
				seen[f.take(r, 1)[0]] = true
			}
		}
	},
	"SessionState": func(f *fixture) func() {
		f.queue(withSessions)
		f.send("q", inSession("s", "m")...)
		f.ok(f.acceptNext().SetSessionState(f.ctx, []byte("state"), nil))
		return func() {
			session := f.elsewhere().acceptNext()
			f.equal([]any{f.stateOf(session), f.take(session, 1)}, []any{"state", []string{"m"}})
		}
	},
}

// killAfterDeclaring kills the node as soon as work has declared a queue, and starts it again.
func (f *fixture) killAfterDeclaring(node *testbroker.Node, queue string, work func() error) {
	f.t.Helper()
	var hasKilled atomic.Bool
	restarted := make(chan struct{})
	transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn {
		return declareWatcher{conn, func(declared string) {
			if strings.HasPrefix(declared, queue) && !hasKilled.Swap(true) {
				node.Kill()
				go func() {
					defer close(restarted)
					node.Start()
				}()
			}
		}}
	})
	err := work()
	f.equal(hasKilled.Load(), true)
	<-restarted
	f.ok(err)
}

type declareWatcher struct {
	broker.Conn
	declared func(queue string)
}

func (w declareWatcher) DeclareQueue(ctx context.Context, queue routing.Queue) (broker.QueueStats, error) {
	stats, err := w.Conn.DeclareQueue(ctx, queue)
	w.declared(queue.Name)
	return stats, err
}
