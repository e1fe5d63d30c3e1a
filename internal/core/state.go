package core

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/queueargs"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// A session's state is the last message in a queue of its own, which exists while there is a state.

func (d *dispatcher) stateQueue(id string) string {
	return helper(naming.RoleState, naming.Digest(id), d.queue)
}

// State returns the session's state, or nil.
func (s *Session) State(ctx context.Context) ([]byte, error) {
	if err := s.checkLock(ctx); err != nil {
		return nil, err
	}
	m, err := s.dispatcher.readState(ctx, s.id)
	if m == nil {
		return nil, s.source.bus.explain(s.source, err)
	}
	return append([]byte{}, m.Body...), nil
}

// SetState replaces the session's state. Nil removes it.
func (s *Session) SetState(ctx context.Context, state []byte) error {
	if err := s.checkLock(ctx); err != nil {
		return err
	}
	if len(state) > wire.MaxBodySize {
		return wire.ErrTooLarge
	}
	b, queue := s.source.bus, s.dispatcher.stateQueue(s.id)
	err := s.lock.whileHeld(ctx, func(ctx context.Context) error {
		if state == nil {
			return b.deleteQueue(ctx, queue)
		}
		m := broker.Message{Key: queue, Sequence: b.local.sequencer.Next(), Body: bytes.Clone(state)}
		if unrouted, err := b.publish(ctx, "", []broker.Message{m}, true); err != nil || len(unrouted) == 0 {
			return err
		}
		arguments := queueargs.Keeping(b.queueType())
		arguments["x-max-length"], arguments[sessionArgument] = int64(1), s.id
		if err := b.declareQueue(ctx, routing.Queue{Name: queue, Arguments: arguments}); err != nil {
			return err
		}
		return b.deliver(ctx, m)
	})
	if err != nil && isGone(s.lock.conn) {
		return errSessionLost
	}
	return b.explain(s.source, err)
}

func (d *dispatcher) readState(ctx context.Context, id string) (*broker.Message, error) {
	b, queue := d.bus, d.stateQueue(id)
	if exists, err := b.queueExists(ctx, queue); !exists {
		return nil, err
	}
	l, err := b.lock(ctx, queueLock(queue))
	if err != nil {
		return nil, err
	}
	c, err := b.openCursor(ctx, queue)
	if err != nil {
		l.release(ctx)
		return nil, err
	}
	defer c.close(ctx, l.release)
	// An empty queue may be waiting for a dead reader's message, or be all that a dead writer left.
	for start := time.Now(); time.Since(start) < handoverTimeout; {
		states, err := c.take(ctx, batchSize)
		c.keepAll(ctx, states)
		if err != nil {
			return nil, err
		}
		if len(states) > 0 {
			return states[len(states)-1].Message, nil
		}
		if err := b.pause(ctx, quiet); err != nil {
			return nil, err
		}
	}
	return nil, nil //nolint:nilnil // There is no state.
}

// sessionQueues lists the message and state queues of an entity's sessions.
func (b *Bus) sessionQueues(ctx context.Context, queue string) ([]broker.QueueInfo, error) {
	helpers, err := b.inspector.Queues(ctx, helper("", "", ""))
	return slices.DeleteFunc(helpers, func(info broker.QueueInfo) bool {
		h, _ := naming.ParseHelper(info.Name)
		return h.Role != naming.RoleSession && h.Role != naming.RoleState || !h.Serves(queue)
	}), err
}

// ListSessions returns, in order, the ids of the sessions that have messages or
// a state, or only those whose state was set after a time. It needs the management API.
func (b *Bus) ListSessions(ctx context.Context, ref mapping.Ref, stateAfter *time.Time) ([]string, error) {
	d, err := b.prepareSessions(ctx, ref)
	for moved := true; moved && err == nil; {
		moved, err = d.dispatch(ctx, true)
		if ready, _ := b.ready(ctx, d.queue); ready < batchSize {
			break // Do not chase a busy sender.
		}
	}
	var queues []broker.QueueInfo
	if err == nil {
		queues, err = b.sessionQueues(ctx, d.queue)
	}
	var ids []string
	for i := 0; i < len(queues) && err == nil; i++ {
		var isListed bool
		id, _ := queues[i].Arguments[sessionArgument].(string)
		if isListed, err = d.isListed(ctx, id, queues[i], stateAfter); isListed {
			ids = append(ids, id)
		}
	}
	if err != nil {
		return nil, b.explain(ref, err)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (d *dispatcher) isListed(ctx context.Context, id string, queue broker.QueueInfo, stateAfter *time.Time) (bool, error) {
	isState := queue.Name == d.stateQueue(id)
	switch {
	case stateAfter == nil && isState:
		return true, nil
	case stateAfter == nil:
		// An owner's messages are unacked, which only the lagging statistics show.
		stats, err := d.bus.stat(ctx, queue.Name)
		if isMissing(err) {
			return false, nil
		}
		return stats.Ready > 0 || stats.Consumers > 0, err
	case isState:
		m, err := d.readState(ctx, id)
		return m != nil && m.Sequence >= wire.SequenceAt(stateAfter.Add(time.Microsecond)), err
	default:
		return false, nil
	}
}
