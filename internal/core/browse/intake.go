package browse

import "github.com/relbus/relbus/internal/broker"

// intake has what a Cursor has asked the broker for and not yet passed on. It does no I/O.
type intake struct {
	// hasConsumer says that a consumer may be running, and owed how many more deliveries it is to get.
	hasConsumer bool
	owed        int
	arrived     []broker.Delivery
	bytes       int
	// largest is the size of the largest body so far, and 0 before the first.
	largest int
}

// expect notes the start of a consumer for n messages, and passes its error on. One that was given up may have started all the same.
func (in *intake) expect(n int, startErr error) error {
	if in.hasConsumer = true; startErr == nil {
		in.owed = n
	}
	return startErr
}

func (in *intake) add(deliveries ...broker.Delivery) {
	for _, d := range deliveries {
		in.bytes, in.largest = in.bytes+len(d.Body), max(in.largest, len(d.Body), 1)
	}
	in.arrived, in.owed = append(in.arrived, deliveries...), max(in.owed-len(deliveries), 0)
}

func (in *intake) pending() int { return len(in.arrived) + in.owed }

// fitting is how many messages to ask for at once. It is one until their size is known.
func (in *intake) fitting() int {
	if in.largest == 0 {
		return 1
	}
	return max(maxBatchBytes/in.largest, 1)
}

// hasBatch reports whether n messages have arrived, or enough bytes to pass on fewer.
func (in *intake) hasBatch(n int) bool { return len(in.arrived) >= n || in.bytes >= maxBatchBytes }

// take removes up to n of the messages that have arrived.
func (in *intake) take(n int) (taken []broker.Delivery) {
	n = min(n, len(in.arrived))
	taken, in.arrived = in.arrived[:n:n], append([]broker.Delivery(nil), in.arrived[n:]...)
	for _, d := range taken {
		in.bytes -= len(d.Body)
	}
	return taken
}
