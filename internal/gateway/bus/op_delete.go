package bus

import (
	"cmp"
	"context"
	"time"

	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/wire"
)

// deleteWait is how long a batch delete waits for a message before it looks whether there is one.
const deleteWait = 100 * time.Millisecond

// batchDelete removes messages from the front of a queue, up to a count or to the first that was enqueued at a time or later.
func batchDelete(ctx context.Context, c *call) (response, error) {
	count, before := int(min(c.integer("message-count"), receive.MaxReceive)), c.time("enqueued-time-utc")
	if err := cmp.Or(c.err, c.address.checkReceivable(c.entity.Kind)); err != nil {
		return response{}, err
	}
	if c.has("session-id") {
		return response{}, codec.Errorf(codec.NotAllowed, "a session's messages cannot be deleted in a batch: receive and delete them")
	}
	receiver, err := c.bus.Receivers.NewReceiver(c.address.entity, receive.Options{DeadLetters: c.address.isDeadLetters, Isolated: true})
	if err != nil {
		return response{}, err
	}
	defer receiver.Close(ctx) //nolint:errcheck // It never fails.
	deleted := 0
	for isDone := false; deleted < count && !isDone && err == nil; {
		var n int
		n, isDone, err = deleteSome(ctx, c.address, receiver, min(count-deleted, maxTake), before)
		deleted += n
	}
	if deleted == 0 {
		return noContent, err
	}
	return respond(codec.Entry{Key: "message-count", Value: int32(deleted)}), nil // If an error remains, the next request meets it.
}

func deleteSome(ctx context.Context, a address, r *receive.Receiver, n int, before time.Time) (deleted int, isDone bool, err error) {
	waiting, cancel := context.WithTimeout(ctx, deleteWait)
	defer cancel()
	received, err := a.source(r).Receive(waiting, n, 0)
	if err != nil && waiting.Err() != nil {
		next, err := a.source(r).Peek(ctx, 1, nil)
		return 0, len(next) == 0 || next[0].Deferred || next[0].Scheduled, err
	}
	var old []receive.Token
	for _, m := range received {
		if isDone = isDone || !wire.Enqueued(m.Message).Before(before); isDone {
			_ = r.Release(ctx, m.Token) // If the lock is gone, the message is back already.
		} else {
			old = append(old, m.Token)
		}
	}
	deleted = len(old)
	for _, failure := range r.Ack(ctx, old).Wait(ctx) {
		if failure != nil {
			deleted, err = deleted-1, failure
		}
	}
	return deleted, isDone, err
}
