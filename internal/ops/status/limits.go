package status

import (
	"fmt"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Limits are the figures past which an entity has an alert. A limit that is not set is nil.
type Limits struct {
	MaxActive, MaxLocked, MaxDead *int
	// MinConsumers does not hold for a topic or an entity that forwards, since nobody receives from those.
	MinConsumers *int
}

func (l Limits) alerts(e mapping.Definition, c view.Counts) []string {
	alerts := []string{}
	check := func(name string, figure view.Figure, sign string, limit *int) {
		switch {
		case limit == nil:
		case !figure.Known:
			alerts = append(alerts, name+" unknown")
		case sign == ">" && figure.N > *limit, sign == "<" && figure.N < *limit:
			alerts = append(alerts, fmt.Sprintf("%s %s %d", name, sign, *limit))
		}
	}
	check("active", c.Active, ">", l.MaxActive)
	check("locked", c.Locked, ">", l.MaxLocked)
	check("dead", c.Dead, ">", l.MaxDead)
	if e.Kind != mapping.KindTopic && e.Settings.ForwardTo == "" {
		check("consumers", c.Consumers, "<", l.MinConsumers)
	}
	return alerts
}
