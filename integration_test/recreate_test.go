package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// What a client remembers of the broker is a hint. Here others delete what it remembers.

func (f *fixture) layout() routing.Layout {
	f.t.Helper()
	layout, err := core.BusOf(f.Client).Transport.Inspector.Layout(f.ctx)
	f.ok(err)
	return layout
}

// remake has another tool delete queue q and its exchange. Either that tool declares them again, or another process's Ensure does.
func (f *fixture) remake(byEnsure bool, settings servicebus.Settings) {
	f.t.Helper()
	tool, before := f.rawConn(), f.layout()
	f.ok(tool.DeleteQueue(f.ctx, "q"))
	f.ok(tool.DeleteExchange(f.ctx, "q", false))
	if byEnsure {
		f.elsewhere().ensure(servicebus.Queue{Name: "q", Settings: settings})
		return
	}
	f.ok(tool.DeclareExchange(f.ctx, routing.Exchange{Name: "q", Type: routing.Fanout}))
	for _, queue := range before.Queues {
		if queue.Name == "q" {
			_, err := tool.DeclareQueue(f.ctx, queue)
			f.ok(err)
		}
	}
	f.ok(tool.Bind(f.ctx, routing.Binding{Source: "q", Destination: "q"}))
}

// retry receives a message and has it come back after a delay, as a processor does.
func (f *fixture) retry(r *receive.Receiver, delay time.Duration) {
	f.t.Helper()
	var got []receive.Received
	f.until("a message comes", func() bool {
		var err error
		// A receiver is told once that its queue was deleted.
		if got, err = r.Receive(f.within(receiveDeadline), 1, 0); !buserr.HasCode(err, buserr.CodeNotFound) {
			f.ok(err)
		}
		return len(got) > 0
	})
	f.ok(r.Retry(f.ctx, got[0].Token, delay, "failed"))
}

func (f *fixture) coreReceiver() *receive.Receiver {
	f.t.Helper()
	r, err := core.BusOf(f.Client).Receivers.NewReceiver(servicebus.Queue{Name: "q"}.Definition().Ref, receive.Options{})
	f.ok(err)
	return r
}

func TestDelaysOutliveTheirEntitysRemaking(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		worker := f.elsewhere()
		failing := worker.coreReceiver()
		for round, byEnsure := range []bool{true, false, true} {
			if round > 0 {
				f.remake(byEnsure, servicebus.Settings{})
			}
			f.send("q", about("retried"))
			worker.retry(failing, 100*time.Millisecond)
			worker.schedule("q", time.Now().Add(time.Second), about("scheduled"))
			f.equal(setOf(worker.take(worker.receiver("q"), 2)), setOf([]string{"retried", "scheduled"}))
		}
	})
}

func setOf(bodies []string) map[string]int {
	set := map[string]int{}
	for _, body := range bodies {
		set[body]++
	}
	return set
}

func TestDelaysSurviveTheLossOfAnyOfTheirObjects(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		const delay = 150 * time.Millisecond
		r, failing, tool := f.queue(servicebus.Settings{}), f.coreReceiver(), f.rawConn()
		delayBoth := func(after string) {
			f.send("q", about("retried"))
			start := time.Now()
			f.retry(failing, delay)
			f.equal(f.take(r, 1), []string{"retried"})
			f.schedule("q", time.Now().Add(delay), about("scheduled"))
			f.equal(f.take(r, 1), []string{"scheduled"})
			if took := time.Since(start); took < 2*delay {
				t.Errorf("after %s, two delays took %v", after, took)
			}
		}
		delayBoth("nothing")
		layout := f.layout()
		for _, queue := range layout.Queues {
			if strings.HasPrefix(queue.Name, "relbus.") {
				f.ok(tool.DeleteQueue(f.ctx, queue.Name))
				delayBoth("the loss of queue " + queue.Name)
			}
		}
		for _, exchange := range layout.Exchanges {
			if strings.HasPrefix(exchange.Name, "relbus.") {
				f.ok(tool.DeleteExchange(f.ctx, exchange.Name, false))
				delayBoth("the loss of exchange " + exchange.Name)
			}
		}
		for _, binding := range layout.Bindings {
			if strings.Contains(binding.Source, "-out.") && binding.Destination == "q" {
				f.ok(tool.Unbind(f.ctx, binding))
				time.Sleep(time.Second) // A binding cannot be asked after, so it is renewed by the clock.
				delayBoth("the loss of the binding from " + binding.Source)
			}
		}
	})
}

func TestADelayThatEndsEarlyIsTakenUpAgain(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r, tool := f.queue(servicebus.Settings{}), f.rawConn()
		f.schedule("q", time.Now().Add(time.Hour), about("makes the delay queues"))
		for _, binding := range f.layout().Bindings {
			if binding.Source == binding.Destination && binding.Source != "q" {
				f.ok(tool.Unbind(f.ctx, binding))
			}
		}
		due := time.Now().Add(3 * time.Second)
		sequences := f.schedule("q", due, texts("cancelled", "kept")...)
		f.ok(f.sender("q").CancelScheduledMessages(f.ctx, sequences[:1], nil))
		for _, m := range f.peek(r, 5, nil) {
			if m.State != servicebus.MessageStateScheduled && time.Now().Before(due) {
				t.Errorf("a peek shows %q as active before its time", m.Body)
			}
		}
		f.equal(f.take(r, 1), []string{"kept"})
		if early := time.Until(due); early > 0 {
			t.Errorf("it came %v early", early)
		}
		f.holds(r)
	})
}

func TestNothingIsAcceptedForAQueueThatIsGone(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"}, servicebus.Queue{Name: "end"}, servicebus.Queue{Name: "via", Settings: servicebus.Settings{ForwardTo: "end"}},
			servicebus.Queue{Name: "unbound"})
		f.schedule("q", time.Now().Add(time.Hour), about("makes the delay queues"))
		tool := f.rawConn()
		f.ok(tool.DeleteQueue(f.ctx, "q"))
		f.ok(tool.DeleteQueue(f.ctx, "end"))
		f.ok(tool.DeleteExchange(f.ctx, "unbound-DLE", false))
		f.ok(tool.Unbind(f.ctx, routing.Binding{Source: "unbound", Destination: "unbound"}))

		_, err := f.sender("q").ScheduleMessages(f.ctx, texts("x"), time.Now().Add(time.Minute), nil)
		f.failsWith(err, servicebus.CodeNotFound)
		f.failsWith(f.sender("via").SendMessage(f.ctx, about("x"), nil), servicebus.CodeNotFound, `"end"`)
		f.failsWith(f.sender("unbound").SendMessage(f.ctx, about("x"), nil), servicebus.CodeNotFound)
	})
}

func TestEnsureReconnectsTheDelayQueuesOfARestoredQueue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "retried")
		f.retry(f.coreReceiver(), time.Hour)
		f.schedule("q", time.Now().Add(time.Hour), about("scheduled"))
		exits := func() (lines []string) {
			for _, line := range f.objects() {
				if strings.Contains(line, "-out.q -> q") {
					lines = append(lines, line)
				}
			}
			return lines
		}
		f.remake(true, servicebus.Settings{})
		f.equal(exits(), []string{"binding relbus.retry-out.q -> q", "binding relbus.schedule-out.q -> q"})
	})
}

func TestARemadeQueueHasSeenNoID(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		settings := servicebus.Settings{DuplicateWindow: time.Hour}
		queue, other := servicebus.Queue{Name: "q", Settings: settings}, f.elsewhere()
		send := func(from *fixture, ids ...string) {
			for _, id := range ids {
				from.send("q", &servicebus.Message{MessageID: &id, Body: []byte(id)})
			}
		}
		holds := func(ids ...string) {
			fresh := f.elsewhere()
			fresh.holds(fresh.receiver("q"), ids...)
			fresh.ok(fresh.Close(f.ctx))
		}
		f.ensure(queue)
		send(f, "x", "y")
		for _, remake := range []func(){
			func() { other.ok(other.Delete(f.ctx, queue)); other.ensure(queue) },
			func() { f.remake(true, settings) },
			func() { f.remake(false, settings) },
		} {
			remake()
			send(other, "a", "b", "c", "d", "e")
			send(f, "x")
			other.ensure(queue) // This leaves what exists as it is.
			send(f, "x", "a")
			holds("a", "b", "c", "d", "e", "x")
		}
	})
}

func TestSettingsAreReadAgainFromARemadeStream(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{Status: "Disabled"}})
		f.fails(f.sender("q").SendMessage(f.ctx, about("x"), nil), "Disabled")
		f.ok(f.rawConn().DeleteQueue(f.ctx, "relbus.settings"))
		other := f.elsewhere()
		for i := range 5 { // The new stream grows past the place at which the first client stopped.
			other.ensure(servicebus.Queue{Name: fmt.Sprint(i), Settings: servicebus.Settings{MaxDeliveryCount: 1 + i}})
		}
		f.equal(f.adminDescribe(servicebus.Queue{Name: "0"}.Definition().Ref).Settings.MaxDeliveryCount, 1)
		f.send("q", about("x"))
	})
}

func TestManyDeferAtOnceOnANewQueue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const each = 250
		f.queue(servicebus.Settings{}, numbered(2*each)...)
		var (
			deferrals []func() error
			sequences []int64
		)
		for _, client := range []*fixture{f, f.elsewhere()} {
			r := client.receiver("q")
			for _, m := range client.receive(r, each) {
				sequences = append(sequences, *m.SequenceNumber)
				deferrals = append(deferrals, func() error { return r.DeferMessage(f.ctx, m, nil) })
			}
		}
		var group errgroup.Group
		for _, deferral := range deferrals {
			group.Go(deferral)
		}
		f.ok(group.Wait())
		got, err := f.receiver("q").ReceiveDeferredMessages(f.ctx, sequences, nil)
		f.ok(err)
		f.equal(setOf(bodiesOf(got)), setOf(numbered(2*each)))
	})
}

func TestHelperQueuesAreMadeAgain(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		tool := f.rawConn()
		for _, id := range []string{"first", "second"} {
			f.send("q", inSession(id, id)...)
			session := f.acceptNext()
			m := f.receiveOne(session)
			f.ok(session.DeferMessage(f.ctx, m, nil))
			f.ok(session.SetSessionState(f.ctx, []byte("old"), nil))
			f.ok(tool.DeleteQueue(f.ctx, "relbus.state.q"))
			f.until("the keeper has noticed", func() bool { return session.RenewSessionLock(f.ctx, nil) != nil })
			session = f.accept(id)
			f.ok(session.SetSessionState(f.ctx, []byte("new"), nil))
			f.equal(f.stateOf(session), "new")
			got, err := session.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
			f.ok(err)
			f.ok(session.CompleteMessage(f.ctx, got[0], nil))
			f.ok(session.Close(f.ctx))
			f.ok(tool.DeleteQueue(f.ctx, "relbus.deferred.q"))
		}

		f.send("q", inSession("waiting", "found")...)
		f.ok(f.acceptNext().Close(f.ctx))
		f.ok(tool.DeleteQueue(f.ctx, "relbus.lock.q"))
		f.until("the session is served", func() bool { // A lock that is granted just then goes with the roster.
			messages, _ := f.acceptNext().ReceiveMessages(f.within(silence), 1, nil)
			return slices.Equal(bodiesOf(messages), []string{"found"})
		})
	})
}

func (f *fixture) stateOf(session *servicebus.SessionReceiver) string {
	f.t.Helper()
	state, err := session.GetSessionState(f.ctx, nil)
	f.ok(err)
	return string(state)
}

// droppingConn closes itself after it has declared one exchange, and has a rival take the topology lock.
type droppingConn struct {
	broker.Conn
	drop       func(broker.Conn)
	rivalHolds *atomic.Bool
	trespasses *atomic.Int64
}

func (c droppingConn) DeclareExchange(ctx context.Context, exchange routing.Exchange) error {
	c.note()
	err := c.Conn.DeclareExchange(ctx, exchange)
	c.drop(c.Conn)
	return err
}

func (c droppingConn) DeclareQueue(ctx context.Context, queue routing.Queue) (broker.QueueStats, error) {
	c.note()
	return c.Conn.DeclareQueue(ctx, queue)
}

func (c droppingConn) note() {
	if c.rivalHolds.Load() {
		c.trespasses.Add(1)
	}
}

func TestAChangeStopsWhenItsLockIsLost(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		var (
			dropped, rivalHolds atomic.Bool
			trespasses          atomic.Int64
		)
		rival, taken := f.rawConn(), make(chan struct{})
		drop := func(conn broker.Conn) {
			if !dropped.Swap(true) {
				conn.Close()
				for rival.DeclareExclusive(f.ctx, "relbus.lock") != nil && f.ctx.Err() == nil {
					time.Sleep(time.Millisecond)
				}
				rivalHolds.Store(true)
				close(taken)
			}
		}
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn {
			return droppingConn{conn, drop, &rivalHolds, &trespasses}
		})
		ensured := faultGo(f, func() error { return f.Ensure(f.ctx, servicebus.Topology{servicebus.Queue{Name: "q"}}, nil) })
		<-taken
		time.Sleep(time.Second)
		rivalHolds.Store(false)
		f.ok(rival.DeleteQueue(f.ctx, "relbus.lock"))
		f.ok(ensured())
		f.equal(trespasses.Load(), int64(0))
		f.send("q", about("whole"))
		f.holds(f.receiver("q"), "whole")
	})
}

// The first release gave the sink a length of 0, with which a quorum queue refuses everything under this policy.
func TestTheFirstReleasesSinkIsReplaced(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r, tool := f.queue(servicebus.Settings{}), f.rawConn()
		arguments := queueargs.Keeping(core.BusOf(f.Client).Transport.Endpoint.QueueType)
		arguments["x-max-length"] = int64(0)
		_, err := tool.DeclareQueue(f.ctx, routing.Queue{Name: "relbus.schedule-sink.q", Arguments: arguments})
		f.ok(errors.Join(err, tool.DeclareExchange(f.ctx, routing.Exchange{Name: "relbus.schedule-out.q", Type: routing.Fanout})))
		f.ok(tool.Bind(f.ctx, routing.Binding{Source: "relbus.schedule-out.q", Destination: "relbus.schedule-sink.q"}))
		f.setPolicy(everywhere(routing.Table{"overflow": "reject-publish"}))
		f.scheduleSingly(r, 100)
	})
}
