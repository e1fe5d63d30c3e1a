package servicebustest

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
)

// spiedReader is guarded by its spy's mutex.
type spiedReader struct {
	broker.Reader
	spy           *spy
	queue, owner  string
	isDeadLetters bool
	wake          chan<- struct{}

	// arrived has what was pulled in order to count it, and not yet taken.
	arrived   []broker.Delivery
	unsettled map[uint64]*delivery
	injected  error
}

type delivery struct {
	broker.Message
	sequence int64
	moved    bool
}

func (r *spiedReader) hold(deliveries ...broker.Delivery) {
	for _, d := range deliveries {
		r.unsettled[d.Tag] = &delivery{Message: *d.Message, sequence: wire.Sequence(d.Message)}
		r.spy.announce()
	}
}

func (r *spiedReader) pull() error {
	fresh, err := r.Reader.Take(nil)
	r.hold(fresh...)
	r.arrived = append(r.arrived, fresh...)
	return err
}

func (r *spiedReader) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	r.spy.mu.Lock()
	defer r.spy.mu.Unlock()
	if r.injected != nil {
		return into, r.injected
	}
	if err := r.pull(); err != nil {
		return into, err
	}
	into, r.arrived = append(into, r.arrived...), nil
	return into, nil
}

func (r *spiedReader) Get(ctx context.Context) (broker.Delivery, bool, error) {
	d, ok, err := r.Reader.Get(ctx)
	if ok {
		r.spy.mu.Lock()
		defer r.spy.mu.Unlock()
		r.hold(d)
	}
	return d, ok, err
}

func (r *spiedReader) Settle(tag uint64, verdict broker.Verdict) error {
	s := r.spy
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.injected != nil {
		return r.injected
	}
	defer s.announce()
	d := r.unsettled[tag]
	if verdict == broker.Ack && r.isCompletion(d) {
		switch s.spring(false, r.owner).(type) {
		case LoseLock:
			s.note(&d.Message, r.owner, "lost its lock, by LoseLock")
			// The client closes a reader that has failed, which gives its messages back.
			r.injected = fmt.Errorf("%w (injected by servicebustest)", broker.ErrClosed)
			select {
			case r.wake <- struct{}{}:
			default:
			}
			return r.injected
		case DeliverTwice:
			s.note(&d.Message, r.owner, "completed, and put back by DeliverTwice")
			verdict = broker.Requeue
		default:
			s.note(&d.Message, r.owner, "completed")
		}
	}
	delete(r.unsettled, tag)
	return r.Reader.Settle(tag, verdict)
}

// isCompletion tells the ack of a message that the user got from those of relbus's own housekeeping.
func (r *spiedReader) isCompletion(d *delivery) bool {
	_, role := ownerOf(r.queue)
	isInbox := role == "" || role == naming.RoleSession || role == naming.RolePartition || role == naming.RoleDeferred
	if d == nil || d.moved || r.isDeadLetters || !isInbox {
		return false
	}
	if ttl := wire.TimeToLive(&d.Message); ttl > 0 && time.Since(wire.Enqueued(&d.Message)) >= ttl {
		return false
	}
	copies, _ := copiesFor(r.spy.definitionOf(r.owner), &d.Message)
	return copies == 1
}

func (r *spiedReader) Close(ctx context.Context) {
	r.Reader.Close(ctx)
	r.forget()
}

func (r *spiedReader) HandOver(ctx context.Context) {
	r.Reader.HandOver(ctx)
	r.forget()
}

func (r *spiedReader) forget() {
	r.spy.mu.Lock()
	defer r.spy.mu.Unlock()
	delete(r.spy.readers, r)
	r.spy.announce()
}
