package keeper

import (
	"container/list"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/wire"
)

// entry is one message of a session. A keeper may have hundreds of thousands, so it is small.
type entry struct {
	session            *session
	position, sequence int64
	// due is the end of its retry delay in Unix milliseconds, or 0.
	due int64
	// It is unacked either in a slot of the window or as an item of the parked queue.
	slot *slot
	item *shelf.Item
	// message is there while it is in the window, and while a change to it has yet to be parked.
	message *broker.Message
	size    int32
	// isUnique says that another message with its sequence number can only be a duplicate of it.
	isUnique bool
	// isShed says that message lacks its body, for which there was no room.
	isShed bool
	// isSuspect says that an owner may have died of it.
	isSuspect               bool
	isOut, mustPark, isGone bool
}

func newEntry(m *broker.Message, sequence int64) *entry {
	e := &entry{sequence: sequence, isUnique: m.Sequence != 0 && m.MessageID != ""}
	e.describe(m)
	return e
}

func (e *entry) describe(m *broker.Message) {
	e.size, e.due = int32(shelf.Cost(m)), 0 //nolint:gosec // A message has at most 512 MiB.
	if due := wire.Due(m); !due.IsZero() {
		e.due = due.UnixMilli()
	}
}

// needsParkingFirst is for an entry that has no body, or whose ack would have to wait for other copies that rules made of its delivery.
func (e *entry) needsParkingFirst() bool { return e.isShed || e.slot != nil && e.slot.isShared }

// session is what a keeper knows of one session. It is forgotten when it has no message and nobody wants it.
type session struct {
	id      string
	entries []*entry
	owner   *owner
	// claimants have asked for it by its id, and wait.
	claimants []*owner
	// place is its place in the line of free sessions, or nil.
	place *list.Element
	// restsUntil is the due time for which it is among the resting.
	restsUntil int64
	// writes counts the changes to its state that are under way. The next owner waits for them.
	writes int32
	// isSealed says that the first release may have more of it, and isTaken that a client of that release owns it.
	isSealed, isTaken bool
	hasHadTurn        bool
}

// owner is one lock on a session, or the wait for it.
type owner struct {
	peer *peer
	lock uint64
	// session is nil while it waits for any.
	session *session
	// until is the end of the lock or of a claimant's patience. Otherwise it is zero.
	until time.Time
	// want is its unanswered request for more messages, or nil.
	want *protocol.Request
	// place is its place in queue, which is one of the table's.
	place *list.Element
	queue *list.List
	// claims are the messages that it had from an earlier keeper, until the table opens.
	claims []int64
}

func (o *owner) holds() bool { return o.session != nil && o.session.owner == o }

// moveTo makes it wait at the back of a queue, unless it is there, or with nil in none.
func (o *owner) moveTo(queue *list.List) {
	if o.queue == queue {
		return
	}
	if o.queue != nil {
		o.queue.Remove(o.place)
	}
	if o.queue, o.place = queue, nil; queue != nil {
		o.place = queue.PushBack(o)
	}
}

// peer is a client that has attached.
type peer struct {
	reply  func(protocol.Reply)
	owners map[uint64]*owner
	// client is what it calls itself.
	client protocol.Text
}

// rest is a session whose next message waits for a retry.
type rest struct {
	session *session
	until   int64
}

// rests is a heap, with the earliest first.
type rests []rest

func (r *rests) Len() int           { return len(*r) }
func (r *rests) Less(i, j int) bool { return (*r)[i].until < (*r)[j].until }
func (r *rests) Swap(i, j int)      { (*r)[i], (*r)[j] = (*r)[j], (*r)[i] }
func (r *rests) Push(x any)         { *r = append(*r, x.(rest)) } //nolint:forcetypeassert // Only rests are pushed.

func (r *rests) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}
