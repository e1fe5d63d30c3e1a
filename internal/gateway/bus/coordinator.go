package bus

import (
	"context"
	"sync"

	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

// coordinator is a link that declares and discharges transactions. It needs no token, since the
// SDKs open it before they have put one. Each step of a transaction is checked as it is enlisted.
type coordinator struct {
	*client
	link *server.Incoming
}

func serveCoordinator(c *client, link *server.Link) error {
	const maxSize = 4 << 10
	co := coordinator{c, link.AcceptIncoming(maxSize, nil)}
	defer c.transactions.rollBackAllOf(link)
	var committing sync.WaitGroup
	defer committing.Wait()
	for deliveries := co.link.Receive(); len(deliveries) > 0; deliveries = co.link.Receive() {
		for _, d := range deliveries {
			committing.Go(func() { co.link.Settle(co.answer(d), d) })
		}
	}
	return nil
}

func (co coordinator) answer(d server.Delivery) codec.Composite {
	m, err := codec.DecodeMessage(d.Payload)
	if err != nil {
		return rejection(err)
	}
	request, _ := codec.CompositeOf(m.Body.Value)
	switch request := request.(type) {
	case *codec.Declare:
		if request.GlobalID != nil {
			return rejection(codec.Errorf(codec.NotImplemented, "there are no distributed transactions: use a local one"))
		}
		id, err := co.transactions.declare(co.link.Link)
		if err != nil {
			return rejection(err)
		}
		return &codec.Declared{ID: id}
	case *codec.Discharge:
		co.link.AwaitPresettled()
		steps, err := co.transactions.end(request.ID)
		if err == nil && !request.Fail {
			err = co.commit(steps)
		}
		if err != nil {
			return rejection(err)
		}
		return &codec.Accepted{}
	default:
		return rejection(codec.Errorf(codec.DecodeError, "a coordinator takes only a declare or a discharge"))
	}
}

// commit checks the locks, sends, and settles last. Once begun, it goes on although the client leaves.
func (co coordinator) commit(steps []step) error {
	if err := co.withBroker(co.ctx, func(ctx context.Context) error { return co.prepare(ctx, steps) }); err != nil {
		return codec.Errorf(codec.TransactionRollback, "the transaction was rolled back: %v", err)
	}
	for i, s := range commitOrder(steps) {
		if err := co.withBroker(co.ctx, s.do); err != nil {
			co.log.Warn("a commit failed midway", "done", i, "steps", len(steps), "error", err)
			return codec.Errorf(codec.InternalError,
				"the commit failed after %d of %d steps, so some of its messages may have been sent, and those that it did not settle will come again: %v", i, len(steps), err)
		}
		if s.done != nil {
			s.done()
		}
	}
	return nil
}

func (co coordinator) prepare(ctx context.Context, steps []step) error {
	for _, s := range steps {
		if s.prepare != nil {
			if err := s.prepare(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
