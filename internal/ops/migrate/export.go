package migrate

import (
	"cmp"
	"context"
	"fmt"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

// ExportOptions say how to write a topology.
type ExportOptions struct {
	Format topology.Format
	// FromVHost is the virtual host that a given topology was read from. The broker's topology has its own.
	FromVHost string
	// ToVHost is the virtual host that definitions are written for. By default it is the one read.
	ToVHost string
}

// Export writes a topology as a file's contents. It calls warn for each thing that the file cannot hold.
func Export(ctx context.Context, conn ops.Conn, entities mapping.Topology, o ExportOptions, warn func(string)) ([]byte, error) {
	if entities == nil {
		live, err := ops.OnBus(ctx, conn, 0, reconcile.Read)
		if err != nil {
			return nil, err
		}
		e, err := conn.Endpoint()
		if err != nil {
			return nil, err
		}
		entities, o.FromVHost = exportable(live, warn), e.VHost
	}
	var options topology.MarshalOptions
	if o.Format == topology.Definitions {
		options.VHost = cmp.Or(o.ToVHost, o.FromVHost)
	}
	data, warnings, err := topology.Marshal(entities, o.Format, &options)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		warn(fmt.Sprint(warning))
	}
	return data, nil
}

// exportable leaves out the entities that a file could not define.
func exportable(live *reconcile.Live, warn func(string)) (entities mapping.Topology) {
	for _, e := range live.Entities {
		if reconcile.HasLostItsFilter(e) {
			warn(fmt.Sprintf("%v is left out, since it has no binding and its filter is unknown: add it by hand", e.Ref))
		} else if err := e.Check(); err != nil {
			warn(fmt.Sprintf("an entity is left out: %v", err))
		} else {
			entities = append(entities, e.Definition)
		}
	}
	return entities
}
