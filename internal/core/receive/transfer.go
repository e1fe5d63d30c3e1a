package receive

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/core/buserr"
)

// TransferReceiver reads the transfer dead-letter queue of a Receiver's entity. That is always
// empty, since forwarding is a binding and what cannot be relayed goes to the dead-letter queue.
type TransferReceiver struct{ Entity *Receiver }

// Receive waits until ctx ends or the receiver is closed.
func (t TransferReceiver) Receive(ctx context.Context, n int, _ time.Duration) ([]Received, error) {
	if err := cmp.Or(checkCount(n), t.checkEntity(ctx)); err != nil {
		return nil, err
	}
	r := t.Entity
	select {
	case <-ctx.Done():
	case <-r.closed.Done():
	case <-r.consumer.origin.Transport.Tasks.UntilClosing().Done():
	}
	return nil, r.check(ctx)
}

// Peek finds no message.
func (t TransferReceiver) Peek(ctx context.Context, n int, _ *int64) ([]Received, error) {
	return nil, cmp.Or(checkCount(n), t.checkEntity(ctx))
}

// ReceiveDeferred finds none of the messages.
func (t TransferReceiver) ReceiveDeferred(ctx context.Context, sequences []int64) ([]Received, error) {
	if err := t.checkEntity(ctx); err != nil || len(sequences) == 0 {
		return nil, err
	}
	subject := fmt.Sprintf("deferred message %d", sequences[0])
	return nil, buserr.MessageNotFound.Mark(buserr.NotFound(subject, "a transfer dead-letter queue is always empty"))
}

func (t TransferReceiver) checkEntity(ctx context.Context) error {
	if err := t.Entity.check(ctx); err != nil {
		return err
	}
	o := t.Entity.consumer.origin
	_, err := o.Transport.Objects.Stat(ctx, o.queue)
	return t.Entity.explain(ctx, err)
}
