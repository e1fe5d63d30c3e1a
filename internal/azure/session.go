package azure

import (
	"context"
	"math"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/relbus/relbus/internal/ops/move"
)

// sessionWait is for messages that a peek has just shown, and that only expiry can keep away.
const sessionWait = 10 * time.Second

// session is a [move.Session].
type session struct {
	*azservicebus.SessionReceiver
	reader *reader
}

// Take implements [move.Session]. Unselected messages stay locked until the session closes, which counts no delivery.
func (s session) Take(ctx context.Context, f *move.Flow) error {
	r := s.reader
	if f.State == move.Deferred {
		return r.copyAll(ctx, f, math.MaxInt, r.removeDeferred)
	}
	selected, err := r.locate(ctx, f, math.MaxInt)
	if err != nil {
		return err
	}
	isShort := false
	return r.carrier(f, r.complete).Drain(ctx, selected.reach, func(ctx context.Context, n int) ([]message, error) {
		if isShort { // The credit that is left could bring messages out of order.
			return nil, nil
		}
		n = min(n, maxReceive)
		batch, err := r.receiveWithin(ctx, n, sessionWait, sessionWait)
		if isShort = len(batch) < n; isShort && err == nil {
			f.Stay(1, move.ReasonWithheld)
		}
		return batch, err
	}, func([]message) {})
}

// State implements [move.Session].
func (s session) State(ctx context.Context) ([]byte, error) {
	state, err := s.GetSessionState(ctx, nil)
	if len(state) == 0 { // The SDK sends nil as empty, so that is how a state is removed.
		state = nil
	}
	return state, s.reader.namespace.explain(err)
}

// SetState implements [move.Session].
func (s session) SetState(ctx context.Context, state []byte) error {
	return s.reader.namespace.explain(s.SetSessionState(ctx, state, nil))
}

// Renew implements [move.Session].
func (s session) Renew(ctx context.Context) (time.Time, error) {
	err := s.RenewSessionLock(ctx, nil)
	return s.LockedUntil(), err
}
