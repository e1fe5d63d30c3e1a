package browse

import (
	"cmp"
	"context"
	"math"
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

// bulkPatience is how long a queue may be silent that has set aside for a cursor more than may fit in memory.
// It reads them from disk first, and to cancel the consumer then would take them all in at once.
const bulkPatience = 5 * time.Second

// tagBits is more than a cursor's channel ever needs for its tags.
const tagBits = 40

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
	// earlier has the channels that Reader has been, which hold the first keptEarlier messages.
	earlier     []broker.Reader
	keptEarlier int
	// removed has the tags that are to be acked once no consumer runs, as an ack would give that room.
	removed []uint64
	intake  intake
	// keepsConsumer leaves a take's consumer running, and full, until the next step. A node's death then strands nothing.
	keepsConsumer bool
	// seizure is set while its consumer has the whole backlog.
	seizure    *seizure
	isPrefetch bool
	// neverGets has it go by the queue's count: see Browser.AvoidGets.
	neverGets bool
	// limit is the queue's delivery limit, as found for a message with limitFor - 1 returns.
	limit, limitFor int64
}

type keptMessage struct {
	reader broker.Reader
	tag    uint64
	// replacement is set if the broker would drop the message after one more return or so.
	replacement *broker.Message
	// place orders the messages as they go back.
	place int64
}

// LastFresh is the last message that had its first delivery here, or the zero value.
func (c *Cursor) LastFresh() wire.Life { return c.lastFresh }

// AvoidGets has the Cursor go by the queue's count, or with false ask by a get again: see [Browser.AvoidGets].
func (c *Cursor) AvoidGets(avoids bool) { c.neverGets = avoids }

// IgnoreOrder spares the next GiveBack the work of keeping the queue's order.
func (c *Cursor) IgnoreOrder() { c.inReturns = false }

// Take returns up to n messages, fewer if they are large, and none at the end of the queue. Each must then be kept or settled.
func (c *Cursor) Take(ctx context.Context, n int) (taken []broker.Delivery, err error) {
	if c.seizure == nil && c.intake.pending() == 0 {
		err = c.request(ctx, n)
	}
	if err == nil {
		err = c.await(ctx, n)
	}
	if err == nil && !c.keepsConsumer {
		err = c.stop(ctx)
		n = c.intake.pending()
	}
	if taken = c.intake.take(n); len(taken) > 0 {
		last := &taken[len(taken)-1]
		if c.inReturns = wire.Returns(last.Message) > 0; !last.Redelivered {
			c.lastFresh = wire.LifeOf(last.Message)
		}
	}
	return taken, err
}

// request asks the broker for up to n messages.
func (c *Cursor) request(ctx context.Context, n int) error {
	if err := c.stop(ctx); err != nil {
		return err
	}
	// A quorum queue's count can lag behind recent requeues. A get cannot, and
	// brings the count up to date. Partitions refuse it.
	h, _ := naming.ParseHelper(c.queue)
	isPartition := h.Role == naming.RolePartition
	if !isPartition && !c.neverGets {
		first, ok, err := c.Reader.Get(ctx)
		if !ok {
			return err
		}
		c.intake.add(first)
	}
	// A partition gives nothing to a second consumer, so its first asks for all, and Take passes that on in parts.
	if n = min(n, maxBatch); !isPartition {
		n = min(n, c.intake.fitting())
	}
	if n -= c.intake.pending(); n <= 0 {
		return nil
	}
	stats, err := c.queues.tr.Objects.Stat(ctx, c.queue)
	if err != nil || stats.Ready == 0 || isPartition && stats.Consumers > 0 {
		return err
	}
	n = min(n, stats.Ready)
	return c.intake.expect(n, c.Reader.Start(ctx, n))
}

// await waits for what the consumer is owed or, if that may go on running, for a batch of n.
func (c *Cursor) await(ctx context.Context, n int) error {
	lastArrival := time.Now()
	for lastNews := lastArrival; c.intake.owed > 0 && (!c.keepsConsumer || !c.intake.hasBatch(n)); {
		select {
		case <-c.Wake:
		case <-time.After(QuietTime / 10): // A receiver may have taken the wake-up.
		case <-ctx.Done():
			return ctx.Err()
		}
		arrived, err := c.pull()
		if err != nil {
			return err
		}
		if arrived == 0 && time.Since(lastNews) <= QuietTime {
			continue
		}
		if lastNews = time.Now(); arrived > 0 {
			lastArrival = lastNews
			continue
		}
		stats, err := c.queues.tr.Objects.Stat(ctx, c.queue)
		mayBeOurs := c.seizure == nil && c.intake.owed > c.intake.fitting() && time.Since(lastArrival) < bulkPatience
		if err != nil || stats.Ready == 0 && !mayBeOurs || stats.Consumers > 1 { // Others were quicker.
			return cmp.Or(err, c.expectNoMore(ctx))
		}
	}
	return nil
}

func (c *Cursor) expectNoMore(ctx context.Context) error {
	if c.seizure == nil {
		return c.stop(ctx)
	}
	if err := c.Reader.Flush(ctx); err != nil {
		return err
	}
	arrived, err := c.pull()
	if arrived == 0 {
		c.intake.owed = 0
	}
	return err
}

func (c *Cursor) pull() (arrived int, err error) {
	deliveries, err := c.Reader.Take(nil)
	c.intake.add(deliveries...)
	return len(deliveries), err
}

// stop cancels the cursor's consumer, if it has one, and then sends the acks that have waited for that.
func (c *Cursor) stop(ctx context.Context) error {
	if c.intake.hasConsumer {
		if err := c.Reader.Cancel(ctx); err != nil {
			return err
		}
		c.intake.hasConsumer, c.intake.owed = false, 0
		if _, err := c.pull(); err != nil {
			return err
		}
	}
	for ; len(c.removed) > 0; c.removed = c.removed[1:] {
		if err := c.Reader.Settle(c.removed[0], broker.Ack); err != nil {
			return err
		}
	}
	return nil
}

// changeChannel goes on with a new channel, if the present one holds at least most messages. For each
// ack, the broker searches past all that its channel holds, so removing from among many kept ones would take quadratic time.
func (c *Cursor) changeChannel(ctx context.Context, most int) error {
	for _, reader := range c.earlier {
		if _, err := reader.Take(nil); err != nil { // Its messages are back, and would be taken twice.
			return err
		}
	}
	if h, _ := naming.ParseHelper(c.queue); len(c.kept)-c.keptEarlier < most || c.intake.pending() > 0 || h.Role == naming.RolePartition {
		return nil
	}
	if err := c.stop(ctx); err != nil || c.intake.pending() > 0 {
		return err
	}
	if err := c.Reader.Flush(ctx); err != nil {
		return err
	}
	next, err := c.queues.tr.Conns.OpenReader(ctx, c.queue, c.Wake)
	if err == nil {
		c.earlier, c.keptEarlier, c.Reader = append(c.earlier, c.Reader), len(c.kept), next
	}
	return err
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
	for taken := 0; c.inReturns && taken < MaxScanDepth; {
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

// Keep marks a message to be given back, and forgets its body if it can.
func (c *Cursor) Keep(ctx context.Context, d broker.Delivery) {
	c.KeepReturned(ctx, d.Tag, d.Message, wire.Returns(d.Message))
	if c.seizure != nil && c.seizure.belongsAhead(d) {
		c.kept[len(c.kept)-1].place += math.MinInt64
	}
}

// KeepAll calls Keep for each delivery.
func (c *Cursor) KeepAll(ctx context.Context, deliveries []broker.Delivery) {
	for _, d := range deliveries {
		c.Keep(ctx, d)
	}
}

// KeepReturned is Keep for a message whose headers may no longer say how often it has been returned.
// With a nil m it is given back whatever the delivery limit.
func (c *Cursor) KeepReturned(ctx context.Context, tag uint64, m *broker.Message, returns int64) {
	kept := keptMessage{reader: c.Reader, tag: tag, place: int64(len(c.earlier))<<tagBits + int64(tag)} //nolint:gosec // Tags count deliveries.
	if m != nil && c.IsNearLimit(ctx, returns) {
		kept.replacement = new(c.copyOf(m))
	}
	c.kept = append(c.kept, kept)
}

// Replace acks a message once a copy of it is at the back of the queue, and reports whether it has.
func (c *Cursor) Replace(ctx context.Context, d broker.Delivery) bool {
	publisher := c.queues.tr.Publisher
	return !publisher.IsBlocked() && publisher.Deliver(ctx, c.copyOf(d.Message)) == nil && c.Reader.Settle(d.Tag, broker.Ack) == nil
}

func (c *Cursor) copyOf(m *broker.Message) broker.Message {
	d := wire.Redraft(m)
	if d.Expiration != "" {
		d.KeepExpiry(time.Now())
	}
	return d.ForQueue(c.queue)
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
	if err := c.keepLate(ctx); err != nil || len(c.kept) == 0 {
		return cmp.Or(err, c.Reader.Flush(ctx))
	}
	// A quorum queue puts a returned message behind those returned before it.
	// So take those too, and return the whole run.
	if err := c.TakeReturns(ctx, func(batch []broker.Delivery) { c.KeepAll(ctx, batch) }); err != nil {
		return err
	}
	slices.SortFunc(c.kept, func(a, b keptMessage) int { return cmp.Compare(a.place, b.place) })
	if h, _ := naming.ParseHelper(c.queue); h.Detail == "" { // Queues with a detail come and go.
		c.queues.returnRuns.Add(c.queue, len(c.kept))
	}

	isReplaced := c.publishReplacements(ctx)
	for i, kept := range c.kept {
		verdict := broker.Requeue
		if kept.replacement != nil && isReplaced {
			verdict = broker.Ack
		}
		if err := kept.reader.Settle(kept.tag, verdict); err != nil {
			return err
		}
		// Channels do not wait for each other, so an earlier one is flushed after its last message.
		if kept.reader != c.Reader && (i+1 == len(c.kept) || c.kept[i+1].reader != kept.reader) {
			if err := kept.reader.Flush(ctx); err != nil {
				return err
			}
		}
	}
	c.kept = nil
	return c.Reader.Flush(ctx)
}

// keepLate ends the channel's consumer, and keeps all that nobody has taken.
func (c *Cursor) keepLate(ctx context.Context) error {
	for c.intake.owed > 0 { // In parts, as they may be large.
		late, err := c.Take(ctx, maxBatch)
		if c.KeepAll(ctx, late); err != nil {
			return err
		}
	}
	c.keepsConsumer, c.seizure, c.intake.hasConsumer = false, nil, true // It may be the consumer of whoever has lent the channel.
	err := c.stop(ctx)
	late := c.intake.take(c.intake.pending())
	if c.KeepAll(ctx, late); len(late) > 0 {
		c.inReturns = wire.Returns(late[len(late)-1].Message) > 0
	}
	return err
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

// HandOver is GiveBack in one step, which closes the channel. Nothing else can get between the
// messages, and a node's death strands none. But they go behind any that were returned before.
func (c *Cursor) HandOver(ctx context.Context) error {
	before, err := c.queues.tr.Objects.Stat(ctx, c.queue)
	if c.seizure != nil && c.Reader.Flush(ctx) == nil {
		_, _ = c.pull() // If the channel has failed, the messages are back.
		c.KeepAll(ctx, c.intake.take(c.intake.pending()))
	}
	if len(c.removed) > 0 || slices.ContainsFunc(c.kept, func(k keptMessage) bool { return k.replacement != nil || k.place < 0 }) {
		defer c.Reader.Close(ctx)
		return c.GiveBack(ctx)
	}
	c.Reader.HandOver(ctx)
	// A quorum queue hears of it after the client does, and the next to look must not miss the messages.
	for pause := time.Millisecond; err == nil && pause <= QuietTime; pause *= 2 {
		var now broker.QueueStats
		if now, err = c.queues.tr.Objects.Stat(ctx, c.queue); now.Ready > before.Ready || now.Consumers < before.Consumers {
			break
		}
		err = cmp.Or(err, c.queues.tr.Tasks.Sleep(ctx, pause))
	}
	return err
}

// Close gives back what was kept, in the background if ctx has ended, and then calls each of after.
func (c *Cursor) Close(ctx context.Context, after ...func(context.Context)) {
	_ = c.queues.tr.Tasks.Finish(ctx, func(ctx context.Context) error {
		var err error
		if c.seizure != nil {
			err = c.HandOver(ctx)
		} else {
			err = c.GiveBack(ctx) // If this fails, closing the channel returns them.
			for _, reader := range append(c.earlier, c.Reader) {
				reader.Close(ctx)
			}
		}
		for _, do := range after {
			do(ctx)
		}
		return err
	})
}
