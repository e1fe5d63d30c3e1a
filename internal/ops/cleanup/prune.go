package cleanup

import (
	"context"
	"errors"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/core/entities"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

const subscriptionStays = "a subscription stays"

// PruneOptions say which entities are spared. By default, those that are or may be in use.
type PruneOptions struct {
	// InUse also deletes entities that have a consumer or a locked message.
	InUse bool
	// Empty keeps entities that hold messages, dead letters or the state of a session.
	Empty bool
}

// reasonToKeep is "" if an entity that holds h may go.
func (o PruneOptions) reasonToKeep(h count.Holdings) string {
	switch {
	case !o.InUse && h.InUse():
		return "it is in use"
	case o.Empty && h.HasContent():
		return "it is not empty"
	case o.Empty && h.MayHideLocks:
		return "its consumers may hold messages"
	case o.Empty && h.Doubt != "":
		return "it may not be empty: " + h.Doubt
	case !o.InUse && h.Doubt != "":
		return "it may be in use: " + h.Doubt
	case h.Subscriptions > 0:
		return subscriptionStays
	}
	return ""
}

// judge decides whether an entity that holds h is to go.
func (o PruneOptions) judge(e catalog.Entity, h count.Holdings) candidate {
	return candidate{entity: e, hasScheduled: h.Scheduled > 0, PruneRow: view.PruneRow{
		Entity: view.Path(e.Ref), Kind: e.Kind, SessionStates: h.States, Kept: o.reasonToKeep(h),
		Messages:    view.Figure{N: h.Messages(), Known: h.Knows(count.Ready | count.Locked | count.Deferred | count.Scheduled)},
		DeadLetters: view.Figure{N: h.Dead, Known: h.Knows(count.Dead)},
		Consumers:   view.Figure{N: h.Consumers, Known: h.Knows(count.Consumers)},
	}}
}

// candidate is a matched entity, with the decision about it.
type candidate struct {
	view.PruneRow
	entity       catalog.Entity
	hasScheduled bool
}

// Prune is a plan to delete entities.
type Prune struct {
	// Misses says which patterns have matched nothing.
	Misses []string

	conn    ops.Conn
	options PruneOptions
	rows    []candidate
}

// PlanPrune decides, for each entity that patterns match and each subscription of a matched topic, whether it is to go.
func PlanPrune(ctx context.Context, conn ops.Conn, patterns []string, o PruneOptions) (*Prune, error) {
	entities, misses, err := conn.Match(ctx, patterns)
	if err != nil {
		return nil, err
	}
	if entities, err = withSubscriptions(ctx, conn, entities); err != nil {
		return nil, err
	}
	p := &Prune{Misses: misses, conn: conn, options: o}
	if len(entities) == 0 {
		return p, nil
	}
	holdings, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) ([]count.Holdings, error) {
		return bus.Counter.Holdings(ctx, entities)
	})
	if err != nil {
		return nil, err
	}
	for i, e := range entities {
		p.rows = append(p.rows, o.judge(e, holdings[i]))
	}
	spareRelatives(p.rows, o)
	return p, nil
}

// Rows shows each entity as it was last seen. The result is never nil.
func (p *Prune) Rows() []view.PruneRow {
	rows := make([]view.PruneRow, len(p.rows))
	for i, row := range p.rows {
		rows[i] = row.PruneRow
	}
	return rows
}

// Planned counts the entities that are not kept, and their messages and dead letters.
func (p *Prune) Planned() (entities, messages int) {
	return p.tally(func(row candidate) bool { return row.Kept == "" })
}

// Deleted counts the entities that Run has deleted, and their messages and dead letters.
func (p *Prune) Deleted() (entities, messages int) {
	return p.tally(func(row candidate) bool { return row.Deleted })
}

func (p *Prune) tally(counts func(candidate) bool) (entities, messages int) {
	for _, row := range p.rows {
		if counts(row) {
			entities, messages = entities+1, messages+row.Messages.N+row.DeadLetters.N
		}
	}
	return entities, messages
}

// Run deletes the entities that are not kept. It judges each again just before, and calls spared for one that now stays.
// It goes round until nothing more can go, since an entity is refused while another forwards to it.
func (p *Prune) Run(ctx context.Context, progress ops.Progress, spared func(view.PruneRow)) error {
	total, _ := p.Planned()
	for done := 0; ; {
		before := done
		var refusals error
		for _, batch := range p.batches() {
			deletions, err := p.delete(ctx, batch)
			for i, d := range deletions {
				if refusals = errors.Join(refusals, d.Refusal); !d.Kept && !d.Deleted {
					continue
				}
				row := batch[i]
				*row = p.options.judge(d.Entity, d.Holds)
				if row.Deleted = d.Deleted; d.Deleted {
					done++
					progress.Report(done, total)
				} else {
					spared(row.PruneRow)
				}
			}
			if err != nil {
				return err
			}
		}
		if refusals == nil || done == before {
			return refusals
		}
	}
}

// batches groups the rows that are still to go. Forwarders go before their targets, and subscriptions before their topic.
func (p *Prune) batches() [][]*candidate {
	var forwarders, plain, topics []*candidate
	for i := range p.rows {
		switch row := &p.rows[i]; {
		case row.Kept != "" || row.Deleted:
		case row.Kind == mapping.KindTopic:
			topics = append(topics, row)
		case entities.MayShareALook(row.entity):
			plain = append(plain, row)
		default:
			forwarders = append(forwarders, row)
		}
	}
	batches := slices.Collect(slices.Chunk(forwarders, 1))
	return slices.AppendSeq(slices.AppendSeq(batches, slices.Chunk(plain, entities.MostInALook)), slices.Chunk(topics, 1))
}

func (p *Prune) delete(ctx context.Context, batch []*candidate) ([]*entities.Deletion, error) {
	return ops.OnBus(ctx, p.conn, len(batch), func(ctx context.Context, bus *core.Bus) ([]*entities.Deletion, error) {
		deletions := make([]*entities.Deletion, len(batch))
		for i, row := range batch {
			deletions[i] = &entities.Deletion{Entity: row.entity}
		}
		return deletions, bus.Entities.DeleteEachUnless(ctx, deletions, func(h count.Holdings) bool { return p.options.reasonToKeep(h) != "" })
	})
}

// withSubscriptions adds those of each topic among entities.
func withSubscriptions(ctx context.Context, conn ops.Conn, entities []catalog.Entity) ([]catalog.Entity, error) {
	topics := map[string]bool{}
	for _, e := range entities {
		if e.Kind == mapping.KindTopic {
			topics[e.Name] = true
		}
	}
	if len(topics) == 0 {
		return entities, nil
	}
	all, err := conn.List(ctx)
	all = slices.DeleteFunc(all, func(e catalog.Entity) bool { return !topics[e.Topic] })
	return ops.Distinct(append(entities, all...)), err
}

// spareRelatives keeps each topic that has a subscription which is kept and, with
// Empty, the subscriptions that a topic's scheduled messages are on their way to.
func spareRelatives(rows []candidate, o PruneOptions) {
	needed, awaited := map[string]bool{}, map[string]bool{}
	for _, row := range rows {
		if row.Kept != "" && row.Kind == mapping.KindSubscription {
			needed[row.entity.Topic] = true
		} else if row.Kind == mapping.KindTopic {
			awaited[row.entity.Name] = o.Empty && row.hasScheduled
		}
	}
	for i, row := range rows {
		switch {
		case row.Kept != "":
		case row.Kind == mapping.KindTopic && needed[row.entity.Name]:
			rows[i].Kept = subscriptionStays
		case awaited[row.entity.Topic]:
			rows[i].Kept = "its topic has scheduled messages"
		}
	}
}
