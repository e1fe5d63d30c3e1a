package servicebus_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// withJobs returns an offline client whose queue "jobs" has these messages.
func withJobs(ctx context.Context, name string, bodies ...string) *servicebus.Client {
	client := must(servicebus.NewClientFromConnectionString("memory://"+name, nil))
	check(client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: "jobs"}}, nil))
	sender := must(client.NewSender("jobs", nil))
	for _, body := range bodies {
		check(sender.SendMessage(ctx, &servicebus.Message{Body: []byte(body)}, nil))
	}
	return client
}

// A handler passes on the wait that a busy service has asked for.
func ExampleRetryAfter() {
	ctx, stop := context.WithCancel(context.Background())
	client := withJobs(ctx, "retry-after", "translate")
	defer client.Close(ctx)

	processor := must(client.NewProcessorForQueue("jobs", func(_ context.Context, m *servicebus.ReceivedMessage) error {
		fmt.Println("delivery", m.DeliveryCount)
		if m.DeliveryCount == 1 {
			return servicebus.RetryAfter(50*time.Millisecond, errors.New("429 Too Many Requests"))
		}
		stop()
		return nil
	}, nil))
	check(processor.Run(ctx))
	// Output:
	// delivery 1
	// delivery 2
}

// A handler pauses its processor for a while, so that an outage does not use up the deliveries of every message.
func ExampleProcessor_Pause() {
	ctx, stop := context.WithCancel(context.Background())
	client := withJobs(ctx, "pause", "index")
	defer client.Close(ctx)

	var processor *servicebus.Processor
	processor = must(client.NewProcessorForQueue("jobs", func(_ context.Context, m *servicebus.ReceivedMessage) error {
		if m.DeliveryCount == 1 {
			processor.Pause()
			time.AfterFunc(50*time.Millisecond, func() {
				fmt.Println("resuming")
				processor.Resume()
			})
			return servicebus.RetryAfter(0, errors.New("the database is down"))
		}
		fmt.Println("done:", string(m.Body))
		stop()
		return nil
	}, nil))
	check(processor.Run(ctx))
	// Output:
	// resuming
	// done: index
}

func ExampleProcessorOptions_rateLimit() {
	ctx, stop := context.WithCancel(context.Background())
	client := withJobs(ctx, "rate", "a", "b", "c")
	defer client.Close(ctx)

	start := time.Now()
	processor := must(client.NewProcessorForQueue("jobs", func(_ context.Context, m *servicebus.ReceivedMessage) error {
		if string(m.Body) == "c" {
			fmt.Println("the third has waited:", time.Since(start) > 90*time.Millisecond)
			stop()
		}
		return nil
	}, &servicebus.ProcessorOptions{MaxPerSecond: 20}))
	check(processor.Run(ctx))
	// Output: the third has waited: true
}

func ExampleProcessorOptions_deadLetters() {
	ctx, stop := context.WithCancel(context.Background())
	client := withJobs(ctx, "dead-letters", "convert report.xyz")
	defer client.Close(ctx)
	receiver := must(client.NewReceiverForQueue("jobs", nil))
	m := must(receiver.ReceiveMessages(ctx, 1, nil))[0]
	check(receiver.DeadLetterMessage(ctx, m, &servicebus.DeadLetterOptions{Reason: new("UnknownFormat")}))

	processor := must(client.NewProcessorForQueue("jobs", func(_ context.Context, m *servicebus.ReceivedMessage) error {
		fmt.Printf("opening a ticket for %q: %s\n", m.Body, *m.DeadLetterReason)
		stop()
		return nil
	}, &servicebus.ProcessorOptions{SubQueue: servicebus.SubQueueDeadLetter}))
	check(processor.Run(ctx))
	// Output: opening a ticket for "convert report.xyz": UnknownFormat
}
