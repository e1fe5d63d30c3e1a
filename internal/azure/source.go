package azure

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	corenames "github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// maxCounted is how many messages of an entity are peeked at to count them by state.
const maxCounted = 5000

// Source is a namespace as the source of a move.
type Source struct{ *Namespace }

var _ move.Source = Source{}

// Match implements [move.Source].
func (s Source) Match(ctx context.Context, text string) (matched []move.Entity, _ error) {
	add := func(e entity) {
		matched = append(matched, move.Entity{Ref: e.Ref})
		if orZero(e.properties.RequiresSession) {
			matched[len(matched)-1].BySession = []move.State{move.Deferred, move.Active}
		}
	}
	pattern := names.ParsePattern(text)
	if !pattern.Wild {
		for _, ref := range names.Readings(pattern.Literal) {
			// A name that fits nothing, or another kind, can make the SDK fail. The listing below tells.
			if e, err := s.find(ctx, ref); ops.FailureOf(err) == ops.Unreachable {
				return nil, err
			} else if e != nil {
				add(*e)
				return matched, nil
			}
		}
	}
	entities, err := s.entities(ctx)
	if err != nil {
		return nil, err
	}
	known := make([]mapping.Ref, len(entities))
	for i, e := range entities {
		if known[i] = e.Ref; pattern.Matches(view.Path(e.Ref)) {
			add(e)
		}
	}
	if len(matched) == 0 {
		return nil, ops.NotFoundf("%v has no queue, topic or subscription that matches %q%s", s, text, names.DidYouMean(text, known))
	}
	return matched, nil
}

// depths returns the service's own counts, in which deferred and locked messages are active.
func (s Source) depths(ctx context.Context, ref mapping.Ref) (view.MessageCounts, error) {
	counts, err := ask(ctx, s.Namespace, func(ctx context.Context) (*view.MessageCounts, error) {
		switch ref.Kind {
		case mapping.KindSubscription:
			p, err := s.admin.GetSubscriptionRuntimeProperties(ctx, ref.Topic, ref.Name, nil)
			if p == nil {
				return nil, err
			}
			return &view.MessageCounts{Active: int(p.ActiveMessageCount), Dead: int(p.DeadLetterMessageCount)}, nil
		case mapping.KindTopic:
			p, err := s.admin.GetTopicRuntimeProperties(ctx, ref.Name, nil)
			if p == nil {
				return nil, err
			}
			return &view.MessageCounts{Scheduled: int(p.ScheduledMessageCount)}, nil
		default:
			p, err := s.admin.GetQueueRuntimeProperties(ctx, ref.Name, nil)
			if p == nil {
				return nil, err
			}
			return &view.MessageCounts{Active: int(p.ActiveMessageCount), Scheduled: int(p.ScheduledMessageCount), Dead: int(p.DeadLetterMessageCount)}, nil
		}
	})
	if counts == nil && err == nil {
		err = ops.NotFoundf("%v no longer has %v", s, ref)
	}
	return orZero(counts), err
}

// Count implements [move.Source]. Only a peek tells deferred messages from active ones, so beyond the first few thousand they count as active.
func (s Source) Count(ctx context.Context, entities []move.Entity) ([]view.MessageCounts, error) {
	all := make([]view.MessageCounts, len(entities))
	return all, each(ctx, len(entities), callsAtOnce, func(ctx context.Context, i int) (err error) {
		c := &all[i]
		if *c, err = s.depths(ctx, entities[i].Ref); err != nil || c.Active+c.Scheduled == 0 {
			return err
		}
		var seen view.MessageCounts
		err = s.read(ctx, entities[i], move.Active, func(r *reader) error {
			return r.look(ctx, func(m message) error {
				if *m.state().In(&seen)++; seen.Total() == maxCounted {
					return errSeen
				}
				return nil
			})
		})
		if seen.Total() < maxCounted && err == nil {
			c.Active, c.Scheduled, c.Deferred = seen.Active, seen.Scheduled, seen.Deferred
		} else { // The service's counts stand also where it shows no message, as in an entity that forwards.
			c.Active, c.Deferred = max(c.Active-seen.Deferred, 0), seen.Deferred
		}
		return ctx.Err()
	})
}

// read opens the part of an entity that has a state's messages. Of a topic or an entity with sessions, use can only peek at the live ones.
func (s Source) read(ctx context.Context, e move.Entity, state move.State, use func(*reader) error) (err error) {
	r, options := &reader{namespace: s.Namespace, ref: e.Ref}, &azservicebus.ReceiverOptions{}
	if state == move.Dead {
		options.SubQueue = azservicebus.SubQueueDeadLetter
	}
	switch {
	case state != move.Dead && (e.Kind == mapping.KindTopic || e.BySession != nil):
		r.link, err = ask(ctx, s.Namespace, func(ctx context.Context) (*managementLink, error) {
			return dialManagement(ctx, s.address, s.options, corenames.Address(e.Ref))
		})
	case e.Kind == mapping.KindSubscription:
		r.receiver, err = s.client.NewReceiverForSubscription(e.Topic, e.Name, options)
	default:
		r.receiver, err = s.client.NewReceiverForQueue(e.Name, options)
	}
	if err != nil {
		return err
	}
	defer s.finally(ctx, r.close)
	return use(r)
}

// readCounted is read with the most messages that the flow's state can have now, unless that is none.
func (s Source) readCounted(ctx context.Context, e move.Entity, f *move.Flow, use func(r *reader, depth int) error) error {
	if isScheduled := f.State == move.Scheduled; e.Kind == mapping.KindTopic && !isScheduled || e.Kind == mapping.KindSubscription && isScheduled {
		return nil
	}
	counts, err := s.depths(ctx, e.Ref)
	counts.Deferred = counts.Active
	if depth := *f.State.In(&counts); depth > 0 {
		return s.read(ctx, e, f.State, func(r *reader) error { return use(r, depth) })
	}
	return err
}

// Look implements [move.Source].
func (s Source) Look(ctx context.Context, e move.Entity, f *move.Flow) error {
	return s.readCounted(ctx, e, f, func(r *reader, depth int) (err error) {
		if f.State == move.Active && e.BySession == nil {
			if depth, err = r.takeable(ctx, f, depth); depth == 0 {
				return err
			}
		}
		return r.copyAll(ctx, f, depth, nil)
	})
}

// Take implements [move.Source].
func (s Source) Take(ctx context.Context, e move.Entity, f *move.Flow) error {
	return s.readCounted(ctx, e, f, func(r *reader, depth int) error {
		switch f.State {
		case move.Scheduled:
			return s.takeScheduled(ctx, r, f, depth)
		case move.Deferred:
			return r.copyAll(ctx, f, depth, r.removeDeferred)
		case move.Dead:
			return r.takeDead(ctx, f, depth)
		default:
			return r.takeActive(ctx, f, depth)
		}
	})
}

func (s Source) takeScheduled(ctx context.Context, r *reader, f *move.Flow, depth int) error {
	sender, err := s.client.NewSender(r.ref.Name, nil)
	if err != nil {
		return err
	}
	defer s.finally(ctx, sender.Close)
	return r.copyAll(ctx, f, depth, func(ctx context.Context, moved []message) error {
		return s.explain(sender.CancelScheduledMessages(ctx, sequencesOf(moved), nil))
	})
}

// Sessions implements [move.Source]. The service lists those with messages apart from those with a state.
func (s Source) Sessions(ctx context.Context, e move.Entity) (listed []move.Listed, _ error) {
	var ids []string
	for _, options := range []*azservicebus.ListSessionsOptions{nil, {SessionStateUpdatedAfter: new(time.Unix(0, 0))}} {
		var pager *runtime.Pager[azservicebus.ListSessionsResponse]
		if e.Kind == mapping.KindSubscription {
			pager = s.client.NewListSessionsForSubscriptionPager(e.Topic, e.Name, options)
		} else {
			pager = s.client.NewListSessionsForQueuePager(e.Name, options)
		}
		some, err := list(ctx, s.Namespace, pager, func(page azservicebus.ListSessionsResponse) []string { return page.Sessions })
		if err != nil {
			return nil, err
		}
		ids = append(ids, some...)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		listed = append(listed, move.Listed{ID: id})
	}
	return listed, nil
}

// Accept implements [move.Source].
func (s Source) Accept(ctx context.Context, e move.Entity, listed move.Listed) (move.Session, error) {
	accepted, err := ask(ctx, s.Namespace, func(ctx context.Context) (*azservicebus.SessionReceiver, error) {
		if e.Kind == mapping.KindSubscription {
			return s.client.AcceptSessionForSubscription(ctx, e.Topic, e.Name, listed.ID, nil)
		}
		return s.client.AcceptSessionForQueue(ctx, e.Name, listed.ID, nil)
	})
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Condition == "com.microsoft:session-cannot-be-locked" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return session{accepted, &reader{namespace: s.Namespace, ref: e.Ref, receiver: accepted}}, nil
}
