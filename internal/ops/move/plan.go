package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// followPause is the shortest wait after a pass that found nothing to move.
const followPause = time.Second

// Options say what to move, and how.
type Options struct {
	// States has at least one.
	States []State
	// Selector is never nil. Its Limit holds for the whole move.
	Selector *selector.Selector
	// PerSecond limits the rate, unless it is 0.
	PerSecond float64
	// Follow makes pass after pass, until the context ends or a message cannot move.
	Follow   bool
	DryRun   bool
	Progress ops.Progress
}

func (o *Options) check() error {
	switch {
	case !(o.PerSecond >= 0) || math.IsInf(o.PerSecond, 1):
		return ops.Invalidf("the rate is %v a second: make it a positive number, or 0 for no limit", o.PerSecond)
	case o.Selector.Reasons != nil && !slices.Equal(o.States, []State{Dead}):
		return ops.Invalidf("only dead letters have a reason: move just those, with --state dead")
	case o.Follow && o.DryRun:
		return ops.Invalidf("a dry run cannot follow, since it would see the same messages again and again")
	}
	return nil
}

// Plan is a move whose sources and targets have been found and checked.
type Plan struct {
	source  Source
	to      string
	options Options
	meter   *meter
	legs    []*leg
}

// NewPlan pairs the entities that from names with the one that to names on conn's broker.
// If to is "", each goes to the entity that has its own name. It moves nothing.
func NewPlan(ctx context.Context, source Source, from string, conn ops.Conn, to string, o Options) (*Plan, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.DryRun {
		o.PerSecond = 0
	}
	endpoint, err := conn.Endpoint()
	if err != nil {
		return nil, err
	}
	entities, err := source.Match(ctx, from)
	if err != nil {
		return nil, err
	}
	isLocal := false
	if b, ok := source.(*Broker); ok {
		if isLocal, err = b.isAt(ctx, conn); err != nil {
			return nil, err
		}
	}
	if e := entities[0]; e.Kind == mapping.KindTopic && !names.ParsePattern(from).Wild && !slices.Contains(o.States, Scheduled) && !slices.Contains(o.States, Dead) {
		return nil, ops.Invalidf("%v holds no messages but scheduled ones: name a subscription, or all of them as in %q", e.Ref, e.Name+"/*")
	}
	targets, err := findTargets(ctx, conn, entities, to)
	if err != nil {
		return nil, err
	}

	p := &Plan{source: source, to: endpoint.String(), options: o, meter: &meter{perSecond: o.PerSecond, limit: o.Selector.Limit, progress: o.Progress}}
	for i, e := range entities {
		t, err := newTarget(ctx, conn, e.Ref, targets[i], o.DryRun)
		if err != nil {
			return nil, err
		}
		if isLocal && t.leadsBack() {
			return nil, ops.Invalidf("messages that go to %v come back to %v: name another target, or another broker to move from", t.Ref, e.Ref)
		}
		p.legs = append(p.legs, &leg{
			source: source, entity: e, target: t, conn: conn, options: &p.options, meter: p.meter,
			report: &report{entity: view.MovedEntity{Source: view.EntityOf(e.Ref), Target: view.EntityOf(t.Ref)}},
		})
	}
	return p, nil
}

// findTargets returns one for each source.
func findTargets(ctx context.Context, conn ops.Conn, sources []Entity, to string) ([]catalog.Entity, error) {
	if to != "" {
		target, err := conn.Resolve(ctx, to)
		return slices.Repeat([]catalog.Entity{target}, len(sources)), err
	}
	var (
		targets []catalog.Entity
		missing []mapping.Ref
	)
	for _, e := range sources {
		target, err := conn.Describe(ctx, e.Ref)
		if ops.FailureOf(err) == ops.NotFound {
			missing = append(missing, e.Ref)
		} else if err != nil {
			return nil, err
		}
		targets = append(targets, target)
	}
	if len(missing) > 0 {
		return nil, ops.NotFoundf("the target's broker lacks %d of the %d entities, such as %v, so nothing was moved: create them with 'relbus apply'%s",
			len(missing), len(sources), missing[0], names.DidYouMean(view.Path(missing[0]), conn.KnownRefs(ctx)))
	}
	return targets, nil
}

// Run moves the messages. The result says what was done, also if it fails. If ctx ends, the batches under way are finished.
func (p *Plan) Run(ctx context.Context) (view.Move, error) {
	err := p.makePasses(ctx)
	result := view.Move{From: p.source.String(), To: p.to, DryRun: p.options.DryRun}
	entities := make([]Entity, len(p.legs))
	for i, l := range p.legs {
		entities[i], result.Entities = l.entity, append(result.Entities, l.report.view())
	}
	if err != nil {
		return result, err
	}
	left, err := p.source.Count(ctx, entities)
	if err != nil {
		return result, fmt.Errorf("the move is done, but what is left could not be counted: %w", err)
	}
	for i := range result.Entities {
		e := &result.Entities[i]
		if e.Left = &left[i]; p.options.DryRun {
			for _, state := range States() {
				*state.In(e.Left) = max(*state.In(e.Left)-*state.In(&e.Moved), 0)
			}
		}
	}
	if p.meter.total() == 0 && p.options.Selector.NamesMessages() && !p.isObstructed() {
		return result, ops.NotFoundf("the source has no such message among its %s ones: see 'relbus peek'", p.options.States)
	}
	return result, nil
}

func (p *Plan) makePasses(ctx context.Context) error {
	for {
		before, began := p.meter.total(), time.Now()
		for _, l := range p.legs {
			if err := l.pass(ctx); err != nil {
				if errors.Is(err, context.Canceled) {
					return cmp.Or(ctx.Err(), err)
				}
				return fmt.Errorf("moving from %v: %w", l.entity.Ref, err)
			}
		}
		// On Azure each pass would cost a message that cannot move a delivery, and in the end its life.
		if !p.options.Follow || p.meter.room() == 0 || p.isObstructed() {
			return nil
		}
		if p.meter.total() == before {
			select {
			case <-time.After(max(followPause, time.Since(began))): // A pass that finds nothing can still read much.
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if s := p.options.Selector; s.OlderThan > 0 || s.NewerThan > 0 { // Ages are counted from the time of compiling.
			var err error
			if p.options.Selector, err = s.Compile(time.Now()); err != nil {
				return err
			}
		}
	}
}

// isObstructed leaves out what the next pass may well find otherwise.
func (p *Plan) isObstructed() bool {
	return slices.ContainsFunc(p.legs, func(l *leg) bool {
		return slices.ContainsFunc(l.report.view().Obstacles, func(o view.Obstacle) bool {
			return o.Reason != reasonSessionLocked && o.Reason != reasonAlmostDue && o.Reason != ReasonWithheld
		})
	})
}
