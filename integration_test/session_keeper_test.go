package integration_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// beyondTheWindow is more messages than a keeper holds without parking some.
const beyondTheWindow = 600

// crash ends a client as a kill of its process would: it tells nobody, and gives nothing back.
func (f *fixture) crash() {
	tr := core.BusOf(f.Client).Transport
	conn := tr.Conns.Control.Current()
	if tr.Tasks.Stop(); conn != nil {
		conn.Close()
	}
}

func (f *fixture) close() { f.ok(f.Close(f.ctx)) }

func (f *fixture) sessionCounts() count.Counts {
	f.t.Helper()
	queue := catalog.Entity{Definition: servicebus.Queue{Name: "q", Settings: withSessions}.Definition()}
	counts, err := core.BusOf(f.Client).Counter.Counts(f.ctx, []catalog.Entity{queue}, true)
	f.ok(err)
	return counts[0]
}

func TestALockOutlivesTheKeeper(t *testing.T) {
	for name, end := range map[string]func(*fixture){"closed": (*fixture).close, "crashed": (*fixture).crash} {
		t.Run(name, func(t *testing.T) {
			conform(t, func(_ *testing.T, f *fixture) {
				f.queue(withSessions)
				f.send("q", slices.Concat(inSession("kept", "k1", "k2"), inSession("s", numbered(beyondTheWindow)...), inSession("last", "z"))...)
				keeper := f.elsewhere()
				keeper.receiveOne(keeper.accept("kept"))
				keeper.holds(keeper.accept("last"), "z")
				owner := f.accept("s")
				held := f.receive(owner, 3)
				f.ok(errors.Join(owner.CompleteMessage(f.ctx, held[0], nil), owner.SetSessionState(f.ctx, []byte("one done"), nil)))

				end(keeper)
				f.ok(owner.CompleteMessage(f.ctx, held[1], nil))
				rival := f.elsewhere()
				_, err := rival.AcceptSessionForQueue(f.ctx, "q", "s", nil)
				f.fails(err, "locked by another receiver")
				rival.holds(rival.acceptNext(), "k1", "k2")
				f.ok(errors.Join(owner.RenewSessionLock(f.ctx, nil), owner.CompleteMessage(f.ctx, held[2], nil)))
				f.equal(f.stateOf(owner), "one done")
				f.holds(owner, numbered(beyondTheWindow)[3:]...)
			})
		})
	}
}

func TestADeadOwnersSessionIsFreedAndItsDeliveryCounted(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.ctx = t.Context()
		f.queue(servicebus.Settings{RequiresSession: true, MaxDeliveryCount: 3, LockDuration: 5 * time.Minute})
		keeper := f.accept("keeper")
		f.send("q", inSession("s", "poison", "next")...)
		for crashes := 0; ; crashes++ {
			victim := f.elsewhere()
			if m := victim.receiveOne(victim.acceptNext()); string(m.Body) == "next" {
				f.equal(crashes, 4) // The first crash is not counted.
				break
			}
			victim.crash()
			f.equal(crashes < 4, true)
			if f.offline { // There a client that says nothing is looked for only once a minute.
				time.Sleep(time.Minute)
			}
			f.ok(keeper.RenewSessionLock(f.ctx, nil))
		}
		f.dead("q", "poison", "MaxDeliveryCountExceeded")
	})
}

func TestAFrozenOwnerHandsOutNothingOnceAnotherMayOwnItsSession(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", inSession("s", "a", "b")...)
		keeper := f.elsewhere()
		keeper.accept("keeper")
		frozen, proxy := f.proxied()
		owner := frozen.accept("s")
		frozen.receiveOne(owner) // The next has come with it.
		proxy.Freeze()
		keeper.close()

		f.equal(bodiesOf(f.receive(f.acceptNext(), 2)), []string{"a", "b"})
		_, err := owner.ReceiveMessages(f.within(silence), 1, nil)
		f.equal(err != nil, true)
		proxy.Thaw()
		_, err = owner.ReceiveMessages(f.within(receiveDeadline), 1, nil)
		f.failsWith(err, servicebus.CodeLockLost)
	})
}

func TestManySessionsWithStateTakeFewQueues(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		ids := numbered(beyondTheWindow)
		var messages []*servicebus.Message
		for _, id := range ids {
			messages = append(messages, inSession(id, id)...)
		}
		f.send("q", messages...)
		first := f.elsewhere()
		f.ok(eachAtOnce(ids, func(id string) error {
			s, err := first.AcceptSessionForQueue(f.ctx, "q", id, nil)
			if err != nil {
				return err
			}
			return errors.Join(s.SetSessionState(f.ctx, []byte("of "+id), nil), s.Close(f.ctx))
		}))
		f.equal(bodiesOf(f.peek(f.receiver("q"), 5000, nil)), ids)
		f.equal(f.sessionCounts().Ready, len(ids))
		first.close()
		f.equal(without(f.objects(), " q", "relbus.settings", "mailbox"), []string{"queue relbus.lock.q", "queue relbus.session.q", "queue relbus.state.q"})

		for _, id := range ids[:50] {
			s := f.acceptNext()
			f.equal([]string{s.SessionID(), f.stateOf(s), f.take(s, 1)[0]}, []string{id, "of " + id, id})
			f.ok(s.Close(f.ctx))
		}
		f.receiveOne(f.acceptNext())
		counts := f.sessionCounts()
		f.equal([]int{counts.Ready, counts.Locked, counts.Consumers}, []int{len(ids) - 51, 1, 1})
		purged, err := core.BusOf(f.Client).Counter.PurgeReady(f.ctx, catalog.Entity{Definition: servicebus.Queue{Name: "q", Settings: withSessions}.Definition()})
		f.ok(err)
		f.equal([]int{purged, f.sessionCounts().Ready}, []int{len(ids) - 51, 0})
	})
}

func eachAtOnce(ids []string, do func(id string) error) error {
	errs := make(chan error, len(ids))
	for _, id := range ids {
		go func() { errs <- do(id) }()
	}
	var err error
	for range ids {
		err = errors.Join(err, <-errs)
	}
	return err
}

// The bodies are over a client's budget, so most are dropped from memory and fetched again: from the window, and from the parked queue.
func TestLargeMessagesInSessionsComeWholeAndInOrder(t *testing.T) {
	conformAlone(t, func(_ *testing.T, f *fixture) {
		const size, sessions = 1 << 20, 2
		const each = session.BodyMemory / size * 5 / 4 / sessions
		f.queue(withSessions)
		f.setPolicy(broker.Policy{Name: "few", Pattern: `^relbus\.`, Definition: routing.Table{"delivery-limit": int64(3)}})
		body := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, size) }
		for i := range sessions * each {
			f.send("q", &servicebus.Message{SessionID: new(strconv.Itoa(i % sessions)), Body: body(i)})
		}
		looker := f.receiver("q")
		for seen := 0; seen < sessions*each; {
			for _, m := range f.peek(looker, 40, nil) {
				f.equal(bytes.Equal(m.Body, body(seen)), true)
				seen++
			}
		}
		for id := range sessions {
			s := f.accept(strconv.Itoa(id))
			for i := range each {
				m := f.receiveOne(s)
				f.equal([]any{bytes.Equal(m.Body, body(i*sessions+id)), m.DeliveryCount}, []any{true, uint32(1)})
				f.ok(s.CompleteMessage(f.ctx, m, nil))
			}
		}
	})
}

// The broker sends a new keeper its whole window at once, while that still waits for answers about the backlog.
func TestANewKeeperShedsLargeBodiesAsTheyCome(t *testing.T) {
	runOn(t, []string{"classic"}, false, func(t *testing.T, f *fixture) {
		const large, bound = 300, 3 * session.BodyMemory
		f.queue(withSessions)
		body := make([]byte, 1<<20)
		for _, id := range numbered(large) {
			f.send("q", &servicebus.Message{SessionID: &id, Body: body})
		}
		far, proxy := f.proxied()
		proxy.Delay(20 * time.Millisecond)
		growth := heapGrowth(func() { f.equal(len(far.receiveOne(far.accept(numbered(large)[0])).Body), len(body)) })
		if t.Log(growth>>20, "MiB"); growth > bound {
			t.Errorf("the heap grew by %d MiB", growth>>20)
		}
	})
}

func TestAShedMessageWithNoSessionIsDeadLetteredWhole(t *testing.T) {
	conformAlone(t, func(_ *testing.T, f *fixture) {
		const size = 8 << 20
		f.queue(withSessions)
		for range session.BodyMemory / size {
			f.send("q", &servicebus.Message{SessionID: new("s"), Body: make([]byte, size)})
		}
		strays := []broker.Message{{Key: "q", Body: bytes.Repeat([]byte("a"), 1<<20)}, {Key: "q", Body: bytes.Repeat([]byte("b"), 1<<20)}}
		f.ok(errors.Join(f.rawConn().Publish(f.ctx, "", strays, true)...))
		f.accept("s")
		for i, m := range f.receive(f.deadReceiver("q"), len(strays)) {
			f.equal(bytes.Equal(m.Body, strays[i].Body), true)
		}
	})
}

// One state that is never set again would keep all later ones in a quorum queue's log.
func TestAnOldStateIsPublishedAgain(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		var oldWrites atomic.Int64
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn {
			return &watchedConn{conn, func(m broker.Message) {
				if string(m.Body) == "old" {
					oldWrites.Add(1)
				}
			}}
		})
		f.queue(withSessions)
		old, busy := f.accept("old"), f.accept("busy")
		f.ok(old.SetSessionState(f.ctx, []byte("old"), nil))
		for range 80 {
			f.ok(busy.SetSessionState(f.ctx, make([]byte, 1<<20), nil))
			time.Sleep(time.Millisecond)
		}
		f.equal(oldWrites.Load(), int64(3))
		f.close()
		next := f.elsewhere()
		f.equal(next.stateOf(next.accept("old")), "old")
	})
}

type watchedConn struct {
	broker.Conn
	see func(broker.Message)
}

func (c *watchedConn) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) []error {
	for _, m := range messages {
		c.see(m)
	}
	return c.Conn.Publish(ctx, exchange, messages, mandatory)
}

func TestASessionPassesEveryPropertyToAnotherClient(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		subscription := filtered("s", filter.SQL{Expression: "n > 0"})
		subscription.Settings = withSessions
		subscription.Rules = append(subscription.Rules, filter.Rule{Name: "copy", Filter: filter.SQL{Expression: "n > 0"}, Action: &filter.Action{Expression: "SET copy = TRUE"}})
		f.ensure(subscription)
		_, err := f.AcceptSessionForSubscription(f.ctx, "t", "s", "keeper", nil)
		f.ok(err)
		const id = "a b/é&%"
		properties := map[string]any{"n": int64(1), "small": int8(-3), "at": time.UnixMilli(1234).UTC(), "CC": "x"}
		f.send("t", &servicebus.Message{SessionID: new(id), Subject: new("about"), ApplicationProperties: properties})

		other := f.elsewhere()
		s, err := other.AcceptNextSessionForSubscription(f.ctx, "t", "s", nil)
		f.ok(err)
		copies := 0
		for _, m := range other.receive(s, 2) {
			if m.ApplicationProperties["copy"] == true {
				delete(m.ApplicationProperties, "copy")
				delete(m.ApplicationProperties, "RuleName")
				copies++
			}
			f.equal([]any{s.SessionID(), *m.Subject, m.ApplicationProperties}, []any{id, "about", properties})
			f.ok(s.CompleteMessage(f.ctx, m, nil))
		}
		f.equal(copies, 1)
		f.ok(s.SetSessionState(f.ctx, []byte{}, nil))
		state, err := s.GetSessionState(f.ctx, nil)
		f.equal([]bool{state != nil, len(state) == 0, err == nil}, []bool{true, true, true})
	})
}

func TestSessionsThatAlwaysFailHoldNoWorker(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const workers = 8
		f.queue(withSessions)
		for i := range workers {
			f.send("q", inSession(fmt.Sprint("bad ", i), numbered(beyondTheWindow/workers)...)...)
		}
		f.send("q", inSession("good", "a", "b")...)
		var good, bad procLog
		options := &procOptions{Concurrency: workers, RetryDelay: procDelay(time.Hour), SessionIdleTimeout: time.Hour}
		run := procOnSessions(f, options, func(ctx context.Context, m *procMessage) error {
			if strings.HasPrefix(*m.SessionID, "bad") {
				return errors.Join(bad.handle(ctx, m), errNotYet)
			}
			return good.handle(ctx, m)
		})
		f.equal(good.await(f, 2), []string{"a#1", "b#1"})
		bad.await(f, workers)
		run.stop()
		f.close()

		next := f.elsewhere() // The delays outlive the process.
		_, err := next.AcceptNextSessionForQueue(f.within(time.Second), "q", nil)
		f.failsWith(err, servicebus.CodeTimeout)
		f.equal(len(bad.all()), workers)
	})
}

func TestAnIdleSessionMakesWayForThoseThatWait(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		var log procLog
		procOnSessions(f, &procOptions{SessionIdleTimeout: time.Hour}, log.handle)
		for i, id := range numbered(5) {
			f.send("q", inSession(id, id)...)
			log.await(f, i+1)
		}
	})
}

func TestASessionBehindBusyOnesGetsATurn(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", slices.Concat(inSession("busy", numbered(5*beyondTheWindow)...), inSession("late", "z"))...)
		var busy atomic.Int64
		var late procLog
		procOnSessions(f, nil, func(ctx context.Context, m *procMessage) error {
			if *m.SessionID == "late" {
				return late.handle(ctx, m)
			}
			time.Sleep(100 * time.Millisecond)
			busy.Add(1)
			return nil
		})
		late.await(f, 1)
		f.equal(busy.Load() < 50, true)
	})
}

func TestAnIdleSessionProcessorLeavesTheBrokerAlone(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		var calls atomic.Int64
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return &statCounter{conn, &calls} })
		f.queue(withSessions)
		f.ctx = context.WithoutCancel(f.ctx)
		var log procLog
		run := procOnSessions(f, &procOptions{Concurrency: 8}, log.handle)
		time.Sleep(time.Minute)
		before := calls.Load()
		time.Sleep(24 * time.Hour)
		f.equal(calls.Load(), before)
		f.send("q", inSession("s", "a")...)
		log.await(f, 1)
		run.stop()
	})
}

type statCounter struct {
	broker.Conn
	calls *atomic.Int64
}

func (c *statCounter) StatQueue(ctx context.Context, name string) (broker.QueueStats, error) {
	c.calls.Add(1)
	return c.Conn.StatQueue(ctx, name)
}

func TestAnUnusedKeeperGivesItsMessagesBack(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", inSession("s", "a", "b")...)
		s := f.acceptNext()
		f.ok(errors.Join(s.SetSessionState(f.ctx, []byte("brief"), nil), s.SetSessionState(f.ctx, nil, nil), s.Close(f.ctx)))
		tool := f.rawConn()
		for ready := 0; ready != 2; time.Sleep(silence) {
			stats, err := tool.StatQueue(f.ctx, "q")
			f.ok(err)
			ready = stats.Ready
		}
		f.until("the mailbox is gone", func() bool { return !slices.Contains(f.objects(), "fanout relbus.mailbox.q") })
		f.equal(without(f.objects(), " q", "relbus.settings"), []string{"queue relbus.lock.q"})
		f.holds(f.acceptNext(), "a", "b")
	})
}
