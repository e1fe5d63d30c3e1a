package main

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"
)

// This file is what one would write by hand on go-amqp, for RabbitMQ's own AMQP 1.0.

// direct is what the table calls that client. To the flag -only it is raw.
const direct = "go-amqp, direct"

// withDirect prepares a job on a new connection.
func withDirect(ctx context.Context, prepare func(context.Context, *arena, *amqp.Conn) (job, error)) func(*arena) (job, error) {
	return func(a *arena) (job, error) {
		u, err := url.Parse(a.plainURL)
		if err != nil {
			return nil, err
		}
		conn, err := amqp.Dial(ctx, a.plainURL, &amqp.ConnOptions{HostName: "vhost:" + strings.TrimPrefix(u.Path, "/")})
		if err != nil {
			return nil, err
		}
		a.later(conn.Close)
		return prepare(ctx, a, conn)
	}
}

func directSender(ctx context.Context, conn *amqp.Conn) (*amqp.Sender, error) {
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return nil, err
	}
	return session.NewSender(ctx, "/exchanges/"+queue, nil)
}

func directMessage(body []byte) *amqp.Message {
	return &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Properties: &amqp.MessageProperties{MessageID: uuid.NewString()}, Data: [][]byte{body}}
}

func directPipelined(ctx context.Context, a *arena, conn *amqp.Conn) (job, error) {
	parts := make([]job, a.parts)
	for i := range parts {
		sender, err := directSender(ctx, conn)
		if err != nil {
			return nil, err
		}
		parts[i] = func(ctx context.Context, n int) error { return directPipeline(ctx, sender, a, n) }
	}
	return inParts(parts...), nil
}

// directPipeline keeps its window full all the time, rather than wait for each batch.
func directPipeline(ctx context.Context, sender *amqp.Sender, a *arena, n int) (err error) {
	window := make([]amqp.SendReceipt, min(a.partSize(), max(n, 1)))
	for i := range n + len(window) {
		slot := &window[i%len(window)]
		if i >= len(window) {
			if state, err := slot.Wait(ctx); err != nil {
				return err
			} else if _, ok := state.(*amqp.StateAccepted); !ok {
				return fmt.Errorf("the broker gave a message the state %T", state)
			}
		}
		if i < n {
			if *slot, err = sender.SendWithReceipt(ctx, directMessage(a.body), nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func directSingly(ctx context.Context, a *arena, conn *amqp.Conn) (job, error) {
	sender, err := directSender(ctx, conn)
	return singly(1, func(ctx context.Context) error { return sender.Send(ctx, directMessage(a.body), nil) }), err
}

// directReceive has credit for a.callers messages. RabbitMQ does not answer a settlement, so unlike the SDK it waits for none.
func directReceive(_ context.Context, a *arena, conn *amqp.Conn) (job, error) {
	return func(ctx context.Context, n int) error {
		session, err := conn.NewSession(ctx, nil)
		if err != nil {
			return err
		}
		a.later(func() error { return session.Close(ctx) })
		receiver, err := session.NewReceiver(ctx, "/queues/"+queue, &amqp.ReceiverOptions{Credit: int32(a.callers)})
		for ; n > 0 && err == nil; n-- {
			var m *amqp.Message
			if m, err = receiver.Receive(ctx, nil); err == nil {
				err = receiver.AcceptMessage(ctx, m)
			}
		}
		return err
	}, nil
}
