package receive

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
)

// Session is what receiving needs of the session that a receiver belongs to.
type Session interface {
	// Its deliveries have been admitted, and one that is Redelivered may have crashed an earlier owner. It takes no verdict but Ack.
	source
	ID() string
	// LockedUntil is when the session's lock expires, and with it those of its messages. It must not call back.
	LockedUntil() time.Time
	// Renew extends that lock.
	Renew(ctx context.Context) (time.Time, error)
	// Confirm makes sure that the lock has not been given to another. As a rule that takes no I/O.
	Confirm(ctx context.Context) error
	// Want asks for n more messages, and does not wait for them.
	Want(n int) error
	// HasMore reports whether the session has a message that has not been delivered here.
	HasMore(ctx context.Context) (bool, error)
	// Store replaces a message by a changed one, in its place.
	Store(ctx context.Context, changed *broker.Message) error
	// Browse shows a look the session's messages, delivered or not, in order.
	Browse(ctx context.Context, look Look) error
	// Release frees the session for its next owner, with those of its messages that have changed here.
	Release(ctx context.Context, changed []*broker.Message)
}

// Sessions is what a peek at a whole entity needs of its sessions.
type Sessions interface {
	// Browse shows a look the messages of all sessions, in the order of their arrival.
	// If the entity has never had a keeper, they are all in its own queue. Unless that is deep, it calls lookIntoQueue instead.
	Browse(ctx context.Context, ref mapping.Ref, look Look, lookIntoQueue func() error) error
}

// Look is a peek under way.
type Look struct {
	// Missing says how many more messages it wants.
	Missing  func() int
	Consider func(*broker.Message) error
	// StepTimeout limits each wait, unless it is 0.
	StepTimeout time.Duration
}

// SessionReceiver is a session's Receiver, with the calls by which the [Session] runs it.
// Its parts are one allocation, since many a session has a single message.
type SessionReceiver struct {
	Receiver Receiver
	consumer entityConsumer
	channel  queueChannel
}

// Check fails if the receiver is closed or has ended.
func (s *SessionReceiver) Check(ctx context.Context) error { return s.Receiver.check(ctx) }

// Stop ends the receiver's calls. It gives nothing back: End does.
func (s *SessionReceiver) Stop() { s.Receiver.closed.Set() }

// End makes later calls fail with cause, and releases the session. With failed, the locked
// messages count a failed delivery. If ctx ends first, that goes on. Call it once.
func (s *SessionReceiver) End(ctx context.Context, cause error, failed bool) {
	c := &s.consumer
	c.inventory.end(cause, failed)
	changed := s.takeChanges()
	c.service.leave(c)
	// Deferred messages must be back before the next owner comes. That alone takes I/O, and is rare.
	if c.prefetcher.mu.TryLock() {
		isIdle := len(c.inventory.allChannels()) == 0
		if c.prefetcher.mu.Unlock(); isIdle {
			c.service.forgetIfUnused(c)
			c.origin.session.Release(ctx, changed)
			return
		}
	}
	_ = c.origin.Transport.Tasks.Finish(ctx, func(ctx context.Context) error {
		c.releasePrefetched(ctx, true)
		c.origin.session.Release(ctx, changed)
		return nil
	})
}

// takeChanges takes the session's channel out of use.
func (s *SessionReceiver) takeChanges() (changed []*broker.Message) {
	o, inv := &s.consumer.origin, &s.consumer.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if s.channel.isClosed {
		return nil
	}
	for _, m := range inv.detachLocked(&s.channel) {
		if isDelayed := m.isDelayed(time.Now()); m.hasChanged() || m.hasRecord || isDelayed {
			d := o.draft(m)
			d.SetAttempts(m.attempts)
			if isDelayed {
				d.Postpone(m.notBefore)
			}
			changed = append(changed, &d.Message)
		}
	}
	return changed
}
