package integration_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

// In a chaos run the sender also makes requests, and the processor answers them.

// chaosRequests allows many deliveries, since each fault may count one.
var chaosRequests = servicebus.Queue{Name: "requests", Settings: servicebus.Settings{MaxDeliveryCount: 1000}}

// together is a role that does two things at once.
func together(first, second func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return first(ctx) })
		group.Go(func() error { return second(ctx) })
		return group.Wait()
	}
}

// request fails on a reply to another call, and on a call that neither gets its reply nor hears of a lost connection.
func (c *child) request(ctx context.Context) error {
	const callers = 4
	sender, err := c.client.NewSender(chaosRequests.Name, nil)
	if err == nil {
		err = c.client.Ensure(ctx, servicebus.Topology{chaosRequests}, &servicebus.EnsureOptions{OnlyMissing: true})
	}
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for range callers {
		group.Go(func() error {
			for ; ctx.Err() == nil; chaosRest(ctx, 200*time.Millisecond) {
				asked := rand.Text()
				got, err := servicebus.Request[string](ctx, sender, asked, &servicebus.RequestOptions{Timeout: chaosStall})
				switch coded, _ := errors.AsType[*servicebus.Error](err); {
				case ctx.Err() != nil:
				case coded != nil && coded.Code == servicebus.CodeTimeout:
					return err
				case err != nil:
					chaosEvent{Kind: eventError, Name: "request", Text: err.Error()}.tell()
				case got != asked:
					return fmt.Errorf("request %s got the reply to %s", asked, got)
				default:
					chaosEvent{Kind: eventAnswered}.tell()
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *child) respond(ctx context.Context) error {
	processor, err := c.client.NewProcessorForQueue(chaosRequests.Name, servicebus.Respond(c.client, echo[string]), &procOptions{Concurrency: 4})
	if err != nil {
		return err
	}
	// The sender, which makes the queue, starts later.
	for err = processor.Run(ctx); isNotFound(err); err = processor.Run(ctx) {
		chaosRest(ctx, 200*time.Millisecond)
	}
	return err
}
