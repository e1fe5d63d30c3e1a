package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/servicebus"
)

var detecting = servicebus.Settings{DuplicateWindow: time.Hour}

// measureDuplicates sends the same messages, each with an id of its own, to a queue that detects duplicates and to one that does not.
func measureDuplicates(ctx context.Context, a *arena, r *report) error {
	plain := *a
	if err := a.open(ctx); err != nil {
		return err
	}
	if err := a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: queue, Settings: detecting}}, nil); err != nil {
		return err
	}
	single := func(callers int) func(*servicebus.Sender) job {
		return func(sender *servicebus.Sender) job {
			return singly(callers, func(ctx context.Context) error {
				return sender.SendMessage(ctx, &servicebus.Message{Body: a.body, MessageID: new(rand.Text())}, nil)
			})
		}
	}
	for _, way := range []struct {
		work     string
		job      func(*servicebus.Sender) job
		messages int
		target   target
	}{
		{"batch send", func(s *servicebus.Sender) job { return identifiedBatches(s, a.body, a.partSize(), a.parts) }, a.messages, atLeast(0.7)},
		{fmt.Sprintf("%d goroutines sending singly", a.callers), single(a.callers), a.messages, atLeast(0.5)},
		{"sending one at a time", single(1), a.featureSingles(), target{}},
	} {
		turn := func(host *arena) func() (float64, error) {
			return func() (float64, error) {
				sender, err := host.client.NewSender(queue, nil)
				if err != nil {
					return 0, err
				}
				return host.sendTurn(ctx, way.job(sender), way.messages)
			}
		}
		rates, plainRates, err := a.alternate(turn(a), turn(&plain))
		if err != nil {
			return err
		}
		r.add(row{way.work + ", with duplicate detection", a.queueType, "%.0f/s", rates, "without", plainRates, way.target})
	}
	return nil
}

// identifiedBatches sends batches of messages with new ids, from several goroutines.
func identifiedBatches(sender *servicebus.Sender, body []byte, size, callers int) job {
	return inParts(slices.Repeat([]job{func(ctx context.Context, n int) error {
		return sendInBatches(ctx, sender, n, size, func(int) *servicebus.Message {
			return &servicebus.Message{Body: body, MessageID: new(rand.Text())}
		})
	}}, callers)...)
}

func sendInBatches(ctx context.Context, sender *servicebus.Sender, n, size int, message func(i int) *servicebus.Message) error {
	for sent := 0; sent < n; {
		batch, err := sender.NewMessageBatch(ctx, nil)
		for end := min(sent+size, n); sent < end && err == nil; sent++ {
			err = batch.AddMessage(message(sent), nil)
		}
		if err == nil {
			err = sender.SendMessageBatch(ctx, batch, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
