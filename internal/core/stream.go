package core

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/routing"
)

// A node notes the coordinator of its streams, which it starts with the first
// one, as late as it does a new quorum queue, and nothing makes it hurry. If it is
// killed before, the stream is left without a coordinator, and whoever uses it loses their connection.

// coordinated has the clusters, by their hosts, on which this process has made a stream and seen that time out.
var coordinated = newHints[bool]()

// stream is the queue under a journal, which is made at first use.
type stream struct {
	bus          *Bus
	name, maxAge string
	// holds says, for errors, what its records are.
	holds string

	creating turn
	// exists is a hint: a mandatory publish shows if it is wrong.
	exists atomic.Bool
}

func (b *Bus) newStream(name, maxAge, holds string) *stream {
	return &stream{bus: b, name: name, maxAge: maxAge, holds: holds, creating: newTurn()}
}

func (s *stream) publish(ctx context.Context, messages []broker.Message) error {
	if err := s.ensure(ctx); err != nil {
		return err
	}
	unrouted, err := s.bus.publish(ctx, "", messages, true)
	if err != nil || len(unrouted) == 0 {
		return err
	}
	if err := s.declare(ctx); err != nil {
		return err
	}
	return s.bus.deliver(ctx, unrouted...)
}

// declare is ensure without trust in what was seen before.
func (s *stream) declare(ctx context.Context) error {
	s.exists.Store(false)
	return s.ensure(ctx)
}

// ensure makes the stream if it is missing. Once begun, that is seen through, over a restart of the broker too.
func (s *stream) ensure(ctx context.Context) error {
	if s.exists.Load() {
		return nil
	}
	err := s.bus.finishWithin(ctx, defaultPatience, s.ensureInTurn)
	if errors.Is(err, broker.ErrNoStreams) {
		return invalid(fmt.Errorf("%s are kept in a stream: do without them, or use a broker that has streams: %w", s.holds, err))
	}
	return err
}

func (s *stream) ensureInTurn(ctx context.Context) error {
	b := s.bus
	if err := s.creating.take(ctx); err != nil {
		return err
	}
	defer s.creating.release()
	if s.exists.Load() {
		return nil
	}
	l, err := b.lock(ctx, creationLock(s.name))
	if err != nil {
		return err
	}
	defer l.release(ctx)
	switch exists, lookErr := b.queueExists(ctx, s.name); {
	case exists, isDenied(lookErr): // Then the publish will tell.
	case lookErr != nil:
		err = lookErr
	case b.config.Endpoint.NoStreams:
		err = fmt.Errorf("%w, going by streams=off in the connection string or by its host", broker.ErrNoStreams)
	default:
		err = s.create(ctx)
	}
	s.exists.Store(err == nil)
	return err
}

// create declares the stream with a first record: a reader cannot tell an empty stream from a slow one.
func (s *stream) create(ctx context.Context) error {
	b := s.bus
	cluster := strings.Join(b.config.Endpoint.Hosts, ",")
	for {
		conn, err := b.control.get(ctx)
		if err == nil {
			err = b.declareQueue(ctx, routing.Queue{Name: s.name, Arguments: queueargs.Stream(s.maxAge)})
		}
		if err == nil && !b.offline() && !coordinated.Contains(cluster) {
			err = b.pause(ctx, registryDelay)
		}
		if err != nil && !isTransient(err) {
			return err
		}
		if err == nil && !isGone(conn) {
			coordinated.Add(cluster, true)
			return b.deliver(ctx, broker.Message{Key: s.name})
		}
		if err := s.deleteIfBroken(ctx); err != nil {
			return err
		}
	}
}

// deleteIfBroken is for a stream whose creation a lost connection has cut short.
// It is broken if reading it costs the connection each time, while the broker takes new ones.
func (s *stream) deleteIfBroken(ctx context.Context) error {
	const tries = 3
	b := s.bus
	for range tries {
		var readErr error
		if err := b.retry(ctx, func() error {
			conn, err := b.dialer.Dial(ctx, b.control.name)
			if err == nil {
				defer conn.Close()
				_, readErr = conn.ReadStream(ctx, s.name, broker.Position{}, func(int64, []byte) {})
			}
			return err
		}); err != nil {
			return err
		}
		if !errors.Is(readErr, broker.ErrClosed) || !strings.Contains(readErr.Error(), "INTERNAL_ERROR") {
			return nil
		}
		if err := b.pause(ctx, answerTimeout/tries); err != nil {
			return err
		}
	}
	b.log.Warn("replacing a stream that the broker lost while it was being created", "stream", s.name)
	return b.deleteQueue(ctx, s.name)
}
