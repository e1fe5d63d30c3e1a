package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// target is the exchange of a queue or topic. It decides what becomes of a message that reaches no queue.
type target struct {
	*Deps
	name string
	// seenAsTopic is when the target was last seen to be a topic, or to forward to one.
	seenAsTopic atomic.Pointer[transport.Moment]
}

// entry returns the target's stored settings, or nil if it has none. It counts as a use of the entity.
func (t *target) entry(ctx context.Context) (*catalog.Entry, error) {
	if err := t.Catalog.Refresh(ctx, catalog.SenderMaxAge); err != nil {
		return nil, err
	}
	t.Usage.SweepIfDue()
	e := t.Catalog.Stored(mapping.QueueRef(t.name))
	if e == nil {
		e = t.Catalog.Stored(mapping.TopicRef(t.name))
	}
	if e != nil && e.Unreadable != nil {
		return nil, e.Unreadable
	}
	return e, t.Usage.Touch(ctx, e, true)
}

// publish returns once the broker has confirmed the messages. A topic may drop one, and so
// may a queue that forwards to a topic. For any other queue that is an error.
func (t *target) publish(ctx context.Context, e *catalog.Entry, messages []broker.Message) error {
	defer t.Transport.Process.Announce(t.name)
	if e != nil && e.Settings.CaptureUnrouted {
		// An alternate exchange cannot capture: on T it never fires once T-FE is
		// bound, and on T-FE it fires although a plain subscription took the message.
		untaken, err := t.offer(ctx, messages)
		if err != nil {
			return err
		}
		return t.DeadLetters.Capture(ctx, t.name, untaken)
	}
	mayDrop := e != nil && e.Kind == mapping.KindTopic || t.isKnownTopic()
	unrouted, err := t.Transport.Publisher.Publish(ctx, t.name, messages, !mayDrop)
	if err != nil || len(unrouted) == 0 {
		return t.Policies.Blame(ctx, t.name, err)
	}
	return t.accountFor(ctx, e, unrouted)
}

// accountFor fails unless it is right that these messages have reached no queue.
func (t *target) accountFor(ctx context.Context, e *catalog.Entry, unrouted []broker.Message) error {
	seen, end := t.Transport.Process.Now(), t.name
	for ; e != nil && e.Kind == mapping.KindQueue && e.Settings.ForwardTo != ""; e = t.Catalog.Stored(mapping.QueueRef(end)) {
		end = e.Settings.ForwardTo // This ends, since Ensure refuses circles.
	}
	if kind, err := t.Finder.KindOfTarget(ctx, end); err != nil {
		return fmt.Errorf("the message reached no queue, which is right only for a topic, and it could not be seen whether this is one: %w", err)
	} else if kind != mapping.KindTopic {
		return buserr.NotFound(mapping.QueueRef(end), "its exchange leads to no queue: restore it with Ensure")
	}
	// A sender that cannot read the settings does not know whether the topic captures.
	if unreadable := t.Catalog.CheckReadable(); unreadable != nil {
		if captures, err := t.Transport.Objects.QueueExists(ctx, names.DeadQueue(mapping.TopicRef(t.name))); err != nil {
			return fmt.Errorf("no subscription took the message, and it could not be seen whether the topic captures those: %w", errors.Join(unreadable, err))
		} else if captures {
			return t.DeadLetters.Capture(ctx, t.name, unrouted)
		}
	}
	t.seenAsTopic.Store(&seen)
	return nil
}

func (t *target) isKnownTopic() bool {
	seen := t.seenAsTopic.Load()
	return seen != nil && seen.Generation == t.Transport.Process.Generation.Load() && time.Since(seen.At) < catalog.SenderMaxAge
}

// offer publishes to a topic, and returns the messages that no subscription takes.
func (t *target) offer(ctx context.Context, messages []broker.Message) (untaken []broker.Message, err error) {
	// The broker knows, unless it leaves some rules to receivers.
	if slices.ContainsFunc(t.Catalog.SubscriptionsOf(t.name), func(e *catalog.Entry) bool { return e.Evaluates }) {
		if err := t.Catalog.Sync(ctx); err != nil {
			return nil, err
		}
		subscriptions := t.Catalog.SubscriptionsOf(t.name)
		messages = slices.DeleteFunc(slices.Clone(messages), func(m broker.Message) bool {
			if isTaken(wire.ForRules(&m), subscriptions) {
				return false
			}
			untaken = append(untaken, m)
			return true
		})
	}
	unrouted, err := t.Transport.Publisher.Publish(ctx, t.name, messages, true)
	return append(untaken, unrouted...), err
}

func isTaken(view filter.Message, subscriptions []*catalog.Entry) bool {
	return slices.ContainsFunc(subscriptions, func(e *catalog.Entry) bool {
		return e.Unreadable != nil || admission.Rules{Entry: e}.Keeps(view)
	})
}
