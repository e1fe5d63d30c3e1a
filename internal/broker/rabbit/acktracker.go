package rabbit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
)

// maxRequeueRun is the most messages that a quorum queue on RabbitMQ 3 takes
// back in one command without shuffling them.
const maxRequeueRun = 32

// settlement is a verdict, and after drain an ack, nack or reject frame.
type settlement struct {
	tag     uint64
	verdict broker.Verdict
	// source tells apart the consumers and gets that deliveries came from.
	source int
	// count is the number of deliveries settled. More than one means all those
	// up to tag that the broker still holds.
	count int
	// commands is what the frame becomes at the queue: one for each source.
	commands int
}

// ackTracker tracks a channel's delivery tags, and turns verdicts into as few frames as is safe.
type ackTracker struct {
	unsettled map[uint64]int // to source
	last      uint64         // the highest tag delivered
	floor     uint64         // no tag up to here is unsettled
	queued    []settlement
	requeues  []settlement // scratch space for drain
}

func (l *ackTracker) deliver(tag uint64, source int) {
	// The library drops a delivery that trails its consumer's cancellation. It
	// must go back to the queue before a multiple ack can cover it.
	for missed := l.last + 1; missed < tag; missed++ {
		l.queue(missed, broker.Requeue, 0)
	}
	if l.unsettled == nil {
		l.unsettled = map[uint64]int{}
	}
	l.unsettled[tag] = source
	l.last = tag
}

// settle queues a verdict, and reports whether the tag was unsettled.
func (l *ackTracker) settle(tag uint64, verdict broker.Verdict) bool {
	source, held := l.unsettled[tag]
	if held {
		delete(l.unsettled, tag)
		l.queue(tag, verdict, source)
	}
	return held
}

func (l *ackTracker) queue(tag uint64, verdict broker.Verdict, source int) {
	l.queued = append(l.queued, settlement{tag: tag, verdict: verdict, source: source, count: 1, commands: 1})
}

// heldBy counts a source's deliveries for which no verdict has been sent.
func (l *ackTracker) heldBy(source int) (held int) {
	for _, from := range l.unsettled {
		if from == source {
			held++
		}
	}
	for _, s := range l.queued {
		if s.source == source {
			held++
		}
	}
	return held
}

// requeueAll gives every unsettled delivery back, oldest first.
func (l *ackTracker) requeueAll() {
	for _, tag := range slices.Sorted(maps.Keys(l.unsettled)) {
		l.settle(tag, broker.Requeue)
	}
}

// drain appends the frames for the queued verdicts: rejects and single acks,
// then one ack for all that lie below every unsettled or requeued tag, then the
// requeues in their order.
func (l *ackTracker) drain(frames []settlement) []settlement {
	for l.floor < l.last {
		if _, held := l.unsettled[l.floor+1]; held {
			break
		}
		l.floor++
	}
	ackLimit := l.floor
	l.requeues = l.requeues[:0]
	for _, s := range l.queued {
		if s.verdict == broker.Requeue {
			l.requeues = append(l.requeues, s)
			ackLimit = min(ackLimit, s.tag)
		}
	}

	acks := settlement{verdict: broker.Ack}
	for _, s := range l.queued {
		switch {
		case s.verdict == broker.Ack && s.tag <= ackLimit:
			if acks.count == 0 || s.source != acks.source {
				acks.commands++
			}
			acks.tag, acks.source, acks.count = max(acks.tag, s.tag), s.source, acks.count+1
		case s.verdict != broker.Requeue:
			frames = append(frames, s)
		}
	}
	l.queued = l.queued[:0]
	if acks.count > 0 {
		frames = append(frames, acks)
	}
	return l.appendRequeues(frames)
}

func (l *ackTracker) appendRequeues(frames []settlement) []settlement {
	ascending := slices.IsSortedFunc(l.requeues, func(a, b settlement) int { return cmp.Compare(a.tag, b.tag) })
	for i, s := range l.requeues {
		if i > 0 && ascending && s.tag <= l.floor {
			if run := &frames[len(frames)-1]; run.source == s.source && run.count < maxRequeueRun {
				run.tag = s.tag
				run.count++
				continue
			}
		}
		frames = append(frames, s)
	}
	return frames
}
