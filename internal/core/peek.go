package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// MaxPeekDepth is how far into a queue a peek looks. AMQP cannot browse: each
// peek takes the messages up to the last one that it shows, and gives them back.
const MaxPeekDepth = 10_000

var errTooDeep = fmt.Errorf("a peek looks at the first %d messages of a queue only: receive some first", MaxPeekDepth)

// peek collects the messages for one call.
type peek struct {
	*source
	entity *entity
	n      int
	began  marks
	// skip reports whether the caller is past a message.
	skip  func(sequence int64) bool
	found []Received
}

// Peek returns up to n messages without locking them: from a sequence number
// on, or else after those that earlier calls returned.
func (r *Receiver) Peek(ctx context.Context, n int, from *int64) ([]Received, error) {
	if err := cmp.Or(checkCount(n), r.check(ctx)); err != nil {
		return nil, err
	}
	if err := r.peekTurn.take(ctx); err != nil {
		return nil, err
	}
	defer r.peekTurn.release()

	// A queue's order is not quite that of its sequence numbers, so the cursor
	// is the set of messages passed, not the highest number.
	met := map[int64]int{}
	p := &peek{source: r.source, n: n, began: r.source.bus.marks(), skip: func(sequence int64) bool {
		if from != nil {
			return sequence < *from
		}
		met[sequence]++
		return met[sequence] <= r.peeked[sequence]
	}}
	if err := p.run(ctx); err != nil {
		return nil, r.explain(ctx, err)
	}
	if from == nil {
		if len(r.peeked) > 4*MaxPeekDepth {
			r.peeked = met // The rest have left the queue.
		} else {
			for _, m := range p.found {
				r.peeked[wire.Sequence(m.Message)]++
			}
		}
	}
	return p.found, nil
}

func (p *peek) run(ctx context.Context) (err error) {
	if p.entity, err = p.freshEntity(ctx, false); err != nil {
		return err
	}
	if p.session != nil {
		if _, err := p.session.dispatcher.dispatch(ctx, true); err != nil {
			return err
		}
	}
	resume, err := p.pauseConsumers(ctx)
	if err != nil {
		return err
	}
	defer resume()
	for _, h := range p.snapshot() {
		if err := p.consider(ctx, h.msg, h.attempts, h.tap.kind == tapDeferred); err != nil {
			return err
		}
	}
	for _, queue := range p.queues(p.entity) {
		if p.session != nil && p.session.isLimited {
			break // The snapshot has them all.
		}
		if err := p.look(ctx, queue, false); err != nil {
			return err
		}
	}
	if len(p.found) == p.n {
		return nil
	}
	if ready, err := p.bus.ready(ctx, deferredQueue(p.queue)); ready == 0 {
		return err
	}
	return p.look(ctx, deferredQueue(p.queue), true)
}

// pauseConsumers keeps messages from passing between this client and the broker
// until resume is called. A peek looks at both in turn, and would miss such a message or show it twice.
func (s *source) pauseConsumers(ctx context.Context) (resume func(), err error) {
	b := s.bus
	stopped, resumed := make(chan error, 1), make(chan struct{})
	// Stopping a consumer must not be left half done, so it does not go by the caller's context.
	if !b.spawn(func() {
		stopping, cancel := context.WithTimeout(b.open, choreTimeout)
		defer cancel()
		if err := s.io.take(ctx); err != nil {
			stopped <- err
			return
		}
		defer signal(s.wake)
		defer s.io.release()
		stopped <- s.stopForPeek(stopping)
		select {
		case <-resumed:
		case <-b.open.Done():
		}
	}) {
		return nil, errClosed
	}
	select {
	case err = <-stopped:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		close(resumed)
	}
	return func() { close(resumed) }, err
}

func (s *source) stopForPeek(ctx context.Context) error {
	s.mu.Lock()
	taps := s.taps
	s.mu.Unlock()
	for _, t := range taps {
		if t.kind != tapShared && t.kind != tapSession {
			continue
		}
		// A tap that has failed holds nothing.
		if s.stopConsumer(ctx, t) == nil && t.kind == tapSession && s.session.isLimited {
			return s.holdAll(ctx, t)
		}
	}
	return nil
}

// holdAll takes all the messages of a session whose queue has a delivery limit.
// Giving some back again and again would have them replaced by copies, behind the others.
func (s *source) holdAll(ctx context.Context, t *tap) error {
	s.mu.Lock()
	t.paused = true
	s.mu.Unlock()
	all, err := (&cursor{bus: s.bus, queue: t.queue, reader: t.reader, wake: s.wake}).takeAll(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(t, all)
	t.paused = false
	return err
}

// snapshot copies the messages that are here, locked or not, in delivery order.
func (s *source) snapshot() []held {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []held
	for _, h := range s.locks {
		all = append(all, *h)
	}
	for _, t := range s.taps {
		s.pull(t)
		for _, h := range t.ready {
			all = append(all, *h)
		}
	}
	slices.SortFunc(all, func(a, b held) int { return cmp.Or(cmp.Compare(a.tap.queue, b.tap.queue), cmp.Compare(a.rank, b.rank)) })
	return all
}

func (p *peek) look(ctx context.Context, queue string, deferred bool) error {
	if len(p.found) == p.n {
		return nil
	}
	browser, err := p.bus.Browse(ctx, queue, true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	for depth := 0; len(p.found) < p.n; {
		if depth >= MaxPeekDepth && browser.Depth() > depth {
			if len(p.found) > 0 {
				return nil
			}
			return errTooDeep
		}
		// Take no more than is needed, until it turns out that there is a way to go.
		batch, err := browser.Next(ctx, min(max(p.n-len(p.found), depth/2), max(MaxPeekDepth-depth, 1)))
		if len(batch) == 0 {
			return err
		}
		depth += len(batch)
		for i := range batch {
			m := batch[i].Message
			if err := p.consider(ctx, m, wire.Attempts(m), deferred); err != nil {
				return err
			}
		}
	}
	return nil
}

// consider adds m to what is found, if a receiver would get it.
func (p *peek) consider(ctx context.Context, m *broker.Message, attempts uint32, deferred bool) error {
	if len(p.found) == p.n || !p.isOwn(m) || p.skip(wire.Sequence(m)) {
		return nil
	}
	if p.isDeadLetters && p.bus.isStray(ctx, m, p.began) || !p.isDeadLetters && time.Until(wire.Due(m)) > 0 {
		return nil
	}
	if !p.isDeadLetters && needsAdmission(p.entity, m) {
		copies, _, err := p.bus.admit(ctx, p.ref, m, p.began)
		if len(copies) == 0 {
			return err
		}
		m, attempts = copies[0], attempts-wire.Attempts(m)+wire.Attempts(copies[0])
	}
	p.found = append(p.found, p.view(p.entity, m, attempts+1, deferred))
	return nil
}

// isOwn reports whether m is of this source's session, if it has one.
func (s *source) isOwn(m *broker.Message) bool {
	id, _ := wire.Text(m, filter.SessionID)
	return s.session == nil || id == s.session.id
}
