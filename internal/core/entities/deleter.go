package entities

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/session/keeper"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// deleter removes entities. Its caller holds the topology lock.
type deleter struct{ *parts }

func (del deleter) delete(ctx context.Context, ref mapping.Ref) error {
	e, err := del.deleteOwn(ctx, ref)
	if err != nil || ref.Kind != mapping.KindSubscription {
		return err
	}
	return del.pruneShared(ctx, ref.Topic, e)
}

// deleteOwn is delete without a subscription's pruneShared. It returns the entity as it found it.
func (del deleter) deleteOwn(ctx context.Context, ref mapping.Ref) (catalog.Entity, error) {
	e, err := del.Finder.Find(ctx, ref)
	if buserr.IsMissing(err) && ref.Kind != mapping.KindTopic {
		if remains, lookErr := del.hasRemains(ctx, ref); lookErr != nil {
			return e, lookErr
		} else if remains {
			e, err = catalog.Entity{Definition: mapping.Definition{Ref: ref}}, nil
			if stored := del.Catalog.Stored(ref); stored != nil {
				e = stored.Entity
			}
		}
	}
	if err != nil {
		return e, err
	}
	if forwarder := del.Catalog.ForwarderTo(ref); forwarder != nil {
		return e, buserr.Invalid(fmt.Errorf("%v forwards to it: change or delete that first", forwarder.Ref))
	}
	if ref.Kind == mapping.KindTopic {
		return e, del.deleteTopic(ctx, e.Definition)
	}
	return e, del.deleteObjects(ctx, e.Definition)
}

// hasRemains reports whether an entity's dead-letter exchange, which goes last, has outlived its queue.
func (del deleter) hasRemains(ctx context.Context, ref mapping.Ref) (bool, error) {
	if exists, err := del.tr.Objects.QueueExists(ctx, ref.Queue()); exists || err != nil {
		return false, err
	}
	if exists, err := del.tr.Objects.ExchangeExists(ctx, ref.Queue()); exists || err != nil {
		return false, err
	}
	return del.tr.Objects.ExchangeExists(ctx, naming.DeadLetterExchange(ref.Queue()))
}

func (del deleter) deleteTopic(ctx context.Context, topic mapping.Definition) error {
	subscriptions, listErr := del.Finder.SubscriptionsOf(ctx, topic.Name)
	if listErr != nil && !errors.Is(listErr, broker.ErrNoManagement) {
		return listErr
	}
	if err := syncx.Parallel(ctx, subscriptions, func(ctx context.Context, e catalog.Entity) error { return del.deleteObjects(ctx, e.Definition) }); err != nil {
		return err
	}
	if err := del.pruneShared(ctx, topic.Name, subscriptions...); err != nil {
		return err
	}
	if listErr == nil {
		if err := del.pruneLeftovers(ctx, topic.Name); err != nil {
			return err
		}
	} else if gone, err := del.tr.Objects.DeleteIfUnused(ctx, topic.Name); err != nil {
		return err
	} else if !gone {
		return fmt.Errorf("it has subscriptions that cannot be listed: delete them by name first: %w", listErr)
	}
	return del.deleteObjects(ctx, topic)
}

// pruneLeftovers deletes the exchanges that narrowed rules of which there is no record any
// more, as after a crash, or after the first release has changed or deleted their subscription.
func (del deleter) pruneLeftovers(ctx context.Context, topic string) error {
	layout, err := del.tr.Inspector.Layout(ctx)
	if err != nil {
		return err
	}
	return syncx.Parallel(ctx, layout.Exchanges, func(ctx context.Context, exchange routing.Exchange) error {
		if h, _ := naming.ParseHelper(exchange.Name); h.Role != naming.RoleSQL || !h.Serves(topic) {
			return nil
		}
		return buserr.Ignore(del.tr.Objects.DeleteExchange(ctx, exchange.Name), broker.CodeAccessRefused)
	})
}

// pruneShared deletes the exchanges behind a topic that no subscription uses any more, now that some are gone.
func (del deleter) pruneShared(ctx context.Context, topic string, gone ...catalog.Entity) error {
	exchanges := sharedExchanges(topic)
	for _, e := range gone {
		_, shared := e.Layout()
		for _, exchange := range shared.Exchanges {
			if isNarrowing(exchange.Name) && !slices.Contains(exchanges, exchange.Name) {
				exchanges = append(exchanges, exchange.Name)
			}
		}
	}
	for _, name := range exchanges {
		if del.Catalog.Stored(mapping.TopicRef(name)) != nil {
			continue // A topic that happens to be called T-FE.
		}
		if _, err := del.tr.Objects.DeleteIfUnused(ctx, name); err != nil && (!buserr.IsDenied(err) || name == naming.FilterExchange(topic)) {
			return err
		}
	}
	return nil
}

// deleteObjects removes one entity's own objects. The one that identifies it
// goes last, so that an interrupted deletion can be repeated.
func (del deleter) deleteObjects(ctx context.Context, d mapping.Definition) error {
	if err := del.deleteHelpers(ctx, d); err != nil {
		return err
	}
	own, _ := d.Layout()
	for _, queue := range own.Queues {
		if err := del.tr.Objects.DeleteQueue(ctx, queue.Name); err != nil {
			return err
		}
	}
	if d.Settings.RequiresSession { // A client that was waiting for a session may have made its roster again.
		err := errors.Join(del.tr.Objects.DeleteQueue(ctx, names.Roster(d.Queue())), del.tr.Objects.DeleteExchange(ctx, names.Mailbox(d.Queue(), "")))
		if err != nil && !buserr.IsDenied(err) {
			return err
		}
	}
	if del.Catalog.Stored(d.Ref) != nil {
		if err := del.Catalog.Delete(ctx, d.Ref); err != nil {
			return err
		}
	}
	for _, exchange := range slices.Backward(own.Exchanges) {
		if err := del.tr.Objects.DeleteExchange(ctx, exchange.Name); err != nil {
			return err
		}
	}
	return nil
}

// sessionQueues lists those of an entity with sessions. Only what the first release has left takes the management API.
func (del deleter) sessionQueues(ctx context.Context, queue string) ([]string, error) {
	queues := []string{names.Roster(queue), names.ParkedQueue(queue), names.StateQueue(queue)}
	hasTickets, err := del.tr.Objects.QueueExists(ctx, names.TicketQueue(queue))
	if !hasTickets {
		return queues, buserr.Ignore(err, broker.CodeAccessRefused)
	}
	left, err := keeper.FirstReleaseQueues(ctx, del.tr.Inspector, queue)
	if err != nil {
		return nil, fmt.Errorf("listing its sessions: %w", err)
	}
	for _, info := range left {
		queues = append(queues, info.Name)
	}
	return append(queues, names.TicketQueue(queue)), nil
}

// deleteHelpers removes what was declared for an entity at first use.
func (del deleter) deleteHelpers(ctx context.Context, d mapping.Definition) error {
	var (
		queues []string
		chains []*delay.Chain
	)
	if d.Kind != mapping.KindSubscription {
		queues = append(queues, names.Helper(naming.RoleSeen, "", d.Name), names.Helper(naming.RoleUnrouted, "", d.Name))
		chains = append(chains, del.Delays.Schedules(d.Name))
	}
	if queue := d.Queue(); queue != "" {
		queues = append(queues, names.DeferredQueue(queue), names.DeferredQueue(naming.DeadLetterQueue(queue)))
		chains = append(chains, del.Delays.Retries(queue))
	}
	if d.Settings.AutoDeleteOnIdle > 0 {
		queues = append(queues, catalog.IdleLease(d).Name)
	}
	if d.Settings.RequiresSession {
		sessions, err := del.sessionQueues(ctx, d.Queue())
		if err != nil {
			return err
		}
		queues = append(queues, sessions...)
	}
	// A user who may not delete helpers could not have declared them.
	for _, chain := range chains {
		if err := chain.Delete(ctx); err != nil && !buserr.IsDenied(err) {
			return err
		}
	}
	if err := syncx.Parallel(ctx, queues, del.tr.Objects.DeleteQueue); !buserr.IsDenied(err) {
		return err
	}
	return nil
}
