package deadletter

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/wire"
)

// RedriveOptions configures [Queue.Redrive].
type RedriveOptions struct {
	// PerSecond limits the rate. The default is no limit. A redrive that outlasts
	// the broker's consumer_timeout can fail, and may then be run again.
	PerSecond float64
}

// RedriveResult says what a redrive did, also if it failed.
type RedriveResult struct {
	Redriven int
	// Unrouted counts the selected letters that stay, as no subscription takes them yet.
	Unrouted int
}

// Redrive moves the selected letters back to their entity, in order, with no
// failed deliveries and their whole time to live. A subscription's siblings see
// nothing of it. A topic's captured messages are offered to its subscriptions again.
func (q *Queue) Redrive(ctx context.Context, selection *Selection, options *RedriveOptions) (result RedriveResult, err error) {
	limiter, err := newLimiter(orZero(options).PerSecond)
	if err != nil {
		return result, err
	}
	err = q.walk(ctx, orZero(selection), batchLetters, func(p *pass, picks []pick) error {
		for chunk := range slices.Chunk(picks, limiter.Burst()) {
			if err := wait(ctx, limiter, len(chunk)); err != nil {
				return err
			}
			if err := p.finish(func(ctx context.Context) error { return q.move(ctx, p, chunk, &result) }); err != nil {
				return err
			}
			q.options.Progress(p.done+chunk[len(chunk)-1].index+1, p.Depth())
		}
		return nil
	})
	return result, err
}

func (q *Queue) move(ctx context.Context, p *pass, picks []pick, result *RedriveResult) error {
	messages := make([]broker.Message, len(picks))
	for i, letter := range picks {
		messages[i] = wire.WithEarlierDeaths(letter.Message, wire.Deaths(letter.Message))
	}
	safe, err := q.bus.Senders.Redrive(ctx, q.ref, messages)
	if err != nil {
		return err
	}
	for i, letter := range picks {
		if safe[i] {
			p.Remove(letter.index)
			result.Redriven++
		} else {
			result.Unrouted++
		}
	}
	return p.Flush(ctx)
}

// newLimiter allows bursts of a tenth of a second's worth.
func newLimiter(perSecond float64) (*rate.Limiter, error) {
	switch {
	case perSecond < 0 || math.IsNaN(perSecond):
		return nil, fmt.Errorf("the rate is %v a second: make it positive, or 0 for no limit", perSecond)
	case perSecond == 0 || math.IsInf(perSecond, 1):
		return rate.NewLimiter(rate.Inf, batchLetters), nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(max(perSecond/10, 1), batchLetters))), nil
}

// wait is [rate.Limiter.WaitN], except that it fails with the context's own error.
func wait(ctx context.Context, limiter *rate.Limiter, n int) error {
	select {
	case <-time.After(limiter.ReserveN(time.Now(), n).Delay()):
	case <-ctx.Done():
	}
	return ctx.Err()
}
