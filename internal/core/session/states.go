package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/routing"
)

// states keeps the state of each session as the last message in a queue of its own, which exists while there is a state.
type states struct{ *entity }

func (s states) delete(ctx context.Context, id string) error {
	s.Store.Forget(s.stateQueue(id))
	return s.tr.Objects.DeleteQueue(ctx, s.stateQueue(id))
}

func (s states) write(ctx context.Context, id string, state []byte) error {
	queue := routing.Queue{Name: s.stateQueue(id), Arguments: queueargs.Undelayed(queueargs.Keeping(s.tr.Endpoint.QueueType))}
	queue.Arguments["x-max-length"], queue.Arguments[idArgument] = int64(1), id
	m := broker.Message{Key: queue.Name, Sequence: s.tr.Process.Sequencer.Next(), Body: state}
	for isRepeat := false; ; isRepeat = true {
		existed, err := true, error(nil)
		if !s.Store.IsReady(queue.Name) {
			if existed, err = s.tr.Objects.QueueExists(ctx, queue.Name); err == nil {
				err = s.Store.Ensure(ctx, queue)
			}
		}
		if err != nil {
			return err
		}
		l := s.Policies.Of(ctx, queue.Name, policies.MaxAge)
		if key := l.FirstOf(policy.Expires, policy.MessageTTL); key != "" || int64(len(state)) > l.MaxBytes || l.MaxLength == 0 {
			if !existed {
				_ = s.delete(ctx, id) // An empty queue would pass for a state that was lost.
			}
			return l.Refusal(cmp.Or(key, l.FirstOf(policy.MaxBytes, policy.MaxLength)), "would delete the session's state")
		}
		// As a rule the queue drops the old state for the new one.
		err = broker.ErrNacked
		if l.DeliveryLimit == policy.None {
			err = s.tr.Publisher.Deliver(ctx, m)
		}
		if errors.Is(err, broker.ErrNacked) {
			err = s.replace(ctx, m)
		}
		if !buserr.IsMissing(err) || isRepeat {
			return err
		}
		s.Store.Forget(queue.Name)
	}
}

// replace is for a queue that a policy makes refuse when it is full, or in
// which a reader may be replacing the old state by a copy. Messages that are held do not count as its length.
func (s states) replace(ctx context.Context, m broker.Message) error {
	browser, err := s.Queues.Browse(ctx, m.Key, true)
	if err != nil {
		return err
	}
	defer browser.Close(ctx)
	old, err := browser.Next(ctx, browse.BatchSize)
	if err != nil {
		return err
	}
	// A quorum queue tells its publishers a moment later that it has room again.
	err = s.tr.Publisher.Deliver(ctx, m)
	for pause := syncx.MinPoll; errors.Is(err, broker.ErrNacked) && pause < handoverTimeout && s.tr.Tasks.Sleep(ctx, pause) == nil; pause *= 2 {
		err = s.tr.Publisher.Deliver(ctx, m)
	}
	if err != nil {
		return s.Policies.Blame(ctx, m.Key, err)
	}
	for i := range old {
		browser.Remove(i)
	}
	return browser.Flush(ctx)
}

// read returns the message that has a session's state, or nil.
func (s states) read(ctx context.Context, id string) (*broker.Message, error) {
	queue := s.stateQueue(id)
	if exists, err := s.tr.Objects.QueueExists(ctx, queue); !exists {
		return nil, err
	}
	lock, err := s.tr.Locks.Acquire(ctx, names.QueueLock(queue))
	if err != nil {
		return nil, err
	}
	cursor, err := s.Queues.OpenCursorUnder(ctx, queue, lock)
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx, lock.Release)
	// An empty queue may be waiting for a dead reader's message.
	for start := time.Now(); time.Since(start) < handoverTimeout; {
		found, err := cursor.Take(ctx, browse.BatchSize)
		if err != nil {
			cursor.KeepAll(ctx, found)
			return nil, err
		}
		if last := len(found) - 1; last >= 0 {
			for _, old := range found[:last] {
				_ = cursor.Reader.Settle(old.Tag, broker.Ack) // If this fails, it stays ahead of the last, which does no harm.
			}
			cursor.Keep(ctx, found[last])
			return found[last].Message, nil
		}
		if err := s.tr.Tasks.Sleep(ctx, browse.QuietTime); err != nil {
			return nil, err
		}
	}
	return nil, s.explainEmpty(ctx, queue)
}

// explainEmpty returns nil if a queue without a state can only be what a writer left who died.
func (s states) explainEmpty(ctx context.Context, queue string) error {
	l := s.Policies.Of(ctx, queue, policies.MaxAge)
	if key := l.FirstOf(policy.MessageTTL, policy.DelayedRetry); key != "" {
		return l.Refusal(key, "has deleted or hidden the session's state")
	}
	if !l.Known {
		return fmt.Errorf("the session's state is not in queue %q: a policy such as message-ttl has deleted it, "+
			"or its first writer died: see `relbus doctor`, and set the state again", queue)
	}
	return nil
}
