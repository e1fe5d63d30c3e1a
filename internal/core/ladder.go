package core

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// ladder delays messages on their way to one exchange or queue.
type ladder struct {
	rungs
	bus     *Bus
	builder *ladderBuilder
}

type delayed struct {
	draft *wire.Draft
	due   time.Time
}

func (b *Bus) ladderTo(role naming.Role, owner string) *ladder {
	return b.ladders.get(helper(role, exitDetail, owner), func() *ladder {
		r := rungs{role: role, owner: owner, queueType: b.queueType()}
		return &ladder{rungs: r, bus: b, builder: &ladderBuilder{rungs: r, bus: b, turn: newTurn()}}
	})
}

// climb returns once the broker has confirmed the messages, each on the ladder until it is due.
func (l *ladder) climb(ctx context.Context, messages []delayed) error {
	var longest time.Duration
	for _, m := range messages {
		if longest = max(longest, time.Until(m.due)); longest > MaxDelay {
			return fmt.Errorf("%v is over the limit of 397 days ahead: choose an earlier time", m.due.Format(time.RFC3339))
		}
	}
	for isRepeat := false; ; isRepeat = true {
		err := l.climbOnce(ctx, messages, longest)
		if !isMissing(err) || isRepeat {
			return err
		}
		l.builder.distrust()
	}
}

func (l *ladder) climbOnce(ctx context.Context, messages []delayed, longest time.Duration) error {
	b, top := l.bus, topRungFor(longest)
	target, err := l.builder.verify(ctx, top)
	if err != nil {
		return err
	}
	bounded, err := l.obeyPolicies(ctx, target, top, longest)
	if err != nil {
		return err
	}
	publish := func() error {
		unrouted, err := b.publish(ctx, l.name(top), markRungs(messages), true)
		if err == nil && len(unrouted) > 0 {
			return notFound(fmt.Sprintf("queue %q", l.name(top)), "it is deleted as soon as it is declared")
		}
		return b.policies.blame(ctx, l.name(top), err)
	}
	if !bounded.IsBounded() {
		return publish()
	}
	// All that is on the ladder may come to lie on one rung, or in the target.
	return b.storage.inTurn(ctx, l.name(0), func() error {
		waiting, err := l.waiting(ctx)
		if err == nil && target != "" {
			var ready int
			ready, err = b.ready(ctx, target)
			waiting += ready
		}
		if err == nil {
			err = checkRoom(bounded, waiting, markRungs(messages), "leaves no room for the message when it is due")
		}
		if err != nil {
			return err
		}
		return publish()
	})
}

func markRungs(messages []delayed) []broker.Message {
	marked := make([]broker.Message, len(messages))
	for i, m := range messages {
		d := wire.Reopen(&m.draft.Message)
		d.Delay(rungsFor(time.Until(m.due)))
		marked[i] = d.ForExchange()
	}
	return marked
}

// obeyPolicies refuses a delay that a policy would cut short, and keeps the
// queues on its way from expiring. It returns the tightest of their length limits.
func (l *ladder) obeyPolicies(ctx context.Context, target string, top int, delay time.Duration) (bounded limits, err error) {
	b := l.bus
	bounded = unknownLimits
	queues := l.queueNames(top)
	if target != "" {
		queues = append(queues, target)
	}
	all := make([]limits, len(queues))
	for i, queue := range queues {
		q := b.policies.of(ctx, queue, policyLease)
		switch rung := top - i; {
		case !q.outlasts(delay):
			return bounded, q.Refusal(policy.Expires, fmt.Sprintf("would delete it within a delay of %v", delay.Round(time.Millisecond)))
		case rung >= bottomRung && q.MessageTTL < rungDelay(rung):
			return bounded, q.Refusal(policy.MessageTTL, fmt.Sprintf("would end a delay of %v early", delay.Round(time.Millisecond)))
		case q.IsBounded() && !q.DropsHead && !isQuorum(l.queue(top)):
			return bounded, q.Refusal(q.FirstOf(policy.MaxLength, policy.MaxBytes), "would lose a delayed message that finds it full, since classic queues move messages without confirms")
		case q.MaxLength < bounded.MaxLength, q.MaxBytes < bounded.MaxBytes:
			bounded = q
		}
		all[i] = q
	}
	for i, queue := range queues {
		if queue == target && !all[i].known {
			continue // Taking from an entity's own queue disturbs its receivers, so it takes a reason.
		}
		if err := b.renewals.keepFor(ctx, queue, all[i], delay); err != nil {
			return bounded, err
		}
	}
	return bounded, nil
}

// waiting counts the messages on the ladder. It looks from the top down, so that it cannot miss one that moves meanwhile.
func (l *ladder) waiting(ctx context.Context) (total int, err error) {
	height := bottomRung - 1
	for ; height < topRung; height++ {
		// Go by the exchanges, since a policy may have expired the queue of any rung.
		if exists, err := l.bus.exchangeExists(ctx, l.name(height+1)); err != nil {
			return 0, err
		} else if !exists {
			break
		}
	}
	for _, queue := range l.names(height) {
		stats, answered, err := l.bus.timedStat(ctx, queue, true)
		if !answered && !isMissing(err) {
			return 0, cmp.Or(err, fmt.Errorf("%w: queue %q does not answer", broker.ErrUnavailable, queue))
		}
		total += stats.Ready
	}
	return total, nil
}

// demolish deletes the ladder from the top, with the messages on it.
func (l *ladder) demolish(ctx context.Context) error {
	b := l.bus
	if exists, err := b.exchangeExists(ctx, l.name(0)); !exists {
		return err
	}
	for _, exchange := range append([]string{l.witness().Source}, l.names(topRung)...) {
		if err := b.deleteExchange(ctx, exchange); err != nil {
			return err
		}
	}
	if err := inParallel(ctx, l.queueNames(topRung), b.deleteQueue); err != nil {
		return err
	}
	return b.deleteExchange(ctx, l.name(0))
}
