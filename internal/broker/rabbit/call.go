package rabbit

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/relbus/relbus/internal/broker"
)

// await runs f, which cannot be interrupted, and waits for it or for ctx. So
// the caller may read what f wrote only after a nil result. If f cannot be run,
// await calls undo instead.
func (c *conn) await(ctx context.Context, f func() error, undo func()) error {
	if err := ctx.Err(); err != nil {
		undo()
		return err
	}
	result := make(chan error, 1)
	if !c.spawn(func() {
		c.socket.watchdog.roundTrips.Add(1)
		defer c.socket.watchdog.roundTrips.Add(-1)
		result <- f()
	}) {
		undo()
		return broker.ErrClosed
	}
	select {
	case err := <-result:
		return c.translate(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// call runs f on a channel that nobody else is using, since a refusal closes it.
func (c *conn) call(ctx context.Context, f func(*channel) error) error {
	s := &slot{conn: c}
	select {
	case c.calls <- struct{}{}:
		s.channel = c.idleCalls.take()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer s.abandon()
	return c.await(ctx, func() (err error) {
		defer s.release()
		if s.channel == nil || s.channel.IsClosed() {
			if s.channel, err = c.openChannel(); err != nil {
				return err
			}
		}
		return f(s.channel)
	}, s.release)
}

// onSpareChannel runs f in the background, on a new channel from the share of abandoned calls, which keep
// at least half of it. It calls done at the end, or at once if it cannot begin.
func (c *conn) onSpareChannel(f func(*channel) error, done func(error)) {
	if len(c.stragglers) >= cap(c.stragglers)/2 || isClosed(c.budget.limited) {
		done(broker.ErrNoChannels)
		return
	}
	select {
	case c.stragglers <- struct{}{}:
	default:
		done(broker.ErrNoChannels)
		return
	}
	if !c.spawn(func() {
		defer func() { <-c.stragglers }()
		ch, err := c.openChannel()
		if err == nil {
			defer func() { _ = ch.Close() }()
			err = f(ch)
		}
		done(c.translate(err))
	}) {
		<-c.stragglers
		done(broker.ErrClosed)
	}
}

// slot is one call's hold on conn.calls.
type slot struct {
	conn     *conn
	channel  *channel
	returned atomic.Bool
}

// release ends the call.
func (s *slot) release() {
	if !s.returned.Swap(true) {
		s.conn.idleCalls.put(s.channel)
		<-s.conn.calls
		return
	}
	if s.channel != nil {
		_ = s.channel.Close() // Nobody is left to tell.
	}
	<-s.conn.stragglers
}

// abandon frees the slot of a call that is still running. The broker takes a
// minute to answer about a classic queue whose node is down, and a few such
// calls would otherwise hold up all others.
func (s *slot) abandon() {
	if s.returned.Load() {
		return
	}
	select {
	case s.conn.stragglers <- struct{}{}:
		if s.returned.Swap(true) {
			<-s.conn.stragglers
		} else {
			<-s.conn.calls
		}
	default:
	}
}

// idleChannels holds the channels that calls have finished with. A call takes
// one of these if it can, so no more are opened than have been needed at once.
type idleChannels struct {
	mu       sync.Mutex
	channels []*channel
}

// take returns nil if there is none.
func (idle *idleChannels) take() *channel {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	last := len(idle.channels) - 1
	if last < 0 {
		return nil
	}
	ch := idle.channels[last]
	idle.channels = idle.channels[:last]
	return ch
}

func (idle *idleChannels) put(ch *channel) {
	if ch == nil || ch.IsClosed() {
		return
	}
	idle.mu.Lock()
	defer idle.mu.Unlock()
	idle.channels = append(idle.channels, ch)
}

// trim closes all but keep of them.
func (idle *idleChannels) trim(keep int) {
	idle.mu.Lock()
	keep = min(keep, len(idle.channels))
	surplus := slices.Clone(idle.channels[keep:])
	idle.channels = idle.channels[:keep]
	idle.mu.Unlock()
	for _, ch := range surplus {
		_ = ch.Close() // If this fails, it is closed already.
	}
}
