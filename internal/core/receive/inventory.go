package receive

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// inventory has the unacked messages of one origin: those that are ready, by channel, and those that are locked.
// No method waits for the broker. Those whose name ends in Locked are for a caller that holds mu.
type inventory struct {
	origin *origin
	// wake tells a waiting receiver to look again.
	wake chan struct{}
	// ended is set, after endCause is set, when no more messages may be handed out.
	ended    syncx.Latch
	endCause error
	// changes counts the acks and failed deliveries, after which what a peek has read ahead is out of date.
	changes atomic.Uint64

	mu sync.Mutex
	// channels is replaced, never changed.
	channels    []*queueChannel
	nextChannel int
	locks       lockTable
	prefetch    prefetchRule
	crashes     crashDetector
	demand      demand
	alarm       syncx.Alarm
}

// sentAck is an ack that the broker may not have yet.
type sentAck struct {
	message *unackedMessage
	// number is its place among its channel's acks.
	number uint64
}

// check returns why the inventory has ended, or nil.
func (inv *inventory) check() error {
	if inv.ended.IsSet() {
		return inv.endCause
	}
	return nil
}

// end makes check fail, and puts the locked messages back among the ready ones. With failed, they count a failed delivery.
func (inv *inventory) end(cause error, failed bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.endCause == nil {
		inv.endCause = cause
		inv.ended.Set()
		inv.alarm.Stop()
	}
	for _, m := range inv.locks.removeIf(everyMessage) {
		if failed {
			m.attempts++
		}
		inv.putBackLocked(m)
	}
}

// beginReceive and endReceive bracket a receive.
func (inv *inventory) beginReceive() {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.demand.waiting++
}

func (inv *inventory) endReceive() {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.demand.waiting--
	inv.demand.lastUsed = time.Now()
	if inv.demand.waiting > 0 {
		syncx.Signal(inv.wake) // This receiver may have taken a wake-up, or room, that another counted on.
	}
	if len(inv.channels) > 0 && inv.origin.session == nil {
		inv.alarm.Set(inv.demand.lastUsed.Add(idleAfter))
	}
}

// pick takes up to n ready messages, starting at another channel each time.
func (inv *inventory) pick(n int) (picked []*unackedMessage) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	channels, now := inv.channels, time.Now()
	inv.nextChannel++
	for i := 0; i < len(channels) && len(picked) < n; i++ {
		c := channels[(inv.nextChannel+i)%len(channels)]
		hasEnough := c.ready.len() >= n && c.kind != partitionChannel
		if !hasEnough && !inv.pullLocked(c) || c.ready.len() == 0 || c.kind == deferredChannel || now.Before(c.yieldsUntil) {
			continue
		}
		if picked == nil {
			picked = make([]*unackedMessage, 0, min(n, c.ready.len()))
		}
		picked = c.ready.take(picked, n-len(picked), now)
	}
	if inv.demand.waiting > 1 && len(picked) == n {
		syncx.Signal(inv.wake)
	}
	return picked
}

// handOut locks picked messages or, with deletes, acks them and returns those too.
// It leaves out those whose channel has failed meanwhile.
func (inv *inventory) handOut(picked []*unackedMessage, deletes bool) (received []Received, acked []*unackedMessage) {
	e, now := inv.origin.entry(), time.Now()
	received = make([]Received, 0, len(picked))
	// A session's messages have no end of their own: they are locked for as long as the session is.
	ownEnd := now.Add(e.LockDuration())
	until := ownEnd
	if session := inv.origin.session; session != nil {
		ownEnd, until = time.Time{}, session.LockedUntil()
	}

	inv.mu.Lock()
	defer inv.mu.Unlock()
	for i, m := range picked {
		if (i == 0 || m.channel != picked[i-1].channel) && !inv.pullLocked(m.channel) || m.channel.isClosed || inv.endCause != nil {
			inv.putBackLocked(m)
			continue
		}
		r := newReceived(e, m.msg, m.attempts, m.channel.kind == deferredChannel)
		if !deletes {
			r.Token, r.LockedUntil = inv.locks.lock(m, ownEnd), until
		} else if _, err := inv.ackLocked(m); err != nil {
			continue
		} else {
			acked = append(acked, m)
		}
		received = append(received, r)
	}
	inv.prefetch.handedOut(now, len(received))
	if !deletes {
		inv.alarm.Set(ownEnd)
	}
	return received, acked
}

// isolate reports whether a message with a confirmed crash may go out. Only one does at a
// time, or a message that kills the process would take all that are handled beside it to the DLQ.
func (inv *inventory) isolate(m *unackedMessage) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if m.channel.isolated == nil {
		m.channel.isolated = m
	}
	return m.channel.isolated == m
}

// putBack makes messages that are out ready again, after a delay.
func (inv *inventory) putBack(delay time.Duration, all ...*unackedMessage) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, m := range all {
		m.notBefore = time.Now().Add(delay)
		inv.putBackLocked(m)
	}
}

// ack removes messages that are out. One whose ack fails comes again.
func (inv *inventory) ack(all ...*unackedMessage) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, m := range all {
		if _, _ = inv.ackLocked(m); !m.admitted { // It counts towards the pace, or a run of such would come one at a time.
			inv.prefetch.handedOut(time.Now(), 1)
		}
	}
}

// complete acks a locked message.
func (inv *inventory) complete(token Token) (sentAck, error) {
	now := time.Now()
	inv.mu.Lock()
	defer inv.mu.Unlock()
	m := inv.findLocked(token, now)
	if m == nil {
		return sentAck{}, buserr.ErrLockLost
	}
	inv.locks.remove(token)
	return inv.ackLocked(m)
}

// countFailure notes a failed delivery of a message that the broker has taken back.
func (inv *inventory) countFailure(m *unackedMessage) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.crashes.remember(wire.LifeOf(m.msg), m.attempts+1)
}

// holds reports whether a lock still holds.
func (inv *inventory) holds(token Token) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.findLiveLocked(token) != nil
}

// unlock ends a lock, and returns its message, which is then out, or nil.
func (inv *inventory) unlock(token Token) *unackedMessage {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	m := inv.findLiveLocked(token)
	if m != nil {
		inv.locks.remove(token)
	}
	return m
}

// relock undoes unlock, and reports whether the message was still there to lock.
func (inv *inventory) relock(token Token, m *unackedMessage) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if !inv.pullLocked(m.channel) {
		inv.crashes.remember(wire.LifeOf(m.msg), m.attempts+1)
		return false
	}
	inv.locks.restore(token, m)
	inv.alarm.Set(m.lockedUntil)
	return true
}

// renew gives a lock a new end.
func (inv *inventory) renew(token Token, duration time.Duration) (time.Time, error) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	m := inv.findLiveLocked(token)
	if m == nil {
		return time.Time{}, buserr.ErrLockLost
	}
	m.lockedUntil = time.Now().Add(duration)
	inv.alarm.Set(m.lockedUntil)
	return m.lockedUntil, nil
}

// expireLocks begins a run of the timers. It ends the locks that are due, and returns their messages, which are then out.
func (inv *inventory) expireLocks() []*unackedMessage {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.alarm.Rang()
	for _, c := range inv.channels {
		inv.pullLocked(c)
	}
	return inv.locks.removeExpired(time.Now())
}

// setAlarm ends a run of the timers.
func (inv *inventory) setAlarm() {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	now := time.Now()
	inv.alarm.Set(inv.locks.nextExpiry())
	for _, c := range inv.channels {
		inv.alarm.Set(c.nextCheck(inv.demand, now))
	}
	if inv.demand.waiting > 0 {
		syncx.Signal(inv.wake)
	}
}

// snapshot copies the messages that are here, locked or not, in delivery order.
func (inv *inventory) snapshot() (all []unackedMessage) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for m := range inv.locks.all() {
		all = append(all, *m)
	}
	for _, c := range inv.channels {
		inv.pullLocked(c)
		for _, m := range c.ready.messages {
			all = append(all, *m)
		}
	}
	slices.SortFunc(all, func(a, b unackedMessage) int {
		return cmp.Or(cmp.Compare(a.channel.queue, b.channel.queue), cmp.Compare(a.rank, b.rank))
	})
	return all
}

// allChannels returns the channels as they are now.
func (inv *inventory) allChannels() []*queueChannel {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.channels
}

// liveChannel returns the channel on a queue, or nil if there is none or it has failed.
func (inv *inventory) liveChannel(queue string) *queueChannel {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if c := inv.channelLocked(queue); c != nil && inv.pullLocked(c) {
		return c
	}
	return nil
}

// attach adds a channel with the deliveries that it holds already. A deferredChannel's are out at once, and returned.
func (inv *inventory) attach(c *queueChannel, held []broker.Delivery) []*unackedMessage {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.channels = append(slices.Clip(inv.channels), c)
	inv.addLocked(c, held)
	return c.ready.takeIf(func(*unackedMessage) bool { return c.kind == deferredChannel })
}

// lose gives up a channel that has failed.
func (inv *inventory) lose(c *queueChannel, cause error) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.loseLocked(c, cause)
}

func (inv *inventory) channelLocked(queue string) *queueChannel {
	if i := slices.IndexFunc(inv.channels, func(c *queueChannel) bool { return c.queue == queue }); i >= 0 {
		return inv.channels[i]
	}
	return nil
}

func (inv *inventory) findLocked(token Token, now time.Time) *unackedMessage {
	if session := inv.origin.session; session != nil && !now.Before(session.LockedUntil()) {
		return nil
	}
	return inv.locks.find(token, now)
}

// findLiveLocked is findLocked that also notices a channel that has just failed.
func (inv *inventory) findLiveLocked(token Token) *unackedMessage {
	if m := inv.findLocked(token, time.Now()); m != nil && inv.pullLocked(m.channel) {
		return m
	}
	return nil
}

// pullLocked makes ready what has arrived on a channel, and reports whether that is alive.
func (inv *inventory) pullLocked(c *queueChannel) bool {
	if c.isClosed || c.isLent {
		return !c.isClosed
	}
	deliveries, err := c.source.Take(nil)
	if err != nil {
		inv.loseLocked(c, err)
		return false
	}
	inv.addLocked(c, deliveries)
	return true
}

// addLocked takes in deliveries of a channel's current consumer.
func (inv *inventory) addLocked(c *queueChannel, deliveries []broker.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	now, arrival, kept, bytes, largest := time.Now(), inv.origin.Gate.Now(), 0, 0, 0
	slab := make([]unackedMessage, len(deliveries))
	c.ready.messages = slices.Grow(c.ready.messages, len(deliveries))
	for i := range deliveries {
		d, m := &deliveries[i], &slab[i]
		if d.Message != nil {
			largest = max(largest, len(d.Body))
		}
		if c.isSurplus(d) {
			if c.surplus = append(c.surplus, d.Tag); len(c.surplus) == 1 {
				inv.alarm.Set(now)
			}
			continue
		}
		*m = unackedMessage{msg: d.Message, size: len(d.Body), channel: c, tag: d.Tag, consumer: c.consumer, readySince: now, arrival: arrival, attempts: wire.Attempts(d.Message)}
		if c.kind == sessionChannel {
			m.admitted, m.hasRecord = true, d.Redelivered
		} else if d.Redelivered {
			inv.crashes.assess(m, c.kind.isOrdered())
			if inv.origin.isDeadLetters { // A dead letter keeps the count that it died with.
				m.attempts = wire.Attempts(d.Message)
			}
		}
		if c.kind == partitionChannel {
			m.key, _ = wire.Text(m.msg, filter.PartitionKey)
		}
		kept, bytes = kept+1, bytes+m.size
		c.ready.push(m)
	}
	c.window.inFlight += len(deliveries)
	if kept > 0 {
		inv.prefetch.arrived(kept, bytes)
	}
	if len(c.surplus) > 0 {
		inv.prefetch.overflowed(c.ready.len()+len(c.surplus), largest)
	}
	if c.kind == partitionChannel && c.sliceEnd.IsZero() {
		c.sliceEnd = now.Add(syncx.Jitter(partitionSlice))
	}
	if c.kind != sessionChannel { // That gives nothing back before it ends.
		inv.alarm.Set(now.Add(idleAfter))
	}
}

func (inv *inventory) putBackLocked(m *unackedMessage) {
	c := m.channel
	c.done(m)
	inv.changes.Add(1)
	if c.isClosed {
		inv.crashes.remember(wire.LifeOf(m.msg), m.attempts)
		return
	}
	m.readySince = time.Now()
	c.ready.reinsert(m)
	inv.alarm.Set(m.readySince.Add(idleAfter))
	if m.isDelayed(m.readySince) {
		inv.alarm.Set(m.notBefore)
	}
	syncx.Signal(inv.wake)
}

func (inv *inventory) ackLocked(m *unackedMessage) (sentAck, error) {
	c := m.channel
	c.done(m)
	inv.changes.Add(1)
	if c.isClosed {
		return sentAck{}, buserr.ErrLockLost
	}
	if err := c.source.Settle(m.tag, broker.Ack); err != nil {
		inv.crashes.remember(wire.LifeOf(m.msg), m.attempts+1)
		inv.loseLocked(c, err)
		return sentAck{}, buserr.ErrLockLost
	}
	if m.consumer == c.consumer {
		c.window.inFlight--
	}
	if m.key != "" && inv.demand.waiting > 0 {
		syncx.Signal(inv.wake) // The next message with its key may go out.
	}
	switch {
	case c.kind == sharedChannel && inv.demand.waiting == 0: // The ack may let in a message that nobody wants.
		c.lastAcked = time.Now()
		inv.alarm.Set(c.lastAcked.Add(idleAfter))
	case c.kind == sharedChannel, c.kind == sessionChannel, c.ready.out > 0:
	case c.kind == deferredChannel, !c.yieldsUntil.IsZero(): // It has nothing out any more, so it is time to close it.
		inv.alarm.Set(time.Now())
	default:
		inv.alarm.Set(time.Now().Add(idleAfter))
	}
	return sentAck{m, c.acked.Add(1)}, nil
}

func (inv *inventory) loseLocked(c *queueChannel, cause error) {
	if c.isClosed {
		return
	}
	tr := inv.origin.Transport
	if c.kind == sessionChannel { // The session hears of it too, and ends the receiver.
		inv.detachLocked(c)
		inv.locks.removeIf(func(m *unackedMessage) bool { return m.channel == c })
		return
	}
	tr.Log.Warn("lost a consumer; its messages will be delivered again", "queue", c.queue, "error", cause)
	for _, m := range inv.detachLocked(c) {
		inv.crashes.remember(wire.LifeOf(m.msg), m.attempts)
	}
	for _, m := range inv.locks.removeIf(func(m *unackedMessage) bool { return m.channel == c }) {
		inv.crashes.remember(wire.LifeOf(m.msg), m.attempts+1)
	}
	tr.Tasks.GoWithTimeout(c.reader.Close)
	syncx.Signal(inv.wake)
}

// detachLocked takes a channel out of use, and returns the messages that were ready on it. The caller closes its reader.
func (inv *inventory) detachLocked(c *queueChannel) []*unackedMessage {
	c.isClosed = true
	if i := slices.Index(inv.channels, c); i >= 0 {
		inv.channels = slices.Concat(inv.channels[:i], inv.channels[i+1:])
	}
	return c.ready.takeIf(everyMessage)
}
