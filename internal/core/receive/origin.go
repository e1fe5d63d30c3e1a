package receive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/admission"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// origin is what an entityConsumer receives from: an entity, its dead-letter queue or one of its sessions. It never changes.
type origin struct {
	*Deps
	ref mapping.Ref
	// queue is the entity's own queue or, if isDeadLetters, its DLQ.
	queue         string
	isDeadLetters bool
	// session is nil unless it is a session.
	session  Session
	settings *catalog.Follower
}

func (o *origin) String() string {
	if o.isDeadLetters {
		return "the dead-letter queue of " + o.ref.String()
	}
	return o.ref.String()
}

func (o *origin) explain(err error) error { return o.Transport.Explain(o, err) }

// entry returns the settings as last read.
func (o *origin) entry() *catalog.Entry { return o.settings.Entry() }

// freshEntry returns the settings for receiving, or why that may not be done. Only with mayDelete does it clear idle entities away.
func (o *origin) freshEntry(ctx context.Context, mayDelete bool) (*catalog.Entry, error) {
	if err := o.prepare(ctx, o.ref, mayDelete); err != nil {
		return nil, err
	}
	e := o.entry()
	if e.Unreadable != nil {
		return nil, e.Unreadable
	}
	return e, e.CheckStatus(mapping.ReceiveDisabled)
}

// checkReceivable fails for an entity whose messages are not to be had from its own queue.
func (o *origin) checkReceivable(e *catalog.Entry) error {
	switch {
	case o.isDeadLetters || o.session != nil:
		return nil
	case e.Settings.RequiresSession:
		return buserr.NotAllowed.Mark(errors.New("it requires sessions: use AcceptNextSession or AcceptSession"))
	case e.Settings.ForwardTo != "":
		return buserr.NotAllowed.Mark(fmt.Errorf("it forwards its messages: receive from %q", e.Settings.ForwardTo))
	default:
		return nil
	}
}

// keepAliveEvery is how often a waiting receiver must show that it is there, to keep relays running and idle entities alive, or 0.
func (o *origin) keepAliveEvery() (interval time.Duration) {
	if o.Relays.RunInto(o.ref.Exchange()) {
		interval = send.RelayLinger / 2
	}
	for _, e := range []*catalog.Entry{o.Catalog.Stored(o.ref), o.Catalog.Stored(mapping.TopicRef(o.ref.Topic))} {
		if e != nil && e.Settings.AutoDeleteOnIdle > 0 {
			if own := catalog.TouchInterval(e.Settings.AutoDeleteOnIdle); interval == 0 || own < interval {
				interval = own
			}
		}
	}
	return interval
}

// queues lists the RabbitMQ queues to consume from.
func (o *origin) queues(e *catalog.Entry) []string {
	if o.isDeadLetters {
		return []string{o.queue}
	}
	return append(names.Partitions(e.Definition), o.queue)
}

// hasReady asks the broker whether a message waits in one of queues.
func (o *origin) hasReady(ctx context.Context) (bool, error) {
	if o.session != nil {
		return o.session.HasMore(ctx)
	}
	for _, queue := range o.queues(o.entry()) {
		if stats, err := o.Transport.Objects.Stat(ctx, queue); stats.Ready > 0 || err != nil {
			return err == nil, err
		}
	}
	return false, nil
}

// kindOf says how one of queues is consumed.
func (o *origin) kindOf(queue string) channelKind {
	if queue != o.queue {
		return partitionChannel
	}
	return sharedChannel
}

// owns reports whether m is of the session, if there is one.
func (o *origin) owns(m *broker.Message) bool {
	if o.session == nil {
		return true
	}
	id, _ := wire.Text(m, filter.SessionID)
	return id == o.session.ID()
}

// asDelivered returns m as a receiver would get it, or nil if it would get nothing.
func (o *origin) asDelivered(ctx context.Context, e *catalog.Entry, m *broker.Message, arrived admission.Arrival) (*broker.Message, error) {
	if o.isDeadLetters && o.Gate.IsStray(ctx, m, arrived) {
		return nil, nil //nolint:nilnil // Getting nothing is no error.
	}
	if o.isDeadLetters || !admission.IsNeeded(e, m) {
		return m, nil
	}
	verdict, err := o.Gate.Admit(ctx, o.ref, m, arrived)
	if len(verdict.Copies) == 0 {
		return nil, err
	}
	return verdict.Copies[0], nil
}

// draft copies a message with all that we know of it.
func (o *origin) draft(m *unackedMessage) *wire.Draft {
	if o.isDeadLetters {
		return wire.Redraft(m.msg)
	}
	d := admission.LiveCopy(m.msg)
	if m.attempts > 0 {
		d.SetAttempts(m.attempts)
	}
	if m.admitted {
		d.Accept(o.queue)
	}
	return d
}
