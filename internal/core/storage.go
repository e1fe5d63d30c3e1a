package core

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// storage is the way into the helper queues that relbus makes at first use and
// publishes to by name: those of deferred messages, tickets and session states.
type storage struct {
	bus *Bus
	// ready has the queues that were seen to work, each with the connection on which they were.
	ready hints[broker.Conn]
	// turns lets one goroutine make a queue, or fill the last places of one, while others wait.
	turns hints[turn]
}

func newStorage(b *Bus) *storage {
	return &storage{bus: b, ready: newHints[broker.Conn](), turns: newHints[turn]()}
}

// creationLock is held by the process that creates a queue, until that can be trusted.
func creationLock(queue string) string { return helper(naming.RoleLock, "new", queue) }

// isReady is a hint: the queue may have been deleted since, which a mandatory publish then shows.
func (s *storage) isReady(queue string) bool {
	conn, found := s.ready.Get(queue)
	return found && !isGone(conn)
}

func (s *storage) markReady(queue string) {
	if conn := s.bus.control.current(); conn != nil {
		s.ready.Add(queue, conn)
	}
}

func (s *storage) forget(queue string) { s.ready.Remove(queue) }

func (s *storage) inTurn(ctx context.Context, queue string, do func() error) error {
	t := newTurn()
	if earlier, found, _ := s.turns.PeekOrAdd(queue, t); found {
		t = earlier
	}
	if err := t.take(ctx); err != nil {
		return err
	}
	defer t.release()
	return do()
}

// ensure makes a queue unless it is ready. The work outlasts a caller with a short deadline.
func (s *storage) ensure(ctx context.Context, queue routing.Queue) error {
	b := s.bus
	if s.isReady(queue.Name) {
		return nil
	}
	return b.retry(ctx, func() error {
		return b.finish(ctx, func(ctx context.Context) error {
			return s.inTurn(ctx, queue.Name, func() error {
				if s.isReady(queue.Name) {
					return nil
				}
				err := b.underLock(ctx, creationLock(queue.Name), func(ctx context.Context) error { return b.newQueues.ensure(ctx, queue) })
				if err == nil {
					s.markReady(queue.Name)
				}
				return err
			})
		})
	})
}

// put returns once the queue has the messages. They are to stay there for good,
// so it refuses if a policy would drop them. What says what they are.
func (s *storage) put(ctx context.Context, queue routing.Queue, what string, messages ...broker.Message) error {
	return s.putIf(ctx, queue, messages, func(l limits) error {
		if key := l.FirstOf(policy.Expires, policy.MessageTTL); key != "" {
			return l.Refusal(key, "would delete "+what)
		}
		return nil
	})
}

// putIf is put for a caller that judges the queue's limits of time itself.
func (s *storage) putIf(ctx context.Context, queue routing.Queue, messages []broker.Message, allow func(limits) error) error {
	b := s.bus
	const attempts = 4
	for attempt := range attempts {
		if err := s.ensure(ctx, queue); err != nil {
			return err
		}
		l := b.policies.of(ctx, queue.Name, policyLease)
		err := allow(l)
		if err == nil {
			err = s.withRoom(ctx, queue.Name, l, messages, func() (err error) {
				messages, err = b.publish(ctx, "", messages, true)
				return err
			})
		}
		if err != nil || len(messages) == 0 {
			return b.policies.blame(ctx, queue.Name, err)
		}
		// It has been deleted, or the node that takes our publishes has yet to hear of it.
		s.forget(queue.Name)
		if err := b.pause(ctx, time.Duration(attempt)*quiet); err != nil {
			return err
		}
	}
	return notFound(fmt.Sprintf("queue %q", queue.Name), "it is deleted as soon as it is declared")
}

// withRoom calls publish unless the messages would push older ones out of a full
// queue. AMQP does not show a queue's bytes, so it takes the others to be as large as these.
func (s *storage) withRoom(ctx context.Context, queue string, l limits, messages []broker.Message, publish func() error) error {
	if !l.IsBounded() || !l.DropsHead || len(messages) == 0 {
		return publish()
	}
	return s.inTurn(ctx, queue, func() error {
		ready, err := s.bus.ready(ctx, queue)
		if err == nil {
			err = checkRoom(l, ready, messages, "would drop an older message")
		}
		if err != nil {
			return err
		}
		return publish()
	})
}

func checkRoom(l limits, ready int, messages []broker.Message, effect string) error {
	var bytes int64
	for i := range messages {
		bytes += int64(len(messages[i].Body))
	}
	switch length := int64(ready + len(messages)); {
	case length > l.MaxLength:
		return l.Refusal(policy.MaxLength, effect)
	case bytes*length/int64(len(messages)) > l.MaxBytes:
		return l.Refusal(policy.MaxBytes, effect)
	default:
		return nil
	}
}

// keepingQueue describes a helper queue that refuses a message when it is full, rather than drop an older one.
func (b *Bus) keepingQueue(name string) routing.Queue {
	arguments := queueargs.Undelayed(queueargs.Keeping(b.queueType()))
	arguments["x-overflow"] = "reject-publish"
	return routing.Queue{Name: name, Arguments: arguments}
}
