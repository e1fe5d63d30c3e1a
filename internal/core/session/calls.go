package session

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// calls is what a client has asked of an entity's keeper and what it holds from it, which is all that the next keeper needs to know.
// It does no I/O, and of a local keeper's work only what takes none.
type calls struct {
	// settled is notified when a release or a completion is answered.
	settled syncx.Broadcast

	mu         sync.Mutex
	lastNumber uint64
	pending    map[uint64]*call
	locks      map[uint64]*lock
	// route leads to the keeper, and is nil while none is known.
	route *route
	// unpushed is the route whose outbox has got a request since mu was locked, or nil.
	unpushed *route
	// confirmedAt is the latest time at which the keeper is known to have been one.
	confirmedAt time.Time
	// expiry rings when the time of a lock may be up.
	expiry syncx.Alarm
	// err is set once there will be no more answers.
	err error
}

type call struct {
	request protocol.Request
	// sentAt is zero if the answer could confirm nothing.
	sentAt time.Time
	// done is closed once err is set, and reply filled in. Either is nil if nobody wants it.
	done  chan struct{}
	reply *protocol.Reply
	err   error
}

// spareCalls has blank calls for tellLocked.
var spareCalls = sync.Pool{New: func() any { return &call{} }}

// lock is a session's lock, or the wait for one. The mutex of calls guards all but number and wake.
type lock struct {
	number uint64
	// wake is signalled when the accept is answered, and then when there is news for the receiver.
	wake chan struct{}
	// holder is told once err is set or until has passed. It is nil before the lock has begun, and once it is released.
	holder *Session
	id     string
	// until is the end of the lock, or of the wait for it.
	until time.Time
	// inbox has the messages that the receiver has yet to take, and out the sequence numbers of all that are not known to be completed.
	inbox []broker.Delivery
	out   []int64
	// lastComplete is the latest completion. The keeper answers them in order.
	lastComplete *call
	// asking is the number of its pending accept or request for more messages, or 0. Yields and refusal are news from the last answer.
	asking       uint64
	yields       bool
	refusal, err error
}

func newCalls() *calls {
	cs := &calls{pending: map[uint64]*call{}, locks: map[uint64]*lock{}}
	cs.expiry.Ring = cs.expire
	return cs
}

// attach sends all that follows by a new route. It returns the first requests: the locks to reclaim, and then what is unanswered.
func (cs *calls) attach(r *route) (first []protocol.Request) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.route = r
	for _, l := range cs.locks {
		if cs.pending[l.number] == nil {
			first = append(first, protocol.Request{
				Op: protocol.Reclaim, Lock: l.number, Session: protocol.Text(l.id), Left: time.Until(l.until), Sequences: slices.Clone(l.out),
			})
		}
	}
	for _, number := range slices.Sorted(maps.Keys(cs.pending)) {
		c := cs.pending[number]
		first = append(first, c.sendBy(r))
	}
	return first
}

// detach holds back all that follows until the next attach.
func (cs *calls) detach() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.route = nil
}

// end fails every call and lock, now and from now on.
func (cs *calls) end(err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.err, cs.route = err, nil
	cs.expiry.Stop()
	for _, c := range cs.pending {
		cs.answerLocked(c, protocol.Reply{Err: cs.endedLocked(c.request)})
	}
	for _, l := range cs.locks {
		cs.loseLocked(l)
	}
}

func (cs *calls) endedLocked(r protocol.Request) error {
	if r.Lock != 0 {
		return buserr.ErrSessionLost
	}
	return cs.err
}

// do sends a request, and waits for the answer.
func (cs *calls) do(ctx context.Context, r protocol.Request) (protocol.Reply, error) {
	c := &call{request: r, done: make(chan struct{}), reply: &protocol.Reply{}}
	cs.mu.Lock()
	cs.sendLocked(c)
	cs.unlockAndPush()
	if err := c.wait(ctx); err != nil {
		return protocol.Reply{}, err
	}
	return *c.reply, nil
}

// sendBy returns the request as it is to go out by a route.
func (c *call) sendBy(r *route) protocol.Request {
	request := c.request
	c.request.IsRepeat, c.sentAt = true, r.stamp(request.Op)
	return request
}

func (c *call) wait(ctx context.Context) error {
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// accept asks for a lock, and takes errNoneFree for the answer at a deadline that is not zero. Release the lock, even if it is never granted.
func (cs *calls) accept(r protocol.Request, deadline time.Time) *lock {
	l := &lock{wake: make(chan struct{}, 1), until: deadline}
	cs.mu.Lock()
	defer cs.unlockAndPush()
	l.number, l.asking = cs.lastNumber+1, cs.lastNumber+1
	cs.locks[l.number] = l
	cs.expiry.Set(deadline)
	cs.tellLocked(r)
	return l
}

// answer reports whether an accept has been answered, and why it was refused if it was.
func (cs *calls) answer(l *lock) (isAnswered bool, refusal error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return l.asking == 0 || l.refusal != nil, l.refusal
}

// begin gives a granted lock its holder and its end.
func (cs *calls) begin(l *lock, holder *Session, until time.Time) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if l.holder, l.until = holder, until; l.err != nil {
		holder.lose()
	}
	cs.expiry.Set(until)
}

// expire tells the holders, and those who wait for a lock, whose time is up.
func (cs *calls) expire() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.expiry.Rang()
	now := time.Now()
	for _, l := range cs.locks {
		switch {
		case l.until.IsZero():
		case now.Before(l.until):
			cs.expiry.Set(l.until)
		case l.holder != nil:
			l.holder.lose()
		case l.asking == l.number:
			l.refusal = errNoneFree
			syncx.Signal(l.wake)
		}
	}
}

// holders returns the sessions whose locks are neither lost nor released.
func (cs *calls) holders() (all []*Session) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, l := range cs.locks {
		if l.holder != nil {
			all = append(all, l.holder)
		}
	}
	return all
}

// extend moves a lock's end, unless it has ended.
func (cs *calls) extend(l *lock, until time.Time) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	holds := l.err == nil && time.Now().Before(l.until)
	if holds && until.After(l.until) {
		l.until = until
	}
	return holds
}

// until returns a lock's end, and an error if it is lost before that.
func (cs *calls) until(l *lock) (time.Time, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return l.until, l.err
}

// isConfirmed reports whether the keeper has lately shown that it is one. If not, another may have given this client's sessions away.
func (cs *calls) isConfirmed() bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return time.Since(cs.confirmedAt) < protocol.Lease
}

// confirm has the keeper show that, unless it has lately.
func (cs *calls) confirm(ctx context.Context) (err error) {
	if !cs.isConfirmed() {
		_, err = cs.do(ctx, protocol.Request{Op: protocol.Ping})
	}
	return err
}

// take appends the messages that have come for a lock.
func (cs *calls) take(l *lock, into []broker.Delivery) ([]broker.Delivery, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(into) == 0 {
		into = l.inbox
	} else {
		into = append(into, l.inbox...)
	}
	l.inbox = nil
	return into, l.err
}

// want asks for more messages, unless some are there or on their way. It returns ErrYield only to one who yields.
func (cs *calls) want(l *lock, n int, yields bool) (err error) {
	cs.mu.Lock()
	defer cs.unlockAndPush()
	switch {
	case len(l.inbox) > 0, l.asking != 0, l.err != nil:
	case l.refusal != nil:
		err, l.refusal = l.refusal, nil
	case l.yields && yields:
		err, l.yields = ErrYield, false
	default:
		l.asking = cs.lastNumber + 1
		cs.tellLocked(protocol.Request{Op: protocol.More, Lock: l.number, Count: n, Yields: yields})
	}
	return cmp.Or(l.err, err)
}

// complete has a message acked.
func (cs *calls) complete(l *lock, sequence int64) error {
	c := &call{request: protocol.Request{Op: protocol.Complete, Lock: l.number, Sequences: []int64{sequence}}, done: make(chan struct{})}
	cs.mu.Lock()
	defer cs.unlockAndPush()
	if l.err == nil {
		l.lastComplete = c
		cs.sendLocked(c)
	}
	return l.err
}

// flush returns once the broker has a lock's acks so far.
func (cs *calls) flush(ctx context.Context, l *lock) error {
	cs.mu.Lock()
	last := l.lastComplete
	cs.mu.Unlock()
	if last == nil {
		return nil
	}
	return last.wait(ctx)
}

// release frees a lock with the changes to its messages. If there are any, it returns the call.
func (cs *calls) release(l *lock, changed []*broker.Message) *call {
	cs.mu.Lock()
	defer cs.unlockAndPush()
	// A keeper does not answer what waited for a lock that is released.
	if delete(cs.pending, l.asking); l.asking == l.number {
		delete(cs.locks, l.number)
	}
	l.holder = nil
	r := protocol.Request{Op: protocol.Release, Lock: l.number, Messages: changed}
	if len(changed) == 0 {
		cs.tellLocked(r)
		return nil
	}
	c := &call{request: r, done: make(chan struct{})}
	cs.sendLocked(c)
	return c
}

// awaitSettled returns once no release or completion is unanswered.
func (cs *calls) awaitSettled(ctx context.Context) {
	isSettling := func(c *call) bool { return c.request.Op == protocol.Release || c.request.Op == protocol.Complete }
	for {
		settled := cs.settled.Next()
		cs.mu.Lock()
		isBusy := slices.ContainsFunc(slices.Collect(maps.Values(cs.pending)), isSettling)
		cs.mu.Unlock()
		if !isBusy {
			return
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return
		}
	}
}

// tellLocked is sendLocked for a request whose answer goes to its lock alone. So nobody keeps the call, and it can serve again.
func (cs *calls) tellLocked(r protocol.Request) {
	c, _ := spareCalls.Get().(*call)
	c.request = r
	cs.sendLocked(c)
}

// sendLocked numbers a call and puts it into the outbox. It goes out at unlockAndPush.
func (cs *calls) sendLocked(c *call) {
	cs.lastNumber++
	c.request.Number = cs.lastNumber
	switch cs.pending[cs.lastNumber] = c; {
	case cs.err != nil:
		cs.answerLocked(c, protocol.Reply{Err: cs.endedLocked(c.request)})
	case cs.route != nil:
		cs.route.outbox.Add(c.sendBy(cs.route))
		cs.unpushed = cs.route
	}
}

// unlockAndPush does so in this order, since a local keeper answers from within the push.
func (cs *calls) unlockAndPush() {
	r := cs.unpushed
	cs.unpushed = nil
	cs.mu.Unlock()
	r.push()
}

// deliver takes in a reply that has come by a route.
func (cs *calls) deliver(r *route, reply protocol.Reply) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.pending[reply.Number]
	switch {
	case r != cs.route:
	case c != nil:
		if c.sentAt.After(cs.confirmedAt) {
			cs.confirmedAt = c.sentAt
		}
		cs.answerLocked(c, reply)
	case reply.Err != nil && cs.locks[reply.Number] != nil:
		cs.loseLocked(cs.locks[reply.Number])
	}
}

func (cs *calls) answerLocked(c *call, reply protocol.Reply) {
	delete(cs.pending, c.request.Number)
	if l := cs.locks[cmp.Or(c.request.Lock, c.request.Number)]; l != nil {
		cs.applyLocked(l, c.request, reply)
	}
	if c.reply != nil {
		*c.reply = reply
	}
	if c.request.Op == protocol.Release || c.request.Op == protocol.Complete {
		cs.settled.Notify()
	}
	if c.err = reply.Err; c.done != nil {
		close(c.done)
	} else {
		*c = call{}
		spareCalls.Put(c)
	}
}

func (cs *calls) applyLocked(l *lock, r protocol.Request, reply protocol.Reply) {
	switch r.Op {
	case protocol.Accept, protocol.AcceptNext:
		// It is good for reclaiming until the one who waits has set its real end.
		if l.id, l.until = string(reply.Session), time.Now().Add(protocol.Grace); reply.Err != nil {
			cs.loseLocked(l)
		}
		l.receive(reply)
	case protocol.More:
		l.receive(reply)
	case protocol.Complete:
		if i := slices.Index(l.out, r.Sequences[0]); reply.Err != nil {
			cs.loseLocked(l)
		} else if i == 0 {
			l.out = l.out[1:]
		} else if i > 0 {
			l.out = slices.Delete(l.out, i, i+1)
		}
	case protocol.Release:
		delete(cs.locks, l.number)
	default:
	}
}

func (l *lock) receive(reply protocol.Reply) {
	for i, m := range reply.Messages {
		sequence := wire.Sequence(m)
		l.out = append(l.out, sequence)
		l.inbox = append(l.inbox, broker.Delivery{Message: m, Tag: uint64(sequence), Redelivered: i == 0 && reply.IsSuspect}) //nolint:gosec // Its bits are what matters.
	}
	l.asking, l.refusal, l.yields = 0, reply.Err, reply.Yields
	syncx.Signal(l.wake)
}

func (cs *calls) loseLocked(l *lock) {
	delete(cs.locks, l.number)
	l.err, l.inbox = buserr.ErrSessionLost, nil
	if syncx.Signal(l.wake); l.holder != nil {
		l.holder.lose()
	}
}
