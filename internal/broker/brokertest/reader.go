package brokertest

import (
	"context"
	"errors"
	"slices"

	"github.com/relbus/relbus/internal/broker"
)

var readerCases = []testCase{
	{"Prefetch", prefetch},
	{"EarlierConsumersDoNotCount", earlierConsumersDoNotCount},
	{"CancelIsABarrier", cancelIsABarrier},
	{"ParkStopsTheConsumer", parkStopsTheConsumer},
	{"SeizeGoesFirst", seizeGoesFirst},
	{"Get", get},
	{"MissingQueue", missingQueue},
	{"QueueDeletedUnderConsumer", queueDeletedUnderConsumer},
	{"QueueMadeAnewUnderConsumer", queueMadeAnewUnderConsumer},
	{"CloseRestoresOrder", closeRestoresOrder},
	{"CloseOutlivesItsContext", closeOutlivesItsContext},
}

func prefetch(f *fixture) {
	f.queue("q", nil)
	r := f.reader(f.conn, "q")
	f.must(r.Start(f.ctx, 3))
	f.fill("q", 0, 10)
	first := r.take(3)
	f.equal("ready", f.stats("q").Ready, 7)

	r.settle(broker.Ack, first[:2]...)
	all := slices.Concat(first, r.take(2))
	f.equal("bodies", bodies(all), numbers(0, 5))
	for i, d := range all {
		f.equal("tag", d.Tag, uint64(i+1))
		f.equal("redelivered", d.Redelivered, false)
	}
	f.equal("ready", f.stats("q").Ready, 5)
}

func earlierConsumersDoNotCount(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 10)
	r := f.reader(f.conn, "q")
	f.must(r.Cancel(f.ctx))
	var held []broker.Delivery
	for _, n := range []int{2, 2, 3} {
		held = append(held, r.consume(n)...)
		f.must(r.Cancel(f.ctx))
	}
	f.equal("bodies", bodies(held), numbers(0, 7))
	f.equal("ready", f.stats("q").Ready, 3)

	r.settle(broker.Ack, held...)
	r.Close(f.ctx)
	f.equal("the rest", bodies(f.drain("q", 3)), numbers(7, 10))
}

func cancelIsABarrier(f *fixture) {
	const total = 2000
	f.queue("q", nil)
	f.fill("q", 0, total)
	r := f.reader(f.conn, "q")
	var got []broker.Delivery
	for len(got) < total {
		f.must(r.Start(f.ctx, 100))
		f.must(r.Cancel(f.ctx))
		var err error
		got, err = r.Take(got)
		f.must(err)
		f.equal("taken and ready together", len(got)+f.stats("q").Ready, total)
	}
	f.equal("bodies", bodies(got), numbers(0, total))
}

func parkStopsTheConsumer(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 2)
	r := f.reader(f.conn, "q")
	f.must(r.Start(f.ctx, 5))
	held := r.take(2)
	f.must(r.Park(f.ctx))
	f.fill("q", 2, 5)
	r.settle(broker.Ack, held[0])
	f.must(r.Flush(f.ctx))
	f.equal("the next", bodies(r.consume(1)), numbers(2, 3))
	r.Close(f.ctx)
	f.equal("the rest", bodies(f.drain("q", 4)), numbers(1, 5))
}

func seizeGoesFirst(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 50)
	ordinary, first := f.reader(f.conn, "q"), f.reader(f.conn, "q")
	held := ordinary.consume(1)
	f.must(first.Seize(f.ctx))
	seized := first.take(49)
	ordinary.settle(broker.Ack, held...)
	f.must(ordinary.Flush(f.ctx))
	f.fill("q", 50, 60)
	f.equal("seized", bodies(append(seized, first.take(10)...)), numbers(1, 60))

	first.HandOver(f.ctx)
	for _, want := range numbers(1, 60) {
		held = ordinary.take(1)
		f.equal("handed over", bodies(held), []string{want})
		ordinary.settle(broker.Ack, held...)
	}
}

func get(f *fixture) {
	f.queue("q", nil)
	r := f.reader(f.conn, "q")
	_, ok, err := r.Get(f.ctx)
	f.must(err)
	f.equal("a message in an empty queue", ok, false)

	f.fill("q", 0, 3)
	first, second := r.get(), r.get()
	third := r.consume(1)[0]
	f.equal("bodies", bodies([]broker.Delivery{first, second, third}), numbers(0, 3))
	f.equal("tags", []uint64{first.Tag, second.Tag, third.Tag}, []uint64{1, 2, 3})
	r.settle(broker.Ack, first, third)
	r.Close(f.ctx)
	f.equal("the rest", bodies(f.drain("q", 1)), numbers(1, 2))
}

func missingQueue(f *fixture) {
	f.refused("Start", f.reader(f.conn, "absent").Start(f.ctx, 1), broker.CodeNotFound)
	_, _, err := f.reader(f.conn, "absent").Get(f.ctx)
	f.refused("Get", err, broker.CodeNotFound)
	f.queue("q", nil)
}

func queueDeletedUnderConsumer(f *fixture) {
	for range 5 {
		f.queue("q", nil)
		f.fill("q", 0, 1)
		r := f.reader(f.conn, "q")
		held := r.consume(1)
		f.must(f.dial().DeleteQueue(f.ctx, "q"))
		f.refused("Take", r.awaitFailure(), broker.CodeNotFound)
		f.refused("Settle", r.Settle(held[0].Tag, broker.Ack), broker.CodeNotFound)
		f.refused("Flush", r.Flush(f.ctx), broker.CodeNotFound)
		f.refused("Cancel", r.Cancel(f.ctx), broker.CodeNotFound)
		f.refused("Start", r.Start(f.ctx, 1), broker.CodeNotFound)
		r.Close(f.ctx)
	}
}

// The consumer must learn of it, whether the maker deleted the queue or only found it gone.
func queueMadeAnewUnderConsumer(f *fixture) {
	f.queue("q", nil)
	for _, deleter := range []broker.Conn{f.conn, f.dial()} {
		r := f.reader(f.dial(), "q")
		f.must(r.Start(f.ctx, 1))
		f.must(deleter.DeleteQueue(f.ctx, "q"))
		if deleter != f.conn {
			f.refused("StatQueue", errOf(f.conn.StatQueue(f.ctx, "q")), broker.CodeNotFound)
		}
		f.queue("q", nil)
		if err := r.awaitFailure(); !errors.Is(err, broker.ErrClosed) {
			f.refused("Take", err, broker.CodeNotFound)
		}
		f.equal("the new queue's consumers", f.stats("q").Consumers, 0)
	}
}

func closeRestoresOrder(f *fixture) {
	const total = 1000
	f.queue("q", nil)
	f.fill("q", 0, total)
	for name, hold := range map[string]func(*reader){
		"one consumer": func(r *reader) { r.consume(800) },
		"not taken":    func(r *reader) { f.must(r.Start(f.ctx, 800)) },
		"gets": func(r *reader) {
			for range 150 {
				r.get()
			}
		},
		"many consumers and gets": func(r *reader) {
			for range 70 {
				r.get()
				r.consume(5)
				f.must(r.Cancel(f.ctx))
			}
			r.consume(100)
		},
	} {
		r := f.reader(f.conn, "q")
		hold(r)
		r.Close(f.ctx)
		f.failed("Take after Close", errOf(r.Take(nil)), broker.ErrClosed)
		f.equal("the order after "+name, bodies(f.drain("q", total)), numbers(0, total))
		f.fill("q", 0, total)
	}
}

func closeOutlivesItsContext(f *fixture) {
	f.queue("q", nil)
	f.fill("q", 0, 3)
	r := f.reader(f.conn, "q")
	r.settle(broker.Ack, r.consume(3)[0])
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	r.Close(ended)
	r.Close(ended)
	f.equal("the rest", bodies(f.drain("q", 2)), numbers(1, 3))
}
