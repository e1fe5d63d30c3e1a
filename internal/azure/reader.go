package azure

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/mapping"
)

const (
	// peekPage is the most that Azure shows at a time.
	peekPage = 250
	// maxReceive keeps the settling of a batch well within its locks, also on a throttled namespace.
	maxReceive = 256
	// settlementsAtOnce hides their round trips, since the SDK settles one message a call.
	settlementsAtOnce = 64
	// quietTime is the first wait for a message that has been counted, since the count includes deferred and locked ones.
	quietTime = 2 * time.Second

	reasonBehindUnselected = "behind an unselected message, which the service cannot pass over without counting a delivery: " +
		"move them all to a queue, and select from that"
)

// errSeen ends a look that has seen enough.
var errSeen = errors.New("the look has seen enough")

// receiver is the SDK's Receiver or SessionReceiver.
type receiver interface {
	ReceiveMessages(context.Context, int, *azservicebus.ReceiveMessagesOptions) ([]*azservicebus.ReceivedMessage, error)
	ReceiveDeferredMessages(context.Context, []int64, *azservicebus.ReceiveDeferredMessagesOptions) ([]*azservicebus.ReceivedMessage, error)
	PeekMessages(context.Context, int, *azservicebus.PeekMessagesOptions) ([]*azservicebus.ReceivedMessage, error)
	CompleteMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.CompleteMessageOptions) error
	AbandonMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.AbandonMessageOptions) error
	Close(context.Context) error
}

// reader reads an entity, its dead letters or one of its sessions.
type reader struct {
	namespace *Namespace
	ref       mapping.Ref
	// Either receiver is set, or link, which can only peek.
	receiver receiver
	link     *managementLink
}

func (r *reader) close(ctx context.Context) error {
	if r.link != nil {
		return r.link.close(ctx)
	}
	return r.receiver.Close(ctx)
}

func (r *reader) peek(ctx context.Context, n int, from int64) ([]message, error) {
	return ask(ctx, r.namespace, func(ctx context.Context) ([]message, error) {
		if r.link != nil {
			return r.link.peek(ctx, n, from)
		}
		peeked, err := r.receiver.PeekMessages(ctx, n, &azservicebus.PeekMessagesOptions{FromSequenceNumber: &from})
		return messagesOf(peeked), err
	})
}

// look shows visit every message, in the order of their sequence numbers, until it fails or returns errSeen.
func (r *reader) look(ctx context.Context, visit func(message) error) error {
	for from := int64(0); ; {
		page, err := r.peek(ctx, peekPage, from)
		if len(page) == 0 || page[len(page)-1].sequence() < from {
			return err
		}
		for _, m := range page {
			if err := visit(m); errors.Is(err, errSeen) {
				return nil
			} else if err != nil {
				return err
			}
		}
		from = page[len(page)-1].sequence() + 1
	}
}

// lookAt is look for the first messages of one state, so many at most.
func (r *reader) lookAt(ctx context.Context, state move.State, most int, visit func(message) error) error {
	if state == move.Dead {
		state = move.Active
	}
	return r.look(ctx, func(m message) error {
		if m.state() != state {
			return nil
		}
		if err := visit(m); err != nil {
			return err
		}
		if most--; most <= 0 {
			return errSeen
		}
		return nil
	})
}

func (r *reader) carrier(f *move.Flow, remove func(context.Context, []message) error) move.Carrier[message] {
	return move.Carrier[message]{Flow: f, Remove: remove, Read: func(m message) *broker.Message {
		stored, err := m.stored(r.ref, f.State)
		if err != nil {
			f.Stay(1, "RabbitMQ cannot hold it: "+err.Error())
		}
		return stored
	}}
}

// copyAll moves the first messages of the flow's state, so many at most, from what a peek shows of them.
func (r *reader) copyAll(ctx context.Context, f *move.Flow, most int, remove func(context.Context, []message) error) error {
	return r.carrier(f, remove).Copy(ctx, func(visit func(message) error) error { return r.lookAt(ctx, f.State, most, visit) })
}

// selection says where among the waiting messages a flow's selected ones lie.
type selection struct {
	// total counts them, leading those that no other is ahead of, and reach all messages up to the last of them.
	total, leading, reach int
}

func (r *reader) locate(ctx context.Context, f *move.Flow, most int) (s selection, _ error) {
	seen := 0
	err := r.lookAt(ctx, f.State, most, func(m message) error {
		if seen++; f.IsNarrowed() {
			if stored, err := m.stored(r.ref, f.State); err == nil && !f.Picks(stored) {
				return nil
			}
		}
		if s.total, s.reach = s.total+1, seen; s.total == seen {
			s.leading = seen
		}
		return nil
	})
	return s, err
}

// takeable says how many of depth active messages can be received. The SDK can give
// one back only at the cost of a delivery, so that is none from the first unselected one on.
func (r *reader) takeable(ctx context.Context, f *move.Flow, depth int) (int, error) {
	if !f.IsNarrowed() {
		return depth, nil
	}
	s, err := r.locate(ctx, f, depth)
	if err != nil {
		return 0, err
	}
	f.Stay(s.total-s.leading, reasonBehindUnselected)
	return s.leading, nil
}

// takeActive is for an entity without sessions. To spare deliveries, it stops after the first batch with a message that cannot move.
func (r *reader) takeActive(ctx context.Context, f *move.Flow, depth int) error {
	depth, err := r.takeable(ctx, f, depth)
	if err != nil {
		return err
	}
	var passed []message
	defer func() { r.abandon(ctx, passed) }()
	return r.carrier(f, r.complete).Drain(ctx, depth, func(ctx context.Context, n int) ([]message, error) {
		if len(passed) > 0 {
			return nil, nil
		}
		return r.receive(ctx, f, n, nil)
	}, func(more []message) { passed = append(passed, more...) })
}

// takeDead keeps the unselected dead letters locked until the end. That raises their delivery count, which no limit applies to there.
func (r *reader) takeDead(ctx context.Context, f *move.Flow, depth int) error {
	if f.IsNarrowed() {
		s, err := r.locate(ctx, f, depth)
		if err != nil {
			return err
		}
		depth = s.reach
	}
	var passed []message
	defer func() { r.abandon(ctx, passed) }()
	return r.carrier(f, r.complete).Drain(ctx, depth,
		func(ctx context.Context, n int) ([]message, error) { return r.receive(ctx, f, n, passed) },
		func(more []message) { passed = append(passed, more...) })
}

// receive returns nothing if no message comes. It waits longer if a peek shows one that is not among held, and reports one that stays away.
func (r *reader) receive(ctx context.Context, f *move.Flow, n int, held []message) ([]message, error) {
	n = min(n, maxReceive)
	for _, wait := range [...]time.Duration{quietTime, r.namespace.options.Timeout} {
		if batch, err := r.receiveWithin(ctx, n, wait, quietTime); len(batch) > 0 || err != nil {
			return batch, err
		}
		waiting := 0
		if err := r.lookAt(ctx, move.Active, len(held)+1, func(message) error { waiting++; return nil }); err != nil || waiting <= len(held) {
			return nil, err
		}
	}
	f.Stay(1, move.ReasonWithheld)
	return nil, nil
}

// receiveWithin waits for all n, for at most gather after the first. That should be
// long: the SDK gives back a message that comes between two calls, which upsets the order.
func (r *reader) receiveWithin(ctx context.Context, n int, wait, gather time.Duration) ([]message, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	received, err := r.receiver.ReceiveMessages(waiting, n, &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: gather})
	if len(received) == 0 && waiting.Err() != nil {
		return nil, ctx.Err()
	}
	return messagesOf(received), r.namespace.explain(err)
}

func (r *reader) complete(ctx context.Context, moved []message) error {
	return r.namespace.explain(each(ctx, len(moved), settlementsAtOnce, func(ctx context.Context, i int) error {
		return r.receiver.CompleteMessage(ctx, moved[i].received, nil)
	}))
}

// abandon spares other receivers the wait for the locks to expire.
func (r *reader) abandon(ctx context.Context, passed []message) {
	r.namespace.finally(ctx, func(ctx context.Context) error {
		return each(ctx, len(passed), settlementsAtOnce, func(ctx context.Context, i int) error {
			_ = r.receiver.AbandonMessage(ctx, passed[i].received, nil) // Its lock may have expired already.
			return nil
		})
	})
}

// removeDeferred locks the messages only now that their copies are safe, so that no failure before costs them a delivery.
func (r *reader) removeDeferred(ctx context.Context, moved []message) error {
	for some := range slices.Chunk(moved, peekPage) {
		received, err := r.receiver.ReceiveDeferredMessages(ctx, sequencesOf(some), nil)
		switch {
		case err == nil:
			err = r.complete(ctx, messagesOf(received))
		case !hasCode(err, azservicebus.CodeNotFound):
			err = r.namespace.explain(err)
		case len(some) == 1: // It has expired, or its receiver has come for it.
			err = nil
		default: // One that is gone fails the whole call.
			err = errors.Join(r.removeDeferred(ctx, some[:len(some)/2]), r.removeDeferred(ctx, some[len(some)/2:]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func sequencesOf(messages []message) []int64 {
	sequences := make([]int64, len(messages))
	for i, m := range messages {
		sequences[i] = m.sequence()
	}
	return sequences
}
