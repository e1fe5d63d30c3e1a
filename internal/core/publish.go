package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

const probeTimeout = 250 * time.Millisecond

// publish returns once the broker has confirmed every message. After a lost
// connection it sends the unconfirmed ones again. If mandatory, it returns those that reached no queue.
func (b *Bus) publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) (unrouted []broker.Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	err = b.publishing.do(ctx, func(conn broker.Conn) error {
		var (
			failed []broker.Message
			worst  error
		)
		for i, err := range conn.Publish(ctx, exchange, messages, mandatory) {
			switch {
			case err == nil:
			case errors.Is(err, broker.ErrUnroutable):
				unrouted = append(unrouted, messages[i])
			default:
				failed = append(failed, messages[i])
				if worst == nil || isTransient(worst) {
					worst = err
				}
			}
		}
		if worst == nil {
			return nil
		}
		messages = failed
		if reason := conn.Blocked(); reason != "" && ctx.Err() != nil {
			return fmt.Errorf("the broker has blocked publishing (%s), and the message may still arrive when it resumes: %w", reason, ctx.Err())
		}
		return worst
	})
	return unrouted, err
}

// deliver publishes messages that [wire.Draft.ForQueue] has addressed, and fails if a queue is missing.
func (b *Bus) deliver(ctx context.Context, messages ...broker.Message) error {
	unrouted, err := b.publish(ctx, "", messages, true)
	if err == nil && len(unrouted) > 0 {
		return notFound(fmt.Sprintf("queue %q", unrouted[0].Key), "restore it with Ensure")
	}
	return err
}

// probe asks whether a queue exists by sending it an empty message, so it suits
// only queues that ignore one. A passive declare would tell as well, but writes
// an error to the broker's log for each miss. The answer may be unknown.
func (b *Bus) probe(ctx context.Context, queue string) (exists, known bool) {
	if b.probesDenied.Load() || b.publishing.blocked() != "" {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := b.publishing.get(ctx)
	if err != nil {
		return false, false
	}
	errs := conn.Publish(ctx, "", []broker.Message{{Key: queue}}, true)
	if errs == nil || errors.Is(errs[0], broker.ErrNacked) { // A policy can make a queue of length 0 refuse.
		return true, true
	}
	if isDenied(errs[0]) {
		b.probesDenied.Store(true)
	}
	return false, errors.Is(errs[0], broker.ErrUnroutable)
}
