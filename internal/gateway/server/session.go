package server

import (
	"maps"
	"math"
	"slices"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// window is the size of our windows. Credit is what holds a peer back, and each flow renews them.
const window = math.MaxInt32

// session numbers the transfers of its links, and keeps to the peer's window.
type session struct {
	conn                 *Conn
	channel, peerChannel uint16
	// links is by the peer's handle, and handles has our own.
	links   map[uint32]*Link
	handles numbers
	// serving counts the links whose handler has not returned.
	serving int
	// isEnding says that the peer has ended the session, and waits for the handlers.
	isEnding bool

	nextIncomingID, nextOutgoingID, nextDeliveryID uint32
	// peerWindow is how many more transfer frames the peer takes.
	peerWindow uint32
	// isSending says that a message is partly written. Not every client can read two that are interleaved.
	isSending bool
	// unsettled has our deliveries that wait for the peer's outcome.
	unsettled map[uint32]sent
}

type sent struct {
	link *Outgoing
	tag  Tag
}

func beginSession(c *Conn, peerChannel uint16, peer *codec.Begin) *session {
	s := &session{
		conn: c, channel: uint16(c.channels.take()), peerChannel: peerChannel, links: map[uint32]*Link{},
		nextIncomingID: peer.NextOutgoingID, peerWindow: peer.IncomingWindow, unsettled: map[uint32]sent{},
	}
	s.send(&codec.Begin{RemoteChannel: &peerChannel, IncomingWindow: window, OutgoingWindow: window, HandleMax: MaxLinks - 1})
	return s
}

func (s *session) send(body codec.Composite) { s.conn.out.add(s.channel, body, nil) }

func (s *session) handle(frame codec.Frame) error {
	switch body := frame.Body.(type) {
	case *codec.Attach:
		return s.attach(body)
	case *codec.Flow:
		return s.flow(body)
	case *codec.Transfer:
		s.nextIncomingID++
		return s.withLink(body.Handle, func(l *Link) error { return l.transferLocked(body, frame.Payload) })
	case *codec.Disposition:
		s.disposition(body)
		return nil
	case *codec.Detach:
		return s.withLink(body.Handle, func(l *Link) error {
			delete(s.links, body.Handle)
			l.leaveLocked(body.Closed)
			return nil
		})
	case *codec.End:
		delete(s.conn.sessions, s.peerChannel)
		s.isEnding = true
		s.endLinks()
		s.endIfDone()
		return nil
	default:
		return codec.Errorf(codec.IllegalState, "a %T came on channel %d, which has a session", body, frame.Channel)
	}
}

func (s *session) withLink(handle uint32, do func(*Link) error) error {
	if l := s.links[handle]; l != nil {
		return do(l)
	}
	return codec.Errorf(codec.IllegalState, "no link has the handle %d", handle)
}

// attach refuses a link over the limit. A peer that goes on, and does not answer the refusals, loses its connection.
func (s *session) attach(peer *codec.Attach) error {
	c := s.conn
	var refusal error
	switch limit := c.maxLinksLocked(); {
	case s.links[peer.Handle] != nil:
		return codec.Errorf(codec.IllegalState, "the handle %d is in use", peer.Handle)
	case c.links >= limit:
		refusal = codec.Errorf(codec.ResourceLimitExceeded, "this connection may have %d links: close some, or open another connection", limit)
		if c.links >= 2*limit {
			return refusal
		}
	}
	l := newLink(s, peer)
	s.links[peer.Handle] = l
	s.serving++
	c.links++
	if refusal != nil {
		l.finishLocked(refusal)
		return nil
	}
	c.handlers.Go(func() {
		err := c.config.Handler.Serve(l)
		c.mu.Lock()
		defer c.mu.Unlock()
		l.finishLocked(err)
	})
	return nil
}

func (s *session) flow(peer *codec.Flow) error {
	inFlight := s.nextOutgoingID - orZero(peer.NextIncomingID)
	if int32(inFlight) < 0 {
		inFlight = 0
	}
	s.peerWindow = peer.IncomingWindow - min(inFlight, peer.IncomingWindow)
	s.conn.changed.Broadcast()
	if peer.Handle != nil {
		return s.withLink(*peer.Handle, func(l *Link) error {
			l.flowLocked(peer)
			return nil
		})
	}
	if peer.Echo {
		s.send(s.newFlow())
	}
	return nil
}

func (s *session) newFlow() *codec.Flow {
	return &codec.Flow{NextIncomingID: &s.nextIncomingID, IncomingWindow: window, NextOutgoingID: s.nextOutgoingID, OutgoingWindow: window}
}

// disposition passes the peer's outcomes to the links. What it says of its own messages does not matter, since we settle first.
func (s *session) disposition(peer *codec.Disposition) {
	_, isInterim := peer.State.(*codec.Received)
	if !peer.IsReceiver || !peer.Settled && (isInterim || peer.State == nil) {
		return
	}
	span := uint32(0)
	if peer.Last != nil {
		span = *peer.Last - peer.First
	}
	next := uint64(0) // The first offset that is not yet accounted for.
	forgetUpTo := func(end uint64) {
		if next < end && !peer.Settled {
			s.settle(false, peer.First+uint32(next), peer.First+uint32(end-1), s.conn.config.Forgotten)
		}
		next = end + 1
	}
	for _, offset := range s.unsettledWithin(peer.First, span) {
		forgetUpTo(uint64(offset))
		id := peer.First + offset
		s.unsettled[id].link.outcomeLocked(id, peer)
	}
	forgetUpTo(uint64(span) + 1)
}

// unsettledWithin returns, in order, how far each unsettled delivery of a range is from its first. The range may be vast.
func (s *session) unsettledWithin(first, span uint32) (offsets []uint32) {
	if uint64(span) < uint64(len(s.unsettled)) {
		for offset := range span + 1 {
			if _, ok := s.unsettled[first+offset]; ok {
				offsets = append(offsets, offset)
			}
		}
		return offsets
	}
	for id := range s.unsettled {
		if id-first <= span {
			offsets = append(offsets, id-first)
		}
	}
	slices.Sort(offsets)
	return offsets
}

// settle tells the peer the last word on a range of its deliveries or, unless asReceiver, of ours.
func (s *session) settle(asReceiver bool, first, last uint32, state codec.Composite) {
	if rejected, ok := state.(*codec.Rejected); ok {
		state = &codec.Rejected{Error: s.conn.fitLocked(rejected.Error)}
	}
	if !s.isEnding {
		s.send(&codec.Disposition{IsReceiver: asReceiver, First: first, Last: &last, Settled: true, State: state})
	}
}

// settleAll is settle for ids in any order, which it changes. It sends a frame for each run.
func (s *session) settleAll(asReceiver bool, ids []uint32, state codec.Composite) {
	slices.Sort(ids)
	for first, i := 0, 0; i < len(ids); i++ {
		if next := i + 1; next == len(ids) || ids[next] != ids[i]+1 {
			s.settle(asReceiver, ids[first], ids[i], state)
			first = next
		}
	}
}

func (s *session) forget(link *Outgoing) {
	maps.DeleteFunc(s.unsettled, func(_ uint32, d sent) bool { return d.link == link })
}

func (s *session) endLinks() {
	for _, l := range s.links {
		l.leaveLocked(true)
	}
	clear(s.links)
}

// endIfDone answers the peer's end once the handlers have returned.
func (s *session) endIfDone() {
	if s.isEnding && s.serving == 0 {
		s.send(&codec.End{})
		s.conn.channels.giveBack(uint32(s.channel))
	}
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
