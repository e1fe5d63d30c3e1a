package rabbit

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// The broker's channel has at most 32 commands on their way into a quorum
// queue's log. It sets further verdicts aside until those are in: it then sends
// requeues in any order, and if the channel closes first it forgets them all,
// acks too. AMQP shows none of this, so a reader keeps count itself.
const (
	maxCommands = 30
	// requeueStride is how many requeue commands go between two looks at the
	// queue. Two strides can be on their way at once.
	requeueStride = 12
	requeueLinger = 10 * time.Millisecond
	// Acks linger while the reader still has ackShare times as many messages to work on.
	ackLinger = time.Millisecond
	ackShare  = 2
	// applyTime is how long a queue is given to take in a burst of commands.
	applyTime = 100 * time.Millisecond
	// requeueTimeout is how long requeued messages get to show up in the queue.
	requeueTimeout = 500 * time.Millisecond
)

// burst counts the commands that may still be on their way to the queue.
type burst struct {
	lastSent time.Time
	// unchecked commands are those that no look at the queue will account for.
	unchecked int
	// stride counts the requeue commands since the last look.
	stride int
	// expected is the number of ready messages once those are in, if looked is set.
	expected int
	looked   bool
	// blind is set once looking has failed, as when others consume from the queue.
	blind bool
}

func (b *burst) add(s settlement, paced bool) {
	b.lastSent = time.Now()
	if paced {
		b.stride++
		b.expected += s.count
	} else {
		b.unchecked += s.commands
	}
}

// pending is the most commands that can be on their way.
func (b *burst) pending() int {
	switch {
	case time.Since(b.lastSent) > applyTime:
		return 0
	case b.looked:
		return b.unchecked + b.stride + requeueStride
	}
	return b.unchecked + b.stride
}

func (r *reader) Settle(tag uint64, verdict broker.Verdict) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return r.err
	}
	if !r.acks.settle(tag, verdict) {
		return refusef(broker.CodePrecondition, "the reader holds no delivery with tag %d", tag)
	}
	// Verdicts that wait a moment gather into fewer commands. Flush does not wait for them.
	var linger time.Duration
	switch queued := len(r.acks.queued); {
	case verdict == broker.Requeue && !r.consuming.Load():
		linger = requeueLinger
	case verdict == broker.Ack && queued < len(r.acks.unsettled)/ackShare:
		linger = ackLinger
	}
	if linger == 0 {
		notify(r.verdicts)
	} else if len(r.acks.queued) == 1 {
		time.AfterFunc(linger, func() { notify(r.verdicts) })
	}
	return nil
}

func (r *reader) Flush(ctx context.Context) error { return r.roundTrip(ctx, r.ping) }

// ping restates the prefetch, which changes nothing and which the channel answers itself.
func (r *reader) ping() error { return r.channel.Qos(r.prefetch, 0, false) }

// sendVerdicts sends the queued verdicts. The caller has the turn.
func (r *reader) sendVerdicts() {
	if h := r.sendUnlessParked(false); h != nil {
		r.parker.sendPast(h)
	}
}

// sendUnlessParked sends all the queued verdicts or, to keep their order, none:
// then it returns a parked consumer that one concerns. With anyway it sends them regardless.
func (r *reader) sendUnlessParked(anyway bool) *holder {
	r.sending.Lock()
	defer r.sending.Unlock()
	r.mu.Lock()
	if len(r.parking.holders) > 0 {
		now := time.Now()
		if h := r.parking.inTheWay(r.acks.queued, now); h != nil && !anyway {
			r.mu.Unlock()
			return h
		}
		r.parking.sending(r.acks.queued, now)
	}
	r.frames = r.acks.drain(r.frames[:0])
	r.mu.Unlock()
	if len(r.frames) > 0 {
		r.sendFrames()
	}
	return nil
}

// sendFrames hands the frames to the socket. It waits only to keep many requeues
// in order, and then briefly. The caller holds r.sending.
func (r *reader) sendFrames() {
	if r.burst.pending() == 0 {
		r.burst = burst{}
	}

	// Look before the first stride too, so that each later look accounts for all before it.
	if last := r.frames[len(r.frames)-1]; len(r.frames) > requeueStride && last.verdict == broker.Requeue && !r.consuming.Load() && !r.burst.blind {
		r.awaitQueue()
	}

	r.conn.socket.cork()
	defer r.conn.socket.uncork()
	for _, s := range r.frames {
		// A running consumer takes requeued messages back before they can be counted.
		paced := s.verdict == broker.Requeue && !r.consuming.Load() && !r.burst.blind
		if paced && (r.burst.stride == requeueStride || r.burst.pending() >= maxCommands) {
			r.conn.socket.uncork()
			r.awaitQueue()
			r.conn.socket.cork()
		}
		r.burst.add(s, paced)
		// An error means that the channel has closed, which run reports.
		switch s.verdict {
		case broker.Ack:
			_ = r.channel.Ack(s.tag, s.count > 1)
		case broker.Requeue:
			_ = r.channel.Nack(s.tag, s.count > 1, true)
		case broker.Reject:
			_ = r.channel.Reject(s.tag, false)
		}
	}
}

// awaitQueue waits until there is room for another requeue.
func (r *reader) awaitQueue() {
	b := &r.burst
	if b.pending() >= maxCommands {
		r.pause(applyTime)
		*b = burst{}
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), requeueTimeout)
	defer cancel()
	for delay := 200 * time.Microsecond; ; delay += delay / 2 {
		stats, err := r.conn.StatQueue(ctx, r.queue)
		if err != nil {
			b.blind = true
			return
		}
		if !b.looked || stats.Ready >= b.expected {
			b.looked, b.expected, b.stride = true, stats.Ready, 0
			return
		}
		r.pause(delay)
	}
}

// finishVerdicts makes it safe to close the channel. The caller has the turn.
func (r *reader) finishVerdicts() {
	r.sendVerdicts()
	r.sending.Lock()
	overflows := r.burst.pending() > maxCommands
	r.sending.Unlock()
	if overflows && r.ping() == nil {
		r.pause(applyTime)
	}
}

// pause sleeps, unless the connection ends.
func (r *reader) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.conn.done:
	}
}
