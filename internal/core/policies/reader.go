package policies

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
)

const (
	// MaxAge is how old a client's view of the policies can be when it trusts a message to a queue.
	MaxAge = time.Second
	// RelaxedMaxAge is for giving back a prefetch, which every plain receiver does.
	RelaxedMaxAge = 30 * time.Second
	// noManagementPause is the longest that a client goes without asking again for what the API has never given it.
	noManagementPause = time.Minute
	lookUpTimeout     = 10 * time.Second
)

// Reader reads queues' limits from the management API, since AMQP does not show them, and remembers them for a while.
type Reader struct {
	tr *transport.Transport
	// asking is held during a look-up, so that one serves all who wait.
	asking  syncx.Mutex
	byQueue syncx.Cache[queueLimits]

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
	Limits
	at      time.Time
	edition int
}

// NewReader returns a Reader that has asked nothing yet.
func NewReader(tr *transport.Transport) *Reader {
	return &Reader{tr: tr, byQueue: syncx.NewCache[queueLimits]()}
}

// Family is the same for the queues that the first release made for an entity's sessions, which no policy is expected to tell apart.
func Family(queue string) string {
	if h, _ := naming.ParseHelper(queue); h.Detail != "" && (h.Role == naming.RoleSession || h.Role == naming.RoleState) {
		return names.Helper(h.Role, "any", h.Owner)
	}
	return queue
}

// Of returns the limits of an existing queue, read no longer than maxAge ago. If
// the API has stopped answering, they are the last that it gave.
func (r *Reader) Of(ctx context.Context, queue string, maxAge time.Duration) Limits {
	since := time.Now().Add(-maxAge)
	if r.tr.IsOffline() {
		since = time.Now().Add(time.Nanosecond) // Asking costs nothing, so always ask.
		r.lookUp(ctx, queue, since)
	} else if l, isCurrent := r.cached(queue, since); isCurrent {
		return l
	} else {
		ctx, cancel := context.WithTimeout(ctx, r.longestWait(ctx))
		defer cancel()
		_ = r.tr.Tasks.Finish(ctx, func(ctx context.Context) error {
			r.lookUp(ctx, queue, since)
			return nil
		})
	}
	l, _ := r.cached(queue, since)
	return l
}

// Blame adds the policy to err if it is a full queue that has refused a message.
func (r *Reader) Blame(ctx context.Context, queue string, err error) error {
	if !errors.Is(err, broker.ErrNacked) {
		return err
	}
	l := r.Of(ctx, queue, MaxAge)
	if key := l.FirstOf(policy.MaxLength, policy.MaxBytes); key != "" {
		return errors.Join(err, l.Refusal(key, "leaves no room"))
	}
	return err
}

// longestWait keeps an API that is out of reach from using up the caller's time.
func (r *Reader) longestWait(ctx context.Context) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.hasAnswered && !r.failingSince.IsZero() {
		return 0
	}
	if deadline, ok := ctx.Deadline(); ok {
		return min(lookUpTimeout, time.Until(deadline)/2)
	}
	return lookUpTimeout
}

// cached also reports whether a look-up would tell no more.
func (r *Reader) cached(queue string, since time.Time) (l Limits, isCurrent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, found := r.byQueue.Get(Family(queue))
	isListed := !r.listedAt.Before(since) || r.tr.IsOffline() && !r.listedAt.IsZero()
	if _, isHelper := naming.ParseHelper(queue); isHelper && isListed && len(r.list) == 0 {
		return Limits{policy.Unlimited, true}, true
	}
	if !found {
		return Unknown, time.Now().Before(r.askAfter)
	}
	// The list does not show that a queue was made again with other arguments.
	isCurrent = !entry.at.Before(since) || isListed && !r.tr.IsOffline() && entry.edition == r.edition && time.Since(entry.at) < RelaxedMaxAge
	return entry.Limits, isCurrent || time.Now().Before(r.askAfter)
}

func (r *Reader) lookUp(ctx context.Context, queue string, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if r.asking.Lock(ctx) != nil {
		return
	}
	defer r.asking.Unlock()
	r.readList(ctx, since)
	if _, isCurrent := r.cached(queue, since); !isCurrent {
		r.readQueue(ctx, queue)
	}
}

func (r *Reader) readList(ctx context.Context, since time.Time) {
	start := time.Now()
	// Only the holder of asking writes these fields, so it can read them without the mutex.
	if !r.listedAt.Before(since) || start.Before(r.listAfter) || start.Before(r.askAfter) {
		return
	}
	list, err := r.tr.Inspector.Policies(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		if !reflect.DeepEqual(list, r.list) {
			r.edition++
		}
		r.list, r.listedAt, r.hasAnswered = list, start, true
	case r.listedAt.IsZero(): // Listing takes the policymaker tag. A single queue shows its policy to more users.
		r.listAfter = start.Add(noManagementPause)
	}
}

func (r *Reader) readQueue(ctx context.Context, queue string) {
	start := time.Now()
	conn := r.tr.Conns.Control.Current()
	if conn == nil {
		return
	}
	governed, err := r.tr.Inspector.QueuePolicy(ctx, queue)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.hasAnswered = true
		r.byQueue.Add(Family(queue), queueLimits{Limits{policy.LimitsOf(governed, conn.Version()), true}, start, r.edition})
	case buserr.IsMissing(err), errors.Is(err, context.Canceled):
	case r.hasAnswered:
		r.askAfter = time.Now().Add(MaxAge)
	default:
		if r.failingSince.IsZero() {
			r.failingSince = start
			r.tr.Log.Warn("the broker's policies cannot be read, so check them with `relbus doctor`", "error", err)
		}
		// The API may only be starting, so ask again soon at first.
		r.askAfter = time.Now().Add(min(max(time.Since(r.failingSince), MaxAge), noManagementPause))
	}
}
