package memory

import (
	"cmp"
	"context"
	"math"

	"github.com/relbus/relbus/internal/broker"
)

// reader is a channel that takes messages from one queue.
type reader struct {
	conn  *conn
	queue string
	wake  chan<- struct{}
	err   error

	consumer  *consumer
	lastTag   uint64
	unsettled unsettled
	arrived   []broker.Delivery // not yet seen by Take
}

func (r *reader) do(ctx context.Context, operation func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.conn.broker.mu.Lock()
	defer r.conn.broker.unlock()
	if r.err != nil {
		return r.err
	}
	return operation()
}

// attach finds the queue for a consumer or a get.
func (r *reader) attach() (*queue, error) {
	if r.consumer != nil {
		return nil, refuse(broker.CodePrecondition, "the reader of queue %q has a consumer; cancel it first", r.queue)
	}
	q, err := r.conn.workQueue(r.queue)
	if err != nil {
		return nil, r.refused(err)
	}
	return q, nil
}

// refused ends the reader, as a refusal closes a channel.
func (r *reader) refused(err error) error {
	r.fail(err)
	return err
}

func (r *reader) Start(ctx context.Context, prefetch int) error {
	if prefetch < 1 || prefetch > math.MaxUint16 {
		return refuse(broker.CodePrecondition, "a prefetch of %d is not from 1 to %d", prefetch, math.MaxUint16)
	}
	return r.start(ctx, &consumer{reader: r, prefetch: prefetch})
}

func (r *reader) Seize(ctx context.Context) error {
	return r.start(ctx, &consumer{reader: r, prefetch: math.MaxUint16, goesFirst: true})
}

func (r *reader) start(ctx context.Context, c *consumer) error {
	return r.do(ctx, func() error {
		q, err := r.attach()
		if err == nil {
			r.consumer, c.queue = c, q
			r.consumer.start()
		}
		return err
	})
}

func (r *reader) Cancel(ctx context.Context) error {
	return r.do(ctx, func() error {
		r.withdraw()
		return nil
	})
}

// Park has no more to do than Cancel, since no node can die here.
func (r *reader) Park(ctx context.Context) error { return r.Cancel(ctx) }

// Bound drops nothing, since a delivery shares its body with the queue.
func (r *reader) Bound(int) {}

// withdraw cancels the consumer and lets the next in line take over.
func (r *reader) withdraw() {
	if c := r.consumer; c != nil {
		r.cancel()
		c.queue.advance()
	}
}

func (r *reader) cancel() {
	if r.consumer != nil {
		r.consumer.end()
		r.consumer = nil
	}
}

func (r *reader) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	r.conn.broker.mu.Lock()
	defer r.conn.broker.unlock()
	into = append(into, r.arrived...)
	clear(r.arrived)
	r.arrived = r.arrived[:0]
	return into, r.err
}

func (r *reader) Get(ctx context.Context) (delivery broker.Delivery, ok bool, err error) {
	err = r.do(ctx, func() error {
		q, err := r.attach()
		if err != nil {
			return err
		}
		if q.kind == quorumQueue && q.singleActive {
			return r.refused(refuse(broker.CodeLocked, "quorum queue %q has a single active consumer, which rules out a get", q.name))
		}
		q.renew()
		if ok = q.ready.len() > 0; ok {
			q.lingering++
			delivery = r.hold(&consumer{reader: r, queue: q, ended: true}, q.ready.pop())
			q.advance()
		}
		return nil
	})
	return delivery, ok, err
}

func (r *reader) hold(c *consumer, e entry) broker.Delivery {
	r.lastTag++
	h := held{entry: e, tag: r.lastTag, from: c}
	r.unsettled.push(h)
	c.hold(e)
	return h.delivery()
}

func (r *reader) receive(c *consumer, e entry) {
	r.arrived = append(r.arrived, r.hold(c, e))
	r.signal()
}

func (r *reader) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (h *held) delivery() broker.Delivery {
	// Until a dead letter is returned, a quorum queue shows its failures in earlier ones.
	count := cmp.Or(h.returns, h.failures)
	if count == 0 || h.from.queue.kind != quorumQueue {
		// From 4.3 a classic queue, too, takes a dead letter that has failed for redelivered.
		return broker.Delivery{Message: &h.Message, Tag: h.tag, Redelivered: h.returns > 0 || count > 0 && h.from.queue.broker.is43}
	}
	counted := h.Message
	counted.Headers = copyHeaders(h.Headers)
	if h.from.queue.broker.is43 {
		counted.Headers["x-acquired-count"] = count
		count = h.failures + h.newFailures
	}
	if count > 0 {
		counted.Headers["x-delivery-count"] = count
	}
	return broker.Delivery{Message: &counted, Tag: h.tag, Redelivered: true}
}

func (r *reader) Settle(tag uint64, verdict broker.Verdict) error {
	r.conn.broker.mu.Lock()
	defer r.conn.broker.unlock()
	if r.err != nil {
		return r.err
	}
	h, ok := r.unsettled.remove(tag)
	if !ok {
		return refuse(broker.CodePrecondition, "the reader holds no delivery with tag %d", tag)
	}
	h.settle(verdict)
	h.from.queue.advance()
	return nil
}

func (h *held) settle(verdict broker.Verdict) {
	h.from.release(h.entry)
	switch q := h.from.queue; {
	case q.deleted:
	case verdict == broker.Requeue:
		q.giveBack(h.entry, false)
	case verdict == broker.Reject:
		h.newFailures++
		q.kill(h.entry, reasonRejected)
	}
}

func (r *reader) Flush(ctx context.Context) error {
	return r.do(ctx, func() error { return nil })
}

func (r *reader) Close(context.Context) {
	r.conn.broker.mu.Lock()
	defer r.conn.broker.unlock()
	r.wake = nil // The caller needs no telling.
	// Package rabbit cancels and then requeues in order, and the queue acts on each step.
	r.withdraw()
	for r.unsettled.size > 0 {
		if h := r.unsettled.pop(); h.from != nil {
			h.settle(broker.Requeue)
			h.from.queue.advance()
		}
	}
	r.fail(errReaderClosed)
}

func (r *reader) HandOver(context.Context) {
	r.conn.broker.mu.Lock()
	defer r.conn.broker.unlock()
	r.wake = nil
	r.fail(errReaderClosed)
}

// fail ends the reader and gives its messages back all at once, as a lost channel does.
func (r *reader) fail(cause error) {
	if r.err != nil {
		return
	}
	r.err, r.arrived = cause, nil
	delete(r.conn.readers, r)
	r.cancel()
	for r.unsettled.size > 0 {
		if h := r.unsettled.pop(); h.from != nil {
			if h.from.release(h.entry); !h.from.queue.deleted {
				h.from.queue.giveBack(h.entry, true)
			}
		}
	}
	if q := r.conn.broker.queues[r.queue]; q != nil {
		q.advance()
	}
	r.signal()
}
