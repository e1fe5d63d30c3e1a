package core

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

// rebindEvery is how often a busy client binds a ladder's exit again, in case
// somebody has unbound it. The broker writes each bind to disk, even one that changes nothing.
const rebindEvery = time.Second

// rebuildEvery is how often messages that come early can have a ladder declared again.
const rebuildEvery = 10 * time.Second

// ladderBuilder makes sure that a ladder stands. A confirm shows only that a
// message has reached its first rung, so the rest of its way is checked before each publish.
type ladderBuilder struct {
	rungs
	bus *Bus
	// Checks are numbered, so that one serves all who asked before it began.
	begun      atomic.Uint64
	distrusted atomic.Bool
	// builtAt is in Unix nanoseconds.
	builtAt atomic.Int64

	// turn guards the rest.
	turn turn
	// lastCheck found the rungs up to checkedTop.
	lastCheck  uint64
	checkedTop int
	// builtOn is the connection on which the rungs up to height were declared.
	builtOn broker.Conn
	height  int
	boundAt time.Time
	// target is the queue that the ladder leads to, or "" if that is a topic.
	target     string
	hasWitness bool
}

// distrust has the next check declare everything again.
func (l *ladderBuilder) distrust() { l.distrusted.Store(true) }

// suspect is distrust for a ladder that has let a message through early. A rung may have lost its binding, or a policy may be the cause.
func (l *ladderBuilder) suspect() {
	if time.Since(time.Unix(0, l.builtAt.Load())) >= rebuildEvery {
		l.distrust()
	}
}

// verify returns once the rungs up to top were seen to lead to their owner,
// after the call began. It returns the owner's queue, if that is no topic.
func (l *ladderBuilder) verify(ctx context.Context, top int) (string, error) {
	b, mark := l.bus, l.begun.Load()
	var target atomic.Pointer[string]
	err := b.retry(ctx, func() error {
		// Building takes longer than some callers wait, and must not start afresh for each.
		return b.finish(ctx, func(ctx context.Context) error {
			if err := l.turn.take(ctx); err != nil {
				return err
			}
			defer l.turn.release()
			if l.lastCheck <= mark || l.checkedTop < top || l.distrusted.Load() {
				number := l.begun.Add(1)
				if err := l.check(ctx, top); err != nil {
					l.height = 0
					return err
				}
				l.lastCheck, l.checkedTop = number, top
			}
			target.Store(new(l.target))
			return nil
		})
	})
	if err != nil {
		return "", err
	}
	return *target.Load(), nil
}

func (l *ladderBuilder) check(ctx context.Context, top int) error {
	conn, err := l.bus.control.get(ctx)
	if err != nil {
		return err
	}
	if !l.distrusted.Swap(false) && l.height >= top && !isGone(l.builtOn) {
		if err = l.stat(ctx, conn, top); err == nil && (!l.hasWitness || time.Since(l.boundAt) >= rebindEvery) {
			l.boundAt = time.Now()
			if err = l.bus.bind(ctx, l.exit()); isDenied(err) {
				err = nil
			}
		}
		if !isMissing(err) {
			return err
		}
	}
	if err := l.findTarget(ctx); err != nil {
		return err
	}
	start := time.Now()
	err = l.bus.underLock(ctx, creationLock(l.name(0)), func(ctx context.Context) error { return l.declare(ctx, top) })
	if isDenied(err) {
		err = l.adopt(ctx, conn, top, err)
	}
	l.builtOn, l.height, l.boundAt = conn, top, start
	l.builtAt.Store(start.UnixNano())
	return err
}

// stat asks after every object on the way from top, in one round trip.
func (l *ladderBuilder) stat(ctx context.Context, conn broker.Conn, top int) error {
	exchanges, queues := append(l.names(top), l.name(0)), l.queueNames(top)
	if l.hasWitness {
		exchanges = append(exchanges, l.witness().Source)
	}
	if l.leadsToExchange() {
		exchanges = append(exchanges, l.owner)
	}
	if l.target != "" {
		queues = append(queues, l.target)
	}
	return conn.StatAll(ctx, exchanges, queues)
}

// findTarget fails if the owner is missing, or is a queue of which only the exchange is left.
func (l *ladderBuilder) findTarget(ctx context.Context) error {
	b := l.bus
	l.target = ""
	hasQueue, err := b.queueExists(ctx, l.owner)
	if hasQueue {
		l.target = l.owner
	}
	if hasQueue || err != nil {
		return err
	}
	if l.leadsToExchange() {
		if kind, err := b.kindOfTarget(ctx, l.owner); kind == mapping.KindTopic || err != nil {
			return err
		}
	}
	return notFound(fmt.Sprintf("%q", l.owner), createHint)
}

// declare works from the bottom up, so that no rung leads nowhere, and binds no queue before that is safe.
func (l *ladderBuilder) declare(ctx context.Context, top int) error {
	b := l.bus
	if err := b.declareExchange(ctx, routing.Exchange{Name: l.name(0), Type: routing.Fanout}); err != nil {
		return err
	}
	if err := b.bind(ctx, l.exit()); err != nil {
		return err
	}
	var (
		queues   []routing.Queue
		bindings []routing.Binding
	)
	for rung := bottomRung; rung <= top; rung++ {
		queues, bindings = append(queues, l.queue(rung)), append(bindings, l.binding(rung))
	}
	if l.leadsToExchange() {
		if err := l.dropOldSink(ctx); err != nil {
			return err
		}
		queues, bindings = append(queues, l.sink()), append(bindings, routing.Binding{Source: l.name(0), Destination: l.sink().Name})
	}
	if err := b.newQueues.ensure(ctx, queues...); err != nil {
		return err
	}
	for rung := bottomRung; rung <= top; rung++ {
		if err := b.declareExchange(ctx, l.exchange(rung)); err != nil {
			return err
		}
	}
	if err := inParallel(ctx, bindings, b.bind); err != nil {
		return err
	}
	if err := b.declareWitness(ctx, l.witness()); err != nil {
		return err
	}
	l.hasWitness = true
	b.showPublisher(ctx, l.witness())
	return nil
}

// dropOldSink deletes a sink of the first release, which had a length of 0. It holds nothing that is wanted.
func (l *ladderBuilder) dropOldSink(ctx context.Context) error {
	b, sink := l.bus, l.sink()
	if exists, err := b.queueExists(ctx, sink.Name); !exists {
		return err
	}
	return b.control.do(ctx, func(conn broker.Conn) error {
		_, err := conn.DeclareQueue(ctx, sink)
		// The refusal names the first argument that differs.
		if broker.Is(err, broker.CodePrecondition) && (strings.Contains(err.Error(), "x-max-length") || strings.Contains(err.Error(), "x-message-ttl")) {
			return conn.DeleteQueue(ctx, sink.Name)
		}
		return withoutCode(err, broker.CodePrecondition)
	})
}

// adopt is for a user who may not declare the ladder, and uses one that Ensure has.
func (l *ladderBuilder) adopt(ctx context.Context, conn broker.Conn, top int, denied error) error {
	b := l.bus
	hasWitness, err := b.exchangeExists(ctx, l.witness().Source)
	// The first release made no witness. If one has gone, so has the exit's binding.
	if err == nil && (hasWitness || !l.hasWitness || b.bind(ctx, l.exit()) == nil) {
		l.hasWitness = hasWitness
		if err = l.stat(ctx, conn, top); err == nil {
			return withoutCode(b.bind(ctx, l.exit()), broker.CodeAccessRefused)
		}
	}
	if isTransient(err) {
		return err
	}
	return fmt.Errorf("delays need helper queues: grant configure on relbus.*, or have Ensure declare the helpers: %w", denied)
}
