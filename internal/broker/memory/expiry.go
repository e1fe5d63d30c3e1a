package memory

import "time"

// timers holds a queue's deadlines, in Unix nanoseconds. One timer serves them
// all. It is only ever moved earlier, so it may fire and find nothing to do.
type timers struct {
	timer  *time.Timer
	wakeAt int64 // 0 while the timer is not running

	idleAt int64 // when "x-expires" deletes the queue, if it has no consumer then
}

func (q *queue) wakeBy(deadline int64) {
	if q.deleted || q.wakeAt != 0 && q.wakeAt <= deadline {
		return
	}
	q.stopTimer()
	q.wakeAt = deadline
	q.timer = time.AfterFunc(time.Until(time.Unix(0, deadline)), func() {
		q.broker.mu.Lock()
		defer q.broker.unlock()
		if q.wakeAt == deadline {
			q.wakeAt = 0
			q.tick()
		}
	})
}

func (q *queue) stopTimer() {
	if q.wakeAt != 0 {
		q.timer.Stop()
		q.wakeAt = 0
	}
}

// tick does all that is due, and sets the timer for the rest.
func (q *queue) tick() {
	if q.idleAt != 0 && q.stats().Consumers == 0 && q.due(q.idleAt) {
		q.broker.deleteQueue(q)
		return
	}
	if len(q.outbox.pending) > 0 && q.due(q.outbox.retryAt) {
		q.retryDead()
	}
	q.revealDue()
	q.advance()
}

// due reports whether deadline has come. If not, tick will run when it does.
func (q *queue) due(deadline int64) bool {
	if time.Now().UnixNano() >= deadline {
		return true
	}
	q.wakeBy(deadline)
	return false
}

// expireHead kills expired messages, which RabbitMQ looks for only at the head.
func (q *queue) expireHead() {
	for q.ready.len() > 0 {
		if expires := q.ready.head().expires; expires == 0 || !q.due(expires) {
			return
		}
		q.kill(q.ready.pop(), reasonExpired)
	}
}

// renew notes that the queue is in use.
func (q *queue) renew() {
	if q.idleAt = 0; q.idleTTL != unlimited {
		q.idleAt = time.Now().Add(q.idleTTL).UnixNano()
		q.wakeBy(q.idleAt)
	}
}

// declared notes a declare, passive or not, which only a classic queue takes for use.
func (q *queue) declared() {
	if q.kind == classicQueue {
		q.renew()
	}
}
