package deferral

import (
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core/browse"
)

const (
	// maxBodyBytes bounds the messages that a client's indexes keep whole. Others are fetched again when they are asked for.
	maxBodyBytes = 64 << 20
	// An index outlasts its last request by lingerLoads times as long as it took to load, within these bounds.
	minLinger, maxLinger, lingerLoads = 2 * time.Second, 10 * time.Second, 5
)

// budget counts the bytes of the messages that are kept whole.
type budget struct{ used atomic.Int64 }

func (b *budget) isSpent() bool { return b.used.Load() >= maxBodyBytes }

// tenure decides how long a client holds a queue. It does no I/O.
type tenure struct {
	// loaded is when the first request was answered, and asked when the latest was.
	began, loaded, asked time.Time
}

func (t *tenure) answered(now time.Time) {
	if t.asked = now; t.loaded.IsZero() {
		t.loaded = now
	}
}

// isOver gives a holder as long to use its index as that took to load, so that clients who take turns get work done.
func (t *tenure) isOver(now time.Time, isWanted bool) bool {
	load := t.loaded.Sub(t.began)
	return now.Sub(t.began) >= browse.MaxClaim || isWanted && now.Sub(t.loaded) >= load ||
		now.Sub(t.asked) >= min(max(lingerLoads*load, minLinger), maxLinger)
}
