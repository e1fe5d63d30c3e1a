package servicebustest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/topology"
)

const (
	defaultTimeout = 10 * time.Second
	// choreTimeout bounds setting up, reporting and closing, which a short Options.Timeout must not cut off.
	choreTimeout = 2 * time.Minute
)

// Options configures a [Bus].
type Options struct {
	// Broker is [Offline], [Container], or the amqp:// or amqps:// URL of an
	// administrator, with which the test gets a virtual host of its own. The
	// default is the environment's SERVICEBUSTEST_BROKER, or else Offline. In a
	// synctest bubble it is always Offline.
	Broker string
	// Image is the container's, and must have the management plugin. The default
	// is the environment's SERVICEBUSTEST_IMAGE, or else rabbitmq:4.2.5-management.
	Image string
	// Timeout is how long a method of Bus waits before it fails the test. The
	// default is 10 s. In a synctest bubble, days cost nothing.
	Timeout time.Duration
}

// Bus is one test's bus.
type Bus struct {
	// Client is for the code under test, which may close it.
	Client *servicebus.Client
	// URL is the connection string, for code that makes its own client. Reports
	// and faults cover all clients in the test's process.
	URL string

	t       testing.TB
	timeout time.Duration
	// own is the client of the methods.
	own *servicebus.Client
	spy *spy
}

// New returns a bus that has the given entities. Options may be nil.
func New(t testing.TB, entities servicebus.Topology, options *Options) *Bus {
	t.Helper()
	options = cmp.Or(options, &Options{})
	b := &Bus{t: t, timeout: cmp.Or(options.Timeout, defaultTimeout)}
	if b.timeout < 0 {
		b.must(errors.New("Options.Timeout is negative: leave it zero for the default"))
	}
	definitions, err := entities.Definitions()
	b.must(err)

	url, remove, err := findPlace(t, *options)
	b.must(err)
	t.Cleanup(func() { b.should(remove()) })
	e, err := endpoint.Parse(url)
	b.must(err)
	b.URL, b.spy = url, newSpy(definitions)
	transport.Intercept(e, b.spy.watch)
	t.Cleanup(func() {
		transport.Forget(e)
		b.should(b.spy.checkFaultsStruck())
	})
	b.Client, b.own = b.newClient(), b.newClient()

	ctx, cancel := b.within(choreTimeout)
	defer cancel()
	b.must(b.own.Ensure(ctx, entities, nil))
	return b
}

// Load is [New] for a file in any format that [topology.Load] reads.
func Load(t testing.TB, path string, options *Options) *Bus {
	t.Helper()
	file, err := topology.Load(path, nil)
	if err != nil {
		t.Fatalf("servicebustest: %v", err)
	}
	for _, warning := range file.Warnings {
		t.Logf("servicebustest: warning: %v", warning)
	}
	return New(t, file.Topology, options)
}

// Send sends messages to a queue or topic, in order.
func (b *Bus) Send(queueOrTopic string, messages ...*servicebus.Message) {
	b.t.Helper()
	ctx, cancel := b.within(b.timeout)
	defer cancel()
	sender, err := b.own.NewSender(queueOrTopic, nil)
	b.must(err)
	for _, m := range messages {
		b.must(sender.SendMessage(ctx, m, nil))
	}
}

// Text returns a message with the given body.
func Text(body string) *servicebus.Message { return &servicebus.Message{Body: []byte(body)} }

// Go calls run, such as a processor's Run method, in the background. When the
// test ends, it cancels the context and waits. Any other error fails the test.
func (b *Bus) Go(run func(context.Context) error) {
	b.t.Helper()
	ctx, done := b.t.Context(), make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
			b.should(fmt.Errorf("the function given to Go failed: %w", err))
		}
	}()
	b.t.Cleanup(func() { <-done })
}

func (b *Bus) newClient() *servicebus.Client {
	b.t.Helper()
	client, err := servicebus.NewClientFromConnectionString(b.URL, nil)
	b.must(err)
	b.t.Cleanup(func() {
		ctx, cancel := b.within(choreTimeout)
		defer cancel()
		b.should(client.Close(ctx))
	})
	return client
}

// resolve finds the entity at a path by comparison, since names may have slashes.
func (b *Bus) resolve(path string) mapping.Definition {
	b.t.Helper()
	var paths []string
	for _, isFresh := range []bool{false, true} {
		if isFresh { // The test may have made it since.
			ctx, cancel := b.within(choreTimeout)
			entities, _, err := core.BusOf(b.own).Entities.List(ctx)
			cancel()
			b.must(err)
			b.spy.learn(entities)
		}
		paths = nil
		for _, d := range b.spy.entities() {
			if d.Kind == mapping.KindTopic {
				continue
			}
			if pathOf(d.Ref) == path {
				return d
			}
			paths = append(paths, pathOf(d.Ref))
		}
	}
	b.must(fmt.Errorf("%q is no queue or topic/subscription of this bus, which has %q", path, paths))
	return mapping.Definition{}
}

func pathOf(ref mapping.Ref) string {
	if ref.Kind == mapping.KindSubscription {
		return ref.Topic + "/" + ref.Name
	}
	return ref.Name
}

// within does not build on the test's context, so that the methods work in a cleanup.
func (b *Bus) within(d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), d)
}

func (b *Bus) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("servicebustest: %v", err)
	}
}

func (b *Bus) should(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Errorf("servicebustest: %v", err)
	}
}
