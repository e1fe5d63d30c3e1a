package gosdk_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

const (
	// testDeadline ends a test that hangs.
	testDeadline = 90 * time.Second
	// silence is how long nothing must arrive for a queue to count as empty.
	silence = 300 * time.Millisecond
)

var (
	operator = auth.NewKey("operator", auth.Manage)
	producer = auth.NewKey("producer", auth.Send, "q")
	consumer = auth.NewKey("consumer", auth.Listen, "q")
)

func TestMain(m *testing.M) {
	if job := os.Getenv(childVariable); job != "" {
		runChildGateway(job)
	}
	os.Exit(testbroker.Main(leakChecked{m}))
}

// leakChecked fails a run that leaves goroutines behind, other than those that keep the broker running.
type leakChecked struct{ m *testing.M }

func (l leakChecked) Run() int {
	before := goleak.IgnoreCurrent()
	if code := l.m.Run(); code != 0 {
		return code
	}
	// The SDK leaves this one behind when a connection is lost while it opens a link.
	renewer := goleak.IgnoreAnyFunction("github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/internal.(*Namespace).startNegotiateClaimRenewer.func3")
	if err := goleak.Find(before, renewer); err != nil {
		fmt.Fprintln(os.Stderr, "goleak:", err)
		return 1
	}
	return 0
}

// fixture is a gateway on an empty bus, with the SDK's client and the library's. Its methods fail the test on an error.
type fixture struct {
	*azservicebus.Client
	t       *testing.T
	ctx     context.Context
	url     string
	library *servicebus.Client
	gateway *bus.Server
	// gatewayBus is the gateway's own.
	gatewayBus *core.Bus
	address    string
}

// conform runs one test in memory and on RabbitMQ, where the queue "q" is yet to be made.
func conform(t *testing.T, test func(f *fixture)) {
	t.Helper()
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(newFixture(t, inMemory(t), bus.Limits{}))
	})
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		test(newFixture(t, testbroker.VHost(t), bus.Limits{}))
	})
}

// offline is a fixture for what does not depend on the broker.
func offline(t *testing.T, limits bus.Limits) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, inMemory(t), limits)
}

func inMemory(t *testing.T) string {
	name := uuid.NewString()
	t.Cleanup(func() { memory.Drop(name) })
	return "memory://" + name
}

func newFixture(t *testing.T, url string, limits bus.Limits) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testDeadline)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, url: url}
	f.library, f.gatewayBus = f.newLibraryClient(), core.BusOf(f.newLibraryClient())
	f.gateway = bus.New(bus.Config{Bus: f.gatewayBus, Keys: must(auth.NewKeyring(operator, producer, consumer)), Limits: limits})

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	f.address = listener.Addr().String()
	serving, cut := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { f.gateway.Serve(serving, conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		cut()
		running.Wait()
	})
	f.Client = f.connect(operator.ConnectionString(f.address, true))
	return f
}

func (f *fixture) newLibraryClient() *servicebus.Client {
	client := must(servicebus.NewClientFromConnectionString(f.url, nil))
	f.t.Cleanup(func() { f.ok(client.Close(context.Background())) })
	return client
}

// connect returns a client that never tries again, so that no fault is hidden.
func (f *fixture) connect(connectionString string) *azservicebus.Client {
	return f.connectWith(connectionString, azservicebus.RetryOptions{MaxRetries: -1})
}

func (f *fixture) connectWith(connectionString string, retry azservicebus.RetryOptions) *azservicebus.Client {
	client := must(azservicebus.NewClientFromConnectionString(connectionString, &azservicebus.ClientOptions{RetryOptions: retry}))
	f.t.Cleanup(func() { _ = client.Close(f.ctx) })
	return client
}

// patient returns a client that tries again, as the SDK does by default, but sooner.
func (f *fixture) patient() *azservicebus.Client {
	return f.connectWith(operator.ConnectionString(f.address, true), azservicebus.RetryOptions{MaxRetries: 1000, RetryDelay: 20 * time.Millisecond, MaxRetryDelay: 100 * time.Millisecond})
}

// must is for a call that cannot fail unless the test is broken. Use get for those under test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// get makes a call's error fail the test: get(call())(f).
func get[T any](value T, err error) func(*fixture) T {
	return func(f *fixture) T {
		f.t.Helper()
		f.ok(err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) equal(got, want any, options ...cmp.Option) {
	f.t.Helper()
	if diff := cmp.Diff(want, got, append(options, cmpopts.EquateEmpty())...); diff != "" {
		f.t.Fatalf("(-want +got):\n%s", diff)
	}
}

// fails wants an error whose text has each of parts.
func (f *fixture) fails(err error, parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			f.t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func (f *fixture) failsWith(err error, code azservicebus.Code, parts ...string) {
	f.t.Helper()
	if coded, ok := errors.AsType[*azservicebus.Error](err); !ok || coded.Code != code {
		f.t.Fatalf("got error %v, want code %q", err, code)
	}
	f.fails(err, parts...)
}

func (f *fixture) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) until(what string, holds func() bool) {
	f.t.Helper()
	for !holds() {
		if time.Sleep(10 * time.Millisecond); f.ctx.Err() != nil {
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fixture) ensure(entities ...servicebus.Entity) {
	f.t.Helper()
	f.ok(f.library.Ensure(f.ctx, entities, nil))
}

// queue makes "q".
func (f *fixture) queue(settings mapping.Settings) {
	f.t.Helper()
	f.ensure(servicebus.Queue{Name: "q", Settings: settings})
}

func (f *fixture) sender(name string) *azservicebus.Sender { return must(f.NewSender(name, nil)) }

func (f *fixture) receiver(name string) *azservicebus.Receiver {
	return must(f.NewReceiverForQueue(name, nil))
}

// send sends a batch to a queue or topic.
func (f *fixture) send(name string, messages ...*azservicebus.Message) {
	f.t.Helper()
	sender := f.sender(name)
	defer sender.Close(f.ctx)
	batch := get(sender.NewMessageBatch(f.ctx, nil))(f)
	for _, m := range messages {
		f.ok(batch.AddMessage(m, nil))
	}
	f.ok(sender.SendMessageBatch(f.ctx, batch, nil))
}

// anyReceiver is a Receiver or a SessionReceiver.
type anyReceiver interface {
	ReceiveMessages(context.Context, int, *azservicebus.ReceiveMessagesOptions) ([]*azservicebus.ReceivedMessage, error)
	CompleteMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.CompleteMessageOptions) error
}

// receive waits for exactly n messages, and leaves them locked.
func (f *fixture) receive(r anyReceiver, n int) (all []*azservicebus.ReceivedMessage) {
	f.t.Helper()
	for len(all) < n {
		all = append(all, get(r.ReceiveMessages(f.ctx, min(n-len(all), 5000), &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: testDeadline}))(f)...)
	}
	return all
}

// holds wants exactly these bodies, in order, and completes them.
func (f *fixture) holds(r anyReceiver, bodies ...string) {
	f.t.Helper()
	messages := f.receive(r, len(bodies))
	f.equal(bodiesOf(messages), bodies)
	for _, m := range messages {
		f.ok(r.CompleteMessage(f.ctx, m, nil))
	}
	if extra, err := r.ReceiveMessages(f.within(silence), 1, nil); !errors.Is(err, context.DeadlineExceeded) {
		f.t.Fatalf("after %q: got %q and error %v, want nothing", bodies, bodiesOf(extra), err)
	}
}

// queueHolds is holds with a receiver of its own.
func (f *fixture) queueHolds(name string, bodies ...string) {
	f.t.Helper()
	r := f.receiver(name)
	defer r.Close(f.ctx)
	f.holds(r, bodies...)
}

// leftWithoutGateway has the gateway give back what is locked, and returns the bodies that a queue then holds.
func (f *fixture) leftWithoutGateway(queue string) (bodies []string) {
	f.t.Helper()
	f.ok(f.gatewayBus.Close(f.ctx))
	for _, m := range get(must(f.library.NewReceiverForQueue(queue, nil)).PeekMessages(f.ctx, 100, nil))(f) {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

func texts(bodies ...string) (messages []*azservicebus.Message) {
	for _, body := range bodies {
		messages = append(messages, &azservicebus.Message{Body: []byte(body)})
	}
	return messages
}

func numbered(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i))
	}
	return bodies
}

func bodiesOf(messages []*azservicebus.ReceivedMessage) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}
