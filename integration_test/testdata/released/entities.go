package main

import (
	"context"
	"os"

	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/admin"
)

func init() { commands["queues"], commands["unsubscribe"] = queues, unsubscribe }

// queues lists the names of the queues.
func queues(ctx context.Context, _ *servicebus.Client, _ []string) (names []string, _ error) {
	client, err := admin.NewClientFromConnectionString(os.Args[1], nil)
	if err != nil {
		return nil, err
	}
	page, err := client.NewListQueuesPager(nil).NextPage(ctx)
	for _, queue := range page.Queues {
		names = append(names, queue.QueueName)
	}
	return names, err
}

// unsubscribe takes a topic and a subscription, and deletes that.
func unsubscribe(ctx context.Context, client *servicebus.Client, args []string) ([]string, error) {
	return nil, client.Delete(ctx, servicebus.Subscription{Topic: args[0], Name: args[1]})
}
