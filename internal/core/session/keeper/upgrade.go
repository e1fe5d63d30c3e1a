package keeper

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

const (
	// idArgument holds a session's id, which the name of its queue has only as a digest.
	idArgument = "x-relbus-session"
	// upgradePoll is how often a session that the first release still owns is tried again, and its tickets are looked at.
	upgradePoll = 250 * time.Millisecond
)

// upgrade takes over what the first release stored: a queue for each session, one for each state, and a ticket for each of the former.
//
// That release makes a session's queue only under a lock whose name the roster now has, and owns no session without one.
// So it can finish the sessions that it has begun, and a session is sealed here until its queue is gone.
type upgrade struct {
	*entity
	keeper *Keeper
	// isNeeded says that there are tickets, and isListed that ids has every session that the first release has left.
	isNeeded, isListed bool
	ids                []string
}

// FirstReleaseQueues lists the session and state queues that the first release made for the entity whose own queue is given.
func FirstReleaseQueues(ctx context.Context, inspector broker.Inspector, queue string) ([]broker.QueueInfo, error) {
	helpers, err := inspector.Queues(ctx, names.Helper("", "", ""))
	return slices.DeleteFunc(helpers, func(info broker.QueueInfo) bool {
		h, _ := naming.ParseHelper(info.Name)
		return h.Role != naming.RoleSession && h.Role != naming.RoleState || h.Detail == "" || !h.Serves(queue)
	}), err
}

func findUpgrade(ctx context.Context, k *Keeper) (u *upgrade, err error) {
	u = &upgrade{entity: k.entity, keeper: k}
	if u.isNeeded, err = k.tr.Objects.QueueExists(ctx, names.TicketQueue(k.queue)); !u.isNeeded {
		return u, err
	}
	queues, err := FirstReleaseQueues(ctx, k.tr.Inspector, k.queue)
	if u.isListed = err == nil; !u.isListed {
		k.tr.Log.Warn("without the management API, each session is checked for what the first release left of it, which is slow",
			"entity", k.ref.String(), "error", err)
	}
	for _, queue := range queues {
		id, _ := queue.Arguments[idArgument].(string)
		u.ids = append(u.ids, id)
	}
	return u, ctx.Err()
}

func (u *upgrade) seal(t *table) {
	t.sealsAll = u.isNeeded && !u.isListed
	for _, id := range u.ids {
		t.seal(t.session(id))
	}
}

func (u *upgrade) run(ctx context.Context) error {
	var later []string
	for isDue := true; u.isNeeded; {
		if isDue && !u.isListed {
			if err := u.readTickets(ctx); err != nil {
				return err
			}
		}
		next := u.next(later, isDue)
		if isDue {
			later = nil
		}
		stuck, err := syncx.Filter(ctx, next, u.tryToAdopt)
		if err != nil {
			return err
		}
		u.keeper.update(func(t *table) {
			t.toUnseal = slices.DeleteFunc(t.toUnseal, func(id string) bool { return slices.Contains(next, id) })
		})
		if later = append(later, stuck...); len(next)+len(later) == 0 && u.isListed {
			return u.tr.Objects.DeleteQueue(ctx, names.TicketQueue(u.queue))
		}
		waiting, cancel := context.WithTimeout(ctx, upgradePoll)
		isDue = u.keeper.await(waiting, func(t *table) bool { return len(t.toUnseal) > 0 || len(later) == 0 && u.isListed }) != nil
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// next returns a few sessions to adopt. They stay in toUnseal meanwhile.
func (u *upgrade) next(later []string, areDue bool) (ids []string) {
	u.keeper.update(func(t *table) {
		if areDue {
			t.toUnseal = append(t.toUnseal, later...)
		}
		ids = slices.Clone(t.toUnseal[:min(syncx.Parallelism, len(t.toUnseal))])
	})
	slices.Sort(ids)
	return slices.Compact(ids)
}

// readTickets seals the sessions that have a queue, and removes the tickets of the others.
func (u *upgrade) readTickets(ctx context.Context) error {
	if ready, err := u.tr.Objects.Ready(ctx, names.TicketQueue(u.queue)); ready == 0 {
		return err
	}
	return u.drain(ctx, names.TicketQueue(u.queue), func(tickets []broker.Delivery) (kept []broker.Delivery, err error) {
		for _, ticket := range tickets {
			id := string(ticket.Body)
			if exists, err := u.tr.Objects.QueueExists(ctx, u.queueOf(naming.RoleSession, id)); exists || err != nil {
				kept = append(kept, ticket)
				u.keeper.update(func(t *table) { t.seal(t.session(id)) })
			}
		}
		return kept, nil
	})
}

func (u *upgrade) queueOf(role naming.Role, id string) string {
	return names.Helper(role, naming.Digest(id), u.queue)
}

// tryToAdopt unseals a session, unless it is stuck: owned by the first release, or refused by the broker for now.
func (u *upgrade) tryToAdopt(ctx context.Context, id string) (isStuck bool, err error) {
	var isSealed bool
	if u.keeper.update(func(t *table) { isSealed = t.sessions[id] != nil && t.sessions[id].isSealed }); !isSealed {
		return false, nil
	}
	isAdopted, err := u.adopt(ctx, id)
	if isFatal(ctx, err) {
		return true, err
	}
	u.keeper.update(func(t *table) {
		s := t.session(id)
		s.isSealed, s.isTaken = !isAdopted, !isAdopted && err == nil
		for err != nil && len(s.claimants) > 0 {
			t.fail(s.claimants[0], u.tr.Explain(u.ref, err))
		}
		t.review(s)
	})
	if err != nil {
		u.tr.Log.Warn("cannot take over a session of the first release", "entity", u.ref.String(), "session", id, "error", err)
	}
	return !isAdopted, nil
}

func (u *upgrade) adopt(ctx context.Context, id string) (isAdopted bool, err error) {
	queue := u.queueOf(naming.RoleSession, id)
	if exists, err := u.tr.Objects.QueueExists(ctx, queue); err != nil {
		return false, err
	} else if !exists {
		err := u.adoptState(ctx, id, u.lock)
		return err == nil, err
	}
	lock, err := u.tr.Locks.TryAcquire(ctx, u.queueOf(naming.RoleLock, id), true)
	if lock == nil {
		return false, err
	}
	defer lock.Release(ctx)
	if err := u.adoptState(ctx, id, lock); err != nil {
		return false, err
	}
	last := int64(0)
	err = u.empty(ctx, queue, lock, func(batch []broker.Delivery) error {
		drafts := make([]*wire.Draft, len(batch))
		for i, d := range batch {
			// The queue's order holds, but for messages that an owner has given back. All come before any that a keeper has numbered.
			position := wire.Position(d.Message)
			if wire.Returns(d.Message) == 0 {
				position = max(position, last+1)
			}
			last = max(last, position)
			drafts[i] = wire.Redraft(u.withRecord(ctx, d))
			drafts[i].SetPosition(position + math.MinInt64)
		}
		items, err := u.keeper.parked.Put(ctx, drafts...)
		u.keeper.update(func(t *table) {
			for i, item := range items {
				e := newEntry(&drafts[i].Message, drafts[i].Sequence)
				e.item, e.position = item, wire.Position(&drafts[i].Message)
				t.insert(t.session(id), e)
			}
		})
		return err
	})
	return err == nil, err
}

func (u *upgrade) adoptState(ctx context.Context, id string, lock *transport.Lock) error {
	return u.empty(ctx, u.queueOf(naming.RoleState, id), lock, func(versions []broker.Delivery) error {
		latest := versions[len(versions)-1]
		return u.keeper.states.set(ctx, id, slices.Grow(latest.Body, 1), latest.Sequence)
	})
}

// withRecord returns a message with the attempts and changed properties that the first release kept beside it.
func (u *upgrade) withRecord(ctx context.Context, d broker.Delivery) *broker.Message {
	queue := names.Helper(naming.RoleAttempts, strconv.FormatInt(wire.Sequence(d.Message), 36), u.queue)
	if !d.Redelivered {
		return d.Message
	}
	recorded := *d.Message
	// A record is best effort, and expires by itself.
	_ = u.drain(ctx, queue, func(records []broker.Delivery) ([]broker.Delivery, error) {
		if wire.EarlierDeaths(records[0].Message) == wire.EarlierDeaths(d.Message) {
			recorded.Headers, recorded.Sequence = records[0].Headers, records[0].Sequence
		}
		return records, nil
	})
	return &recorded
}

// empty has store make each batch of a queue safe, and then deletes the queue, if it exists.
func (u *upgrade) empty(ctx context.Context, queue string, lock *transport.Lock, store func([]broker.Delivery) error) error {
	if backlog, err := u.awaitRelease(ctx, queue, lock); !backlog.Exists || err != nil {
		return err
	}
	if err := u.drain(ctx, queue, func(batch []broker.Delivery) ([]broker.Delivery, error) { return nil, store(batch) }); err != nil {
		return err
	}
	return lock.DeleteQueue(ctx, queue)
}

// drain goes through a queue. It acks the messages of each batch that use does not return.
func (u *upgrade) drain(ctx context.Context, queue string, use func([]broker.Delivery) (kept []broker.Delivery, err error)) error {
	cursor, err := u.Queues.OpenCursor(ctx, queue)
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for {
		batch, err := cursor.Take(ctx, browse.BatchSize)
		kept := batch
		if len(batch) > 0 && err == nil {
			kept, err = use(batch)
		}
		if err != nil || len(batch) == 0 {
			cursor.KeepAll(ctx, batch)
			return err
		}
		for _, d := range batch {
			if slices.ContainsFunc(kept, func(k broker.Delivery) bool { return k.Tag == d.Tag }) {
				cursor.Keep(ctx, d)
			} else if err := cursor.Reader.Settle(d.Tag, broker.Ack); err != nil {
				return err
			}
		}
	}
}
