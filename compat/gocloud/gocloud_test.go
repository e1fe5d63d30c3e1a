package gocloud

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/azuresb"
	"gocloud.dev/pubsub/drivertest"
	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// These tests do not compile against the real SDK, so they cannot reach Azure.
var _ *servicebus.Client = (*azservicebus.Client)(nil)

func TestMain(m *testing.M) { os.Exit(testbroker.Main(m)) }

// onEachBackend gives a test the connection string of an empty bus: offline, with quorum queues and with classic ones.
func onEachBackend(t *testing.T, test func(t *testing.T, connectionString string)) {
	t.Parallel()
	for _, backend := range []string{"offline", "quorum", "classic"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			if backend == "offline" {
				test(t, "memory://"+rand.Text())
			} else {
				test(t, testbroker.VHost(t)+"&queue_type="+backend)
			}
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConformance(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connectionString string) {
		drivertest.RunConformanceTests(t, func(_ context.Context, t *testing.T) (drivertest.Harness, error) {
			return newHarness(t, connectionString), nil
		}, []drivertest.AsTest{asTest{}})
	})
}

// The conformance suite sends and receives one message at a time. As a program uses
// it, the driver calls one receiver from many goroutines, and settles concurrently.
func TestOpenedByURLUnderLoad(t *testing.T) {
	onEachBackend(t, func(t *testing.T, connectionString string) {
		const n = 1000
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
		defer cancel()
		must(t, newHarness(t, connectionString).client.Ensure(ctx, servicebus.Topology{servicebus.Subscription{Topic: "orders", Name: "shipping"}}, nil))

		opener := &azuresb.URLOpener{ConnectionString: connectionString}
		topic, err := opener.OpenTopicURL(ctx, &url.URL{Scheme: azuresb.Scheme, Host: "orders"})
		must(t, err)
		subscription, err := opener.OpenSubscriptionURL(ctx, &url.URL{Scheme: azuresb.Scheme, Host: "orders", RawQuery: "subscription=shipping"})
		must(t, err)

		var sends errgroup.Group
		for i := range n {
			sends.Go(func() error {
				return topic.Send(ctx, &pubsub.Message{Body: []byte(strconv.Itoa(i)), Metadata: map[string]string{"n": strconv.Itoa(i)}})
			})
		}
		must(t, sends.Wait())

		// Every tenth message is refused once.
		seen := map[string]int{}
		for acked := 0; acked < n; {
			m, err := subscription.Receive(ctx)
			must(t, err)
			body := string(m.Body)
			wanted := 1
			if body[len(body)-1] == '0' {
				wanted = 2
			}
			switch seen[body]++; {
			case m.Metadata["n"] != body || seen[body] > wanted:
				t.Fatalf("delivery %d of message %s has the metadata %v", seen[body], body, m.Metadata)
			case seen[body] < wanted:
				m.Nack()
			default:
				m.Ack()
				acked++
			}
		}
		must(t, subscription.Shutdown(ctx))
		must(t, topic.Shutdown(ctx))
	})
}
