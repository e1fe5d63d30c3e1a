package wire

import (
	"math"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
	"github.com/relbus/relbus/routing"
)

// earlierDeathsHeader counts the deaths that a redrive or an import has erased from the other headers.
const earlierDeathsHeader = prefix + "earlier-deaths"

const maxDeaths = math.MaxInt32 / 2

// EarlierDeaths is how often m had died before it was last given a new start.
func EarlierDeaths(m *broker.Message) int {
	earlier, _ := integer.Of(m.Headers[earlierDeathsHeader])
	return int(min(max(earlier, 0), maxDeaths))
}

// Deaths is how often a dead letter has died, this time included.
func Deaths(m *broker.Message) int {
	var byBroker int64
	if deaths, _ := m.Headers[deathHeader].([]any); len(deaths) > 0 {
		latest, _ := deaths[0].(routing.Table)
		byBroker, _ = integer.Of(latest["count"])
	}
	return EarlierDeaths(m) + int(min(max(byBroker, 1), maxDeaths))
}

// WithEarlierDeaths returns a copy of m that will remember n deaths once it is published again.
func WithEarlierDeaths(m *broker.Message, n int) broker.Message {
	d := Reopen(m)
	if n > 0 {
		d.set(earlierDeathsHeader, int64(n))
	}
	return d.Message
}
