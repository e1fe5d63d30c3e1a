package rabbit

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/relbus/relbus/internal/broker"
)

// The frames, read as a broker reads them, must give each tag its own verdict. It sorts the requeues of a commit.
func TestAckTrackerSettlesExactlyWhatItWasTold(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var l ackTracker
		var last uint64
		var unsettled, wantRequeues, gotRequeues []uint64
		atBroker := map[uint64]bool{}
		want, got := map[uint64]broker.Verdict{}, map[uint64]broker.Verdict{}

		read := func(frame settlement) {
			if !atBroker[frame.tag] {
				t.Fatalf("seed %d: tag %d is unknown to the broker", seed, frame.tag)
			}
			for _, tag := range slices.Sorted(maps.Keys(atBroker)) {
				if tag == frame.tag || frame.count > 1 && tag < frame.tag {
					delete(atBroker, tag)
					got[tag] = frame.verdict
					if frame.verdict == broker.Requeue {
						gotRequeues = append(gotRequeues, tag)
					}
				}
			}
		}
		drain := func() {
			for frames := l.drain(nil, 4); len(frames) > 0; {
				n, committed := commitLength(frames), len(gotRequeues)
				for _, frame := range frames[:n] {
					read(frame)
				}
				slices.Sort(gotRequeues[committed:])
				frames = frames[n:]
			}
		}
		for range 200 {
			switch n := random.IntN(20); {
			case n == 0:
				drain()
			case n < 10 || len(unsettled) == 0:
				if n == 1 { // a delivery that the library drops
					last++
					atBroker[last], want[last] = true, broker.Requeue
					wantRequeues = append(wantRequeues, last)
				}
				last++
				atBroker[last], unsettled = true, append(unsettled, last)
				l.deliver(last, int(last/16))
			default:
				i := random.IntN(len(unsettled)) * random.IntN(2)
				tag, verdict := unsettled[i], broker.Verdict(random.IntN(3))
				unsettled = slices.Delete(unsettled, i, i+1)
				if want[tag] = verdict; verdict == broker.Requeue {
					wantRequeues = append(wantRequeues, tag)
				}
				if !l.settle(tag, verdict) || l.settle(tag, verdict) {
					t.Fatalf("seed %d: tag %d did not settle just once", seed, tag)
				}
			}
		}
		drain()
		if !maps.Equal(got, want) || !slices.Equal(gotRequeues, wantRequeues) {
			t.Fatalf("seed %d: the broker saw\n%v %v\nwant\n%v %v", seed, got, gotRequeues, want, wantRequeues)
		}
	}
}

func TestAckTrackerCoalesces(t *testing.T) {
	var l ackTracker
	for tag := range uint64(100) {
		l.deliver(tag+1, 1)
	}
	for tag := uint64(60); tag > 0; tag-- {
		l.settle(tag, broker.Ack)
	}
	l.requeueAll()
	want := []settlement{
		{tag: 60, verdict: broker.Ack, source: 1, count: 60, commands: 1},
		{tag: 92, verdict: broker.Requeue, source: 1, count: 32, commands: 1},
		{tag: 100, verdict: broker.Requeue, source: 1, count: 8, commands: 1},
	}
	if got := l.drain(nil, 32); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
