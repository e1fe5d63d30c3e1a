package servicebus_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// A readiness probe fails until the broker has the queue that the program needs.
func ExampleClient_Ping() {
	ctx := context.Background()
	client := must(servicebus.NewClientFromConnectionString("memory://ping", nil))
	defer client.Close(ctx)
	needs := servicebus.Topology{servicebus.Queue{Name: "jobs"}}

	ready := func(w http.ResponseWriter, r *http.Request) {
		if err := client.Ping(r.Context(), needs...); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
	for range 2 {
		response := httptest.NewRecorder()
		ready(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil))
		fmt.Println(response.Code)
		check(client.Ensure(ctx, needs, nil))
	}
	// Output:
	// 503
	// 200
}

// The program's filter is used only if the subscription does not exist yet.
func ExampleEnsureOptions_onlyMissing() {
	ctx := context.Background()
	client := must(servicebus.NewClientFromConnectionString("memory://only-missing", nil))
	defer client.Close(ctx)
	for _, value := range []string{"chosen by the operator", "the program's default"} {
		alerts := servicebus.FilteredSubscription{Topic: "events", Name: "alerts", Value: value}
		check(client.Ensure(ctx, servicebus.Topology{alerts}, &servicebus.EnsureOptions{OnlyMissing: true}))
	}

	sender := must(client.NewSender("events", nil))
	for _, subject := range []string{"the program's default", "chosen by the operator"} {
		check(sender.SendMessage(ctx, &servicebus.Message{Subject: &subject}, nil))
	}
	receiver := must(client.NewReceiverForSubscription("events", "alerts", nil))
	for _, m := range must(receiver.ReceiveMessages(ctx, 10, nil)) {
		fmt.Println(*m.Subject)
	}
	// Output: chosen by the operator
}

func ExampleSendJSON() {
	type Job struct{ File string }
	ctx, stop := context.WithCancel(context.Background())
	client := withJobs(ctx, "send-json")
	defer client.Close(ctx)

	sender := must(client.NewSender("jobs", nil))
	check(servicebus.SendJSON(ctx, sender, Job{"report.docx"}, &servicebus.Message{Subject: new("convert")}))

	processor := must(client.NewProcessorForQueue("jobs", servicebus.JSON(func(_ context.Context, job Job, m *servicebus.ReceivedMessage) error {
		fmt.Println(*m.Subject, job.File)
		stop()
		return nil
	}), nil))
	check(processor.Run(ctx))
	// Output: convert report.docx
}

func ExampleRequest() {
	type Order struct{ Pages int }
	type Quote struct{ Cents int }
	ctx, stop := context.WithCancel(context.Background())
	client := withJobs(ctx, "request")
	defer client.Close(ctx)

	processor := must(client.NewProcessorForQueue("jobs", servicebus.Respond(client,
		func(_ context.Context, order Order, _ *servicebus.ReceivedMessage) (Quote, error) {
			if order.Pages == 0 {
				return Quote{}, errors.New("there is nothing to print")
			}
			return Quote{Cents: 4 * order.Pages}, nil
		}), nil))
	var running sync.WaitGroup
	running.Go(func() { check(processor.Run(ctx)) })
	defer running.Wait()
	defer stop()

	sender := must(client.NewSender("jobs", nil))
	quote := must(servicebus.Request[Quote](ctx, sender, Order{Pages: 25}, &servicebus.RequestOptions{Timeout: 5 * time.Second}))
	fmt.Println(quote.Cents)

	_, err := servicebus.Request[Quote](ctx, sender, Order{}, nil)
	if failure, ok := errors.AsType[*servicebus.ReplyError](err); ok {
		fmt.Println(failure.Description)
	}
	// Output:
	// 100
	// there is nothing to print
}
