package delay

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
)

// Message is a message with the time at which it is due.
type Message struct {
	Draft *wire.Draft
	Due   time.Time
	// leaves is when its levels will let it go, which is a little later.
	leaves time.Time
}

// Chain is the delay queues that lead to one exchange or queue.
type Chain struct {
	layout   Layout
	tr       *transport.Transport
	policies *policies.Reader
	store    *storage.Store
	queues   *browse.Queues
	builder  *builder
}

// Declare makes the levels up to top, which Publish would otherwise do at first use.
func (c *Chain) Declare(ctx context.Context, top int) error {
	_, err := c.builder.verify(ctx, top)
	return err
}

// CameEarly says that a message has left the chain before it was due. A level may have
// lost its binding, so the chain is declared again, though not often: a policy may be the cause.
func (c *Chain) CameEarly() { c.builder.distrustUnlessFresh() }

// Publish returns once the broker has confirmed the messages, each in the chain until it is due.
func (c *Chain) Publish(ctx context.Context, messages ...Message) error {
	var longest time.Duration
	for _, m := range messages {
		if longest = max(longest, time.Until(m.Due)); longest > Max {
			return buserr.ArgumentOutOfRange.Mark(fmt.Errorf("%v is over the limit of 397 days ahead: choose an earlier time", m.Due.Format(time.RFC3339)))
		}
	}
	for isRepeat := false; ; isRepeat = true {
		target, err := c.builder.verify(ctx, topLevelFor(longest))
		if err == nil {
			err = c.publishOnce(ctx, target, messages, longest)
		}
		if err == nil && c.layout.leadsToExchange() {
			c.preview(ctx, messages)
		}
		if !buserr.IsMissing(err) || isRepeat {
			return err
		}
		c.builder.distrust()
	}
}

// Waiting counts the messages in the chain. It looks from the top down, so that it cannot miss one that moves meanwhile.
func (c *Chain) Waiting(ctx context.Context) (total int, err error) {
	top := BottomLevel - 1
	for ; top < TopLevel; top++ {
		// Go by the exchanges, since a policy may have expired the queue of any level.
		if exists, err := c.tr.Objects.ExchangeExists(ctx, c.layout.Name(top+1)); err != nil {
			return 0, err
		} else if !exists {
			break
		}
	}
	for _, queue := range c.layout.namesFrom(top) {
		stats, answered, err := c.tr.Objects.TimedStat(ctx, queue, true)
		if !answered && !buserr.IsMissing(err) {
			return 0, cmp.Or(err, fmt.Errorf("%w: queue %q does not answer", broker.ErrUnavailable, queue))
		}
		total += stats.Ready
	}
	return total, nil
}

// Delete removes the chain from the top, with the messages in it.
func (c *Chain) Delete(ctx context.Context) error {
	objects, l := c.tr.Objects, c.layout
	if exists, err := objects.ExchangeExists(ctx, l.exitName()); !exists {
		return err
	}
	for _, exchange := range append([]string{l.witness().Source}, l.namesFrom(TopLevel)...) {
		if err := objects.DeleteExchange(ctx, exchange); err != nil {
			return err
		}
	}
	if err := syncx.Parallel(ctx, append(l.queuesFrom(TopLevel), l.previewsUpTo(TopLevel)...), objects.DeleteQueue); err != nil {
		return err
	}
	return objects.DeleteExchange(ctx, l.exitName())
}

func (c *Chain) publishOnce(ctx context.Context, target string, messages []Message, longest time.Duration) error {
	top := topLevelFor(longest)
	tightest, err := c.obeyPolicies(ctx, target, top, longest)
	if err != nil {
		return err
	}
	publish := func() error {
		entrance := c.layout.Name(top)
		unrouted, err := c.tr.Publisher.Publish(ctx, entrance, withLevels(messages), true)
		if err == nil && len(unrouted) > 0 {
			return buserr.NotFound(names.Subject(entrance), "it is deleted as soon as it is declared")
		}
		return c.policies.Blame(ctx, entrance, err)
	}
	if !tightest.IsBounded() {
		return publish()
	}
	// All that is in the chain may come to lie in one of its queues, or in the target.
	return c.store.Serially(ctx, c.layout.exitName(), func() error {
		waiting, err := c.Waiting(ctx)
		if err == nil && target != "" {
			var ready int
			ready, err = c.tr.Objects.Ready(ctx, target)
			waiting += ready
		}
		if err == nil {
			err = tightest.CheckRoom(waiting, withLevels(messages), "leaves no room for the message when it is due")
		}
		if err != nil {
			return err
		}
		return publish()
	})
}

// withLevels gives each message the headers that route it through the levels of what is left of its delay, and notes when it leaves them.
func withLevels(messages []Message) []broker.Message {
	marked := make([]broker.Message, len(messages))
	for i := range messages {
		m, now := &messages[i], time.Now()
		d, levels := wire.Reopen(&m.Draft.Message), levelsFor(m.Due.Sub(now))
		d.Delay(levels)
		marked[i], m.leaves = d.ForExchange(), now
		for _, level := range levels {
			m.leaves = m.leaves.Add(delayOf(level))
		}
	}
	return marked
}

// obeyPolicies refuses a delay that a policy would cut short, and keeps the
// queues on its way from expiring. It returns the tightest of their length limits.
func (c *Chain) obeyPolicies(ctx context.Context, target string, top int, delay time.Duration) (tightest policies.Limits, err error) {
	tightest = policies.Unknown
	queues := c.layout.queuesFrom(top)
	if target != "" {
		queues = append(queues, target)
	}
	all := make([]policies.Limits, len(queues))
	for i, queue := range queues {
		l := c.policies.Of(ctx, queue, policies.MaxAge)
		switch level := top - i; {
		case !l.Outlasts(delay):
			return tightest, l.Refusal(policy.Expires, fmt.Sprintf("would delete it within a delay of %v", delay.Round(time.Millisecond)))
		case level >= BottomLevel && l.MessageTTL < delayOf(level):
			return tightest, l.Refusal(policy.MessageTTL, fmt.Sprintf("would end a delay of %v early", delay.Round(time.Millisecond)))
		case l.IsBounded() && !l.DropsHead && !storage.IsQuorum(c.layout.queue(top)):
			return tightest, l.Refusal(l.FirstOf(policy.MaxLength, policy.MaxBytes),
				"would lose a delayed message that finds it full, since classic queues move messages without confirms")
		case l.MaxLength < tightest.MaxLength, l.MaxBytes < tightest.MaxBytes:
			tightest = l
		}
		all[i] = l
	}
	for i, queue := range queues {
		if queue == target && !all[i].Known {
			continue // Taking from an entity's own queue disturbs its receivers, so do that only for a known expiry.
		}
		if err := c.queues.KeepAlive(ctx, queue, all[i], delay); err != nil {
			return tightest, err
		}
	}
	return tightest, nil
}
