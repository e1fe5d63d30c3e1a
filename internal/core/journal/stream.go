package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
)

// hasCoordinator has the clusters, by their hosts, on which this process has made a stream and waited out [storage.RegistryDelay].
//
// A node starts the coordinator of its streams with the first one, and writes that down as late as
// it does a new quorum queue. Nothing makes it hurry. If it is killed before, the stream is left
// without a coordinator, and whoever uses it loses their connection.
var hasCoordinator = syncx.NewCache[bool]()

// slowRead is how long a read waits before it suspects that the stream is empty.
const slowRead = time.Second

// stream is the queue under a Journal, which is made at first use.
type stream struct {
	tr                  *transport.Transport
	name, maxAge, holds string

	creating syncx.Mutex
	// exists is a hint: a mandatory publish shows if it is wrong.
	exists atomic.Bool
	// unrecovered says that a kill has broken the stream as this client created it, and that the broker will not delete it.
	unrecovered atomic.Bool
	// isProbed says that a slow read has added a probe since a record was last applied. So a slow link adds few.
	isProbed atomic.Bool
}

func (s *stream) isKnownAbsent(ctx context.Context) bool {
	exists, known := s.tr.Publisher.Probe(ctx, s.name)
	return known && !exists
}

// probeIfSlow is for a read that expects records. Retention can erase all of them, and a
// reader cannot tell an empty stream from a slow one. So it gives the read a probe to find.
func (s *stream) probeIfSlow() (stop func() bool) {
	return time.AfterFunc(slowRead, func() {
		s.tr.Tasks.GoWithTimeout(func(ctx context.Context) {
			if !s.isProbed.Swap(true) {
				exists, _ := s.tr.Publisher.Probe(ctx, s.name)
				s.isProbed.Store(exists)
			}
		})
	}).Stop
}

// readRange calls each with the records from one offset up to another. A missing stream has none.
func (s *stream) readRange(ctx context.Context, conn broker.Conn, from, end int64, each func(offset int64, body []byte)) error {
	defer s.probeIfSlow()()
	_, err := conn.ReadStream(ctx, s.name, broker.Position{Offset: from, End: end}, func(offset int64, body []byte) {
		if offset >= from {
			each(offset, body)
		}
	})
	return buserr.Ignore(s.explain(err), broker.CodeNotFound)
}

func (s *stream) messages(bodies [][]byte) []broker.Message {
	messages, details := make([]broker.Message, len(bodies)), &broker.Details{ContentType: "application/json"}
	for i, body := range bodies {
		messages[i] = broker.Message{Key: s.name, Optional: details, Body: body}
	}
	return messages
}

// deliver is publish that fails if the stream is gone.
func (s *stream) deliver(ctx context.Context, bodies [][]byte) error {
	return s.tr.Publisher.Deliver(ctx, s.messages(bodies)...)
}

func (s *stream) publish(ctx context.Context, bodies [][]byte) error {
	if err := s.ensure(ctx); err != nil {
		return err
	}
	unrouted, err := s.tr.Publisher.Publish(ctx, "", s.messages(bodies), true)
	if err != nil || len(unrouted) == 0 {
		return err
	}
	if err := s.declare(ctx); err != nil {
		return err
	}
	return s.tr.Publisher.Deliver(ctx, unrouted...)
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
	err := s.tr.Tasks.FinishWithin(ctx, transport.RestartTimeout, s.createIfMissing)
	if errors.Is(err, broker.ErrNoStreams) {
		return buserr.Invalid(fmt.Errorf("%s are kept in a stream: do without them, or use a broker that has streams: %w", s.holds, err))
	}
	return err
}

func (s *stream) createIfMissing(ctx context.Context) error {
	if err := s.creating.Lock(ctx); err != nil {
		return err
	}
	defer s.creating.Unlock()
	if s.exists.Load() {
		return nil
	}
	lock, err := s.tr.Locks.Acquire(ctx, names.CreationLock(s.name))
	if err != nil {
		return err
	}
	defer lock.Release(ctx)
	switch lookErr := s.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		_, err := conn.StatQueue(ctx, s.name)
		return s.explain(err)
	}); {
	case lookErr == nil, buserr.IsDenied(lookErr): // If we may not look, the publish will tell.
	case !buserr.IsMissing(lookErr):
		err = lookErr
	case s.tr.Endpoint.NoStreams:
		err = fmt.Errorf("%w, going by streams=off in the connection string or by its host", broker.ErrNoStreams)
	default:
		err = s.create(ctx)
	}
	s.exists.Store(err == nil)
	return err
}

// create declares the stream with a first record: a reader cannot tell an empty stream from a slow one.
func (s *stream) create(ctx context.Context) error {
	cluster := strings.Join(s.tr.Endpoint.Hosts, ",")
	for {
		conn, err := s.tr.Conns.Control.Get(ctx)
		if err == nil {
			err = s.tr.Objects.DeclareQueue(ctx, routing.Queue{Name: s.name, Arguments: queueargs.Stream(s.maxAge)})
		}
		if err == nil && !s.tr.IsOffline() && !hasCoordinator.Contains(cluster) {
			err = s.tr.Tasks.Sleep(ctx, storage.RegistryDelay)
		}
		if err != nil && !buserr.IsTransient(err) {
			return err
		}
		if err == nil && !transport.IsGone(conn) {
			hasCoordinator.Add(cluster, true)
			return s.tr.Publisher.Deliver(ctx, broker.Message{Key: s.name})
		}
		if err := s.deleteIfBroken(ctx); err != nil {
			return err
		}
	}
}

// deleteIfBroken is for a stream whose creation a lost connection has cut short. It is broken if reading it fails
// each time, while the broker takes new connections: RabbitMQ 4 closes the connection, and 3.13 takes its node to be down.
func (s *stream) deleteIfBroken(ctx context.Context) error {
	const tries = 3
	var isUnrecovered bool
	for range tries {
		var (
			readErr error
			version broker.Version
		)
		if err := s.tr.Conns.Retry(ctx, func() error {
			conn, err := s.tr.Conns.DialSeparately(ctx)
			if err == nil {
				defer conn.Close()
				version = conn.Version()
				_, readErr = conn.ReadStream(ctx, s.name, broker.Position{}, func(int64, []byte) {})
			}
			return err
		}); err != nil {
			return err
		}
		isUnrecovered = !version.AtLeast(broker.Version{4}) && isHomeNodeDown(readErr)
		if !isUnrecovered && !errors.Is(readErr, broker.ErrInternal) {
			return nil
		}
		if err := s.tr.Tasks.Sleep(ctx, storage.LeaderTimeout/tries); err != nil {
			return err
		}
	}
	if isUnrecovered {
		s.unrecovered.Store(true)
		return s.explainUnrecovered()
	}
	s.tr.Log.Warn("replacing a stream that the broker lost while it was being created", "stream", s.name)
	return s.tr.Objects.DeleteQueue(ctx, s.name)
}

func (s *stream) explainUnrecovered() error {
	return fmt.Errorf("the broker was killed while it created the stream %q, which is empty, and RabbitMQ 3.13 lets no client delete that: "+
		"if all nodes are up, run `rabbitmqctl eval 'rabbit_db_queue:delete(rabbit_misc:r(<<%q/utf8>>, queue, <<%[1]q/utf8>>), normal).'`",
		s.name, s.tr.Endpoint.VHost)
}

// explain returns the error of a look at the stream. That of an unrecovered stream is not worth another try.
func (s *stream) explain(readErr error) error {
	if readErr == nil || buserr.IsMissing(readErr) {
		s.unrecovered.Store(false)
	} else if s.unrecovered.Load() && isHomeNodeDown(readErr) {
		return s.explainUnrecovered()
	}
	return readErr
}

func isHomeNodeDown(err error) bool {
	return errors.Is(err, broker.ErrUnavailable) && strings.Contains(err.Error(), "home node")
}
