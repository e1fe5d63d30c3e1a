package server

import (
	"bytes"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// Credit is how many messages a peer may have unsettled on one link. UntrustedCredit stands in for it until [Conn.TrustUntil] is called.
const (
	Credit          = 256
	UntrustedCredit = 4
)

// Incoming is a link on which the peer sends.
type Incoming struct {
	*Link
	maxSize    int
	deliveries inbox[Delivery]
	// unsettled counts the whole deliveries that the handler has yet to settle.
	unsettled int
	// current is the delivery whose last frame is still to come, or nil. Its payload so far is in parts.
	current *Delivery
	parts   [][]byte
	size    int
}

// Delivery is a message from the peer.
type Delivery struct {
	Format uint32
	// Presettled says that the peer will not hear the outcome.
	Presettled bool
	// State is nil unless the delivery is part of a transaction.
	State   codec.Composite
	Payload []byte
	// Arrived is when its last frame came. It is set only for an [Observer].
	Arrived time.Time

	id uint32
}

// Receive waits for deliveries, and returns all that have come, in order. Each must be settled.
// It returns none once the link has ended and the last have been returned.
func (in *Incoming) Receive() []Delivery { return in.deliveries.await(in.Link) }

// Settle gives deliveries their outcome, and the peer credit for more.
// If a presettled one is rejected, the link is closed, since the peer would not learn of it otherwise.
func (in *Incoming) Settle(state codec.Composite, deliveries ...Delivery) {
	in.observer.Settled(state, deliveries)
	in.conn.mu.Lock()
	defer in.conn.mu.Unlock()
	ids := make([]uint32, 0, len(deliveries))
	for _, d := range deliveries {
		if rejected, ok := state.(*codec.Rejected); ok && d.Presettled {
			in.stopLocked(rejected.Error)
		} else if !d.Presettled && !in.hasLeft {
			ids = append(ids, d.id)
		}
	}
	in.session.settleAll(true, ids, state)
	in.releaseLocked(deliveries)
	in.grantLocked()
}

func (in *Incoming) releaseLocked(deliveries []Delivery) {
	c := in.conn
	if c.held > maxHeld {
		c.changed.Broadcast()
	}
	for i := range deliveries {
		c.held -= len(deliveries[i].Payload)
	}
	in.unsettled -= len(deliveries)
	c.answeredLocked(len(deliveries))
}

// grantLocked renews the credit when half of it can be.
func (in *Incoming) grantLocked() {
	most := uint32(Credit)
	if in.conn.trustedUntil.IsZero() {
		most = UntrustedCredit
	}
	if room := most - uint32(in.unsettled); room >= in.credit+most/2 || in.credit == 0 && room > 0 {
		in.credit = room
		in.sendFlowLocked(false)
	}
}

// receiveLocked takes one frame of a delivery. Its error ends the connection.
func (in *Incoming) receiveLocked(peer *codec.Transfer, payload []byte) error {
	c := in.conn
	switch {
	case in.ctx.Err() != nil, c.farewell != nil:
		return nil
	case in.current == nil && peer.DeliveryID == nil:
		return codec.Errorf(codec.IllegalState, "a message's first frame has no delivery id")
	case in.current == nil && in.credit == 0:
		in.stopLocked(codec.Errorf(codec.TransferLimitExceeded, "a message came without credit: wait for a flow"))
		return nil
	case in.size+len(payload) > in.maxSize:
		in.stopLocked(codec.Errorf(codec.MessageSizeExceeded, "a message is over the limit of %d bytes: make it smaller", in.maxSize))
		return nil
	case c.partial > maxHeld+in.maxSize:
		return codec.Errorf(codec.ResourceLimitExceeded, "messages that are partly sent have over %d bytes: send fewer large ones at once", maxHeld)
	case in.current == nil:
		in.current = &Delivery{Format: peer.MessageFormat, id: *peer.DeliveryID}
	}
	d := in.current
	d.Presettled = d.Presettled || peer.Settled
	if peer.State != nil {
		d.State = peer.State
	}
	if peer.More && !peer.Aborted {
		in.addPartLocked(payload)
		return nil
	}
	if d.Payload = payload; in.parts != nil {
		d.Payload = bytes.Join(append(in.parts, payload), nil)
	}
	in.dropPartialLocked()
	in.deliveryCount++
	in.credit--
	if peer.Aborted {
		in.grantLocked()
		return nil
	}
	in.unsettled++
	c.unanswered++
	c.held += len(d.Payload)
	d.Arrived = c.arrival()
	in.deliveries.addLocked(*d)
	return nil
}

// addPartLocked copies a small part, which would otherwise hold on to far more memory than is counted.
func (in *Incoming) addPartLocked(payload []byte) {
	switch last := len(in.parts) - 1; {
	case len(payload) >= MaxFrameSize/2:
		in.parts = append(in.parts, payload)
	case last >= 0:
		in.parts[last] = append(in.parts[last], payload...)
	default:
		in.parts = append(in.parts, bytes.Clone(payload))
	}
	in.size += len(payload)
	in.conn.partial += len(payload)
}

func (in *Incoming) dropPartialLocked() {
	in.conn.partial -= in.size
	in.current, in.parts, in.size = nil, nil, 0
}

// abandonLocked forgets the deliveries that the handler never took.
func (in *Incoming) abandonLocked() { in.releaseLocked(in.deliveries.takeLocked()) }
