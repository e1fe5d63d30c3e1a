package browse

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	// A measurement returns a message at least minTrialReturns times, and at most maxTrialReturns.
	minTrialReturns, maxTrialReturns = 32, 2048
	// A measurement holds for so many times as long as a reading of the policies, since it costs more.
	trialAges = 10
	// cautiousLimit stands in for a limit that can be neither read nor measured.
	cautiousLimit = 2
)

// returnLimits finds how often a quorum queue lets a message be given back. Ours
// set no real limit, but a policy can, and so can whoever else declared the queue.
type returnLimits struct {
	tr       *transport.Transport
	policies *policies.Reader
	creator  *storage.Creator
	// measuring is held during a measurement, so that one serves all who wait.
	measuring syncx.Mutex
	measured  syncx.Cache[measuredLimit]
}

type measuredLimit struct {
	// limit holds for messages with up to goodFor returns.
	limit, goodFor int64
	at             time.Time
}

// of returns the limit for a message that has been returned so often. It is 0 if a return would hide the message.
func (r *returnLimits) of(ctx context.Context, queue string, returns int64, maxAge time.Duration) int64 {
	switch h, _ := naming.ParseHelper(queue); h.Role {
	case naming.RoleSchedule, naming.RoleRetry, naming.RoleAttempts, naming.RolePartition:
		return policy.None // A copy at the back of these would be late, or out of order.
	default:
	}
	switch l := r.policies.Of(ctx, queue, maxAge); {
	case l.HidesReturns:
		return 0
	case l.Known, returns == 0:
		return l.DeliveryLimit
	}
	earlier, found := r.measured.Get(policies.Family(queue))
	if !found {
		earlier.limit = cautiousLimit
	}
	if found && earlier.holdsFor(returns, maxAge) || r.measuring.Lock(ctx) != nil {
		return earlier.limit
	}
	defer r.measuring.Unlock()
	m, found := r.measured.Get(policies.Family(queue))
	if found && m.holdsFor(returns, maxAge) {
		return m.limit
	}
	if m = r.measure(ctx, queue, returns); ctx.Err() != nil {
		return earlier.limit
	}
	r.measured.Add(policies.Family(queue), m)
	return m.limit
}

func (m measuredLimit) holdsFor(returns int64, maxAge time.Duration) bool {
	return returns <= m.goodFor && time.Since(m.at) <= trialAges*maxAge
}

// measure works by AMQP alone.
func (r *returnLimits) measure(ctx context.Context, queue string, returns int64) measuredLimit {
	tries := min(max(minTrialReturns, 4*returns), maxTrialReturns)
	m := measuredLimit{goodFor: policy.None, at: time.Now()}
	var err error
	_, isHelper := naming.ParseHelper(queue)
	_, isDead := naming.ParseDeadLetterQueue(queue)
	switch m.limit, err = r.tryReturns(ctx, queue, tries); {
	case err != nil && (isHelper || isDead):
		m.limit = cautiousLimit
	case err != nil: // An entity's own queue dead-letters at its limit, which loses nothing.
		m.limit = policy.None
	case m.limit == policy.None && tries < maxTrialReturns:
		m.goodFor = tries / 2
	}
	if !isHelper && returns <= policy.DefaultDeliveryLimit && !r.hasOurArguments(ctx, queue, isDead) {
		m.limit, m.goodFor = min(m.limit, policy.DefaultDeliveryLimit), min(m.goodFor, policy.DefaultDeliveryLimit)
	}
	return m
}

// tryReturns gives a message back to a trial queue, whose name is as like the real one as can be, until that drops it.
func (r *returnLimits) tryReturns(ctx context.Context, like string, tries int64) (int64, error) {
	if r.tr.Publisher.IsBlocked() {
		return 0, broker.ErrUnavailable
	}
	found := make(chan int64, 1)
	err := r.creator.WithTrialQueue(ctx, like, func(queue string) error {
		if err := r.tr.Publisher.Deliver(ctx, broker.Message{Key: queue}); err != nil {
			return err
		}
		reader, err := r.tr.Conns.OpenReader(ctx, queue, make(chan struct{}, 1))
		if err != nil {
			return err
		}
		defer reader.Close(ctx)
		for returned := range tries {
			d, ok, err := reader.Get(ctx)
			if !ok {
				found <- max(returned-1, 0)
				return err
			}
			if err := reader.Settle(d.Tag, broker.Requeue); err != nil {
				return err
			}
		}
		found <- policy.None
		return nil
	})
	if err != nil {
		return 0, err
	}
	return <-found, nil
}

// hasOurArguments declares an existing queue again, which fails unless the arguments are the same. AMQP cannot read them.
func (r *returnLimits) hasOurArguments(ctx context.Context, queue string, isDead bool) bool {
	arguments := queueargs.DeadLettering("", naming.DeadLetterExchange(queue))
	if isDead {
		arguments = queueargs.Keeping("")
	}
	conn := r.tr.Conns.Control.Current()
	if exists, _ := r.tr.Objects.QueueExists(ctx, queue); conn == nil || !exists {
		return false
	}
	_, err := conn.DeclareQueue(ctx, routing.Queue{Name: queue, Arguments: arguments})
	return err == nil
}
