package browse

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/naming"
)

// A client may keep a deferred queue's lock, and its messages, for as long as nobody else wants
// them. Whoever does shows that by holding a second lock while it waits, which also makes it next.

const (
	// MaxClaim is the longest that a client keeps a queue. It is within the shortest consumer_timeout that RabbitMQ supports, a minute.
	MaxClaim      = 50 * time.Second
	recallTimeout = 15 * time.Second
)

func nextInLine(queue string) string { return names.Helper(naming.RoleLock, "next", queue) }

func isClaimable(queue string) bool {
	h, _ := naming.ParseHelper(queue)
	return h.Role == naming.RoleDeferred
}

// Claim waits for a queue's lock, and has a client that keeps it let go.
func (q *Queues) Claim(ctx context.Context, queue string) (*transport.Lock, error) {
	locks, name := q.tr.Locks, names.QueueLock(queue)
	if !isClaimable(queue) {
		return locks.Acquire(ctx, name)
	}
	if isWanted, _ := q.tr.Publisher.Probe(ctx, nextInLine(queue)); !isWanted {
		if lock, _ := locks.TryAcquire(ctx, name, true); lock != nil { // An error comes again below.
			return lock, nil
		}
	}
	place, err := locks.Acquire(ctx, nextInLine(queue))
	if err != nil {
		return nil, err
	}
	defer place.Release(ctx)
	if *place != (transport.Lock{}) {
		return locks.Acquire(ctx, name)
	}
	// A user who may take no lock cannot ask, and waits for the holder to let go by itself.
	for start := time.Now(); err == nil && time.Since(start) < MaxClaim && q.IsClaimed(ctx, queue); {
		err = q.tr.Tasks.Sleep(ctx, syncx.Jitter(QuietTime/2))
	}
	return &transport.Lock{}, err
}

// IsWanted reports whether somebody waits in Claim, or that cannot be found out.
func (q *Queues) IsWanted(ctx context.Context, queue string) bool {
	exists, known := q.tr.Publisher.Probe(ctx, nextInLine(queue))
	return exists || !known
}

// IsClaimed reports whether a client may be keeping messages of a queue, which then does not count them as ready.
func (q *Queues) IsClaimed(ctx context.Context, queue string) bool {
	if !isClaimable(queue) {
		return false
	}
	exists, _ := q.tr.Publisher.Probe(ctx, names.QueueLock(queue))
	return exists
}

// Recall has a client that keeps a queue's messages let go, and returns the lock, or nil. It gives up
// on one that does not answer, as that may be frozen.
func (q *Queues) Recall(ctx context.Context, queue string) *transport.Lock {
	if !q.IsClaimed(ctx, queue) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recallTimeout)
	defer cancel()
	lock, _ := q.Claim(ctx, queue)
	return lock
}
