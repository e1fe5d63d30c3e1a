package memory

import (
	"context"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
)

// slabSize is how many messages share one allocation. A message that stays in a
// queue keeps its whole slab alive, so it is small.
const slabSize = 32

func (c *conn) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) []error {
	var errs []error
	err := c.do(ctx, func(b *Broker) error {
		if err := checkName("exchange name", exchange); err != nil {
			return err
		}
		if err := c.may.write("exchange", exchange); err != nil {
			return err
		}
		var slab []message
		var routed *message // the one that targets is for
		targets := make([]*queue, 0, 8)
		for i := range messages {
			if len(slab) == 0 {
				slab = make([]message, min(slabSize, len(messages)-i))
			}
			m := &slab[0]
			slab = slab[1:]

			err := m.accept(exchange, &messages[i])
			if err == nil && !b.sameRoute(routed, m) {
				routed = nil
				if targets, err = b.route(targets[:0], m); err == nil {
					routed = m
				}
			}
			if err == nil {
				err = b.store(m, targets, mandatory)
			}
			if err != nil {
				if errs == nil {
					errs = make([]error, len(messages))
				}
				errs[i] = err
			}
		}
		return nil
	})
	if err != nil && len(messages) > 0 {
		return slices.Repeat([]error{err}, len(messages))
	}
	return errs
}

func (b *Broker) route(into []*queue, m *message) (_ []*queue, err error) {
	b.names, err = b.router.Route(b.names[:0], m.exchange, m.Key, m.routingHeaders(b.routesOnSequence))
	if err != nil {
		return into, refusal(err)
	}
	for _, name := range b.names {
		into = append(into, b.queues[name])
	}
	return into, nil
}

// sameRoute spares a batch with one key and no headers all but its first routing.
func (b *Broker) sameRoute(routed, m *message) bool {
	return routed != nil && routed.Key == m.Key && !b.routesOnSequence &&
		routed.Headers == nil && m.Headers == nil && routed.bcc == nil && m.bcc == nil
}

// store gives m to its queues. If one refuses, the others keep their copies.
func (b *Broker) store(m *message, targets []*queue, mandatory bool) (err error) {
	if mandatory && len(targets) == 0 {
		return fmt.Errorf("exchange %q, key %q: %w", m.exchange, m.Key, broker.ErrUnroutable)
	}
	for _, q := range targets {
		if !q.enqueue(m) {
			err = fmt.Errorf("queue %q: %w", q.name, broker.ErrNacked)
		}
	}
	b.forwardDead()
	return err
}
