package receive

import (
	"encoding/binary"
	"iter"
	"maps"
	"math/rand/v2"
	"time"
)

// Token identifies a lock. Four bytes name the table that has it, and twelve cannot be guessed.
type Token = [16]byte

func tableOf(token Token) uint32 { return binary.BigEndian.Uint32(token[:]) }

// lockTable has the messages that the user holds. It does no I/O.
type lockTable struct {
	id      uint32
	byToken map[Token]*unackedMessage
}

func newLockTable(id uint32) lockTable {
	return lockTable{id: id, byToken: map[Token]*unackedMessage{}}
}

// lock enters a message under a new token. The runtime's generator is ChaCha8, seeded by the system.
func (t *lockTable) lock(m *unackedMessage, until time.Time) (token Token) {
	binary.BigEndian.PutUint64(token[0:], rand.Uint64())
	binary.BigEndian.PutUint64(token[8:], rand.Uint64())
	binary.BigEndian.PutUint32(token[0:], t.id)
	m.lockedUntil, t.byToken[token] = until, m
	return token
}

// find returns the message under a lock that still holds, or nil. A lock without an end holds until it is removed.
func (t *lockTable) find(token Token, now time.Time) *unackedMessage {
	if m := t.byToken[token]; m != nil && !hasExpired(m, now) {
		return m
	}
	return nil
}

func (t *lockTable) remove(token Token) { delete(t.byToken, token) }

// restore undoes remove.
func (t *lockTable) restore(token Token, m *unackedMessage) { t.byToken[token] = m }

// removeIf takes out the messages for which test reports true, in no fixed order.
func (t *lockTable) removeIf(test func(*unackedMessage) bool) (removed []*unackedMessage) {
	maps.DeleteFunc(t.byToken, func(_ Token, m *unackedMessage) bool {
		if !test(m) {
			return false
		}
		removed = append(removed, m)
		return true
	})
	return removed
}

func (t *lockTable) removeExpired(now time.Time) []*unackedMessage {
	return t.removeIf(func(m *unackedMessage) bool { return hasExpired(m, now) })
}

// nextExpiry is the earliest end of a lock, or the zero time.
func (t *lockTable) nextExpiry() (next time.Time) {
	for _, m := range t.byToken {
		next = earlier(next, m.lockedUntil)
	}
	return next
}

func (t *lockTable) all() iter.Seq[*unackedMessage] { return maps.Values(t.byToken) }

func hasExpired(m *unackedMessage, now time.Time) bool {
	return !m.lockedUntil.IsZero() && !now.Before(m.lockedUntil)
}

// earlier returns the earlier of two times, of which a zero one means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
