package core

import (
	"context"
	"math"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// This file gets the figures of single queues, and tells a true zero from a missing answer.

const (
	// quorumStatTimeout is how long RabbitMQ waits for a quorum queue before it
	// answers a passive declare with no messages and no consumers.
	quorumStatTimeout = 250 * time.Millisecond
	statAttempts      = 5
)

// totaler is an inspector whose listing lags or lacks figures, and that has a better source for message counts.
type totaler interface {
	Totals(ctx context.Context, queues []string) (map[string]broker.QueueInfo, error)
}

// readTotals replaces the message counts of listed queues with the most recent that the management API has.
func (b *Bus) readTotals(ctx context.Context, queues []*broker.QueueInfo) error {
	source, ok := b.inspector.(totaler)
	if !ok {
		return nil
	}
	var names []string
	for _, queue := range queues {
		if !queue.Down {
			names = append(names, queue.Name)
		}
	}
	totals, err := source.Totals(ctx, names)
	if err != nil {
		return err
	}
	const counts = broker.FigureReady | broker.FigureUnacked
	for _, queue := range queues {
		switch total, exists := totals[queue.Name]; {
		case queue.Down:
		case !exists:
			*queue = broker.QueueInfo{Queue: queue.Queue}
		case total.Down:
			*queue = total
		default:
			queue.Ready, queue.Unacked, queue.Outgoing = total.Ready, total.Unacked, total.Outgoing
			queue.Unknown = queue.Unknown&^counts | total.Unknown&counts
		}
	}
	return nil
}

// mayExpire reports whether a passive declare might restart the timer of a queue
// that expires when it is unused. A quorum queue does not take that for a use.
func (b *Bus) mayExpire(ctx context.Context, queue *broker.QueueInfo) bool {
	if isQuorum(queue.Queue) {
		return false
	}
	if queue.Down || queue.Arguments["x-expires"] != nil {
		return true
	}
	policy, err := b.inspector.QueuePolicy(ctx, queue.Name)
	return err != nil || policy.Definition["expires"] != nil
}

// restat asks a queue for its depth and consumers, and reports whether it got
// an answer to go by. If the user may not ask, the queue keeps the figures that it had.
func (b *Bus) restat(ctx context.Context, queue *broker.QueueInfo, listed bool) (answered bool, err error) {
	if queue.Down { // RabbitMQ would call it empty, or missing.
		return false, nil
	}
	stats, answered, err := b.timedStat(ctx, queue.Name, !listed || isQuorum(queue.Queue))
	switch {
	case isMissing(err):
		*queue = broker.QueueInfo{Queue: queue.Queue}
		return true, nil
	case isDenied(err) && b.control.current() != nil:
		return false, nil
	case err != nil:
		return false, err
	case !answered: // Nor does it report its totals then.
		queue.Unknown = broker.AllFigures
		return false, nil
	}
	queue.Ready, queue.Consumers = stats.Ready, stats.Consumers
	queue.Unknown &^= broker.FigureReady | broker.FigureConsumers
	if listed && isQuorum(queue.Queue) && stats.Consumers == 0 {
		queue.Unacked = 0 // Whoever holds a message of a quorum queue, even from a get, counts as its consumer.
	}
	return true, nil
}

// timedStat takes a quorum queue's zeros for an answer only if they came too soon to be a timeout.
func (b *Bus) timedStat(ctx context.Context, queue string, maybeQuorum bool) (stats broker.QueueStats, answered bool, err error) {
	fastest, roundTrip := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for range statAttempts {
		start := time.Now()
		stats, err = b.stat(ctx, queue)
		if fastest = min(fastest, time.Since(start)); err != nil || !maybeQuorum || stats != (broker.QueueStats{}) || fastest < quorumStatTimeout {
			return stats, err == nil, err
		}
		// The network may be what is slow. Opening a channel takes a round trip that involves no queue.
		start = time.Now()
		reader, err := b.openReader(ctx, queue, make(chan struct{}, 1))
		if err != nil {
			return stats, false, err
		}
		roundTrip = min(roundTrip, time.Since(start))
		reader.Close(ctx)
	}
	return stats, fastest-roundTrip < quorumStatTimeout/2, nil
}
