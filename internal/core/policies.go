package core

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/naming"
)

const (
	// policyLease is how old a client's view of the policies can be when it trusts a message to a queue.
	policyLease = time.Second
	// slowPolicyLease is for giving back a prefetch, which every plain receiver does.
	slowPolicyLease = 30 * time.Second
	// noManagementLease is the longest that a client goes without asking again for what the API has never given it.
	noManagementLease = time.Minute
	policyTimeout     = 10 * time.Second
)

// limits are a queue's, as far as the management API has shown them. Unless they are known, they are policy.Unlimited.
type limits struct {
	policy.Limits
	known bool
}

var unknownLimits = limits{Limits: policy.Unlimited}

// policies reads what the broker's policies do to relbus's queues. AMQP does not
// show that, so it takes the management API. It never fails: without the API the limits are unknown.
type policies struct {
	bus *Bus
	// asking is held during a look-up, so that one serves all who wait.
	asking  turn
	byQueue hints[queueLimits]

	mu sync.Mutex
	// list has the virtual host's policies as of listedAt, and edition rises when that changes.
	// While it stands, so do the answers for single queues.
	list     []broker.Policy
	listedAt time.Time
	edition  int
	// The API is not asked for the list before listAfter, nor for anything before askAfter.
	listAfter, askAfter time.Time
	hasAnswered         bool
	// failingSince is when the API first failed, if it has never answered.
	failingSince time.Time
}

type queueLimits struct {
	limits
	at      time.Time
	edition int
}

func newPolicies(b *Bus) *policies {
	return &policies{bus: b, asking: newTurn(), byQueue: newHints[queueLimits]()}
}

// family is the same for the queues of an entity's sessions, which no policy is expected to tell apart.
func family(queue string) string {
	if h, _ := naming.ParseHelper(queue); h.Role == naming.RoleSession || h.Role == naming.RoleState {
		return helper(h.Role, "", h.Owner)
	}
	return queue
}

// of returns the limits of an existing queue, read no longer than lease ago. If
// the API has stopped answering, they are the last that it gave.
func (p *policies) of(ctx context.Context, queue string, lease time.Duration) limits {
	since := time.Now().Add(-lease)
	if p.bus.offline() {
		since = time.Now().Add(time.Nanosecond) // Asking costs nothing.
		p.lookUp(ctx, queue, since)
	} else if l, isCurrent := p.cached(queue, since); isCurrent {
		return l
	} else {
		ctx, cancel := p.patience(ctx)
		defer cancel()
		_ = p.bus.finish(ctx, func(ctx context.Context) error {
			p.lookUp(ctx, queue, since)
			return nil
		})
	}
	l, _ := p.cached(queue, since)
	return l
}

// patience keeps an API that is out of reach from using up the caller's time.
func (p *policies) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wait := policyTimeout
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	if !p.hasAnswered && !p.failingSince.IsZero() {
		wait = 0
	}
	return context.WithTimeout(ctx, wait)
}

// cached also reports whether a look-up would tell no more.
func (p *policies) cached(queue string, since time.Time) (l limits, isCurrent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry, found := p.byQueue.Get(family(queue))
	isListed := !p.listedAt.Before(since) || p.bus.offline() && !p.listedAt.IsZero()
	if _, isHelper := naming.ParseHelper(queue); isHelper && isListed && len(p.list) == 0 {
		return limits{policy.Unlimited, true}, true
	}
	if !found {
		return unknownLimits, time.Now().Before(p.askAfter)
	}
	// The list does not show that a queue was made again with other arguments.
	isCurrent = !entry.at.Before(since) || isListed && !p.bus.offline() && entry.edition == p.edition && time.Since(entry.at) < slowPolicyLease
	return entry.limits, isCurrent || time.Now().Before(p.askAfter)
}

func (p *policies) lookUp(ctx context.Context, queue string, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, policyTimeout)
	defer cancel()
	if p.asking.take(ctx) != nil {
		return
	}
	defer p.asking.release()
	p.readList(ctx, since)
	if _, isCurrent := p.cached(queue, since); !isCurrent {
		p.readQueue(ctx, queue)
	}
}

func (p *policies) readList(ctx context.Context, since time.Time) {
	start := time.Now()
	// Only the holder of asking writes these fields, so it can read them without the mutex.
	if !p.listedAt.Before(since) || start.Before(p.listAfter) || start.Before(p.askAfter) {
		return
	}
	list, err := p.bus.inspector.Policies(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		if !reflect.DeepEqual(list, p.list) {
			p.edition++
		}
		p.list, p.listedAt, p.hasAnswered = list, start, true
	case p.listedAt.IsZero(): // Listing takes the policymaker tag. A single queue shows its policy to more users.
		p.listAfter = start.Add(noManagementLease)
	}
}

func (p *policies) readQueue(ctx context.Context, queue string) {
	b, start := p.bus, time.Now()
	conn := b.control.current()
	if conn == nil {
		return
	}
	governed, err := b.inspector.QueuePolicy(ctx, queue)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		p.hasAnswered = true
		p.byQueue.Add(family(queue), queueLimits{limits{policy.LimitsOf(governed, conn.Version()), true}, start, p.edition})
	case isMissing(err), errors.Is(err, context.Canceled):
	case p.hasAnswered:
		p.askAfter = time.Now().Add(policyLease)
	default:
		if p.failingSince.IsZero() {
			p.failingSince = start
			b.log.Warn("the broker's policies cannot be read, so check them with `relbus doctor`", "error", err)
		}
		// It may only be starting, so ask again soon at first.
		p.askAfter = time.Now().Add(min(max(time.Since(p.failingSince), policyLease), noManagementLease))
	}
}

// blame names the policy if it is a full queue that has refused a message.
func (p *policies) blame(ctx context.Context, queue string, err error) error {
	if !errors.Is(err, broker.ErrNacked) {
		return err
	}
	l := p.of(ctx, queue, policyLease)
	if key := l.FirstOf(policy.MaxLength, policy.MaxBytes); key != "" {
		return errors.Join(err, l.Refusal(key, "leaves no room"))
	}
	return err
}
