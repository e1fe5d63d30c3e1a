package ops

import (
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// hintTimeout limits the listing behind a suggestion or a completion.
const hintTimeout = 3 * time.Second

// Conn is the way to a broker. It keeps no state and closes nothing: the client belongs to whoever supplies it.
type Conn struct {
	// Client returns the same client each time. An operation calls it only once it needs the broker,
	// so work on a file alone succeeds with no broker named.
	Client func() (*servicebus.Client, error)
	// Timeout limits the wait for each answer of the broker.
	Timeout time.Duration
}

// Bus returns the client's core, for what the public packages do not offer.
func (c Conn) Bus() (*core.Bus, error) {
	client, err := c.Client()
	if err != nil {
		return nil, err
	}
	return core.BusOf(client), nil
}

// Endpoint says where the broker is, without dialling it.
func (c Conn) Endpoint() (endpoint.Endpoint, error) {
	bus, err := c.Bus()
	if err != nil {
		return endpoint.Endpoint{}, err
	}
	return bus.Transport.Endpoint, nil
}

// Step limits one exchange with the broker to the Timeout.
func (c Conn) Step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.Timeout)
}

// LastStep is [Conn.Step] for an exchange that must finish even after ctx has ended, such as tidying up.
func (c Conn) LastStep(ctx context.Context) (context.Context, context.CancelFunc) {
	return c.Step(context.WithoutCancel(ctx))
}

// Describe looks up one entity. It needs no management API.
func (c Conn) Describe(ctx context.Context, ref mapping.Ref) (catalog.Entity, error) {
	bus, err := c.Bus()
	if err != nil {
		return catalog.Entity{}, err
	}
	ctx, cancel := c.Step(ctx)
	defer cancel()
	return bus.Entities.Describe(ctx, ref)
}

// Find is [Conn.Describe] for an entity that may have lost its queue.
func (c Conn) Find(ctx context.Context, ref mapping.Ref) (catalog.Entity, error) {
	return OnBus(ctx, c, 0, func(ctx context.Context, bus *core.Bus) (catalog.Entity, error) {
		e, err := bus.Entities.Describe(ctx, ref)
		if buserr.HasCode(err, buserr.CodeNotFound) {
			if remains, isLost, findErr := remainsOn(bus).Find(ctx, ref); isLost && findErr == nil {
				return remains, nil
			}
		}
		return e, err
	})
}

// Resolve finds the entity that an argument names, even if it has lost its queue. It needs no management API, except to make a suggestion.
func (c Conn) Resolve(ctx context.Context, arg string) (catalog.Entity, error) {
	refs := slices.DeleteFunc(names.Readings(arg), func(ref mapping.Ref) bool { return ref.Check() != nil })
	if len(refs) == 0 {
		return catalog.Entity{}, Invalidf("%w", mapping.TopicRef(arg).Check())
	}
	bus, err := c.Bus()
	if err != nil {
		return catalog.Entity{}, err
	}
	ctx, cancel := c.Step(ctx)
	defer cancel()
	var found []catalog.Entity
	for _, ref := range refs {
		if e, err := bus.Entities.Describe(ctx, ref); err == nil {
			found = append(found, e)
		} else if !buserr.HasCode(err, buserr.CodeNotFound) {
			return catalog.Entity{}, err
		}
	}
	for i := 0; i < len(refs) && len(found) == 0; i++ {
		if e, isLost, err := remainsOn(bus).Find(ctx, refs[i]); isLost && err == nil {
			found = append(found, e)
		} else if err != nil && !buserr.IsDenied(err) {
			return catalog.Entity{}, bus.Transport.Explain(refs[i], err)
		}
	}
	switch len(found) {
	case 0:
		return catalog.Entity{}, NotFoundf("%s has no queue, topic or subscription %q%s", bus.Transport.Endpoint, arg, names.DidYouMean(arg, c.KnownRefs(ctx)))
	case 1:
		return found[0], nil
	}
	return catalog.Entity{}, Invalidf("%q is both %s and %s: put queue:, topic: or subscription: before it", arg, found[0].Ref, found[1].Ref)
}

// List returns all entities, even those that have lost their queue. It needs the management API.
func (c Conn) List(ctx context.Context) ([]catalog.Entity, error) {
	entities, _, err := c.Survey(ctx)
	return entities, err
}

// Survey is [Conn.List] with the layout that the entities were found in.
func (c Conn) Survey(ctx context.Context) ([]catalog.Entity, routing.Layout, error) {
	bus, err := c.Bus()
	if err != nil {
		return nil, routing.Layout{}, err
	}
	ctx, cancel := c.Step(ctx)
	defer cancel()
	entities, layout, err := bus.Entities.List(ctx)
	return Distinct(append(entities, remainsOn(bus).In(layout)...)), layout, err
}

func remainsOn(bus *core.Bus) catalog.Remains {
	return catalog.NewRemains(bus.Transport, bus.Entities.Catalog)
}

// KnownRefs lists the entities, for a suggestion or a completion. It returns none if the broker fails or is slow.
func (c Conn) KnownRefs(ctx context.Context) []mapping.Ref {
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	entities, _ := c.List(ctx)
	return RefsOf(entities)
}

// RefsOf names the entities.
func RefsOf(entities []catalog.Entity) []mapping.Ref {
	refs := make([]mapping.Ref, len(entities))
	for i, e := range entities {
		refs[i] = e.Ref
	}
	return refs
}

// Match finds the entities that any of patterns names, in order. A plain
// name must exist, and needs no management API; for a wildcard that matches nothing, misses says so.
func (c Conn) Match(ctx context.Context, patterns []string) (matched []catalog.Entity, misses []string, err error) {
	var all []catalog.Entity
	for _, text := range patterns {
		pattern := names.ParsePattern(text)
		if !pattern.Wild {
			e, err := c.Resolve(ctx, pattern.Literal)
			if err != nil {
				return nil, nil, err
			}
			matched = append(matched, e)
			continue
		}
		if all == nil {
			if all, err = c.List(ctx); err != nil {
				return nil, nil, err
			}
		}
		before := len(matched)
		for _, e := range all {
			if pattern.Matches(view.Path(e.Ref)) {
				matched = append(matched, e)
			}
		}
		if len(matched) == before {
			misses = append(misses, names.NoMatch(text, RefsOf(all)))
		}
	}
	return Distinct(matched), misses, nil
}

// ExactCounts asks each queue for its depth, as the management API's figures lag.
func (c Conn) ExactCounts(ctx context.Context, entities []catalog.Entity) ([]count.Counts, error) {
	if len(entities) == 0 {
		return nil, nil
	}
	return OnBus(ctx, c, 0, func(ctx context.Context, bus *core.Bus) ([]count.Counts, error) {
		return bus.Counter.Counts(ctx, entities, true)
	})
}

// OnBus runs work on the broker. It has the Timeout, and that again for every ten entities that it is to change.
func OnBus[T any](ctx context.Context, c Conn, changes int, work func(context.Context, *core.Bus) (T, error)) (result T, err error) {
	bus, err := c.Bus()
	if err != nil {
		return result, err
	}
	const longest = 24 * time.Hour
	ctx, cancel := context.WithTimeout(ctx, min(c.Timeout, longest)*time.Duration(1+min(changes/10, 10_000)))
	defer cancel()
	return work(ctx, bus)
}

// Distinct sorts entities in place, and drops the repeated ones.
func Distinct(entities []catalog.Entity) []catalog.Entity {
	slices.SortFunc(entities, func(a, b catalog.Entity) int { return a.Compare(b.Ref) })
	return slices.CompactFunc(entities, func(a, b catalog.Entity) bool { return a.Ref == b.Ref })
}

// CountsOf shows an entity's counts.
func CountsOf(c count.Counts) (j view.Counts) {
	of := func(name string, n int, which count.Figures) view.Figure {
		if !c.Knows(which) {
			j.Unknown = append(j.Unknown, name)
		}
		return view.Figure{N: n, Known: c.Knows(which)}
	}
	j.Active = of("active", c.Ready, count.Ready)
	j.Locked = of("locked", c.Locked, count.Locked)
	j.Dead = of("dead", c.Dead, count.Dead)
	j.Deferred = of("deferred", c.Deferred, count.Deferred)
	j.Scheduled = of("scheduled", c.Scheduled, count.Scheduled)
	j.Consumers = of("consumers", c.Consumers, count.Consumers)
	return j
}
