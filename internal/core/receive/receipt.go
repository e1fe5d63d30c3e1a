package receive

import "context"

// Receipt stands for the acks of one call to [Receiver.Ack].
type Receipt []pendingAck

type pendingAck struct {
	consumer *entityConsumer
	ack      sentAck
	err      error
}

// Wait returns once the broker has the acks, at a round trip for each channel. The result is
// nil if it has them all. Otherwise it has, in the order of the tokens, nil or why that ack failed.
func (r Receipt) Wait(ctx context.Context) (errs []error) {
	for i, p := range r {
		if p.err == nil {
			p.err = p.consumer.confirm(ctx, p.ack)
		}
		if p.err != nil && errs == nil {
			errs = make([]error, len(r))
		}
		if p.err != nil {
			errs[i] = p.err
		}
	}
	return errs
}
