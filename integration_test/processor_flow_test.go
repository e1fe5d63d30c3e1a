package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// flowKind is a kind of processor on the queue "q".
type flowKind struct{ bySession bool }

// eachFlowKind runs a test on the plain processor and on the session processor.
func eachFlowKind(t *testing.T, run func(*testing.T, func(*testing.T, *fixture)), test func(f *fixture, k flowKind)) {
	t.Parallel()
	for name, k := range map[string]flowKind{"plain": {}, "sessions": {true}} {
		t.Run(name, func(t *testing.T) { run(t, func(_ *testing.T, f *fixture) { test(f, k) }) })
	}
}

// fill makes the queue and sends it n numbered messages, in so many sessions.
func (k flowKind) fill(f *fixture, settings servicebus.Settings, n, sessions int) {
	f.t.Helper()
	settings.RequiresSession = k.bySession
	f.ensure(servicebus.Queue{Name: "q", Settings: settings})
	messages := make([]*servicebus.Message, n)
	for i := range messages {
		messages[i] = &servicebus.Message{Body: []byte(strconv.Itoa(i)), SessionID: new(strconv.Itoa(i % sessions))}
	}
	f.send("q", messages...)
}

func (k flowKind) processor(f *fixture, options *procOptions, handler servicebus.Handler) *servicebus.Processor {
	f.t.Helper()
	create := f.NewProcessorForQueue
	if k.bySession {
		create = f.NewSessionProcessorForQueue
	}
	p, err := create("q", handler, options)
	f.ok(err)
	return p
}

func TestRetryAfterOverridesRetryDelay(t *testing.T) {
	eachFlowKind(t, conform, func(f *fixture, k flowKind) {
		k.fill(f, servicebus.Settings{MaxDeliveryCount: 3}, 1, 1)
		const delay = 400 * time.Millisecond
		var log procLog
		var last time.Time
		run := procStart(f, k.processor(f, &procOptions{RetryDelay: procDelay(time.Hour)}, func(_ context.Context, m *procMessage) error {
			log.add("#%d %v", m.DeliveryCount, time.Since(last) >= delay)
			last = time.Now()
			return fmt.Errorf("billing: %w", servicebus.RetryAfter(delay, servicebus.DeadLetter("Inner", errors.New("busy"))))
		}))
		f.equal(log.await(f, 3), []string{"#1 true", "#2 true", "#3 true"})
		dead := f.receiveOne(f.deadReceiver("q"))
		run.stop()
		f.equal(*dead.DeadLetterReason, "MaxDeliveryCountExceeded")
		f.fails(errors.New(*dead.DeadLetterErrorDescription), "billing: retry after 400ms: Inner: busy")
	})
}

func TestDeadLetterAroundRetryAfterCounts(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		procOn(f, "q", nil, func(context.Context, *procMessage) error {
			return servicebus.DeadLetter("TooLate", servicebus.RetryAfter(time.Hour, nil))
		})
		f.equal(*f.receiveOne(f.deadReceiver("q")).DeadLetterReason, "TooLate")
	})
}

func TestPauseLeavesMessagesToOthersAndResumeGoesOn(t *testing.T) {
	eachFlowKind(t, conform, func(f *fixture, k flowKind) {
		k.fill(f, servicebus.Settings{}, 6, 1)
		var log, trouble procLog
		var p *servicebus.Processor
		p = k.processor(f, &procOptions{OnError: trouble.onError}, func(ctx context.Context, m *procMessage) error {
			if string(m.Body) == "1" {
				p.Pause()
			}
			log.add("%s#%d %v", m.Body, m.DeliveryCount, ctx.Err())
			return nil
		})
		run := procStart(f, p)
		log.await(f, 2)

		var others procLog
		other := procStart(f, k.processor(f.elsewhere(), nil, others.handle))
		f.equal(slices.Sorted(slices.Values(others.await(f, 4))), []string{"2#1", "3#1", "4#1", "5#1"})
		other.stop()

		k.fill(f, servicebus.Settings{}, 1, 1)
		time.Sleep(silence)
		f.equal(len(log.all()), 2)
		p.Resume()
		f.equal(log.await(f, 3), []string{"0#1 <nil>", "1#1 <nil>", "0#1 <nil>"})
		run.stop()
		f.equal(trouble.all(), []string{})
	})
}

func TestPauseHoldsAcrossRunsAndLetsRunEnd(t *testing.T) {
	eachFlowKind(t, conform, func(f *fixture, k flowKind) {
		k.fill(f, servicebus.Settings{}, 1, 1)
		var log procLog
		p := k.processor(f, &procOptions{Concurrency: 3}, log.handle)
		p.Pause()
		run := procStart(f, p)
		time.Sleep(silence)
		run.stop()

		run = procStart(f, p)
		time.Sleep(silence)
		f.ok(f.Close(f.ctx))
		f.failsWith(run.result(), servicebus.CodeClosed)
		f.equal(log.all(), []string{})
	})
}

func TestPausingOftenRepeatsAndLosesNothing(t *testing.T) {
	eachFlowKind(t, conform, func(f *fixture, k flowKind) {
		const n, sessions = 200, 5
		k.fill(f, servicebus.Settings{}, n, sessions)
		var log, trouble procLog
		var p *servicebus.Processor
		var resuming sync.WaitGroup
		var latest [sessions]atomic.Int64
		p = k.processor(f, &procOptions{Concurrency: 4, OnError: trouble.onError}, func(ctx context.Context, m *procMessage) error {
			i, _ := strconv.Atoi(string(m.Body))
			if before := latest[i%sessions].Swap(int64(i)); k.bySession && before > int64(i) {
				trouble.add("%d came after %d", i, before)
			}
			if i%10 == 0 {
				p.Pause()
				resuming.Go(func() {
					time.Sleep(time.Duration(i%30) * time.Millisecond)
					p.Resume()
				})
			}
			return log.handle(ctx, m)
		})
		run := procStart(f, p)
		log.await(f, n)
		run.stop()
		resuming.Wait()
		var want []string
		for i := range n {
			want = append(want, fmt.Sprint(i, "#1"))
		}
		f.equal(slices.Sorted(slices.Values(log.all())), slices.Sorted(slices.Values(want)))
		f.equal(trouble.all(), []string{})
	})
}

func TestMaxPerSecondSpacesHandlers(t *testing.T) {
	eachFlowKind(t, conform, func(f *fixture, k flowKind) {
		const n, gap = 12, 100 * time.Millisecond
		k.fill(f, servicebus.Settings{}, n, n)
		var log procLog
		var calls atomic.Int64
		start := time.Now()
		procStart(f, k.processor(f, &procOptions{Concurrency: 8, MaxPerSecond: 10}, func(ctx context.Context, m *procMessage) error {
			due := time.Duration(calls.Add(1)-1) * gap
			if off := time.Since(start) - due; off < -time.Millisecond || f.offline && off > 3*gap {
				f.t.Errorf("the handler that was due after %v was off by %v", due, off)
			}
			return log.handle(ctx, m)
		}))
		log.await(f, n)
	})
}

func TestMaxPerSecondOutlastsLocks(t *testing.T) {
	eachFlowKind(t, procOffline, func(f *fixture, k flowKind) {
		k.fill(f, servicebus.Settings{LockDuration: time.Second}, 4, 2)
		var log procLog
		run := procStart(f, k.processor(f, &procOptions{Concurrency: 2, MaxPerSecond: 0.2, OnError: log.onError}, log.handle))
		time.Sleep(12 * time.Second)
		start := time.Now()
		run.stop()
		f.equal(len(log.all()), 3)
		f.equal(time.Since(start) < time.Second, true)

		procStart(f, k.processor(f, nil, log.handle))
		f.equal(slices.Sorted(slices.Values(log.await(f, 4))), []string{"0#1", "1#1", "2#1", "3#1"})
	})
}

func TestProcessorOnDeadLetters(t *testing.T) {
	eachFlowKind(t, conform, func(f *fixture, k flowKind) {
		k.fill(f, servicebus.Settings{MaxDeliveryCount: 1}, 3, 1)
		killer := procStart(f, k.processor(f, nil, func(context.Context, *procMessage) error { return errors.New("no") }))
		f.awaitReady("q-DLQ", 3)
		killer.stop()

		const delay = 200 * time.Millisecond
		var log, trouble procLog
		var failedAt time.Time
		options := &procOptions{SubQueue: servicebus.SubQueueDeadLetter, RetryDelay: procDelay(delay), OnError: trouble.onError}
		run := procOn(f, "q", options, func(_ context.Context, m *procMessage) error {
			if string(m.Body) != "0" {
				log.add("%s %s", m.Body, *m.DeadLetterReason)
				return nil
			}
			if time.Since(failedAt) < delay {
				f.t.Errorf("a dead letter came again after %v", time.Since(failedAt))
			}
			failedAt = time.Now()
			return servicebus.DeadLetter("Again", nil)
		})
		f.equal(slices.Sorted(slices.Values(log.await(f, 2))), []string{"1 MaxDeliveryCountExceeded", "2 MaxDeliveryCountExceeded"})
		trouble.await(f, 3)
		run.stop()
		f.equal(slices.Compact(trouble.all()), []string{"Again"})

		dead := f.elsewhere().deadReceiver("q")
		m := f.receiveOne(dead)
		f.equal([]string{string(m.Body), *m.DeadLetterReason}, []string{"0", "MaxDeliveryCountExceeded"})
		f.holds(dead)
	})
}

func TestProcessorHoldsFewDeadLettersThatFail(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		const n = 3000
		r := f.queue(servicebus.Settings{}, numbered(n)...)
		for _, m := range f.receive(r, n) {
			f.ok(r.DeadLetterMessage(f.ctx, m, nil))
		}
		var calls atomic.Int64
		procOn(f, "q", &procOptions{SubQueue: servicebus.SubQueueDeadLetter}, func(context.Context, *procMessage) error {
			calls.Add(1)
			return servicebus.RetryAfter(time.Minute, nil)
		})
		time.Sleep(30 * time.Second)
		f.equal(calls.Load(), int64(1001))
		f.awaitReady("q-DLQ", n-1001)
	})
}

func TestProcessorRefusesFlowOptions(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		var log procLog
		for want, options := range map[string]procOptions{
			"-1 is no rate":     {MaxPerSecond: -1},
			"NaN is no rate":    {MaxPerSecond: math.NaN()},
			"+Inf is no rate":   {MaxPerSecond: math.Inf(1)},
			"lower Concurrency": {MaxPerSecond: 1, Concurrency: 301},
			"has no sessions":   {SubQueue: servicebus.SubQueueDeadLetter},
			"cannot take":       {SubQueue: servicebus.SubQueueTransfer},
		} {
			_, err := f.NewSessionProcessorForQueue("q", log.handle, &options)
			f.fails(err, want)
		}
		f.failsWith(procOn(f, "missing", &procOptions{SubQueue: servicebus.SubQueueDeadLetter}, log.handle).result(), servicebus.CodeNotFound)
	})
}
