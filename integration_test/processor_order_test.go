package integration_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/servicebus"
)

func procOnSessions(f *fixture, options *procOptions, handler servicebus.Handler) *procRun {
	f.t.Helper()
	p, err := f.NewSessionProcessorForQueue("q", handler, options)
	f.ok(err)
	return procStart(f, p)
}

// procOrder checks that each key's messages, numbered from 0, come one at a time and in order.
type procOrder struct {
	t    *testing.T
	done procLog

	mu       sync.Mutex
	next     map[string]int
	busy     map[string]bool
	mostBusy int
}

func newProcOrder(t *testing.T) *procOrder {
	return &procOrder{t: t, next: map[string]int{}, busy: map[string]bool{}}
}

// handle fails the first delivery of every fourth message.
func (o *procOrder) handle(key string, m *procMessage) error {
	n, _ := strconv.Atoi(string(m.Body))
	o.mu.Lock()
	if o.busy[key] || o.next[key] != n {
		o.t.Errorf("key %s got message %d, want %d; busy: %v", key, n, o.next[key], o.busy[key])
	}
	o.busy[key] = true
	o.mostBusy = max(o.mostBusy, len(o.busy))
	o.mu.Unlock()

	time.Sleep(5 * time.Millisecond)

	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.busy, key)
	if n%4 == 1 && m.DeliveryCount == 1 {
		return errors.New("not yet")
	}
	o.next[key]++
	o.done.add("%s", key)
	return nil
}

func TestProcessorKeepsEachKeyInOrder(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		if !f.partitioned(3) {
			return
		}
		const keys, each = 10, 12
		f.send("t", interleaved(keys, each)...)
		order := newProcOrder(t)
		for _, client := range []*fixture{f, f.elsewhere()} {
			defer procOn(client, "t/s", &procOptions{Concurrency: 4, RetryDelay: procDelay(50 * time.Millisecond)},
				func(_ context.Context, m *procMessage) error { return order.handle(*m.PartitionKey, m) }).stop()
		}
		order.done.await(f, keys*each)
	})
}

func TestSessionProcessorKeepsOrderThroughRetries(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "s", Settings: withSessions})
		const sessions, each = 5, 6
		for i := range sessions {
			f.send("t", inSession(strconv.Itoa(i), "0", "1", "2", "3", "4", "5")...)
		}
		order := newProcOrder(t)
		p, err := f.NewSessionProcessorForSubscription("t", "s", func(ctx context.Context, m *procMessage) error {
			state, err := servicebus.SessionState(ctx)
			if err != nil {
				return err
			}
			if err := order.handle(*m.SessionID, m); err != nil {
				return err
			}
			return servicebus.SetSessionState(ctx, append(state, m.Body...))
		}, &procOptions{Concurrency: 2, RetryDelay: procDelay(50 * time.Millisecond), SessionIdleTimeout: 20 * time.Millisecond})
		f.ok(err)
		run := procStart(f, p)
		order.done.await(f, sessions*each)
		run.stop()
		f.equal(order.mostBusy <= 2, true)
		for i := range sessions {
			session, err := f.AcceptSessionForSubscription(f.ctx, "t", "s", strconv.Itoa(i), nil)
			f.ok(err)
			state, err := session.GetSessionState(f.ctx, nil)
			f.ok(err)
			f.equal(string(state), "012345")
		}
	})
}

func TestSessionProcessorBoundsSessions(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", slices.Concat(inSession("a", "1", "2"), inSession("b", "1", "2"), inSession("c", "1", "2"))...)
		var log procLog
		procOnSessions(f, &procOptions{Concurrency: 2, DrainTimeout: -1}, log.hang)
		log.await(f, 2)
		other := f.elsewhere()
		other.holds(other.acceptNext(), "1", "2")
		f.equal(log.all(), []string{"1#1", "1#1"})
	})
}

func TestSessionProcessorRenewsThroughHandlingAndBackoff(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true, LockDuration: time.Second})
		f.send("q", inSession("s", "a", "b")...)
		const long = 1500 * time.Millisecond
		var log procLog
		start := time.Now()
		procOnSessions(f, &procOptions{Concurrency: 2, RetryDelay: procDelay(long), OnError: log.onError}, func(ctx context.Context, m *procMessage) error {
			if _ = log.handle(ctx, m); len(log.all()) == 1 {
				time.Sleep(long)
				return errors.Join(errors.New("slow"), ctx.Err())
			}
			return nil
		})
		f.equal(log.await(f, 4), []string{"a#1", "slow", "a#2", "b#1"})
		f.equal(time.Since(start) >= 2*long, true)
	})
}

func TestSessionProcessorTakesTurns(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", slices.Concat(inSession("a", numbered(100)...), inSession("b", numbered(100)...))...)
		var a, b atomic.Int64
		run := procOnSessions(f, nil, func(_ context.Context, m *procMessage) error {
			time.Sleep(50 * time.Millisecond)
			map[string]*atomic.Int64{"a": &a, "b": &b}[*m.SessionID].Add(1)
			return nil
		})
		f.until("both sessions have had a turn", func() bool { return a.Load() > 0 && b.Load() > 0 })
		run.stop()
		f.equal(max(a.Load(), b.Load()) < 100, true)
	})
}

func TestSessionProcessorLetsAnIdleSessionGo(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true, LockDuration: time.Second, MaxDeliveryCount: 1})
		var log procLog
		options := &procOptions{SessionIdleTimeout: 10 * time.Second, RetryDelay: procDelay(time.Hour), OnError: log.onError}
		procOnSessions(f, options, func(context.Context, *procMessage) error { return errors.New("no") })
		time.Sleep(90 * time.Second) // Past the timeout of one accept.
		f.send("q", inSession("s", "a")...)
		log.await(f, 1)
		time.Sleep(5 * time.Second)
		_, err := f.AcceptSessionForQueue(f.ctx, "q", "s", nil)
		f.fails(err, "locked by another")
		time.Sleep(6 * time.Second) // The message is dead, so there is no retry to wait for.
		f.accept("s")
		f.equal(log.all(), []string{"no"})
	})
}

func TestSessionProcessorSurvivesACutConnection(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", inSession("s", "a", "b")...)
		other, proxy := f.proxied()
		var log procLog
		run := procOnSessions(other, nil, func(ctx context.Context, m *procMessage) error {
			if log.add("%s", m.Body); len(log.all()) == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		log.await(f, 1)
		proxy.Cut()
		f.equal(log.await(f, 3), []string{"a", "a", "b"})
		run.stop()
	})
}
