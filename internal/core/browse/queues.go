// Package browse looks through a queue without consuming it. AMQP cannot do that,
// so it takes messages and gives them back.
//
// What is not removed stays in the queue, in order, whatever interrupts the look. A message that
// one more return would cost its place, under a delivery limit, is replaced by a copy instead.
//
// A [Cursor] or [Browser] is for one goroutine. returnLimits.measuring is held during I/O, and no other lock under it.
package browse

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
)

const (
	// BatchSize is how many messages are moved or examined at a time.
	BatchSize = 256
	// maxBatch and maxBatchBytes bound one take. Its bytes are reckoned from the largest message that the cursor has met.
	maxBatch, maxBatchBytes = 16 * BatchSize, 16 << 20
	// MaxPeekDepth is how far into a queue a peek looks: each takes the messages up to the last one that it shows.
	MaxPeekDepth = 100_000
	// MaxScanDepth is how far a search looks into a queue whose order matters. It is the longest run of returns that a Cursor keeps in order.
	MaxScanDepth = 300_000
	// MaxHeld bounds the messages that are taken whole, to be sorted or examined.
	MaxHeld = 50_000
	// QuietTime is how long a cursor waits for a delivery before it asks whether any is left.
	QuietTime = 100 * time.Millisecond
)

// Queues opens cursors and browsers, and has what they learn of each queue.
type Queues struct {
	tr     *transport.Transport
	gate   *admission.Gate
	limits *returnLimits
	// returnRuns has how many messages were last given back to each queue.
	returnRuns syncx.Cache[int]
	// largest has the size of the largest message that the last Browser of each queue met.
	largest syncx.Cache[int]
	// renewed has when each queue was last kept from expiring.
	renewed syncx.Cache[time.Time]
}

// NewQueues returns a Queues.
func NewQueues(tr *transport.Transport, policies *policies.Reader, creator *storage.Creator, gate *admission.Gate) *Queues {
	return &Queues{
		tr: tr, gate: gate, returnRuns: syncx.NewCache[int](), largest: syncx.NewCache[int](), renewed: syncx.NewCache[time.Time](),
		limits: &returnLimits{tr: tr, policies: policies, creator: creator, measured: syncx.NewCache[measuredLimit]()},
	}
}

// OpenCursor opens a Cursor on a channel of its own.
func (q *Queues) OpenCursor(ctx context.Context, queue string) (*Cursor, error) {
	c := q.CursorOn(queue, nil, make(chan struct{}, 1))
	return c, q.tr.Conns.Retry(ctx, func() (err error) {
		c.Reader, err = q.tr.Conns.OpenReader(ctx, queue, c.Wake)
		return err
	})
}

// OpenCursorUnder is OpenCursor for a caller that has the queue's lock. If it fails, it releases that.
func (q *Queues) OpenCursorUnder(ctx context.Context, queue string, lock *transport.Lock) (*Cursor, error) {
	c, err := q.OpenCursor(ctx, queue)
	if err != nil {
		lock.Release(ctx)
	}
	return c, err
}

// CursorOn returns a Cursor that borrows a receiver's channel, on which no consumer may be running.
func (q *Queues) CursorOn(queue string, reader broker.Reader, wake chan struct{}) *Cursor {
	return &Cursor{Reader: reader, Wake: wake, queues: q, queue: queue}
}

// CursorForPrefetch is CursorOn for giving back what a receiver took ahead. That is too common to ask much about policies.
func (q *Queues) CursorForPrefetch(queue string, reader broker.Reader, wake chan struct{}) *Cursor {
	c := q.CursorOn(queue, reader, wake)
	// A quorum queue may itself have returned the deliveries that the consumer's cancel overtook, so look for those in any case.
	c.isPrefetch, c.inReturns = true, true
	return c
}

// Browse opens a Browser. With alone, it first waits for others that browse alone, so that it misses nothing.
func (q *Queues) Browse(ctx context.Context, queue string, alone bool) (*Browser, error) {
	lock := &transport.Lock{}
	if alone {
		var err error
		if lock, err = q.Claim(ctx, queue); err != nil {
			return nil, q.tr.Explain(names.Subject(queue), err)
		}
	}
	return q.BrowseUnder(ctx, queue, lock)
}

// BrowseUnder is Browse for a caller that has the queue's lock. It takes the lock over, even if it fails.
func (q *Queues) BrowseUnder(ctx context.Context, queue string, lock *transport.Lock) (*Browser, error) {
	c, err := q.OpenCursorUnder(ctx, queue, lock)
	if err != nil {
		return nil, q.tr.Explain(names.Subject(queue), err)
	}
	c.keepsConsumer = true
	return &Browser{cursor: c, lock: lock, depth: -1}, nil
}

// HasMessage asks by taking the first message and giving it back. Unlike a count, a quorum queue cannot answer that without a leader.
func (q *Queues) HasMessage(ctx context.Context, queue string) (bool, error) {
	c, err := q.OpenCursor(ctx, queue)
	if err != nil {
		return false, err
	}
	defer c.Close(ctx)
	taken, err := c.Take(ctx, 1)
	c.KeepAll(ctx, taken)
	return len(taken) > 0, err
}

// HasDeliveryLimit reports whether a quorum queue lets a message be given back only so often.
func (q *Queues) HasDeliveryLimit(ctx context.Context, queue string) bool {
	return q.limits.of(ctx, queue, 1, policies.MaxAge) != policy.None
}

// KeepAlive sees to it that a queue with these limits is still there after d. If
// they are unknown, it allows for any expiry that is well above d.
//
// A policy's "expires" deletes a queue, with its messages, once nobody has taken from it for
// so long. Publishing does not count as a use, nor, on a quorum queue, does declaring.
func (q *Queues) KeepAlive(ctx context.Context, queue string, l policies.Limits, d time.Duration) error {
	if !l.Known {
		l.Expires = d + d/2 + 2*time.Second
	}
	if last, found := q.renewed.Get(queue); l.Expires == policy.None || found && l.Outlasts(time.Since(last)+d) {
		return nil
	}
	start := time.Now()
	if _, err := q.HasMessage(ctx, queue); err != nil && (l.Known || !buserr.IsDenied(err)) {
		return err
	}
	q.renewed.Add(queue, start)
	return nil
}
