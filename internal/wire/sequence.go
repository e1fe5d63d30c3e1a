package wire

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// A sequence number is 51 bits of microseconds since 2000, good until 2071,
// above 12 bits that are drawn for each process.
const (
	nodeBits    = 12
	epochMicros = 946_684_800_000_000
	maxMicros   = 1<<(63-nodeBits) - 1
)

// Sequencer hands out rising sequence numbers.
type Sequencer struct {
	mu   sync.Mutex
	last int64
	node int64
}

// NewSequencer returns a sequencer with a random node number.
func NewSequencer() *Sequencer {
	return &Sequencer{node: rand.Int64N(1 << nodeBits)} //nolint:gosec // No secret: it only sets processes apart.
}

// Next returns a number above all earlier ones.
func (s *Sequencer) Next() int64 { return s.reserve(1) }

// Stamp numbers the messages in order, and gives an id to each that has none.
func (s *Sequencer) Stamp(messages []broker.Message) {
	// Ids share allocations, few enough that one which is kept holds on to little.
	const idsAtOnce = 16
	next := s.reserve(len(messages))
	for chunk := range slices.Chunk(messages, idsAtOnce) {
		text := make([]byte, 0, idsAtOnce*broker.IDLength)
		for i := range chunk {
			chunk[i].Sequence, next = next, next+1<<nodeBits
			if chunk[i].MessageID == "" {
				text = broker.AppendID(text, chunk[i].Sequence)
			}
		}
		ids := string(text)
		for i := range chunk {
			if chunk[i].MessageID == "" {
				chunk[i].MessageID, ids = ids[:broker.IDLength], ids[broker.IDLength:]
			}
		}
	}
}

func (s *Sequencer) reserve(n int) int64 {
	now := micros(time.Now())
	s.mu.Lock()
	defer s.mu.Unlock()
	// Rise through a small step back of the clock, but follow a large one:
	// enqueue times are read from these numbers.
	if s.last-now > time.Minute.Microseconds() {
		s.last = now
	}
	first := max(s.last+1, now)
	s.last = first + int64(n) - 1
	return first<<nodeBits | s.node
}

func micros(t time.Time) int64 { return min(max(t.UnixMicro()-epochMicros, 0), maxMicros) }

// SequenceAt is the lowest number that a sequencer could give at t.
func SequenceAt(t time.Time) int64 { return micros(t) << nodeBits }

// SequenceTime is when a number was given, to the millisecond.
func SequenceTime(sequence int64) time.Time {
	return time.UnixMilli((sequence>>nodeBits + epochMicros) / 1000).UTC()
}

// Sequence returns a message's number. For a foreign message it is derived from
// the content, so that every reader finds the same one.
func Sequence(m *broker.Message) int64 {
	if m.Sequence != 0 {
		return m.Sequence
	}
	hash, details := fnv.New64a(), m.Details()
	_, _ = hash.Write([]byte(m.MessageID + "\x00" + m.Key + "\x00" + details.CorrelationID + "\x00"))
	_, _ = hash.Write(m.Body)
	sum := int64(hash.Sum64() >> 2) //nolint:gosec // 62 bits fit.
	if second := SequenceAt(details.Timestamp); !details.Timestamp.IsZero() && second > 0 && second < (maxMicros-1e6)<<nodeBits {
		return second + sum%(1e6<<nodeBits)
	}
	return sum | 1
}
