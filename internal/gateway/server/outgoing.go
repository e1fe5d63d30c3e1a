package server

import (
	"context"
	"math"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// transferOverhead is more than a transfer frame takes without its payload.
const transferOverhead = 80

// Tag names one of our deliveries to the peer.
type Tag = [16]byte

// Outgoing is a link on which the peer receives. One goroutine may call AwaitDemand, Send and
// Drained, and another Outcomes.
type Outgoing struct {
	*Link
	wake     chan struct{}
	outcomes inbox[Outcome]
	isDrain  bool
	// demand is the context of the present Demand, or nil.
	demand    context.Context
	endDemand context.CancelFunc
	// unsettled counts this link's entries in its session's map.
	unsettled int
}

// Demand is what the peer asks for.
type Demand struct {
	// Context ends when the peer takes its credit back or asks for a drain, and with the link.
	Context context.Context
	Credit  int
	// Drain says that the peer wants what is at hand, and then [Outgoing.Drained].
	Drain bool
}

// Message is a message for the peer.
type Message struct {
	Tag     Tag
	Payload []byte
}

// Outcome is what the peer wants done with one of our deliveries.
type Outcome struct {
	Tag Tag
	// State is nil if the peer has settled the delivery without one.
	State codec.Composite
	// Arrived is set only for an [Observer].
	Arrived time.Time

	id uint32
	// presettled is its number in Conn.presettled, or 0 if the peer waits for an answer.
	presettled uint64
}

// Accept answers the peer's attach. The filter is the one that is in force.
func (out *Outgoing) Accept(filter, properties codec.Map) {
	// Some clients hold what they receive to the size that we name, so it must be above any that we could send.
	const anySize = 1 << 30
	source := orZero(out.Request.Source)
	source.Filter = filter
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	out.answerLocked(&codec.Attach{Source: &source, Target: out.Request.Target, MaxMessageSize: anySize, Properties: properties})
}

// AwaitDemand waits until the peer has credit and is reading, or asks for a drain. It reports false once the link has ended.
func (out *Outgoing) AwaitDemand() (Demand, bool) {
	c := out.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for out.ctx.Err() == nil {
		switch {
		case out.credit == 0 && out.isDrain:
			out.drainedLocked()
		case out.credit == 0:
			c.mu.Unlock()
			select {
			case <-out.wake:
			case <-out.ctx.Done():
			}
			c.mu.Lock()
		case !out.isDrain && !out.canWriteLocked():
			c.changed.Wait()
		default:
			if out.demand == nil {
				out.demand, out.endDemand = context.WithCancel(out.ctx)
			}
			return Demand{out.demand, int(min(out.credit, math.MaxInt32)), out.isDrain}, true
		}
	}
	return Demand{}, false
}

// Drained uses up the credit that is left, if the peer still asks for that.
func (out *Outgoing) Drained() {
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	if out.isDrain {
		out.drainedLocked()
	}
}

func (out *Outgoing) drainedLocked() {
	out.deliveryCount += out.credit
	out.credit, out.isDrain = 0, false
	out.sendFlowLocked(true)
}

// Send writes messages for which there was demand, as fast as the peer reads, and keeps no payload. It returns how many it has
// written, which is fewer only if the link has ended. If the peer has taken credit back meanwhile, they count as under way by then.
func (out *Outgoing) Send(messages []Message, presettled bool) (written int) {
	c, s := out.conn, out.session
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() { out.observer.Sent(messages[:written]) }()
	for i, m := range messages {
		for s.isSending && out.ctx.Err() == nil {
			c.changed.Wait()
		}
		if !out.writeLocked(m, presettled) {
			return i
		}
	}
	return len(messages)
}

func (out *Outgoing) writeLocked(m Message, presettled bool) bool {
	c, s := out.conn, out.session
	id := s.nextDeliveryID
	transfer := &codec.Transfer{Handle: out.handle, DeliveryID: &id, DeliveryTag: m.Tag[:], Settled: presettled}
	for payload, isFirst := m.Payload, true; isFirst || transfer.More; isFirst = false {
		if !out.awaitRoomLocked() {
			return false
		}
		if isFirst {
			s.nextDeliveryID++
			out.deliveryCount++
			out.credit -= min(out.credit, 1)
		}
		n := min(len(payload), c.frameSize-transferOverhead)
		transfer.More = n < len(payload)
		c.out.add(s.channel, transfer, payload[:n])
		payload = payload[n:]
		s.nextOutgoingID++
		s.peerWindow--
	}
	if !presettled {
		s.unsettled[id] = sent{out, m.Tag}
		out.unsettled++
	}
	return true
}

// awaitRoomLocked waits until a frame may be written, and keeps the session's other links out meanwhile.
func (out *Outgoing) awaitRoomLocked() bool {
	if out.ctx.Err() == nil && !out.canWriteLocked() {
		out.session.isSending = true
		for out.ctx.Err() == nil && !out.canWriteLocked() {
			out.conn.changed.Wait()
		}
		out.session.isSending = false
		out.conn.changed.Broadcast()
	}
	return out.ctx.Err() == nil
}

func (out *Outgoing) canWriteLocked() bool {
	return out.session.peerWindow > 0 && out.conn.out.hasRoom()
}

// Outcomes waits for the peer's outcomes, and returns all that have come, in order. Each must be answered.
// It returns none once the link has ended and the last have been returned.
func (out *Outgoing) Outcomes() []Outcome { return out.outcomes.await(out.Link) }

// Answer settles the deliveries of outcomes, with the state that they have in the end.
func (out *Outgoing) Answer(state codec.Composite, outcomes ...Outcome) {
	out.observer.Answered(state, outcomes)
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	ids := make([]uint32, 0, len(outcomes))
	for _, o := range outcomes {
		if o.presettled == 0 && !out.hasLeft {
			ids = append(ids, o.id)
		}
	}
	out.session.settleAll(false, ids, state)
	out.releaseLocked(outcomes)
}

// Hold answers an outcome with a state that is not final. The peer may give the delivery another outcome until [Outgoing.Conclude].
func (out *Outgoing) Hold(state codec.Composite, o Outcome) {
	out.observer.Answered(state, []Outcome{o})
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	if o.presettled == 0 && !out.hasLeft {
		out.sendLocked(&codec.Disposition{First: o.id, Last: &o.id, State: state})
		out.session.unsettled[o.id] = sent{out, o.Tag}
		out.unsettled++
	}
	out.releaseLocked([]Outcome{o})
}

// Conclude settles a delivery that is held, unless it or its link is gone by now. Any goroutine may call it.
func (out *Outgoing) Conclude(state codec.Composite, o Outcome) {
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	if s := out.session; s.unsettled[o.id] == (sent{out, o.Tag}) && !out.hasLeft {
		delete(s.unsettled, o.id)
		out.unsettled--
		s.settle(false, o.id, o.id, state)
	}
}

// Unsettled counts the deliveries that wait for the peer's outcome.
func (out *Outgoing) Unsettled() int {
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	return out.unsettled
}

// Forget drops the unsettled deliveries that are over for some other cause. It calls isOver under the connection's mutex.
func (out *Outgoing) Forget(isOver func(Tag) bool) {
	out.conn.mu.Lock()
	defer out.conn.mu.Unlock()
	for id, d := range out.session.unsettled {
		if d.link == out && isOver(d.tag) {
			delete(out.session.unsettled, id)
			out.unsettled--
		}
	}
}

func (out *Outgoing) creditLocked(peer *codec.Flow) {
	if peer.LinkCredit != nil {
		inFlight := out.deliveryCount - orZero(peer.DeliveryCount)
		if int32(inFlight) < 0 {
			inFlight = 0
		}
		out.credit = *peer.LinkCredit - min(inFlight, *peer.LinkCredit)
	}
	out.isDrain = peer.Drain
	if out.demand != nil && (out.isDrain || out.credit == 0) {
		out.endDemand()
		out.demand = nil
	}
	signal(out.wake)
}

func (out *Outgoing) outcomeLocked(id uint32, peer *codec.Disposition) {
	c, s := out.conn, out.session
	o := Outcome{Tag: s.unsettled[id].tag, State: peer.State, Arrived: c.arrival(), id: id}
	delete(s.unsettled, id)
	out.unsettled--
	if out.ctx.Err() != nil {
		return // The handler may have stopped listening. The detach tells the peer.
	}
	if peer.Settled {
		o.presettled = c.presettled.add()
	}
	c.unanswered++
	out.outcomes.addLocked(o)
}

func (out *Outgoing) releaseLocked(outcomes []Outcome) {
	for _, o := range outcomes {
		if o.presettled != 0 {
			out.conn.presettled.done(o.presettled)
			out.conn.changed.Broadcast()
		}
	}
	out.conn.answeredLocked(len(outcomes))
}

// abandonLocked forgets what the handler never heard of.
func (out *Outgoing) abandonLocked() {
	out.session.forget(out)
	out.unsettled = 0
	out.releaseLocked(out.outcomes.takeLocked())
}
