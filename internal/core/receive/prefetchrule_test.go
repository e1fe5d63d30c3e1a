package receive

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestNewPrefetch(t *testing.T) {
	for name, c := range map[string]struct {
		handedOut, size int
		ago             time.Duration
		window          window
		want, prefetch  int
	}{
		"the first consumer gets what is asked for": {want: 10, prefetch: 10},
		"a window with room will do":                {window: window{10, 5}, want: 5},
		"as will one that is half free":             {window: window{10, 5}, want: 10},
		"a full window grows by what is asked for":  {window: window{10, 10}, want: 3, prefetch: 13},
		"a small one grows to it":                   {window: window{10, 0}, want: 20, prefetch: 20},
		"up to AMQP's limit":                        {window: window{65_000, 65_000}, want: 5000, prefetch: amqpMaxPrefetch},
		"a quick receiver takes ahead":              {handedOut: 300, want: 1, prefetch: 300},
		"but only by doubling":                      {handedOut: 300, window: window{200, 0}, want: 1},
		"or up to the most":                         {handedOut: 5000, window: window{600, 0}, want: 1, prefetch: maxPrefetch},
		"fewer if they are large":                   {handedOut: 300, size: 1 << 20, want: 1, prefetch: 16},
		"even if more are asked for":                {size: 1 << 20, want: 100, prefetch: 32},
		"its pace counts for one more window":       {handedOut: 300, ago: paceWindow, want: 1, prefetch: 300},
		"and is then forgotten":                     {handedOut: 300, ago: 2 * paceWindow, want: 1, prefetch: 1},
	} {
		rule := prefetchRule{averageSize: c.size}
		rule.handedOut(epoch, c.handedOut)
		if got := rule.newPrefetch(c.window, c.want, epoch.Add(c.ago)); got != c.prefetch {
			t.Errorf("%s: got %d, want %d", name, got, c.prefetch)
		}
	}
}

func TestAReceiverAlwaysGetsRoomAndNeverTooMuch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := prefetchRule{averageSize: rapid.IntRange(0, 32<<20).Draw(t, "size")}
		rule.handedOut(epoch, rapid.IntRange(0, 3000).Draw(t, "handed out"))
		w := window{prefetch: rapid.IntRange(0, amqpMaxPrefetch).Draw(t, "prefetch")}
		w.inFlight = rapid.IntRange(0, w.prefetch).Draw(t, "in flight")
		want := rapid.IntRange(1, MaxReceive).Draw(t, "want")

		next := rule.newPrefetch(w, want, epoch)
		switch unasked := min(maxPrefetch, maxPrefetchBytes/max(rule.averageSize, 1)); {
		case next == 0 && w.inFlight == w.prefetch:
			t.Fatal("the broker can push nothing, so the receiver would wait for ever")
		case next == 0:
		case next < want && (next+1)*rule.averageSize <= maxReadyBytes, next > 1 && next*rule.averageSize > maxReadyBytes, next > amqpMaxPrefetch, next > max(want+w.inFlight, w.prefetch, unasked):
			t.Fatalf("the new prefetch is %d", next)
		case rule.newPrefetch(window{prefetch: next}, want, epoch) != 0:
			t.Fatalf("a consumer with a prefetch of %d is replaced at once", next)
		}
	})
}

func TestPartitionsShareAByteLimit(t *testing.T) {
	for size, want := range map[int]int{0: partitionPrefetch, 1 << 10: partitionPrefetch, 1 << 20: 8, 16 << 20: 1} {
		if got := (&prefetchRule{averageSize: size}).ofPartition(4); got != want {
			t.Errorf("for messages of %d bytes: got %d, want %d", size, got, want)
		}
	}
}

func TestSmallMessagesEarnNoPrefetchWhileLargeOnesAreToComeAgain(t *testing.T) {
	var r prefetchRule
	r.handedOut(epoch, maxPrefetch)
	r.overflowed(100, 1<<20)
	for range 100 {
		r.arrived(1, 10)
	}
	if got := r.ahead(epoch); got != maxPrefetchBytes>>20 {
		t.Errorf("before all have come again, it takes %d ahead", got)
	}
	for range 20 {
		r.arrived(1, 10)
	}
	if got := r.ahead(epoch); got != maxPrefetch {
		t.Errorf("afterwards it takes %d ahead", got)
	}
}
