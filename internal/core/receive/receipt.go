package receive

import (
	"cmp"
	"context"

	"github.com/relbus/relbus/internal/core/buserr"
)

// Receipt stands for the acks of one call to [Receiver.Ack].
type Receipt []pendingAck

type pendingAck struct {
	consumer *entityConsumer
	ack      sentAck
	err      error
	// repeats is the earlier completion, if this is a repeat. There is then no consumer and no ack.
	repeats *settlement
}

// wait returns nil once the broker has the ack.
func (p pendingAck) wait(ctx context.Context) error {
	switch {
	case p.err != nil:
		return p.err
	case p.repeats == nil:
		return p.consumer.confirm(ctx, p.ack)
	case p.repeats.channel.awaitAcks(ctx, p.repeats.ackNumber) != nil:
		return cmp.Or(ctx.Err(), buserr.ErrLockLost)
	default:
		return nil
	}
}

// Wait returns once the broker has the acks, at a round trip for each channel. The result is
// nil if it has them all. Otherwise it has, in the order of the tokens, nil or why that ack failed.
func (r Receipt) Wait(ctx context.Context) (errs []error) {
	for i, p := range r {
		p.err = p.wait(ctx)
		if p.err != nil && errs == nil {
			errs = make([]error, len(r))
		}
		if p.err != nil {
			errs[i] = p.err
		}
	}
	return errs
}
