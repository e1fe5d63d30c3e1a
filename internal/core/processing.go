package core

import (
	"context"
	"errors"
	"time"

	"github.com/relbus/relbus/mapping"
)

// CheckLock fails unless a lock still holds. It does no I/O.
func (r *Receiver) CheckLock(ctx context.Context, token Token) error {
	s, number, err := r.find(ctx, token)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.locked(number, time.Now()); h == nil || !s.pull(h.tap) {
		return errLockLost
	}
	return nil
}

// WillNotHeal reports whether waiting is no cure for an error from receiving
// or, with bySession, from accepting a session.
func (b *Bus) WillNotHeal(ref mapping.Ref, bySession bool, err error) bool {
	if !b.hasConnected.Load() {
		return true
	}
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code == CodeNotFound || coded.Code == CodeUnauthorizedAccess || coded.Code == CodeClosed
	}
	if isBareContextError(err) {
		return false
	}
	if b.catalog.checkReadable() != nil {
		return true
	}
	e := b.catalog.stored(ref)
	if e == nil {
		return bySession
	}
	if errors.Is(err, errOrderAtRisk) {
		return true
	}
	return e.unreadable != nil || e.Settings.RequiresSession != bySession || e.Settings.ForwardTo != ""
}

// IsLastDelivery reports whether a failure of this delivery dead-letters the message.
func (r *Receiver) IsLastDelivery(m *Received) bool {
	return r.source.entity().isExhausted(m.DeliveryCount)
}
