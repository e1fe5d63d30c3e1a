package brokertest

import (
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var streamCases = []testCase{
	{"StreamShowsEveryConfirmedRecord", streamShowsEveryConfirmedRecord},
	{"StreamFromAnOffset", streamFromAnOffset},
	{"StreamSince", streamSince},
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

func streamSince(f *fixture) {
	const total = 5000
	f.stream("s")
	f.fill("s", 0, total)
	records, next := f.read(broker.Position{Since: time.Now().Add(-time.Hour)})
	f.equal("recent records", records, numbers(0, total))
	f.equal("next", next, int64(total))

	// Older records may be skipped, but the position must be right.
	records, next = f.read(broker.Position{Since: time.Now().Add(time.Hour)})
	f.equal("old records", records, numbers(total-len(records), total))
	f.equal("next", next, int64(total))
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
