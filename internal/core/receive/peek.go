package receive

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
)

var errTooDeep = buserr.ArgumentOutOfRange.Mark(fmt.Errorf("a peek looks at the first %d messages of a queue only: receive some first", browse.MaxPeekDepth))

// peekCursor is where a receiver's peeks have got to. A queue's order is not quite that of its
// sequence numbers, so it counts the messages of each number that were passed, not the highest number.
type peekCursor struct {
	// passed is of the earlier peeks, and met of the one under way.
	passed, met map[int64]int
}

// begin starts a peek, and returns the test of whether an earlier one has shown the next message met.
func (c *peekCursor) begin() func(sequence int64) bool {
	c.met = map[int64]int{}
	return func(sequence int64) bool {
		c.met[sequence]++
		return c.met[sequence] <= c.passed[sequence]
	}
}

// advance ends a peek that has found these messages.
func (c *peekCursor) advance(found []Received) {
	met := c.met
	c.met = nil
	if len(c.passed) > 4*browse.MaxPeekDepth {
		c.passed = met // The rest have left the queue.
		return
	}
	if c.passed == nil {
		c.passed = map[int64]int{}
	}
	for _, m := range found {
		c.passed[wire.Sequence(m.Message)]++
	}
}

// peek collects the messages for one call.
type peek struct {
	origin *origin
	entry  *catalog.Entry
	n      int
	began  admission.Arrival
	// skip reports whether the caller is past a message.
	skip  func(sequence int64) bool
	found []Received
}

// runPeek looks at the messages that this client holds, then at those in the broker, and then at the deferred ones.
func runPeek(ctx context.Context, c *entityConsumer, n int, skip func(sequence int64) bool) (found []Received, err error) {
	o := c.origin
	p := &peek{origin: o, n: n, began: o.Gate.Now(), skip: skip}
	if p.entry, err = o.freshEntry(ctx, false); err != nil {
		return nil, err
	}
	if o.session != nil {
		if err := o.session.Gather(ctx); err != nil {
			return nil, err
		}
	}
	resume, err := c.prefetcher.pause(ctx)
	if err != nil {
		return nil, err
	}
	defer resume()
	for _, m := range c.inventory.snapshot() {
		if err := p.consider(ctx, m.msg, m.attempts, m.channel.kind == deferredChannel); err != nil {
			return nil, err
		}
	}
	if o.session == nil || !o.session.HasDeliveryLimit() { // Otherwise the snapshot has them all.
		for _, queue := range o.queues(p.entry) {
			if err := p.lookInto(ctx, queue, false); err != nil {
				return nil, err
			}
		}
	}
	if len(p.found) == n {
		return p.found, nil
	}
	ready, err := o.Transport.Objects.Ready(ctx, names.DeferredQueue(o.queue))
	if ready > 0 {
		err = p.lookInto(ctx, names.DeferredQueue(o.queue), true)
	}
	return p.found, err
}

func (p *peek) lookInto(ctx context.Context, queue string, deferred bool) error {
	if len(p.found) == p.n {
		return nil
	}
	browser, err := p.origin.Queues.Browse(ctx, queue, true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	for depth := 0; len(p.found) < p.n; {
		if depth >= browse.MaxPeekDepth && browser.Depth() > depth {
			if len(p.found) > 0 {
				return nil
			}
			return errTooDeep
		}
		// Take no more than is needed, until it turns out that there is a way to go.
		batch, err := browser.Next(ctx, min(max(p.n-len(p.found), depth/2), max(browse.MaxPeekDepth-depth, 1)))
		if len(batch) == 0 {
			return err
		}
		depth += len(batch)
		for _, d := range batch {
			if err := p.consider(ctx, d.Message, wire.Attempts(d.Message), deferred); err != nil {
				return err
			}
		}
	}
	return nil
}

// consider adds m to what is found, if a receiver would get it.
func (p *peek) consider(ctx context.Context, m *broker.Message, attempts uint32, deferred bool) error {
	o := p.origin
	if len(p.found) == p.n || !o.owns(m) || p.skip(wire.Sequence(m)) {
		return nil
	}
	if o.isDeadLetters && o.Gate.IsStray(ctx, m, p.began) || !o.isDeadLetters && time.Until(wire.Due(m)) > 0 {
		return nil
	}
	if !o.isDeadLetters && admission.IsNeeded(p.entry, m) {
		verdict, err := o.Gate.Admit(ctx, o.ref, m, p.began)
		if len(verdict.Copies) == 0 {
			return err
		}
		m, attempts = verdict.Copies[0], attemptsAs(verdict.Copies[0], m, attempts)
	}
	p.found = append(p.found, newReceived(p.entry, m, attempts, deferred))
	return nil
}
