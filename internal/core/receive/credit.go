package receive

import (
	"context"
	"sync"
	"time"
)

const (
	// drainQuiet is how long a drain waits for messages on their way, once the broker has said that none is ready.
	drainQuiet = 200 * time.Millisecond
	// drainLimit is how long it waits for ready messages that do not come, as when a partition is another receiver's.
	drainLimit = 3 * time.Second
)

// Credit hands out a Receiver's messages as an AMQP 1.0 link does: no more than the caller has
// granted. One goroutine calls Next, and any may call Grant and Drain meanwhile.
type Credit struct {
	receiver *Receiver

	// mu guards the fields below, and is never held during I/O.
	mu         sync.Mutex
	left       int
	isDraining bool
	// interrupt ends the wait of Next, so that it goes by a change.
	interrupt context.CancelFunc
}

// NewCredit returns a Credit of zero. It must be the only one to receive from r.
func NewCredit(r *Receiver) *Credit { return &Credit{receiver: r, interrupt: func() {}} }

// Grant allows n more messages.
func (c *Credit) Grant(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.left == 0 { // Otherwise Next is receiving already.
		c.interrupt()
	}
	c.left += max(n, 0)
}

// Drain has Next use the credit on the messages that are there, and then void the rest.
func (c *Credit) Drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isDraining = true
	c.interrupt()
}

// Next waits for messages within the credit, or for the end of a drain, which it reports by drained.
func (c *Credit) Next(ctx context.Context) (messages []Received, drained bool, err error) {
	for {
		untilChange, stop := context.WithCancel(ctx)
		left, isDraining := c.watch(stop)
		switch n := min(left, MaxReceive); {
		case isDraining:
			messages, err = c.receiveWhatIsThere(ctx, n)
		case n > 0:
			messages, err = c.receiver.Receive(untilChange, n, 0)
		default:
			err = c.awaitChange(untilChange)
		}
		hasChanged := !isDraining && untilChange.Err() != nil && ctx.Err() == nil
		stop()
		switch {
		case len(messages) > 0:
			c.spend(len(messages), false)
			return messages, false, nil
		case hasChanged:
		case err != nil:
			return nil, false, err
		default:
			c.spend(left, true)
			return nil, true, nil
		}
	}
}

// watch returns the state, and has interrupt called when that changes.
func (c *Credit) watch(interrupt context.CancelFunc) (left int, isDraining bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupt = interrupt
	return c.left, c.isDraining
}

// awaitChange is the wait of a Next that has no credit.
func (c *Credit) awaitChange(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-c.receiver.closed.Done():
	case <-c.receiver.consumer.inventory.ended.Done():
	}
	return c.receiver.check(ctx)
}

// receiveWhatIsThere returns up to n messages, or none and no error if there is none to be had.
func (c *Credit) receiveWhatIsThere(ctx context.Context, n int) ([]Received, error) {
	for start := time.Now(); n > 0 && time.Since(start) < drainLimit; {
		hadReady, err := c.receiver.consumer.origin.hasReady(ctx)
		if err != nil {
			return nil, c.receiver.explain(ctx, err)
		}
		waiting, cancel := context.WithTimeout(ctx, drainQuiet)
		messages, err := c.receiver.Receive(waiting, n, 0)
		wasQuiet := err != nil && waiting.Err() != nil && ctx.Err() == nil
		cancel()
		if !wasQuiet {
			return messages, err
		}
		if !hadReady {
			break
		}
	}
	return nil, nil
}

func (c *Credit) spend(n int, endsDrain bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left -= n
	c.isDraining = c.isDraining && !endsDrain
}
