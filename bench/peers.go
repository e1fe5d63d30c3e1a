package main

import (
	"context"
	"errors"
	"time"

	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/rabbitpubsub"
)

// declared keeps watermill from declaring, with other arguments, what is there.
type declared struct{ *wmamqp.DefaultTopologyBuilder }

func (declared) BuildTopology(*amqp.Channel, wmamqp.BuildTopologyParams, wmamqp.Config, wm.LoggerAdapter) error {
	return nil
}

func watermillConfig(a *arena) wmamqp.Config {
	c := wmamqp.NewDurableQueueConfig(a.plainURL)
	c.TopologyBuilder = declared{&wmamqp.DefaultTopologyBuilder{}}
	c.Publish.ConfirmDelivery, c.Publish.ChannelPoolSize = true, a.callers
	c.Consume.Qos.PrefetchCount = prefetch
	return c
}

// watermillSend has a channel for each caller. It is also watermill's best for
// batches, since a Publish of several waits for each confirm in turn.
func watermillSend(a *arena) (job, error) {
	publisher, err := wmamqp.NewPublisher(watermillConfig(a), wm.NopLogger{})
	if err != nil {
		return nil, err
	}
	a.later(publisher.Close)
	return singly(a.callers, func(context.Context) error {
		return publisher.Publish(queue, message.NewMessage(wm.NewUUID(), a.body))
	}), nil
}

func watermillReceive(a *arena) (job, error) {
	conn, err := wmamqp.NewConnection(watermillConfig(a).Connection, wm.NopLogger{})
	if err != nil {
		return nil, err
	}
	a.later(conn.Close)
	return func(ctx context.Context, n int) error {
		subscriber, err := wmamqp.NewSubscriberWithConnection(watermillConfig(a), wm.NopLogger{}, conn)
		if err != nil {
			return err
		}
		a.later(subscriber.Close)
		messages, err := subscriber.Subscribe(ctx, queue)
		if err != nil {
			return err
		}
		return each(ctx, messages, n, ack)
	}, nil
}

func ack(m *message.Message) error {
	m.Ack()
	return nil
}

func watermillOffline(a *arena) (job, error) {
	bus := gochannel.NewGoChannel(gochannel.Config{OutputChannelBuffer: int64(a.batch)}, wm.NopLogger{})
	a.later(bus.Close)
	messages, err := bus.Subscribe(context.Background(), queue)
	return inTurns(a.batch, func(_ context.Context, n int) error {
		batch := make([]*message.Message, n)
		for i := range batch {
			batch[i] = message.NewMessage(wm.NewUUID(), a.body)
		}
		return bus.Publish(queue, batch...)
	}, func(ctx context.Context, n int) error { return each(ctx, messages, n, ack) }), err
}

// gocloudSend has callers goroutines on each of several handles. A handle has a
// channel, on which it sends its callers' messages one batch at a time.
func gocloudSend(a *arena, handles, callers int) (job, error) {
	conn, err := a.dial()
	if err != nil {
		return nil, err
	}
	parts := make([]job, handles)
	for i := range parts {
		topic := rabbitpubsub.OpenTopic(conn, queue, nil)
		a.later(func() error { return topic.Shutdown(context.Background()) })
		parts[i] = singly(callers, func(ctx context.Context) error {
			return topic.Send(ctx, &pubsub.Message{Body: a.body, BeforeSend: persist})
		})
	}
	return inParts(parts...), nil
}

// persist reaches below gocloud's API, which has no option for it.
func persist(as func(any) bool) error {
	var publishing *amqp.Publishing
	if !as(&publishing) {
		return errors.New("gocloud did not show its AMQP message")
	}
	publishing.DeliveryMode = amqp.Persistent
	return nil
}

func gocloudBatches(a *arena) (job, error) { return gocloudSend(a, a.parts, a.partSize()) }

func gocloudSingly(a *arena) (job, error) { return gocloudSend(a, 1, a.callers) }

// gocloudReceive sets no prefetch limit, since gocloud waits 50 ms for each
// batch that it cannot fill. Only closing the connection ends its consumer.
func gocloudReceive(a *arena) (job, error) {
	return func(ctx context.Context, n int) error {
		conn, err := a.dial()
		if err != nil {
			return err
		}
		subscription := rabbitpubsub.OpenSubscription(conn, queue, nil)
		a.later(func() error {
			// Its acks queue behind those waits, and fail if Shutdown overtakes them.
			time.Sleep(time.Second)
			return subscription.Shutdown(ctx)
		})
		for range n {
			m, err := subscription.Receive(ctx)
			if err != nil {
				return err
			}
			m.Ack()
		}
		return nil
	}, nil
}
