package core

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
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
			b.storage.forget(queue)
			return b.deleteQueue(ctx, queue)
		}
		return s.dispatcher.writeState(ctx, s.id, bytes.Clone(state))
	})
	if err != nil && isGone(s.lock.conn) {
		return errSessionLost
	}
	return b.explain(s.source, err)
}

func (d *dispatcher) writeState(ctx context.Context, id string, state []byte) error {
	b := d.bus
	queue := routing.Queue{Name: d.stateQueue(id), Arguments: queueargs.Undelayed(queueargs.Keeping(b.queueType()))}
	queue.Arguments["x-max-length"], queue.Arguments[sessionArgument] = int64(1), id
	m := broker.Message{Key: queue.Name, Sequence: b.local.sequencer.Next(), Body: state}
	for isRepeat := false; ; isRepeat = true {
		existed, err := true, error(nil)
		if !b.storage.isReady(queue.Name) {
			if existed, err = b.queueExists(ctx, queue.Name); err == nil {
				err = b.storage.ensure(ctx, queue)
			}
		}
		if err != nil {
			return err
		}
		l := b.policies.of(ctx, queue.Name, policyLease)
		if key := l.FirstOf(policy.Expires, policy.MessageTTL); key != "" || int64(len(state)) > l.MaxBytes || l.MaxLength == 0 {
			if !existed {
				b.storage.forget(queue.Name)
				_ = b.deleteQueue(ctx, queue.Name) // An empty queue would pass for a state that was lost.
			}
			return l.Refusal(cmp.Or(key, l.FirstOf(policy.MaxBytes, policy.MaxLength)), "would delete the session's state")
		}
		// As a rule the queue drops the old state for the new one.
		err = broker.ErrNacked
		if l.DeliveryLimit == policy.None {
			err = b.deliver(ctx, m)
		}
		if errors.Is(err, broker.ErrNacked) {
			err = d.replaceState(ctx, m)
		}
		if !isMissing(err) || isRepeat {
			return err
		}
		b.storage.forget(queue.Name)
	}
}

// replaceState is for a queue that a policy makes refuse when it is full, or in
// which a reader may be replacing the old state by a copy. Messages that are held do not count as its length.
func (d *dispatcher) replaceState(ctx context.Context, m broker.Message) error {
	b := d.bus
	browser, err := b.Browse(ctx, m.Key, true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	old, err := browser.Next(ctx, batchSize)
	if err != nil {
		return err
	}
	// A quorum queue tells its publishers a moment later that it has room again.
	err = b.deliver(ctx, m)
	for delay := minPoll; errors.Is(err, broker.ErrNacked) && delay < handoverTimeout && b.pause(ctx, delay) == nil; delay *= 2 {
		err = b.deliver(ctx, m)
	}
	if err != nil {
		return b.policies.blame(ctx, m.Key, err)
	}
	for i := range old {
		browser.Remove(i)
	}
	return browser.Flush(ctx)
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
	// An empty queue may be waiting for a dead reader's message.
	for start := time.Now(); time.Since(start) < handoverTimeout; {
		states, err := c.take(ctx, batchSize)
		if err != nil {
			c.keepAll(ctx, states)
			return nil, err
		}
		if last := len(states) - 1; last >= 0 {
			for _, old := range states[:last] {
				_ = c.reader.Settle(old.Tag, broker.Ack) // If this fails, it stays ahead of the last, which does no harm.
			}
			c.keepAll(ctx, states[last:])
			return states[last].Message, nil
		}
		if err := b.pause(ctx, quiet); err != nil {
			return nil, err
		}
	}
	limits := b.policies.of(ctx, queue, policyLease)
	if key := limits.FirstOf(policy.MessageTTL, policy.DelayedRetry); key != "" {
		return nil, limits.Refusal(key, "has deleted or hidden the session's state")
	}
	if !limits.known {
		return nil, fmt.Errorf("the session's state is not in queue %q: a policy such as message-ttl has deleted it, "+
			"or its first writer died: see `relbus doctor`, and set the state again", queue)
	}
	return nil, nil //nolint:nilnil // The queue is all that a dead writer left.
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
	d, err := b.prepareSessions(ctx, ref, false)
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
		stats, answered, err := d.bus.timedStat(ctx, queue.Name, true)
		if isMissing(err) {
			return false, nil
		}
		return err == nil && (!answered || stats != broker.QueueStats{}), err
	case isState:
		m, err := d.readState(ctx, id)
		return m != nil && m.Sequence >= wire.SequenceAt(stateAfter.Add(time.Microsecond)), err
	default:
		return false, nil
	}
}
