package move

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// maxHeld and maxHeldBytes bound the messages that stay locked only so that those behind them can be reached.
	maxHeld, maxHeldBytes = 5000, 64 << 20
	// dueMargin leaves a schedule alone that could fall due before it is cancelled, and so arrive twice.
	dueMargin       = 5 * time.Second
	reasonAlmostDue = "due too soon to be cancelled: move again in a few seconds"
)

// ReasonWithheld is for [Flow.Stay], if a source shows a message and does not hand it out. It does not end a move that follows.
const ReasonWithheld = "shown but not handed out, nor any behind it: it has expired, a receiver has it, or the source is slow; move again"

// Flow takes one state of one entity or session to the target. It is for one goroutine.
type Flow struct {
	// State is that of the messages which the source is to give.
	State State

	leg *leg
	// inOrder ends the flow at a message that cannot move, so that no later one overtakes it.
	inOrder, isOver bool
	// passed and passedBytes count the messages that were given, and not removed.
	passed, passedBytes int
}

// IsNarrowed reports whether [Flow.Picks] can be false.
func (f *Flow) IsNarrowed() bool { return f.leg.options.Selector.IsNarrowed() }

// Picks reports whether a message is selected.
func (f *Flow) Picks(m *broker.Message) bool {
	if f.State == Dead {
		return f.leg.options.Selector.PicksDead(m)
	}
	return f.leg.options.Selector.Picks(m)
}

// Expect adds to the total that progress is shown against.
func (f *Flow) Expect(n int) { f.leg.meter.expect(n) }

// Stay reports that messages which were asked for stay at the source.
func (f *Flow) Stay(n int, reason string) { f.leg.report.obstruct(n, "message", reason) }

// Want waits until the rate allows another batch, and returns its size. That is 0 at the end.
// A source takes nothing before this returns, so no lock runs out during the wait.
func (f *Flow) Want(ctx context.Context) (int, error) {
	if f.isOver {
		return 0, ctx.Err()
	}
	return f.leg.meter.want(ctx, f.IsNarrowed())
}

// choose returns the places of the messages that are to move. A nil message is one that the source could not read.
func (f *Flow) choose(messages []*broker.Message) (chosen []int) {
	room := f.leg.meter.room()
	for i, m := range messages {
		if f.isOver || len(chosen) == room {
			break
		}
		switch {
		case m == nil:
			f.isOver = f.inOrder
		case !f.Picks(m):
		case f.State == Scheduled && time.Until(wire.Scheduled(m)) < dueMargin:
			f.Stay(1, reasonAlmostDue)
		default:
			if reason := f.leg.target.refusal(f.State, m); reason != "" {
				f.Stay(1, reason)
				f.isOver = f.inOrder
			} else {
				chosen = append(chosen, i)
			}
		}
	}
	return chosen
}
