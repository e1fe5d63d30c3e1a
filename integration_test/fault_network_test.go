package integration_test

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// faultPromptly tells a call that returns by itself from one that waits for a
// heartbeat to fail or for its retries to run out, even on a busy machine.
const faultPromptly = 8 * time.Second

// faultGo starts a call. The function that it returns waits for the result.
func faultGo(f *fixture, call func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error {
		f.t.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(receiveDeadline):
			f.t.Fatal("a call hangs")
			return nil
		}
	}
}

// faultReady counts the messages that wait in a RabbitMQ queue.
func faultReady(f *fixture, s brokerConn, queue string) int {
	f.t.Helper()
	stats, err := s.StatQueue(f.ctx, queue)
	f.ok(err)
	return stats.Ready
}

func faultNumbers(n int) []string {
	numbers := make([]string, n)
	for i := range numbers {
		numbers[i] = strconv.Itoa(i)
	}
	return numbers
}

func TestFaultSilentNetworkWhileReceiving(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "jobs"})
		proxy := testbroker.NewProxy(t, f.url+"&heartbeat=1")
		far := newFixture(t, proxy.URL())
		receiver := far.receiver("jobs")
		f.send("jobs", texts("before")...)
		far.equal(far.take(receiver, 1), []string{"before"})

		var got []*servicebus.ReceivedMessage
		received := faultGo(f, func() (err error) {
			got, err = receiver.ReceiveMessages(far.ctx, 1, nil)
			return err
		})
		proxy.Strand()
		f.send("jobs", texts("after")...)
		f.ok(received())
		f.equal(bodiesOf(got), []string{"after"})
	})
}

func TestFaultCutBeforeSettling(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "jobs"})
		f.send("jobs", texts("a", "b", "c")...)
		far, proxy := f.proxied()
		receiver := far.receiver("jobs")
		stale := far.receive(receiver, 3)
		proxy.Cut()
		f.failsWith(receiver.CompleteMessage(f.ctx, stale[0], nil), servicebus.CodeLockLost)

		// The new channel numbers its deliveries from 1 again, so a stale ack would hit these.
		far.receive(receiver, 3)
		for _, m := range stale {
			f.failsWith(receiver.CompleteMessage(f.ctx, m, nil), servicebus.CodeLockLost)
			f.failsWith(receiver.AbandonMessage(f.ctx, m, nil), servicebus.CodeLockLost)
			f.failsWith(receiver.DeadLetterMessage(f.ctx, m, nil), servicebus.CodeLockLost)
			f.failsWith(receiver.DeferMessage(f.ctx, m, nil), servicebus.CodeLockLost)
			f.failsWith(receiver.RenewMessageLock(f.ctx, m, nil), servicebus.CodeLockLost)
		}
		proxy.Cut()
		f.equal(slices.Sorted(slices.Values(f.take(f.receiver("jobs"), 3))), []string{"a", "b", "c"})
		f.holds(f.deadReceiver("jobs"))
	})
}

func TestFaultCutWithConfirmsPending(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "jobs"})
		far, proxy := f.proxied()
		direct, sender := newBrokerConn(t, f.url), far.sender("jobs")
		far.send("jobs", texts("0")...)
		proxy.HoldReplies()

		bodies := faultNumbers(40)
		var sends []func() error
		for _, m := range texts(bodies[1:]...) {
			sends = append(sends, faultGo(f, func() error { return sender.SendMessage(far.ctx, m, nil) }))
		}
		f.until("a send awaits its confirm", func() bool { return faultReady(f, direct, "jobs") > 1 })
		proxy.Cut()
		proxy.Thaw()
		for _, sent := range sends {
			f.ok(sent())
		}
		got := f.take(f.receiver("jobs"), faultReady(f, direct, "jobs"))
		f.equal(slices.Compact(slices.Sorted(slices.Values(got))), slices.Sorted(slices.Values(bodies)))
	})
}

func TestFaultCloseWhileReconnecting(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testbroker.Proxy){"refused": (*testbroker.Proxy).Refuse, "silent": (*testbroker.Proxy).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, testbroker.VHost(t))
			f.ensure(servicebus.Queue{Name: "jobs"})
			far, proxy := f.proxied()
			sender, receiver := far.sender("jobs"), far.receiver("jobs")
			far.send("jobs", texts("held")...)
			far.receiveOne(receiver)

			dials := proxy.Dials()
			fail(proxy)
			proxy.Cut()
			sent := faultGo(f, func() error { return sender.SendMessage(far.ctx, about("late"), nil) })
			received := faultGo(f, func() error {
				_, err := receiver.ReceiveMessages(far.ctx, 1, nil)
				return err
			})
			f.until("it dials again", func() bool { return proxy.Dials() > dials })
			f.ok(far.Close(f.within(faultPromptly)))
			f.failsWith(sent(), servicebus.CodeClosed)
			f.failsWith(received(), servicebus.CodeClosed)

			f.holds(f.receiver("jobs"), "held") // Meanwhile the proxy counts any dial that was under way.
			dials = proxy.Dials()
			proxy.Accept()
			proxy.Thaw()
			f.failsWith(sender.SendMessage(f.ctx, about("later"), nil), servicebus.CodeClosed)
			time.Sleep(1500 * time.Millisecond) // Longer than any pause between retries.
			f.equal(proxy.Dials(), dials)
		})
	}
}

func TestFaultEveryCallEndsWithItsContext(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	jobs := servicebus.Queue{Name: "jobs"}
	f.ensure(jobs, servicebus.Queue{Name: "chats", Settings: servicebus.Settings{RequiresSession: true}})
	f.send("jobs", texts("a", "b", "c", "d")...)
	proxy := testbroker.NewProxy(t, f.url+"&heartbeat=60")
	far := newFixture(t, proxy.URL())
	sender, receiver := far.sender("jobs"), far.receiver("jobs")
	held := far.receive(receiver, 4)
	session, err := far.AcceptSessionForQueue(f.ctx, "chats", "ann", nil)
	f.ok(err)
	letters, err := deadletter.New(far.Client, jobs, nil)
	f.ok(err)
	unconnected := newFixture(t, proxy.URL()).sender("jobs")
	proxy.Freeze()
	defer proxy.Cut()
	time.Sleep(protocol.Lease) // For so long the keeper of sessions grants locks without asking the broker.

	only := func(_ any, err error) error { return err }
	changes := &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"tried": true}}
	type ctx = context.Context
	var calls sync.WaitGroup
	for name, call := range map[string]func(ctx) error{
		"first send": func(c ctx) error { return unconnected.SendMessage(c, about("x"), nil) },
		"send":       func(c ctx) error { return sender.SendMessage(c, about("x"), nil) },
		"schedule": func(c ctx) error {
			return only(sender.ScheduleMessages(c, texts("x"), time.Now().Add(time.Hour), nil))
		},
		"cancel":           func(c ctx) error { return sender.CancelScheduledMessages(c, []int64{1}, nil) },
		"receive":          func(c ctx) error { return only(receiver.ReceiveMessages(c, 1, nil)) },
		"receive deferred": func(c ctx) error { return only(receiver.ReceiveDeferredMessages(c, []int64{1}, nil)) },
		"peek":             func(c ctx) error { return only(receiver.PeekMessages(c, len(held)+1, nil)) },
		"complete":         func(c ctx) error { return receiver.CompleteMessage(c, held[0], nil) },
		"abandon":          func(c ctx) error { return receiver.AbandonMessage(c, held[1], changes) },
		"dead-letter":      func(c ctx) error { return receiver.DeadLetterMessage(c, held[2], nil) },
		"defer":            func(c ctx) error { return receiver.DeferMessage(c, held[3], nil) },
		"accept":           func(c ctx) error { return only(far.AcceptSessionForQueue(c, "chats", "bob", nil)) },
		"accept next":      func(c ctx) error { return only(far.AcceptNextSessionForQueue(c, "chats", nil)) },
		"list sessions":    func(c ctx) error { return only(far.NewListSessionsForQueuePager("chats", nil).NextPage(c)) },
		"session receive":  func(c ctx) error { return only(session.ReceiveMessages(c, 1, nil)) },
		"get state":        func(c ctx) error { return only(session.GetSessionState(c, nil)) },
		"set state":        func(c ctx) error { return session.SetSessionState(c, []byte("x"), nil) },
		"ensure":           func(c ctx) error { return far.Ensure(c, servicebus.Topology{servicebus.Queue{Name: "new"}}, nil) },
		"delete":           func(c ctx) error { return far.Delete(c, jobs) },
		"redrive":          func(c ctx) error { return only(letters.Redrive(c, nil, nil)) },
		"purge":            func(c ctx) error { return only(letters.Purge(c, nil)) },
	} {
		calls.Go(func() {
			start := time.Now()
			if err := call(f.within(silence)); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > faultPromptly {
				t.Errorf("%s: got %v after %v, want the context's error", name, err, time.Since(start))
			}
		})
	}
	f.ok(faultGo(f, func() error { calls.Wait(); return nil })())

	start := time.Now()
	f.ok(session.Close(f.within(silence)))
	f.ok(receiver.Close(f.within(silence)))
	if err := far.Close(f.within(silence)); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > faultPromptly {
		t.Errorf("Close: got %v after %v, want the context's error", err, time.Since(start))
	}
}

// A call that gives up between any two round trips must leave no lock taken and no message hidden.
func TestFaultAbandonedCallsLeaveNothingBehind(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "jobs"})
		f.send("jobs", texts("a", "b", "c")...)
		far, proxy := f.proxied()
		impatient := far.receiver("jobs")
		proxy.Delay(4 * time.Millisecond)
		for patience := time.Millisecond; patience < 150*time.Millisecond; patience += 5 * time.Millisecond {
			_, _ = impatient.PeekMessages(f.within(patience), 3, nil)
		}
		proxy.Delay(0)
		receiver := f.receiver("jobs")
		peeked, err := receiver.PeekMessages(f.within(receiveDeadline), 3, nil)
		f.ok(err)
		f.equal(bodiesOf(peeked), []string{"a", "b", "c"})
		f.holds(receiver, "a", "b", "c")
	})
}

// faultURL returns a connection string with changes.
func faultURL(t *testing.T, connectionString string, change func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(connectionString)
	must(t, err)
	change(u)
	return u.String()
}

func TestFaultBadAddressIsExplained(t *testing.T) {
	t.Parallel()
	const password = "hunter2-secret"
	good := testbroker.VHost(t)
	hangsUp := testbroker.NewProxy(t, good)
	hangsUp.Refuse()
	withPassword := func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), password) }
	for _, c := range []struct {
		change func(*url.URL)
		code   servicebus.Code
		text   string
	}{
		{withPassword, servicebus.CodeUnauthorizedAccess, "check the user and password"},
		{func(u *url.URL) { u.Path, u.RawPath = u.Path+"-absent", "" }, servicebus.CodeUnauthorizedAccess, "does not exist"},
		{func(u *url.URL) { withPassword(u); u.Host = hangsUp.Addr() }, servicebus.CodeConnectionLost, hangsUp.Addr()},
		{
			func(u *url.URL) { withPassword(u); u.Host = "127.0.0.1:" + strconv.Itoa(testbroker.FreePort(t)) },
			servicebus.CodeConnectionLost, "refused",
		},
	} {
		f := newFixture(t, faultURL(t, good, c.change))
		ctx := f.within(faultPromptly)
		_, receiveErr := f.receiver("jobs").ReceiveMessages(ctx, 1, nil)
		sendErr := f.sender("jobs").SendMessage(ctx, about("x"), nil)
		for _, err := range []error{receiveErr, sendErr, f.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: "jobs"}}, nil)} {
			f.failsWith(err, c.code, c.text)
			if ctx.Err() != nil || strings.Contains(err.Error(), password) {
				t.Errorf("the error is late, or has the password: %v", err)
			}
		}
	}
}
