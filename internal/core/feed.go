package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker/policy"
)

// AMQP 0-9-1 has no credit: a consumer is pushed messages up to its prefetch.
// So a source starts with just what its receivers ask for, and takes more ahead
// only as they prove fast.

const (
	paceWindow = 50 * time.Millisecond
	// A busy source prefetches what it hands out in a paceWindow, within these bounds.
	maxPrefetch      = 1000
	maxPrefetchBytes = 16 << 20
	// partitionPrefetch is fixed, as a partition's consumer cannot be replaced without losing its place.
	partitionPrefetch = 100
	amqpMaxPrefetch   = 1<<16 - 1
)

// pace counts the messages handed out in this window and the one before.
type pace struct {
	start             time.Time
	current, previous int
}

func (p *pace) add(now time.Time, n int) {
	if age := now.Sub(p.start); age >= 2*paceWindow {
		*p = pace{start: now}
	} else if age >= paceWindow {
		*p = pace{start: now, previous: p.current}
	}
	p.current += n
}

func (p *pace) rate(now time.Time) int {
	p.add(now, 0)
	return max(p.current, p.previous)
}

// queues lists what the source consumes from.
func (s *source) queues(e *entity) []string {
	switch {
	case s.session != nil:
		return []string{s.session.queue}
	case s.isDeadLetters:
		return []string{s.queue}
	default:
		return append(partitions(e.Definition), s.queue)
	}
}

func (s *source) tapOn(queue string) *tap {
	if i := slices.IndexFunc(s.taps, func(t *tap) bool { return t.queue == queue }); i >= 0 {
		return s.taps[i]
	}
	return nil
}

// prefetchFor returns the prefetch of the consumer that a queue needs for want more messages, or 0 if it has one.
func (s *source) prefetchFor(queue string, want int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tapOn(queue)
	if t == nil {
		t = &tap{}
	}
	if s.kindOf(queue) == tapPartition {
		if t.prefetch > 0 {
			return 0
		}
		return partitionPrefetch
	}
	ahead := min(s.pace.rate(time.Now()), maxPrefetch, maxPrefetchBytes/max(s.averageSize, 1))
	switch {
	case t.kind == tapSession && len(t.ready) > 0:
		return 0 // Its next message waits for a retry.
	case t.prefetch == 0:
		return max(want, ahead)
	case t.prefetch-t.inFlight < min(want, max(t.prefetch/2, 1)) || t.prefetch < want:
		return min(max(want+t.inFlight, ahead, t.prefetch), amqpMaxPrefetch)
	case ahead >= min(2*t.prefetch, maxPrefetch) && ahead > t.prefetch:
		return ahead
	default:
		return 0
	}
}

func (s *source) kindOf(queue string) tapKind {
	switch {
	case s.session != nil:
		return tapSession
	case queue != s.queue:
		return tapPartition
	default:
		return tapShared
	}
}

// feed makes sure that the broker will push want more messages, if it has them.
func (s *source) feed(ctx context.Context, e *entity, want int) error {
	for _, queue := range s.queues(e) {
		if s.prefetchFor(queue, want) == 0 {
			continue
		}
		// Connect here, where the caller learns why that takes long. Then a
		// consumer is started whole, whether or not the caller still waits.
		if err := s.bus.retry(ctx, func() error {
			if _, err := s.bus.control.get(ctx); err != nil {
				return err
			}
			return s.bus.finish(ctx, func(ctx context.Context) error { return s.consume(ctx, queue, want) })
		}); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) consume(ctx context.Context, queue string, want int) error {
	if err := s.io.take(ctx); err != nil {
		return err
	}
	defer s.io.release()
	prefetch := s.prefetchFor(queue, want)
	if err := s.check(); prefetch == 0 || err != nil {
		return err
	}
	t, err := s.openTap(ctx, queue)
	if err != nil {
		return err
	}
	if err = s.stopConsumer(ctx, t); err == nil {
		err = t.reader.Start(ctx, prefetch)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.lose(t, err)
		return err
	}
	t.prefetch = prefetch
	s.arm(time.Now().Add(idleAfter))
	return nil
}

func (s *source) openTap(ctx context.Context, queue string) (*tap, error) {
	s.mu.Lock()
	t := s.tapOn(queue)
	alive := t != nil && s.pull(t)
	s.mu.Unlock()
	if alive {
		return t, nil
	}
	if s.session != nil {
		return nil, errSessionLost // Its messages have gone back, and may be with a new owner.
	}
	if s.kindOf(queue) == tapPartition {
		// A partition changes hands every second or two, and each time its prefetched messages go back.
		l := s.bus.policies.of(ctx, queue, senderLease)
		if key := l.FirstOf(policy.DeliveryLimit, policy.DelayedRetry); key != "" {
			return nil, fmt.Errorf("%w: %w", errOrderAtRisk, l.Refusal(key, "would act on messages that no receiver was given"))
		}
	}
	reader, err := s.bus.openReader(ctx, queue, s.wake)
	if err != nil {
		return nil, err
	}
	t = &tap{kind: s.kindOf(queue), queue: queue, reader: reader, busyKeys: map[string]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps = append(slices.Clip(s.taps), t)
	return t, nil
}

// stopConsumer cancels a tap's consumer, if any, and takes in all that it was given.
func (s *source) stopConsumer(ctx context.Context, t *tap) error {
	if err := t.reader.Cancel(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pull(t) && len(t.ready) > 0 {
		signal(s.wake)
	}
	t.consumer++
	t.prefetch, t.inFlight = 0, 0
	return nil
}
