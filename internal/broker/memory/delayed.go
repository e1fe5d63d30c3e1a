package memory

import (
	"cmp"
	"slices"
	"time"
)

// The values of "delayed-retry-type": which returned messages a quorum queue hides for a while.
const (
	delayNone     = "disabled"
	delayAll      = "all"
	delayFailed   = "failed"   // those of a lost channel
	delayReturned = "returned" // those given back by a nack
)

// delayedRetry is a queue's setting. The zero value delays nothing.
type delayedRetry struct {
	which        string
	step, atMost int64 // milliseconds
}

// resolveDelayedRetry takes the merged values of the three keys.
func resolveDelayedRetry(which, low, high any) delayedRetry {
	d := delayedRetry{which: valueOr(which, delayNone), step: valueOr[int64](low, 0), atMost: valueOr[int64](high, 0)}
	if d.step <= 0 {
		return delayedRetry{}
	}
	if d.atMost <= 0 {
		d.atMost = d.step
	}
	return d
}

// after is how long a returned message stays hidden, given how often it has failed in all.
func (d delayedRetry) after(failed bool, failures int64) time.Duration {
	if d.which == delayAll || d.which == delayFailed && failed || d.which == delayReturned && !failed {
		return time.Duration(min(d.step*max(1, failures), d.atMost)) * time.Millisecond
	}
	return 0
}

// delayed holds the hidden messages. They are not ready, but count towards the length limits.
type delayed struct {
	entries []delayedEntry // soonest first
	bytes   int64
}

type delayedEntry struct {
	entry
	readyAt int64
}

func (q *queue) hide(e entry, delay time.Duration) {
	hidden := delayedEntry{e, time.Now().Add(delay).UnixNano()}
	i, _ := slices.BinarySearchFunc(q.delayed.entries, hidden, func(a, b delayedEntry) int {
		return cmp.Or(cmp.Compare(a.readyAt, b.readyAt), cmp.Compare(a.order, b.order))
	})
	q.delayed.entries = slices.Insert(q.delayed.entries, i, hidden)
	q.delayed.bytes += int64(len(e.Body))
	q.wakeBy(hidden.readyAt)
}

// revealDue makes ready the hidden messages whose time has come.
func (q *queue) revealDue() {
	for d := &q.delayed; len(d.entries) > 0 && q.due(d.entries[0].readyAt); d.entries = d.entries[1:] {
		d.bytes -= int64(len(d.entries[0].Body))
		q.requeue(d.entries[0].entry)
		d.entries[0] = delayedEntry{}
	}
}
