package bus

import (
	"context"
	"errors"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/codec"
)

// receiveDeferred locks deferred messages or, with the settle mode 0, deletes them.
func receiveDeferred(ctx context.Context, c *call) (response, error) {
	sequences, deletes := c.integers("sequence-numbers"), c.integer("receiver-settle-mode") == 0
	receiver, err := c.receiver()
	switch {
	case err != nil:
		return response{}, err
	case len(sequences) > receive.MaxReceive:
		return response{}, argumentError("%d messages were asked for: ask for at most %d", len(sequences), receive.MaxReceive)
	case receiver == c.own && c.entity.Settings.RequiresSession && !c.address.isDeadLetters:
		return response{}, buserr.SessionLockLost.Mark(errors.New("only a session's owner may receive its deferred messages: accept the session first"))
	case receiver.Deletes() && !deletes:
		return response{}, codec.Errorf(codec.NotAllowed, "the link receives and deletes, so it cannot lock a deferred message")
	}
	received, err := c.address.source(receiver).ReceiveDeferred(ctx, sequences)
	if err != nil {
		return response{}, err
	}
	entries := make([]any, len(received))
	for i, r := range received {
		if deletes && !receiver.Deletes() {
			_ = receiver.CompleteWithoutWaiting(ctx, r.Token) // If the lock is lost, the message stays deferred as well.
			r.Token, r.LockedUntil = receive.Token{}, time.Time{}
		}
		m, entry := fromStored(&r), codec.Map{}
		if !deletes {
			m.DeliveryAnnotations = append(m.DeliveryAnnotations, codec.Entry{Key: codec.Symbol(lockToken), Value: r.Token})
			entry = codec.Map{{Key: "lock-token", Value: r.Token}}
		}
		entries[i] = append(entry, codec.Entry{Key: "message", Value: codec.AppendMessage(nil, &m)})
	}
	return respond(codec.Entry{Key: "messages", Value: entries}), nil
}
