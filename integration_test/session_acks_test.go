package integration_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/servicebus"
)

// holdBackAnAck returns a keeper that has completed "a" and "b" of three messages. The flush of the first ack has stalled, and the second waits for the next.
func holdBackAnAck(f *fixture) (*fixture, *servicebus.SessionReceiver) {
	f.queue(withSessions)
	f.send("q", inSession("s", "a", "b", "c")...)
	keeper, stalls := f.elsewhere(), &atomic.Bool{}
	keeper.beforeEachFlush(func(ctx context.Context, queue string) {
		if queue == "q" && stalls.Swap(false) {
			<-ctx.Done()
		}
	})
	s, err := keeper.AcceptSessionForQueue(f.ctx, "q", "s", &servicebus.SessionReceiverOptions{CompleteWithoutWaiting: true})
	f.ok(err)
	held := keeper.receive(s, 2)
	stalls.Store(true)
	for _, m := range held {
		f.ok(s.CompleteMessage(f.ctx, m, nil))
		time.Sleep(time.Millisecond)
	}
	f.equal(stalls.Load(), false)
	return keeper, s
}

// A new keeper takes the parked messages first, so a completed one that came again would follow a later one.
func TestAKeeperParksNothingAheadOfAnAck(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		keeper, _ := holdBackAnAck(f)
		time.Sleep(31 * time.Second)
		keeper.crash()
		f.holds(f.accept("s"), "c")
	})
}

func TestWhatAKeeperHasPurgedStaysGoneThroughItsCrash(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		keeper, s := holdBackAnAck(f)
		f.ok(s.Close(f.ctx))
		purged, err := core.BusOf(keeper.Client).Counter.PurgeReady(f.ctx, catalog.Entity{Definition: servicebus.Queue{Name: "q", Settings: withSessions}.Definition()})
		f.ok(err)
		keeper.crash()
		f.equal(purged, 1)
		f.holds(f.accept("s"))
	})
}

// The changed copy is parked, and gives way to the original for as long as the broker lacks that one's ack.
func TestModifiedPropertiesOutliveTheKeeper(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		keeper, s := holdBackAnAck(f)
		modified := map[string]any{"step": "two"}
		f.ok(s.AbandonMessage(f.ctx, keeper.receiveOne(s), &servicebus.AbandonMessageOptions{PropertiesToModify: modified}))
		keeper.crash()
		f.equal(f.receiveOne(f.accept("s")).ApplicationProperties, modified)
	})
}
