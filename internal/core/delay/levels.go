package delay

import (
	"math/bits"
	"time"
)

const (
	// BottomLevel is that of the shortest delay queue.
	BottomLevel = 5
	// TopLevel is that of the longest.
	TopLevel = 34
	// Max is the longest delay: a little less than what all levels add up to.
	Max = 397 * 24 * time.Hour
)

// levelsFor splits a delay, rounded up, into levels from the lowest to the highest.
// The margin covers a broker that rounds each level's time down.
func levelsFor(delay time.Duration) []int {
	const step, margin = 1 << BottomLevel, TopLevel - BottomLevel + 2
	var levels []int
	for ms := uint64(max(delay.Milliseconds(), 0)+margin+step-1) &^ (step - 1); ms != 0; ms &= ms - 1 {
		levels = append(levels, bits.TrailingZeros64(ms))
	}
	return levels
}

// topLevelFor returns the level at which a message with that delay, or a shorter one, can enter.
func topLevelFor(delay time.Duration) int {
	levels := levelsFor(delay)
	return levels[len(levels)-1]
}

func delayOf(level int) time.Duration { return time.Millisecond << level }
