package session

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/core/syncx"
)

// feed is a Session as its receiver sees it.
type feed struct {
	session *Session
	yields  bool
}

var _ receive.Session = (*feed)(nil)

func (f *feed) ID() string { return f.session.id }

func (f *feed) LockedUntil() time.Time { return f.session.LockedUntil() }

func (f *feed) Renew(ctx context.Context) (time.Time, error) { return f.session.Renew(ctx) }

func (f *feed) Confirm(ctx context.Context) error {
	if f.session.calls.isConfirmed() {
		return nil
	}
	whileLocked, cancel := context.WithDeadline(ctx, f.LockedUntil())
	defer cancel()
	if f.session.calls.confirm(whileLocked) != nil {
		return cmp.Or(ctx.Err(), buserr.ErrSessionLost)
	}
	return nil
}

func (f *feed) Want(n int) error { return f.session.calls.want(f.session.lock, n, f.yields) }

func (f *feed) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	return f.session.calls.take(f.session.lock, into)
}

func (f *feed) Settle(tag uint64, _ broker.Verdict) error {
	return f.session.calls.complete(f.session.lock, int64(tag)) //nolint:gosec // A tag has the bits of a sequence number.
}

func (f *feed) Flush(ctx context.Context) error { return f.session.calls.flush(ctx, f.session.lock) }

func (f *feed) Store(ctx context.Context, m *broker.Message) error {
	_, err := f.session.do(ctx, protocol.Request{Op: protocol.Amend, Messages: []*broker.Message{m}})
	return err
}

func (f *feed) HasMore(ctx context.Context) (bool, error) {
	reply, err := f.session.do(ctx, protocol.Request{Op: protocol.Gather})
	return reply.Count > 0, err
}

func (f *feed) Browse(ctx context.Context, look receive.Look) error {
	return browse(ctx, f.session.do, look)
}

func (f *feed) Release(ctx context.Context, changed []*broker.Message) {
	released := f.session.calls.release(f.session.lock, changed)
	f.session.seat.done()
	if released != nil {
		_ = released.wait(ctx) // If the keeper never gets them, delivery counts are too low.
	}
}

// browse peeks page by page, for as long as a look misses messages.
func browse(ctx context.Context, do func(context.Context, protocol.Request) (protocol.Reply, error), look receive.Look) error {
	for after, seen := int64(math.MinInt64), 0; look.Missing() > 0; {
		// Ask for no more than is needed, until it turns out that there is a way to go.
		step, cancel := syncx.Within(ctx, look.StepTimeout)
		reply, err := do(step, protocol.Request{Op: protocol.Peek, After: after, Count: min(max(look.Missing(), seen/2), receive.MaxReceive)})
		cancel()
		if err != nil || reply.Count == 0 {
			return err
		}
		for _, m := range reply.Messages {
			if err := look.Consider(m); err != nil {
				return err
			}
		}
		after, seen = reply.Last, seen+reply.Count
	}
	return nil
}
