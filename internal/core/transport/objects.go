package transport

import (
	"context"
	"math"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/routing"
)

const (
	// quorumStatTimeout is how long RabbitMQ waits for a quorum queue before it
	// answers a passive declare with no messages and no consumers.
	quorumStatTimeout = 250 * time.Millisecond
	statAttempts      = 5
)

// Objects declares, deletes and asks after exchanges, queues and bindings. Each call is repeated if its connection is lost.
type Objects struct{ conns *Conns }

// DeclareQueue makes sure that a queue exists. One with other arguments will
// do, and so will one that exists although the user may not declare it.
func (o *Objects) DeclareQueue(ctx context.Context, queue routing.Queue) error {
	err := o.conns.Control.Do(ctx, func(conn broker.Conn) error {
		_, err := conn.DeclareQueue(ctx, queue)
		return err
	})
	if buserr.IsDenied(err) || broker.Is(err, broker.CodePrecondition) {
		if exists, _ := o.QueueExists(ctx, queue.Name); exists {
			return nil
		}
	}
	return err
}

// DeclareExchange creates an exchange, and fails if one of that name has another type.
func (o *Objects) DeclareExchange(ctx context.Context, exchange routing.Exchange) error {
	return o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.DeclareExchange(ctx, exchange) })
}

// Bind creates a binding.
func (o *Objects) Bind(ctx context.Context, binding routing.Binding) error {
	return o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.Bind(ctx, binding) })
}

// DeclareWitness is [broker.Conn.DeclareWitness].
func (o *Objects) DeclareWitness(ctx context.Context, binding routing.Binding) error {
	return o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.DeclareWitness(ctx, binding) })
}

// Unbind removes a binding.
func (o *Objects) Unbind(ctx context.Context, binding routing.Binding) error {
	return o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.Unbind(ctx, binding) })
}

// DeleteQueue deletes a queue with its messages.
func (o *Objects) DeleteQueue(ctx context.Context, name string) error {
	return o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.DeleteQueue(ctx, name) })
}

// DeleteExchange deletes an exchange with its bindings.
func (o *Objects) DeleteExchange(ctx context.Context, name string) error {
	return o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.DeleteExchange(ctx, name, false) })
}

// DeleteIfUnused deletes an exchange that nothing is bound to, and reports whether it is gone.
func (o *Objects) DeleteIfUnused(ctx context.Context, name string) (bool, error) {
	err := o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.DeleteExchange(ctx, name, true) })
	if broker.Is(err, broker.CodePrecondition) {
		return false, nil
	}
	return err == nil, err
}

// Stat asks a queue for its depth and consumers.
func (o *Objects) Stat(ctx context.Context, queue string) (stats broker.QueueStats, err error) {
	err = o.conns.Control.Do(ctx, func(conn broker.Conn) error {
		stats, err = conn.StatQueue(ctx, queue)
		return err
	})
	return stats, err
}

// TimedStat is Stat for a caller that must tell an empty queue from a silent one. RabbitMQ reports
// zeros for both, so zeros count as an answer only if they came too soon to be a timeout.
func (o *Objects) TimedStat(ctx context.Context, queue string, maybeQuorum bool) (stats broker.QueueStats, answered bool, err error) {
	fastest, roundTrip := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for range statAttempts {
		start := time.Now()
		stats, err = o.Stat(ctx, queue)
		if fastest = min(fastest, time.Since(start)); err != nil || !maybeQuorum || stats != (broker.QueueStats{}) || fastest < quorumStatTimeout {
			return stats, err == nil, err
		}
		// The network may be what is slow. Opening a channel takes a round trip that involves no queue.
		start = time.Now()
		reader, err := o.conns.OpenReader(ctx, queue, make(chan struct{}, 1))
		if err != nil {
			return stats, false, err
		}
		roundTrip = min(roundTrip, time.Since(start))
		reader.Close(ctx)
	}
	return stats, fastest-roundTrip < quorumStatTimeout/2, nil
}

// Ready counts the messages that wait in a queue, which may be absent.
func (o *Objects) Ready(ctx context.Context, queue string) (int, error) {
	stats, err := o.Stat(ctx, queue)
	if buserr.IsMissing(err) {
		return 0, nil
	}
	return stats.Ready, err
}

// QueueExists asks by a passive declare, which counts as a use of a classic queue that expires.
func (o *Objects) QueueExists(ctx context.Context, name string) (bool, error) {
	_, err := o.Stat(ctx, name)
	return existence(err)
}

// ExchangeExists asks by a passive declare.
func (o *Objects) ExchangeExists(ctx context.Context, name string) (bool, error) {
	if len(name) > 255 {
		return false, nil
	}
	return existence(o.conns.Control.Do(ctx, func(conn broker.Conn) error { return conn.StatExchange(ctx, name) }))
}

func existence(err error) (bool, error) {
	if buserr.IsMissing(err) {
		return false, nil
	}
	return err == nil, err
}
