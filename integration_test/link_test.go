package integration_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// These tests use the core as a server does that has links from many clients.

func (f *fixture) link(queue string) *receive.Receiver {
	f.t.Helper()
	r, err := core.BusOf(f.Client).Receivers.NewReceiver(mapping.QueueRef(queue), receive.Options{Isolated: true})
	f.ok(err)
	return r
}

func (f *fixture) tokenFrom(link *receive.Receiver) receive.Token {
	f.t.Helper()
	received, err := link.Receive(f.within(receiveDeadline), 1, 0)
	f.ok(err)
	return received[0].Token
}

// spend receives and completes until it has n messages, or with n below 0 until a drain ends, and says how many it got.
func (f *fixture) spend(link *receive.Receiver, credit *receive.Credit, n int) (got int) {
	f.t.Helper()
	for got != n {
		received, drained, err := credit.Next(f.within(receiveDeadline))
		f.ok(err)
		if drained {
			break
		}
		tokens := make([]receive.Token, len(received))
		for i, m := range received {
			tokens[i] = m.Token
		}
		f.ok(errors.Join(link.Ack(f.ctx, tokens).Wait(f.ctx)...))
		got += len(received)
	}
	return got
}

func TestCreditIsGrantedAndDrained(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, numbered(7003)...)
		link := f.link("q")
		credit := receive.NewCredit(link)
		givesNothing := func() {
			f.t.Helper()
			received, _, err := credit.Next(f.within(silence))
			f.equal([]any{len(received), errors.Is(err, context.DeadlineExceeded)}, []any{0, true})
		}
		givesNothing()
		time.AfterFunc(silence, func() { credit.Grant(7000) })
		f.equal(f.spend(link, credit, 7000), 7000)
		givesNothing()

		credit.Grant(10)
		credit.Drain()
		f.equal(f.spend(link, credit, -1), 3)
		f.send("q", texts("after the drain")...)
		givesNothing()

		credit.Grant(2)
		f.equal(f.spend(link, credit, 1), 1)
		time.AfterFunc(silence, credit.Drain)
		f.equal(f.spend(link, credit, -1), 0)

		time.AfterFunc(silence, func() { _ = link.Close(f.ctx) })
		_, _, err := credit.Next(f.ctx)
		f.failsWith(err, servicebus.CodeClosed)
	})
}

func TestALinksTokensHoldForItsEntityOnly(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		f.ensure(servicebus.Queue{Name: "other"})
		deadLetters, err := core.BusOf(f.Client).Receivers.NewReceiver(mapping.QueueRef("q"), receive.Options{Isolated: true, DeadLetters: true})
		f.ok(err)
		token := f.tokenFrom(f.link("q"))
		for _, stranger := range []*receive.Receiver{f.link("other"), deadLetters} {
			_, err := stranger.Renew(f.ctx, token)
			for _, err := range []error{err, stranger.Complete(f.ctx, token), stranger.Abandon(f.ctx, token, nil)} {
				f.failsWith(err, servicebus.CodeLockLost)
			}
		}
		f.ok(f.link("q").Complete(f.ctx, token))
	})
}

// readerSpy shows a test each channel that is opened for reading.
type readerSpy struct {
	broker.Conn
	opened chan<- broker.Reader
}

func (s readerSpy) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	reader, err := s.Conn.OpenReader(ctx, queue, wake)
	select {
	case s.opened <- reader:
	default:
	}
	return reader, err
}

func TestOneLinksFailureLeavesTheOthersAlone(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		first := make(chan broker.Reader, 1)
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return readerSpy{conn, first} })
		f.queue(servicebus.Settings{}, "a", "b")
		failing, sound := f.link("q"), f.link("q")
		lost, kept := f.tokenFrom(failing), f.tokenFrom(sound)
		(<-first).Close(f.ctx)
		f.failsWith(failing.Complete(f.ctx, lost), servicebus.CodeLockLost)
		f.ok(sound.Complete(f.ctx, kept))
		f.holds(f.receiver("q"), "a")
	})
}

func TestErrorsHaveTheProtocolsConditions(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		f.ensure(
			servicebus.Queue{Name: "off", Settings: servicebus.Settings{Status: mapping.SendDisabled}},
			servicebus.Queue{Name: "small", Settings: servicebus.Settings{MaxMessageSize: 1024}},
			servicebus.Queue{Name: "sessions", Settings: servicebus.Settings{RequiresSession: true, LockDuration: 5 * time.Second}})
		send := func(queue string, m *servicebus.Message) error { return f.sender(queue).SendMessage(f.ctx, m, nil) }
		has := func(want buserr.Condition, err error) {
			t.Helper()
			if err == nil || buserr.ConditionOf(err) != want {
				t.Errorf("got error %v, want condition %s", err, want)
			}
		}
		has(buserr.EntityNotFound, send("missing", about("x")))
		has(buserr.EntityDisabled, send("off", about("x")))
		has(buserr.MessageSizeExceeded, send("small", &servicebus.Message{Body: make([]byte, 2048)}))
		has(buserr.NotAllowed, send("sessions", about("x")))
		has(buserr.ArgumentOutOfRange, send("q", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().AddDate(2, 0, 0))}))
		has(buserr.EntityAlreadyExists, core.BusOf(f.Client).Entities.Create(f.ctx, servicebus.Queue{Name: "q"}.Definition()))
		has(buserr.ArgumentError, f.Ensure(f.ctx, servicebus.Topology{servicebus.Queue{Name: ""}}, nil))

		m := f.receiveOne(r)
		f.ok(r.CompleteMessage(f.ctx, m, nil))
		has(buserr.MessageLockLost, r.DeferMessage(f.ctx, m, nil))
		_, err := r.ReceiveDeferredMessages(f.ctx, []int64{1}, nil)
		has(buserr.MessageNotFound, err)

		session, err := f.AcceptSessionForQueue(f.ctx, "sessions", "s", nil)
		f.ok(err)
		_, err = f.AcceptSessionForQueue(f.ctx, "sessions", "s", nil)
		has(buserr.SessionCannotBeLocked, err)
		_, err = f.AcceptNextSessionForQueue(f.within(5*time.Second), "sessions", nil)
		has(buserr.Timeout, err)
		has(buserr.SessionLockLost, session.RenewSessionLock(f.ctx, nil))

		sender := f.sender("q")
		f.ok(f.Close(f.ctx))
		has(buserr.OperationCancelled, sender.SendMessage(f.ctx, about("x"), nil))
	})
}

// In a bubble, time passes only while every goroutine waits. So if none passes, nobody has waited for a poll.
func TestASendWakesWhoeverWaitsForASession(t *testing.T) {
	t.Parallel()
	runOn(t, offlineBackends, true, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		var session *servicebus.SessionReceiver
		accepted := faultGo(f, func() (err error) {
			session, err = f.AcceptNextSessionForQueue(f.ctx, "q", nil)
			return err
		})
		time.Sleep(10 * time.Second)
		start := time.Now()
		f.send("q", inSession("s", "first")...)
		f.ok(accepted())
		f.equal([]any{f.take(session, 1), time.Since(start)}, []any{[]string{"first"}, time.Duration(0)})

		time.Sleep(10 * time.Second)
		start = time.Now()
		f.send("q", inSession("s", "second")...)
		f.equal([]any{f.take(session, 1), time.Since(start)}, []any{[]string{"second"}, time.Duration(0)})
	})
}
