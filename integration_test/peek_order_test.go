package integration_test

import (
	"context"
	"math"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

func TestAConsumerKeepsItsOrderWhileAnotherProcessPeeks(t *testing.T) {
	conformAlone(t, func(t *testing.T, f *fixture) {
		const backlog = 150
		f.ensure(servicebus.Topic{Name: "t"}, servicebus.Subscription{Topic: "t", Name: "s"})
		f.send("t", texts(numbered(backlog)...)...)
		r, other := f.receiver("t/s"), f.elsewhere()
		next := f.receiveOne(r)

		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var peeking sync.WaitGroup
		peeked := make(chan struct{}, backlog)
		peeking.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if page, err := other.receiver("t/s").PeekMessages(ctx, 20, nil); len(page) == 20 {
					peeked <- struct{}{}
				} else if err != nil && ctx.Err() == nil {
					t.Error(err)
				}
			}
		})
		<-peeked
		got := []string{string(next.Body)}
		for len(got) < backlog-30 {
			time.Sleep(2 * time.Millisecond)
			f.ok(r.CompleteMessage(f.ctx, next, nil))
			next = f.receiveOne(r)
			got = append(got, string(next.Body))
		}
		stop()
		peeking.Wait()
		t.Log(len(peeked), "peeks")
		f.equal(got, numbered(len(got)))
	})
}

func TestWhatAReceiverGivesBackDuringAPeekStaysAhead(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, numbered(40)...)
		queues := core.BusOf(f.Client).Queues
		prefetch, err := queues.OpenCursor(f.ctx, "q")
		f.ok(err)
		ahead, err := prefetch.Take(f.ctx, 3)
		f.ok(err)
		prefetch.KeepAll(f.ctx, ahead)

		peek, err := queues.Browse(f.ctx, "q", true)
		f.ok(err)
		f.ok(peek.KeepConsumersOrder(f.ctx))
		_, err = peek.Next(f.ctx, 5)
		f.ok(err)
		prefetch.Close(f.ctx)
		time.Sleep(silence)
		peek.Close(f.ctx)
		f.holds(r, numbered(40)...)
	})
}

// heapGrowth runs work, and returns the most by which the live heap was seen to grow meanwhile.
func heapGrowth(work func()) (most int64) {
	live := func() int64 {
		least, sample := uint64(math.MaxInt64), []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for range 3 { // A collection takes what is allocated while it runs for live.
			runtime.GC()
			metrics.Read(sample)
			least = min(least, sample[0].Value.Uint64())
		}
		return int64(least)
	}
	before, done := live(), make(chan struct{})
	var watching sync.WaitGroup
	defer watching.Wait()
	defer close(done)
	watching.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
				most = max(most, live()-before)
			}
		}
	})
	work()
	return
}

// sendLarge sends n messages of 1 MiB, numbered by their subjects.
func (f *fixture) sendLarge(queue string, n int) {
	f.t.Helper()
	sender, body := f.sender(queue), make([]byte, 1<<20)
	for _, subject := range numbered(n) {
		f.ok(sender.SendMessage(f.ctx, &servicebus.Message{Subject: &subject, PartitionKey: new("key"), Body: body}, nil))
	}
}

// The prefetch is a count, which was chosen while the messages were small.
func TestPrefetchIsBoundedWhenMessagesTurnLarge(t *testing.T) {
	runOn(t, []string{"quorum", "classic"}, false, func(t *testing.T, f *fixture) {
		const small, large, bound = 5000, 300, 200 << 20
		r := f.queue(servicebus.Settings{})
		f.send("q", texts(numbered(small)...)...)
		f.sendLarge("q", large)
		var got []string
		growth := heapGrowth(func() {
			for range small / 100 {
				f.ok(r.CompleteMessages(f.ctx, f.receive(r, 100), nil))
			}
			for len(got) < large {
				m := f.receiveOne(r)
				if got = append(got, *m.Subject); len(got) < 30 {
					time.Sleep(30 * time.Millisecond)
				}
				f.ok(r.CompleteMessage(f.ctx, m, nil))
			}
		})
		f.equal(got, numbered(large))
		if t.Log(growth>>20, "MiB"); growth > bound {
			t.Errorf("the heap grew by %d MiB", growth>>20)
		}
	})
}

// slowStarts has readers that get nothing in their first second, as from a queue that is reading much from its disk.
type slowStarts struct{ broker.Conn }

type slowStarter struct {
	broker.Reader
	until time.Time
}

func (c slowStarts) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	reader, err := c.Conn.OpenReader(ctx, queue, wake)
	return &slowStarter{reader, time.Now().Add(time.Second)}, err
}

func (r *slowStarter) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	if time.Now().Before(r.until) {
		return into, nil
	}
	return r.Reader.Take(into)
}

func TestAPeekWaitsForAPartitionThatIsSlowToDeliver(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return slowStarts{conn} })
		f.partitioned(1)
		f.send("t", texts(numbered(10)...)...)
		f.equal(bodiesOf(f.peek(f.receiver("t/s"), 10, new(int64(0)))), numbered(10))
	})
}

// A partition gives messages to a peek only once, so the peek asks for many before it knows their size.
func TestPeekingAPartitionOfLargeMessagesIsBounded(t *testing.T) {
	node := testbroker.StartNode(t, chaosNodeOptions)
	f := newFixture(t, testbroker.VHostOn(t, node.URL()))
	const large, bound = 300, 200 << 20
	f.partitioned(1)
	f.sendLarge("t", large)
	var page []*servicebus.ReceivedMessage
	growth := heapGrowth(func() { page = f.peek(f.receiver("t/s"), 2, new(int64(0))) })
	f.equal([]string{*page[0].Subject, *page[1].Subject}, numbered(2))
	if t.Log(growth>>20, "MiB"); growth > bound {
		t.Errorf("the heap grew by %d MiB", growth>>20)
	}
}
