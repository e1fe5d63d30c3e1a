package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

const (
	// batchSize is how many messages are moved or examined at a time.
	batchSize = 256
	// maxRestore bounds the work of keeping a queue's order.
	maxRestore = 50_000
	// quiet is how long a cursor waits for a delivery before it asks whether any is left.
	quiet = 100 * time.Millisecond
	// returnMargin is how far short of its queue's delivery limit a message is replaced by a copy.
	// A crash returns it too, and nobody is there to look then.
	returnMargin = 2
)

// cursor takes messages from a queue in order to give most of them back.
type cursor struct {
	bus    *Bus
	queue  string
	reader broker.Reader
	wake   chan struct{}
	// inReturns says that the last message taken had been returned to a quorum queue before.
	inReturns bool
	// lastFresh is the last message that had its first delivery here.
	lastFresh messageLife
	kept      []keptMessage
	// isPrefetch says that it gives back what a receiver took ahead, which is too common to ask much about.
	isPrefetch bool
	// neverGets has it go by the queue's count, for a caller that will look again. A get
	// that meets the death of the queue's leader costs the whole connection.
	neverGets bool
	// limit is the queue's delivery limit, as found for a message with limitFor - 1 returns.
	limit, limitFor int64
}

type keptMessage struct {
	tag uint64
	// renew is set if the broker would drop the message after one more return or so.
	renew *broker.Message
}

func queueSubject(queue string) string { return fmt.Sprintf("queue %q", queue) }

func (b *Bus) openCursor(ctx context.Context, queue string) (*cursor, error) {
	c := &cursor{bus: b, queue: queue, wake: make(chan struct{}, 1)}
	return c, b.retry(ctx, func() (err error) {
		c.reader, err = b.openReader(ctx, queue, c.wake)
		return err
	})
}

// take returns up to n messages, and none at the end of the queue. Each must then be kept or settled.
func (c *cursor) take(ctx context.Context, n int) (taken []broker.Delivery, err error) {
	defer func() {
		if len(taken) > 0 {
			last := &taken[len(taken)-1]
			if c.inReturns = wire.Returns(last.Message) > 0; !last.Redelivered {
				c.lastFresh = lifeOf(last.Message)
			}
		}
	}()
	// A quorum queue's count can lag behind recent requeues. A get cannot, and
	// brings the count up to date. Partitions refuse it.
	h, _ := naming.ParseHelper(c.queue)
	isPartition := h.Role == naming.RolePartition
	if !isPartition && !c.neverGets {
		first, ok, err := c.reader.Get(ctx)
		if !ok {
			return nil, err
		}
		if taken = append(taken, first); n == 1 {
			return taken, nil
		}
	}
	stats, err := c.bus.stat(ctx, c.queue)
	if err != nil || stats.Ready == 0 || isPartition && stats.Consumers > 0 {
		return taken, err
	}
	more, err := c.consume(ctx, min(n-len(taken), stats.Ready))
	return append(taken, more...), err
}

// takeAll takes what is left in the queue, up to maxRestore messages.
func (c *cursor) takeAll(ctx context.Context) (all []broker.Delivery, err error) {
	for len(all) < maxRestore {
		batch, err := c.take(ctx, 4*batchSize)
		if all = append(all, batch...); err != nil || len(batch) == 0 {
			return all, err
		}
	}
	return all, nil
}

func (c *cursor) consume(ctx context.Context, n int) (taken []broker.Delivery, err error) {
	if err := c.reader.Start(ctx, n); err != nil {
		return nil, err
	}
	// The ticker also covers a wake-up that a receiver has taken.
	ticker := time.NewTicker(quiet / 10)
	defer ticker.Stop()
	for lastNews := time.Now(); err == nil && len(taken) < n; {
		select {
		case <-c.wake:
		case <-ticker.C:
		case <-ctx.Done():
			return taken, ctx.Err()
		}
		before := len(taken)
		if taken, err = c.reader.Take(taken); len(taken) > before {
			lastNews = time.Now()
		} else if err == nil && time.Since(lastNews) > quiet {
			var stats broker.QueueStats
			if stats, err = c.bus.stat(ctx, c.queue); stats.Ready == 0 || stats.Consumers > 1 {
				break // Others were quicker.
			}
			lastNews = time.Now()
		}
	}
	if err = cmp.Or(err, c.reader.Cancel(ctx)); err != nil {
		return taken, err
	}
	return c.reader.Take(taken)
}

// keep marks a message to be given back, and forgets its body if it can.
func (c *cursor) keep(ctx context.Context, tag uint64, m *broker.Message) {
	c.keepReturned(ctx, tag, m, wire.Returns(m))
}

// keepReturned is keep for a message whose headers may no longer say how often it has been returned.
func (c *cursor) keepReturned(ctx context.Context, tag uint64, m *broker.Message, returns int64) {
	kept := keptMessage{tag: tag}
	if c.isNearLimit(ctx, returns) {
		d := wire.Redraft(m)
		if d.Expiration != "" {
			d.KeepExpiry(time.Now())
		}
		kept.renew = new(d.ForQueue(c.queue))
	}
	c.kept = append(c.kept, kept)
}

// isNearLimit reports whether one more return could make the broker drop, dead-letter or hide a message.
func (c *cursor) isNearLimit(ctx context.Context, returns int64) bool {
	lease := policyLease
	if c.isPrefetch {
		if lease = slowPolicyLease; returns == 0 {
			return false
		}
	}
	if returns >= c.limitFor {
		c.limit, c.limitFor = c.bus.returnLimits.of(ctx, c.queue, returns, lease), returns+1
	}
	return c.limit == 0 || returns > 0 && returns+returnMargin >= c.limit
}

func (c *cursor) keepAll(ctx context.Context, deliveries []broker.Delivery) {
	for i := range deliveries {
		c.keep(ctx, deliveries[i].Tag, deliveries[i].Message)
	}
}

// giveBack returns the kept messages to the head of the queue, in order.
func (c *cursor) giveBack(ctx context.Context) error {
	if err := c.reader.Cancel(ctx); err != nil {
		return err
	}
	late, err := c.reader.Take(nil)
	c.keepAll(ctx, late)
	if len(late) > 0 {
		c.inReturns = wire.Returns(late[len(late)-1].Message) > 0
	}
	if err != nil || len(c.kept) == 0 {
		return cmp.Or(err, c.reader.Flush(ctx))
	}
	// A quorum queue puts a returned message behind those returned before it.
	// So take those too, and return the whole run.
	if err := c.takeReturns(ctx, func(batch []broker.Delivery) { c.keepAll(ctx, batch) }); err != nil {
		return err
	}
	slices.SortFunc(c.kept, func(a, b keptMessage) int { return cmp.Compare(a.tag, b.tag) })

	if h, _ := naming.ParseHelper(c.queue); h.Detail == "" { // Queues with a detail come and go.
		c.bus.runs.set(c.queue, len(c.kept))
	}

	var renewals []broker.Message
	for _, kept := range c.kept {
		if kept.renew != nil {
			renewals = append(renewals, *kept.renew)
		}
	}
	renewed := c.bus.publishing.blocked() == "" && c.bus.deliver(ctx, renewals...) == nil
	for _, kept := range c.kept {
		verdict := broker.Requeue
		if kept.renew != nil && renewed {
			verdict = broker.Ack
		}
		if err := c.reader.Settle(kept.tag, verdict); err != nil {
			return err
		}
	}
	c.kept = nil
	return c.reader.Flush(ctx)
}

// takeReturns takes messages until one has never been returned. Each that it
// takes beyond that lengthens the run, so it goes by the length that the run had
// last time, then one by one, and by batches only if there turn out to be many more.
func (c *cursor) takeReturns(ctx context.Context, each func([]broker.Delivery)) error {
	const oneByOne = 4
	expected := c.bus.runs.find(c.queue) - len(c.kept)
	for taken := 0; c.inReturns && taken < maxRestore; {
		n := 1
		if taken < expected {
			n = min(expected-taken, 4*batchSize)
		} else if taken >= max(expected, 0)+oneByOne {
			n = min(taken, 4*batchSize)
		}
		batch, err := c.take(ctx, n)
		each(batch)
		if err != nil || len(batch) == 0 {
			return err
		}
		taken += len(batch)
	}
	return nil
}

// close gives back what was kept, in the background if ctx has ended, and then calls each of after.
func (c *cursor) close(ctx context.Context, after ...func(context.Context)) {
	_ = c.bus.finish(ctx, func(ctx context.Context) error {
		err := c.giveBack(ctx) // If it fails, closing returns them.
		c.reader.Close(ctx)
		for _, do := range after {
			do(ctx)
		}
		return err
	})
}
