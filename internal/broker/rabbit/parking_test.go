package rabbit

import (
	"math"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

// parkingFixture has a clock, and holders whose deliveries are tagged from 10 times their source.
type parkingFixture struct {
	parking
	t   *testing.T
	now time.Time
}

func (f *parkingFixture) cancelled(source, held int) *holder {
	h := &holder{source: source, first: uint64(10 * source), held: held}
	f.add(h, f.now)
	return h
}

func (f *parkingFixture) parksAfter(d time.Duration, h *holder, queued ...settlement) bool {
	f.now = f.now.Add(d)
	return f.park(h, &consumer{}, queued, math.MaxInt, f.now)
}

func (f *parkingFixture) check(holds bool, what string) {
	f.t.Helper()
	if !holds {
		f.t.Fatal("not so:", what)
	}
}

func acksOf(h *holder, offsets ...uint64) (acks []settlement) {
	for _, offset := range offsets {
		acks = append(acks, settlement{tag: h.first + offset, source: h.source})
	}
	return acks
}

func TestParkingWaitsForAPauseInVerdicts(t *testing.T) {
	f := &parkingFixture{t: t}
	f.cancelled(1, 0)
	f.check(f.next() == nil, "a consumer that holds nothing is forgotten")

	busy, quiet := f.cancelled(2, 3), f.cancelled(3, 1)
	f.check(!f.parksAfter(parkDelay/2, busy), "it is not parked at once")
	f.sending(acksOf(busy, 0), f.now)
	f.check(f.next() == quiet, "a verdict delays only its own consumer")
	f.check(f.parksAfter(parkDelay/2, quiet) && !f.parksAfter(0, busy), "only the quiet one is parked")
	f.check(!f.parksAfter(parkDelay, busy, acksOf(busy, 1)...), "a queued verdict prevents it")
	f.sending(acksOf(busy, 1, 2), f.now)
	f.check(f.next() == nil && !f.parksAfter(parkDelay, busy), "an emptied consumer is not parked")
}

func TestParkingIsUndoneForEachVerdict(t *testing.T) {
	f := &parkingFixture{t: t}
	h, other := f.cancelled(1, 2), f.cancelled(2, 1)
	for i := range uint64(2) {
		f.check(f.parksAfter(parkDelay, h) && !f.parksAfter(parkDelay, h), "it is parked once")
		f.check(f.inTheWay(acksOf(other, 0), f.now) == nil, "another's verdict passes")
		f.check(f.inTheWay(append(acksOf(other, 0), acksOf(h, i)...), f.now) == h, "its own waits")
		f.unparked(h, f.now)
		f.check(f.inTheWay(acksOf(h, i), f.now) == nil, "its own passes after the cancel")
		f.sending(acksOf(h, i), f.now)
	}
	f.check(len(f.holders) == 1, "it is forgotten once empty")
}

func TestParkingOnStandby(t *testing.T) {
	f := &parkingFixture{t: t}
	h := f.cancelled(1, 4)
	f.check(len(f.hurry(f.now)) == 0, "there is no hurry before it")
	f.onStandby = true
	f.check(len(f.hurry(f.now)) == 1 && f.parksAfter(0, h), "a holder is parked at once")
	f.check(f.inTheWay(acksOf(h, 0), f.now) == h, "a lone ack makes no room")
	f.unparked(h, f.now)
	f.sending(acksOf(h, 0), f.now)
	f.check(len(f.hurry(f.now)) == 1 && f.parksAfter(0, h), "it is parked again at once")

	f.check(f.inTheWay(acksOf(h, 1), f.now.Add(runPace)) == h, "nor does an ack after a pause")
	f.check(f.inTheWay([]settlement{{source: 1, verdict: broker.Requeue}}, f.now) == h, "nor a requeue, which would come straight back")
	f.check(f.inTheWay(acksOf(h, 1), f.now.Add(runPace/2)) == nil, "an ack in a run passes")
	f.sending(acksOf(h, 1), f.now)
	f.check(h.hasRoom && h.due.Equal(f.now.Add(runPace)), "its room is taken away when the run is over")
	f.check(len(f.endStandby()) == 1 && f.inTheWay(acksOf(h, 2), f.now) == h, "or the standby")
}

func TestParkingOwesACancelAfterAVerdictThatCouldNotWait(t *testing.T) {
	f := &parkingFixture{t: t}
	h := f.cancelled(1, 1)
	f.parksAfter(parkDelay, h)
	f.sending(acksOf(h, 0), f.now)
	f.check(f.next() == h && h.hasRoom, "it is due a cancel")
	f.delivered(h, f.now)
	f.check(f.next() == h && !h.inDoubt, "a delivery is no surprise, and the cancel is still due")
	f.unparked(h, f.now)
	f.check(f.parksAfter(parkDelay, h), "it is parked again for that delivery")
}

func TestParkingStopsAtAnUnexpectedDelivery(t *testing.T) {
	f := &parkingFixture{t: t}
	h, parked, waiting := f.cancelled(1, 2), f.cancelled(2, 1), f.cancelled(3, 1)
	f.parksAfter(parkDelay, h)
	f.parksAfter(0, parked)
	f.delivered(h, f.now)
	f.check(!f.parksAfter(parkDelay, waiting) && !f.parksAfter(parkDelay, f.cancelled(4, 1)), "no more are parked")
	f.check(f.inTheWay(acksOf(parked, 0), f.now) == parked, "one that is parked must still be cancelled")

	f.unparked(h, f.now)
	f.forgetIdle()
	verdicts := acksOf(h, 0, 1)
	f.sending(verdicts, f.now)
	f.check(verdicts[0].verdict == broker.Requeue, "the verdict that could hit the new delivery cannot remove it")
	f.check(verdicts[1].verdict == broker.Ack, "the others stand")
}

func TestParkingLeavesRoomForARunningConsumer(t *testing.T) {
	f := &parkingFixture{t: t}
	const limit = 3
	holders := []*holder{f.cancelled(1, 1), f.cancelled(2, 1), f.cancelled(3, 1)}
	for i, h := range holders {
		f.check(f.park(h, &consumer{}, nil, limit, f.now.Add(parkDelay)) == (i < limit-1), "all but one of the limit are parked")
	}
	f.unparked(holders[0], f.now)
	f.check(f.park(holders[2], &consumer{}, nil, limit, f.now.Add(time.Second)), "a place that is freed is taken")
}

func TestADeliveryWaitsForOneToAParkedConsumer(t *testing.T) {
	f := &parkingFixture{t: t}
	f.parksAfter(parkDelay, f.cancelled(1, 1))
	r := &reader{conn: &conn{}, parking: f.parking}

	var running sync.WaitGroup
	running.Go(func() { r.accept(&amqp.Delivery{DeliveryTag: 2}, &consumer{source: 2}) })
	time.Sleep(parkDelay)
	r.accept(&amqp.Delivery{DeliveryTag: 1}, &consumer{source: 1})
	running.Wait()
	f.check(len(r.acks.queued) == 0, "neither is taken for dropped")
	f.check(len(r.inbox) == 2 && r.inbox[0].Tag == 1, "they keep their order")
}
