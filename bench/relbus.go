package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

// relbusPipelined has a.batch messages in flight all the time, as several batches sent at once.
func relbusPipelined(a *arena) (job, error) {
	send, err := relbusBatches(a, a.partSize())
	return inParts(slices.Repeat([]job{send}, a.parts)...), err
}

func relbusBatches(a *arena, size int) (job, error) {
	sender, err := a.client.NewSender(queue, nil)
	return func(ctx context.Context, n int) error {
		for ; n > 0; n -= size {
			batch, err := sender.NewMessageBatch(ctx, nil)
			if err != nil {
				return err
			}
			for range min(n, size) {
				if err := batch.AddMessage(&servicebus.Message{Body: a.body}, nil); err != nil {
					return err
				}
			}
			if err := sender.SendMessageBatch(ctx, batch, nil); err != nil {
				return err
			}
		}
		return nil
	}, err
}

func relbusSingly(a *arena) (job, error) {
	sender, err := a.client.NewSender(queue, nil)
	return singly(a.callers, func(ctx context.Context) error {
		return sender.SendMessage(ctx, &servicebus.Message{Body: a.body}, nil)
	}), err
}

// completion is a way to receive and complete n messages.
type completion func(ctx context.Context, receiver *servicebus.Receiver, n int) error

func relbusReceive(options *servicebus.ReceiverOptions, complete completion) func(*arena) (job, error) {
	return func(a *arena) (job, error) {
		return func(ctx context.Context, n int) error {
			receiver, err := a.client.NewReceiverForQueue(queue, options)
			if err != nil {
				return err
			}
			a.later(func() error { return receiver.Close(ctx) })
			return complete(ctx, receiver, n)
		}, nil
	}
}

func drain(ctx context.Context, client *servicebus.Client, n int) error {
	receiver, err := client.NewReceiverForQueue(queue, nil)
	if err != nil {
		return err
	}
	return errors.Join(completeInBatches(ctx, receiver, n), receiver.Close(ctx))
}

func completeInBatches(ctx context.Context, receiver *servicebus.Receiver, n int) error {
	return receiveBatches(ctx, receiver, n, func(batch []*servicebus.ReceivedMessage) error { return receiver.CompleteMessages(ctx, batch, nil) })
}

func completeEach(ctx context.Context, receiver *servicebus.Receiver, n int) error {
	return settle(ctx, receiver, n, func(m *servicebus.ReceivedMessage) error { return receiver.CompleteMessage(ctx, m, nil) })
}

// completeConcurrently shares each batch out among callers goroutines, which complete one message at a time.
func completeConcurrently(callers int) completion {
	return func(ctx context.Context, receiver *servicebus.Receiver, n int) error {
		return receiveBatches(ctx, receiver, n, func(batch []*servicebus.ReceivedMessage) error {
			var next atomic.Int64
			return singly(callers, func(ctx context.Context) error {
				return receiver.CompleteMessage(ctx, batch[next.Add(1)-1], nil)
			})(ctx, len(batch))
		})
	}
}

// settle receives n messages, and gives each to do.
func settle(ctx context.Context, receiver *servicebus.Receiver, n int, do func(*servicebus.ReceivedMessage) error) error {
	return receiveBatches(ctx, receiver, n, func(batch []*servicebus.ReceivedMessage) error {
		for _, m := range batch {
			if err := do(m); err != nil {
				return err
			}
		}
		return nil
	})
}

func receiveBatches(ctx context.Context, receiver *servicebus.Receiver, n int, do func([]*servicebus.ReceivedMessage) error) error {
	for n > 0 {
		// Half the prefetch, so that the broker sends the next batch meanwhile.
		batch, err := receiver.ReceiveMessages(ctx, min(n, prefetch/2), nil)
		if err == nil {
			err = do(batch)
		}
		if err != nil {
			return err
		}
		n -= len(batch)
	}
	return nil
}

func relbusProcess(a *arena) (job, error) {
	return func(ctx context.Context, n int) error {
		running, stop := context.WithCancel(ctx)
		defer stop()
		var handled atomic.Int64
		p, err := a.client.NewProcessorForQueue(queue, func(context.Context, *servicebus.ReceivedMessage) error {
			if handled.Add(1) == int64(n) {
				stop()
			}
			return nil
		}, &servicebus.ProcessorOptions{Concurrency: a.workers})
		if err != nil {
			return err
		}
		// As for the others, the clock stops at the last message and not after closing.
		var group errgroup.Group
		group.Go(func() error {
			defer stop()
			return p.Run(running)
		})
		a.later(group.Wait)
		<-running.Done()
		return ctx.Err()
	}, nil
}

func relbusOffline(a *arena) (job, error) {
	send, err := relbusBatches(a, a.batch)
	if err != nil {
		return nil, err
	}
	receiver, err := a.client.NewReceiverForQueue(queue, nil)
	return inTurns(a.batch, send, func(ctx context.Context, n int) error { return completeEach(ctx, receiver, n) }), err
}
