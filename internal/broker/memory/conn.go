package memory

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
)

type conn struct {
	broker    *Broker
	may       *Permissions
	done      chan struct{}
	closed    bool
	readers   map[*reader]struct{}
	exclusive map[*queue]struct{}
}

// do runs one operation under the broker's lock.
func (c *conn) do(ctx context.Context, operation func(b *Broker) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.broker.mu.Lock()
	defer c.broker.unlock()
	if c.closed {
		return errConnClosed
	}
	return operation(c.broker)
}

// queue finds a queue that this connection may use.
func (c *conn) queue(name string) (*queue, error) {
	if err := checkQueueName(name); err != nil {
		return nil, err
	}
	q := c.broker.queues[name]
	if q != nil {
		q.tick() // Its timer may be due and not yet have run.
	}
	switch {
	case q == nil || q.deleted:
		return nil, noQueue(name)
	case q.owner != nil && q.owner != c:
		return nil, refuse(broker.CodeLocked, "queue %q is exclusive to another connection", name)
	}
	return q, nil
}

func (c *conn) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	if err := checkQueueName(queue); err != nil {
		return nil, err
	}
	r := &reader{conn: c, queue: queue, wake: wake}
	err := c.do(ctx, func(*Broker) error {
		c.readers[r] = struct{}{}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (c *conn) ReadStream(ctx context.Context, stream string, from broker.Position, each func(offset int64, body []byte)) (int64, error) {
	var records [][]byte
	err := c.do(ctx, func(*Broker) error {
		if err := c.may.read("queue", stream); err != nil {
			return err
		}
		q, err := c.queue(stream)
		if err != nil {
			return err
		}
		if q.kind != streamQueue {
			return refuse(broker.CodePrecondition, "queue %q is a %s queue, not a stream", stream, q.kind)
		}
		records = q.records // It only grows, so this much can be read without the lock.
		return nil
	})
	if err != nil {
		return from.Offset, err
	}
	end := int64(len(records))
	if from.Offset > end {
		from.Offset = 0 // The stream was deleted and made anew.
	}
	for offset := max(from.Offset, 0); offset < end; offset++ {
		if err := ctx.Err(); err != nil {
			return offset, err
		}
		each(offset, records[offset])
	}
	return end, nil
}

func (c *conn) Version() broker.Version { return c.broker.Mode().Version }

func (c *conn) Blocked() string { return "" }

func (c *conn) Done() <-chan struct{} { return c.done }

func (c *conn) Close() {
	c.broker.mu.Lock()
	defer c.broker.unlock()
	c.close()
}

func (c *conn) close() {
	if c.closed {
		return
	}
	c.closed = true
	delete(c.broker.conns, c)
	close(c.done)
	c.cancelConsumers()
	for r := range c.readers {
		r.fail(errConnClosed)
	}
	for q := range c.exclusive {
		c.broker.deleteQueue(q)
	}
}

func (c *conn) cancelConsumers() {
	for r := range c.readers {
		r.cancel()
	}
}
