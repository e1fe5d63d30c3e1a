package manage

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// PreviewDelete says what would go with an entity. It fails if another one forwards to it.
func PreviewDelete(ctx context.Context, conn ops.Conn, e catalog.Entity) (view.Deletion, error) {
	going := []catalog.Entity{e}
	if e.Kind == mapping.KindTopic {
		all, err := conn.List(ctx)
		if err != nil {
			return view.Deletion{}, err
		}
		going = append(going, slices.DeleteFunc(all, func(other catalog.Entity) bool { return other.Topic != e.Name })...)
	}
	holdings, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) ([]count.Holdings, error) {
		if forwarder := bus.Entities.Catalog.ForwarderTo(e.Ref); forwarder != nil {
			return nil, ops.Blockedf("%v cannot be deleted while %v forwards to it: change or delete that first", e.Ref, forwarder.Ref)
		}
		return bus.Counter.Holdings(ctx, going)
	})
	total := count.Sum(holdings)
	d := view.Deletion{Total: deletionRow(e.Ref, total), Doubt: total.Doubt}
	if d.Doubt == "" && total.MayHideLocks {
		d.Doubt = "its consumers may hold messages that the broker has not counted yet"
	}
	for i, h := range holdings {
		d.Rows = append(d.Rows, deletionRow(going[i].Ref, h))
	}
	return d, err
}

func deletionRow(ref mapping.Ref, h count.Holdings) view.DeletionRow {
	return view.DeletionRow{
		Ref: ref, SessionStates: h.States,
		Messages:    view.Figure{N: h.Messages(), Known: h.Knows(count.Ready | count.Locked | count.Deferred | count.Scheduled)},
		DeadLetters: view.Figure{N: h.Dead, Known: h.Knows(count.Dead)},
		Consumers:   view.Figure{N: h.Consumers, Known: h.Knows(count.Consumers)},
	}
}

// Consent is how much the user has agreed to lose.
type Consent struct {
	// Messages includes dead letters.
	Messages, SessionStates, Subscriptions int
	// AnyMessages also covers the messages and states that have come since, or that could not be counted.
	AnyMessages bool
}

func (c Consent) covers(h count.Holdings) bool {
	return h.Subscriptions <= c.Subscriptions && (c.AnyMessages || h.Doubt == "" && h.Messages()+h.Dead <= c.Messages && h.States <= c.SessionStates)
}

// Delete removes an entity, and a topic with its subscriptions, unless a last look finds more than c covers.
// It returns what that look found.
func Delete(ctx context.Context, conn ops.Conn, e catalog.Entity, c Consent) (lost Consent, err error) {
	return ops.OnBus(ctx, conn, c.Subscriptions+e.Settings.Partitions, func(ctx context.Context, bus *core.Bus) (Consent, error) {
		holds, kept, err := bus.Entities.DeleteUnless(ctx, e, func(h count.Holdings) bool { return !c.covers(h) })
		switch {
		case kept && holds.Doubt != "":
			return Consent{}, ops.Blockedf("nothing was deleted, since %v may hold more than was shown: %s", e.Ref, holds.Doubt)
		case kept:
			return Consent{}, ops.Blockedf("nothing was deleted, since %v now holds more than was shown: look at the new figures, and confirm again", e.Ref)
		}
		return Consent{Messages: holds.Messages() + holds.Dead, SessionStates: holds.States, Subscriptions: holds.Subscriptions}, err
	})
}
