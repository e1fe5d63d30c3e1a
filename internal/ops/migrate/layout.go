package migrate

import (
	"context"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/diagram"
	"github.com/relbus/relbus/internal/view/explain"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

// Graph draws the exchanges, queues and bindings of a topology. Given patterns, it keeps
// what is reached from the queues and topics that match, and fails if none does.
func Graph(ctx context.Context, conn ops.Conn, entities mapping.Topology, only []string) (diagram.Graph, error) {
	definitions, layout, err := layoutOf(ctx, conn, entities)
	if err != nil {
		return diagram.Graph{}, err
	}
	g := diagram.OfEntities(definitions, layout)
	if len(only) == 0 {
		return g, nil
	}
	var patterns []names.Pattern
	for _, text := range only {
		patterns = append(patterns, names.ParsePattern(text))
	}
	g = g.From(func(name string) bool {
		return slices.ContainsFunc(patterns, func(p names.Pattern) bool { return p.Matches(name) })
	})
	if len(g.Nodes) == 0 {
		return g, ops.NotFoundf("no queue or topic matches %q%s", only, names.DidYouMean(only[0], entrances(definitions)))
	}
	return g, nil
}

// Sample encodes a message for [Explain] as a sender would, with a sequence number.
func Sample(message *wire.Message) (*broker.Message, error) {
	m, err := wire.Encode(message)
	if err != nil {
		return nil, ops.Invalidf("%w", err)
	}
	m.Sequence = wire.NewSequencer().Next()
	return &m, nil
}

// Explain says where m would go if it were sent to the queue or topic that target names. Nothing is sent.
func Explain(ctx context.Context, conn ops.Conn, entities mapping.Topology, target string, m *broker.Message) (view.Explanation, error) {
	definitions, layout, err := layoutOf(ctx, conn, entities)
	if err != nil {
		return view.Explanation{}, err
	}
	known := entrances(definitions)
	for _, ref := range names.Readings(target) {
		if slices.Contains(known, ref) {
			target = ref.Name
			break
		}
	}
	result, err := explain.Message(definitions, layout, target, m)
	if err != nil {
		return view.Explanation{}, ops.NotFoundf("%w%s", err, names.DidYouMean(target, known))
	}
	return view.ExplanationOf(result), nil
}

// layoutOf returns the definitions and objects of a topology or, if that is nil, of the broker.
func layoutOf(ctx context.Context, conn ops.Conn, entities mapping.Topology) ([]mapping.Definition, routing.Layout, error) {
	if entities == nil {
		live, err := ops.OnBus(ctx, conn, 0, reconcile.Read)
		if err != nil {
			return nil, routing.Layout{}, err
		}
		return live.Definitions(), live.Layout, nil
	}
	definitions, err := entities.Definitions()
	if err != nil {
		return nil, routing.Layout{}, err
	}
	layout, err := mapping.Expand(entities)
	return definitions, layout, err
}

// entrances lists what can be sent to: queues and topics, those only implied included.
func entrances(definitions []mapping.Definition) []mapping.Ref {
	var refs []mapping.Ref
	for _, d := range definitions {
		if d.Kind == mapping.KindSubscription {
			d.Ref = mapping.TopicRef(d.Topic)
		}
		refs = append(refs, d.Ref)
	}
	return slices.Compact(refs)
}
