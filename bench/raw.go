package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"
)

// This file is what one would write by hand on amqp091-go.

func publish(ctx context.Context, ch *amqp.Channel, body []byte) (*amqp.DeferredConfirmation, error) {
	return ch.PublishWithDeferredConfirmWithContext(ctx, queue, "", false, false,
		amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: uuid.NewString(), Body: body})
}

func confirmed(ctx context.Context, confirm *amqp.DeferredConfirmation) error {
	acked, err := confirm.WaitContext(ctx)
	if err == nil && !acked {
		return errors.New("the broker refused a message")
	}
	return err
}

// onChannels shares the messages out among channels, as relbus does.
func onChannels(a *arena, open func(*amqp.Connection) (*amqp.Channel, error), send func(context.Context, *amqp.Channel, *arena, int) error) (job, error) {
	conn, err := a.dial()
	if err != nil {
		return nil, err
	}
	parts := make([]job, a.parts)
	for i := range parts {
		ch, err := open(conn)
		if err != nil {
			return nil, err
		}
		parts[i] = func(ctx context.Context, n int) error { return send(ctx, ch, a, n) }
	}
	return inParts(parts...), nil
}

func rawPipelined(a *arena) (job, error) { return onChannels(a, confirming, pipeline) }

// pipeline keeps its window full all the time, rather than wait for each batch.
func pipeline(ctx context.Context, ch *amqp.Channel, a *arena, n int) (err error) {
	window := make([]*amqp.DeferredConfirmation, a.partSize())
	for i := range n + len(window) {
		slot := &window[i%len(window)]
		if *slot != nil {
			if err := confirmed(ctx, *slot); err != nil {
				return err
			}
		}
		if *slot = nil; i < n {
			if *slot, err = publish(ctx, ch, a.body); err != nil {
				return err
			}
		}
	}
	return nil
}

// rawUnconfirmed is done when the queue has counted the messages.
func rawUnconfirmed(a *arena) (job, error) {
	send, err := onChannels(a, (*amqp.Connection).Channel, func(ctx context.Context, ch *amqp.Channel, a *arena, n int) (err error) {
		for ; n > 0 && err == nil; n-- {
			_, err = publish(ctx, ch, a.body)
		}
		return err
	})
	return func(ctx context.Context, n int) error {
		if err := send(ctx, n); err != nil {
			return err
		}
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if q, err := a.referee.QueueDeclarePassive(queue, true, false, false, false, nil); err != nil || q.Messages >= n {
				return err
			}
		}
		return ctx.Err()
	}, err
}

func rawSingly(a *arena) (job, error) {
	ch, err := a.channel()
	return singly(a.callers, func(ctx context.Context) error {
		confirm, err := publish(ctx, ch, a.body)
		if err != nil {
			return err
		}
		return confirmed(ctx, confirm)
	}), err
}

func rawReceive(a *arena) (job, error) {
	return rawReceiveThen(a, func(*amqp.Channel) error { return nil })
}

// rawReceiveAndWait follows each ack with the cheapest round trip, and so knows that the broker has it.
func rawReceiveAndWait(a *arena) (job, error) {
	return rawReceiveThen(a, func(ch *amqp.Channel) error { return ch.Qos(prefetch, 0, false) })
}

func rawReceiveThen(a *arena, afterAck func(*amqp.Channel) error) (job, error) {
	conn, err := a.dial()
	return func(ctx context.Context, n int) error {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		a.later(ch.Close)
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		return each(ctx, deliveries, n, func(d amqp.Delivery) error { return cmp.Or(d.Ack(false), afterAck(ch)) })
	}, err
}

// each calls do with the next n values.
func each[T any](ctx context.Context, values <-chan T, n int, do func(T) error) error {
	for range n {
		select {
		case value, ok := <-values:
			if !ok {
				return errors.New("the consumer was closed")
			}
			if err := do(value); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
