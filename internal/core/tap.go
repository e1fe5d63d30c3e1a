package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// tapKind says how a tap treats its queue.
type tapKind uint8

const (
	// tapShared competes with other consumers, and lets go when idle.
	tapShared tapKind = iota
	// tapPartition is its queue's single active consumer, and hands out one message per key at a time.
	tapPartition
	// tapSession has its queue to itself until the session ends.
	tapSession
	// tapDeferred holds messages picked from the deferred queue, and takes no more.
	tapDeferred
)

func (k tapKind) isOrdered() bool { return k == tapPartition || k == tapSession }

// tap is a channel on one queue, with the unacked messages that it holds. Its source's mutex guards it.
type tap struct {
	kind   tapKind
	queue  string
	reader broker.Reader
	// ready holds the messages that nobody has, by rank: the order in which they were added.
	ready    []*held
	lastRank uint64
	// out counts those that are locked, or on their way to or from the user.
	out int
	// dead says that the broker has all of its messages back.
	dead bool
	// flushedAtClose says that it was closed on purpose, after the broker had read every ack.
	flushedAtClose bool
	// paused says that a cursor is using the reader.
	paused bool
	// onTrial is the accused message that is out, if any.
	onTrial *held

	// A consumer's prefetch is fixed, so more room takes a new one. Prefetch is
	// 0 if there is none, and inFlight counts what the current one has unsettled.
	prefetch, inFlight int
	consumer           uint32

	// A partition's keys that have a message out, and its time to make way for other receivers.
	busyKeys              map[string]bool
	sliceEnd, yieldsUntil time.Time
}

// held is an unacked message. While it is out, it belongs to whoever took it.
type held struct {
	// msg is replaced, never changed.
	msg       *broker.Message
	tap       *tap
	tag, rank uint64
	consumer  uint32
	arrived   time.Time
	marks     marks
	// notBefore delays a message that is in ready.
	notBefore   time.Time
	lockedUntil time.Time
	key         string
	// returns is how often the broker had had it back. Msg may be replaced by a copy that does not say.
	returns int64
	// attempts counts failed deliveries.
	attempts uint32
	// suspect says that another process may have died holding it.
	// Accused says that its note bears that out.
	suspect, accused bool
	// admitted says that the rules have run, noted that it has an attempts note, and edited that msg is not the broker's copy.
	admitted, noted, edited bool
}

// hasChanged reports whether the broker's copy lacks something that we know.
func (h *held) hasChanged() bool { return h.edited || h.attempts != wire.Attempts(h.msg) }

// add takes in deliveries of the current consumer.
func (s *source) add(t *tap, deliveries []broker.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	now, marks, bytes := time.Now(), s.bus.marks(), 0
	slab := make([]held, len(deliveries))
	t.ready = slices.Grow(t.ready, len(deliveries))
	for i := range deliveries {
		d, h := &deliveries[i], &slab[i]
		t.lastRank++
		*h = held{msg: d.Message, tap: t, tag: d.Tag, rank: t.lastRank, consumer: t.consumer, arrived: now, marks: marks, attempts: wire.Attempts(d.Message)}
		if d.Redelivered {
			h.returns = wire.Returns(h.msg)
			known, isKnown := s.returned[lifeOf(h.msg)]
			// One return, where the queue counts them, is too common to suspect.
			h.attempts, h.suspect = max(h.attempts, known), !isKnown && h.returns != 1 || t.kind.isOrdered()
		}
		if t.kind == tapPartition {
			h.key, _ = wire.Text(h.msg, filter.PartitionKey)
		}
		bytes += len(d.Body)
		t.ready = append(t.ready, h)
	}
	t.inFlight += len(deliveries)
	s.averageSize = (s.averageSize + bytes/len(deliveries)) / 2
	if t.kind == tapPartition && t.sliceEnd.IsZero() {
		t.sliceEnd = now.Add(jitter(partitionSlice))
	}
	s.arm(now.Add(idleAfter))
}

// pull moves what has arrived into ready, and reports whether the tap is alive.
func (s *source) pull(t *tap) bool {
	if t.dead || t.paused {
		return !t.dead
	}
	deliveries, err := t.reader.Take(nil)
	if err != nil {
		s.lose(t, err)
		return false
	}
	s.add(t, deliveries)
	return true
}

// pick takes up to n messages out of ready.
func (t *tap) pick(into []*held, n int, now time.Time) []*held {
	if t.kind == tapDeferred || now.Before(t.yieldsUntil) {
		return into
	}
	var passed []*held // Those that must wait, up to the last one examined.
	var waitingKeys map[string]bool
	examined := 0
	for _, h := range t.ready {
		isDelayed := h.notBefore.After(now)
		if n == 0 || isDelayed && t.kind == tapSession {
			break
		}
		examined++
		if isDelayed || h.key != "" && (t.busyKeys[h.key] || waitingKeys[h.key]) {
			if passed = append(passed, h); h.key != "" {
				if waitingKeys == nil {
					waitingKeys = map[string]bool{}
				}
				waitingKeys[h.key] = true
			}
			continue
		}
		if h.key != "" {
			t.busyKeys[h.key] = true
		}
		into = append(into, h)
		t.out++
		n--
	}
	gone := examined - len(passed)
	clear(t.ready[:gone])
	copy(t.ready[gone:], passed)
	t.ready = t.ready[gone:]
	return into
}

// putBack returns a message that was out to its place in ready.
func (s *source) putBack(h *held) {
	t := h.tap
	t.checkIn(h)
	if t.dead {
		s.remember(h, h.attempts)
		return
	}
	h.arrived = time.Now()
	i, _ := slices.BinarySearchFunc(t.ready, h.rank, func(other *held, rank uint64) int { return cmp.Compare(other.rank, rank) })
	t.ready = slices.Insert(t.ready, i, h)
	s.arm(h.arrived.Add(idleAfter))
	if h.notBefore.After(h.arrived) {
		s.arm(h.notBefore)
	}
	signal(s.wake)
}

func (t *tap) checkIn(h *held) {
	t.out--
	if t.onTrial == h {
		t.onTrial = nil
	}
	if h.key != "" {
		delete(t.busyKeys, h.key)
	}
}

// messageLife tells a message from itself after a redrive, which keeps its sequence number and starts its attempts again.
type messageLife struct {
	sequence int64
	redrives int
}

func lifeOf(m *broker.Message) messageLife {
	return messageLife{wire.Sequence(m), wire.EarlierDeaths(m)}
}

// maxRemembered bounds source.returned. Forgetting only makes a delivery count too low.
const maxRemembered = 20_000

// remember notes that this client is why a message goes back to the broker.
func (s *source) remember(h *held, attempts uint32) {
	if len(s.returned) >= maxRemembered {
		clear(s.returned)
	}
	s.returned[lifeOf(h.msg)] = attempts
}

// lose gives up a tap whose channel has failed.
func (s *source) lose(t *tap, cause error) {
	if t.dead {
		return
	}
	s.bus.log.Warn("lost a consumer; its messages will be delivered again", "queue", t.queue, "error", cause)
	for _, h := range t.ready {
		s.remember(h, h.attempts)
	}
	for number, h := range s.locks {
		if h.tap == t {
			s.remember(h, h.attempts+1)
			delete(s.locks, number)
		}
	}
	s.detach(t)
	s.bus.chore(t.reader.Close)
	if t.kind == tapSession {
		signal(s.session.lost)
	}
	signal(s.wake)
}

func (s *source) detach(t *tap) {
	t.dead, t.ready = true, nil
	s.taps = slices.DeleteFunc(slices.Clone(s.taps), func(other *tap) bool { return other == t })
}
