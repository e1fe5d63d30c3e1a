package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

const (
	// acceptTimeout is how long the service bus waits for a free session.
	acceptTimeout = time.Minute
	// handoverTimeout is how long a queue is given to notice that its last owner has died.
	handoverTimeout = 2 * time.Second
	maxSessionID    = 255
)

func (d *dispatcher) sessionLock(id string) string {
	return helper(naming.RoleLock, naming.Digest(id), d.queue)
}

func (b *Bus) prepareSessions(ctx context.Context, ref mapping.Ref, mayDelete bool) (*dispatcher, error) {
	if err := b.Check(ctx); err != nil {
		return nil, err
	}
	if err := ref.Check(); err != nil {
		return nil, err
	}
	if err := b.prepareToReceive(ctx, ref, mayDelete); err != nil {
		return nil, err
	}
	if _, err := b.stat(ctx, ref.Queue()); err != nil {
		return nil, err
	}
	e := b.catalog.stored(ref)
	if e == nil || !e.Settings.RequiresSession {
		return nil, errors.New("it has no sessions: use a Receiver, or create it with RequiresSession")
	}
	return b.dispatcherFor(ref), errors.Join(e.unreadable, e.checkStatus(mapping.ReceiveDisabled))
}

// AcceptSession locks one session, whether or not it has messages.
func (b *Bus) AcceptSession(ctx context.Context, ref mapping.Ref, id string, deletes bool) (*Session, error) {
	if len(id) > maxSessionID {
		return nil, fmt.Errorf("the session id has %d bytes, over the limit of %d: shorten it", len(id), maxSessionID)
	}
	d, err := b.prepareSessions(ctx, ref, true)
	if err == nil {
		err = d.prepareTickets(ctx)
	}
	if err != nil {
		return nil, b.explain(ref, err)
	}
	session, err := d.accept(ctx, id)
	if err != nil {
		return nil, b.explain(ref, err)
	}
	return session.start(deletes)
}

func (d *dispatcher) accept(ctx context.Context, id string) (*Session, error) {
	b := d.bus
	// Others hold a session's lock for a moment to see whether it has messages.
	patience, cancel := context.WithTimeout(ctx, maxPoll*2)
	defer cancel()
	var l *lock
	for again := false; l == nil; again = true {
		var err error
		if l, err = b.tryLock(ctx, d.sessionLock(id), again); err != nil {
			return nil, err
		}
		if l == nil && b.pause(patience, jitter(minPoll)) != nil {
			if err := b.Check(ctx); err != nil {
				return nil, err
			}
			return nil, fmt.Errorf("session %q is locked by another receiver: wait for it to close, or for its lock to expire", id)
		}
	}
	err := d.ensureSession(ctx, id)
	var session *Session
	if err == nil {
		session, err = d.open(ctx, id, l, false)
	}
	if err != nil {
		l.release(ctx)
	}
	return session, err
}

func (d *dispatcher) ensureSession(ctx context.Context, id string) error {
	b := d.bus
	if exists, err := b.queueExists(ctx, d.sessionQueue(id)); exists || err != nil {
		return err
	}
	return b.retry(ctx, func() error {
		return b.underLock(ctx, queueLock(d.queue), func(ctx context.Context) error { return d.createSessions(ctx, []string{id}) })
	})
}

// AcceptNextSession locks a session that has messages. It waits for one until
// ctx's deadline or for a minute, and then fails with CodeTimeout.
func (b *Bus) AcceptNextSession(ctx context.Context, ref mapping.Ref, deletes bool) (*Session, error) {
	d, err := b.prepareSessions(ctx, ref, true)
	if err == nil {
		err = d.prepareTickets(ctx)
	}
	if err != nil {
		return nil, b.explain(ref, err)
	}
	waiting, cancel := context.WithTimeout(ctx, acceptTimeout)
	defer cancel()
	defer d.use()()

	var session *Session
	for delay := minPoll; err == nil; delay = min(2*delay, maxPoll/2) {
		err = b.retry(waiting, func() (err error) {
			if _, err = b.prepareSessions(waiting, ref, true); err == nil {
				session, err = d.nextSession(waiting)
			}
			return err
		})
		if session != nil {
			return session.start(deletes)
		}
		if err == nil {
			err = b.pause(waiting, jitter(delay))
		}
	}
	switch {
	case isTransient(err) || waiting.Err() == nil || errors.Is(ctx.Err(), context.Canceled):
		return nil, b.explain(ref, err)
	case ctx.Err() != nil:
		return nil, Errorf(CodeTimeout, "%v had no free session with messages: %w", ref, ctx.Err())
	default:
		return nil, Errorf(CodeTimeout, "%v had no free session with messages for %v: try again", ref, acceptTimeout)
	}
}

// open takes over a session's queue, under its lock. With onlyIfBusy it returns nil if that is empty.
func (d *dispatcher) open(ctx context.Context, id string, l *lock, onlyIfBusy bool) (*Session, error) {
	b, queue := d.bus, d.sessionQueue(id)
	if err := d.awaitHandover(ctx, queue); err != nil {
		return nil, err
	}
	c, err := b.openCursor(ctx, queue)
	if err != nil {
		return nil, err
	}
	// A quorum queue takes back a dead owner's messages in no fixed order, so take them all and sort them.
	// Under a delivery limit, copies of some may lie anywhere in the queue.
	isLimited := d.isQuorum() && b.returnLimits.of(ctx, queue, 1, policyLease) != policy.None
	var first []broker.Delivery
	if isLimited {
		first, err = c.takeAll(ctx)
	} else if first, err = c.take(ctx, 1); err == nil {
		err = c.takeReturns(ctx, func(batch []broker.Delivery) { first = append(first, batch...) })
	}
	if err != nil || onlyIfBusy && len(first) == 0 {
		c.keepAll(ctx, first)
		c.close(ctx)
		return nil, err
	}
	returned := first
	if !isLimited && len(first) > 0 && wire.Returns(first[len(first)-1].Message) == 0 {
		returned = first[:slices.IndexFunc(first, func(d broker.Delivery) bool { return wire.Returns(d.Message) == 0 })]
	}
	slices.SortStableFunc(returned, func(a, b broker.Delivery) int {
		return cmp.Compare(wire.Position(a.Message), wire.Position(b.Message))
	})
	return &Session{dispatcher: d, id: id, queue: queue, lock: l, cursor: c, first: first, isLimited: isLimited}, nil
}

// awaitHandover waits until no earlier owner consumes from the queue: the
// broker may free a dead one's lock before it has taken back its messages.
func (d *dispatcher) awaitHandover(ctx context.Context, queue string) error {
	for start := time.Now(); ; {
		stats, err := d.bus.stat(ctx, queue)
		if err != nil || stats.Consumers == 0 {
			return err
		}
		if time.Since(start) > handoverTimeout {
			return Errorf(CodeLockLost, "the session's last owner still has its messages: try again")
		}
		if err := d.bus.pause(ctx, minPoll); err != nil {
			return err
		}
	}
}
