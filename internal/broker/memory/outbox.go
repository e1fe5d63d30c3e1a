package memory

import (
	"slices"
	"time"
)

// RabbitMQ's defaults for a queue that dead-letters at least once.
const (
	// deadLetterWindow is how many dead letters it has on their way at once.
	deadLetterWindow = 32
	// deadLetterRetry is how long it waits before it offers one again.
	deadLetterRetry = 3 * time.Minute
)

// outbox holds the dead letters of an at-least-once queue until every target
// has taken them. They count towards the queue's length limits.
type outbox struct {
	pending []*pendingLetter // offered in vain, at most deadLetterWindow
	waiting ring[deadLetter] // not offered yet, since pending is full
	bytes   int64
	retryAt int64
}

type pendingLetter struct {
	deadLetter
	takenBy   []string // the queues that have their copy
	offeredAt int64    // when it last had a target, or 0
}

func (o *outbox) len() int { return len(o.pending) + o.waiting.size }

// post takes a dead letter into the outbox, and offers it if the window has room.
func (q *queue) post(dead deadLetter) {
	q.outbox.bytes += int64(len(dead.Body))
	q.outbox.waiting.push(dead)
	q.fillWindow()
}

func (q *queue) fillWindow() {
	o := &q.outbox
	for o.waiting.size > 0 && len(o.pending) < deadLetterWindow {
		letter := pendingLetter{deadLetter: o.waiting.pop()}
		if q.offer(&letter) {
			continue
		}
		if len(o.pending) == 0 {
			q.scheduleRetry()
		}
		o.pending = append(o.pending, new(letter))
	}
	q.enforceLimits()
}

func (q *queue) scheduleRetry() {
	q.outbox.retryAt = time.Now().Add(deadLetterRetry).UnixNano()
	q.wakeBy(q.outbox.retryAt)
}

// retryDead offers again the letters that had no target, or were refused long enough ago.
func (q *queue) retryDead() {
	o := &q.outbox
	now := time.Now().UnixNano()
	o.pending = slices.DeleteFunc(o.pending, func(letter *pendingLetter) bool {
		return now-letter.offeredAt >= int64(deadLetterRetry) && q.offer(letter)
	})
	if len(o.pending) > 0 && q.due(o.retryAt) {
		q.scheduleRetry()
	}
	q.fillWindow()
}

// offer gives a letter to the targets that lack it, and reports whether the queue is rid of it.
func (q *queue) offer(letter *pendingLetter) (done bool) {
	m := letter.addressed()
	targets, err := q.broker.route(nil, m)
	if err != nil {
		return false
	}
	done = len(targets) == 0 && len(letter.takenBy) > 0
	targets = slices.DeleteFunc(targets, func(t *queue) bool { return m.cycles(t.name) || slices.Contains(letter.takenBy, t.name) })
	if len(targets) > 0 {
		done, letter.offeredAt = true, time.Now().UnixNano()
	}
	for _, target := range targets {
		if target.enqueue(m) {
			letter.takenBy = append(letter.takenBy, target.name)
		} else {
			done = false
		}
	}
	if done {
		q.outbox.bytes -= int64(len(m.Body))
	}
	return done
}
