package rabbit

import (
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

const (
	// A connection's channels are shared out, so that readers cannot starve the rest.
	maxCallChannels    = 16
	maxStragglers      = 64
	maxPublishChannels = 256
	// closeTimeout is how long Close waits for the broker to answer.
	closeTimeout = time.Second
)

type conn struct {
	amqp       *amqp.Connection
	socket     *socket
	limits     limits
	version    broker.Version
	tombstones tombstones
	streams    *streamSupport
	budget     *channelBudget
	// calls has an element for each round trip that is running, or that a channel limit leaves no room for.
	calls     chan struct{}
	idleCalls idleChannels
	// stragglers has an element for each abandoned round trip that has given up its slot.
	stragglers chan struct{}
	publishing *channelPool
	maxReaders int
	done       chan struct{}
	closeOnce  sync.Once
	goroutines sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	blocked string
	readers map[*reader]struct{}
}

func newConn(connection *amqp.Connection, s *socket, streams *streamSupport, budget *channelBudget) *conn {
	channels := int(connection.Config.ChannelMax)
	callChannels := max(1, min(channels/8, maxCallChannels))
	stragglers := min(channels/8, maxStragglers)
	publishers := max(1, min(channels/4, maxPublishChannels))
	version, _ := connection.Properties["version"].(string)
	c := &conn{
		amqp:       connection,
		socket:     s,
		limits:     limits{frame: connection.Config.FrameSize},
		version:    broker.ParseVersion(version),
		calls:      make(chan struct{}, callChannels),
		streams:    streams,
		budget:     budget,
		stragglers: make(chan struct{}, stragglers),
		maxReaders: channels - callChannels - stragglers - publishers,
		done:       make(chan struct{}),
		readers:    map[*reader]struct{}{},
	}
	c.publishing = &channelPool{conn: c, limit: publishers, open: map[channelID]*publishChannel{}}
	// To open a channel is the round trip that waits for no queue.
	s.watchdog.probe = func(done func()) { c.onSpareChannel(func(*channel) error { return nil }, func(error) { done() }) }
	if isClosed(budget.limited) {
		c.economize()
	} else {
		c.goroutines.Go(func() {
			select {
			case <-budget.limited:
				c.economize()
			case <-c.done:
			}
		})
	}
	blocks := connection.NotifyBlocked(make(chan amqp.Blocking, 1))
	c.goroutines.Go(func() { c.watch(blocks) })
	return c
}

// economize cuts the channels kept for calls and publishing to a small part of
// what the broker allows, and so leaves the rest to readers.
func (c *conn) economize() {
	allowed := c.budget.allowed()
	c.publishing.shrink(max(2, allowed/8))
	calls := min(cap(c.calls), max(1, allowed/16))
	for range cap(c.calls) - calls {
		select {
		case c.calls <- struct{}{}:
		case <-c.done:
			return
		}
	}
	c.idleCalls.trim(calls)
}

// watch runs until the library closes blocks, along with the connection.
func (c *conn) watch(blocks <-chan amqp.Blocking) {
	for block := range blocks {
		c.setBlocked(block.Reason)
	}
	c.setBlocked("")
	close(c.done)
}

func (c *conn) setBlocked(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocked = reason
}

func (c *conn) Version() broker.Version { return c.version }

func (c *conn) isVersion3() bool { return c.version[0] == 3 }

func (c *conn) Blocked() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.blocked
}

func (c *conn) Done() <-chan struct{} { return c.done }

func (c *conn) Close() {
	c.closeOnce.Do(func() {
		if c.Blocked() == "" {
			hangUp := time.AfterFunc(closeTimeout, func() { _ = c.socket.Close() })
			c.finishVerdicts()
			_ = c.amqp.Close() // It ends one way or the other.
			hangUp.Stop()
		}
		_ = c.socket.Close()
		<-c.done
		c.mu.Lock()
		c.closed = true
		c.mu.Unlock()
		c.goroutines.Wait()
	})
}

func (c *conn) finishVerdicts() {
	c.mu.Lock()
	readers := slices.Collect(maps.Keys(c.readers))
	c.mu.Unlock()
	var finished sync.WaitGroup
	for _, r := range readers {
		finished.Go(func() {
			r.turn <- struct{}{}
			defer func() { <-r.turn }()
			r.finishVerdicts()
		})
	}
	finished.Wait()
}

// spawn runs f on a goroutine that Close waits for, unless it is too late for that.
// f must end when the connection does.
func (c *conn) spawn(f func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.goroutines.Go(f)
	}
	return !c.closed
}

// channel is a library channel that remembers why it closed.
type channel struct {
	*amqp.Channel
	// cause waits for the channel to close and says why. It is never nil.
	cause func() *amqp.Error
}

func (c *conn) openChannel() (*channel, error) {
	ch, err := c.budget.open(c.amqp)
	if err != nil {
		return nil, err
	}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	return &channel{Channel: ch, cause: sync.OnceValue(func() *amqp.Error {
		if reply := <-closes; reply != nil {
			return reply
		}
		return amqp.ErrClosed
	})}, nil
}
