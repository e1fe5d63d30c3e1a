package admission

import (
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// MaxHops is Azure's limit on the times that a message is forwarded. Here it holds only on a circle, which it ends.
const MaxHops = 4

// IsOnCircle reports whether what d forwards can come back to it, by way of any of the entities.
func IsOnCircle(d mapping.Definition, entities []mapping.Definition) bool {
	for reached, i := []string{d.Settings.ForwardTo}, 0; i < len(reached); i++ {
		if reached[i] == d.Exchange() {
			return true
		}
		for _, e := range entities {
			if target := e.Settings.ForwardTo; target != "" && e.Exchange() == reached[i] && !slices.Contains(reached, target) {
				reached = append(reached, target)
			}
		}
	}
	return false
}

// Hop drafts a message's next step along a circle, or returns nil if it has had them all.
// The copy gets a sequence number of its own, since it may join the original in another subscription.
func Hop(m *broker.Message, sequence int64) *wire.Draft {
	if wire.Hops(m) >= MaxHops {
		return nil
	}
	d := LiveCopy(m)
	d.Hop()
	d.Renumber(sequence)
	return d
}
