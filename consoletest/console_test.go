package consoletest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/cli"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func TestMain(m *testing.M) { os.Exit(testbroker.Main(withBrowser{m})) }

// bus is a broker of the test's own, with a client for arranging things and for checking what the console has done.
type bus struct {
	*servicebus.Client
	t   *testing.T
	url string
}

// onEachBroker runs test offline and on RabbitMQ, side by side.
func onEachBroker(t *testing.T, test func(*testing.T, bus)) {
	t.Parallel()
	t.Run("offline", func(t *testing.T) { t.Parallel(); test(t, offline(t)) })
	t.Run("rabbitmq", func(t *testing.T) { t.Parallel(); test(t, busAt(t, testbroker.VHost(t))) })
}

func offline(t *testing.T) bus { return busAt(t, "memory://"+rand.Text()) }

func busAt(t *testing.T, url string) bus {
	t.Helper()
	client, err := servicebus.NewClientFromConnectionString(url, &servicebus.ClientOptions{ApplicationID: "test-client"})
	must(t, err)
	t.Cleanup(func() { must(t, client.Close(context.Background())) })
	return bus{client, t, url}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b bus) core() *core.Bus { return core.BusOf(b.Client) }

func (b bus) ensure(entities ...mapping.Entity) {
	b.t.Helper()
	must(b.t, b.core().Entities.Ensure(b.t.Context(), entities, false))
}

// send sends to a queue or a topic.
func (b bus) send(to string, messages ...*servicebus.Message) {
	b.t.Helper()
	sender, err := b.NewSender(to, nil)
	must(b.t, err)
	batch, err := sender.NewMessageBatch(b.t.Context(), nil)
	must(b.t, err)
	for _, m := range messages {
		must(b.t, batch.AddMessage(m, nil))
	}
	must(b.t, sender.SendMessageBatch(b.t.Context(), batch, nil))
	must(b.t, sender.Close(b.t.Context()))
}

// deadLetter moves the first n messages of a queue or a subscription to its dead letters.
func (b bus) deadLetter(ref mapping.Ref, n int, reason string) {
	b.t.Helper()
	receiver := b.receiver(ref)
	for n > 0 {
		messages, err := receiver.ReceiveMessages(b.t.Context(), n, nil)
		must(b.t, err)
		for _, m := range messages {
			must(b.t, receiver.DeadLetterMessage(b.t.Context(), m, &servicebus.DeadLetterOptions{Reason: &reason}))
		}
		n -= len(messages)
	}
	must(b.t, receiver.Close(b.t.Context()))
}

func (b bus) receiver(ref mapping.Ref) *servicebus.Receiver {
	b.t.Helper()
	if ref.Kind == mapping.KindSubscription {
		receiver, err := b.NewReceiverForSubscription(ref.Topic, ref.Name, nil)
		must(b.t, err)
		return receiver
	}
	receiver, err := b.NewReceiverForQueue(ref.Name, nil)
	must(b.t, err)
	return receiver
}

// serve runs "relbus console" with args until the test ends, in this process, so that it reaches a bus in memory.
// It returns the link that the command prints.
func serve(t *testing.T, brokerURL string, args ...string) *url.URL {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	stdout, printed := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		args = append([]string{"console", "--json", "--listen", "127.0.0.1:0", "--url", brokerURL}, args...)
		exited <- cli.Run(ctx, args, strings.NewReader(""), printed, t.Output(), func(string) string { return "" })
		_ = printed.Close()
	}()
	t.Cleanup(func() {
		cancel()
		if code := <-exited; code != 0 {
			t.Errorf("the console exited with %d", code)
		}
	})
	var ready view.Console
	must(t, json.NewDecoder(stdout).Decode(&ready))
	link, err := url.Parse(ready.URL)
	must(t, err)
	return link
}

// console starts one for the bus, and opens its link.
func (b bus) console(args ...string) *tab {
	b.t.Helper()
	return openTab(b.t, serve(b.t, b.url, args...))
}
