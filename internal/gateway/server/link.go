package server

import (
	"context"
	"errors"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// errLeft is the cause of a link's end if that is the peer's doing, or the connection's.
var errLeft = errors.New("the link has ended")

// Link is a link that the peer has asked for. Its handler answers with [Link.AcceptIncoming] or [Outgoing.Accept].
type Link struct {
	// Request is the peer's attach. It never changes.
	Request *codec.Attach

	conn     *Conn
	session  *session
	handle   uint32
	ctx      context.Context
	cancel   context.CancelCauseFunc
	observer LinkObserver
	// One of these is set, as the peer's role has it.
	incoming *Incoming
	outgoing *Outgoing

	isAccepted bool
	// hasLeft says that the peer has detached, and isFinished that we have.
	hasLeft, isFinished bool
	// isSuspended says that the peer has detached without closing, which the answer must match.
	isSuspended bool
	// deliveryCount and credit are the standard's, whichever way the messages go.
	deliveryCount, credit uint32
}

func newLink(s *session, peer *codec.Attach) *Link {
	l := &Link{Request: peer, conn: s.conn, session: s, handle: s.handles.take(), observer: unobserved{}}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	if peer.IsReceiver {
		l.outgoing = &Outgoing{Link: l, wake: make(chan struct{}, 1), outcomes: newInbox[Outcome]()}
	} else {
		l.incoming = &Incoming{Link: l, deliveries: newInbox[Delivery]()}
		l.deliveryCount = orZero(peer.InitialDeliveryCount)
	}
	if observer := s.conn.observer; observer != nil {
		l.observer = observer.Attached(l)
	}
	return l
}

// Context ends when the link does.
func (l *Link) Context() context.Context { return l.ctx }

// Address is that of our end: the source of what the peer receives, or the target of what it sends.
func (l *Link) Address() string {
	if l.Request.IsReceiver {
		return orZero(l.Request.Source).Address
	}
	target, _ := l.Request.Target.(*codec.Target)
	return orZero(target).Address
}

// SharesSession reports whether two links are on the same session.
func (l *Link) SharesSession(other *Link) bool { return l.session == other.session }

// Close ends the link's context. The peer is told the fault when the handler returns.
func (l *Link) Close(fault *codec.Error) {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	l.stopLocked(fault)
}

// ReportFailure tells the connection's [Observer] of a fault that the handler has told the peer in a message.
func (l *Link) ReportFailure(fault *codec.Error) { l.observer.Failed(fault) }

// AwaitPresettled waits until the handlers have dealt with the outcomes that the peer has given so far, on any
// link of the connection, without waiting for an answer. Such a peer expects its next request to find them done.
func (l *Link) AwaitPresettled() {
	c := l.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for last := c.presettled.last; l.ctx.Err() == nil && c.presettled.hasOpenUpTo(last); {
		c.changed.Wait()
	}
}

// AcceptIncoming accepts a link on which the peer sends, and gives it credit.
func (l *Link) AcceptIncoming(maxMessageSize int, properties codec.Map) *Incoming {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	l.incoming.maxSize = maxMessageSize
	l.answerLocked(&codec.Attach{Source: l.Request.Source, Target: l.Request.Target, MaxMessageSize: uint64(maxMessageSize), Properties: properties})
	l.incoming.grantLocked()
	return l.incoming
}

// Outgoing returns a link on which the peer receives, for the handler to accept.
func (l *Link) Outgoing() *Outgoing { return l.outgoing }

func (l *Link) answerLocked(answer *codec.Attach) {
	peer := l.Request
	answer.Name, answer.Handle, answer.IsReceiver = peer.Name, l.handle, !peer.IsReceiver
	answer.SenderSettleMode, answer.ReceiverSettleMode = peer.SenderSettleMode, peer.ReceiverSettleMode
	if peer.IsReceiver {
		answer.InitialDeliveryCount = new(uint32)
	}
	l.isAccepted = true
	l.sendLocked(answer)
}

func (l *Link) sendLocked(body codec.Composite) {
	if !l.session.isEnding && l.conn.cause == nil {
		l.session.send(body)
	}
}

func (l *Link) sendFlowLocked(drain bool) {
	if l.isAccepted && l.ctx.Err() == nil {
		flow := l.session.newFlow()
		flow.Handle, flow.DeliveryCount, flow.LinkCredit, flow.Drain = &l.handle, &l.deliveryCount, &l.credit, drain
		l.sendLocked(flow)
	}
}

func (l *Link) flowLocked(peer *codec.Flow) {
	if l.outgoing != nil {
		l.outgoing.creditLocked(peer)
	}
	if peer.Echo {
		l.sendFlowLocked(false)
	}
}

func (l *Link) transferLocked(peer *codec.Transfer, payload []byte) error {
	if l.incoming == nil {
		return codec.Errorf(codec.IllegalState, "a message came on link %.100q, on which the peer receives", l.Request.Name)
	}
	return l.incoming.receiveLocked(peer, payload)
}

// stopLocked ends the context, and with it whatever the handler waits for.
func (l *Link) stopLocked(cause error) {
	l.cancel(cause)
	if l.incoming != nil {
		l.incoming.dropPartialLocked()
	}
	l.conn.changed.Broadcast()
}

// leaveLocked notes that the peer's end is gone.
func (l *Link) leaveLocked(isClosed bool) {
	l.hasLeft, l.isSuspended = true, !isClosed
	l.stopLocked(errLeft)
	l.releaseIfDoneLocked()
}

// finishLocked detaches our end, when the handler has returned.
func (l *Link) finishLocked(err error) {
	l.stopLocked(err)
	cause := context.Cause(l.ctx)
	fault, isFault := errors.AsType[*codec.Error](cause)
	if !isFault && err != nil && errors.Is(cause, err) && !errors.Is(cause, errLeft) {
		fault = codec.Errorf(codec.InternalError, "%v", err)
	}
	l.observer.Detached(fault)
	if !l.isAccepted {
		l.answerLocked(&codec.Attach{})
	}
	l.sendLocked(&codec.Detach{Handle: l.handle, Closed: !l.isSuspended, Error: l.conn.fitLocked(fault)})
	if l.incoming != nil {
		l.incoming.abandonLocked()
	} else {
		l.outgoing.abandonLocked()
	}
	l.isFinished = true
	l.releaseIfDoneLocked()
	l.session.serving--
	l.session.endIfDone()
}

func (l *Link) releaseIfDoneLocked() {
	if l.hasLeft && l.isFinished {
		l.session.handles.giveBack(l.handle)
		l.conn.links--
	}
}

// inbox passes what the reader has read to a link's handler. Conn.mu guards items.
type inbox[T any] struct {
	items []T
	wake  chan struct{}
}

func newInbox[T any]() inbox[T] { return inbox[T]{wake: make(chan struct{}, 1)} }

func (b *inbox[T]) addLocked(item T) {
	b.items = append(b.items, item)
	signal(b.wake)
}

func (b *inbox[T]) takeLocked() (items []T) {
	items, b.items = b.items, nil
	return items
}

// await returns all that waits. It returns none only when the link has ended and no more will come.
func (b *inbox[T]) await(l *Link) []T {
	for {
		l.conn.mu.Lock()
		items, hasEnded := b.takeLocked(), l.ctx.Err() != nil
		l.conn.mu.Unlock()
		if len(items) > 0 || hasEnded {
			return items
		}
		select {
		case <-b.wake:
		case <-l.ctx.Done():
		}
	}
}
