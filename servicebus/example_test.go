package servicebus_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/relbus/relbus/servicebus"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Send a message, receive it and complete it. With an amqp:// connection string the same code runs on RabbitMQ.
func Example() {
	ctx := context.Background()
	client := must(servicebus.NewClientFromConnectionString("memory://example", nil))
	defer client.Close(ctx)
	check(client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: "jobs"}}, nil))

	sender := must(client.NewSender("jobs", nil))
	check(sender.SendMessage(ctx, &servicebus.Message{Body: []byte("convert report.docx")}, nil))

	receiver := must(client.NewReceiverForQueue("jobs", nil))
	for _, m := range must(receiver.ReceiveMessages(ctx, 10, nil)) {
		fmt.Println(string(m.Body))
		check(receiver.CompleteMessage(ctx, m, nil))
	}
	// Output: convert report.docx
}

// CompleteMessage waits a round trip for each message. CompleteMessages waits one for them all.
func ExampleReceiver_CompleteMessages() {
	ctx := context.Background()
	client := must(servicebus.NewClientFromConnectionString("memory://complete", nil))
	defer client.Close(ctx)
	check(client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: "pages"}}, nil))
	sender := must(client.NewSender("pages", nil))
	for range 3 {
		check(sender.SendMessage(ctx, &servicebus.Message{Body: []byte("page")}, nil))
	}

	receiver := must(client.NewReceiverForQueue("pages", nil))
	messages := must(receiver.ReceiveMessages(ctx, 3, nil))
	check(receiver.CompleteMessages(ctx, messages, nil))
	fmt.Println(len(messages), "completed,", len(must(receiver.PeekMessages(ctx, 10, nil))), "left")
	// Output: 3 completed, 0 left
}

func ExampleClient_Ensure() {
	ctx := context.Background()
	client := must(servicebus.NewClientFromConnectionString("memory://ensure", nil))
	defer client.Close(ctx)
	check(client.Ensure(ctx, servicebus.Topology{
		servicebus.Subscription{Topic: "conversions", Name: "audit"},
		servicebus.FilteredSubscription{Topic: "conversions", Name: "urgent", Value: "high"},
	}, nil))

	sender := must(client.NewSender("conversions", nil))
	for _, priority := range []string{"low", "high"} {
		check(sender.SendMessage(ctx, &servicebus.Message{Subject: &priority}, nil))
	}
	for _, name := range []string{"audit", "urgent"} {
		receiver := must(client.NewReceiverForSubscription("conversions", name, nil))
		for _, m := range must(receiver.PeekMessages(ctx, 10, nil)) {
			fmt.Println(name, "has", *m.Subject)
		}
	}
	// Output:
	// audit has low
	// audit has high
	// urgent has high
}

func ExampleProcessor() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := must(servicebus.NewClientFromConnectionString("memory://processor", nil))
	defer client.Close(context.Background())
	check(client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: "jobs"}}, nil))
	sender := must(client.NewSender("jobs", nil))
	check(sender.SendMessage(ctx, &servicebus.Message{Body: []byte(`{"file": "report.docx"}`)}, nil))

	type job struct{ File string }
	convert := servicebus.JSON(func(_ context.Context, j job, m *servicebus.ReceivedMessage) error {
		if m.DeliveryCount == 1 {
			return errors.New("the converter is busy")
		}
		fmt.Println("converted", j.File, "on delivery", m.DeliveryCount)
		stop()
		return nil
	})
	processor := must(client.NewProcessorForQueue("jobs", convert, &servicebus.ProcessorOptions{
		Concurrency: 4,
		RetryDelay:  func(uint32) time.Duration { return 100 * time.Millisecond },
		OnError:     func(_ *servicebus.ReceivedMessage, err error) { fmt.Println("failed:", err) },
	}))
	check(processor.Run(ctx))
	// Output:
	// failed: the converter is busy
	// converted report.docx on delivery 2
}

func ExampleClient_NewSessionProcessorForQueue() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := must(servicebus.NewClientFromConnectionString("memory://sessions", nil))
	defer client.Close(context.Background())
	check(client.Ensure(ctx, servicebus.Topology{
		servicebus.Queue{Name: "steps", Settings: servicebus.Settings{RequiresSession: true}},
	}, nil))
	sender := must(client.NewSender("steps", nil))
	for _, step := range []string{"extract", "convert", "index"} {
		check(sender.SendMessage(ctx, &servicebus.Message{SessionID: new("case-7"), Body: []byte(step)}, nil))
	}

	processor := must(client.NewSessionProcessorForQueue("steps", func(ctx context.Context, m *servicebus.ReceivedMessage) error {
		last, err := servicebus.SessionState(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("%s: %s after %q\n", *m.SessionID, m.Body, last)
		if string(m.Body) == "index" {
			stop()
		}
		return servicebus.SetSessionState(ctx, m.Body)
	}, nil))
	check(processor.Run(ctx))
	// Output:
	// case-7: extract after ""
	// case-7: convert after "extract"
	// case-7: index after "convert"
}
