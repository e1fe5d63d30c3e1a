package move

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

// canHold reports whether an entity on a broker has a place for messages in a state.
func canHold(d mapping.Definition, state State) bool {
	switch d.Kind {
	case mapping.KindTopic:
		return state == Scheduled || state == Dead && d.Settings.CaptureUnrouted
	case mapping.KindSubscription:
		return state != Scheduled
	default:
		return true
	}
}

// scan shows visit an entity's messages in one state, and changes none.
func scan(ctx context.Context, conn ops.Conn, ref mapping.Ref, state State, visit func(*broker.Message) error) error {
	bus, err := conn.Bus()
	if err != nil || !canHold(bus.Entities.Catalog.StoredOrDefault(ref).Definition, state) {
		return err
	}
	part := map[State]receive.Part{Active: receive.Active, Scheduled: receive.Scheduled, Deferred: receive.Deferred, Dead: receive.Dead}[state]
	return bus.Receivers.Scan(ctx, ref, part, receive.ScanOptions{StepTimeout: conn.Timeout}, func(r receive.Received) error { return visit(r.Message) })
}
