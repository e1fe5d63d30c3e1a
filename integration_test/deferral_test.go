package integration_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// manyDeferred is enough for a client to keep an index of them.
const manyDeferred = 200

// deferNext defers the next n messages, and returns their numbers in the order of their arrival.
func (f *fixture) deferNext(r *servicebus.Receiver, n int) (numbers []int64) {
	f.t.Helper()
	for len(numbers) < n {
		var deferring errgroup.Group
		for _, m := range f.receive(r, min(n-len(numbers), 20)) {
			numbers = append(numbers, *m.SequenceNumber)
			deferring.Go(func() error { return r.DeferMessage(f.ctx, m, nil) })
		}
		f.ok(deferring.Wait())
	}
	return numbers
}

// fetch receives and completes deferred messages, and returns their bodies.
func (f *fixture) fetch(r *servicebus.Receiver, numbers ...int64) []string {
	f.t.Helper()
	messages, err := r.ReceiveDeferredMessages(f.ctx, numbers, nil)
	f.ok(err)
	f.ok(r.CompleteMessages(f.ctx, messages, nil))
	return bodiesOf(messages)
}

func (f *fixture) deferredReady() int {
	f.t.Helper()
	ready, err := core.BusOf(f.Client).Transport.Objects.Ready(f.ctx, names.DeferredQueue("q"))
	f.ok(err)
	return ready
}

func TestManyDeferredMessagesAreTakenOnceAndThenLetGo(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		bodies := numbered(manyDeferred + 1)
		r := f.queue(servicebus.Settings{}, bodies...)
		numbers := f.deferNext(r, manyDeferred)
		for i := 100; i > 50; i -= 2 {
			f.equal(f.fetch(r, numbers[i], numbers[i-1]), []string{bodies[i], bodies[i-1]})
		}
		_, err := r.ReceiveDeferredMessages(f.ctx, []int64{numbers[0], numbers[100]}, nil)
		f.failsWith(err, servicebus.CodeNotFound)
		f.equal(f.fetch(r, f.deferNext(r, 1)...), bodies[manyDeferred:])

		locked, err := r.ReceiveDeferredMessages(f.ctx, numbers[:2], nil)
		f.ok(err)
		f.until("the others are let go", func() bool { return f.deferredReady() == manyDeferred-52 })
		f.ok(r.CompleteMessage(f.ctx, locked[0], nil))
		f.ok(r.AbandonMessage(f.ctx, locked[1], nil))

		left, err := core.BusOf(f.Client).Queues.OpenCursor(f.ctx, names.DeferredQueue("q"))
		f.ok(err)
		defer left.Close(f.ctx)
		all, err := left.TakeAll(f.ctx)
		f.ok(err)
		f.equal(len(all), manyDeferred-51)
		for _, d := range all {
			if returns := wire.Returns(d.Message); returns > 5 { // A busy machine can end a tenure early.
				f.t.Fatalf("a message went back %d times for 28 requests", returns)
			}
		}
	})
}

func TestPeekAndCountsSeeDeferredMessagesThatAnotherHolds(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		bodies := numbered(manyDeferred)
		r, other := f.queue(servicebus.Settings{}, bodies...), f.elsewhere()
		numbers := f.deferNext(r, manyDeferred)
		f.fetch(r, numbers[0])
		f.equal(bodiesOf(other.peek(other.receiver("q"), manyDeferred, new(int64(0)))), bodies[1:])

		f.fetch(r, numbers[1])
		counts, err := core.BusOf(other.Client).Counter.Counts(f.ctx, []catalog.Entity{{Definition: servicebus.Queue{Name: "q"}.Definition()}}, true)
		f.ok(err)
		f.equal(counts[0].Deferred, manyDeferred-2)
	})
}

func TestSeveralProcessesAskForDeferredMessagesAtOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const askers, each = 4, 100
		bodies := numbered(askers * each)
		numbers := f.deferNext(f.queue(servicebus.Settings{}, bodies...), len(bodies))
		got, order := make([]string, len(bodies)), rand.New(rand.NewPCG(1, 2)).Perm(len(bodies))
		var asking errgroup.Group
		for i, client := range []*fixture{f, f, f.elsewhere(), f.elsewhere()} {
			r := client.receiver("q")
			asking.Go(func() error {
				for _, pick := range order[i*each:][:each] {
					messages, err := r.ReceiveDeferredMessages(f.ctx, numbers[pick:pick+1], nil)
					if err != nil {
						return err
					}
					got[pick] = string(messages[0].Body)
					if err := r.CompleteMessage(f.ctx, messages[0], nil); err != nil {
						return err
					}
					time.Sleep(3 * time.Millisecond)
				}
				return nil
			})
		}
		f.ok(asking.Wait())
		f.equal(got, bodies)
		f.equal(len(f.peek(f.receiver("q"), 10, nil)), 0)
	})
}

func TestABusyHolderOfDeferredMessagesLetsGoInTime(t *testing.T) {
	t.Parallel()
	runOn(t, offlineBackends, true, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, numbered(manyDeferred)...)
		numbers, began := f.deferNext(r, manyDeferred), time.Now()
		for i := 0; i == 0 || f.deferredReady() == 0; i++ {
			f.fetch(r, numbers[i])
			time.Sleep(1100 * time.Millisecond) // A call at the very moment of letting go would begin the next claim unseen.
		}
		f.equal(time.Since(began).Round(5*time.Second), browse.MaxClaim)
	})
}

func TestHeldDeferredMessagesOutlastADeliveryLimit(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.setPolicy(broker.Policy{Name: "limit", Pattern: ".*", ApplyTo: "quorum_queues", Definition: routing.Table{"delivery-limit": 3}})
		bodies := numbered(manyDeferred)
		numbers := f.deferNext(f.queue(servicebus.Settings{}, bodies...), manyDeferred)
		const rounds = 6
		for i := range rounds {
			other := f.elsewhere()
			other.fetch(other.receiver("q"), numbers[i])
			f.ok(other.Close(f.ctx))
		}
		f.equal(f.fetch(f.receiver("q"), numbers[rounds:]...), bodies[rounds:])
	})
}

func TestDeferredMessagesAreNotHeldUnderALengthLimit(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.setPolicy(broker.Policy{Name: "limit", Pattern: ".*", Definition: routing.Table{"max-length": 2 * manyDeferred, "overflow": "drop-head"}})
		r := f.queue(servicebus.Settings{}, numbered(manyDeferred)...)
		f.fetch(r, f.deferNext(r, manyDeferred)[manyDeferred-1])
		f.equal(core.BusOf(f.Client).Queues.IsClaimed(f.ctx, names.DeferredQueue("q")), false)
	})
}

func TestHeldDeferredMessagesSurviveACut(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		bodies := numbered(manyDeferred)
		numbers := f.deferNext(f.queue(servicebus.Settings{}, bodies...), manyDeferred)
		holder, proxy := f.proxied()
		r := holder.receiver("q")
		holder.fetch(r, numbers[0])
		proxy.Cut()
		f.until("they are back", func() bool { return f.deferredReady() >= manyDeferred-1 })
		f.equal(holder.fetch(r, numbers[1:]...), bodies[1:])
	})
}

func TestSessionsShareAnIndexOfDeferredMessages(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(withSessions)
		bodies, numbers, sessions := numbered(manyDeferred/4), map[string][]int64{}, map[string]*servicebus.SessionReceiver{}
		for _, id := range []string{"a", "b"} {
			f.send("q", inSession(id, bodies...)...)
			sessions[id] = f.accept(id)
			for range bodies {
				m := f.receiveOne(sessions[id])
				numbers[id] = append(numbers[id], *m.SequenceNumber)
				f.ok(sessions[id].DeferMessage(f.ctx, m, nil))
			}
		}
		_, err := sessions["a"].ReceiveDeferredMessages(f.ctx, numbers["b"][:1], nil)
		f.failsWith(err, servicebus.CodeNotFound)
		for id, session := range sessions {
			got, err := session.ReceiveDeferredMessages(f.ctx, numbers[id][7:9], nil)
			f.ok(err)
			f.equal([]any{bodiesOf(got), *got[0].SessionID}, []any{bodies[7:9], id})
			f.ok(session.CompleteMessage(f.ctx, got[0], nil))
		}
		f.ok(sessions["a"].Close(f.ctx))
		got, err := f.elsewhere().accept("a").ReceiveDeferredMessages(f.ctx, numbers["a"][8:10], nil)
		f.ok(err)
		f.equal(bodiesOf(got), bodies[8:10])
	})
}

func TestLargeDeferredMessagesAreNotAllKeptInMemory(t *testing.T) {
	runOn(t, []string{"offline", "classic"}, false, func(t *testing.T, f *fixture) {
		const large, bound = 200, 150 << 20
		r := f.queue(servicebus.Settings{})
		f.sendLarge("q", large)
		numbers, subjects := f.deferNext(r, large), numbered(large)
		growth := heapGrowth(func() {
			for _, i := range []int{large - 1, 0, 150, 100, 151} {
				got, err := r.ReceiveDeferredMessages(f.ctx, numbers[i:i+1], nil)
				f.ok(err)
				f.equal([]any{*got[0].Subject, len(got[0].Body)}, []any{subjects[i], 1 << 20})
				f.ok(r.CompleteMessage(f.ctx, got[0], nil))
			}
		})
		if t.Log(growth>>20, "MiB"); growth > bound {
			t.Errorf("the heap grew by %d MiB", growth>>20)
		}
		f.until("the others are let go", func() bool { return f.deferredReady() == large-5 })
	})
}

func TestIdenticalForeignMessagesAreBothDeferred(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		twins := slices.Repeat([]broker.Message{{Key: "q", Body: []byte("same")}}, 4)
		f.ok(errors.Join(f.rawConn().Publish(f.ctx, "", twins, true)...))
		numbers := f.deferNext(r, 4)
		f.equal(f.fetch(r, numbers[:2]...), []string{"same", "same"})
		f.equal(f.fetch(r, numbers[2]), []string{"same"})
		f.equal(f.fetch(r, numbers[3], numbers[3]), []string{"same"})
		_, err := r.ReceiveDeferredMessages(f.ctx, numbers[:1], nil)
		f.failsWith(err, servicebus.CodeNotFound)
	})
}

func TestAnExpiredDeferredMessageIsNotFound(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const life = 3 * time.Second
		r := f.queue(servicebus.Settings{})
		f.send("q", &servicebus.Message{Body: []byte("brief"), TimeToLive: new(life)}, about("lasting"))
		numbers := f.deferNext(r, 2)
		time.Sleep(life)
		_, err := r.ReceiveDeferredMessages(f.ctx, numbers, nil)
		f.failsWith(err, servicebus.CodeNotFound, "expired")
		f.equal(f.fetch(r, numbers[1]), []string{"lasting"})
		f.dead("q", "brief", wire.ReasonExpired)
	})
}
