package keeper

import (
	"cmp"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/shelf"
)

// stock knows where each message is unacked, and which are to be parked. It does no I/O.
type stock struct {
	// cached returns the message of a parked entry if that is in memory.
	cached func(*shelf.Item) *broker.Message

	// window has the entries that came by the window, in order. Some may have left it since.
	window []*entry
	// slots counts the deliveries that the window holds, and total and out the entries.
	slots, total, out int
	// added counts all that have ever come.
	added int
	// toPark has each session's entries in their order, so that the parked ones always come first.
	toPark []*entry

	// spentSlots and spentItems are for the keeper to ack.
	spentSlots []*slot
	spentItems []*shelf.Item
}

// insert puts an entry in its place in a session. It reports false, and has it acked, if it is a second copy of a parked one.
func (st *stock) insert(s *session, e *entry) bool {
	i := len(s.entries)
	if i > 0 && s.entries[i-1].position >= e.position {
		i, _ = slices.BinarySearchFunc(s.entries, e.position, func(other *entry, position int64) int { return cmp.Compare(other.position, position) })
		if other := s.entries[i]; other.position == e.position && other.sequence == e.sequence {
			st.unhold(e)
			return false
		}
	}
	e.session, s.entries = s, slices.Insert(s.entries, i, e)
	st.total++
	st.added++
	if e.slot != nil {
		st.enterWindow(e)
	}
	return true
}

func (st *stock) enterWindow(e *entry) {
	if e.slot.entries++; e.slot.entries == 1 {
		st.slots++
	}
	if len(st.window) >= 2*windowSize {
		st.window = slices.DeleteFunc(st.window, func(e *entry) bool { return e.slot == nil })
	}
	st.window = append(st.window, e)
}

// remove forgets an entry, and has it acked.
func (st *stock) remove(e *entry) {
	s := e.session
	if i := slices.Index(s.entries, e); i == 0 {
		s.entries[0], s.entries = nil, s.entries[1:]
	} else {
		s.entries = slices.Delete(s.entries, i, i+1)
	}
	st.discard(e)
}

// discard is remove for an entry that the caller takes out of its session.
func (st *stock) discard(e *entry) {
	st.setOut(e, false)
	st.unhold(e)
	st.total--
	e.isGone, e.message = true, nil
}

func (st *stock) unhold(e *entry) {
	if e.item != nil {
		st.spentItems = append(st.spentItems, e.item)
	}
	if e.slot != nil {
		if e.slot.entries--; e.slot.entries == 0 {
			st.slots--
			st.spentSlots = append(st.spentSlots, e.slot)
		}
	}
	e.slot, e.item = nil, nil
}

func (st *stock) setOut(e *entry, isOut bool) {
	switch {
	case isOut && !e.isOut:
		st.out++
	case !isOut && e.isOut:
		st.out--
	}
	e.isOut = isOut
}

// atHand returns an entry's message if it can be handed out without I/O, or else nil.
func (st *stock) atHand(e *entry) *broker.Message {
	switch {
	case e.needsParkingFirst():
		return nil
	case e.message != nil, e.item == nil:
		return e.message
	default:
		return st.cached(e.item)
	}
}

// amend replaces an entry's message, and has it parked.
func (st *stock) amend(e *entry, m *broker.Message) {
	e.message, e.isShed = m, false
	e.describe(m)
	st.park(e)
}

// park has an entry parked, and before it those of its session that are still in the window.
func (st *stock) park(e *entry) {
	entries := e.session.entries
	first := len(entries)
	for e.slot != nil && first > 0 && entries[first-1].slot != nil {
		first--
	}
	for _, earlier := range entries[first:] {
		if earlier == e {
			break
		}
		st.mark(earlier)
	}
	st.mark(e)
}

// parkWindow has the entries parked whose slots test picks, which must be the oldest ones.
func (st *stock) parkWindow(test func(*slot) bool) {
	for _, e := range st.window {
		if e.slot != nil && test(e.slot) {
			st.mark(e)
		}
	}
}

// oldestSlot returns the oldest one that is not about to be parked, or nil.
func (st *stock) oldestSlot() *slot {
	if i := slices.IndexFunc(st.window, func(e *entry) bool { return e.slot != nil && !e.mustPark }); i >= 0 {
		return st.window[i].slot
	}
	return nil
}

func (st *stock) mark(e *entry) {
	if !e.mustPark {
		e.mustPark, st.toPark = true, append(st.toPark, e)
	}
}

// nextToPark returns the next batch. Either all of it is shed or none: a message that is
// fetched again would, after a crash, pass an earlier one that was still in the window.
func (st *stock) nextToPark() []*entry {
	st.toPark = slices.DeleteFunc(st.toPark, func(e *entry) bool { return e.isGone })
	bytes := 0
	for i, e := range st.toPark {
		if bytes >= shelf.BatchBytes || e.isShed != st.toPark[0].isShed {
			return slices.Clone(st.toPark[:i])
		}
		bytes += int(e.size)
	}
	return slices.Clone(st.toPark)
}

// parked takes note that a batch from nextToPark has been stored, each entry as the message at its index.
func (st *stock) parked(batch []*entry, stored []*broker.Message, items []*shelf.Item) {
	st.toPark = slices.Delete(st.toPark, 0, len(batch))
	for i, e := range batch {
		st.unhold(e)
		e.item, e.mustPark = items[i], false
		switch {
		case e.isGone:
			st.unhold(e)
		case e.message == stored[i]:
			e.message = nil
		default: // It was amended meanwhile.
			st.mark(e)
		}
	}
}
