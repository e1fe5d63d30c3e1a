package session

import (
	"cmp"
	"context"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/routing"
)

// rosters makes the queues whose consumers are the members of an entity. Each has the name of the lock that the
// first release needs to begin a session, and so shuts that release out for good. Merely looking makes none, if it can help it.
type rosters struct {
	deps *Deps
	// mu is held while a name is made a roster or is held as a lock, since the connection that holds a lock cannot tell it from a roster.
	mu syncx.Mutex
}

// ensure makes the roster of an entity's own queue, once nobody holds its name as a lock.
func (r *rosters) ensure(ctx context.Context, queue string) error {
	tr := r.deps.Transport
	roster := routing.Queue{Name: names.Roster(queue), Arguments: queueargs.Keeping(tr.Endpoint.QueueType)}
	roster.Arguments["x-max-length"] = int64(1) // The first release asks after a lock by sending to it.
	if err := r.mu.Lock(ctx); err != nil {
		return err
	}
	defer r.mu.Unlock()
	r.deps.Store.Forget(roster.Name)
	for {
		if err := r.deps.Store.Ensure(ctx, roster); !broker.Is(err, broker.CodeLocked) {
			return cmp.Or(err, keeper.CheckLimits(r.deps.Policies.Of(ctx, roster.Name, policies.MaxAge)))
		}
		if err := tr.Tasks.Sleep(ctx, syncx.Jitter(syncx.MinPoll)); err != nil {
			return err
		}
	}
}

// unlessMade calls look, and reports true, if the queue has no roster and needs no keeper. Meanwhile no client of any release sorts its messages.
func (r *rosters) unlessMade(ctx context.Context, queue string, look func() error) (hasLooked bool, err error) {
	tr := r.deps.Transport
	if err := r.mu.Lock(ctx); err != nil {
		return false, err
	}
	defer r.mu.Unlock()
	for {
		var lock *transport.Lock
		switch _, err = tr.Objects.Stat(ctx, names.Roster(queue)); {
		case buserr.IsMissing(err):
			lock, err = tr.Locks.TryAcquire(ctx, names.Roster(queue), false)
		case !broker.Is(err, broker.CodeLocked) && !buserr.IsDenied(err):
			return false, err
		}
		if lock != nil {
			defer lock.Release(ctx)
			if needsKeeper, err := r.needsKeeper(ctx, queue); needsKeeper || err != nil {
				return false, err
			}
		}
		if lock != nil || buserr.IsDenied(err) { // Such a user can be no member.
			return true, look()
		}
		if err := cmp.Or(buserr.Ignore(err, broker.CodeLocked), tr.Tasks.Sleep(ctx, syncx.Jitter(syncx.MinPoll))); err != nil {
			return false, err
		}
	}
}

// needsKeeper reports whether a look into a queue could upset its order. That goes by the queue's depth and not by the look's,
// since each look takes back all that earlier ones have returned, and more. The first release's sessions are left to it in any case.
func (r *rosters) needsKeeper(ctx context.Context, queue string) (bool, error) {
	objects := r.deps.Transport.Objects
	if ready, err := objects.Ready(ctx, queue); ready <= keeper.MaxLookedAt || err != nil {
		return false, err
	}
	hasFirstRelease, err := objects.QueueExists(ctx, names.TicketQueue(queue))
	return !hasFirstRelease, err
}
