package cli

import (
	"strconv"

	"github.com/relbus/relbus/internal/core"
)

const unknown = "unknown"

// figure is a count that the broker may not have given. Then it is null in JSON.
type figure struct {
	n     int
	known bool
}

func (f figure) String() string {
	if !f.known {
		return unknown
	}
	return strconv.Itoa(f.n)
}

// MarshalJSON implements [json.Marshaler].
func (f figure) MarshalJSON() ([]byte, error) {
	if !f.known {
		return []byte("null"), nil
	}
	return []byte(f.String()), nil
}

type countsJSON struct {
	Active    figure `json:"active"`
	Locked    figure `json:"locked"`
	Dead      figure `json:"dead"`
	Deferred  figure `json:"deferred"`
	Scheduled figure `json:"scheduled"`
	Consumers figure `json:"consumers"`
	// Unknown names the fields that are null, since many JSON readers turn that into 0.
	Unknown []string `json:"unknown,omitempty"`
}

func newCountsJSON(c core.Counts) (j countsJSON) {
	of := func(name string, n int, which core.Figures) figure {
		if !c.Knows(which) {
			j.Unknown = append(j.Unknown, name)
		}
		return figure{n, c.Knows(which)}
	}
	j.Active = of("active", c.Ready, core.CountReady)
	j.Locked = of("locked", c.Locked, core.CountLocked)
	j.Dead = of("dead", c.Dead, core.CountDead)
	j.Deferred = of("deferred", c.Deferred, core.CountDeferred)
	j.Scheduled = of("scheduled", c.Scheduled, core.CountScheduled)
	j.Consumers = of("consumers", c.Consumers, core.CountConsumers)
	return j
}
