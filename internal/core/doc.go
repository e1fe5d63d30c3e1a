// Package core is the service bus, written once above the broker seam.
//
// A [Bus] owns the connections. Its parts, by file:
//
//   - line, retry, lock, journal, stream: reconnection, and the two primitives
//     that processes coordinate with, an exclusive queue and a stream.
//   - catalog, entity, record: stored settings and rules.
//   - ensure, plan, survey, describe, delete, idle, counts, holdings, measure: entities.
//   - newqueues, storage, deadletters: making queues that can be trusted, and putting messages there.
//   - policies, expiry, returnlimits: what the broker's policies do to those queues.
//   - sender, resend, duplicates, cancel, capture, relay: the way in.
//   - rungs, ladder, ladderbuilder: schedules and delayed retries.
//   - receiver, source, tap, feed, screen, handout: the way out. A source holds a
//     client's unacked messages of one entity, on one tap per RabbitMQ queue.
//   - complete, settle, move, note, tend, letgo: what becomes of those messages.
//   - cursor, browser, peek, deferred: looking through a queue without consuming it.
//   - accept, session, dispatch, tickets, state: message sessions.
//
// One rule holds throughout: a message that moves is published and confirmed
// before it is acked.
package core
