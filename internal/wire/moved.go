package wire

import (
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// Moved drafts the copy of m for another entity, which may be on another broker. It lacks what held only where m was.
func Moved(m *broker.Message) *Draft {
	d := Redraft(m)
	for _, header := range [...]string{acceptedHeader, positionHeader, shelfKeyHeader, hopsHeader, notBeforeHeader, scheduledOnHeader} {
		delete(d.Headers, header)
	}
	return d
}

// Restarted is [Moved] for a live message. The copy is as if it were sent now, with the time to live that m has left.
//
// Its enqueue time has to be new: under a shorter limit than its old entity's, it would otherwise expire as it arrived.
func Restarted(m *broker.Message, sequence int64, now time.Time) *Draft {
	d := Moved(m)
	if ttl := TimeToLive(m); ttl > 0 && !Scheduled(m).After(now) {
		d.SetTimeToLive(max(ttl-max(now.Sub(Enqueued(m)), 0), time.Millisecond))
	}
	delete(d.Headers, attemptsHeader)
	delete(d.Headers, enqueuedHeader)
	d.Sequence = sequence
	return d
}

// Numbered drafts m with a sequence number from elsewhere, from which no enqueue time can be read.
func Numbered(m *broker.Message, sequence int64, enqueued time.Time) *Draft {
	d := Reopen(m)
	d.Sequence = sequence
	d.set(enqueuedHeader, enqueued.UnixMilli())
	return d
}
