package integration_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
)

// BenchmarkBrokerPublish takes turns with hand-written amqp091-go on one queue,
// and reports the broker interface's median time as a share of that.
func BenchmarkBrokerPublish(b *testing.B) {
	for _, queueType := range []string{"quorum", "classic"} {
		for _, load := range []struct {
			name                  string
			senders, calls, batch int
		}{{"single", 1, 20, 1}, {"64senders", 64, 20, 1}, {"batch", 1, 2, 1000}} {
			b.Run(queueType+"/"+load.name, func(b *testing.B) {
				url := testbroker.VHost(b)
				s, raw := newBrokerConn(b, url), rawChannel(b, url)
				must(b, raw.Confirm(false))
				_, err := s.DeclareQueue(b.Context(), routing.Queue{Name: "bench", Arguments: routing.Table{"x-queue-type": queueType}})
				must(b, err)
				messages := slices.Repeat([]broker.Message{{Key: "bench", Body: make([]byte, 1024)}}, load.batch)
				round := func(send func() error) time.Duration {
					start := time.Now()
					var wg sync.WaitGroup
					for range load.senders {
						wg.Go(func() {
							for range load.calls {
								wantError(b, "send", send(), nil)
							}
						})
					}
					wg.Wait()
					return time.Since(start)
				}

				var ours, theirs []time.Duration
				for b.Loop() {
					ours = append(ours, round(func() error { return s.send(b.Context(), messages...) }))
					theirs = append(theirs, round(func() error { return rawSend(raw, messages) }))
				}
				slices.Sort(ours)
				slices.Sort(theirs)
				b.ReportMetric(float64(ours[len(ours)/2])/float64(theirs[len(theirs)/2]), "time/raw")
				b.ReportMetric(float64(load.senders*load.calls*load.batch)/ours[len(ours)/2].Seconds(), "msgs/s")
			})
		}
	}
}

func rawSend(ch *amqp.Channel, messages []broker.Message) (err error) {
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i := range messages {
		publishing := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: messages[i].Body}
		if confirms[i], err = ch.PublishWithDeferredConfirm("", messages[i].Key, false, false, publishing); err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			return errors.New("not confirmed")
		}
	}
	return nil
}
