package delay

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

const (
	// rebindEvery is how often a busy client binds a chain's exit again, in case
	// somebody has unbound it. The broker writes each bind to disk, even one that changes nothing.
	rebindEvery = time.Second
	// rebuildEvery is how often messages that come early can have a chain declared again.
	rebuildEvery = 10 * time.Second
)

// builder makes sure that a chain is whole. A confirm shows only that a message
// has reached its first delay queue, so the rest of its way is checked before each publish.
type builder struct {
	layout  Layout
	tr      *transport.Transport
	creator *storage.Creator
	finder  catalog.Finder
	// Checks are numbered, so that one serves all who asked before it began.
	begun      atomic.Uint64
	distrusted atomic.Bool
	// builtAt is in Unix nanoseconds.
	builtAt atomic.Int64

	// mu guards the fields below.
	mu syncx.Mutex
	// lastCheck found the levels up to checkedTop.
	lastCheck  uint64
	checkedTop int
	// builtOn is the connection on which the levels up to builtTop were declared.
	builtOn  broker.Conn
	builtTop int
	boundAt  time.Time
	// target is the queue that the chain leads to, or "" if that is a topic.
	target     string
	hasWitness bool
}

// distrust has the next check declare everything again.
func (b *builder) distrust() { b.distrusted.Store(true) }

func (b *builder) distrustUnlessFresh() {
	if time.Since(time.Unix(0, b.builtAt.Load())) >= rebuildEvery {
		b.distrust()
	}
}

// verify returns once the levels up to top were seen to lead to their owner,
// after the call began. It returns the owner's queue, if that is no topic.
func (b *builder) verify(ctx context.Context, top int) (string, error) {
	mark := b.begun.Load()
	var target atomic.Pointer[string]
	err := b.tr.Conns.Retry(ctx, func() error {
		// Building takes longer than some callers wait, and must not start afresh for each.
		return b.tr.Tasks.Finish(ctx, func(ctx context.Context) error {
			if err := b.mu.Lock(ctx); err != nil {
				return err
			}
			defer b.mu.Unlock()
			if b.lastCheck <= mark || b.checkedTop < top || b.distrusted.Load() {
				number := b.begun.Add(1)
				if err := b.check(ctx, top); err != nil {
					b.builtTop = 0
					return err
				}
				b.lastCheck, b.checkedTop = number, top
			}
			target.Store(new(b.target))
			return nil
		})
	})
	if err != nil {
		return "", err
	}
	return *target.Load(), nil
}

func (b *builder) check(ctx context.Context, top int) error {
	conn, err := b.tr.Conns.Control.Get(ctx)
	if err != nil {
		return err
	}
	if !b.distrusted.Swap(false) && b.builtTop >= top && !transport.IsGone(b.builtOn) {
		if err = b.stat(ctx, conn, top); err == nil && (!b.hasWitness || time.Since(b.boundAt) >= rebindEvery) {
			b.boundAt = time.Now()
			err = buserr.Ignore(b.bindExit(ctx), broker.CodeAccessRefused)
		}
		if !buserr.IsMissing(err) {
			return err
		}
	}
	if err := b.findTarget(ctx); err != nil {
		return err
	}
	start := time.Now()
	err = b.tr.Locks.With(ctx, names.CreationLock(b.layout.exitName()), func(ctx context.Context) error { return b.declare(ctx, top) })
	if buserr.IsDenied(err) {
		err = b.adopt(ctx, conn, top, err)
	}
	b.builtOn, b.builtTop, b.boundAt = conn, top, start
	b.builtAt.Store(start.UnixNano())
	return err
}

func (b *builder) bindExit(ctx context.Context) error { return b.tr.Objects.Bind(ctx, b.layout.Exit()) }

// stat asks after every object on the way from top, in one round trip.
func (b *builder) stat(ctx context.Context, conn broker.Conn, top int) error {
	l := b.layout
	exchanges, queues := append(l.namesFrom(top), l.exitName()), l.queuesFrom(top)
	if b.hasWitness {
		exchanges = append(exchanges, l.witness().Source)
	}
	if l.leadsToExchange() {
		exchanges = append(exchanges, l.Owner)
	}
	if b.target != "" {
		queues = append(queues, b.target)
	}
	return conn.StatAll(ctx, exchanges, queues)
}

// findTarget fails if the owner is missing, or is a queue of which only the exchange is left.
func (b *builder) findTarget(ctx context.Context) error {
	owner := b.layout.Owner
	b.target = ""
	hasQueue, err := b.tr.Objects.QueueExists(ctx, owner)
	if hasQueue {
		b.target = owner
	}
	if hasQueue || err != nil {
		return err
	}
	if b.layout.leadsToExchange() {
		if kind, err := b.finder.KindOfTarget(ctx, owner); kind == mapping.KindTopic || err != nil {
			return err
		}
	}
	return buserr.NotFound(fmt.Sprintf("%q", owner), buserr.CreateHint)
}

// declare works from the bottom up, so that no level leads nowhere, and binds no queue before that is safe.
func (b *builder) declare(ctx context.Context, top int) error {
	objects, l := b.tr.Objects, b.layout
	if err := objects.DeclareExchange(ctx, routing.Exchange{Name: l.exitName(), Type: routing.Fanout}); err != nil {
		return err
	}
	if err := b.bindExit(ctx); err != nil {
		return err
	}
	var (
		queues   []routing.Queue
		bindings []routing.Binding
	)
	for level := BottomLevel; level <= top; level++ {
		queues, bindings = append(queues, l.queue(level)), append(bindings, l.binding(level))
	}
	if l.leadsToExchange() {
		if err := b.dropOldSink(ctx); err != nil {
			return err
		}
		queues, bindings = append(queues, l.sink()), append(bindings, routing.Binding{Source: l.exitName(), Destination: l.sink().Name})
	}
	for _, name := range l.previewsUpTo(top) {
		queues = append(queues, l.preview(name))
	}
	if err := b.creator.Ensure(ctx, queues...); err != nil {
		return err
	}
	for level := BottomLevel; level <= top; level++ {
		if err := objects.DeclareExchange(ctx, l.exchange(level)); err != nil {
			return err
		}
	}
	if err := syncx.Parallel(ctx, bindings, objects.Bind); err != nil {
		return err
	}
	if err := objects.DeclareWitness(ctx, l.witness()); err != nil {
		return err
	}
	b.hasWitness = true
	b.tr.Publisher.AwaitBinding(ctx, l.witness())
	return nil
}

// dropOldSink deletes a sink of the first release, which had a length of 0. It holds nothing that is wanted.
func (b *builder) dropOldSink(ctx context.Context) error {
	sink := b.layout.sink()
	if exists, err := b.tr.Objects.QueueExists(ctx, sink.Name); !exists {
		return err
	}
	return b.tr.Conns.Control.Do(ctx, func(conn broker.Conn) error {
		_, err := conn.DeclareQueue(ctx, sink)
		// The refusal names the first argument that differs.
		if broker.Is(err, broker.CodePrecondition) && (strings.Contains(err.Error(), "x-max-length") || strings.Contains(err.Error(), "x-message-ttl")) {
			return conn.DeleteQueue(ctx, sink.Name)
		}
		return buserr.Ignore(err, broker.CodePrecondition)
	})
}

// adopt is for a user who may not declare the chain, and uses one that Ensure has declared.
func (b *builder) adopt(ctx context.Context, conn broker.Conn, top int, denied error) error {
	hasWitness, err := b.tr.Objects.ExchangeExists(ctx, b.layout.witness().Source)
	// The first release made no witness. If one has gone, so has the exit's binding.
	if err == nil && (hasWitness || !b.hasWitness || b.bindExit(ctx) == nil) {
		b.hasWitness = hasWitness
		if err = b.stat(ctx, conn, top); err == nil {
			return buserr.Ignore(b.bindExit(ctx), broker.CodeAccessRefused)
		}
	}
	if buserr.IsTransient(err) {
		return err
	}
	return fmt.Errorf("delays need helper queues: grant configure on relbus.*, or have Ensure declare the helpers: %w", denied)
}
