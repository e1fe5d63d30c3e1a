package rabbit

import (
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// When a node dies, a quorum queue before RabbitMQ 4.3 frees the messages of that
// node's running consumers, but not those of its cancelled ones. So a reader parks
// a cancelled consumer that still holds messages: it consumes again with the same
// tag and a prefetch of 1. The queue merges the two into a running consumer that
// is full, and so is given nothing. Any verdict would make room, so the consumer
// is cancelled before one is sent, and parked again if it holds more.
//
// A reader is on standby from Park until the next Cancel or Start. It then parks with no
// delay, and lets a run of acks make room, since their cancels would leave no time parked.

const (
	// parkDelay is how long a cancelled consumer goes without a verdict before it is
	// parked. Parking and its undoing are a write to the queue's log each, which a
	// receiver that settles quickly is spared.
	parkDelay = 10 * time.Millisecond
	// runPace is the longest pause within a run of acks.
	runPace = 50 * time.Millisecond
	// parkRetry is how long parking waits when the queue or the channel is not fit for it.
	parkRetry = 100 * time.Millisecond
)

// holder is a cancelled consumer that holds messages, or is parked.
type holder struct {
	tag    string
	source int
	// first is the tag of its first delivery.
	first uint64
	// held counts its deliveries for which no verdict has been sent.
	held int
	// due is when to park it or, if it has room, to try again to cancel it.
	due time.Time
	// parked stands for it from before the consume until after the cancel.
	parked *consumer
	// hasRoom says that a verdict was sent while it was parked.
	hasRoom bool
	// room is the most deliveries that those verdicts may yet let in, and lastNews the time of the latest of either.
	room     int
	lastNews time.Time
	// inDoubt says that it got a delivery that it should have had no room for.
	inDoubt bool
}

// parking decides which of a reader's consumers to park and to cancel again.
type parking struct {
	off, onStandby bool
	holders        map[int]*holder // by source
	// runEnds is when the latest verdict on standby ceases to be part of a run.
	runEnds time.Time
}

// add takes note of a consumer that has just been cancelled.
func (p *parking) add(h *holder, now time.Time) {
	if p.off || h.held == 0 {
		return
	}
	if p.holders == nil {
		p.holders = map[int]*holder{}
	}
	h.due = now.Add(parkDelay)
	p.holders[h.source] = h
}

// next returns the holder that is due first, or nil if none needs anything.
func (p *parking) next() (first *holder) {
	for _, h := range p.holders {
		if (h.hasRoom || h.parked == nil && !p.off) && (first == nil || h.due.Before(first.due)) {
			first = h
		}
	}
	return first
}

// postpone makes every holder wait until at least then.
func (p *parking) postpone(then time.Time) {
	for _, h := range p.holders {
		if h.due.Before(then) {
			h.due = then
		}
	}
}

// hurry makes the holders that are not parked due, and returns them, if the reader is on standby.
func (p *parking) hurry(now time.Time) (due []*holder) {
	for _, h := range p.holders {
		if p.onStandby && h.parked == nil {
			h.due, due = now, append(due, h)
		}
	}
	return due
}

// endStandby returns the holders that a run of acks has given room.
func (p *parking) endStandby() (withRoom []*holder) {
	for _, h := range p.holders {
		if p.onStandby && h.hasRoom {
			withRoom = append(withRoom, h)
		}
	}
	p.onStandby, p.runEnds = false, time.Time{}
	return withRoom
}

// park reports whether h is to be parked now, and if so takes c to stand for it.
// It keeps the channel under limit consumers, so that a running one fits too.
func (p *parking) park(h *holder, c *consumer, queued []settlement, limit int, now time.Time) bool {
	if p.off || p.holders[h.source] != h || h.parked != nil || now.Before(h.due) {
		return false
	}
	if slices.ContainsFunc(queued, func(s settlement) bool { return s.source == h.source }) {
		h.due = now.Add(parkDelay)
		return false
	}
	if limit <= len(p.holders) && p.countParked()+1 >= limit {
		h.due = now.Add(parkRetry)
		return false
	}
	h.parked = c
	return true
}

func (p *parking) countParked() (n int) {
	for _, h := range p.holders {
		if h.parked != nil {
			n++
		}
	}
	return n
}

// inTheWay returns a parked holder that must be cancelled before these verdicts are sent, or nil.
func (p *parking) inTheWay(queued []settlement, now time.Time) *holder {
	inRun := now.Before(p.runEnds) && !p.off
	for _, s := range queued {
		if h := p.holders[s.source]; h != nil && h.parked != nil && (!inRun || s.verdict != broker.Ack) {
			return h
		}
	}
	return nil
}

// unparked takes note that h is cancelled again.
func (p *parking) unparked(h *holder, now time.Time) {
	h.parked, h.hasRoom, h.room, h.due = nil, false, 0, now.Add(parkDelay)
	if h.held == 0 {
		delete(p.holders, h.source)
	}
}

// sending takes note of verdicts that are about to be sent, and may change one.
func (p *parking) sending(queued []settlement, now time.Time) {
	for i, s := range queued {
		h := p.holders[s.source]
		if h == nil {
			continue
		}
		// If the queue was made anew, it numbered the consumer's deliveries afresh,
		// and would apply the verdict for the first to the one that it has just made.
		if h.inDoubt && s.tag == h.first {
			queued[i].verdict = broker.Requeue
		}
		h.held--
		h.due, h.hasRoom = now.Add(parkDelay), h.parked != nil
		if p.onStandby {
			p.runEnds = now.Add(runPace)
		}
		if h.hasRoom {
			h.room, h.lastNews, h.due = h.room+1, now, now.Add(runPace)
		}
		if h.held == 0 && h.parked == nil {
			delete(p.holders, h.source)
		}
	}
}

// delivered takes note that h was given a message while it was parked. If it had
// no room, the queue does not merge consumers as parking needs.
func (p *parking) delivered(h *holder, now time.Time) {
	h.held, h.room, h.lastNews = h.held+1, h.room-1, now
	if !h.hasRoom {
		h.inDoubt = true
		p.stop()
	}
}

// stop ends parking for good. Those that are parked stay so until their next verdict.
func (p *parking) stop() {
	p.off = true
	p.forgetIdle()
}

// forgetIdle forgets the holders that need no care unless they are to be parked.
func (p *parking) forgetIdle() {
	for source, h := range p.holders {
		if h.parked == nil && !h.inDoubt {
			delete(p.holders, source)
		}
	}
}
