package receive

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/relbus/relbus/internal/wire"
)

const (
	// maxRemembered bounds a crashDetector's memory. Forgetting only makes a delivery count too low.
	maxRemembered = 20_000
	// Looking for an attempt record costs a queue, so there may be only so many looks that find none.
	falseAlarmBurst      = 16
	falseAlarmsPerSecond = 1
)

// crashDetector picks out the redeliveries that a crash may have caused. It does no I/O.
//
// A message that kills its process comes back marked "redelivered", and so does one that was peeked at or
// prefetched. Only an attempt record tells them apart. A message that kills returns at the head of the
// queue, so it is enough to look for the records of a few.
type crashDetector struct {
	// returned has the failed deliveries of the messages that went back to the broker from here. It is nil until one has.
	returned    *simplelru.LRU[wire.Life, uint32]
	falseAlarms rate.Limiter
}

func newCrashDetector() crashDetector {
	return crashDetector{falseAlarms: *rate.NewLimiter(falseAlarmsPerSecond, falseAlarmBurst)}
}

// remember notes that this client is why a message goes back to the broker.
func (d *crashDetector) remember(life wire.Life, attempts uint32) {
	if d.returned == nil {
		d.returned, _ = simplelru.NewLRU[wire.Life, uint32](maxRemembered, nil) // It fails only for a size below 1.
	}
	d.returned.Add(life, attempts)
}

// assess brings a redelivered message's attempts up to date, and says whether a crash may be behind it.
// An ordered message may always have a record, since that is how its attempts reach its next owner.
func (d *crashDetector) assess(m *unackedMessage, isOrdered bool) {
	m.returns = wire.Returns(m.msg)
	known, isKnown := uint32(0), false
	if d.returned != nil {
		known, isKnown = d.returned.Peek(wire.LifeOf(m.msg))
	}
	m.attempts = max(m.attempts, known)
	// One return, where the queue counts them, is too common to look into.
	m.maybeCrashed = !isKnown && m.returns != 1 || isOrdered
}

// mayLook reports whether a record may be looked for. Unlike the methods above, it and falseAlarm need no lock.
func (d *crashDetector) mayLook(now time.Time) bool { return d.falseAlarms.TokensAt(now) >= 1 }

func (d *crashDetector) falseAlarm(now time.Time) { d.falseAlarms.AllowN(now, 1) }
