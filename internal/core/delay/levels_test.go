package delay

import (
	"flag"
	"math/bits"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/relbus/relbus/naming"
)

// Property tests repeat exactly, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestLevelsOfSomeDelays(t *testing.T) {
	for delay, want := range map[time.Duration][]int{
		-time.Hour:           {5},
		0:                    {5},
		time.Millisecond:     {5},
		2 * time.Millisecond: {6},
		time.Second:          {5, 10},
		time.Minute:          {7, 9, 11, 13, 14, 15},
	} {
		if got := levelsFor(delay); !slices.Equal(got, want) {
			t.Errorf("%v takes levels %v, want %v", delay, got, want)
		}
	}
}

// A batch enters at the top level of its longest delay, and time passes before each message's levels are worked out.
func TestAShorterDelayNeedsNoHigherLevel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		longer := time.Duration(rapid.Int64Range(0, int64(Max)).Draw(t, "longer"))
		shorter := time.Duration(rapid.Int64Range(-int64(time.Hour), int64(longer)).Draw(t, "shorter"))
		if low, high := topLevelFor(shorter), topLevelFor(longer); low > high || high > TopLevel {
			t.Fatalf("%v enters at level %d, and %v at %d", shorter, low, longer, high)
		}
	})
}

func TestEachLevelLeadsToTheOneBelow(t *testing.T) {
	l := Layout{Role: naming.RoleRetry, Owner: "q"}
	way := append(l.namesFrom(TopLevel), l.Exit().Source)
	for i, level := 0, TopLevel; level >= BottomLevel; i, level = i+1, level-1 {
		queue, exchange := l.queue(level), l.exchange(level)
		got := []any{queue.Name, exchange.Name, queue.Arguments["x-dead-letter-exchange"], exchange.Arguments["alternate-exchange"], queue.Arguments["x-message-ttl"]}
		if want := []any{way[i], way[i], way[i+1], way[i+1], int64(1) << level}; !slices.Equal(got, want) {
			t.Errorf("level %d: got %v, want %v", level, got, want)
		}
	}
}

func TestLevelsAddUpToJustOverTheDelay(t *testing.T) {
	for delay := time.Duration(0); delay <= Max; delay = min(delay*21/20+time.Microsecond, max(Max, delay+1)) {
		var ms uint64
		levels := levelsFor(delay)
		for _, level := range levels {
			ms += 1 << level
		}
		late := time.Duration(ms)*time.Millisecond - delay //nolint:gosec // It is under 2^35.
		if late < time.Duration(len(levels))*time.Millisecond || late > 64*time.Millisecond || bits.TrailingZeros64(ms) < BottomLevel || bits.Len64(ms) > TopLevel+1 {
			t.Fatalf("%v takes levels %v, which is %v late", delay, levels, late)
		}
	}
}

func TestEachLevelHasAPreviewQueueWithThoseNearIt(t *testing.T) {
	l := Layout{Role: naming.RoleSchedule, Owner: "q"}
	for level := BottomLevel; level <= TopLevel; level++ {
		declared, highest := l.previewsUpTo(level), previewFor(level)
		if declared[len(declared)-1] != l.previewName(level) || len(declared) > 7 || highest < level || highest > max(level+2, bottomPreview) {
			t.Errorf("level %d uses %s, and declares %q", level, l.previewName(level), declared)
		}
	}
}
