package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

type (
	procMessage = servicebus.ReceivedMessage
	procOptions = servicebus.ProcessorOptions
)

// procRun is a processor that is running.
type procRun struct {
	f      *fixture
	cancel context.CancelFunc
	result func() error
}

// procStart runs a processor until it is stopped or the test ends.
func procStart(f *fixture, p *servicebus.Processor) *procRun {
	ctx, cancel := context.WithCancel(f.ctx)
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	r := &procRun{f, cancel, sync.OnceValue(func() error { return <-done })}
	f.t.Cleanup(func() {
		cancel()
		_ = r.result()
	})
	return r
}

func (r *procRun) stop() {
	r.f.t.Helper()
	r.cancel()
	r.f.ok(r.result())
}

// procOn takes "queue" or "topic/subscription".
func procOn(f *fixture, path string, options *procOptions, handler servicebus.Handler) *procRun {
	f.t.Helper()
	p, err := f.NewProcessorForQueue(path, handler, options)
	if topic, subscription, ok := strings.Cut(path, "/"); ok {
		p, err = f.NewProcessorForSubscription(topic, subscription, handler, options)
	}
	f.ok(err)
	return procStart(f, p)
}

// procLog collects what handlers report.
type procLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *procLog) add(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *procLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *procLog) await(f *fixture, n int) []string {
	f.t.Helper()
	f.until(fmt.Sprint("the log has ", n, " lines"), func() bool { return len(l.all()) >= n })
	return l.all()
}

func (l *procLog) handle(_ context.Context, m *procMessage) error {
	l.add("%s#%d", m.Body, m.DeliveryCount)
	return nil
}

// hang reports a first delivery, and then why its context ended. It completes later ones.
func (l *procLog) hang(ctx context.Context, m *procMessage) error {
	if _ = l.handle(ctx, m); m.DeliveryCount > 1 {
		return nil
	}
	<-ctx.Done()
	l.add("%v", context.Cause(ctx))
	return ctx.Err()
}

func (l *procLog) onError(_ *procMessage, err error) { l.add("%v", err) }

func procDelay(d time.Duration) func(uint32) time.Duration {
	return func(uint32) time.Duration { return d }
}

// procOffline is conform for a test that takes long by the clock, or needs no broker.
func procOffline(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	t.Parallel()
	runOn(t, offlineBackends, false, test)
}

func TestProcessorBoundsConcurrencyAndLeavesTheRestToOthers(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, numbered(12)...)
		var log procLog
		gate, open := context.WithCancel(f.ctx)
		defer open()
		run := procOn(f, "q", &procOptions{Concurrency: 4}, func(_ context.Context, m *procMessage) error {
			log.add("%s", m.Body)
			<-gate.Done()
			return nil
		})
		log.await(f, 4)

		other := f.elsewhere()
		rest := other.receiver("q")
		var seen []string
		for _, m := range other.receive(rest, 8) {
			f.equal(m.DeliveryCount, uint32(1))
			f.ok(rest.CompleteMessage(f.ctx, m, nil))
			seen = append(seen, string(m.Body))
		}
		open()
		run.stop()
		f.equal(slices.Sorted(slices.Values(append(seen, log.all()...))), slices.Sorted(slices.Values(numbered(12))))
		f.holds(r)
	})
}

func TestProcessorRenewsLocks(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{LockDuration: time.Second}, "a")
		var log procLog
		run := procOn(f, "q", &procOptions{Concurrency: 2, OnError: log.onError}, func(ctx context.Context, m *procMessage) error {
			time.Sleep(2500 * time.Millisecond)
			log.add("%s#%d %v", m.Body, m.DeliveryCount, ctx.Err())
			return nil
		})
		log.await(f, 1)
		run.stop()
		f.equal(log.all(), []string{"a#1 <nil>"})
		f.holds(r)
	})
}

func TestProcessorCancelsAHandlerPastMaxLockRenewal(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{LockDuration: time.Second}, "a")
		var log procLog
		start := time.Now()
		procOn(f, "q", &procOptions{MaxLockRenewal: time.Second}, func(ctx context.Context, m *procMessage) error {
			if ctx.Err() != nil {
				log.add("the context of an earlier message")
			}
			return log.hang(ctx, m)
		})
		lines := log.await(f, 3)
		f.equal([]string{lines[0], lines[1][:10], lines[2]}, []string{"a#1", "(locklost)", "a#2"})
		f.equal(time.Since(start) > 1500*time.Millisecond, true)
	})
}

func TestProcessorRetriesToItsOwnSubscription(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.ensure(
			servicebus.FilteredSubscription{Topic: "t", Name: "s", Value: "a", Settings: servicebus.Settings{MaxDeliveryCount: 6}},
			servicebus.Subscription{Topic: "t", Name: "sibling"},
		)
		f.send("t", about("a"))
		const step = 100 * time.Millisecond
		var (
			log      procLog
			failedAt time.Time
		)
		options := &procOptions{RetryDelay: func(n uint32) time.Duration { return time.Duration(n) * step }}
		run := procOn(f, "t/s", options, func(_ context.Context, m *procMessage) error {
			if waited := time.Since(failedAt); waited < time.Duration(m.DeliveryCount-1)*step {
				t.Errorf("delivery %d came after only %v", m.DeliveryCount, waited)
			}
			log.add("%s#%d", *m.Subject, m.DeliveryCount)
			failedAt = time.Now()
			return fmt.Errorf("failure %d", m.DeliveryCount)
		})
		dead := f.receiveOne(f.deadReceiver("t/s"))
		run.stop()
		f.equal(log.all(), []string{"a#1", "a#2", "a#3", "a#4", "a#5", "a#6"})
		f.equal(*dead.DeadLetterReason, "MaxDeliveryCountExceeded")
		f.fails(errors.New(*dead.DeadLetterErrorDescription), "failure 6")
		f.holds(f.receiver("t/sibling"), "a")
	})
}

func TestProcessorLeavesARetryWithTheBroker(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a", "b")
		var log procLog
		other := f.elsewhere()
		start := time.Now()
		run := procOn(other, "q", nil, func(ctx context.Context, m *procMessage) error {
			if _ = log.handle(ctx, m); string(m.Body) == "a" {
				return errors.New("no")
			}
			return nil
		})
		log.await(f, 2)
		run.stop()
		f.ok(other.Close(f.ctx))
		m := f.receiveOne(r)
		f.equal([]any{string(m.Body), m.DeliveryCount, time.Since(start) >= time.Second}, []any{"a", uint32(2), true})
	})
}

func TestProcessorBacksOffByDefault(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{MaxDeliveryCount: 9}, "a")
		var log procLog
		last := time.Now()
		procOn(f, "q", nil, func(context.Context, *procMessage) error {
			log.add("%v", time.Since(last).Truncate(time.Second))
			last = time.Now()
			return errors.New("no")
		})
		time.Sleep(200 * time.Second)
		f.equal(log.all(), []string{"0s", "1s", "2s", "4s", "8s", "16s", "32s", "1m0s", "1m0s"})
	})
}

func TestProcessorDeadLettersAndSurvivesPanics(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{MaxDeliveryCount: 2}, `{"Do":`, `{"Do":"reject"}`, `{"Do":"wrap"}`, `{"Do":"panic"}`, "\uFEFF"+`{"Do":"work"}`)
		var log, failures procLog
		options := &procOptions{RetryDelay: procDelay(0), OnError: failures.onError}
		run := procOn(f, "q", options, servicebus.JSON(func(_ context.Context, job struct{ Do string }, _ *procMessage) error {
			switch log.add("%s", job.Do); job.Do {
			case "reject":
				return servicebus.DeadLetter("Refused", nil)
			case "wrap":
				return fmt.Errorf("step 2: %w", servicebus.DeadLetter("Corrupt", errors.New("bad page")))
			case "panic":
				panic("boom")
			}
			return nil
		}))
		dead := f.receive(f.deadReceiver("q"), 4)
		log.await(f, 5)
		run.stop()
		f.equal(slices.Sorted(slices.Values(log.all())), []string{"panic", "panic", "reject", "work", "wrap"})
		f.equal([]string{*dead[0].DeadLetterReason, *dead[0].DeadLetterErrorDescription}, []string{"InvalidJSON", "unexpected end of JSON input"})
		f.equal([]any{*dead[1].DeadLetterReason, *dead[1].DeadLetterErrorDescription}, []any{"Refused", ""})
		f.equal([]string{*dead[2].DeadLetterReason, *dead[2].DeadLetterErrorDescription}, []string{"Corrupt", "step 2: Corrupt: bad page"})
		f.fails(errors.New(*dead[3].DeadLetterErrorDescription), "panic: boom", "processor_test.go")
		f.equal(len(failures.all()), 5)
		f.fails(errors.New(failures.all()[4]), "panic: boom", "processor_test.go")
		f.holds(r)
	})
}

func TestProcessorDrains(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a", "b", "c")
		var log procLog
		gate, open := context.WithCancel(f.ctx)
		defer open()
		run := procOn(f, "q", nil, func(ctx context.Context, m *procMessage) error {
			_ = log.handle(ctx, m)
			<-gate.Done()
			return ctx.Err()
		})
		log.await(f, 1)
		run.cancel()
		time.AfterFunc(silence, open)
		run.stop()
		f.equal([]any{log.all(), gate.Err() != nil}, []any{[]string{"a#1"}, true})

		other := f.elsewhere()
		var left procLog
		procOn(other, "q", nil, left.handle)
		f.equal(left.await(f, 2), []string{"b#1", "c#1"})
	})
}

func TestProcessorCutsOffHandlersWithoutABackoff(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		var log procLog
		run := procOn(f, "q", &procOptions{DrainTimeout: 50 * time.Millisecond, RetryDelay: procDelay(time.Hour)}, log.hang)
		log.await(f, 1)
		run.stop()
		f.fails(errors.New(log.all()[1]), "DrainTimeout")
		other := f.elsewhere()
		f.equal(other.receiveOne(other.receiver("q")).DeliveryCount, uint32(2))
	})
}

func TestProcessorStopsWithoutCountingOrLosing(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const n = 600
		r := f.queue(servicebus.Settings{}, numbered(n)...)
		var (
			log     procLog
			handled atomic.Int64
			stop    context.CancelFunc
		)
		p, err := f.NewProcessorForQueue("q", func(ctx context.Context, m *procMessage) error {
			if count := handled.Add(1); count%100 == 0 {
				stop()
			}
			return log.handle(ctx, m)
		}, &procOptions{Concurrency: 8})
		f.ok(err)
		for handled.Load() < n && f.ctx.Err() == nil {
			var ctx context.Context
			ctx, stop = context.WithCancel(f.ctx)
			f.ok(p.Run(ctx))
			stop()
		}
		want := numbered(n)
		for i := range want {
			want[i] += "#1"
		}
		f.equal(slices.Sorted(slices.Values(log.all())), slices.Sorted(slices.Values(want)))
		f.holds(r)
	})
}

func TestProcessorSurvivesACutConnection(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		_, proxy := f.proxied()
		// With no retries of the client's own, it is the processor that must go on.
		client, err := servicebus.NewClientFromConnectionString(proxy.URL(), &servicebus.ClientOptions{RetryOptions: servicebus.RetryOptions{MaxRetries: -1}})
		f.ok(err)
		defer client.Close(f.ctx)
		var log, outages procLog
		p, err := client.NewProcessorForQueue("q", log.hang, &procOptions{OnError: func(m *procMessage, err error) {
			if m == nil {
				outages.onError(m, err)
			}
		}})
		f.ok(err)
		run := procStart(f, p)
		log.await(f, 1)
		proxy.Refuse()
		proxy.Cut()
		f.fails(errors.New(log.await(f, 2)[1]), "(locklost)")
		f.fails(errors.New(outages.await(f, 1)[0]), "(connlost)")
		proxy.Accept()
		f.equal(log.await(f, 3)[2], "a#2")
		run.stop()
		f.holds(f.receiver("q"))
	})
}

func TestProcessorEndsOnWhatWillNotHeal(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		var log procLog
		f.failsWith(procOn(f, "q", nil, log.handle).result(), servicebus.CodeNotFound, `"q"`)
		f.failsWith(procOnSessions(f, nil, log.handle).result(), servicebus.CodeNotFound, `"q"`)
		f.ensure(servicebus.Queue{Name: "ordered", Settings: withSessions})
		f.fails(procOn(f, "ordered", nil, log.handle).result(), "requires sessions")

		f.queue(servicebus.Settings{}, "a")
		f.fails(procOnSessions(f, nil, log.handle).result(), "no sessions")
		other := f.elsewhere()
		run := procOn(other, "q", nil, log.hang)
		log.await(f, 1)
		f.ok(other.Close(f.ctx))
		f.failsWith(run.result(), servicebus.CodeClosed)

		f.send("q", about("b"))
		run = procOn(f, "q", &procOptions{Concurrency: 2}, log.handle)
		log.await(f, 4)
		f.ok(f.Delete(f.ctx, servicebus.Queue{Name: "q"}))
		f.failsWith(run.result(), servicebus.CodeNotFound)
	})
}

func TestProcessorEndsIfItNeverGetsIn(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		var log procLog
		other, proxy := f.proxied()
		proxy.Refuse()
		f.failsWith(procOn(other, "q", nil, log.handle).result(), servicebus.CodeConnectionLost)
		stranger := newFixture(f.t, strings.Replace(f.url, "://", "://not-", 1))
		f.failsWith(procOn(stranger, "q", nil, log.handle).result(), servicebus.CodeUnauthorizedAccess)
	})
}

func TestProcessorWaitsOutADisabledEntity(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{Status: mapping.ReceiveDisabled}, "a")
		var log, failures procLog
		procOn(f, "q", &procOptions{OnError: failures.onError}, log.handle)
		f.fails(errors.New(failures.await(f, 1)[0]), "ReceiveDisabled")
		f.ok(f.Ensure(f.ctx, servicebus.Topology{servicebus.Queue{Name: "q"}}, &servicebus.EnsureOptions{Activate: true}))
		f.equal(log.await(f, 1), []string{"a#1"})
	})
}

func TestProcessorMiddlewareAndBadInput(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		var log procLog
		named := func(name string) servicebus.Middleware {
			return func(next servicebus.Handler) servicebus.Handler {
				return func(ctx context.Context, m *procMessage) error {
					log.add("%s", name)
					return next(ctx, m)
				}
			}
		}
		p, err := f.NewProcessorForQueue("q", log.handle, &procOptions{Middleware: []servicebus.Middleware{named("outer"), named("inner")}})
		f.ok(err)
		procStart(f, p)
		f.equal(log.await(f, 3), []string{"outer", "inner", "a#1"})
		f.fails(p.Run(f.ctx), "already running")

		for want, options := range map[string]*procOptions{
			"Concurrency of -1":    {Concurrency: -1},
			"Concurrency of 10001": {Concurrency: 10_001},
			"middleware 1":         {Middleware: []servicebus.Middleware{named("x"), nil}},
			"is for sessions":      {SessionIdleTimeout: time.Second},
			"negative":             {SessionIdleTimeout: -1},
		} {
			_, err := f.NewProcessorForQueue("q", log.handle, options)
			f.fails(err, want)
		}
		_, err = f.NewProcessorForQueue("q", servicebus.JSON[int](nil), nil)
		f.fails(err, "handler is nil")
		_, err = f.NewProcessorForSubscription("t", "", log.handle, nil)
		f.fails(err, "empty")
		_, err = servicebus.SessionState(f.ctx)
		f.fails(err, "no session")
		f.fails(servicebus.SetSessionState(f.ctx, nil), "no session")
	})
}
