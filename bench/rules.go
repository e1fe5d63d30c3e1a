package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/servicebus"
)

// tenants is the number of subscriptions, each of which selects the messages of one tenant.
const tenants = 50

func tenant(i int) string { return "tenant-" + strconv.Itoa(i%tenants) }

// measureRules sends the same messages to a topic with SQL rules on a property, and to one with filters on the subject.
func measureRules(ctx context.Context, a *arena, r *report) error {
	var topology servicebus.Topology
	for i := range tenants {
		rule := filter.SQL{Expression: fmt.Sprintf("tenant = '%s' AND n >= 0", tenant(i))}
		topology = append(topology,
			servicebus.FilteredSubscription{Topic: "sql", Name: tenant(i), Rules: []filter.Rule{{Filter: rule}}},
			servicebus.FilteredSubscription{Topic: "filtered", Name: tenant(i), Value: tenant(i)})
	}
	if err := a.client.Ensure(ctx, topology, nil); err != nil {
		return err
	}
	n := max(a.messages/tenants/a.parts, 1) * tenants * a.parts
	round := func(topic string) func() (float64, error) {
		return func() (float64, error) {
			opened := len(a.closers)
			rate, err := timed(ctx, func(ctx context.Context, n int) error { return a.passThrough(ctx, topic, n) }, n)
			err = errors.Join(err, a.closeFrom(opened))
			for i := 0; i < tenants && err == nil; i++ {
				var left int
				if left, err = a.referee.QueuePurge(topic+"_"+tenant(i), false); left > 0 {
					err = fmt.Errorf("%d messages are left for %s", left, tenant(i))
				}
			}
			return rate, err
		}
	}
	rates, plainRates, err := a.alternate(round("sql"), round("filtered"))
	if err != nil {
		return err
	}
	const work = "sending and receiving through 50 SQL rules"
	r.add(row{work, a.queueType, "%.0f/s", rates, "50 filtered subscriptions", plainRates, atLeast(0.5)})

	// Correlation filters are a headers exchange and nothing else, so they show what the broker can do.
	// They come last, since each binding on the node adds to the cost of that exchange.
	topology = nil
	for i := range tenants {
		rule := filter.Correlation{Properties: map[string]any{"tenant": tenant(i)}}
		topology = append(topology, servicebus.FilteredSubscription{Topic: "correlated", Name: tenant(i), Rules: []filter.Rule{{Filter: rule}}})
	}
	if err := a.client.Ensure(ctx, topology, nil); err != nil {
		return err
	}
	rates, plainRates, err = a.alternate(round("sql"), round("correlated"))
	r.add(row{work, a.queueType, "%.0f/s", rates, "50 correlation filters", plainRates, target{}})
	return err
}

// passThrough sends n messages while a receiver for each tenant completes its share.
func (a *arena) passThrough(ctx context.Context, topic string, n int) error {
	sender, err := a.client.NewSender(topic, nil)
	if err != nil {
		return err
	}
	receivers := make([]*servicebus.Receiver, tenants)
	for i := range receivers {
		if receivers[i], err = a.client.NewReceiverForSubscription(topic, tenant(i), nil); err != nil {
			return err
		}
		a.later(func() error { return receivers[i].Close(ctx) })
	}
	group, running := errgroup.WithContext(ctx)
	for i, receiver := range receivers {
		group.Go(func() error {
			return receiveBatches(running, receiver, n/tenants, func(batch []*servicebus.ReceivedMessage) error {
				for _, m := range batch {
					if *m.Subject != tenant(i) {
						return fmt.Errorf("%s got a message for %s", tenant(i), *m.Subject)
					}
				}
				return receiver.CompleteMessages(running, batch, nil)
			})
		})
	}
	for range a.parts { // As in the row for batches.
		group.Go(func() error {
			return sendInBatches(running, sender, n/a.parts, a.partSize(), func(i int) *servicebus.Message {
				return &servicebus.Message{Body: a.body, Subject: new(tenant(i)), ApplicationProperties: map[string]any{"tenant": tenant(i), "n": i}}
			})
		})
	}
	return group.Wait()
}
