package receive

import (
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

func TestAConsumerRunsOnWhileABatchIsSettled(t *testing.T) {
	for name, c := range map[string]struct {
		sinceAck time.Duration
		surplus  []uint64
		stops    bool
	}{
		"between two acks":            {settlingPace / 2, nil, false},
		"not after a pause":           {settlingPace, nil, true},
		"nor if it has sent too much": {0, []uint64{7}, true},
	} {
		channel := newQueueChannel(sharedChannel, "q", nil)
		channel.window, channel.ready.out, channel.lastAcked, channel.surplus = window{3, 2}, 2, epoch.Add(-c.sinceAck), c.surplus
		if got := channel.shouldRelease(demand{lastUsed: epoch.Add(-idleAfter)}, epoch); got != c.stops {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWhenAPrefetchGoesBack(t *testing.T) {
	var (
		idle    = demand{lastUsed: epoch.Add(-idleAfter)}
		between = demand{lastUsed: epoch}
		waiting = demand{waiting: 1}
	)
	ready := func(since time.Duration, attempts uint32) *unackedMessage {
		return &unackedMessage{msg: &broker.Message{}, readySince: epoch.Add(-since), attempts: attempts}
	}
	for name, c := range map[string]struct {
		kind   channelKind
		demand demand
		ready  *unackedMessage
		want   bool
	}{
		"when the receiver is idle":         {sharedChannel, idle, ready(0, 0), true},
		"not between two receives":          {sharedChannel, between, ready(idleAfter, 0), false},
		"unless it has gone stale":          {sharedChannel, between, ready(staleAfter, 0), true},
		"never while a receiver waits":      {sharedChannel, waiting, ready(staleAfter, 0), false},
		"an abandoned one after a moment":   {sharedChannel, idle, ready(idleAfter, 1), true},
		"not at once":                       {sharedChannel, idle, ready(0, 1), false},
		"an idle partition":                 {partitionChannel, idle, nil, true},
		"not a busy one":                    {partitionChannel, waiting, ready(staleAfter, 0), false},
		"never a session":                   {sessionChannel, idle, ready(staleAfter, 0), false},
		"a deferred message that came back": {deferredChannel, waiting, ready(0, 0), true},
	} {
		channel := newQueueChannel(c.kind, "q", nil)
		if c.ready != nil {
			channel.ready.push(c.ready)
		}
		if got := channel.shouldRelease(c.demand, epoch); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
