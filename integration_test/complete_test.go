package integration_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/servicebus"
)

var withoutWaiting = &servicebus.ReceiverOptions{CompleteWithoutWaiting: true}

func TestCompleteWaitsForTheBrokerHoweverQuickItsCaller(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, numbered(1003)...)
		client, proxy := f.proxied()
		r := client.receiver("q")
		messages := client.receive(r, 1003)
		for _, m := range messages[:1000] {
			f.ok(r.CompleteMessage(f.ctx, m, nil))
		}
		proxy.Freeze()
		f.equal(errors.Is(r.CompleteMessage(f.within(silence), messages[1000], nil), context.DeadlineExceeded), true)
		f.equal(errors.Is(r.CompleteMessages(f.within(silence), messages[1001:1002], nil), context.DeadlineExceeded), true)
		f.ok(client.receiverWith("q", withoutWaiting).CompleteMessage(f.within(receiveDeadline), messages[1002], nil))
		proxy.Cut()
		proxy.Thaw()
		// Each that got a nil from a call that waits is gone, and the others come again.
		r = f.receiver("q")
		f.equal(slices.Sorted(slices.Values(f.take(r, 3))), bodiesOf(messages[1000:]))
		f.holds(r)
	})
}

// One that stays locked keeps the acks behind it from being one frame. A quorum queue's channel
// passes on 32 at a time, and forgets the rest if its connection ends meanwhile.
func TestScatteredCompletesOutliveTheirConnection(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		for range 5 {
			f.send("q", texts(numbered(100)...)...)
			client, proxy := f.proxied()
			r := client.receiver("q")
			messages := client.receive(r, 100)
			f.ok(r.CompleteMessages(f.ctx, messages[1:], nil))
			proxy.Cut()

			r = f.receiver("q")
			f.holds(r, string(messages[0].Body))
			f.ok(r.Close(f.ctx))
		}
	})
}

func TestCompleteReportsAConnectionLostUnderIt(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a", "b")
		client, proxy := f.proxied()
		r := client.receiver("q")
		messages := client.receive(r, 2)
		proxy.Freeze()
		completed := faultGo(f, func() error { return r.CompleteMessages(f.ctx, messages, nil) })
		time.Sleep(silence)
		proxy.Cut()
		proxy.Thaw()
		f.failsWith(completed(), servicebus.CodeLockLost, "2 of 2")
		f.equal(slices.Sorted(slices.Values(f.take(f.receiver("q"), 2))), []string{"a", "b"})
	})
}

// beforeEachFlush has a client call hook before each round trip that confirms acks on a queue. The client must not have connected yet.
func (f *fixture) beforeEachFlush(hook flushHook) {
	transport.Intercept(core.BusOf(f.Client).Transport.Endpoint, func(conn broker.Conn) broker.Conn { return hookedConn{conn, hook} })
}

type flushHook func(ctx context.Context, queue string)

type hookedConn struct {
	broker.Conn
	hook flushHook
}

type hookedReader struct {
	broker.Reader
	queue string
	hook  flushHook
}

func (c hookedConn) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	reader, err := c.Conn.OpenReader(ctx, queue, wake)
	return &hookedReader{reader, queue, c.hook}, err
}

func (r *hookedReader) Flush(ctx context.Context) error {
	r.hook(ctx, r.queue)
	return r.Reader.Flush(ctx)
}

func TestCompletesShareRoundTrips(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		var flushes atomic.Int64
		f.beforeEachFlush(func(context.Context, string) {
			flushes.Add(1)
			time.Sleep(silence)
		})
		r := f.queue(servicebus.Settings{}, numbered(10_000)...)
		messages := f.receive(r, 10_000)
		before := flushes.Load()
		f.ok(r.CompleteMessages(f.ctx, messages[:5000], nil))
		var group errgroup.Group
		for _, m := range messages[5000:] {
			group.Go(func() error { return r.CompleteMessage(f.ctx, m, nil) })
		}
		f.ok(group.Wait())
		// It takes three or four, and more on a machine that is slow to start the goroutines.
		if n := flushes.Load() - before; n < 2 || n > 100 {
			t.Errorf("10,000 completes took %d round trips", n)
		}
		f.ok(f.Close(f.ctx))
		other := f.elsewhere()
		other.holds(other.receiver("q"))
	})
}

func TestCompleteMessagesGoesOnPastAFailure(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		for _, options := range []*servicebus.ReceiverOptions{nil, withoutWaiting} {
			f.queue(servicebus.Settings{}, "a", "b", "c")
			r := f.receiverWith("q", options)
			messages := f.receive(r, 3)
			f.ok(r.CompleteMessages(f.ctx, nil, nil))
			f.ok(r.DeadLetterMessage(f.ctx, messages[1], nil))
			f.failsWith(r.CompleteMessages(f.ctx, append(messages, nil), nil), servicebus.CodeLockLost, "2 of 4", "index 1")
		}
		f.ok(f.Close(f.ctx))
		other := f.elsewhere()
		other.holds(other.receiver("q"))
	})
}

func TestUnwaitedCompletesReachTheBrokerBeforeTheNextOwner(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		f.send("q", inSession("s", "1", "2", "3", "4")...)
		session, err := f.AcceptSessionForQueue(f.ctx, "q", "s", &servicebus.SessionReceiverOptions{CompleteWithoutWaiting: true})
		f.ok(err)
		messages := f.receive(session, 4)
		f.ok(session.CompleteMessage(f.ctx, messages[0], nil))
		f.ok(session.CompleteMessages(f.ctx, messages[1:3], nil))
		f.ok(session.Close(f.ctx))
		other := f.elsewhere()
		other.holds(other.accept("s"), "4")

		_, err = f.NewReceiverForQueue("q", &servicebus.ReceiverOptions{ReceiveMode: servicebus.ReceiveModeReceiveAndDelete, CompleteWithoutWaiting: true})
		f.fails(err, "nothing to complete")
	})
}
