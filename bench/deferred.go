package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

const (
	fewDeferred, manyDeferred = 2000, 20_000
	// deferredCalls is how many calls a round times. All rounds together leave most of fewDeferred.
	deferredCalls = 50
)

// deferredPile is a queue's deferred messages, in random order.
type deferredPile struct {
	receiver *servicebus.Receiver
	numbers  []int64
}

func measureDeferred(ctx context.Context, a *arena, r *report) error {
	few, err := a.deferPile(ctx, "few", fewDeferred)
	if err != nil {
		return err
	}
	many, err := a.deferPile(ctx, "many", manyDeferred)
	if err != nil {
		return err
	}
	sender, err := a.client.NewSender(queue, nil)
	if err != nil {
		return err
	}
	send := func(ctx context.Context) (time.Duration, error) {
		began := time.Now()
		err := sender.SendMessage(ctx, &servicebus.Message{Body: a.body}, nil)
		return time.Since(began), err
	}
	// mean leaves out a first call, which may have to load the index.
	mean := func(call func(context.Context) (time.Duration, error)) func() (float64, error) {
		return func() (float64, error) {
			var total, took time.Duration
			_, err := call(ctx)
			for i := 0; i < deferredCalls && err == nil; i++ {
				took, err = call(ctx)
				total += took
			}
			return float64(total.Microseconds()) / deferredCalls, err
		}
	}
	for _, baseline := range []struct {
		name  string
		call  func(context.Context) (time.Duration, error)
		limit float64
	}{{"among 2,000", few.receive, 2}, {"relbus sending one", send, 5}} {
		micros, baseMicros, err := a.alternate(mean(many.receive), mean(baseline.call))
		if err != nil {
			return err
		}
		r.add(row{"ReceiveDeferredMessages among 20,000", a.queueType, "%.0f µs", micros, baseline.name, baseMicros, atMost(baseline.limit)})
	}
	return nil
}

// deferPile makes a queue, and defers n messages from it.
func (a *arena) deferPile(ctx context.Context, name string, n int) (*deferredPile, error) {
	sender, senderErr := a.client.NewSender(name, nil)
	receiver, receiverErr := a.client.NewReceiverForQueue(name, nil)
	if err := errors.Join(senderErr, receiverErr, a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: name}}, nil)); err != nil {
		return nil, err
	}
	send := func(ctx context.Context) error {
		return sender.SendMessage(ctx, &servicebus.Message{Body: a.body}, nil)
	}
	if err := singly(a.callers, send)(ctx, n); err != nil {
		return nil, err
	}
	pile := &deferredPile{receiver: receiver}
	err := receiveBatches(ctx, receiver, n, func(batch []*servicebus.ReceivedMessage) error {
		var deferring errgroup.Group
		for _, m := range batch {
			pile.numbers = append(pile.numbers, *m.SequenceNumber)
			deferring.Go(func() error { return receiver.DeferMessage(ctx, m, nil) })
		}
		return deferring.Wait()
	})
	rand.Shuffle(len(pile.numbers), func(i, j int) { pile.numbers[i], pile.numbers[j] = pile.numbers[j], pile.numbers[i] })
	return pile, err
}

// receive times the call for one message, and then completes that.
func (p *deferredPile) receive(ctx context.Context) (time.Duration, error) {
	number, began := p.numbers[0], time.Now()
	messages, err := p.receiver.ReceiveDeferredMessages(ctx, []int64{number}, nil)
	took := time.Since(began)
	if err != nil {
		return 0, err
	}
	if p.numbers = p.numbers[1:]; len(messages) != 1 || *messages[0].SequenceNumber != number {
		return 0, fmt.Errorf("asking for deferred message %d gave %d messages, or another", number, len(messages))
	}
	return took, p.receiver.CompleteMessage(ctx, messages[0], nil)
}
