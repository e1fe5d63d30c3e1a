package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/servicebus"
)

// work is the user's code. It tells and returns what is to become of a
// message: each of the setbacks befalls two in a hundred, and the rest are done.
func (c *child) work(inbox chaosInbox, m *servicebus.ReceivedMessage, setbacks ...chaosKind) chaosKind {
	c.dieIfOrdered(dieHandling)
	outcome := eventDone
	if i := rand.IntN(50); i < len(setbacks) {
		outcome = setbacks[i]
	}
	eventOf(outcome, inbox, m).tell()
	return outcome
}

func (c *child) process(ctx context.Context) error {
	c.watchMoves(moveDeadLetter, moveRetry)
	return c.eachInbox(ctx, func(ctx context.Context, inbox chaosInbox) error {
		processor, err := inbox.newProcessor(c.client, func(_ context.Context, m *servicebus.ReceivedMessage) error {
			switch c.work(inbox, m, eventRetrying, eventDeadLettering) {
			case eventRetrying:
				return errors.New("bad luck")
			case eventDeadLettering:
				return servicebus.DeadLetter("Hopeless", errors.New("worse luck"))
			default:
				return nil
			}
		}, &servicebus.ProcessorOptions{Concurrency: 8, RetryDelay: func(uint32) time.Duration { return 150 * time.Millisecond }})
		if err != nil {
			return err
		}
		// Run is documented to return if its entity is missing. The ledger knows whether it was.
		for err = processor.Run(ctx); isNotFound(err); err = processor.Run(ctx) {
			chaosEvent{Kind: eventMissing, Name: inbox.name(), Text: err.Error()}.tell()
			chaosRest(ctx, 100*time.Millisecond)
		}
		return err
	})
}

// receive is process by hand, which can also defer, and complete many messages at once.
func (c *child) receive(ctx context.Context) error {
	c.watchMoves(moveDeadLetter, moveDefer)
	return c.eachInbox(ctx, func(ctx context.Context, inbox chaosInbox) error {
		receiver, err := inbox.newReceiver(c.client)
		for err == nil && ctx.Err() == nil {
			var messages []*servicebus.ReceivedMessage
			if c.call(ctx, "receive", func(ctx context.Context) (err error) {
				messages, err = receiver.ReceiveMessages(ctx, 10, nil)
				return err
			}) != nil {
				chaosRest(ctx, 50*time.Millisecond)
			}
			var together []*servicebus.ReceivedMessage
			for _, m := range messages {
				if outcome := c.work(inbox, m, eventAbandoning, eventDeadLettering, eventDeferring); outcome == eventDone && rand.IntN(2) == 0 {
					together = append(together, m)
				} else {
					c.settle(ctx, inbox, receiver, m, outcome)
				}
			}
			_ = c.call(ctx, "complete", func(ctx context.Context) error { return receiver.CompleteMessages(ctx, together, nil) })
		}
		return err
	})
}

// settle abandons a message that it cannot move, so that nobody waits for its lock to expire.
func (c *child) settle(ctx context.Context, inbox chaosInbox, receiver *servicebus.Receiver, m *servicebus.ReceivedMessage, outcome chaosKind) {
	switch outcome {
	case eventDone:
		_ = c.call(ctx, "complete", func(ctx context.Context) error { return receiver.CompleteMessage(ctx, m, nil) })
		return
	case eventDeadLettering:
		if c.call(ctx, "dead-letter", func(ctx context.Context) error { return receiver.DeadLetterMessage(ctx, m, nil) }) == nil {
			return
		}
	case eventDeferring:
		if c.call(ctx, "defer", func(ctx context.Context) error { return receiver.DeferMessage(ctx, m, nil) }) == nil {
			eventOf(eventDeferred, inbox, m).tell()
			return
		}
	}
	_ = c.call(ctx, "abandon", func(ctx context.Context) error { return receiver.AbandonMessage(ctx, m, nil) })
}

// fetch asks the ledger for the numbers of deferred messages, and completes those messages.
func (c *child) fetch(ctx context.Context) error {
	for ; ctx.Err() == nil; chaosRest(ctx, 250*time.Millisecond) {
		chaosEvent{Kind: eventAsking}.tell()
		var wanted map[string][]int64
		select {
		case answer := <-c.answers:
			if err := json.Unmarshal([]byte(answer), &wanted); err != nil {
				return err
			}
		case <-ctx.Done():
		}
		if err := c.eachInbox(ctx, func(ctx context.Context, inbox chaosInbox) error {
			return c.fetchFrom(ctx, inbox, wanted[inbox.name()])
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *child) fetchFrom(ctx context.Context, inbox chaosInbox, sequences []int64) error {
	if len(sequences) == 0 {
		return nil
	}
	receiver, err := inbox.newReceiver(c.client)
	if err != nil {
		return err
	}
	defer func() { _ = c.call(ctx, "close", receiver.Close) }()
	try := func(sequences ...int64) error {
		var messages []*servicebus.ReceivedMessage
		err := c.call(ctx, "fetch", func(ctx context.Context) (err error) {
			messages, err = receiver.ReceiveDeferredMessages(ctx, sequences, nil)
			return err
		})
		if err != nil {
			return err
		}
		for _, m := range messages {
			c.settle(ctx, inbox, receiver, m, c.work(inbox, m))
		}
		// One that had used up its deliveries was dead-lettered instead. It stays owed as any message does.
		for _, sequence := range sequences {
			chaosEvent{Kind: eventFetched, Name: inbox.name(), Sequence: sequence}.tell()
		}
		return nil
	}
	// One number that is not there fails the whole call. The ledger offers again what is not fetched.
	if isNotFound(try(sequences...)) && len(sequences) > 1 {
		for _, sequence := range sequences {
			_ = try(sequence)
		}
	}
	return nil
}

func (c *child) redrive(ctx context.Context) error {
	c.watchMoves(moveRedrive)
	return c.eachInbox(ctx, func(ctx context.Context, inbox chaosInbox) error {
		for ; ctx.Err() == nil; chaosRest(ctx, time.Second) {
			for _, entity := range inbox.entities() {
				letters, err := deadletter.New(c.client, entity, nil)
				if err != nil {
					return err
				}
				_ = c.call(ctx, "redrive", func(ctx context.Context) error {
					result, err := letters.Redrive(ctx, nil, nil)
					chaosEvent{Kind: eventRedriven, Count: int64(result.Redriven)}.tell()
					return err
				})
			}
		}
		return nil
	})
}
