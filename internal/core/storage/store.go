// Package storage makes queues that can be trusted with a message, and puts messages into relbus's own.
//
// A queue from a [Creator] survives a kill of the broker. A nil error from [Store.Put]
// means that the queue has the messages, and that no policy in sight will drop them or older ones.
//
// A [Store] has one mutex for each queue, which is held during I/O. The queue's
// creation lock in the broker is taken after it.
package storage

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
)

const (
	putAttempts = 4
	// putDelay is how much longer each attempt waits than the one before.
	putDelay = 100 * time.Millisecond
)

// Store is the way into the helper queues that relbus makes at first use and
// publishes to by name: those of deferred messages, tickets and session states.
type Store struct {
	tr       *transport.Transport
	policies *policies.Reader
	creator  *Creator
	// ready has the queues that were seen to work, each with the connection on which they were.
	ready syncx.Cache[broker.Conn]
	// mutexes lets one goroutine make a queue, or fill the last places of one, while others wait.
	mutexes syncx.Cache[*syncx.Mutex]
}

// NewStore returns a Store.
func NewStore(tr *transport.Transport, policies *policies.Reader, creator *Creator) *Store {
	return &Store{tr: tr, policies: policies, creator: creator, ready: syncx.NewCache[broker.Conn](), mutexes: syncx.NewCache[*syncx.Mutex]()}
}

// Queue describes a helper queue that refuses a message when it is full, rather than drop an older one.
func (s *Store) Queue(name string) routing.Queue {
	arguments := queueargs.Undelayed(queueargs.Keeping(s.tr.Endpoint.QueueType))
	arguments["x-overflow"] = "reject-publish"
	return routing.Queue{Name: name, Arguments: arguments}
}

// IsReady is a hint: the queue may have been deleted since, which a mandatory publish then shows.
func (s *Store) IsReady(queue string) bool {
	conn, found := s.ready.Get(queue)
	return found && !transport.IsGone(conn)
}

// MarkReady spares a queue that the caller has made safe any check, for as long as the connection lasts.
func (s *Store) MarkReady(queue string) {
	if conn := s.tr.Conns.Control.Current(); conn != nil {
		s.ready.Add(queue, conn)
	}
}

// Forget has the next Ensure look at the queue again.
func (s *Store) Forget(queue string) { s.ready.Remove(queue) }

// Serially calls do while no other goroutine of this client makes or fills the queue.
func (s *Store) Serially(ctx context.Context, queue string, do func() error) error {
	mu := s.mutexes.GetOrAdd(queue, func() *syncx.Mutex { return &syncx.Mutex{} })
	if err := mu.Lock(ctx); err != nil {
		return err
	}
	defer mu.Unlock()
	return do()
}

// Ensure makes a queue unless it is ready. The work outlasts a caller with a short deadline.
func (s *Store) Ensure(ctx context.Context, queue routing.Queue) error {
	if s.IsReady(queue.Name) {
		return nil
	}
	return s.tr.Conns.Retry(ctx, func() error {
		return s.tr.Tasks.Finish(ctx, func(ctx context.Context) error {
			return s.Serially(ctx, queue.Name, func() error { return s.create(ctx, queue) })
		})
	})
}

func (s *Store) create(ctx context.Context, queue routing.Queue) error {
	if s.IsReady(queue.Name) {
		return nil
	}
	err := s.tr.Locks.With(ctx, names.CreationLock(queue.Name), func(ctx context.Context) error { return s.creator.Ensure(ctx, queue) })
	if err == nil {
		s.MarkReady(queue.Name)
	}
	return err
}

// Put returns once the queue has the messages. They are to stay there for good,
// so it refuses if a policy would drop them. What says, for that error, what they are.
func (s *Store) Put(ctx context.Context, queue routing.Queue, what string, messages ...broker.Message) error {
	return s.PutIf(ctx, queue, messages, func(l policies.Limits) error {
		if key := l.FirstOf(policy.Expires, policy.MessageTTL); key != "" {
			return l.Refusal(key, "would delete "+what)
		}
		return nil
	})
}

// PutIf is Put for a caller that judges the queue's limits of time itself.
func (s *Store) PutIf(ctx context.Context, queue routing.Queue, messages []broker.Message, allow func(policies.Limits) error) error {
	for attempt := range putAttempts {
		if err := s.Ensure(ctx, queue); err != nil {
			return err
		}
		l := s.policies.Of(ctx, queue.Name, policies.MaxAge)
		err := allow(l)
		if err == nil {
			err = s.WithRoom(ctx, queue.Name, l, messages, func() (err error) {
				messages, err = s.tr.Publisher.Publish(ctx, "", messages, true)
				return err
			})
		}
		if err != nil || len(messages) == 0 {
			return s.policies.Blame(ctx, queue.Name, err)
		}
		// The queue has been deleted, or the node that takes our publishes has yet to hear of it.
		s.Forget(queue.Name)
		if err := s.tr.Tasks.Sleep(ctx, time.Duration(attempt)*putDelay); err != nil {
			return err
		}
	}
	return buserr.NotFound(names.Subject(queue.Name), "it is deleted as soon as it is declared")
}

// WithRoom calls publish unless the messages would push older ones out of a full queue.
func (s *Store) WithRoom(ctx context.Context, queue string, l policies.Limits, messages []broker.Message, publish func() error) error {
	if !l.IsBounded() || !l.DropsHead || len(messages) == 0 {
		return publish()
	}
	return s.Serially(ctx, queue, func() error {
		ready, err := s.tr.Objects.Ready(ctx, queue)
		if err == nil {
			err = l.CheckRoom(ready, messages, "would drop an older message")
		}
		if err != nil {
			return err
		}
		return publish()
	})
}
