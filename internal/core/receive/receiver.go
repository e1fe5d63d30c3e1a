package receive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/wire"
)

// MaxReceive is the most messages that one call returns.
const MaxReceive = 5000

var (
	// ErrReceiverClosed is for a call on a Receiver that has been closed.
	ErrReceiverClosed = buserr.Errorf(buserr.CodeClosed, "the receiver is closed: make a new one")

	errNotLocked = buserr.Errorf(buserr.CodeLockLost, "the message has no lock (status code 410): only one that was received in peek-lock mode can be settled or renewed")
	errIsDead    = buserr.NotAllowed.Mark(errors.New("the message is dead-lettered already: complete or abandon it"))
)

// Receiver receives from an entity, its dead-letter queue or one session.
// It is safe for concurrent use, but only one Receive can run at a time.
type Receiver struct {
	consumer  *entityConsumer
	options   Options
	receiving atomic.Bool
	closed    syncx.Latch
	settled   settlements

	// peeking guards the pagers: that of the peeks without a sequence number, and that of the latest with one. A peek makes them.
	peeking             syncx.Mutex
	inOrder, bySequence *pager
}

// Deletes reports whether the receiver is in receive-and-delete mode.
func (r *Receiver) Deletes() bool { return r.options.Deletes }

// IsLastDelivery reports whether a failure of this delivery dead-letters the message.
func (r *Receiver) IsLastDelivery(m *Received) bool {
	return r.consumer.origin.entry().IsExhausted(m.DeliveryCount)
}

// Receive waits for a message, then gathers up to n for at most gather. It
// returns messages or an error, never both.
func (r *Receiver) Receive(ctx context.Context, n int, gather time.Duration) ([]Received, error) {
	if err := checkCount(n); err != nil {
		return nil, err
	}
	if !r.receiving.CompareAndSwap(false, true) {
		return nil, buserr.ErrAlreadyReceiving
	}
	defer r.receiving.Store(false)
	r.consumer.inventory.beginReceive()
	defer r.consumer.inventory.endReceive()
	for {
		got, err := r.gather(ctx, n, gather)
		if received := r.consumer.handOut(ctx, got, r.options.Deletes); len(received) > 0 {
			return received, nil
		}
		if err != nil {
			return nil, r.explain(ctx, err)
		}
	}
}

// ReceiveDeferred receives the deferred messages with the given sequence
// numbers: all of them, but for those that have expired, or none.
func (r *Receiver) ReceiveDeferred(ctx context.Context, sequences []int64) ([]Received, error) {
	if err := r.check(ctx); err != nil || len(sequences) == 0 {
		return nil, err
	}
	c := r.consumer
	e, err := c.origin.freshEntry(ctx, true)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	picked, err := pickDeferred(ctx, c, sequences)
	if err == nil {
		picked, err = c.screener.screen(ctx, e, picked)
	}
	if received := c.handOut(ctx, picked, r.options.Deletes); len(received) > 0 || err == nil && len(picked) == 0 {
		return received, nil
	}
	return nil, c.origin.explain(cmp.Or(err, c.inventory.check(), broker.ErrClosed))
}

// Peek returns up to n messages without locking them: those with the lowest sequence
// numbers from one on, or else the next in the queue after those that earlier calls returned.
func (r *Receiver) Peek(ctx context.Context, n int, from *int64) ([]Received, error) {
	if err := cmp.Or(checkCount(n), r.check(ctx)); err != nil {
		return nil, err
	}
	if err := r.peeking.Lock(ctx); err != nil {
		return nil, err
	}
	defer r.peeking.Unlock()
	r.inOrder = cmp.Or(r.inOrder, &pager{})
	pages := r.inOrder
	if from != nil {
		if r.bySequence == nil || !r.bySequence.continuesAt(*from) {
			r.bySequence = &pager{bySequence: true, from: *from}
		}
		pages = r.bySequence
	}
	page, err := peekPage(ctx, r.consumer, pages, n)
	return page, r.explain(ctx, err)
}

// Complete removes a locked message, and returns once the broker has the ack. Concurrent calls share their round trips.
// Like Abandon, Defer and DeadLetter, it may be repeated on this receiver, unless that is Isolated.
func (r *Receiver) Complete(ctx context.Context, token Token) error {
	return r.ack(ctx, token).wait(ctx)
}

// CompleteWithoutWaiting is Complete for a caller that could do nothing about a lost ack,
// after which the message comes again. It waits only for a message that has an attempt record.
func (r *Receiver) CompleteWithoutWaiting(ctx context.Context, token Token) error {
	p := r.ack(ctx, token)
	if p.ack.message == nil || !p.ack.message.hasRecord {
		return p.err
	}
	return p.wait(ctx)
}

// Ack sends the acks of locked messages, and does not wait. The Receipt says what became of them.
func (r *Receiver) Ack(ctx context.Context, tokens []Token) Receipt {
	receipt := make(Receipt, len(tokens))
	for i, token := range tokens {
		receipt[i] = r.ack(ctx, token)
	}
	return receipt
}

// Abandon ends a lock with a failed delivery.
func (r *Receiver) Abandon(ctx context.Context, token Token, properties map[string]any) error {
	return r.settle(ctx, token, wasAbandoned, properties, func(mv mover, m *unackedMessage) error {
		return mv.fail(ctx, m, failure{mustStore: len(properties) > 0})
	})
}

// Retry is Abandon with a delay, and a cause for the description of a dead letter.
func (r *Receiver) Retry(ctx context.Context, token Token, after time.Duration, cause string) error {
	return r.settle(ctx, token, unrepeatable, nil, func(mv mover, m *unackedMessage) error {
		return mv.fail(ctx, m, failure{delay: min(after, delay.Max-time.Second), cause: cause})
	})
}

// Release ends the lock of a message that the user's code never got, so it counts no delivery.
func (r *Receiver) Release(ctx context.Context, token Token) error {
	return r.settle(ctx, token, unrepeatable, nil, func(mv mover, m *unackedMessage) error {
		if m.hasRecord { // Its record has counted this delivery beforehand.
			mv.records.write(ctx, m, m.attempts)
		}
		mv.inventory.putBack(0, m)
		return nil
	})
}

// DeadLetter moves a locked message to the dead-letter queue, with the delivery count that it has.
// A reason or a description among the properties takes the place of the argument.
func (r *Receiver) DeadLetter(ctx context.Context, token Token, reason, description string, properties map[string]any) error {
	ownReason, ownDescription := wire.ReasonAmong(properties)
	reason, description = *cmp.Or(ownReason, &reason), *cmp.Or(ownDescription, &description)
	return r.settle(ctx, token, wasDeadLettered, wire.WithoutReason(properties), func(mv mover, m *unackedMessage) error {
		if mv.origin.isDeadLetters {
			return errIsDead
		}
		return mv.deadLetter(ctx, pendingDeadLetter{m, reason, description})
	})
}

// Defer sets a locked message aside until it is asked for by its sequence number.
func (r *Receiver) Defer(ctx context.Context, token Token, properties map[string]any) error {
	return r.settle(ctx, token, wasDeferred, properties, func(mv mover, m *unackedMessage) error {
		// The next delivery counts one higher, but deferring never dead-letters.
		if !mv.origin.entry().IsExhausted(m.attempts + 1) {
			m.attempts++
		}
		return mv.deferMessage(ctx, m)
	})
}

// Renew extends a lock, and returns its new end.
func (r *Receiver) Renew(ctx context.Context, token Token) (time.Time, error) {
	c, err := r.issuerOf(ctx, token)
	if err != nil {
		return time.Time{}, err
	}
	o := &c.origin
	if o.session != nil {
		return o.session.Renew(ctx)
	}
	e := o.entry()
	if err := o.Usage.Touch(ctx, e, true); err != nil {
		return time.Time{}, o.explain(err)
	}
	return c.inventory.renew(token, e.LockDuration())
}

// CheckLock fails unless a lock still holds. It does no I/O.
func (r *Receiver) CheckLock(ctx context.Context, token Token) error {
	c, err := r.issuerOf(ctx, token)
	if err == nil && !c.inventory.holds(token) {
		return buserr.ErrLockLost
	}
	return err
}

// Close ends the receiver's calls and gives back what was prefetched for it. Its locks stay.
func (r *Receiver) Close(ctx context.Context) error {
	c := r.consumer
	tasks := c.origin.Transport.Tasks
	if !r.closed.Set() || !c.service.leave(c) || tasks.IsClosing() {
		return nil
	}
	// The work goes on if ctx ends, so that is no failure to close.
	_ = tasks.Finish(ctx, func(ctx context.Context) error {
		c.releasePrefetched(ctx, true)
		return nil
	})
	return nil
}

func (r *Receiver) check(ctx context.Context) error {
	if r.closed.IsSet() {
		return ErrReceiverClosed
	}
	if err := r.consumer.inventory.check(); err != nil {
		return err
	}
	return r.consumer.origin.Transport.Tasks.Check(ctx)
}

func (r *Receiver) explain(ctx context.Context, err error) error {
	o := &r.consumer.origin
	return o.Transport.WithCaseHint(ctx, o.queue, o.explain(err))
}

// gather picks and screens messages until it has n, or has had some for so long. It may return messages with an error.
func (r *Receiver) gather(ctx context.Context, n int, gather time.Duration) (got []*unackedMessage, err error) {
	c := r.consumer
	var gathered <-chan time.Time
	for {
		if err := r.check(ctx); err != nil {
			return got, err
		}
		e, err := c.origin.freshEntry(ctx, true)
		if err == nil {
			err = c.origin.checkReceivable(e)
		}
		if err != nil {
			return got, err
		}
		if picked := c.inventory.pick(n - len(got)); len(picked) > 0 {
			if picked, err = c.screener.screen(ctx, e, picked); got == nil {
				got = picked
			} else {
				got = append(got, picked...)
			}
			if err != nil || len(got) == n {
				return got, err
			}
			continue
		}
		if len(got) > 0 && gathered == nil {
			if gather <= 0 {
				return got, nil
			}
			gathered = time.After(gather)
		}
		if err := c.prefetcher.ensurePrefetch(ctx, e, n-len(got)); err != nil {
			return got, err
		}
		if !r.wait(ctx, gathered) {
			return got, nil
		}
	}
}

// wait reports false if the time to gather is over. All else is a cause to look again.
func (r *Receiver) wait(ctx context.Context, gathered <-chan time.Time) bool {
	c := r.consumer
	var keepAlive <-chan time.Time
	if interval := c.origin.keepAliveEvery(); interval > 0 {
		keepAlive = time.After(interval)
	}
	select {
	case <-gathered:
		return false
	case <-c.inventory.wake:
	case <-keepAlive:
	case <-ctx.Done():
	case <-r.closed.Done():
	case <-c.inventory.ended.Done():
	}
	return true
}

// issuerOf returns the consumer that gave out a token, which is most often the receiver's own.
func (r *Receiver) issuerOf(ctx context.Context, token Token) (*entityConsumer, error) {
	own := r.consumer
	if token == (Token{}) {
		return nil, errNotLocked
	}
	if err := own.origin.Transport.Tasks.Check(ctx); err != nil {
		return nil, err
	}
	if tableOf(token) == own.id() {
		return own, nil
	}
	c := own.service.issuerOf(token)
	if c == nil || r.options.Isolated && (c.origin.ref != own.origin.ref || c.origin.queue != own.origin.queue) {
		return nil, buserr.ErrLockLost
	}
	return c, nil
}

func (r *Receiver) ack(ctx context.Context, token Token) (p pendingAck) {
	p.consumer, p.err = r.issuerOf(ctx, token)
	r.settled.mu.Lock()
	defer r.settled.mu.Unlock()
	if p.err == nil {
		p.ack, p.err = p.consumer.inventory.complete(token)
	}
	if p.err == nil && !r.options.Isolated {
		r.settled.add(settlement{token, wasCompleted, p.ack.message.channel, p.ack.number})
	} else if errors.Is(p.err, buserr.ErrLockLost) {
		if first, ok := r.settled.find(token, wasCompleted); ok {
			return pendingAck{repeats: new(first)}
		}
	}
	return p
}

// settle is unlockAndMove, except that it is no error to repeat a settlement with the same outcome.
func (r *Receiver) settle(ctx context.Context, token Token, how outcome, properties map[string]any, move func(mover, *unackedMessage) error) error {
	err := r.unlockAndMove(ctx, token, properties, move)
	if how == unrepeatable || r.options.Isolated {
		return err
	}
	r.settled.mu.Lock()
	if err == nil {
		defer r.settled.mu.Unlock()
		r.settled.add(settlement{token: token, outcome: how})
		return nil
	}
	first, isRepeat := r.settled.find(token, how)
	r.settled.mu.Unlock()
	switch {
	case !isRepeat:
		return err
	case first.outcome == wasCompleted: // That holds only if the broker has its ack.
		return pendingAck{repeats: &first}.wait(ctx)
	default:
		return nil
	}
}

// unlockAndMove takes a message out of its lock, with changed properties, for move to
// dispose of. If that fails, the message is locked as it was.
func (r *Receiver) unlockAndMove(ctx context.Context, token Token, properties map[string]any, move func(mover, *unackedMessage) error) error {
	c, err := r.issuerOf(ctx, token)
	if err != nil {
		return err
	}
	m := c.inventory.unlock(token)
	if m == nil {
		return buserr.ErrLockLost
	}
	msg, attempts, edited := m.msg, m.attempts, m.edited
	if len(properties) > 0 {
		d := wire.Redraft(m.msg)
		if err = d.SetProperties(properties); err != nil {
			err = buserr.ArgumentError.Mark(err)
		}
		m.msg, m.edited = &d.Message, true
	}
	if err == nil {
		if err = move(c.mover, m); err == nil {
			return nil
		}
	}
	m.msg, m.attempts, m.edited = msg, attempts, edited
	if !c.inventory.relock(token, m) {
		return buserr.ErrLockLost
	}
	return c.origin.explain(err)
}

func checkCount(n int) error {
	if n < 1 || n > MaxReceive {
		return buserr.ArgumentOutOfRange.Mark(fmt.Errorf("%d messages were asked for: ask for 1 to %d", n, MaxReceive))
	}
	return nil
}
