package keeper

import (
	"cmp"
	"container/heap"
	"container/list"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/session/protocol"
)

const (
	// A grant brings up to grantCount messages, and none once it has grantBytes. Most sessions need no other request.
	grantCount, grantBytes = 16, 64 << 10
	// moreBytes does the same for a later request.
	moreBytes = 1 << 20
	// claimPatience is how long an accept by id waits for a release that may be on its way, or for the news of an owner's death.
	claimPatience = 600 * time.Millisecond
	// expiryMargin lets an owner end its expired lock itself, and so count the failed deliveries.
	expiryMargin = 2 * time.Second
	// Counting a suspect's delivery beforehand costs a publish, and a take-over can make every message one.
	// A message that kills its process is near the head of the line, so it is enough to look into the first.
	suspectBurst, suspectsPerSecond = 256, 16
)

// table decides who owns which session, and which messages each owner gets. It does no I/O.
type table struct {
	stock
	// now and lockDuration are set before each call.
	now          time.Time
	lockDuration time.Duration
	// isOpen says that sessions may be granted. Until then they can only be reclaimed.
	isOpen bool
	// sealsAll says that the first release may have left something of any session.
	sealsAll bool

	sessions map[string]*session
	peers    map[string]*peer
	// line has the free sessions with messages, and acceptors those who wait for one.
	line, acceptors list.List
	// hungry and yielding have the owners that wait for a message. The yielding would take another session instead.
	hungry, yielding list.List
	resting          rests
	// wantsNewSession says that sessions are getting second turns, so one that lies deep in the queue should be found.
	wantsNewSession bool
	suspicions      *rate.Limiter

	// wakeAt is when to call expire, or zero. Reads and toUnseal are for the keeper to carry out.
	wakeAt   time.Time
	reads    []read
	toUnseal []string
}

// read is a reply that waits for messages which are not at hand.
type read struct {
	owner   *owner
	reply   protocol.Reply
	entries []*entry
}

func newTable() *table {
	return &table{sessions: map[string]*session{}, peers: map[string]*peer{}, suspicions: rate.NewLimiter(suspectsPerSecond, suspectBurst)}
}

// session returns the one with an id, which it adds if need be. Call review afterwards.
func (t *table) session(id string) *session {
	s := t.sessions[id]
	if s == nil {
		s = &session{id: id}
		t.sessions[id], t.wantsNewSession = s, false
		if t.sealsAll {
			t.seal(s)
		}
	}
	return s
}

func (t *table) seal(s *session) {
	if !s.isSealed {
		s.isSealed, t.toUnseal = true, append(t.toUnseal, s.id)
	}
}

// open begins to grant sessions, those with the oldest messages first.
func (t *table) open() {
	t.isOpen = true
	first := func(s *session) int64 {
		if len(s.entries) == 0 {
			return 0
		}
		return s.entries[0].position
	}
	for _, s := range slices.SortedFunc(maps.Values(t.sessions), func(a, b *session) int { return cmp.Compare(first(a), first(b)) }) {
		if o := s.owner; o != nil {
			t.applyClaims(o)
		}
		t.review(s)
	}
}

// attach enters a client, in place of itself if it was attached, and lets it keep the locks that it reclaims.
func (t *table) attach(name string, reply func(protocol.Reply), reclaims []protocol.Request) *peer {
	before, p := t.peers[name], &peer{reply: reply, owners: map[uint64]*owner{}}
	t.peers[name] = p
	for _, r := range reclaims {
		s := t.session(string(r.Session))
		if before != nil && s.owner != nil && s.owner == before.owners[r.Lock] {
			t.takeBack(s.owner)
		} else if t.isOpen || s.owner != nil { // Another may have owned it since.
			reply(protocol.Reply{Number: r.Lock, Err: buserr.ErrSessionLost})
			t.review(s)
			continue
		}
		o := &owner{peer: p, lock: r.Lock, session: s, claims: r.Sequences}
		s.owner, p.owners[r.Lock] = o, o
		if t.extend(o, r.Left+expiryMargin); t.isOpen {
			t.applyClaims(o)
		}
	}
	if before != nil {
		t.releaseAll(before)
	}
	return p
}

func (t *table) applyClaims(o *owner) {
	for _, sequence := range o.claims {
		if i := slices.IndexFunc(o.session.entries, func(e *entry) bool { return e.sequence == sequence && !e.isOut }); i >= 0 {
			t.setOut(o.session.entries[i], true)
		}
	}
	o.claims = nil
}

// drop frees the sessions of a client that is gone.
func (t *table) drop(name string) {
	p := t.peers[name]
	delete(t.peers, name)
	for _, o := range p.owners {
		t.suspect(o)
	}
	t.releaseAll(p)
}

func (t *table) releaseAll(p *peer) {
	p.reply = func(protocol.Reply) {}
	for _, o := range p.owners { // First these, or they would be granted what the others release.
		if !o.holds() {
			t.release(o)
		}
	}
	for _, o := range p.owners {
		t.release(o)
	}
}

func (t *table) suspect(o *owner) {
	if o.holds() && len(o.session.entries) > 0 && o.session.entries[0].isOut {
		o.session.entries[0].isSuspect = true
	}
}

// accept has a client wait for a lock.
func (t *table) accept(p *peer, r protocol.Request) {
	o := &owner{peer: p, lock: r.Number}
	p.owners[o.lock] = o
	if r.Op == protocol.AcceptNext {
		o.moveTo(&t.acceptors)
		return
	}
	o.session = t.session(string(r.Session))
	o.session.claimants = append(o.session.claimants, o)
	if o.session.isSealed { // Somebody waits for this one, so it goes ahead of the others.
		t.toUnseal = slices.Insert(t.toUnseal, 0, o.session.id)
	}
	if t.review(o.session); !o.holds() {
		t.extend(o, claimPatience)
	}
}

func (t *table) renew(o *owner) { t.extend(o, t.lockDuration+expiryMargin) }

func (t *table) extend(o *owner, d time.Duration) {
	o.until = t.now.Add(d)
	t.wakeBy(o.until)
}

func (t *table) wakeBy(at time.Time) {
	if t.wakeAt.IsZero() || at.Before(t.wakeAt) {
		t.wakeAt = at
	}
}

// release ends a lock, or the wait for one.
func (t *table) release(o *owner) {
	delete(o.peer.owners, o.lock)
	o.moveTo(nil)
	if s := o.session; s != nil {
		s.claimants = slices.DeleteFunc(s.claimants, func(claimant *owner) bool { return claimant == o })
		t.takeBack(o)
		t.review(s)
	}
}

func (t *table) takeBack(o *owner) {
	if !o.holds() {
		return
	}
	for _, e := range o.session.entries {
		t.setOut(e, false)
	}
	o.session.owner = nil
}

// fail is release for one who has not asked for it.
func (t *table) fail(o *owner, err error) {
	o.peer.reply(protocol.Reply{Number: o.lock, Err: err})
	t.release(o)
}

// lent returns the message with a sequence number that an owner has, or nil.
func (t *table) lent(o *owner, sequence int64) *entry {
	if i := slices.IndexFunc(o.session.entries, func(e *entry) bool { return e.isOut && e.sequence == sequence }); i >= 0 {
		return o.session.entries[i]
	}
	return nil
}

// review does for a session whatever a change to it calls for.
func (t *table) review(s *session) {
	if !t.isOpen || t.sessions[s.id] != s {
		return
	}
	isFree := s.owner == nil && !s.isSealed && s.writes == 0
	if isFree && len(s.claimants) == 0 && len(s.entries) > 0 && s.entries[0].due <= t.now.UnixMilli() {
		if s.place == nil {
			s.place = t.line.PushBack(s)
		}
		return
	}
	if s.place != nil {
		t.line.Remove(s.place)
		s.place = nil
	}
	switch {
	case s.owner != nil:
		t.feed(s.owner)
	case !isFree:
	case len(s.claimants) > 0:
		o := s.claimants[0]
		s.claimants = s.claimants[1:]
		t.grant(o, s)
	case len(s.entries) == 0:
		delete(t.sessions, s.id)
	case s.restsUntil != s.entries[0].due:
		s.restsUntil = s.entries[0].due
		heap.Push(&t.resting, rest{s, s.restsUntil})
		t.wakeBy(time.UnixMilli(s.restsUntil))
	}
}

// match gives free sessions to those who wait, and has yielding owners make way for the rest. Call it after each series of changes.
func (t *table) match() {
	for t.line.Len() > 0 && t.acceptors.Len() > 0 {
		s, _ := t.line.Remove(t.line.Front()).(*session)
		s.place, t.wantsNewSession = nil, t.wantsNewSession || s.hasHadTurn
		t.grant(first(&t.acceptors), s)
	}
	for range min(t.line.Len(), t.yielding.Len()) {
		t.answer(first(&t.yielding), protocol.Reply{Yields: true})
	}
}

func first(queue *list.List) *owner {
	o, _ := queue.Front().Value.(*owner)
	return o
}

func (t *table) grant(o *owner, s *session) {
	o.moveTo(nil)
	o.session, s.owner, s.hasHadTurn = s, o, true
	t.renew(o)
	reply := protocol.Reply{Number: o.lock, Session: protocol.Text(s.id)}
	t.lend(s, &reply, t.waiting(s, grantCount, grantBytes))
	o.peer.reply(reply)
}

// feed answers an owner's request for more messages, if there are any.
func (t *table) feed(o *owner) {
	if o.want == nil {
		return
	}
	var reply protocol.Reply
	switch entries := t.waiting(o.session, max(o.want.Count, grantCount), moreBytes); {
	case len(entries) == 0 && o.want.Yields:
		o.moveTo(&t.yielding)
	case len(entries) == 0:
		o.moveTo(&t.hungry)
	case t.lend(o.session, &reply, entries):
		t.answer(o, reply)
	default:
		for _, e := range entries {
			t.setOut(e, true)
		}
		t.reads = append(t.reads, read{o, protocol.Reply{Number: o.want.Number, IsSuspect: t.isSuspect(entries[0])}, slices.Clone(entries)})
		o.want = nil
		o.moveTo(nil)
	}
}

func (t *table) answer(o *owner, reply protocol.Reply) {
	reply.Number, o.want = o.want.Number, nil
	o.moveTo(nil)
	o.peer.reply(reply)
}

// waiting returns the next messages that a session's owner does not have. Only the first may be a suspect. The slice is the session's own.
func (t *table) waiting(s *session, count, bytes int) []*entry {
	start := slices.IndexFunc(s.entries, func(e *entry) bool { return !e.isOut })
	if start < 0 {
		return nil
	}
	end := start + 1
	for bytes -= int(s.entries[start].size); end < min(start+count, len(s.entries)); end++ {
		e := s.entries[end]
		if bytes -= int(e.size); bytes < 0 || e.isOut || e.isSuspect {
			break
		}
	}
	return s.entries[start:end]
}

// lend puts into a reply the first of the entries that are at hand, and reports whether there were any.
func (t *table) lend(s *session, reply *protocol.Reply, entries []*entry) bool {
	reply.Messages = make([]*broker.Message, 0, len(entries))
	for _, e := range entries {
		m := t.atHand(e)
		if m == nil {
			break
		}
		reply.Messages = append(reply.Messages, m)
		t.setOut(e, true)
	}
	if len(reply.Messages) == 0 {
		return false
	}
	reply.IsSuspect = t.isSuspect(entries[0])
	reply.Yields = s.entries[len(s.entries)-1].isOut && t.line.Len() > t.acceptors.Len()
	return true
}

func (t *table) isSuspect(e *entry) bool { return e.isSuspect && t.suspicions.AllowN(t.now, 1) }

// isStarved reports whether somebody waits for what may lie further on in the entity's queue.
func (t *table) isStarved() bool { return t.acceptors.Len()+t.hungry.Len()+t.yielding.Len() > 0 }

// refuseStarved tells them why the keeper cannot read on.
func (t *table) refuseStarved(err error) {
	for t.acceptors.Len() > 0 {
		t.fail(first(&t.acceptors), err)
	}
	for _, queue := range []*list.List{&t.hungry, &t.yielding} {
		for queue.Len() > 0 {
			t.answer(first(queue), protocol.Reply{Err: err})
		}
	}
}

// expire ends the locks, waits and rests whose time is up.
func (t *table) expire() {
	t.wakeAt = time.Time{}
	for _, p := range t.peers {
		for _, o := range p.owners {
			switch {
			case o.until.IsZero():
			case t.now.Before(o.until):
				t.wakeBy(o.until)
			case o.holds():
				t.suspect(o)
				t.fail(o, buserr.ErrSessionLost)
			case o.session.owner != nil, o.session.isTaken:
				t.fail(o, buserr.SessionCannotBeLocked.Mark(
					fmt.Errorf("session %q is locked by another receiver: wait for it to close, or for its lock to expire", o.session.id)))
			default: // It is being made ready.
				t.extend(o, claimPatience)
			}
		}
	}
	for len(t.resting) > 0 && t.resting[0].until <= t.now.UnixMilli() {
		r, _ := heap.Pop(&t.resting).(rest)
		t.review(r.session)
	}
	if len(t.resting) > 0 {
		t.wakeBy(time.UnixMilli(t.resting[0].until))
	}
}

// purge removes the messages that no owner has, and says how many.
func (t *table) purge() (removed int) {
	before := t.total
	for _, s := range t.sessions {
		s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
			if !e.isOut {
				t.discard(e)
			}
			return e.isGone
		})
		t.review(s)
	}
	return before - t.total
}

func (t *table) counts() protocol.Counts {
	counts := protocol.Counts{Waiting: t.total - t.out, Out: t.out}
	for _, p := range t.peers {
		for _, o := range p.owners {
			if o.holds() {
				counts.Owners++
			}
		}
	}
	return counts
}
