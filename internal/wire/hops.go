package wire

import (
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/integer"
)

// hopsHeader counts the times that clients have forwarded a message along a circle.
const hopsHeader = prefix + "hops"

// Hops is how often m has been forwarded along a circle.
func Hops(m *broker.Message) int64 {
	hops, _ := integer.Of(m.Headers[hopsHeader])
	return max(hops, 0)
}

// Hop counts one more forwarding along a circle. The message may come back to
// the subscription that has accepted it, whose rules must then run again.
func (d *Draft) Hop() {
	d.set(hopsHeader, Hops(&d.Message)+1)
	delete(d.Headers, acceptedHeader)
}
