package rabbit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/broker"
)

const (
	// maxRequeueRun is the most messages that go back in one command, during which their queue does nothing else.
	maxRequeueRun = 1024
	// maxRequeueRunOn3 is the most that a quorum queue on RabbitMQ 3 takes back in one command without shuffling them.
	maxRequeueRunOn3 = 32
)

// settlement is a verdict, and after drain an ack, nack or reject frame.
type settlement struct {
	tag     uint64
	verdict broker.Verdict
	// source tells apart the consumers and gets that deliveries came from.
	source int
	// count is the number of deliveries settled. More than one means all those
	// up to tag that the broker still holds.
	count int
	// commands is the most that the frame adds at the queue. Like verdicts of one source and one commit share a command.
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

// drain appends the frames for the queued verdicts: the rejects, the single acks, one ack for all that lie
// below every unsettled or requeued tag, and the requeues in their order, up to maxRun in a command.
func (l *ackTracker) drain(frames []settlement, maxRun int) []settlement {
	for l.floor < l.last {
		if _, held := l.unsettled[l.floor+1]; held {
			break
		}
		l.floor++
	}
	ackLimit := l.floor
	l.requeues = l.requeues[:0]
	for _, s := range l.queued {
		switch s.verdict {
		case broker.Requeue:
			l.requeues = append(l.requeues, s)
			ackLimit = min(ackLimit, s.tag)
		case broker.Reject:
			frames = append(frames, s)
		case broker.Ack:
		}
	}
	frames = l.appendAcks(frames, ackLimit)
	l.queued = l.queued[:0]
	return l.appendRequeues(frames, maxRun)
}

// appendAcks makes one frame of the acks up to limit.
func (l *ackTracker) appendAcks(frames []settlement, limit uint64) []settlement {
	joined, source := settlement{verdict: broker.Ack}, -1
	for _, s := range l.queued {
		if s.verdict != broker.Ack {
			continue
		}
		if s.source == source {
			s.commands = 0
		}
		if source = s.source; s.tag > limit {
			frames = append(frames, s)
			continue
		}
		joined.tag, joined.source, joined.count, joined.commands = max(joined.tag, s.tag), s.source, joined.count+1, joined.commands+s.commands
	}
	if joined.count > 0 {
		frames = append(frames, joined)
	}
	return frames
}

// appendRequeues begins a command wherever the broker, which sorts those of a commit by source and tag, would change their order.
func (l *ackTracker) appendRequeues(frames []settlement, maxRun int) []settlement {
	ascending := slices.IsSortedFunc(l.requeues, func(a, b settlement) int { return cmp.Compare(a.tag, b.tag) })
	run := 0
	for i, s := range l.requeues {
		if run++; i == 0 || s.source != l.requeues[i-1].source || s.tag < l.requeues[i-1].tag || run > maxRun {
			frames, run = append(frames, s), 1
		} else if last := &frames[len(frames)-1]; ascending && s.tag <= l.floor {
			last.tag, last.count = s.tag, last.count+1
		} else {
			s.commands = 0
			frames = append(frames, s)
		}
	}
	return frames
}
