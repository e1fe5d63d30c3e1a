package rabbit

import (
	"context"
	"sync"

	"github.com/relbus/relbus/internal/broker"
)

// RabbitMQ's cost for each message rises with the number that its channel has
// unconfirmed. So concurrent calls spread over several lanes once one is full.
const (
	fullLane            = 64
	maxLanesPerExchange = 16
)

// laneID names one of an exchange's lanes.
type laneID struct {
	exchange string
	number   int
}

// lane is a confirm channel for one exchange. A missing or forbidden exchange
// closes the channel, so no two exchanges share one.
type lane struct {
	laneID
	// ready is closed once the channel has opened, or failed to.
	ready   chan struct{}
	channel *channel
	returns *returns
	err     error

	// These are guarded by lanes.mu. Load counts the messages of the calls that are using the lane.
	load     int
	lastUsed uint64
}

// lanes holds a bounded number of lanes, and gives up the one idle the longest
// when it needs another.
type lanes struct {
	conn *conn

	mu    sync.Mutex
	limit int
	open  map[laneID]*lane
	clock uint64
	idled chan struct{} // non-nil while a publisher waits for a lane to fall idle
}

// acquire returns a lane for n messages, which the caller must release.
func (ls *lanes) acquire(ctx context.Context, exchange string, n int) (*lane, error) {
	l, idled := ls.claim(exchange, n)
	for l == nil {
		if err := wait(ctx, idled); err != nil {
			return nil, err
		}
		l, idled = ls.claim(exchange, n)
	}
	err := wait(ctx, l.ready)
	if err == nil {
		err = l.err
	}
	if err != nil {
		ls.release(l, n)
		return nil, err
	}
	return l, nil
}

// claim returns a lane, or else a channel that is closed when there may be room for one.
func (ls *lanes) claim(exchange string, n int) (*lane, <-chan struct{}) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	id := ls.choose(exchange)
	old := ls.open[id]
	if old != nil && !old.broken() {
		old.load += n
		return old, nil
	}
	if old == nil && len(ls.open) >= ls.limit {
		if old = ls.longestIdle(); old == nil {
			if ls.idled == nil {
				ls.idled = make(chan struct{})
			}
			return nil, ls.idled
		}
		delete(ls.open, old.laneID)
	}
	l := &lane{laneID: id, ready: make(chan struct{}), load: n}
	ls.open[id] = l
	if !ls.conn.spawn(func() { l.run(ls.conn, old) }) {
		l.err = broker.ErrClosed
		close(l.ready)
	}
	return l, nil
}

// choose names the exchange's first lane that is not full, or else its emptiest.
// A further lane is not worth giving up another for.
func (ls *lanes) choose(exchange string) laneID {
	// Settings and session states go by the default exchange. There, a write
	// that its caller has given up on must not land after the next one.
	if exchange == "" {
		return laneID{}
	}
	var emptiest *lane
	for number := range maxLanesPerExchange {
		id := laneID{exchange, number}
		switch l := ls.open[id]; {
		case l == nil && number > 0 && len(ls.open) >= ls.limit:
		case l == nil || l.load < fullLane:
			return id
		case emptiest == nil || l.load < emptiest.load:
			emptiest = l
		}
	}
	return emptiest.laneID
}

func (ls *lanes) longestIdle() *lane {
	var oldest *lane
	for _, l := range ls.open {
		if l.load == 0 && isClosed(l.ready) && (oldest == nil || l.lastUsed < oldest.lastUsed) {
			oldest = l
		}
	}
	return oldest
}

func (ls *lanes) release(l *lane, n int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.clock++
	l.load -= n
	l.lastUsed = ls.clock
	if l.load == 0 {
		ls.trimLocked()
		ls.wakeLocked()
	}
}

// shrink lowers the limit. Lanes over it close as they fall idle.
func (ls *lanes) shrink(limit int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.limit = min(ls.limit, limit)
	ls.trimLocked()
}

func (ls *lanes) trimLocked() {
	for len(ls.open) > ls.limit {
		l := ls.longestIdle()
		if l == nil {
			return
		}
		delete(ls.open, l.laneID)
		if l.err == nil {
			ls.conn.spawn(func() { _ = l.channel.Close() }) // If this fails, it is closed already.
		}
	}
}

func (ls *lanes) wakeLocked() {
	if ls.idled != nil {
		close(ls.idled)
		ls.idled = nil
	}
}

// run opens the lane in place of old, if any, and serves it until it closes.
func (l *lane) run(c *conn, old *lane) {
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
	c.lanes.mu.Lock()
	c.lanes.wakeLocked()
	c.lanes.mu.Unlock()

	if err == nil {
		l.returns.collect()
	}
}

func (l *lane) broken() bool {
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
