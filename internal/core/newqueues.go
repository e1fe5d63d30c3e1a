package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// RabbitMQ notes a new quorum queue in a file that it writes a second later, or
// when it next looks a name up there. A node that is killed before then forgets
// the queue's messages, confirmed or not, and the queue never has a leader again.

const (
	// registryDelay outlasts the two half-second ticks after which the broker writes that file by itself.
	registryDelay = 1200 * time.Millisecond
	// answerTimeout is how long a queue gets to show that it has a leader. Two of these outlast an election.
	answerTimeout = 4 * time.Second
	// unfinishedLife is how long a client takes a queue whose creation was cut short for its own to delete.
	unfinishedLife = 5 * time.Minute

	// roleTrial is of the queues that relbus declares only to delete them again.
	roleTrial naming.Role = "trial"
)

// newQueues creates queues so that they survive a kill of the broker from the moment that it returns.
type newQueues struct {
	bus *Bus
	// unfinished has the queues that this client found missing and has not yet seen made safe, and since when.
	unfinished hints[time.Time]
}

func isQuorum(queue routing.Queue) bool { return queue.Arguments["x-queue-type"] == "quorum" }

// ensure creates those of the queues that are missing, and makes sure that the
// others work. The caller holds a lock that keeps others from creating or using them meanwhile.
func (n *newQueues) ensure(ctx context.Context, queues ...routing.Queue) error {
	var (
		mu     sync.Mutex
		needed []routing.Queue
	)
	if err := inParallel(ctx, queues, func(ctx context.Context, queue routing.Queue) error {
		isReady, err := n.examine(ctx, queue)
		if mu.Lock(); !isReady {
			needed = append(needed, queue)
		}
		mu.Unlock()
		return err
	}); err != nil {
		return err
	}
	return n.create(ctx, needed...)
}

// examine reports whether a queue can be trusted as it is. It deletes one that a kill has left without a leader.
func (n *newQueues) examine(ctx context.Context, queue routing.Queue) (isReady bool, err error) {
	b := n.bus
	stats, err := b.stat(ctx, queue.Name)
	switch {
	case isMissing(err):
		return false, nil
	case err != nil:
		return false, err
	case !isQuorum(queue), stats != broker.QueueStats{}:
		return true, nil
	}
	// A queue without a leader is reported as empty, so ask it for more.
	isOurs := n.isUnfinished(queue.Name)
	if err := n.awaitAnswer(ctx, queue.Name); !errors.Is(err, broker.ErrUnavailable) || !isOurs {
		return !isOurs, err
	}
	// Deleting is safe only if the broker has a quorum, and the queue is silent all the same.
	if err := n.flushRegistry(ctx); err != nil {
		return false, err
	}
	if err := n.awaitAnswer(ctx, queue.Name); !errors.Is(err, broker.ErrUnavailable) {
		return false, err
	}
	b.log.Warn("replacing a queue that the broker lost while it was being created", "queue", queue.Name)
	return false, b.deleteQueue(ctx, queue.Name)
}

func (n *newQueues) isUnfinished(queue string) bool {
	since, found := n.unfinished.Get(queue)
	return found && time.Since(since) < unfinishedLife
}

// awaitAnswer starts a consumer, which takes a leader, and ends it again.
func (n *newQueues) awaitAnswer(ctx context.Context, queue string) error {
	reader, err := n.bus.openReader(ctx, queue, make(chan struct{}, 1))
	if err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	defer reader.Close(asking)
	switch err := reader.Start(asking, 1); {
	case isDenied(err): // Such a user's publishes are not confirmed unless it has a leader.
		return nil
	case err != nil && asking.Err() != nil && ctx.Err() == nil:
		return fmt.Errorf("%w: queue %q has no leader; if the broker was killed while it created the queue, "+
			"that lasts and the queue is empty: delete it, and relbus or Ensure makes it again", broker.ErrUnavailable, queue)
	default:
		return err
	}
}

// create declares queues that were found missing. If it fails, ensure takes up where it stopped.
func (n *newQueues) create(ctx context.Context, queues ...routing.Queue) error {
	b := n.bus
	if !slices.ContainsFunc(queues, isQuorum) || b.offline() {
		return inParallel(ctx, queues, b.declareQueue)
	}
	conn, err := b.control.get(ctx)
	if err != nil {
		return err
	}
	if err := inParallel(ctx, queues, func(ctx context.Context, queue routing.Queue) error {
		n.unfinished.Add(queue.Name, time.Now())
		return b.declareQueue(ctx, queue)
	}); err != nil {
		return err
	}
	if err := n.flushRegistry(ctx); err != nil {
		return err
	}
	if isGone(conn) {
		return fmt.Errorf("%w: it was lost while queues were being created", broker.ErrClosed)
	}
	for _, queue := range queues {
		n.unfinished.Remove(queue.Name)
	}
	return nil
}

// flushRegistry has the broker write down its quorum queues, by declaring one
// more. A user who cannot do that waits until the broker has done so by itself.
func (n *newQueues) flushRegistry(ctx context.Context) error {
	err := n.withTrialQueue(ctx, "", func(string) error { return nil })
	if isDenied(err) || errors.Is(err, broker.ErrQueueLimit) {
		return n.bus.pause(ctx, registryDelay)
	}
	return err
}

// withTrialQueue calls use with an empty quorum queue whose name ends in that of like, and then deletes it.
func (n *newQueues) withTrialQueue(ctx context.Context, like string, use func(queue string) error) error {
	b := n.bus
	queue := routing.Queue{
		Name:      helper(roleTrial, strings.ToLower(rand.Text()[:12]), like),
		Arguments: routing.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1 << 30), "x-expires": time.Minute.Milliseconds()},
	}
	// On its own time, and over a new connection if need be, so that the queue is not left behind.
	return b.finishWithin(ctx, defaultPatience, func(ctx context.Context) error {
		err := b.control.do(ctx, func(conn broker.Conn) error {
			_, err := conn.DeclareQueue(ctx, queue)
			return err
		})
		if err != nil {
			return err
		}
		return cmp.Or(use(queue.Name), b.deleteQueue(ctx, queue.Name))
	})
}
