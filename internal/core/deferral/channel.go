package deferral

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
)

// channel is a Reader that an index shares with its loans. The last of them closes it.
type channel struct {
	broker.Reader
	// These are the index's alone. taken counts messages, and consumers the takes of more than one.
	cursor           *browse.Cursor
	taken, consumers int

	mu    sync.Mutex
	users int
	// arrived has the deliveries that a look for a failure has come upon.
	arrived []broker.Delivery
}

func newChannel(cursor *browse.Cursor) *channel {
	c := &channel{Reader: cursor.Reader, cursor: cursor, users: 1}
	cursor.Reader = c
	return c
}

func (c *channel) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	into, c.arrived = append(into, c.arrived...), nil
	return c.Reader.Take(into)
}

func (c *channel) failure() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrived, err = c.Reader.Take(c.arrived)
	return err
}

func (c *channel) hasRoom() bool { return c.taken < channelMessages && c.consumers < channelConsumers }

// take returns up to n messages, and none only if a get has found the queue empty.
func (c *channel) take(ctx context.Context, n int, avoidsGets bool) ([]broker.Delivery, error) {
	if c.hasRoom() {
		n = min(n, channelMessages-c.taken)
	}
	c.cursor.AvoidGets(avoidsGets)
	batch, err := c.cursor.Take(ctx, n)
	if len(batch) == 0 && err == nil && avoidsGets {
		return c.take(ctx, n, false)
	}
	if c.taken += len(batch); len(batch) > 1 {
		c.consumers++
	}
	return batch, err
}

// giveBack returns what the cursor has kept, and ends the index's use. To keep
// the exact order would mean taking the rest of the queue, which is not done for a deep one.
func (c *channel) giveBack(ctx context.Context, isDeep bool) {
	c.mu.Lock()
	isLent := c.users > 1
	c.mu.Unlock()
	if isDeep {
		c.cursor.IgnoreOrder()
	}
	if isDeep && !isLent {
		_ = c.cursor.HandOver(ctx) // It closes the channel in any case.
		return
	}
	if c.cursor.GiveBack(ctx) != nil {
		c.Close(ctx) // The loans lose their messages, but no others stay hidden.
	}
	c.leave(ctx)
}

func (c *channel) lend(deliveries []broker.Delivery) *loan {
	l := &loan{channel: c, unsettled: map[uint64]bool{}}
	for _, d := range deliveries {
		l.unsettled[d.Tag] = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users++
	return l
}

func (c *channel) leave(ctx context.Context) {
	c.mu.Lock()
	c.users--
	isLast := c.users == 0
	c.mu.Unlock()
	if isLast {
		c.Close(ctx)
	}
}

// loan is a Reader of a few of a channel's messages, as of a queue that has no others.
type loan struct {
	channel *channel
	// unsettled is nil once it is closed. The channel's mutex guards it.
	unsettled map[uint64]bool
}

func (*loan) Start(context.Context, int) error { return nil }
func (*loan) Seize(context.Context) error      { return nil }
func (*loan) Cancel(context.Context) error     { return nil }
func (*loan) Park(context.Context) error       { return nil }
func (*loan) Bound(int)                        {}

func (*loan) Get(context.Context) (broker.Delivery, bool, error) {
	return broker.Delivery{}, false, nil
}

func (l *loan) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	return into, l.channel.failure()
}

func (l *loan) Settle(tag uint64, verdict broker.Verdict) error {
	l.channel.mu.Lock()
	delete(l.unsettled, tag)
	l.channel.mu.Unlock()
	return l.channel.Settle(tag, verdict)
}

func (l *loan) Flush(ctx context.Context) error { return l.channel.Flush(ctx) }

func (l *loan) HandOver(ctx context.Context) { l.Close(ctx) }

func (l *loan) Close(ctx context.Context) {
	c := l.channel
	c.mu.Lock()
	unsettled := l.unsettled
	l.unsettled = nil
	c.mu.Unlock()
	if unsettled == nil {
		return
	}
	for _, tag := range slices.Sorted(maps.Keys(unsettled)) {
		_ = c.Settle(tag, broker.Requeue) // If the channel has failed, they are back already.
	}
	c.leave(ctx)
}
