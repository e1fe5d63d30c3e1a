package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var streamCases = []testCase{
	{"StreamShowsEveryConfirmedRecord", streamShowsEveryConfirmedRecord},
	{"StreamFromAnOffset", streamFromAnOffset},
	{"StreamWindows", streamWindows},
	{"FollowingAStream", followingAStream},
	{"EmptyAndMissingStreams", emptyAndMissingStreams},
}

func (f *fixture) stream(name string) {
	f.Helper()
	f.queue(name, routing.Table{"x-queue-type": "stream"})
}

func (f *fixture) read(from broker.Position) (records []string, next int64) {
	f.Helper()
	var last int64
	next, err := f.conn.ReadStream(f.ctx, "s", from, func(offset int64, body []byte) { records, last = append(records, string(body)), offset })
	f.must(err)
	if len(records) > 0 {
		f.equal("the last record's offset", last, next-1)
	}
	return records, next
}

func streamShowsEveryConfirmedRecord(f *fixture) {
	f.stream("s")
	var from broker.Position
	written := 0
	for _, news := range slices.Repeat([]int{1, 0, 1, 7, 0, 300}, 10) {
		f.fill("s", written, written+news)
		records, next := f.read(from)
		f.equal("records", records, numbers(written, written+news))
		written += news
		f.equal("next", next, int64(written))
		from.Offset = next
	}
}

func streamFromAnOffset(f *fixture) {
	const total = 7000
	f.stream("s")
	f.fill("s", 0, total)
	for _, offset := range []int{0, 1, 3333, total - 1, total} {
		records, next := f.read(broker.Position{Offset: int64(offset)})
		f.equal("records", records, numbers(offset, total))
		f.equal("next", next, int64(total))
	}
}

func streamWindows(f *fixture) {
	const total = 5000
	f.stream("s")
	f.fill("s", 0, total-1)
	f.fill("s", total-1, total) // So the last chunk has one record.
	for _, c := range []struct {
		from       broker.Position
		first, end int
	}{
		{broker.Position{Window: 10}, total - 11, total},
		{broker.Position{Window: 10, Offset: total - 3}, total - 3, total},
		{broker.Position{Window: 2 * total}, 0, total},
		{broker.Position{End: 1}, 0, 1},
		{broker.Position{Offset: 777, End: 778}, 777, 778},
		{broker.Position{Offset: 100, End: 4100}, 100, 4100},
		{broker.Position{Offset: total - 2, End: total + 5}, total - 2, total},
	} {
		records, _ := f.read(c.from)
		f.equal(fmt.Sprintf("records at %+v", c.from), records, numbers(c.first, c.end))
	}
}

func followingAStream(f *fixture) {
	const total = 5000 // More than one grant of credit.
	follow := func(each func(body string) bool) error {
		return f.conn.FollowStream(f.ctx, "s", 1, func(_ int64, body []byte) bool { return each(string(body)) })
	}
	f.refused("a missing stream", follow(nil), broker.CodeNotFound)

	f.stream("s")
	f.fill("s", 0, 3)
	var records []string
	f.must(follow(func(body string) bool {
		if records = append(records, body); len(records) == 2 {
			f.fill("s", 3, total)
		}
		return len(records) < total-1
	}))
	f.equal("records", records, numbers(1, total))

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	err := f.conn.FollowStream(ctx, "s", total-1, func(int64, []byte) bool { cancel(); return true })
	f.equal("the context ends the wait", errors.Is(err, context.Canceled), true)
}

func emptyAndMissingStreams(f *fixture) {
	_, err := f.conn.ReadStream(f.ctx, "s", broker.Position{}, func(int64, []byte) {})
	f.refused("a missing stream", err, broker.CodeNotFound)

	f.stream("s")
	records, next := f.read(broker.Position{})
	f.equal("records", len(records), 0)
	f.equal("next", next, int64(0))

	f.queue("q", nil)
	f.fill("q", 0, 1)
	_, err = f.conn.ReadStream(f.ctx, "q", broker.Position{}, func(int64, []byte) {})
	f.refused("a queue that is no stream", err, broker.CodePrecondition)
	f.awaitReady("q", 1)
}
