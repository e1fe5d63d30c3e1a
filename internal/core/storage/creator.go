package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
)

const (
	// RegistryDelay outlasts the two half-second ticks after which the broker writes down a new queue by itself.
	RegistryDelay = 1200 * time.Millisecond
	// LeaderTimeout is how long a queue gets to show that it has a leader. Two of these outlast an election.
	LeaderTimeout = 4 * time.Second
	// discardPatience is how long the deletion of a trial queue is waited for. A broker that was slow to declare it gets longer.
	discardPatience = 500 * time.Millisecond
	// unfinishedLife is how long a client takes a queue whose creation was cut short for its own to delete.
	unfinishedLife = 5 * time.Minute
)

// Creator creates queues that survive a kill of the broker from the moment that it returns.
//
// RabbitMQ notes a new quorum queue in a registry file that it writes a second later,
// or when it next looks a name up there. A node that is killed before then forgets
// the queue's messages, confirmed or not, and the queue never has a leader again.
type Creator struct {
	tr *transport.Transport
	// unfinished has the queues that this client found missing and has not yet seen made safe, and since when.
	unfinished syncx.Cache[time.Time]
}

// NewCreator returns a Creator.
func NewCreator(tr *transport.Transport) *Creator {
	return &Creator{tr: tr, unfinished: syncx.NewCache[time.Time]()}
}

// IsQuorum reports whether a queue is declared as a quorum queue.
func IsQuorum(queue routing.Queue) bool { return queue.Arguments["x-queue-type"] == "quorum" }

// Ensure creates those of the queues that are missing, and makes sure that the
// others work. The caller holds a lock that keeps others from creating or using them meanwhile.
func (c *Creator) Ensure(ctx context.Context, queues ...routing.Queue) error {
	needed, err := syncx.Filter(ctx, queues, c.needsCreating)
	if err != nil {
		return err
	}
	return c.Create(ctx, needed...)
}

// Create declares queues that were found missing. If it fails, Ensure takes up where it stopped.
func (c *Creator) Create(ctx context.Context, queues ...routing.Queue) error {
	if !slices.ContainsFunc(queues, IsQuorum) || c.tr.IsOffline() {
		return syncx.Parallel(ctx, queues, c.tr.Objects.DeclareQueue)
	}
	conn, err := c.tr.Conns.Control.Get(ctx)
	if err != nil {
		return err
	}
	if err := syncx.Parallel(ctx, queues, func(ctx context.Context, queue routing.Queue) error {
		c.unfinished.Add(queue.Name, time.Now())
		return c.tr.Objects.DeclareQueue(ctx, queue)
	}); err != nil {
		return err
	}
	if err := c.flushRegistry(ctx); err != nil {
		return err
	}
	if transport.IsGone(conn) {
		return fmt.Errorf("%w: it was lost while queues were being created", broker.ErrClosed)
	}
	for _, queue := range queues {
		c.unfinished.Remove(queue.Name)
	}
	return nil
}

// IsUnfinished reports whether this client has lately begun to create a queue, and not seen it made safe.
func (c *Creator) IsUnfinished(queue string) bool {
	since, found := c.unfinished.Get(queue)
	return found && time.Since(since) < unfinishedLife
}

// WithTrialQueue calls use with an empty quorum queue whose name ends in that of like, and then deletes it.
func (c *Creator) WithTrialQueue(ctx context.Context, like string, use func(queue string) error) error {
	queue := routing.Queue{
		Name:      names.Helper(names.RoleTrial, strings.ToLower(rand.Text()[:12]), like),
		Arguments: routing.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1 << 30), "x-expires": time.Minute.Milliseconds()},
	}
	// The work outlasts its caller and a lost connection, so that the queue is not left behind.
	return c.tr.Tasks.FinishWithin(ctx, transport.RestartTimeout, func(ctx context.Context) error {
		var declaring time.Duration
		err := c.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
			start := time.Now()
			_, err := conn.DeclareQueue(ctx, queue)
			declaring = time.Since(start)
			return err
		})
		if err != nil {
			return err
		}
		return cmp.Or(use(queue.Name), c.discard(ctx, queue.Name, discardPatience+2*declaring))
	})
}

// discard deletes a trial queue, and waits for that no longer than patience. While a node is down, a cluster
// spends 5 s on it, waiting for the queue's member there. It finishes without the client, or else the queue expires.
func (c *Creator) discard(ctx context.Context, queue string, patience time.Duration) error {
	return c.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		waiting, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if err := conn.DeleteQueue(waiting, queue); !buserr.IsBareContextError(err) {
			return err
		}
		return ctx.Err()
	})
}

// needsCreating reports whether a queue cannot be trusted as it is. It deletes one that a kill has left without a leader.
func (c *Creator) needsCreating(ctx context.Context, queue routing.Queue) (bool, error) {
	stats, err := c.tr.Objects.Stat(ctx, queue.Name)
	switch {
	case buserr.IsMissing(err):
		return true, nil
	case err != nil, !IsQuorum(queue), stats != broker.QueueStats{}:
		return false, err
	}
	// A queue without a leader is reported as empty, so ask it for more.
	if !c.IsUnfinished(queue.Name) {
		return false, awaitLeader(ctx, c.tr.Conns.OpenReader, queue.Name)
	}
	if err := c.awaitLeaderSeparately(ctx, queue.Name); !errors.Is(err, broker.ErrUnavailable) {
		return true, err
	}
	// Deleting is safe only if the broker has a quorum, and the queue is silent all the same.
	if err := c.flushRegistry(ctx); err != nil {
		return true, err
	}
	if err := c.awaitLeaderSeparately(ctx, queue.Name); !errors.Is(err, broker.ErrUnavailable) {
		return true, err
	}
	c.tr.Log.Warn("replacing a queue that the broker lost while it was being created", "queue", queue.Name)
	return true, c.tr.Objects.DeleteQueue(ctx, queue.Name)
}

// awaitLeaderSeparately is awaitLeader for a queue that is likely to be broken. If a kill has left it without
// even a process, the broker answers by ending the connection, and first stalls that for up to a minute.
func (c *Creator) awaitLeaderSeparately(ctx context.Context, queue string) error {
	conn, err := c.tr.Conns.DialSeparately(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = awaitLeader(ctx, conn.OpenReader, queue)
	if errors.Is(err, broker.ErrClosed) && saysNoProcess(err, conn.Version()) {
		// Give it as long to come up as one that is silent.
		return cmp.Or(c.tr.Tasks.Sleep(ctx, LeaderTimeout), noLeader(queue))
	}
	return err
}

// saysNoProcess takes any internal error of RabbitMQ 3 for a missing process, since that gives no cause.
func saysNoProcess(err error, version broker.Version) bool {
	if version.AtLeast(broker.Version{4}) {
		return strings.Contains(err.Error(), "noproc")
	}
	return errors.Is(err, broker.ErrInternal)
}

// flushRegistry has the broker write down its quorum queues, by declaring one
// more. A user who cannot do that waits until the broker has done so by itself.
func (c *Creator) flushRegistry(ctx context.Context) error {
	err := c.WithTrialQueue(ctx, "", func(string) error { return nil })
	if buserr.IsDenied(err) || errors.Is(err, broker.ErrQueueLimit) {
		return c.tr.Tasks.Sleep(ctx, RegistryDelay)
	}
	return err
}

// awaitLeader starts a consumer, which only a leader can grant, and ends it again.
func awaitLeader(ctx context.Context, open func(context.Context, string, chan<- struct{}) (broker.Reader, error), queue string) error {
	reader, err := open(ctx, queue, make(chan struct{}, 1))
	if err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, LeaderTimeout)
	defer cancel()
	defer reader.Close(asking)
	switch err := reader.Start(asking, 1); {
	case buserr.IsDenied(err): // Such a user's publishes are not confirmed unless the queue has a leader.
		return nil
	case err != nil && asking.Err() != nil && ctx.Err() == nil:
		return noLeader(queue)
	default:
		return err
	}
}

func noLeader(queue string) error {
	return fmt.Errorf("%w: queue %q has no leader; if the broker was killed while it created the queue, "+
		"that lasts and the queue is empty: delete it, and relbus or Ensure makes it again", broker.ErrUnavailable, queue)
}
