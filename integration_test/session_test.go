package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/servicebus"
)

var withSessions = servicebus.Settings{RequiresSession: true}

func inSession(id string, bodies ...string) []*servicebus.Message {
	messages := texts(bodies...)
	for _, m := range messages {
		m.SessionID = &id
	}
	return messages
}

func (f *fixture) accept(id string) *servicebus.SessionReceiver {
	f.t.Helper()
	session, err := f.AcceptSessionForQueue(f.ctx, "q", id, nil)
	f.ok(err)
	return session
}

func (f *fixture) acceptNext() *servicebus.SessionReceiver {
	f.t.Helper()
	session, err := f.AcceptNextSessionForQueue(f.within(receiveDeadline), "q", nil)
	f.ok(err)
	return session
}

func TestSessionHasOneOwner(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(withSessions)
		f.fails(f.sender("q").SendMessage(f.ctx, about("x"), nil), "set SessionID")
		_, err := r.ReceiveMessages(f.ctx, 1, nil)
		f.fails(err, "requires sessions")

		owner, other := f.accept(""), f.elsewhere()
		f.send("q", slices.Concat(inSession("", "1"), inSession("b", "x"), inSession("", "2"))...)
		for _, client := range []*fixture{f, other} {
			_, err = client.AcceptSessionForQueue(f.ctx, "q", "", nil)
			f.fails(err, "locked by another receiver")
		}
		next := other.acceptNext()
		f.equal(next.SessionID(), "b")
		_, err = other.AcceptNextSessionForQueue(f.within(time.Second), "q", nil)
		f.failsWith(err, servicebus.CodeTimeout)

		peeked, err := owner.PeekMessages(f.ctx, 5, nil)
		f.ok(err)
		f.equal(bodiesOf(peeked), []string{"1", "2"})
		f.holds(owner, "1", "2")
		other.holds(next, "x")
		f.ok(errors.Join(owner.Close(f.ctx), owner.Close(f.ctx), next.Close(f.ctx)))
		_, err = owner.ReceiveMessages(f.ctx, 1, nil)
		f.failsWith(err, servicebus.CodeClosed)
		f.equal(without(f.objects(), " q", "relbus.settings"), []string{"fanout relbus.mailbox.q", "queue relbus.lock.q"})

		_, err = f.AcceptNextSessionForQueue(f.ctx, "nowhere", nil)
		f.failsWith(err, servicebus.CodeNotFound)
	})
}

func TestSessionPassesOnInOrderWithItsState(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", inSession("s", numbered(10)...)...)
		first := f.acceptNext()
		state, err := first.GetSessionState(f.ctx, nil)
		f.equal([]any{state == nil, err == nil}, []any{true, true})
		f.ok(errors.Join(first.SetSessionState(f.ctx, []byte("old"), nil), first.SetSessionState(f.ctx, []byte("new"), nil)))
		got := f.receive(first, 4)
		f.ok(errors.Join(
			first.DeferMessage(f.ctx, got[0], nil),
			first.AbandonMessage(f.ctx, got[2], &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"p": true}}),
			first.Close(f.ctx)))
		f.failsWith(first.CompleteMessage(f.ctx, got[1], nil), servicebus.CodeLockLost)

		other := f.elsewhere()
		_, err = other.accept("another").ReceiveDeferredMessages(f.ctx, []int64{*got[0].SequenceNumber}, nil)
		f.failsWith(err, servicebus.CodeNotFound)
		second := other.acceptNext()
		rest := other.receive(second, 9)
		f.equal(bodiesOf(rest), numbered(10)[1:])
		f.equal([]any{rest[0].DeliveryCount, rest[1].DeliveryCount, rest[1].ApplicationProperties["p"]}, []any{uint32(1), uint32(2), true})
		deferred, err := second.ReceiveDeferredMessages(f.ctx, []int64{*got[0].SequenceNumber}, nil)
		f.ok(err)
		f.equal(bodiesOf(deferred), numbered(1))

		for _, want := range []string{"new", ""} {
			state, err = second.GetSessionState(f.ctx, nil)
			f.ok(errors.Join(err, second.SetSessionState(f.ctx, nil, nil)))
			f.equal(string(state), want)
		}
	})
}

func TestSessionLockExpiresUnlessRenewed(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true, LockDuration: 3 * time.Second})
		f.send("q", inSession("s", "a", "b")...)
		first := f.acceptNext()
		m, end := f.receiveOne(first), first.LockedUntil()
		for time.Now().Before(end) {
			time.Sleep(silence)
			f.ok(first.RenewSessionLock(f.ctx, nil))
		}

		other := f.elsewhere()
		second := other.acceptNext()
		if time.Now().Before(first.LockedUntil()) {
			t.Fatal("the session was taken over while it was locked")
		}
		got := other.receive(second, 2)
		f.equal([]any{bodiesOf(got), got[0].DeliveryCount, got[1].DeliveryCount}, []any{[]string{"a", "b"}, uint32(2), uint32(1)})
		for _, err := range []error{first.CompleteMessage(f.ctx, m, nil), first.RenewSessionLock(f.ctx, nil), first.SetSessionState(f.ctx, nil, nil)} {
			f.failsWith(err, servicebus.CodeLockLost)
		}
	})
}

// Only the offline clock can show that no lock lasts a moment too long.
func TestEachOfAClientsSessionLocksEndsAtItsOwnTime(t *testing.T) {
	runOn(t, offlineBackends, true, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true, LockDuration: 10 * time.Second})
		var held []*servicebus.SessionReceiver
		for _, id := range []string{"renewed", "first", "second"} {
			f.send("q", inSession(id, "a")...)
			held = append(held, f.accept(id))
			time.Sleep(time.Second)
		}
		f.ok(held[0].RenewSessionLock(f.ctx, nil))

		for _, expired := range []*servicebus.SessionReceiver{held[1], held[2], held[0]} {
			next := f.acceptNext()
			f.equal([]any{next.SessionID(), time.Since(expired.LockedUntil())}, []any{expired.SessionID(), time.Duration(0)})
		}
	})
}

func TestSessionsOfASubscription(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		subscription := filtered("s", filter.SQL{Expression: "n > 1"})
		subscription.Settings = withSessions
		f.ensure(subscription)
		excluded, selected := withN(1), withN(3)
		excluded.SessionID, selected.SessionID = new("excluded"), new("selected")
		f.send("t", excluded, withN(2), selected)
		session, err := f.AcceptNextSessionForSubscription(f.ctx, "t", "s", &servicebus.SessionReceiverOptions{ReceiveMode: servicebus.ReceiveModeReceiveAndDelete})
		f.ok(err)
		f.equal([]string{session.SessionID(), string(f.receiveOne(session).Body)}, []string{"selected", "3"})
		f.dead("t/s", "2", "SessionIdIsNull")

		f.ok(errors.Join(session.SetSessionState(f.ctx, []byte{}, nil), session.Close(f.ctx), f.Delete(f.ctx, subscription)))
		f.equal(f.objects(), []string{"fanout t", "queue relbus.settings"})
	})
}

func TestSessionsAreListed(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		var between time.Time
		for _, id := range []string{"early state", "late state"} {
			time.Sleep(time.Millisecond)
			between = time.Now()
			time.Sleep(time.Millisecond)
			session := f.accept(id)
			f.ok(errors.Join(session.SetSessionState(f.ctx, []byte("s"), nil), session.Close(f.ctx)))
		}
		f.ok(f.accept("empty").Close(f.ctx))
		f.send("q", inSession("busy", "a")...)
		for after, want := range map[*time.Time][]string{nil: {"busy", "early state", "late state"}, &between: {"late state"}} {
			pager := f.NewListSessionsForQueuePager("q", &servicebus.ListSessionsOptions{SessionStateUpdatedAfter: after})
			page, err := pager.NextPage(f.ctx)
			f.ok(err)
			f.equal([]any{page.Sessions, pager.More()}, []any{want, false})
		}
	})
}

// The one test of scale runs alone, since it would starve those that watch the clock.
// It has no deadline, as it takes many minutes on a busy machine: it fails when nothing moves.
func TestAThousandSessions(t *testing.T) {
	const sessions, workers, stall = 1000, 8, 3 * time.Minute
	conformAlone(t, func(t *testing.T, f *fixture) {
		ctx, stop := context.WithCancelCause(t.Context())
		defer stop(nil)
		watchdog := time.AfterFunc(stall, func() { stop(fmt.Errorf("no message has been received for %v", stall)) })
		defer watchdog.Stop()

		// On a busy machine a worker can hold a session for longer than the default lock.
		f.queue(servicebus.Settings{RequiresSession: true, LockDuration: 5 * time.Minute})
		var messages []*servicebus.Message
		for i := range 3 * sessions {
			messages = append(messages, inSession(fmt.Sprint(i%sessions), fmt.Sprint(i/sessions))...)
		}
		f.send("q", messages...)

		var (
			group errgroup.Group
			mu    sync.Mutex
			got   = map[string]string{}
			count int
		)
		// An accept waits as long as it must, and ends when every message has been received.
		accepting, stopAccepting := context.WithCancel(ctx)
		defer stopAccepting()
		record := func(m *servicebus.ReceivedMessage) {
			mu.Lock()
			defer mu.Unlock()
			got[*m.SessionID] += string(m.Body)
			watchdog.Reset(stall)
			if count++; count == len(messages) {
				stopAccepting()
			}
		}
		clients := []*fixture{f, f.elsewhere()}
		for i := range workers {
			group.Go(func() error {
				for accepting.Err() == nil {
					session, err := clients[i%2].AcceptNextSessionForQueue(accepting, "q", nil)
					if err != nil {
						if accepting.Err() == nil {
							t.Log("accepting again after:", err)
							time.Sleep(silence)
						}
						continue // Whether all were served is checked below.
					}
					batch, err := session.ReceiveMessages(ctx, 3, nil)
					for _, m := range batch {
						record(m)
						err = errors.Join(err, session.CompleteMessage(ctx, m, nil))
					}
					if err = errors.Join(err, session.Close(ctx)); err != nil {
						return err
					}
				}
				return nil
			})
		}
		err := group.Wait()
		if stalled := context.Cause(ctx); stalled != nil {
			t.Fatalf("stalled at %d of %d messages: %v", count, len(messages), errors.Join(stalled, err))
		}
		f.ok(err)
		for i := range sessions {
			f.equal([]any{i, got[fmt.Sprint(i)]}, []any{i, "012"})
		}
	})
}

func TestEachAcceptGivesUpAfterItsOwnMinute(t *testing.T) {
	runOn(t, offlineBackends, true, func(t *testing.T, f *fixture) {
		f.queue(withSessions)
		f.ok(eachAtOnce([]string{"0s", "20s", "70s"}, func(late string) error {
			pause, _ := time.ParseDuration(late)
			time.Sleep(pause)
			began := time.Now()
			_, err := f.AcceptNextSessionForQueue(t.Context(), "q", nil)
			if took := time.Since(began); took != time.Minute || !strings.Contains(fmt.Sprint(err), "no free session") {
				return fmt.Errorf("the accept at %s ended after %v: %w", late, took, err)
			}
			return nil
		}))
	})
}
