package rabbit

import (
	"errors"
	"sync/atomic"
	"time"
)

const heartbeatFrame = "\x08\x00\x00\x00\x00\x00\x00\xce"

var errUnanswered = errors.New("the broker sends heartbeats, but answers nothing")

// watchdog notices a connection that the broker has stopped serving. When one channel crashes, as it can in an election,
// RabbitMQ waits for the others to end before it says so. If one is stuck, that takes 3 s for each channel, and only heartbeats come.
//
// A round trip can also be slow for reasons of its own. So the watchdog sends a probe that waits for no queue, and goes by that.
type watchdog struct {
	// patience is the least time that a probe gets.
	patience time.Duration
	// probe starts a round trip, if it can, and calls done after it. It is set before the first of the roundTrips.
	probe func(done func())
	// roundTrips counts those that are running.
	roundTrips atomic.Int32
	isProbing  atomic.Bool
	// hasPublished turns the watchdog off: the broker may rightly stop reading from a publisher, and not say so.
	hasPublished atomic.Bool

	// beats counts the heartbeats in a row, from firstBeat on, that have left a probe unanswered. Only the socket's reader uses both.
	beats     int
	firstBeat time.Time
}

// hear takes the bytes of each read, and fails if the connection is to be given up.
func (w *watchdog) hear(data []byte) error {
	switch {
	case string(data) != heartbeatFrame || w.roundTrips.Load() == 0 || w.hasPublished.Load():
		w.beats = 0
	case !w.isProbing.Swap(true):
		w.beats, w.firstBeat = 1, time.Now()
		w.probe(func() { w.isProbing.Store(false) })
	case w.beats == 0: // The answer may have been waiting behind other frames.
		w.beats, w.firstBeat = 1, time.Now()
	default:
		// The broker beats twice in a period. Heartbeats that were held up come all at once, so the time counts too.
		if w.beats++; w.beats > 2 && time.Since(w.firstBeat) >= w.patience {
			return errUnanswered
		}
	}
	return nil
}
