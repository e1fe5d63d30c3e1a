package session

import (
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
)

// tickets is the queue by which AMQP alone finds an entity's sessions. Each session
// queue has at least one ticket there, whose body is the id. An owner keeps its
// ticket unacked, so that others do not try that session, and get it if the owner dies.
type tickets struct{ *entity }

// heldTicket is a ticket that is unacked, on a channel of its own.
type heldTicket struct {
	cursor *browse.Cursor
	tag    uint64
}

func (t tickets) name() string { return names.TicketQueue(t.queue) }

func (t tickets) limits(ctx context.Context) policies.Limits {
	return t.Policies.Of(ctx, t.name(), policies.MaxAge)
}

// expire reports whether a policy expires tickets. Each delivery then brings a new one, which lives as long as the messages.
func (t tickets) expire(ctx context.Context) bool { return t.limits(ctx).MessageTTL != policy.None }

// prepare makes the queue, and fails if a policy rules sessions out.
func (t tickets) prepare(ctx context.Context) error {
	if !t.Store.IsReady(t.name()) {
		if exists, err := t.tr.Objects.QueueExists(ctx, t.name()); err != nil {
			return err
		} else if !exists {
			return t.restore(ctx)
		}
	}
	return t.issue(ctx)
}

// restore makes the queue. If somebody has deleted an earlier one, only a listing can find the sessions that wait.
func (t tickets) restore(ctx context.Context) error {
	t.Store.Forget(t.name())
	queues, _ := ListQueues(ctx, t.tr.Inspector, t.queue)
	var ids []string
	for _, queue := range queues {
		if id, _ := queue.Arguments[idArgument].(string); queue.Name == t.sessionQueue(id) {
			ids = append(ids, id)
		}
	}
	return t.issue(ctx, ids...)
}

func (t tickets) issue(ctx context.Context, ids ...string) error {
	messages := make([]broker.Message, len(ids))
	for i, id := range ids {
		messages[i] = broker.Message{Key: t.name(), Body: []byte(id)}
	}
	return t.Store.PutIf(ctx, t.Store.Queue(t.name()), messages, checkSessionLimits)
}

// giveBack sends a session to the back of the line, unless its ticket is spent because its queue is gone.
func (t tickets) giveBack(ctx context.Context, held heldTicket, id string, isSpent bool) {
	if isSpent || t.issue(ctx, id) == nil {
		_ = held.cursor.Reader.Settle(held.tag, broker.Ack) // If this fails, it comes back, and is found spent or twice.
	}
	held.cursor.Reader.Close(ctx)
}

// announce wakes this process's callers who wait for a free session.
func (t tickets) announce() { t.tr.Process.Announce(t.name()) }

// checkSessionLimits goes by the ticket queue for all of an entity's session queues, which come and go.
func checkSessionLimits(l policies.Limits) error {
	switch key := l.FirstOf(policy.Expires, policy.DelayedRetry); key {
	case policy.Expires:
		return fmt.Errorf("%w: %w", buserr.ErrOrderAtRisk, l.Refusal(key, "would delete a session that waits, with its messages"))
	case policy.DelayedRetry:
		return fmt.Errorf("%w: %w", buserr.ErrOrderAtRisk, l.Refusal(key, "would hide a session's messages from its next owner"))
	default:
		return nil
	}
}
