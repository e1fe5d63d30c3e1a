package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/servicebus"
)

type question struct{ Caller, N int }

func echo[T any](_ context.Context, value T, _ *procMessage) (T, error) { return value, nil }

// replyQueues lists the reply queues of all clients.
func (f *fixture) replyQueues() (queues []string) {
	for _, line := range f.objects() {
		if strings.HasPrefix(line, "queue relbus.replies-") {
			queues = append(queues, strings.TrimPrefix(line, "queue "))
		}
	}
	return queues
}

func TestSendJSONMatchesTheJSONHandler(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.FilteredSubscription{Topic: "t", Name: "s", Value: "urgent"})
		sender, envelope := f.sender("t"), &servicebus.Message{Subject: new("urgent")}
		f.ok(servicebus.SendJSON(f.ctx, sender, question{N: 1}, nil))
		f.ok(servicebus.SendJSON(f.ctx, sender, question{N: 2}, envelope))
		f.equal(envelope, &servicebus.Message{Subject: new("urgent")})
		f.fails(servicebus.SendJSON(f.ctx, sender, math.NaN(), envelope), "a float64 cannot be sent as JSON")
		f.fails(servicebus.SendJSON(f.ctx, sender, 1, texts("body")[0]), "has a Body")
		envelope.ContentType = new("application/vnd.question+json")
		m, err := servicebus.NewJSONMessage(question{N: 3}, envelope)
		f.ok(err)
		f.send("t", m)

		var log procLog
		procOn(f, "t/s", nil, servicebus.JSON(func(_ context.Context, q question, m *procMessage) error {
			log.add("%d %s", q.N, *m.ContentType)
			return nil
		}))
		f.equal(log.await(f, 2), []string{"2 application/json", "3 application/vnd.question+json"})
	})
}

func TestEachRequestGetsItsOwnReply(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const clients, calls = 4, 250
		r := f.queue(servicebus.Settings{})
		before := f.objects()
		for _, server := range []*fixture{f, f.elsewhere()} {
			procOn(server, "q", &procOptions{Concurrency: 32}, servicebus.Respond(server.Client, func(_ context.Context, q question, _ *procMessage) (question, error) {
				time.Sleep(time.Duration(q.N%5) * time.Millisecond) // Replies overtake each other.
				return q, nil
			}))
		}
		var group errgroup.Group
		var callers []*fixture
		for c := range clients {
			caller := f.elsewhere()
			callers = append(callers, caller)
			sender := caller.sender("q")
			for n := range calls {
				group.Go(func() error {
					// One MessageID for all must not mix them up.
					got, err := servicebus.Request[question](f.ctx, sender, question{c, n}, &servicebus.RequestOptions{Envelope: &servicebus.Message{MessageID: new("same")}})
					if err == nil && got != (question{c, n}) {
						err = fmt.Errorf("call %d of client %d got the reply to %+v", n, c, got)
					}
					return err
				})
			}
		}
		f.ok(group.Wait())
		f.equal(len(f.replyQueues()), clients)
		for _, caller := range callers {
			f.ok(caller.Close(f.ctx))
		}
		f.equal(without(f.objects(), "relbus.attempts"), before)
		f.holds(r)
	})
}

func TestARequestHearsOfItsHandlersFailure(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		run := procOn(f, "q", &procOptions{RetryDelay: procDelay(0)}, servicebus.Respond(f.Client, func(_ context.Context, ask string, m *procMessage) (any, error) {
			switch {
			case ask == "error":
				return nil, errors.New("no such <customer>")
			case ask == "dead":
				return nil, servicebus.DeadLetter("Fraud", errors.New("stolen card"))
			case ask == "unencodable":
				return math.NaN(), nil
			case ask == "huge":
				return strings.Repeat("x", 17<<20), nil
			case ask == "retry" && m.DeliveryCount == 1:
				return nil, servicebus.RetryAfter(0, nil)
			case ask == "panic" && m.DeliveryCount == 1:
				panic("once")
			case ask == "text":
				return "no number", nil
			}
			return m.DeliveryCount, nil
		}))
		sender := f.elsewhere().sender("q")
		for ask, want := range map[any]string{
			"error": "no such <customer>", "dead": "Fraud: stolen card", "unencodable": "cannot be sent as JSON", "huge": "was not sent", 7: "InvalidJSON",
		} {
			_, err := servicebus.Request[int](f.ctx, sender, ask, nil)
			failure, ok := errors.AsType[*servicebus.ReplyError](err)
			if !ok || !strings.Contains(failure.Description, want) {
				f.t.Errorf("%v: got error %v, want a ReplyError with %q", ask, err, want)
			}
		}
		for _, ask := range []string{"retry", "panic"} {
			deliveries, err := servicebus.Request[int](f.ctx, sender, ask, nil)
			f.ok(err)
			f.equal(deliveries, 2)
		}
		_, err := servicebus.Request[int](f.ctx, sender, "text", nil)
		f.fails(err, `the reply from queue or topic "q" is no int`)
		run.stop()

		dead := f.deadReceiver("q")
		f.equal(slices.Sorted(slices.Values(f.take(dead, 2))), []string{`"dead"`, "7"})
		f.holds(dead)
		f.holds(r)
	})
}

func TestALateReplyReachesNoOtherCall(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		gate, open := context.WithCancel(f.ctx)
		defer open()
		var log procLog
		procOn(f, "q", nil, servicebus.Respond(f.Client, func(_ context.Context, n int, _ *procMessage) (int, error) {
			log.add("%d", n)
			<-gate.Done()
			return n, nil
		}))
		sender := f.sender("q")
		first, giveUp := context.WithCancel(f.ctx)
		defer giveUp()
		var group errgroup.Group
		group.Go(func() error { return adminErr(servicebus.Request[int](first, sender, 1, nil)) })
		log.await(f, 1)
		giveUp()
		f.equal(errors.Is(group.Wait(), context.Canceled), true)

		time.AfterFunc(silence, open)
		got, err := servicebus.Request[int](f.ctx, sender, 2, nil)
		f.ok(err)
		f.equal(got, 2)
	})
}

func TestARequestTimesOutAndExpires(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		sender := f.sender("q")
		run := procOn(f, "q", nil, servicebus.Respond(f.Client, echo[int]))
		f.adminOK(servicebus.Request[int](f.ctx, sender, 0, nil))
		run.stop()

		_, err := servicebus.Request[int](f.ctx, sender, 1, &servicebus.RequestOptions{Timeout: time.Second})
		f.failsWith(err, servicebus.CodeTimeout, `"q" gave no reply in time`)
		f.equal(errors.Is(err, context.DeadlineExceeded), true)
		time.Sleep(silence)
		f.holds(r)
		f.dead("q", "1", "TTLExpiredException")
	})
}

func TestRequestRefusesBadInputAndEndsWithItsClient(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		caller := f.elsewhere()
		ask := func(to string, options *servicebus.RequestOptions) error {
			return adminErr(servicebus.Request[int](f.ctx, caller.sender(to), 1, options))
		}
		f.fails(ask("q", &servicebus.RequestOptions{Timeout: -1}), "is negative")
		f.fails(ask("q", &servicebus.RequestOptions{Envelope: &servicebus.Message{ReplyTo: new("x")}}), "sets itself")
		f.failsWith(ask("missing", nil), servicebus.CodeNotFound)

		var group errgroup.Group
		group.Go(func() error { return ask("q", nil) })
		f.awaitReady("q", 1)
		f.ok(caller.Close(f.ctx))
		f.failsWith(group.Wait(), servicebus.CodeClosed)
		f.equal(f.replyQueues(), []string{})

		// The request of a caller that has gone is handled and completed.
		var log procLog
		run := procOn(f, "q", &procOptions{OnError: log.onError}, servicebus.Respond(f.Client, func(ctx context.Context, _ int, m *procMessage) (int, error) {
			return 0, log.handle(ctx, m)
		}))
		log.await(f, 1)
		run.stop()
		f.equal(log.all(), []string{"1#1"})
		f.holds(r)
	})
}

func TestRespondAnswersToAnEntity(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		f.ensure(servicebus.Queue{Name: "answers"})
		procOn(f, "q", nil, servicebus.Respond(f.Client, echo[int]))
		f.send("q", &servicebus.Message{Body: []byte("1"), MessageID: new("id"), ReplyTo: new("answers"), ReplyToSessionID: new("s")})
		m := f.receiveOne(f.receiver("answers"))
		f.equal([]string{string(m.Body), *m.CorrelationID, *m.SessionID, *m.ContentType}, []string{"1", "id", "s", "application/json"})

		for _, address := range []*string{nil, new("missing"), new("relbus.settings")} {
			f.send("q", &servicebus.Message{Body: []byte("2"), ReplyTo: address})
		}
		for _, m := range f.receive(f.deadReceiver("q"), 3) {
			f.equal(*m.DeadLetterReason, "InvalidReplyTo")
		}
	})
}

func TestRequestsToASessionProcessor(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		procOnSessions(f, nil, servicebus.Respond(f.Client, func(ctx context.Context, add string, _ *procMessage) (string, error) {
			state, err := servicebus.SessionState(ctx)
			state = append(state, add...)
			return string(state), errors.Join(err, servicebus.SetSessionState(ctx, state))
		}))
		for _, want := range []string{"a", "ab"} {
			got, err := servicebus.Request[string](f.ctx, f.sender("q"), want[len(want)-1:], &servicebus.RequestOptions{Envelope: &servicebus.Message{SessionID: new("s")}})
			f.ok(err)
			f.equal(got, want)
		}
	})
}

func TestARequestOutlastsItsConnectionAndItsQueue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		caller, cut := f, func() { f.offlineBroker().DropConnections() }
		if !f.offline {
			proxied, proxy := f.proxied()
			caller, cut = proxied, proxy.Cut
		}
		var hasCut atomic.Bool
		procOn(f, "q", nil, servicebus.Respond(f.Client, func(_ context.Context, n int, _ *procMessage) (int, error) {
			if hasCut.CompareAndSwap(false, true) {
				cut()
			}
			return n, nil
		}))
		sender := caller.sender("q")
		got, err := servicebus.Request[int](f.ctx, sender, 1, nil)
		f.ok(err)
		f.equal(got, 1)
		queues := f.replyQueues()
		f.equal(len(queues), 1)

		f.ok(f.rawConn().DeleteQueue(f.ctx, queues[0]))
		time.Sleep(silence)
		got, err = servicebus.Request[int](f.ctx, sender, 2, nil)
		f.ok(err)
		f.equal(got, 2)
	})
}

func TestADeadCallersReplyQueueExpires(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		run := procOn(f, "q", nil, servicebus.Respond(f.Client, echo[int]))
		f.adminOK(servicebus.Request[int](f.ctx, f.elsewhere().sender("q"), 1, nil))
		run.stop()
		queue := f.replyQueues()[0]
		f.offlineBroker().DropConnections()
		time.Sleep(3*time.Minute + time.Second)
		_, err := f.rawConn().StatQueue(f.ctx, queue)
		f.equal(broker.Is(err, broker.CodeNotFound), true)
	})
}

func TestRequestsNeedFewPermissions(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		server := f.restricted("^$", `^amq\.default$`, "^q$")
		procOn(server, "q", nil, servicebus.Respond(server.Client, echo[int]))
		const replies = `^relbus\.replies-`
		f.adminOK(servicebus.Request[int](f.ctx, f.restricted(replies, "^q$", replies).sender("q"), 1, nil))
		_, err := servicebus.Request[int](f.ctx, f.restricted("^$", "^q$", "^$").sender("q"), 1, nil)
		f.failsWith(err, servicebus.CodeUnauthorizedAccess, "reply queue", "relbus.replies-")
	})
}
