package receive

import (
	"cmp"
	"slices"
	"time"
)

// readyQueue has the messages of one channel that nobody holds, in the order of their arrival. It does no I/O.
// Of the messages with one key it lets only the first be out at a time.
type readyQueue struct {
	// isStrict has a delayed message hold up all behind it, not only those with its key.
	isStrict bool
	messages []*unackedMessage
	// bytes is the size of their bodies.
	bytes    int
	lastRank uint64
	busyKeys map[string]bool
	// out counts the messages that were taken, and have neither come back nor left for good.
	out int
}

func (q *readyQueue) len() int { return len(q.messages) }

func (q *readyQueue) isEmpty() bool { return q.out == 0 && len(q.messages) == 0 }

func (q *readyQueue) push(m *unackedMessage) {
	q.lastRank++
	m.rank = q.lastRank
	q.messages, q.bytes = append(q.messages, m), q.bytes+m.size
}

// take appends to into up to n messages that may go out now.
func (q *readyQueue) take(into []*unackedMessage, n int, now time.Time) []*unackedMessage {
	var (
		passed      []*unackedMessage // Those that must wait, up to the last one examined.
		waitingKeys map[string]bool
		examined    int
	)
	for _, m := range q.messages {
		isDelayed := m.isDelayed(now)
		if n == 0 || isDelayed && q.isStrict {
			break
		}
		examined++
		if isDelayed || m.key != "" && (q.busyKeys[m.key] || waitingKeys[m.key]) {
			passed, waitingKeys = append(passed, m), withKey(waitingKeys, m.key)
			continue
		}
		into, q.busyKeys = append(into, m), withKey(q.busyKeys, m.key)
		q.out, q.bytes = q.out+1, q.bytes-m.size
		n--
	}
	gone := examined - len(passed)
	clear(q.messages[:gone])
	copy(q.messages[gone:], passed)
	q.messages = q.messages[gone:]
	return into
}

// takeIf takes every message for which test reports true, whatever its key.
func (q *readyQueue) takeIf(test func(*unackedMessage) bool) (taken []*unackedMessage) {
	q.messages = slices.DeleteFunc(q.messages, func(m *unackedMessage) bool {
		if !test(m) {
			return false
		}
		taken, q.bytes = append(taken, m), q.bytes-m.size
		return true
	})
	q.out += len(taken)
	return taken
}

// done says that a message which was taken is out no longer.
func (q *readyQueue) done(m *unackedMessage) {
	q.out--
	if m.key != "" {
		delete(q.busyKeys, m.key)
	}
}

// reinsert returns a message to its place. Call done first.
func (q *readyQueue) reinsert(m *unackedMessage) {
	i, _ := slices.BinarySearchFunc(q.messages, m.rank, func(other *unackedMessage, rank uint64) int { return cmp.Compare(other.rank, rank) })
	q.messages, q.bytes = slices.Insert(q.messages, i, m), q.bytes+m.size
}

// firstUndelayed returns the first message that no delay holds, or nil.
func (q *readyQueue) firstUndelayed(now time.Time) *unackedMessage {
	if i := slices.IndexFunc(q.messages, func(m *unackedMessage) bool { return !m.isDelayed(now) }); i >= 0 {
		return q.messages[i]
	}
	return nil
}

// nextDue is the earliest end of a delay, or the zero time.
func (q *readyQueue) nextDue(now time.Time) (next time.Time) {
	for _, m := range q.messages {
		if m.isDelayed(now) {
			next = earlier(next, m.notBefore)
		}
	}
	return next
}

// withKey adds a key, unless that is empty, to a set that may be nil.
func withKey(keys map[string]bool, key string) map[string]bool {
	if key == "" {
		return keys
	}
	if keys == nil {
		keys = map[string]bool{}
	}
	keys[key] = true
	return keys
}

func everyMessage(*unackedMessage) bool { return true }
