package receive

import "time"

const (
	paceWindow = 50 * time.Millisecond
	// A busy client prefetches what it hands out in a paceWindow, within these bounds.
	maxPrefetch      = 1000
	maxPrefetchBytes = 16 << 20
	// maxReadyBytes is how much may wait on a channel, and again in its reader. A
	// prefetch is a count, so messages that are much larger than those before them can exceed maxPrefetchBytes.
	maxReadyBytes = 2 * maxPrefetchBytes
	// partitionPrefetch does not follow the pace, as a partition's consumer cannot be replaced without losing its place.
	partitionPrefetch = 100
	amqpMaxPrefetch   = 1<<16 - 1
)

// window is a consumer's room: the broker pushes messages until inFlight reaches prefetch. Both are 0 if no consumer runs.
type window struct{ prefetch, inFlight int }

// prefetchRule decides how many messages to take ahead. It does no I/O.
//
// AMQP 0-9-1 has no credit, and a consumer's prefetch is fixed, so more room takes a new consumer.
// The first gets just what receivers ask for, which leaves the rest to other
// processes. Later ones take more ahead, as far as the receivers have proved fast.
type prefetchRule struct {
	// current and previous count the messages handed out in the paceWindow that began at start, and in the one before.
	start             time.Time
	current, previous int
	averageSize       int
	// averageSize does not fall until so many more messages have arrived.
	holdsFor int
}

func (r *prefetchRule) handedOut(now time.Time, n int) {
	if age := now.Sub(r.start); age >= 2*paceWindow {
		r.start, r.current, r.previous = now, 0, 0
	} else if age >= paceWindow {
		r.start, r.current, r.previous = now, 0, r.current
	}
	r.current += n
}

func (r *prefetchRule) arrived(messages, bytes int) {
	least := (r.averageSize + bytes/messages) / 2 // It is quick to rise, and slow to fall.
	if r.holdsFor > 0 {
		least, r.holdsFor = r.averageSize, r.holdsFor-messages
	}
	r.averageSize = max(least, bytes/messages)
}

// overflowed notes that a number of messages are to be given back, some as large as size. The small
// ones among them come again first, and must not earn a prefetch that the large ones would fill.
func (r *prefetchRule) overflowed(messages, size int) {
	r.averageSize, r.holdsFor = max(r.averageSize, size), max(r.holdsFor, messages)
}

// ahead is how many messages are worth taking before anybody asks.
func (r *prefetchRule) ahead(now time.Time) int {
	r.handedOut(now, 0)
	return min(max(r.current, r.previous), maxPrefetch, maxPrefetchBytes/max(r.averageSize, 1))
}

// ofPartition returns the prefetch for each of so many partitions.
func (r *prefetchRule) ofPartition(partitions int) int {
	return max(min(partitionPrefetch, maxReadyBytes/max(partitions*r.averageSize, 1)), 1)
}

// newPrefetch returns the prefetch of a new consumer for want more messages, or 0 if the present one will do.
func (r *prefetchRule) newPrefetch(w window, want int, now time.Time) int {
	most := max(min(maxReadyBytes/max(r.averageSize, 1), amqpMaxPrefetch), 1)
	want = min(want, most)
	switch ahead := r.ahead(now); {
	case w.prefetch == 0:
		return max(want, ahead)
	case w.prefetch-w.inFlight < min(want, max(w.prefetch/2, 1)) || w.prefetch < want:
		// The user holds too much of the window. With half of it free, acks will make room sooner than a new consumer would.
		return min(max(want+w.inFlight, ahead, w.prefetch), most)
	case ahead >= min(2*w.prefetch, maxPrefetch) && ahead > w.prefetch:
		// Grow only by doubling, since each new consumer costs two round trips.
		return ahead
	default:
		return 0
	}
}
