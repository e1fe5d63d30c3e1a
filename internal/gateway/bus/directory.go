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
	seen syncx.Cache[*sighting]
}

type sighting struct {
	// looking guards the other fields. It is held during a look-up, so that all the clients of a gateway that has just started share one.
	looking    syncx.Mutex
	definition mapping.Definition
	at         transport.Moment
}

func newDirectory(bus *core.Bus) directory { return directory{bus, syncx.NewCache[*sighting]()} }

// find returns the queue, topic or subscription that an address names.
func (d directory) find(ctx context.Context, a address) (mapping.Definition, error) {
	asked := d.bus.Transport.Process.Now()
	s := d.seen.GetOrAdd(a.entity.String(), func() *sighting { return &sighting{} })
	if err := s.looking.Lock(ctx); err != nil {
		return mapping.Definition{}, err
	}
	defer s.looking.Unlock()
	if s.at.Generation >= asked.Generation && asked.At.Sub(s.at.At) < sightingMaxAge {
		return s.definition, nil
	}
	began := d.bus.Transport.Process.Now()
	e, err := d.bus.Entities.Describe(ctx, a.entity)
	if buserr.IsMissing(err) && a.entity.Kind == mapping.KindQueue {
		e, err = d.bus.Entities.Describe(ctx, mapping.TopicRef(a.entity.Name))
	}
	if buserr.IsMissing(err) {
		return e.Definition, buserr.NotFound(a.path, "check its name and case, or create it")
	} else if err == nil {
		s.definition, s.at = e.Definition, began
	}
	return e.Definition, err
}
