package move

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/ops"
)

// A batch aims at these limits, going by the sizes seen so far.
const (
	firstBatch, maxBatch = 8, 1000
	maxBatchBytes        = 8 << 20
)

// meter sizes the batches of a whole move, holds it to its rate and its limit, and reports its progress.
// It is safe for concurrent use, but keeps a rate or a limit only for one flow at a time.
type meter struct {
	perSecond float64
	limit     int
	progress  ops.Progress

	mu                    sync.Mutex
	size                  int
	moved, seen, expected int
	// began is when the latest batch was allowed, and next when the one after it may be.
	began, next time.Time
}

func (m *meter) want(ctx context.Context, isNarrowed bool) (int, error) {
	room := m.room()
	if room == 0 {
		return 0, nil
	}
	m.mu.Lock()
	size, wait := max(m.size, 1), time.Until(m.next)
	m.mu.Unlock()
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if m.perSecond > 0 { // A tenth of a second's worth.
		size = int(min(max(m.perSecond/10, 1), float64(size)))
	}
	if !isNarrowed {
		size = min(size, room)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.began = time.Now()
	return size, nil
}

// room is how many more messages may move.
func (m *meter) room() int {
	if m.limit == 0 {
		return math.MaxInt
	}
	return m.limit - m.total()
}

func (m *meter) total() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.moved
}

// restart has batches begin small again, since the next messages may be far larger than the last.
func (m *meter) restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.size = firstBatch
}

func (m *meter) expect(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expected += n
}

// record counts a batch of seen messages, of which the largest had so many bytes.
func (m *meter) record(seen, moved, largest int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen, m.moved = m.seen+seen, m.moved+moved
	m.size = min(max(m.size, 4*seen), maxBatch, maxBatchBytes/max(largest, 1))
	if m.perSecond > 0 {
		const longest = float64(24 * time.Hour)
		m.next = m.began.Add(time.Duration(min(float64(moved)/m.perSecond*float64(time.Second), longest)))
	}
	if m.seen > m.expected {
		m.progress.Report(m.seen, 0)
	} else {
		m.progress.Report(m.seen, m.expected)
	}
}
