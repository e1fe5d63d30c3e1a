package wire

import (
	"math"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/integer"
	"github.com/relbus/relbus/routing"
)

// earlierDeathsHeader counts the deaths that a redrive or an import has erased from the other headers.
const earlierDeathsHeader = prefix + "earlier-deaths"

// Deaths is how often a dead letter has died, this time included.
func Deaths(m *broker.Message) int {
	const most = math.MaxInt32 / 2
	earlier, _ := integer.Of(m.Headers[earlierDeathsHeader])
	var byBroker int64
	if deaths, _ := m.Headers[deathHeader].([]any); len(deaths) > 0 {
		latest, _ := deaths[0].(routing.Table)
		byBroker, _ = integer.Of(latest["count"])
	}
	return int(min(max(earlier, 0), most) + min(max(byBroker, 1), most))
}

// WithEarlierDeaths returns a copy of m that will remember n deaths once it is published again.
func WithEarlierDeaths(m *broker.Message, n int) broker.Message {
	d := Reopen(m)
	if n > 0 {
		d.set(earlierDeathsHeader, int64(n))
	}
	return d.Message
}
