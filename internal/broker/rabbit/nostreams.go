package rabbit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

// streamSupport is what a dialer knows of whether its broker has streams.
type streamSupport struct {
	off     bool
	refusal atomic.Pointer[streamRefusal]
}

type streamRefusal struct {
	err error
	at  time.Time
}

var errStreamsOff = fmt.Errorf("%w: streams=off is in the connection string, or is the default because the host is Amazon MQ's",
	broker.ErrNoStreams)

func (c *conn) declareStream(ctx context.Context, name string, arguments amqp.Table) (broker.QueueStats, error) {
	if c.streams.off {
		return broker.QueueStats{}, errStreamsOff
	}
	// The refusal costs the whole connection, so it is not asked for again soon.
	// The broker refuses only to create a stream, and goes on serving those that exist.
	if refusal := c.streams.refusal.Load(); refusal != nil && time.Since(refusal.at) < refusalMemory {
		if _, err := c.StatQueue(ctx, name); broker.Is(err, broker.CodeNotFound) {
			return broker.QueueStats{}, refusal.err
		}
	}
	return c.queueCall(ctx, name, func(ch *channel) (amqp.Queue, error) {
		queue, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		if reply, ok := errors.AsType[*amqp.Error](err); ok && refusesStream(reply, name) {
			err = fmt.Errorf("%w: %s", broker.ErrNoStreams, replyText(reply))
			c.streams.refusal.Store(&streamRefusal{err: err, at: time.Now()})
		}
		return queue, err
	})
}

// ProbeStreams finds out whether a connection from NewDialer could create a
// stream, without creating one under the unused name. It asks for a stream that
// deletes itself, which RabbitMQ refuses only after it has checked the user's
// right, the queue type and the queue limit. ErrNoStreams may cost the connection.
func ProbeStreams(ctx context.Context, connection broker.Conn, unused string) error {
	c, ok := connection.(*conn)
	switch {
	case !ok:
		return errors.ErrUnsupported
	case c.streams.off:
		return errStreamsOff
	}
	return c.call(ctx, func(ch *channel) error {
		_, err := ch.QueueDeclare(unused, true, true, false, false, amqp.Table{"x-queue-type": "stream"})
		switch reply, ok := errors.AsType[*amqp.Error](err); {
		case err == nil: // No known release takes it.
			_, err = ch.QueueDelete(unused, false, false, false)
		case ok && refusesStream(reply, unused):
			return fmt.Errorf("%w: it has that queue type turned off", broker.ErrNoStreams)
		case ok && reply.Code == amqp.PreconditionFailed && !isQueueLimit(reply):
			return nil
		}
		return err
	})
}

// refusesStream tells whether the broker has the queue type turned off, or does
// not know it. The first closes the connection, so every pending call gets the
// reply, and a long name pushes the type out of it. Hence the check of the name.
func refusesStream(reply *amqp.Error, name string) bool {
	text := replyText(reply)
	if reply.Code == amqp.InternalError {
		return strings.HasPrefix(text, clipReply("Cannot declare a queue 'queue '"+name+"'"))
	}
	return reply.Code == amqp.PreconditionFailed && strings.Contains(text, "unsupported queue type 'stream'")
}
