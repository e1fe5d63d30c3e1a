package bus

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

// sightingMaxAge is how long another process's change to an entity may go unseen by a new link.
const sightingMaxAge = time.Second

// directory looks entities up. An SDK names one five times to open a receiver, so it remembers for a moment those that it has found.
type directory struct {
	bus  *core.Bus
	seen syncx.Cache[sighting]
}

type sighting struct {
	definition mapping.Definition
	at         transport.Moment
}

func newDirectory(bus *core.Bus) directory { return directory{bus, syncx.NewCache[sighting]()} }

// find returns the queue, topic or subscription that an address names.
func (d directory) find(ctx context.Context, a address) (mapping.Definition, error) {
	now, key := d.bus.Transport.Process.Now(), a.entity.String()
	if s, ok := d.seen.Get(key); ok && s.at.Generation == now.Generation && now.At.Sub(s.at.At) < sightingMaxAge {
		return s.definition, nil
	}
	e, err := d.bus.Entities.Describe(ctx, a.entity)
	if buserr.IsMissing(err) && a.entity.Kind == mapping.KindQueue {
		e, err = d.bus.Entities.Describe(ctx, mapping.TopicRef(a.entity.Name))
	}
	if buserr.IsMissing(err) {
		return e.Definition, buserr.NotFound(a.path, "check its name and case, or create it")
	} else if err == nil {
		d.seen.Add(key, sighting{e.Definition, now})
	}
	return e.Definition, err
}
