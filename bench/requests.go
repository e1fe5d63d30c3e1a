package main

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/servicebus"
)

// measureRequests times calls to an echo handler. Both contenders send JSON, have a classic
// queue for the replies, wait for each confirm, and ack a request after its reply is confirmed.
func measureRequests(ctx context.Context, a *arena, r *report) error {
	text := hex.EncodeToString(a.body[:len(a.body)/2])
	// round starts a contender's server and client, and stops them again, so that the other's requests do not reach them.
	round := func(start func(context.Context, *arena, *sync.WaitGroup) (echoCall, error), callers, n int) func() (float64, error) {
		return func() (float64, error) {
			var serving sync.WaitGroup
			first := len(a.closers)
			ctx, stop := context.WithCancel(ctx)
			var rate float64
			call, err := start(ctx, a, &serving)
			if err == nil {
				calls := singly(callers, func(ctx context.Context) error {
					got, err := call(ctx, text)
					if err == nil && got != text {
						err = errors.New("a reply differs from its request")
					}
					return err
				})
				if err = calls(ctx, callers); err == nil { // This connects, and starts the consumers.
					rate, err = timed(ctx, calls, n)
				}
			}
			stop()
			serving.Wait()
			return rate, errors.Join(err, a.closeFrom(first), a.check(0))
		}
	}
	for _, size := range []struct {
		work           string
		callers, calls int
	}{
		{"one request and reply at a time", 1, a.featureSingles()},
		{fmt.Sprintf("%d goroutines making requests", a.callers), a.callers, a.featureMessages()},
	} {
		rates, rawRates, err := a.alternate(round(relbusEcho, size.callers, size.calls), round(rawEcho, size.callers, size.calls))
		if err != nil {
			return err
		}
		r.add(row{size.work, a.queueType, "%.0f/s", rates, raw, rawRates, target{}})
	}
	return nil
}

type echoCall func(ctx context.Context, text string) (string, error)

func relbusEcho(ctx context.Context, a *arena, serving *sync.WaitGroup) (echoCall, error) {
	server, err := servicebus.NewClientFromConnectionString(a.url, nil)
	if err != nil {
		return nil, err
	}
	a.later(func() error { return server.Close(context.WithoutCancel(ctx)) })
	echo := servicebus.Respond(server, func(_ context.Context, text string, _ *servicebus.ReceivedMessage) (string, error) { return text, nil })
	p, err := server.NewProcessorForQueue(queue, echo, &servicebus.ProcessorOptions{Concurrency: a.workers})
	if err != nil {
		return nil, err
	}
	var runErr error
	serving.Go(func() { runErr = p.Run(ctx) })
	a.later(func() error { return runErr })
	sender, err := a.client.NewSender(queue, nil)
	return func(ctx context.Context, text string) (string, error) {
		return servicebus.Request[string](ctx, sender, text, nil)
	}, err
}

func rawEcho(ctx context.Context, a *arena, serving *sync.WaitGroup) (echoCall, error) {
	const replyQueue = "bench-replies"
	if _, err := a.referee.QueueDeclare(replyQueue, true, false, false, false, amqp.Table{"x-queue-type": "classic"}); err != nil {
		return nil, err
	}
	client, clientErr := a.channel()
	server, serverErr := a.channel()
	if err := cmp.Or(clientErr, serverErr); err != nil {
		return nil, err
	}
	var waiting sync.Map
	err := cmp.Or(
		a.rawServe(ctx, serving, queue, a.workers, func(d amqp.Delivery) error {
			var text string
			return cmp.Or(json.Unmarshal(d.Body, &text), publishJSON(ctx, server, "", d.ReplyTo, amqp.Publishing{CorrelationId: d.MessageId}, text))
		}),
		a.rawServe(ctx, serving, replyQueue, 1, func(d amqp.Delivery) error {
			if reply, ok := waiting.LoadAndDelete(d.CorrelationId); ok {
				reply.(chan []byte) <- d.Body //nolint:forcetypeassert // Nothing else is stored.
			}
			return nil
		}))
	return func(ctx context.Context, text string) (got string, err error) {
		id, reply := uuid.NewString(), make(chan []byte, 1)
		waiting.Store(id, reply)
		if err := publishJSON(ctx, client, queue, "", amqp.Publishing{MessageId: id, ReplyTo: replyQueue, Expiration: "30000"}, text); err != nil {
			return "", err
		}
		err = each(ctx, reply, 1, func(body []byte) error { return json.Unmarshal(body, &got) })
		return got, err
	}, err
}

// rawServe has workers handle and ack a queue's messages until ctx ends. One that fails is left for the round's check to find.
func (a *arena) rawServe(ctx context.Context, serving *sync.WaitGroup, from string, workers int, handle func(amqp.Delivery) error) error {
	ch, err := a.channel()
	if err != nil {
		return err
	}
	a.later(ch.Close)
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.ConsumeWithContext(ctx, from, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for range workers {
		serving.Go(func() {
			for d := range deliveries {
				if handle(d) == nil {
					_ = d.Ack(false)
				}
			}
		})
	}
	return nil
}

// publishJSON waits for its confirm even once the round is over, as the reply can be faster than that.
func publishJSON(ctx context.Context, ch *amqp.Channel, exchange, key string, m amqp.Publishing, text string) (err error) {
	m.DeliveryMode, m.ContentType = amqp.Persistent, "application/json"
	if m.Body, err = json.Marshal(text); err != nil {
		return err
	}
	confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, exchange, key, true, false, m)
	if err != nil {
		return err
	}
	return confirmed(context.WithoutCancel(ctx), confirm)
}
