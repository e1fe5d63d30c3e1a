package entities

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/mapping"
)

// Deletion is an entity that is to be deleted after a last look, and what became of it.
type Deletion struct {
	catalog.Entity
	// Holds is what the last look found. What a topic's subscriptions hold counts as the topic's.
	Holds         count.Holdings
	Kept, Deleted bool
	// Refusal says why it cannot be deleted yet, as when another entity forwards to it.
	Refusal error
}

// carefulDeleter deletes entities unless keep, which is told what each holds, spares them. Its caller holds the topology lock.
type carefulDeleter struct {
	*Service
	keep func(count.Holdings) bool
}

// delete tidies up behind each topic once, since even an exchange that is absent costs the broker a write to delete.
func (c carefulDeleter) delete(ctx context.Context, all []*Deletion) error {
	if err := c.deleteEach(ctx, all); err != nil {
		return err
	}
	goneFrom := map[string][]catalog.Entity{}
	for _, d := range all {
		if d.Deleted && d.Kind == mapping.KindSubscription {
			goneFrom[d.Topic] = append(goneFrom[d.Topic], d.Entity)
		}
	}
	return syncx.Parallel(ctx, slices.Collect(maps.Keys(goneFrom)), func(ctx context.Context, topic string) error {
		return deleter{c.parts}.pruneShared(ctx, topic, goneFrom[topic]...)
	})
}

// deleteEach looks at all of them together, since a look lists the virtual host, however few it is for.
func (c carefulDeleter) deleteEach(ctx context.Context, all []*Deletion) error {
	// After a lost connection, some are gone already.
	all = slices.DeleteFunc(slices.Clone(all), func(d *Deletion) bool { return d.Deleted })
	// No look sees all queues at one moment, so a message on its way from one to another can escape the first.
	all, first, err := c.look(ctx, all, false)
	// Waiting is of no use if the caller would not spare a stranded message.
	if err == nil && len(all) > 0 && c.keep(count.Holdings{Outgoing: 1}) && first.MayStrand(ctx) {
		err = c.Counter.AwaitTotals(ctx)
	}
	if err == nil {
		all, _, err = c.look(ctx, all, true)
	}
	if err != nil {
		return err
	}
	return syncx.Parallel(ctx, all, func(ctx context.Context, d *Deletion) error {
		switch found, err := (deleter{c.parts}).deleteOwn(ctx, d.Ref); {
		case errors.Is(err, buserr.ErrInvalid):
			d.Refusal = c.tr.Explain(d.Ref, err)
		case buserr.IsMissing(err):
			d.Deleted, d.Refusal = true, nil
		case err != nil:
			return err
		default:
			d.Entity, d.Deleted, d.Refusal = found, true, nil
		}
		return nil
	})
}

// look returns those that are not spared.
func (c carefulDeleter) look(ctx context.Context, all []*Deletion, prove bool) (going []*Deletion, seen count.Weighing, err error) {
	if len(all) == 0 {
		return nil, seen, nil
	}
	var entities []catalog.Entity
	ends := make([]int, len(all))
	for i, d := range all {
		together, err := c.goingWith(ctx, d.Entity)
		if err != nil {
			return nil, seen, err
		}
		entities = append(entities, together...)
		ends[i] = len(entities)
	}
	if seen, err = c.Counter.Weigh(ctx, entities, prove); err != nil {
		return nil, seen, err
	}
	start := 0
	for i, d := range all {
		d.Holds = count.Sum(seen.Holdings[start:ends[i]])
		d.Holds.Subscriptions = ends[i] - start - 1
		if d.Kept = c.keep(d.Holds); !d.Kept {
			going = append(going, d)
		}
		start = ends[i]
	}
	return going, seen, nil
}

// MostInALook is how many entities should share a last look. More would be faster, but leave longer between the look and the deletion.
const MostInALook = 50

// MayShareALook reports whether entities can be given to [Service.DeleteEachUnless] together. What a
// topic holds depends on which of its subscriptions are gone, and a forwarder's messages arrive elsewhere meanwhile.
func MayShareALook(e catalog.Entity) bool {
	return e.Kind != mapping.KindTopic && e.Settings.ForwardTo == "" && e.Settings.ForwardDeadLettersTo == ""
}
