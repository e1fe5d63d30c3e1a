package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/servicebus"
)

var historyLength = flag.Uint("history", 200_000, "the duplicate ids, cancelled schedules and settings changes before a client starts")

// history is something that a virtual host has a record of, and the call that makes a new client read that.
type history struct {
	name string
	// write leaves so many in a virtual host.
	write func(ctx context.Context, a *arena, n int) error
	// prepare, if set, comes before each start, and is not timed.
	prepare   func(ctx context.Context, a *arena) error
	firstCall func(ctx context.Context, a *arena, client *servicebus.Client) error
}

var histories = []history{
	{name: "duplicate ids", write: writeIDs, firstCall: sendIdentified},
	{name: "cancelled schedules", write: writeCancellations, prepare: scheduleOne, firstCall: func(ctx context.Context, _ *arena, client *servicebus.Client) error {
		receiver, err := client.NewReceiverForQueue(queue, nil)
		if err != nil {
			return err
		}
		return completeEach(ctx, receiver, 1)
	}},
	{name: "settings changes", write: writeSettings, firstCall: sendIdentified},
}

func measureStart(ctx context.Context, a *arena, r *report) error {
	n := int(*historyLength)
	for _, h := range histories {
		var (
			starts [2]func() (float64, error)
			kib    [2]series
		)
		for i, length := range []int{n, 0} {
			if err := a.open(ctx); err != nil {
				return err
			}
			// The writer has gone, so that nothing of its work is left to do.
			if err := errors.Join(h.write(ctx, a, length), a.client.Close(ctx)); err != nil {
				return err
			}
			host := *a
			starts[i] = func() (float64, error) {
				took, heap, err := host.start(ctx, h)
				kib[i] = append(kib[i], float64(heap)/1024)
				return took.Seconds() * 1000, err
			}
		}
		after, without, err := a.alternate(starts[0], starts[1])
		if err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		}
		r.add(row{fmt.Sprintf("a client's start after %d %s", n, h.name), a.queueType, "%.1f ms", after, "after none", without, atMost(3)})
		r.add(row{"its heap then", a.queueType, "%.0f KiB", kib[0][1:], "after none", kib[1][1:], target{}})
	}
	return nil
}

// start times a new client up to the end of its first call, and says how much memory it then holds.
func (a *arena) start(ctx context.Context, h history) (took time.Duration, heap int64, err error) {
	if h.prepare != nil {
		if err := h.prepare(ctx, a); err != nil {
			return 0, 0, err
		}
	}
	before, began := liveHeap(), time.Now()
	client, err := servicebus.NewClientFromConnectionString(a.url, nil)
	if err != nil {
		return 0, 0, err
	}
	err = h.firstCall(ctx, a, client)
	took, heap = time.Since(began), liveHeap()-before
	return took, heap, errors.Join(err, client.Close(ctx))
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only moves what the pools hold.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func sendIdentified(ctx context.Context, a *arena, client *servicebus.Client) error {
	sender, err := client.NewSender(queue, nil)
	if err != nil {
		return err
	}
	return sender.SendMessage(ctx, &servicebus.Message{Body: a.body, MessageID: new(rand.Text())}, nil)
}

// writeIDs sends from many goroutines, in small batches, and checks that the first id is still known.
func writeIDs(ctx context.Context, a *arena, n int) error {
	const perBatch = 10
	if err := a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: queue, Settings: detecting}}, nil); err != nil || n == 0 {
		return err
	}
	sender, err := a.client.NewSender(queue, nil)
	if err != nil {
		return err
	}
	first := &servicebus.Message{MessageID: new("first")}
	return cmp.Or(
		sender.SendMessage(ctx, first, nil),
		identifiedBatches(sender, nil, perBatch, a.callers)(ctx, n-1),
		sender.SendMessage(ctx, first, nil),
		a.check(n))
}

// writeCancellations cancels one number at a time, as the most records make the longest history.
func writeCancellations(ctx context.Context, a *arena, n int) error {
	sender, err := a.client.NewSender(queue, nil)
	if err != nil {
		return err
	}
	numbers := core.BusOf(a.client).Transport.Process.Sequencer
	return singly(a.callers, func(ctx context.Context) error {
		return sender.CancelScheduledMessages(ctx, []int64{numbers.Next()}, nil)
	})(ctx, n)
}

// scheduleOne leaves a scheduled message that is due.
func scheduleOne(ctx context.Context, a *arena) error {
	client, err := servicebus.NewClientFromConnectionString(a.url, nil)
	if err != nil {
		return err
	}
	sender, err := client.NewSender(queue, nil)
	if err == nil {
		_, err = sender.ScheduleMessages(ctx, []*servicebus.Message{{Body: a.body}}, time.Now().Add(-time.Second), nil)
	}
	return errors.Join(err, client.Close(ctx))
}

// writeSettings changes a subscription's rule. It stores the records directly, since each call of Ensure also lists the virtual host.
func writeSettings(ctx context.Context, a *arena, n int) error {
	const perWrite = 50
	subscription := func(version int) servicebus.FilteredSubscription {
		return servicebus.FilteredSubscription{Topic: "events", Name: "s", Rules: []filter.Rule{{Filter: filter.SQL{Expression: "n > " + strconv.Itoa(version)}}}}
	}
	if err := a.client.Ensure(ctx, servicebus.Topology{subscription(0)}, nil); err != nil {
		return err
	}
	bus := core.BusOf(a.client)
	for written := 0; written < n; {
		var records []catalog.Record
		for ; written < n && len(records) < perWrite; written++ {
			records = append(records, catalog.NewRecord(subscription(1+written).Definition(), bus.Transport.Process.Sequencer.Next()))
		}
		if err := bus.Entities.Catalog.Write(ctx, records...); err != nil {
			return err
		}
	}
	return nil
}
