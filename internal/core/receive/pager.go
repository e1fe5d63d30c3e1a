package receive

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"
	"weak"

	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// readAheadGrowth is how many times as far as the last each look reads ahead, while pages follow each other closely.
	readAheadGrowth = 8
	// readAheadLife is how long after a look its messages are shown, on top of the time that it took.
	readAheadLife = time.Second
	// maxReadAheadBytes bounds what a look keeps beyond the page that was asked for.
	maxReadAheadBytes = 32 << 20
	// sortDepth is how many messages a peek by sequence number looks at in any case, to find the lowest.
	sortDepth = 10_000
)

// pager is where a series of peeks has got to. It does no I/O.
//
// A queue's order is not quite that of its sequence numbers, so it counts the messages of each number that
// were shown, not the highest number. Each look starts at the head of the queue again, so it reads ahead.
type pager struct {
	// bySequence says that pages are sorted, and leave out the numbers below from.
	bySequence bool
	from       int64
	shown      map[int64]int
	// last and highest are of the sequence numbers shown.
	last, highest int64
	// lastWant is how many messages the last look was to find.
	lastWant int
	// ahead is emptied by a timer, so that an idle receiver keeps no bodies.
	ahead atomic.Pointer[readAhead]
}

// readAhead is what a look has found beyond its page.
type readAhead struct {
	messages []Received
	// changes is the inventory's count of them at the look.
	changes uint64
	// depth is how many messages the broker had, if the look found all that were to be shown. Otherwise it is -1.
	depth int
}

// continuesAt reports whether a peek from a sequence number asks for the next page. That page
// then has the messages with lower numbers that lay too deep for the looks so far.
func (p *pager) continuesAt(from int64) bool {
	return len(p.shown) > 0 && (from == p.last+1 || from == p.highest+1)
}

// current returns what was read ahead, or nil if it is too old or this client has settled a message since.
func (p *pager) current(changes uint64) *readAhead {
	if ahead := p.ahead.Load(); ahead != nil && ahead.changes == changes {
		return ahead
	}
	return nil
}

// newLook plans a look for a page of n messages.
func (p *pager) newLook(n int, changes uint64) *look {
	l := &look{pager: p, n: n, want: n, met: map[int64]int{}}
	if p.current(changes) != nil {
		l.want = max(n, min(readAheadGrowth*p.lastWant, browse.MaxPeekDepth))
	}
	if p.bySequence {
		l.want = max(l.want, sortDepth)
	}
	return l
}

// keep stores what a look has found, for take.
func (p *pager) keep(l *look, ahead *readAhead, took time.Duration) {
	l.trim()
	if ahead.messages = l.found; l.isCut {
		ahead.depth = -1
	}
	if len(p.shown) > 2*browse.MaxPeekDepth { // Those that the look did not meet have left the queue.
		maps.DeleteFunc(p.shown, func(sequence int64, _ int) bool { return l.met[sequence] == 0 })
	}
	p.lastWant = l.want
	p.ahead.Store(ahead)
	// The timer holds it weakly, so that it keeps no bodies of a look that has been replaced.
	expiring := weak.Make(ahead)
	time.AfterFunc(readAheadLife+took, func() { p.ahead.CompareAndSwap(expiring.Value(), nil) })
}

// take returns the next page of ahead. A short one is its last, so that the page after it shows what has come since.
func (p *pager) take(ahead *readAhead, n int) []Received {
	page := slices.Clone(ahead.messages[:min(n, len(ahead.messages))])
	clear(ahead.messages[:len(page)])
	if ahead.messages = ahead.messages[len(page):]; len(page) < n {
		p.ahead.Store(nil)
	}
	if p.shown == nil {
		p.shown = map[int64]int{}
	}
	for _, m := range page {
		p.last = wire.Sequence(m.Message)
		p.highest = max(p.highest, p.last)
		p.shown[p.last]++
	}
	return page
}

// look collects the messages that one pass over the queues finds for a pager. It does no I/O.
type look struct {
	pager *pager
	// n is the size of the page, and want that with what is read ahead.
	n, want int
	met     map[int64]int
	found   []Received
	// added counts those that were dropped again too, and bytes only those in found.
	added, bytes int
	// isCut says that some were dropped for their size, of which cutAt is the first in the order of the pages.
	isCut bool
	cutAt int64
}

// isNew reports whether the next message met is yet to be shown.
func (l *look) isNew(sequence int64) bool {
	if l.pager.bySequence && sequence < l.pager.from {
		return false
	}
	l.met[sequence]++
	return l.met[sequence] > l.pager.shown[sequence]
}

func (l *look) add(m Received) {
	if l.added++; l.isCut && (!l.pager.bySequence || wire.Sequence(m.Message) >= l.cutAt) {
		return // It would be shown before one that was dropped.
	}
	l.found, l.bytes = append(l.found, m), l.bytes+wire.Size(m.Message)
	if l.bytes > maxReadAheadBytes*3/2 && len(l.found) > l.n {
		l.trim()
	}
}

// missing is how many more messages it wants. A sorted look goes on however large they are, and keeps the lowest.
func (l *look) missing() int {
	if !l.pager.bySequence && (l.isCut || l.added >= l.n && l.bytes >= maxReadAheadBytes) {
		return 0
	}
	return l.want - l.added
}

// trim puts found in the order of the pages, and cuts it to the page and what fits beyond that.
func (l *look) trim() {
	if l.pager.bySequence {
		slices.SortStableFunc(l.found, func(a, b Received) int { return cmp.Compare(wire.Sequence(a.Message), wire.Sequence(b.Message)) })
	}
	for len(l.found) > l.n && l.bytes > maxReadAheadBytes {
		last := len(l.found) - 1
		l.bytes, l.isCut, l.cutAt = l.bytes-wire.Size(l.found[last].Message), true, wire.Sequence(l.found[last].Message)
		l.found = slices.Delete(l.found, last, last+1)
	}
}
