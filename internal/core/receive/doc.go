// Package receive is the way out: prefetch, locks, settling, deferral and peek.
//
// It guarantees that a message is acked only once the user has completed it or its
// copy is confirmed elsewhere, and that a nil error from [Receiver.Complete] means that the broker has the ack.
// A lock is an unacked delivery with a deadline, so a crash gives every message back.
//
// A client's receivers of one entity share an entityConsumer, which is made of these parts.
// Each uses only those above it:
//
//   - lockTable, prefetchRule, readyQueue and crashDetector decide, and do no I/O.
//   - queueChannel is a channel on one RabbitMQ queue, with the messages that it holds.
//   - inventory has all the unacked messages. It never waits for the broker.
//   - attemptRecords keeps delivery counts beside messages that must not move.
//   - mover dead-letters, defers, delays and requeues.
//   - screener picks out what the user is not to get.
//   - prefetcher starts and stops the consumers, and gives messages back.
//   - entityConsumer runs the timers, and ends the whole.
//
// The locks, in the order in which they are taken:
//
//  1. Receiver.peeking, for a whole peek.
//  2. prefetcher.mu, while consumers are started, stopped or looked past.
//  3. queueChannel.flushing, during a round trip that confirms acks.
//  4. Service.mu, for the list of entityConsumers and their counts of receivers.
//  5. inventory.mu, for the inventory, its queueChannels and the messages in them.
//
// The last two are never held during I/O. A message that is out of its readyQueue and not in the
// lockTable belongs to the goroutine that took it.
package receive
