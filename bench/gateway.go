package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/errgroup"
)

// These rows have Azure's Go SDK as the client of relbus serve, beside go-amqp as a client of RabbitMQ's own AMQP 1.0.

func measureGatewayBatches(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, a.messages, []entry{{relbus, withSDK(ctx, sdkBatches)}, {raw, withDirect(ctx, directPipelined)}}, a.sendTurn)
	r.add(row{"gateway, batch send", a.queueType, "%.0f/s", got[relbus], direct, got[raw], atLeast(0.7)})
	return err
}

func measureGatewayReceive(ctx context.Context, a *arena, r *report) error {
	got, err := a.race(ctx, a.messages, []entry{{relbus, withSDK(ctx, sdkReceive)}, {raw, withDirect(ctx, directReceive)}}, a.receiveTurn)
	r.add(row{fmt.Sprintf("gateway, receive and complete with %d in flight", a.callers), a.queueType, "%.0f/s", got[relbus], direct, got[raw], atLeast(0.7)})
	return err
}

func measureGatewayLatency(ctx context.Context, a *arena, r *report) error {
	p50, _, err := a.raceSingles(ctx, []entry{{relbus, withSDK(ctx, sdkSingly)}, {raw, withDirect(ctx, directSingly)}})
	r.add(row{"gateway, one send at a time, p50", a.queueType, "%.0f µs", p50[relbus], direct, p50[raw], atMost(1.5)})
	return err
}

func measureGatewayIdle(ctx context.Context, a *arena, r *report) error {
	g, err := a.startGateway(ctx, "--url", a.url)
	if err != nil {
		return err
	}
	waiting, stop := context.WithCancelCause(ctx)
	var receivers sync.WaitGroup
	defer receivers.Wait()
	defer stop(nil)
	for range a.receivers {
		client, err := a.connectSDK(g)
		if err != nil {
			return err
		}
		receiver, err := client.NewReceiverForQueue(queue, nil)
		if err != nil {
			return err
		}
		receivers.Go(func() {
			_, err := receiver.ReceiveMessages(waiting, 1, nil)
			stop(fmt.Errorf("a receiver stopped waiting: %w", err))
		})
	}
	for consumers := 0; consumers < a.receivers; time.Sleep(time.Second) {
		q, err := a.referee.QueueDeclarePassive(queue, true, false, false, false, nil)
		if err := errors.Join(err, context.Cause(waiting)); err != nil {
			return err
		}
		consumers = q.Consumers
	}

	// The SDK's heartbeats, which come every 30 seconds or so, are part of being idle.
	watched := max(a.idle, time.Minute)
	before, err := g.usage()
	time.Sleep(watched)
	after, afterErr := g.usage()
	if err := errors.Join(err, afterErr, context.Cause(waiting)); err != nil {
		return err
	}
	name := fmt.Sprintf("gateway, %d idle connections, ", a.receivers)
	r.add(row{name + "memory", a.queueType, "%.0f MiB", series{after.MiB}, "the limit", series{200}, atMost(1)})
	r.add(row{name + "CPU", a.queueType, "%.2f%% of a core", series{100 * float64(after.CPU-before.CPU) / float64(watched)}, "the limit", series{1}, atMost(1)})
	return nil
}

func measureGatewayStart(ctx context.Context, a *arena, r *report) error {
	dir, err := os.MkdirTemp("", "relbus-bench")
	if err != nil {
		return err
	}
	a.later(func() error { return os.RemoveAll(dir) })
	topology := filepath.Join(dir, "topology.yaml")
	if err := os.WriteFile(topology, []byte("version: 1\nqueues:\n  - name: "+queue+"\n"), 0o600); err != nil {
		return err
	}
	var ready, delivered series
	for range a.rounds {
		opened, began := len(a.closers), time.Now()
		g, err := a.startGateway(ctx, "--topology", topology)
		ready = append(ready, 1000*time.Since(began).Seconds())
		if err == nil {
			err = a.sendAndReceiveOne(ctx, g)
		}
		delivered = append(delivered, 1000*time.Since(began).Seconds())
		if err := errors.Join(err, a.closeFrom(opened)); err != nil {
			return err
		}
	}
	r.add(row{"gateway, from start to the first message", a.queueType, "%.0f ms", delivered, "until it is ready", ready, target{}})
	return nil
}

func (a *arena) sendAndReceiveOne(ctx context.Context, g *gatewayProcess) error {
	client, err := a.connectSDK(g)
	if err != nil {
		return err
	}
	send, err := sdkSingly(a, client)
	if err != nil {
		return err
	}
	receive, _ := sdkReceive(a, client)
	return inTurns(1, send, receive)(ctx, 1)
}

// connectSDK returns a client that never tries again, so that no failure hides in a figure.
func (a *arena) connectSDK(g *gatewayProcess) (*azservicebus.Client, error) {
	client, err := azservicebus.NewClientFromConnectionString(g.ConnectionString, &azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}})
	if err == nil {
		a.later(func() error { return client.Close(context.Background()) })
	}
	return client, err
}

// withSDK prepares a job on a client of a new gateway.
func withSDK(ctx context.Context, prepare func(*arena, *azservicebus.Client) (job, error)) func(*arena) (job, error) {
	return func(a *arena) (job, error) {
		g, err := a.startGateway(ctx, "--url", a.url)
		if err != nil {
			return nil, err
		}
		client, err := a.connectSDK(g)
		if err != nil {
			return nil, err
		}
		return prepare(a, client)
	}
}

// sdkBatches has a.batch messages in flight, as a batch on each of several links.
func sdkBatches(a *arena, client *azservicebus.Client) (job, error) {
	parts := make([]job, a.parts)
	for i := range parts {
		sender, err := client.NewSender(queue, nil)
		if err != nil {
			return nil, err
		}
		parts[i] = func(ctx context.Context, n int) error {
			for ; n > 0; n -= a.partSize() {
				batch, err := sender.NewMessageBatch(ctx, nil)
				for i := 0; i < min(n, a.partSize()) && err == nil; i++ {
					err = batch.AddMessage(&azservicebus.Message{Body: a.body}, nil)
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
	}
	return inParts(parts...), nil
}

func sdkSingly(a *arena, client *azservicebus.Client) (job, error) {
	sender, err := client.NewSender(queue, nil)
	return singly(1, func(ctx context.Context) error {
		return sender.SendMessage(ctx, &azservicebus.Message{Body: a.body}, nil)
	}), err
}

// sdkReceive has up to a.callers messages locked. It asks for half of them at a time, while the others are being completed.
func sdkReceive(a *arena, client *azservicebus.Client) (job, error) {
	return func(ctx context.Context, n int) error {
		receiver, err := client.NewReceiverForQueue(queue, nil)
		if err != nil {
			return err
		}
		a.later(func() error { return receiver.Close(ctx) })
		var halves [2]errgroup.Group
		for turn := 0; n > 0; turn++ {
			completing := &halves[turn%2]
			if err := completing.Wait(); err != nil {
				return err
			}
			// A call that ended early would leave credit open, and the SDK releases what comes between calls.
			batch, err := receiver.ReceiveMessages(ctx, min(n, max(a.callers/2, 1)), &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: time.Minute})
			if err != nil {
				return err
			}
			for _, m := range batch {
				completing.Go(func() error { return receiver.CompleteMessage(ctx, m, nil) })
			}
			n -= len(batch)
		}
		return errors.Join(halves[0].Wait(), halves[1].Wait())
	}, nil
}
