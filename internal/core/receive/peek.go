package receive

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/wire"
)

var errTooDeep = buserr.ArgumentOutOfRange.Mark(fmt.Errorf("a peek looks at the first %d messages of a queue only: receive some first", browse.MaxPeekDepth))

// peekPage returns a pager's next page, from what was read ahead if that will do.
func peekPage(ctx context.Context, c *entityConsumer, pages *pager, n int) ([]Received, error) {
	o := &c.origin
	e, err := o.freshEntry(ctx, false)
	if err != nil {
		return nil, err
	}
	p, changes := &peek{origin: o, entry: e, began: o.Gate.Now()}, c.inventory.changes.Load()
	if ahead := pages.current(changes); ahead != nil && (len(ahead.messages) >= n || p.hasDepth(ctx, ahead.depth)) {
		return pages.take(ahead, n), nil
	}
	start := time.Now()
	p.look = pages.newLook(n, changes)
	if err := p.run(ctx, c); err != nil {
		return nil, err
	}
	if err := p.lookAtSchedules(ctx, start); err != nil {
		return nil, err
	}
	ahead := &readAhead{changes: changes, depth: p.depth}
	if p.look.missing() == 0 || p.isTooDeep {
		ahead.depth = -1
	}
	pages.keep(p.look, ahead, time.Since(start))
	return pages.take(ahead, n), nil
}

// peek goes through an origin's messages once.
type peek struct {
	origin *origin
	entry  *catalog.Entry
	began  admission.Arrival
	look   *look
	// depth counts the messages that the broker had in the queues looked into.
	depth     int
	isTooDeep bool
}

// hasDepth reports whether the broker has as many messages as at an earlier look, and so most likely no new one.
func (p *peek) hasDepth(ctx context.Context, depth int) bool {
	o := p.origin
	if depth < 0 || p.isOfSessions() { // The keeper holds them, which no queue's depth shows.
		return false
	}
	for _, queue := range append(o.queues(p.entry), names.DeferredQueue(o.queue)) {
		stats, err := o.Transport.Objects.Stat(ctx, queue)
		if err != nil && !buserr.IsMissing(err) || stats.Consumers > 0 {
			return false
		}
		depth -= stats.Ready
	}
	return depth == 0
}

// run looks at the messages that this client holds, then at those in the broker, and then at the deferred ones.
func (p *peek) run(ctx context.Context, c *entityConsumer) error {
	o := p.origin
	if p.isOfSessions() {
		if err := p.lookIntoSessions(ctx, c.inventory.snapshot()); err != nil {
			return err
		}
	} else {
		resume, err := c.prefetcher.pause(ctx)
		if err != nil {
			return err
		}
		defer resume()
		if err := p.considerHeld(ctx, c.inventory.snapshot()); err != nil {
			return err
		}
		for _, queue := range o.queues(p.entry) {
			if err := p.lookInto(ctx, queue, o.kindOf(queue), c.inventory.liveChannel(queue) != nil); err != nil {
				return err
			}
		}
	}
	if p.look.missing() == 0 {
		return nil
	}
	ready, err := o.Transport.Objects.Ready(ctx, names.DeferredQueue(o.queue))
	if ready > 0 || err == nil && o.Queues.IsClaimed(ctx, names.DeferredQueue(o.queue)) {
		err = p.lookInto(ctx, names.DeferredQueue(o.queue), deferredChannel, false)
	}
	if err == nil && p.isTooDeep && p.look.added == 0 {
		return errTooDeep
	}
	return err
}

func (p *peek) isOfSessions() bool {
	return p.entry.Settings.RequiresSession && !p.origin.isDeadLetters
}

func (p *peek) considerHeld(ctx context.Context, held []unackedMessage) error {
	for _, m := range held {
		if err := p.consider(ctx, m.msg, m.attempts, m.channel.kind == deferredChannel); err != nil {
			return err
		}
	}
	return nil
}

// lookIntoSessions shows what the keeper has, but those that are held here as they are here.
func (p *peek) lookIntoSessions(ctx context.Context, held []unackedMessage) (err error) {
	o, here := p.origin, map[int64]unackedMessage{}
	deferred := slices.DeleteFunc(held, func(m unackedMessage) bool {
		if m.channel.kind == sessionChannel {
			here[wire.Sequence(m.msg)] = m
		}
		return m.channel.kind == sessionChannel
	})
	look := Look{Missing: p.look.missing, Consider: func(m *broker.Message) error {
		if own, found := here[wire.Sequence(m)]; found {
			return p.consider(ctx, own.msg, own.attempts, false)
		}
		return p.consider(ctx, m, wire.Attempts(m), false)
	}}
	if o.session != nil {
		err = o.session.Browse(ctx, look)
	} else {
		err = o.Sessions.Browse(ctx, o.ref, look, func() error { return p.browse(ctx, o.queue, false, look.Consider) })
	}
	if err != nil {
		return err
	}
	return p.considerHeld(ctx, deferred)
}

// lookInto goes through a queue. With isPaused, this client consumes from it and waits for the peek.
func (p *peek) lookInto(ctx context.Context, queue string, kind channelKind, isPaused bool) error {
	return p.browse(ctx, queue, kind == sharedChannel && !isPaused, func(m *broker.Message) error {
		return p.consider(ctx, m, wire.Attempts(m), kind == deferredChannel)
	})
}

// browse passes a queue's messages to consider until the look has enough.
func (p *peek) browse(ctx context.Context, queue string, keepsConsumersOrder bool, consider func(*broker.Message) error) error {
	if p.look.missing() == 0 {
		return nil
	}
	browser, err := p.origin.Queues.Browse(ctx, queue, true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	defer func() { p.depth += browser.Depth() }()
	if keepsConsumersOrder {
		if err := browser.KeepConsumersOrder(ctx); err != nil {
			return err
		}
	}
	for depth := 0; p.look.missing() > 0; {
		if depth >= browse.MaxPeekDepth {
			p.isTooDeep = p.isTooDeep || browser.Depth() > depth
			return nil
		}
		// Take no more than is needed, until it turns out that there is a way to go.
		batch, err := browser.Next(ctx, min(max(p.look.missing(), depth/2), browse.MaxPeekDepth-depth))
		if len(batch) == 0 {
			return err
		}
		depth += len(batch)
		for _, d := range batch {
			if err := consider(d.Message); err != nil {
				return err
			}
		}
	}
	return nil
}

// consider adds m to what is found, if a receiver would get it.
func (p *peek) consider(ctx context.Context, m *broker.Message, attempts uint32, deferred bool) error {
	o := p.origin
	isEarly := !o.isDeadLetters && time.Until(wire.Due(m)) > 0
	if p.look.missing() == 0 || isEarly || !o.owns(m) || !p.look.isNew(wire.Sequence(m)) {
		return nil
	}
	shown, err := o.asDelivered(ctx, p.entry, m, p.began)
	if shown != nil {
		p.look.add(newReceived(p.entry, shown, attemptsAs(shown, m, attempts), deferred))
	}
	return err
}
