// Package count says how many messages each entity has, over all of its queues.
//
// It tells a true zero from a missing answer: a figure that some queue did not give is
// marked unknown. Counting removes no message of the user's. It has no lock.
package count

import (
	"cmp"
	"fmt"
	"time"

	"github.com/relbus/relbus/mapping"
)

// Counts are an entity's statistics. Locked and Bytes come from the management
// API, and can be some seconds old.
type Counts struct {
	// Ready includes the messages in partitions and sessions, and those that wait for a retry.
	Ready int
	// Locked includes what receivers have prefetched.
	Locked    int
	Deferred  int
	Scheduled int
	// Dead includes deferred dead letters. For a topic it is the number of captured unrouted messages.
	Dead      int
	Consumers int
	Bytes     int64
	// Unknown names the figures that some queue did not give. They have the sum of the other queues.
	Unknown Figures
}

// Figures is a set of the figures of [Counts].
type Figures uint8

// The figures, each named for its field.
const (
	Ready Figures = 1 << iota
	Locked
	Deferred
	Scheduled
	Dead
	Consumers
	Bytes
)

// Knows reports whether all of the figures are known.
func (c Counts) Knows(figures Figures) bool { return c.Unknown&figures == 0 }

// Require returns an error unless all of the figures, which are ref's, are known.
func (c Counts) Require(ref mapping.Ref, figures Figures) error {
	if c.Knows(figures) {
		return nil
	}
	return fmt.Errorf("%v: its messages cannot be counted: one of its queues does not answer, "+
		"or it has sessions, which only the management API lists: check the broker's nodes and that API", ref)
}

// Reading is what a listing shows of an entity.
type Reading struct {
	Counts
	// Oldest is the timestamp of its oldest ready or locked message. It is zero
	// if there is none, or if some queue that may hold one does not tell.
	Oldest time.Time
	// Down names those of its queues that have no leader, or whose node is stopped.
	Down []string
}

// Holdings is what deleting an entity would destroy or cut off. Locked and
// Consumers cover all of its queues, those of dead letters included. Bytes may be unknown.
type Holdings struct {
	Counts
	// States counts the sessions that have a state.
	States int
	// Outgoing counts the messages that a quorum queue keeps for its dead-letter exchange.
	Outgoing int
	// MayHideLocks says that a quorum queue has consumers. It tells only some seconds later what they hold.
	MayHideLocks bool
	// Subscriptions counts those that would go with a topic. Only a deletion sets it.
	Subscriptions int
	// Doubt says why some figures are unknown, if any are.
	Doubt string
}

// Messages counts all but the dead letters that no receiver holds.
func (h Holdings) Messages() int { return h.Ready + h.Locked + h.Deferred + h.Scheduled + h.Outgoing }

// InUse reports whether a receiver was seen.
func (h Holdings) InUse() bool { return h.Consumers+h.Locked > 0 }

// HasContent reports whether a message or a session's state was seen.
func (h Holdings) HasContent() bool { return h.Messages()+h.Dead+h.States > 0 }

// IsVacant reports whether the entity is known to be empty and unused.
func (h Holdings) IsVacant() bool { return !h.HasContent() && !h.InUse() && h.Doubt == "" }

// Sum adds up what several entities hold.
func Sum(all []Holdings) (total Holdings) {
	for _, h := range all {
		total = Holdings{
			Counts: Counts{
				Ready: total.Ready + h.Ready, Locked: total.Locked + h.Locked, Deferred: total.Deferred + h.Deferred,
				Scheduled: total.Scheduled + h.Scheduled, Dead: total.Dead + h.Dead, Consumers: total.Consumers + h.Consumers,
				Bytes: total.Bytes + h.Bytes, Unknown: total.Unknown | h.Unknown,
			},
			States: total.States + h.States, Outgoing: total.Outgoing + h.Outgoing,
			MayHideLocks: total.MayHideLocks || h.MayHideLocks, Doubt: cmp.Or(total.Doubt, h.Doubt),
		}
	}
	return total
}
