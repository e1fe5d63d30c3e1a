package rabbit

import (
	"context"
	"sync"

	"github.com/relbus/relbus/internal/broker"
)

// RabbitMQ's cost for each message rises with the number that its channel has
// unconfirmed. So concurrent calls spread over several channels once one is full.
const (
	fullChannel            = 64
	maxChannelsPerExchange = 16
)

// channelID names one of an exchange's channels.
type channelID struct {
	exchange string
	number   int
}

// publishChannel is a confirm channel for one exchange. A missing or forbidden exchange
// closes the channel, so no two exchanges share one.
type publishChannel struct {
	channelID
	// ready is closed once the channel has opened, or failed to.
	ready   chan struct{}
	channel *channel
	returns *returns
	err     error

	// These are guarded by channelPool.mu. Load counts the messages of the calls that are using the channel.
	load     int
	lastUsed uint64
}

// channelPool holds a bounded number of channels, and gives up the one idle the longest
// when it needs another.
type channelPool struct {
	conn *conn

	mu    sync.Mutex
	limit int
	open  map[channelID]*publishChannel
	clock uint64
	idled chan struct{} // non-nil while a publisher waits for a channel to fall idle
}

// acquire returns a channel for n messages, which the caller must release.
func (pool *channelPool) acquire(ctx context.Context, exchange string, n int) (*publishChannel, error) {
	l, idled := pool.claim(exchange, n)
	for l == nil {
		if err := wait(ctx, idled); err != nil {
			return nil, err
		}
		l, idled = pool.claim(exchange, n)
	}
	err := wait(ctx, l.ready)
	if err == nil {
		err = l.err
	}
	if err != nil {
		pool.release(l, n)
		return nil, err
	}
	return l, nil
}

// claim returns a channel, or else a channel that is closed when there may be room for one.
func (pool *channelPool) claim(exchange string, n int) (*publishChannel, <-chan struct{}) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	id := pool.choose(exchange)
	old := pool.open[id]
	if old != nil && !old.broken() {
		old.load += n
		return old, nil
	}
	if old == nil && len(pool.open) >= pool.limit {
		if old = pool.longestIdle(); old == nil {
			if pool.idled == nil {
				pool.idled = make(chan struct{})
			}
			return nil, pool.idled
		}
		delete(pool.open, old.channelID)
	}
	l := &publishChannel{channelID: id, ready: make(chan struct{}), load: n}
	pool.open[id] = l
	if !pool.conn.spawn(func() { l.run(pool.conn, old) }) {
		l.err = broker.ErrClosed
		close(l.ready)
	}
	return l, nil
}

// choose names the exchange's first channel that is not full, or else its emptiest.
// A further channel is not worth giving up another for.
func (pool *channelPool) choose(exchange string) channelID {
	// Settings and session states go by the default exchange. There, a write
	// that its caller has given up on must not land after the next one.
	if exchange == "" {
		return channelID{}
	}
	var emptiest *publishChannel
	for number := range maxChannelsPerExchange {
		id := channelID{exchange, number}
		switch l := pool.open[id]; {
		case l == nil && number > 0 && len(pool.open) >= pool.limit:
		case l == nil || l.load < fullChannel:
			return id
		case emptiest == nil || l.load < emptiest.load:
			emptiest = l
		}
	}
	return emptiest.channelID
}

func (pool *channelPool) longestIdle() *publishChannel {
	var oldest *publishChannel
	for _, l := range pool.open {
		if l.load == 0 && isClosed(l.ready) && (oldest == nil || l.lastUsed < oldest.lastUsed) {
			oldest = l
		}
	}
	return oldest
}

func (pool *channelPool) release(l *publishChannel, n int) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.clock++
	l.load -= n
	l.lastUsed = pool.clock
	if l.load == 0 {
		pool.trimLocked()
		pool.wakeLocked()
	}
}

// shrink lowers the limit. Channels over it close as they fall idle.
func (pool *channelPool) shrink(limit int) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.limit = min(pool.limit, limit)
	pool.trimLocked()
}

func (pool *channelPool) trimLocked() {
	for len(pool.open) > pool.limit {
		l := pool.longestIdle()
		if l == nil {
			return
		}
		delete(pool.open, l.channelID)
		if l.err == nil {
			pool.conn.spawn(func() { _ = l.channel.Close() }) // If this fails, it is closed already.
		}
	}
}

func (pool *channelPool) wakeLocked() {
	if pool.idled != nil {
		close(pool.idled)
		pool.idled = nil
	}
}

// run opens the channel in place of old, if any, and serves it until it closes.
func (l *publishChannel) run(c *conn, old *publishChannel) {
	if old != nil && old.err == nil {
		_ = old.channel.Close() // Whatever it says, its number is free afterwards.
	}
	ch, err := c.openChannel()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err == nil {
		l.channel, l.returns = ch, newReturns(ch)
	}
	l.err = c.translate(err)
	close(l.ready)

	// Its publishers may all have left while it was opening.
	c.publishing.mu.Lock()
	c.publishing.wakeLocked()
	c.publishing.mu.Unlock()

	if err == nil {
		l.returns.collect()
	}
}

func (l *publishChannel) broken() bool {
	return isClosed(l.ready) && (l.err != nil || l.channel.IsClosed())
}

// wait returns nil once done is closed, even if ctx has ended too.
func wait(ctx context.Context, done <-chan struct{}) error {
	if isClosed(done) {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
