package memory

import (
	"time"

	"github.com/relbus/relbus/routing"
)

// The reasons in an "x-death" header.
const (
	reasonRejected      = "rejected"
	reasonExpired       = "expired"
	reasonMaxLength     = "maxlen"
	reasonDeliveryLimit = "delivery_limit"
)

// deadLetter is a message on its way out of a queue.
type deadLetter struct {
	*message
	from *queue
}

// addressed is the message as its queue's dead-letter settings now send it. A policy can change those while it waits.
func (d deadLetter) addressed() *message {
	m := *d.message
	m.exchange = d.from.deadExchange
	if d.from.hasDeadKey {
		m.rarities = new(*m.rarities)
		m.Key, m.rekeyed = d.from.deadKey, true
	}
	return &m
}

// kill hands a message to the queue's dead-letter exchange. It is routed later,
// by forwardDead, so that no queue is entered while it is being changed.
func (q *queue) kill(e entry, reason string) {
	if !q.hasDeadExchange {
		return
	}
	dead := *e.message
	dead.Headers, dead.rarities = copyHeaders(e.Headers), new(*e.rarities)
	dead.recordDeath(q.name, reason)
	dead.Expiration, dead.ttl = "", unlimited
	if q.kind == quorumQueue || q.broker.is43 {
		dead.failures += e.newFailures
	}
	q.broker.dying = append(q.broker.dying, deadLetter{&dead, q})
}

// recordDeath updates the death headers of a message that has a table of its
// own. It keeps one record for each queue and reason, the latest first. Like
// RabbitMQ 4, it trusts no record that a publisher supplied.
func (m *message) recordDeath(queue, reason string) {
	if len(m.deaths) == 0 {
		m.Headers["x-first-death-queue"] = queue
		m.Headers["x-first-death-reason"] = reason
		m.Headers["x-first-death-exchange"] = m.exchange
	}
	m.Headers["x-last-death-queue"] = queue
	m.Headers["x-last-death-reason"] = reason
	m.Headers["x-last-death-exchange"] = m.exchange

	record := routing.Table{
		"queue": queue, "reason": reason, "count": int64(1), "time": time.Unix(time.Now().Unix(), 0),
		"exchange": m.exchange, "routing-keys": m.publicKeys(),
	}
	if m.Expiration != "" {
		record["original-expiration"] = m.Expiration
	}
	deaths := []any{record}
	for _, death := range m.deaths {
		if old := death.(routing.Table); old["queue"] == queue && old["reason"] == reason {
			record = copyHeaders(old)
			record["count"] = old["count"].(int64) + 1
			deaths[0] = record
		} else {
			deaths = append(deaths, death)
		}
	}
	m.deaths, m.Headers["x-death"] = deaths, deaths
}

// cycles reports whether the message died in queue before, and no consumer has rejected it since.
func (m *message) cycles(queue string) bool {
	for _, death := range m.deaths {
		record := death.(routing.Table)
		if record["reason"] == reasonRejected {
			return false
		}
		if record["queue"] == queue {
			return true
		}
	}
	return false
}

// forwardDead routes the dead letters, and those that their arrival kills in turn.
func (b *Broker) forwardDead() {
	for len(b.dying) > 0 {
		batch := b.dying
		b.dying = nil
		for _, dead := range batch {
			if dead.from.keepsDead && !dead.from.deleted {
				dead.from.post(dead)
			} else {
				b.forward(dead.addressed())
			}
		}
	}
}

// forward offers a dead letter once. It is lost if no queue takes it.
func (b *Broker) forward(m *message) {
	targets, _ := b.route(nil, m) // A missing exchange gives no targets.
	for _, q := range targets {
		if !m.cycles(q.name) {
			q.enqueue(m)
		}
	}
}
