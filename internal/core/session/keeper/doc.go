// Package keeper holds the messages of an entity with sessions, and decides who owns each session.
//
// Of the clients that use an entity's sessions, one is its [Keeper]. It consumes the entity's queue, sorts what
// comes by session without acking it, and lends the messages to owners, in its own client or in others.
// When the queue's window is full of messages that nobody takes, it parks them on a shelf and reads on.
//
// These hold at all times, and so also for the next keeper, whenever this one dies:
//
//  1. Every message is unacked in the entity's queue or the parked one, or both. It is acked
//     in the first only when it is completed, or when its confirmed copy is held in the second.
//  2. Of a session's messages, the parked ones come first, in the order of their positions.
//  3. The entity's queue has one consumer, whose prefetch never changes. So a keeper gets all that the last one
//     held in one go and in order, but for those that were fetched again: these came first, and have more returns.
//  4. No session is granted before the last keeper's messages are back, and every client that may own
//     a session has reclaimed it or has had [protocol.Grace] to do so.
//
// The table decides, and does no I/O. Keeper.mu guards it, and is never held during I/O. The
// mutexes of the window and the shelves are taken under it, and so is whatever a peer's reply function takes.
package keeper
