package transport

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/routing"
)

const (
	// probeTimeout bounds a question whose answer is only a hint.
	probeTimeout = 250 * time.Millisecond
	// bindingTimeout bounds the wait for another node to hear of a binding.
	bindingTimeout = 2 * time.Second
)

// Publisher publishes with confirms, on a connection of its own.
type Publisher struct {
	conn      *Conn
	tasks     *syncx.Tasks
	isOffline bool
	// probesDenied is set once the user turns out not to be allowed to publish to queues by name.
	probesDenied atomic.Bool
}

// IsBlocked reports whether the broker has stopped reading publishes, as it does during a resource alarm.
func (p *Publisher) IsBlocked() bool { return p.conn.blocked() != "" }

// Check makes one attempt to connect, and fails if the broker takes no messages. The broker tells only
// a connection that has published of an alarm, so it publishes an empty message to a queue that does not exist.
func (p *Publisher) Check(ctx context.Context) error {
	if _, err := p.conn.Get(ctx); err != nil {
		return err
	}
	p.probe(ctx, names.Helper(names.RoleTrial, "", ""))
	if reason := p.conn.blocked(); reason != "" {
		return buserr.Errorf(buserr.CodeConnectionLost, "the broker has blocked publishing (%s): free its memory or disk", reason)
	}
	return nil
}

// Publish returns once the broker has confirmed every message. After a lost
// connection it sends the unconfirmed ones again. If mandatory, it returns those that reached no queue.
func (p *Publisher) Publish(ctx context.Context, exchange string, messages []broker.Message, mandatory bool) (unrouted []broker.Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	err = p.conn.Do(ctx, func(conn broker.Conn) error {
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
				if worst == nil || buserr.IsTransient(worst) {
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

// Deliver publishes messages that [wire.Draft.ForQueue] has addressed, and fails if a queue is missing.
func (p *Publisher) Deliver(ctx context.Context, messages ...broker.Message) error {
	unrouted, err := p.Publish(ctx, "", messages, true)
	if err == nil && len(unrouted) > 0 {
		return buserr.NotFound(names.Subject(unrouted[0].Key), "restore it with Ensure")
	}
	return err
}

// Probe asks whether a queue exists by sending it an empty message, so it suits
// only queues that ignore one. A passive declare would tell as well, but writes
// an error to the broker's log for each miss. The answer may be unknown.
func (p *Publisher) Probe(ctx context.Context, queue string) (exists, known bool) {
	answer := p.probe(ctx, queue)[0]
	return answer == probeTaken || answer == probeRefused, answer != probeUnknown
}

// probeAnswer is what became of a probe.
type probeAnswer uint8

const (
	probeUnknown probeAnswer = iota
	probeUnrouted
	probeTaken
	// probeRefused is the answer for a queue on a node that is down, and for one of length 0 that a policy makes refuse.
	probeRefused
)

func (p *Publisher) probe(ctx context.Context, queues ...string) []probeAnswer {
	answers, probes := make([]probeAnswer, len(queues)), make([]broker.Message, len(queues))
	if p.probesDenied.Load() || p.IsBlocked() {
		return answers
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := p.conn.Get(ctx)
	if err != nil {
		return answers
	}
	for i, queue := range queues {
		probes[i].Key = queue
	}
	errs := conn.Publish(ctx, "", probes, true)
	for i := range answers {
		switch {
		case errs == nil || errs[i] == nil:
			answers[i] = probeTaken
		case errors.Is(errs[i], broker.ErrNacked):
			answers[i] = probeRefused
		case errors.Is(errs[i], broker.ErrUnroutable):
			answers[i] = probeUnrouted
		case buserr.IsDenied(errs[i]):
			p.probesDenied.Store(true)
		}
	}
	return answers
}

// AwaitBinding returns once publishes will be routed by some new bindings, of which it is
// given one. Behind a load balancer the publishing connection may lead to another node, which
// hears of changes a little later, but has them all once it has repeated one itself.
func (p *Publisher) AwaitBinding(ctx context.Context, binding routing.Binding) {
	if p.isOffline || p.IsBlocked() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, bindingTimeout)
	defer cancel()
	conn, err := p.conn.Get(ctx)
	for err == nil && buserr.IsMissing(conn.Bind(ctx, binding)) {
		err = p.tasks.Sleep(ctx, syncx.MinPoll)
	}
}
