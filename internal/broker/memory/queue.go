package memory

import (
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

type queue struct {
	settings
	broker  *Broker
	name    string
	owner   *conn // of an exclusive queue
	deleted bool

	governors governors
	outbox    outbox
	delayed   delayed

	ready        backlog
	lastOrder    uint64
	unacked      int
	unackedBytes int64
	refusing     bool // a quorum queue went over its limit and has not drained yet
	log          streamLog

	consumers []*consumer     // oldest first
	hungry    ring[*consumer] // those that may be given a message, in turn
	lingering int             // consumers that have ended but still hold messages

	timers
}

func (q *queue) stats() broker.QueueStats {
	stats := broker.QueueStats{Ready: q.ready.len(), Consumers: len(q.consumers)}
	if q.kind == quorumQueue {
		if q.singleActive {
			stats.Consumers = min(1, stats.Consumers) // It leaves out those that wait.
		}
		stats.Consumers += q.lingering
	}
	return stats
}

// enqueue reports whether the queue took the message.
func (q *queue) enqueue(m *message) bool {
	if q.kind == streamQueue {
		q.log.append(m.Body)
		return true
	}
	if q.refuses(m) {
		if q.overflow == rejectPublishDLX {
			q.kill(entry{message: m}, reasonMaxLength)
		}
		return false
	}
	q.lastOrder++
	e := entry{message: m, order: q.lastOrder}
	if ttl := min(m.ttl, q.messageTTL); ttl != unlimited {
		e.expires = time.Now().Add(ttl).UnixNano()
	}
	// A waiting consumer gets even a message with a TTL of 0, or one over the length limit.
	if q.hungry.size > 0 && q.ready.len() == 0 {
		q.deliver(e)
		return true
	}
	q.ready.push(e)
	q.enforceLimits()
	q.advance()
	return true
}

func (q *queue) refuses(m *message) bool {
	if q.kind == quorumQueue {
		return q.refusing
	}
	return q.overflow != dropHead &&
		(int64(q.ready.len()) >= q.maxLength || q.ready.bytes+int64(len(m.Body)) > q.maxBytes)
}

// giveBack returns a delivered message to the queue, as failed if its channel was lost. Call advance afterwards.
func (q *queue) giveBack(e entry, failed bool) {
	if e.returns++; failed {
		e.newFailures++
	}
	failures := e.failures + e.newFailures
	count := e.returns
	if q.broker.is43 {
		count = failures
	}
	if count > q.deliveryLimit {
		q.kill(e, reasonDeliveryLimit)
	} else if delay := q.delayedRetry.after(failed, failures); delay > 0 {
		q.hide(e, delay)
	} else {
		q.requeue(e)
	}
}

func (q *queue) requeue(e entry) {
	// A classic queue restores the first order; a quorum queue keeps the order of return.
	if q.kind == quorumQueue {
		q.lastOrder++
		e.order = q.lastOrder
	}
	q.ready.push(e)
}

// advance does all that a change to the queue allows or demands.
func (q *queue) advance() {
	if q.kind == classicQueue {
		q.enforceLimits()
	}
	for q.expireHead(); q.hungry.size > 0 && q.ready.len() > 0; q.expireHead() {
		q.deliver(q.ready.pop())
	}
	if q.kind == quorumQueue {
		q.enforceLimits()
	}
}

// load is what the length limits count.
func (q *queue) load() (messages, bytes int64) {
	return int64(q.ready.len() + q.outbox.len() + len(q.delayed.entries)), q.ready.bytes + q.outbox.bytes + q.delayed.bytes
}

func (q *queue) overLimit() bool {
	messages, bytes := q.load()
	return messages > q.maxLength || bytes > q.maxBytes
}

func (q *queue) enforceLimits() {
	// A quorum queue that has begun to refuse goes on until it is down to this share of its limit.
	const resumeAt = 0.8
	switch {
	case q.overflow == dropHead:
		for q.overLimit() && q.ready.len() > 0 {
			q.kill(q.ready.pop(), reasonMaxLength)
			q.expireHead()
		}
	case q.overLimit():
		q.refusing = true
	case q.refusing:
		messages, bytes := q.load()
		q.refusing = float64(messages) > resumeAt*float64(q.maxLength) || float64(bytes) > resumeAt*float64(q.maxBytes)
	}
}

// deliver gives a message to the consumer whose turn it is.
func (q *queue) deliver(e entry) {
	c := q.hungry.pop()
	c.reader.receive(c, e)
	if c.held < c.prefetch {
		c.awaitTurn()
	}
}

func (q *queue) purge() int {
	purged := q.ready.len()
	if q.broker.is43 {
		purged += len(q.delayed.entries) + q.outbox.len()
		q.delayed, q.outbox = delayed{}, outbox{}
	}
	q.ready = backlog{}
	q.enforceLimits()
	return purged
}

func (q *queue) destroy() {
	q.deleted = true
	q.purge()
	q.log.wakeFollowers()
	q.log, q.outbox = streamLog{}, outbox{}
	q.stopTimer()
	for _, c := range slices.Clone(q.consumers) {
		c.reader.fail(refuse(broker.CodeNotFound, "queue %q was deleted", q.name))
	}
}
