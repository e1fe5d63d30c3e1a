package memory

import "slices"

// consumer is one subscription of a reader to a queue. A Get is a consumer
// that has ended before it begins.
type consumer struct {
	reader   *reader
	queue    *queue
	prefetch int
	held     int
	ended    bool
	// goesFirst says that it has a higher priority than ordinary consumers.
	goesFirst bool
}

func (c *consumer) start() {
	q := c.queue
	q.consumers = append(q.consumers, c)
	if !q.singleActive || len(q.consumers) == 1 {
		c.awaitTurn()
		q.advance()
	}
}

// awaitTurn puts a consumer that has room in line for a message.
func (c *consumer) awaitTurn() {
	line := &c.queue.hungry
	line.push(c)
	for i := line.size - 1; c.goesFirst && i > 0; i-- {
		*line.at(i), *line.at(i - 1) = *line.at(i - 1), c
	}
}

// end stops deliveries. Call the queue's advance afterwards, since another
// consumer may have become the active one.
func (c *consumer) end() {
	q := c.queue
	c.ended = true
	if c.held > 0 {
		q.lingering++
	}
	i := slices.Index(q.consumers, c)
	q.consumers = slices.Delete(q.consumers, i, i+1)
	q.hungry.retain(func(other *consumer) bool { return other != c })
	if q.singleActive && i == 0 && len(q.consumers) > 0 {
		q.consumers[0].awaitTurn()
	}
	q.renew()
}

func (c *consumer) hold(e entry) {
	c.held++
	c.queue.unacked++
	c.queue.unackedBytes += int64(len(e.Body))
}

func (c *consumer) release(e entry) {
	q := c.queue
	c.held--
	q.unacked--
	q.unackedBytes -= int64(len(e.Body))
	switch {
	case !c.ended && c.held == c.prefetch-1:
		c.awaitTurn()
	case c.ended && c.held == 0:
		q.lingering--
		if q.kind == quorumQueue {
			q.renew()
		}
	}
}
