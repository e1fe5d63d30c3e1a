package rabbit

import (
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// The broker's channel has at most 32 commands on their way into a quorum
// queue's log. It sets further verdicts aside until those are in: it then sends
// requeues in any order, and if the channel closes first it forgets them all,
// acks too. So a reader's channel is transactional: the acks of a commit are one
// command, where each frame would be one. AMQP shows none of this, so a reader
// keeps count itself.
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
		b.stride += s.commands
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
		r.lingered.Reset(linger)
	}
	return nil
}

func (r *reader) Flush(ctx context.Context) error {
	before := r.commits.Load()
	return r.roundTrip(ctx, func() error {
		if r.commits.Load() == before { // Callers also ask whether the channel is still there.
			r.commit()
		}
		return r.commitErr
	})
}

// commit has the broker's channel pass on the frames that it has read. The caller has the turn.
func (r *reader) commit() {
	r.commits.Add(1)
	r.commitErr = r.channel.TxCommit()
}

// sendVerdicts sends the queued verdicts. The caller has the turn.
func (r *reader) sendVerdicts() {
	if h := r.sendUnlessParked(false); h != nil {
		r.parker.sendPast(h)
	}
}

// sendUnlessParked sends all the queued verdicts or, to keep their order, none:
// then it returns a parked consumer that one concerns. With anyway it sends them regardless. The caller has the turn.
func (r *reader) sendUnlessParked(anyway bool) *holder {
	r.mu.Lock()
	if len(r.parking.holders) > 0 {
		now := time.Now()
		if h := r.parking.inTheWay(r.acks.queued, now); h != nil && !anyway {
			r.mu.Unlock()
			return h
		}
		r.parking.sending(r.acks.queued, now)
	}
	maxRun := maxRequeueRun
	if r.conn.isVersion3() {
		maxRun = maxRequeueRunOn3
	}
	r.frames = r.acks.drain(r.frames[:0], maxRun)
	r.lingered.Stop() // It would cut short the time of the next verdicts.
	r.mu.Unlock()
	if len(r.frames) > 0 {
		r.sendFrames()
	}
	return nil
}

// sendFrames commits the frames. It waits only to keep many requeues in order, and then briefly.
func (r *reader) sendFrames() {
	if r.burst.pending() == 0 {
		r.burst = burst{}
	}
	// A running consumer takes requeued messages back before they can be counted.
	isPaced := func(s settlement) bool { return s.verdict == broker.Requeue && !r.consuming.Load() && !r.burst.blind }

	// Look before the first stride too, so that each later look accounts for all before it.
	if len(r.frames) > requeueStride && isPaced(r.frames[len(r.frames)-1]) {
		r.awaitQueue()
	}
	for frames := r.frames; len(frames) > 0; {
		n := commitLength(frames)
		if isPaced(frames[n-1]) && (r.burst.stride == requeueStride || r.burst.pending() >= maxCommands) {
			r.awaitQueue()
		}
		r.conn.socket.cork()
		for _, s := range frames[:n] {
			r.burst.add(s, isPaced(s))
			r.write(s)
		}
		r.conn.socket.uncork()
		r.commit()
		frames = frames[n:]
	}
}

// commitLength is how many of the frames go into the next commit. Each command of requeues has its own.
func commitLength(frames []settlement) int {
	if i := slices.IndexFunc(frames[1:], func(s settlement) bool { return s.verdict == broker.Requeue && s.commands > 0 }); i >= 0 {
		return 1 + i
	}
	return len(frames)
}

// write ignores an error, which means that the channel has closed. The commit reports that.
func (r *reader) write(s settlement) {
	switch s.verdict {
	case broker.Ack:
		_ = r.channel.Ack(s.tag, s.count > 1)
	case broker.Requeue:
		_ = r.channel.Nack(s.tag, s.count > 1, true)
	case broker.Reject:
		_ = r.channel.Reject(s.tag, false)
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
	if r.burst.pending() > maxCommands && r.commitErr == nil {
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
