package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/policy"
	"github.com/relbus/relbus/internal/broker/queueargs"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// parkRetry is how long the parker waits after the broker has refused a batch.
const parkRetry = 500 * time.Millisecond

var errBlocked = errors.New("the broker has blocked publishing, so the messages of other sessions cannot be set aside: try again when its alarm has cleared")

// parkedQueue dead-letters like the entity's own, so that a policy's limit loses nothing.
func parkedQueue(e *entity) routing.Queue {
	arguments := queueargs.DeadLettering(e.tr.Endpoint.QueueType, naming.DeadLetterExchange(e.queue))
	arguments["x-overflow"] = "reject-publish"
	return routing.Queue{Name: names.ParkedQueue(e.queue), Arguments: queueargs.Undelayed(arguments)}
}

// CheckLimits fails if the policy of one of the queues that sessions need rules them out.
func CheckLimits(l policies.Limits) error {
	if l.FirstOf(policy.Expires) != "" {
		return fmt.Errorf("%w: %w", buserr.ErrOrderAtRisk, l.Refusal(policy.Expires, "would delete the sessions that wait, with their messages"))
	}
	return nil
}

// parker moves messages to the parked queue, a batch at a time. They can be handed out and completed meanwhile.
type parker struct{ keeper *Keeper }

func (p parker) run(ctx context.Context) error {
	k := p.keeper
	for {
		select {
		case <-k.parkWake:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := p.parkNext(ctx)
		if isFatal(ctx, err) {
			return err
		}
		if err == nil {
			continue
		}
		k.tr.Log.Warn("cannot park the messages of sessions", "entity", k.ref.String(), "error", err)
		k.update(func(*table) { k.parkErr = err })
		select {
		case <-time.After(parkRetry):
		case <-ctx.Done():
		}
	}
}

func (p parker) parkNext(ctx context.Context) error {
	k := p.keeper
	var (
		batch    []*entry
		messages []*broker.Message
		shed     []*slot
	)
	k.mu.Lock()
	batch = k.table.nextToPark()
	for _, e := range batch {
		if messages = append(messages, e.message); e.isShed {
			shed = append(shed, e.slot)
		}
	}
	isOutdated := len(batch) == 0 && k.parkErr != nil
	k.mu.Unlock()
	switch {
	case isOutdated:
		k.update(func(*table) { k.parkErr = nil })
		return nil
	case len(batch) == 0:
		return nil
	case k.tr.Publisher.IsBlocked():
		return errBlocked
	case len(shed) > 0:
		return p.restoreBodies(ctx, batch, slices.Compact(shed))
	}

	drafts := make([]*wire.Draft, len(batch))
	for i, e := range batch {
		drafts[i] = wire.Redraft(messages[i])
		drafts[i].Accept(k.queue)
		drafts[i].SetPosition(e.position)
	}
	items, err := k.parked.Put(ctx, drafts...)
	if err == nil {
		k.update(func(t *table) {
			t.parked(batch, messages, items)
			k.parkErr = nil
		})
	}
	return err
}

// restoreBodies makes a shed batch whole, and so the next to be parked.
func (p parker) restoreBodies(ctx context.Context, batch []*entry, slots []*slot) error {
	bodies, err := p.keeper.window.intake.refetch(ctx, slots...)
	p.keeper.update(func(*table) {
		for _, e := range batch {
			if body, found := bodies[e.slot]; found && e.isShed {
				e.message, e.isShed = withBody(e.message, body), false
			}
		}
	})
	return err
}
