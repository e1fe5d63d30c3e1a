package entities

import (
	"context"
	"errors"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// listingThreshold is the number of entities above which one listing of the
// virtual host is cheaper than asking after each object.
const listingThreshold = 8

// surveyor finds what the broker has already.
type surveyor struct{ *parts }

// survey lists the virtual host, unless the entities are few and new: creating
// one must not cost more for each that is there.
func (v surveyor) survey(ctx context.Context, definitions []mapping.Definition) (*survey, error) {
	var (
		asked *survey
		err   error
	)
	if len(definitions) <= listingThreshold {
		var isNew bool
		if asked, isNew, err = v.askAfter(ctx, definitions); isNew || err != nil {
			return asked, err
		}
	}
	layout, err := v.tr.Inspector.Layout(ctx)
	if err == nil {
		s := &survey{layout: layout, entities: map[mapping.Ref]catalog.Entity{}, complete: true}
		for _, e := range v.Finder.EntitiesIn(layout) {
			s.entities[e.Ref] = e
		}
		return s, nil
	}
	if !errors.Is(err, broker.ErrNoManagement) {
		return nil, err
	}
	if asked == nil {
		if asked, _, err = v.askAfter(ctx, definitions); err != nil {
			return nil, err
		}
	}
	return asked, v.identify(ctx, asked, definitions)
}

// askAfter finds which of the definitions' objects exist. They are new if none
// does, but for the exchanges of a topic that subscriptions imply.
func (v surveyor) askAfter(ctx context.Context, definitions []mapping.Definition) (s *survey, isNew bool, err error) {
	var all routing.Layout
	implied := map[string]bool{}
	for _, d := range definitions {
		own, shared := d.Layout()
		all.Exchanges = slices.Concat(all.Exchanges, own.Exchanges, shared.Exchanges)
		all.Queues = append(all.Queues, own.Queues...)
		for _, exchange := range shared.Exchanges {
			implied[exchange.Name] = true
		}
	}
	all, _ = mapping.Diff(routing.Layout{}, all)

	s = &survey{entities: map[mapping.Ref]catalog.Entity{}}
	if s.layout.Queues, err = syncx.Filter(ctx, all.Queues, func(ctx context.Context, q routing.Queue) (bool, error) {
		return v.tr.Objects.QueueExists(ctx, q.Name)
	}); err != nil {
		return nil, false, err
	}
	if s.layout.Exchanges, err = syncx.Filter(ctx, all.Exchanges, func(ctx context.Context, e routing.Exchange) (bool, error) {
		return v.tr.Objects.ExchangeExists(ctx, e.Name)
	}); err != nil {
		return nil, false, err
	}

	isNew = len(s.layout.Queues) == 0
	for _, exchange := range s.layout.Exchanges {
		if !isNew || !implied[exchange.Name] || slices.ContainsFunc(definitions, func(d mapping.Definition) bool { return d.Ref == mapping.TopicRef(exchange.Name) }) {
			return s, false, nil
		}
		if isNew, err = v.servesTopic(ctx, exchange); err != nil {
			return nil, false, err
		}
	}
	return s, isNew, nil
}

// servesTopic reports whether an existing exchange is what a subscription takes it for.
func (v surveyor) servesTopic(ctx context.Context, exchange routing.Exchange) (bool, error) {
	if exchange.Type == routing.Fanout {
		kind, err := v.Finder.KindOf(ctx, exchange.Name)
		return kind == mapping.KindTopic, err
	}
	// Declaring what exists changes nothing, and fails if its type is another.
	err := v.tr.Objects.DeclareExchange(ctx, exchange)
	if buserr.IsDenied(err) || broker.Is(err, broker.CodePrecondition) {
		return false, nil
	}
	return err == nil, err
}

// identify works out, by AMQP alone, which entities own the objects that exist.
func (v surveyor) identify(ctx context.Context, s *survey, definitions []mapping.Definition) error {
	candidates := map[mapping.Ref]bool{}
	for _, d := range definitions {
		candidates[d.Ref] = true
	}
	for _, exchange := range s.layout.Exchanges {
		candidates[mapping.TopicRef(exchange.Name)], candidates[mapping.QueueRef(exchange.Name)] = true, true
		if queue, ok := naming.ParseDeadLetterExchange(exchange.Name); ok {
			delete(candidates, mapping.TopicRef(exchange.Name))
			candidates[mapping.QueueRef(queue)] = true
		}
	}
	for _, e := range v.Catalog.All() {
		if slices.ContainsFunc(s.layout.Queues, func(q routing.Queue) bool { return q.Name == e.Queue() }) {
			candidates[e.Ref] = true
		}
	}
	for ref := range candidates {
		if ref.Check() != nil {
			continue
		}
		e, err := v.Finder.Find(ctx, ref)
		if err == nil {
			s.entities[ref] = e
		} else if !buserr.IsMissing(err) {
			return err
		}
	}
	return nil
}
