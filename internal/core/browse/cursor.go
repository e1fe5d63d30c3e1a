package browse

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// returnMargin is how far short of its queue's delivery limit a message is replaced by a copy.
// A crash returns it too, and nobody is there to look then.
const returnMargin = 2

// Cursor takes messages from a queue in order to give most of them back.
type Cursor struct {
	// Reader is the channel that holds the messages, and Wake its signal. A caller may settle a message there, or take the channel over.
	Reader broker.Reader
	Wake   chan struct{}

	queues *Queues
	queue  string
	// inReturns says that the last message taken had been returned to a quorum queue before.
	inReturns bool
	lastFresh wire.Life
	kept      []keptMessage
	// largest is the size of the largest body taken.
	largest    int
	hasTaken   bool
	isPrefetch bool
	// neverGets has it go by the queue's count: see Browser.AvoidGets.
	neverGets bool
	// limit is the queue's delivery limit, as found for a message with limitFor - 1 returns.
	limit, limitFor int64
}

type keptMessage struct {
	tag uint64
	// replacement is set if the broker would drop the message after one more return or so.
	replacement *broker.Message
}

// LastFresh is the last message that had its first delivery here, or the zero value.
func (c *Cursor) LastFresh() wire.Life { return c.lastFresh }

// IgnoreOrder spares the next GiveBack the work of keeping the queue's order.
func (c *Cursor) IgnoreOrder() { c.inReturns = false }

// Take returns up to n messages, fewer if they are large, and none at the end of the queue. Each must then be kept or settled.
func (c *Cursor) Take(ctx context.Context, n int) (taken []broker.Delivery, err error) {
	defer func() {
		for i := range taken {
			c.largest = max(c.largest, len(taken[i].Body))
		}
		if len(taken) > 0 {
			c.hasTaken = true
			last := &taken[len(taken)-1]
			if c.inReturns = wire.Returns(last.Message) > 0; !last.Redelivered {
				c.lastFresh = wire.LifeOf(last.Message)
			}
		}
	}()
	// A quorum queue's count can lag behind recent requeues. A get cannot, and
	// brings the count up to date. Partitions refuse it.
	h, _ := naming.ParseHelper(c.queue)
	isPartition := h.Role == naming.RolePartition
	if !isPartition && !c.neverGets {
		first, ok, err := c.Reader.Get(ctx)
		if !ok {
			return nil, err
		}
		taken, c.largest = append(taken, first), max(c.largest, len(first.Body))
	} else if !c.hasTaken && !isPartition { // A partition gives no more while its last consumer holds messages.
		n = min(n, 1) // To learn the messages' size.
	}
	if n = min(n, maxBatch, max(maxBatchBytes/max(c.largest, 1), 1)); n == len(taken) {
		return taken, nil
	}
	stats, err := c.queues.tr.Objects.Stat(ctx, c.queue)
	if err != nil || stats.Ready == 0 || isPartition && stats.Consumers > 0 {
		return taken, err
	}
	more, err := c.consume(ctx, min(n-len(taken), stats.Ready))
	return append(taken, more...), err
}

// TakeAll takes what is left in the queue, up to MaxHeld messages.
func (c *Cursor) TakeAll(ctx context.Context) (all []broker.Delivery, err error) {
	for len(all) < MaxHeld {
		batch, err := c.Take(ctx, maxBatch)
		if all = append(all, batch...); err != nil || len(batch) == 0 {
			return all, err
		}
	}
	return all, nil
}

// TakeReturns takes messages until one has never been returned. Each that it
// takes beyond that lengthens the run, so it goes by the length that the run had
// last time, then one by one, and by batches only if there turn out to be many more.
func (c *Cursor) TakeReturns(ctx context.Context, each func([]broker.Delivery)) error {
	const oneByOne = 4
	lastRun, _ := c.queues.returnRuns.Get(c.queue)
	expected := lastRun - len(c.kept)
	for taken := 0; c.inReturns && taken < MaxPeekDepth; {
		n := 1
		if taken < expected {
			n = expected - taken
		} else if taken >= max(expected, 0)+oneByOne {
			n = taken
		}
		batch, err := c.Take(ctx, n)
		each(batch)
		if err != nil || len(batch) == 0 {
			return err
		}
		taken += len(batch)
	}
	return nil
}

func (c *Cursor) consume(ctx context.Context, n int) (taken []broker.Delivery, err error) {
	if err := c.Reader.Start(ctx, n); err != nil {
		return nil, err
	}
	// The ticker also covers a wake-up that a receiver has taken.
	ticker := time.NewTicker(QuietTime / 10)
	defer ticker.Stop()
	for lastNews := time.Now(); err == nil && len(taken) < n; {
		select {
		case <-c.Wake:
		case <-ticker.C:
		case <-ctx.Done():
			return taken, ctx.Err()
		}
		before := len(taken)
		if taken, err = c.Reader.Take(taken); len(taken) > before {
			lastNews = time.Now()
		} else if err == nil && time.Since(lastNews) > QuietTime {
			var stats broker.QueueStats
			if stats, err = c.queues.tr.Objects.Stat(ctx, c.queue); stats.Ready == 0 || stats.Consumers > 1 {
				break // Others were quicker.
			}
			lastNews = time.Now()
		}
	}
	if err = cmp.Or(err, c.Reader.Cancel(ctx)); err != nil {
		return taken, err
	}
	return c.Reader.Take(taken)
}

// Keep marks a message to be given back, and forgets its body if it can.
func (c *Cursor) Keep(ctx context.Context, d broker.Delivery) {
	c.KeepReturned(ctx, d.Tag, d.Message, wire.Returns(d.Message))
}

// KeepAll calls Keep for each delivery.
func (c *Cursor) KeepAll(ctx context.Context, deliveries []broker.Delivery) {
	for _, d := range deliveries {
		c.Keep(ctx, d)
	}
}

// KeepReturned is Keep for a message whose headers may no longer say how often it has been returned.
func (c *Cursor) KeepReturned(ctx context.Context, tag uint64, m *broker.Message, returns int64) {
	kept := keptMessage{tag: tag}
	if c.IsNearLimit(ctx, returns) {
		d := wire.Redraft(m)
		if d.Expiration != "" {
			d.KeepExpiry(time.Now())
		}
		kept.replacement = new(d.ForQueue(c.queue))
	}
	c.kept = append(c.kept, kept)
}

// IsNearLimit reports whether one more return could make the broker drop, dead-letter or hide a message.
func (c *Cursor) IsNearLimit(ctx context.Context, returns int64) bool {
	maxAge := policies.MaxAge
	if c.isPrefetch {
		if maxAge = policies.RelaxedMaxAge; returns == 0 {
			return false
		}
	}
	if returns >= c.limitFor {
		c.limit, c.limitFor = c.queues.limits.of(ctx, c.queue, returns, maxAge), returns+1
	}
	return c.limit == 0 || returns > 0 && returns+returnMargin >= c.limit
}

// GiveBack returns the kept messages to the head of the queue, in order, and waits until the broker has read every verdict.
func (c *Cursor) GiveBack(ctx context.Context) error {
	if err := c.Reader.Cancel(ctx); err != nil {
		return err
	}
	late, err := c.Reader.Take(nil)
	c.KeepAll(ctx, late)
	if len(late) > 0 {
		c.inReturns = wire.Returns(late[len(late)-1].Message) > 0
	}
	if err != nil || len(c.kept) == 0 {
		return cmp.Or(err, c.Reader.Flush(ctx))
	}
	// A quorum queue puts a returned message behind those returned before it.
	// So take those too, and return the whole run.
	if err := c.TakeReturns(ctx, func(batch []broker.Delivery) { c.KeepAll(ctx, batch) }); err != nil {
		return err
	}
	slices.SortFunc(c.kept, func(a, b keptMessage) int { return cmp.Compare(a.tag, b.tag) })
	if h, _ := naming.ParseHelper(c.queue); h.Detail == "" { // Queues with a detail come and go.
		c.queues.returnRuns.Add(c.queue, len(c.kept))
	}

	isReplaced := c.publishReplacements(ctx)
	for _, kept := range c.kept {
		verdict := broker.Requeue
		if kept.replacement != nil && isReplaced {
			verdict = broker.Ack
		}
		if err := c.Reader.Settle(kept.tag, verdict); err != nil {
			return err
		}
	}
	c.kept = nil
	return c.Reader.Flush(ctx)
}

// publishReplacements reports whether the broker has confirmed them all.
func (c *Cursor) publishReplacements(ctx context.Context) bool {
	var replacements []broker.Message
	for _, kept := range c.kept {
		if kept.replacement != nil {
			replacements = append(replacements, *kept.replacement)
		}
	}
	publisher := c.queues.tr.Publisher
	return !publisher.IsBlocked() && publisher.Deliver(ctx, replacements...) == nil
}

// Close gives back what was kept, in the background if ctx has ended, and then calls each of after.
func (c *Cursor) Close(ctx context.Context, after ...func(context.Context)) {
	_ = c.queues.tr.Tasks.Finish(ctx, func(ctx context.Context) error {
		err := c.GiveBack(ctx) // If this fails, closing the channel returns them.
		c.Reader.Close(ctx)
		for _, do := range after {
			do(ctx)
		}
		return err
	})
}
