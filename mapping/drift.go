package mapping

import (
	"slices"

	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Change is what it takes to make a broker's layout match one entity.
type Change struct {
	Ref Ref
	// Add has the missing objects, including those shared within a topic.
	Add routing.Layout
	// Remove has the stray bindings and helper exchanges. It never has a queue.
	Remove routing.Layout
}

// Drift compares each definition with a live layout, and returns one Change for
// each, in order. Unlike [Diff], it leaves alone what others have attached: a
// binding is stray only if both of its ends are the entity's or its topic's.
func Drift(live routing.Layout, definitions []Definition) []Change {
	r := newIndex(live)
	changes := make([]Change, len(definitions))
	for i, d := range definitions {
		var want layoutBuilder
		own, shared := d.Layout()
		want.merge(shared)
		want.merge(own)
		changes[i] = Change{Ref: d.Ref, Add: r.missing(d, want.Layout), Remove: r.stray(d, want.Layout)}
	}
	return changes
}

func (r index) missing(d Definition, want routing.Layout) routing.Layout {
	return routing.Layout{
		Exchanges: keep(want.Exchanges, func(e routing.Exchange) bool { return !r.hasExchange(e.Name) }),
		Queues: keep(want.Queues, func(q routing.Queue) bool {
			_, ok := r.queues[q.Name]
			return !ok
		}),
		Bindings: keep(want.Bindings, func(b routing.Binding) bool {
			return !slices.ContainsFunc(r.into[destination{b.Destination, b.ToExchange}], d.equivalentTo(b))
		}),
	}
}

func (r index) stray(d Definition, want routing.Layout) routing.Layout {
	queue := d.Queue()
	if queue == "" {
		return routing.Layout{}
	}
	forward, deadExchange := helper(naming.RoleForward, "", queue), naming.DeadLetterExchange(queue)
	sources := []string{d.Exchange()}
	if d.Kind == KindSubscription {
		sources = append(sources, naming.FilterExchange(d.Topic),
			helper(naming.RolePatterns, "", d.Topic), helper(naming.RoleHeaders, "", d.Topic))
	}

	var have layoutBuilder
	if r.hasExchange(forward) {
		have.merge(routing.Layout{Exchanges: []routing.Exchange{r.exchanges[forward]}, Bindings: r.from[forward]})
	}
	for _, b := range r.inlets(queue) {
		h, _ := naming.ParseHelper(b.Source)
		if h.Role == naming.RoleSubject && h.Serves(queue) {
			have.merge(routing.Layout{Exchanges: []routing.Exchange{r.exchanges[b.Source]}, Bindings: r.into[destination{b.Source, true}]})
			have.bind(b)
		} else if slices.Contains(sources, b.Source) || narrowsFor(d.Topic, b.Source) {
			have.bind(b)
		}
	}
	if d.Settings.ForwardDeadLettersTo != "" {
		have.merge(routing.Layout{Bindings: keep(r.from[deadExchange], func(b routing.Binding) bool {
			return !b.ToExchange && b.Destination == naming.DeadLetterQueue(queue)
		})})
	}
	return routing.Layout{
		Exchanges: subtract(have.Layout, want).Exchanges,
		Bindings:  keep(have.Bindings, func(b routing.Binding) bool { return !slices.ContainsFunc(want.Bindings, d.equivalentTo(b)) }),
	}
}

// equivalentTo matches the bindings that do b's job. Out of the exchanges that
// take everything, others may have bound with any key.
func (d Definition) equivalentTo(b routing.Binding) func(routing.Binding) bool {
	anyKey := b.Source == d.Exchange() || b.Source == naming.DeadLetterExchange(d.Queue())
	return func(other routing.Binding) bool {
		return other.Source == b.Source && other.Destination == b.Destination && other.ToExchange == b.ToExchange &&
			(anyKey || other.Key == b.Key && other.ID() == b.ID())
	}
}

// keep returns the items that pass, or nil.
func keep[T any](items []T, pass func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if pass(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
