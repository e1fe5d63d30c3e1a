package reconcile_test

import (
	"context"
	"errors"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func busWith(t *testing.T, entities ...mapping.Entity) *core.Bus {
	t.Helper()
	bus := core.New(transport.Config{Endpoint: endpoint.Endpoint{Memory: t.Name()}})
	t.Cleanup(func() {
		must(t, bus.Close(context.Background()))
		memory.Drop(t.Name())
	})
	must(t, bus.Entities.Ensure(t.Context(), entities, true))
	return bus
}

func planFor(t *testing.T, bus *core.Bus, entities ...mapping.Entity) *reconcile.Plan {
	t.Helper()
	p, err := reconcile.NewPlan(t.Context(), bus, entities, true)
	must(t, err)
	return p
}

func TestPartitionsAreFixedAtCreation(t *testing.T) {
	partitioned := func(n int) mapping.Entity { return mapping.Queue{Name: "q", Settings: mapping.Settings{Partitions: n}} }
	bus := busWith(t, partitioned(3))
	live, err := reconcile.Read(t.Context(), bus)
	must(t, err)
	if p := planFor(t, bus, live.Definitions()[0]); len(p.Steps) > 0 {
		t.Errorf("the broker differs from itself: %+v", p.Steps)
	}
	p := planFor(t, bus, partitioned(2))
	if len(p.Steps) != 1 || p.Steps[0].Action != view.Recreate {
		t.Fatalf("got %+v, want one recreation", p.Steps)
	}
	must(t, p.Apply(t.Context(), bus, false, func(int) {}))
	report, err := reconcile.Verify(t.Context(), bus, mapping.Topology{partitioned(2)})
	if must(t, err); len(report.Findings) > 0 {
		t.Errorf("got %+v, want no finding", report.Findings)
	}
}

func TestApplySparesAMessageThatCameAfterThePlan(t *testing.T) {
	bus := busWith(t, mapping.Queue{Name: "q"})
	p := planFor(t, bus)
	sender, err := bus.Senders.NewSender("q")
	must(t, err)
	must(t, sender.Send(t.Context(), []broker.Message{{}}))
	if err := p.Apply(t.Context(), bus, false, func(int) {}); !errors.Is(err, reconcile.ErrHoldsMessages) {
		t.Fatalf("got %v, want ErrHoldsMessages", err)
	}
	if steps := planFor(t, bus).Steps; len(steps) != 1 || steps[0].Holds.Ready != 1 {
		t.Errorf("got %+v, want the queue with its message", steps)
	}
}

func TestPruneRemovesForwardersBeforeTheirTargets(t *testing.T) {
	bus := busWith(t, mapping.Queue{Name: "a"}, mapping.Queue{Name: "b", Settings: mapping.Settings{ForwardTo: "a"}})
	must(t, planFor(t, bus).Apply(t.Context(), bus, false, func(int) {}))
	if steps := planFor(t, bus).Steps; len(steps) > 0 {
		t.Errorf("left over: %+v", steps)
	}
}

func TestATargetOfForwardingIsNotRecreated(t *testing.T) {
	forwarder := mapping.Queue{Name: "b", Settings: mapping.Settings{ForwardTo: "a"}}
	bus := busWith(t, mapping.Queue{Name: "a"}, forwarder)
	if p := planFor(t, bus, mapping.Queue{Name: "a", Settings: mapping.Settings{DropExpired: true}}, forwarder); len(p.Conflicts) != 1 {
		t.Errorf("got conflicts %q, want one", p.Conflicts)
	}
}
