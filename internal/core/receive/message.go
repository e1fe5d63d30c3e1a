package receive

import (
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/wire"
)

// Received is a message for the user.
type Received struct {
	// Message is shared: copy what the user gets.
	Message *broker.Message
	// Token and LockedUntil are zero unless the message is locked.
	Token         Token
	LockedUntil   time.Time
	DeliveryCount uint32
	Deferred      bool
	// Scheduled says that a peek has shown the message before it is due.
	Scheduled bool
	// TimeToLive is the limit in force, or 0.
	TimeToLive time.Duration
}

func newReceived(e *catalog.Entry, m *broker.Message, attempts uint32, deferred bool) Received {
	return Received{Message: m, DeliveryCount: attempts + 1, Deferred: deferred, TimeToLive: admission.TimeToLive(e, m)}
}

// unackedMessage is a delivery that this client holds.
type unackedMessage struct {
	// msg is replaced, never changed.
	msg     *broker.Message
	channel *queueChannel
	// tag is the broker's number for it, and rank its place in the channel's readyQueue.
	tag, rank uint64
	// consumer is the number of the channel's consumer that it came by.
	consumer uint32
	// readySince is when it last came into the readyQueue, which hands it out no sooner than notBefore.
	readySince, notBefore time.Time
	lockedUntil           time.Time
	arrival               admission.Arrival
	// size is that of its body.
	size int
	// key is its partition key, if it came from a partition.
	key string
	// returns is how often the broker had had it back. Msg may be replaced by a copy that does not say.
	returns int64
	// attempts counts failed deliveries.
	attempts uint32
	// maybeCrashed says that another process may have died holding it, and crashConfirmed that its attempt record bears that out.
	maybeCrashed, crashConfirmed bool
	// admitted says that the rules have run.
	admitted bool
	// hasRecord says that it has an attempt record.
	hasRecord bool
	// edited says that msg is not the broker's copy.
	edited bool
}

// hasChanged reports whether the broker's copy lacks something that we know.
func (m *unackedMessage) hasChanged() bool { return m.edited || m.attempts != wire.Attempts(m.msg) }

func (m *unackedMessage) isDelayed(now time.Time) bool { return m.notBefore.After(now) }

// attemptsAs returns the failed deliveries of a copy that admission has made of original, which may have started them afresh.
func attemptsAs(admitted, original *broker.Message, attempts uint32) uint32 {
	return attempts - wire.Attempts(original) + wire.Attempts(admitted)
}
