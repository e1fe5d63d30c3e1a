package memory

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
)

type conn struct {
	broker    *Broker
	name      string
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
