package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/servicebus"
)

// These rows show what a feature costs beside relbus's own plain call. They are kept short.

const featureRounds = 7

func (c *config) featureSingles() int  { return max(c.singles/8, 1) }
func (c *config) featureMessages() int { return max(c.messages/6, 1) }

func measureSchedule(ctx context.Context, a *arena, r *report) error {
	sender, err := a.client.NewSender(queue, nil)
	if err != nil {
		return err
	}
	send := func(ctx context.Context) error {
		return sender.SendMessage(ctx, &servicebus.Message{Body: a.body}, nil)
	}
	schedule := func(ctx context.Context) error {
		// None falls due, or moves to another delay queue, before the case ends.
		_, err := sender.ScheduleMessages(ctx, []*servicebus.Message{{Body: a.body}}, time.Now().Add(time.Hour), nil)
		return err
	}
	for _, size := range []struct {
		work              string
		callers, messages int
	}{
		{"scheduling one at a time", 1, a.featureSingles()},
		{fmt.Sprintf("%d goroutines scheduling singly", a.callers), a.callers, a.featureMessages()},
	} {
		rates, plainRates, err := a.alternate(
			func() (float64, error) {
				return a.storeTurn(ctx, singly(size.callers, schedule), size.messages, func(c count.Counts) int { return c.Scheduled })
			},
			func() (float64, error) { return a.sendTurn(ctx, singly(size.callers, send), size.messages) })
		if err != nil {
			return err
		}
		r.add(row{size.work, a.queueType, "%.0f/s", rates, "relbus sending", plainRates, target{}})
	}
	return nil
}

func measureDefer(ctx context.Context, a *arena, r *report) error {
	n := a.featureSingles()
	// round gives play a full queue and a receiver, and wants the queue empty afterwards.
	round := func(play func(*servicebus.Receiver) (float64, error)) func() (float64, error) {
		return func() (float64, error) {
			receiver, err := a.client.NewReceiverForQueue(queue, nil)
			if err != nil {
				return 0, err
			}
			if err := a.fill(ctx, n); err != nil {
				return 0, err
			}
			rate, err := play(receiver)
			return rate, errors.Join(err, receiver.Close(ctx), a.check(0))
		}
	}
	rates, plainRates, err := a.alternate(
		round(func(receiver *servicebus.Receiver) (float64, error) {
			return a.storeTurn(ctx, func(ctx context.Context, n int) error {
				return settle(ctx, receiver, n, func(m *servicebus.ReceivedMessage) error { return receiver.DeferMessage(ctx, m, nil) })
			}, n, func(c count.Counts) int { return c.Deferred })
		}),
		round(func(receiver *servicebus.Receiver) (float64, error) {
			return timed(ctx, func(ctx context.Context, n int) error { return completeEach(ctx, receiver, n) }, n)
		}))
	if err == nil {
		r.add(row{"ReceiveMessages and defer", a.queueType, "%.0f/s", rates, "relbus completing", plainRates, target{}})
	}
	return err
}

func measurePeek(ctx context.Context, a *arena, r *report) error {
	const depth, page = 5000, 100
	// round times a job on a new receiver of a full queue, which then has left messages.
	round := func(do completion, left int) func() (float64, error) {
		return func() (float64, error) {
			receiver, err := a.client.NewReceiverForQueue(queue, nil)
			if err := cmp.Or(err, a.fill(ctx, depth)); err != nil {
				return 0, err
			}
			rate, err := timed(ctx, func(ctx context.Context, n int) error { return do(ctx, receiver, n) }, depth)
			return 1000 * depth / rate, errors.Join(err, receiver.Close(ctx), a.check(left))
		}
	}
	paging, draining, err := a.alternate(round(func(ctx context.Context, receiver *servicebus.Receiver, n int) error {
		for {
			messages, err := receiver.PeekMessages(ctx, page, nil)
			if n -= len(messages); len(messages) == 0 && err == nil && n != 0 {
				return fmt.Errorf("paging showed %d messages, want %d", depth-n, depth)
			} else if len(messages) == 0 {
				return err
			}
		}
	}, depth), round(completeInBatches, 0))
	if err == nil {
		r.add(row{"paging a peek through 5,000", a.queueType, "%.0f ms", paging, "draining them", draining, atMost(3)})
	}
	return err
}

// alternate gives a feature and its plain call a warm-up, and then has them take turns to go first.
func (a *arena) alternate(feature, plain func() (float64, error)) (featureRates, plainRates series, err error) {
	var rates [2]series
	for round := range 1 + min(a.rounds, featureRounds) {
		for _, i := range []int{round % 2, 1 - round%2} {
			rate, err := []func() (float64, error){feature, plain}[i]()
			if err != nil {
				return nil, nil, err
			}
			rates[i] = append(rates[i], rate)
		}
	}
	return rates[0][1:], rates[1][1:], nil
}

// storeTurn times a job, and fails unless one of the queue's counts has then risen by n.
func (a *arena) storeTurn(ctx context.Context, do job, n int, stored func(count.Counts) int) (float64, error) {
	entities := []catalog.Entity{{Definition: servicebus.Queue{Name: queue}.Definition()}}
	before, err := core.BusOf(a.client).Counter.Counts(ctx, entities, true)
	if err != nil {
		return 0, err
	}
	rate, err := timed(ctx, do, n)
	if err != nil {
		return 0, err
	}
	after, err := core.BusOf(a.client).Counter.Counts(ctx, entities, true)
	if err != nil {
		return 0, err
	}
	if got := stored(after[0]) - stored(before[0]); got != n {
		return 0, fmt.Errorf("%d messages were stored, want %d", got, n)
	}
	return rate, nil
}
