package integration_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

// partitioned makes subscription "t/s". It reports false, having checked the
// error, on a broker that lacks the consistent-hash exchange.
func (f *fixture) partitioned(n int) bool {
	f.t.Helper()
	err := f.Ensure(f.ctx, servicebus.Topology{servicebus.Subscription{Topic: "t", Name: "s", Settings: servicebus.Settings{Partitions: n}}}, nil)
	if err != nil && !f.offline && strings.Contains(err.Error(), "plugin") {
		f.fails(err, "rabbitmq-plugins enable rabbitmq_consistent_hash_exchange")
		f.equal(f.objects(), []string{})
		return false
	}
	f.ok(err)
	return true
}

func keyed(key, body string) *servicebus.Message {
	return &servicebus.Message{PartitionKey: &key, Body: []byte(body)}
}

// interleaved has the bodies of numbered(each) for every key, with the keys taking turns.
func interleaved(keys, each int) (messages []*servicebus.Message) {
	for _, body := range numbered(each) {
		for key := range keys {
			messages = append(messages, keyed(fmt.Sprint("key", key), body))
		}
	}
	return messages
}

func TestPartitionHandsOutOneMessagePerKey(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		if !f.partitioned(1) {
			return
		}
		f.send("t", keyed("a", "a1"), keyed("a", "a2"), keyed("b", "b1"))
		f.equal(bodiesOf(f.peek(f.receiver("t/s"), 5, nil)), []string{"a1", "a2", "b1"})
		r, other := f.receiver("t/s"), f.elsewhere()
		got := f.receive(r, 2)
		f.equal(bodiesOf(got), []string{"a1", "b1"})
		f.holds(r)
		waiting := other.receiver("t/s")
		other.holds(waiting)

		f.ok(r.CompleteMessage(f.ctx, got[1], nil))
		f.ok(r.AbandonMessage(f.ctx, got[0], nil))
		m := other.receiveOne(waiting)
		f.equal([]any{string(m.Body), m.DeliveryCount}, []any{"a1", uint32(2)})
		f.ok(waiting.CompleteMessage(f.ctx, m, nil))
		other.holds(waiting, "a2")
	})
}

func TestPartitionsKeepEachKeyInOrderAcrossConsumers(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		if !f.partitioned(4) {
			return
		}
		const keys, each = 20, 60
		f.send("t", interleaved(keys, each)...)

		var (
			group   errgroup.Group
			mu      sync.Mutex
			byKey   = map[string][]string{}
			workers = map[int]bool{}
			count   int
		)
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		for worker := range 3 {
			r := f.elsewhere().receiver("t/s")
			group.Go(func() error {
				for ctx.Err() == nil {
					batch, _ := r.ReceiveMessages(ctx, 4, nil)
					time.Sleep(20 * time.Millisecond) // Slow enough for partitions to change hands.
					for _, m := range batch {
						mu.Lock()
						byKey[*m.PartitionKey], workers[worker] = append(byKey[*m.PartitionKey], string(m.Body)), true
						if count++; count == keys*each {
							stop()
						}
						mu.Unlock()
						if err := r.CompleteMessage(f.ctx, m, nil); err != nil {
							return err
						}
					}
				}
				return nil
			})
		}
		f.ok(group.Wait())
		f.equal([]any{len(byKey), len(workers) > 1}, []any{keys, true})
		for _, bodies := range byKey {
			f.equal(bodies, numbered(each))
		}
	})
}
