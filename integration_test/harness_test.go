package integration_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/endpoint"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

const (
	// testDeadline ends a test that hangs, and receiveDeadline a receive that does.
	testDeadline    = 4 * time.Minute
	receiveDeadline = 30 * time.Second
	// silence is how long nothing must arrive for a queue to count as empty.
	silence = 300 * time.Millisecond
)

// fixture is an empty bus and a client of it. Its methods fail the test on an error.
type fixture struct {
	*servicebus.Client
	t       *testing.T
	ctx     context.Context //nolint:containedctx // It lives as long as the test.
	url     string
	offline bool
}

// The conformance suite runs on backends. The first is the offline broker as users get it.
var (
	offlineBackends = []string{"offline", "offline-4.3"}
	brokerBackends  = []string{"quorum", "classic"}
	backends        = slices.Concat(offlineBackends, brokerBackends)

	offlineModes = map[string]memory.Mode{"offline": {}, "offline-4.3": {Version: broker.Version{4, 3, 5}}}
)

// conform runs one test in each offline mode, on quorum queues and on classic queues. Offline
// it runs in a synctest bubble, so it must not call t.Run or t.Parallel.
func conform(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	t.Parallel()
	runOn(t, backends, true, test)
}

// conformAlone is conform with no other test running.
func conformAlone(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	runOn(t, backends, false, test)
}

// onBroker is conform for a test that needs a real broker.
func onBroker(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	t.Parallel()
	runOn(t, brokerBackends, true, test)
}

func runOn(t *testing.T, backends []string, inParallel bool, test func(t *testing.T, f *fixture)) {
	t.Helper()
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			if inParallel {
				t.Parallel()
			}
			mode, offline := offlineModes[backend]
			if !offline {
				test(t, newFixture(t, testbroker.VHost(t)+"&queue_type="+backend))
				return
			}
			synctest.Test(t, func(t *testing.T) {
				name := uuid.NewString()
				t.Cleanup(func() { memory.Drop(name) })
				memory.Open(name).SetMode(mode)
				test(t, newFixture(t, "memory://"+name))
			})
		})
	}
}

func newFixture(t *testing.T, url string) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testDeadline)
	t.Cleanup(cancel)
	client, err := servicebus.NewClientFromConnectionString(url, nil)
	f := &fixture{Client: client, t: t, ctx: ctx, url: url, offline: strings.HasPrefix(url, "memory:")}
	f.ok(err)
	t.Cleanup(func() { f.ok(client.Close(context.WithoutCancel(ctx))) })
	return f
}

// elsewhere returns a client that stands for another process. On a broker it
// goes through a proxy, so that it shares nothing with f but the broker.
func (f *fixture) elsewhere() *fixture {
	f.t.Helper()
	if f.offline {
		return newFixture(f.t, f.url)
	}
	other, _ := f.proxied()
	return other
}

// proxied is elsewhere on a broker, with the proxy to break.
func (f *fixture) proxied() (*fixture, *testbroker.Proxy) {
	f.t.Helper()
	proxy := testbroker.NewProxy(f.t, f.url)
	return newFixture(f.t, proxy.URL()), proxy
}

// offlineBroker is the broker behind an offline fixture.
func (f *fixture) offlineBroker() *memory.Broker {
	f.t.Helper()
	if !f.offline {
		f.t.Fatal("this fixture is on RabbitMQ")
	}
	return memory.Open(testbroker.Endpoint(f.t, f.url).Memory)
}

// rawConn returns a connection to the fixture's bus that stands for another tool.
func (f *fixture) rawConn() broker.Conn {
	f.t.Helper()
	var dialer broker.Dialer
	if f.offline {
		dialer = f.offlineBroker()
	} else {
		dialer = rabbit.NewDialer(testbroker.Endpoint(f.t, f.url))
	}
	conn, err := dialer.Dial(f.ctx, "another tool")
	f.ok(err)
	f.t.Cleanup(conn.Close)
	return conn
}

// setPolicy adds or replaces a policy, and returns once existing queues are under it.
func (f *fixture) setPolicy(p broker.Policy) {
	f.t.Helper()
	if f.offline {
		f.ok(f.offlineBroker().SetPolicy(p))
		return
	}
	f.ok(putPolicy(f.ctx, testbroker.Endpoint(f.t, f.url), p))
}

// clearPolicy removes the policy of p's name and kind, and returns once no queue is under it.
func (f *fixture) clearPolicy(p broker.Policy) {
	f.t.Helper()
	if f.offline {
		f.offlineBroker().ClearPolicy(p.Name, p.Operator)
		return
	}
	f.ok(deletePolicy(f.ctx, testbroker.Endpoint(f.t, f.url), p))
}

// putPolicy sets a policy on RabbitMQ. A single node answers only after it has
// told every queue, so whatever is asked of a queue afterwards finds it in force.
func putPolicy(ctx context.Context, e endpoint.Endpoint, p broker.Policy) error {
	body := map[string]any{"pattern": p.Pattern, "priority": p.Priority, "definition": p.Definition, "apply-to": "all"}
	if p.ApplyTo != "" {
		body["apply-to"] = p.ApplyTo
	}
	return management.New(e).Do(ctx, http.MethodPut, body, nil, policyPath(e, p)...)
}

func deletePolicy(ctx context.Context, e endpoint.Endpoint, p broker.Policy) error {
	if err := management.New(e).Do(ctx, http.MethodDelete, nil, nil, policyPath(e, p)...); !management.IsNotFound(err) {
		return err
	}
	return nil
}

func policyPath(e endpoint.Endpoint, p broker.Policy) []string {
	if p.Operator {
		return []string{"operator-policies", e.VHost, p.Name}
	}
	return []string{"policies", e.VHost, p.Name}
}

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// equal takes a nil and an empty slice or map as equal.
func (f *fixture) equal(got, want any) {
	f.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.t.Fatalf("(-want +got):\n%s", diff)
	}
}

// fails wants an error whose text has each of parts.
func (f *fixture) fails(err error, parts ...string) {
	f.t.Helper()
	if err == nil {
		f.t.Fatalf("got no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			f.t.Fatalf("error %q lacks %q", err, part)
		}
	}
}

func (f *fixture) failsWith(err error, code servicebus.Code, parts ...string) {
	f.t.Helper()
	if coded, ok := errors.AsType[*servicebus.Error](err); !ok || coded.Code != code {
		f.t.Fatalf("got error %v, want code %q", err, code)
	}
	f.fails(err, parts...)
}

// within returns a context with a deadline.
func (f *fixture) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	f.t.Cleanup(cancel)
	return ctx
}

// until polls for what the broker does in its own time.
func (f *fixture) until(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(receiveDeadline); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fixture) ensure(entities ...servicebus.Entity) {
	f.t.Helper()
	f.ok(f.Ensure(f.ctx, entities, nil))
}

func (f *fixture) sender(queueOrTopic string) *servicebus.Sender {
	f.t.Helper()
	sender, err := f.NewSender(queueOrTopic, nil)
	f.ok(err)
	return sender
}

func (f *fixture) send(queueOrTopic string, messages ...*servicebus.Message) {
	f.t.Helper()
	sender := f.sender(queueOrTopic)
	batch, err := sender.NewMessageBatch(f.ctx, nil)
	f.ok(err)
	for _, m := range messages {
		f.ok(batch.AddMessage(m, nil))
	}
	f.ok(sender.SendMessageBatch(f.ctx, batch, nil))
}

// receiver takes "queue" or "topic/subscription".
func (f *fixture) receiver(path string) *servicebus.Receiver {
	f.t.Helper()
	return f.receiverWith(path, nil)
}

func (f *fixture) deadReceiver(path string) *servicebus.Receiver {
	f.t.Helper()
	return f.receiverWith(path, &servicebus.ReceiverOptions{SubQueue: servicebus.SubQueueDeadLetter})
}

func (f *fixture) receiverWith(path string, options *servicebus.ReceiverOptions) (receiver *servicebus.Receiver) {
	f.t.Helper()
	var err error
	if topic, subscription, ok := strings.Cut(path, "/"); ok {
		receiver, err = f.NewReceiverForSubscription(topic, subscription, options)
	} else {
		receiver, err = f.NewReceiverForQueue(path, options)
	}
	f.ok(err)
	return receiver
}

// anyReceiver is a Receiver or a SessionReceiver.
type anyReceiver interface {
	ReceiveMessages(context.Context, int, *servicebus.ReceiveMessagesOptions) ([]*servicebus.ReceivedMessage, error)
	CompleteMessage(context.Context, *servicebus.ReceivedMessage, *servicebus.CompleteMessageOptions) error
}

// receive waits for exactly n messages, and leaves them locked.
func (f *fixture) receive(r anyReceiver, n int) (all []*servicebus.ReceivedMessage) {
	f.t.Helper()
	for len(all) < n { // The deadline is for each step, since many messages take long on a busy machine.
		messages, err := r.ReceiveMessages(f.within(receiveDeadline), min(n-len(all), 5000), &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: time.Millisecond})
		if err != nil {
			f.t.Fatalf("after %d of %d messages: %v", len(all), n, err)
		}
		all = append(all, messages...)
	}
	return all
}

func (f *fixture) receiveOne(r anyReceiver) *servicebus.ReceivedMessage {
	f.t.Helper()
	return f.receive(r, 1)[0]
}

// take receives and completes n messages, and returns their bodies.
func (f *fixture) take(r anyReceiver, n int) []string {
	f.t.Helper()
	messages := f.receive(r, n)
	for _, m := range messages {
		f.ok(r.CompleteMessage(f.ctx, m, nil))
	}
	return bodiesOf(messages)
}

// holds wants exactly these bodies, in order, and completes them.
func (f *fixture) holds(r anyReceiver, bodies ...string) {
	f.t.Helper()
	f.equal(f.take(r, len(bodies)), bodies)
	if extra, err := r.ReceiveMessages(f.within(silence), 10, nil); !errors.Is(err, context.DeadlineExceeded) {
		f.t.Fatalf("after %q: got %q and error %v, want nothing", bodies, bodiesOf(extra), err)
	}
}

func texts(bodies ...string) []*servicebus.Message {
	messages := make([]*servicebus.Message, len(bodies))
	for i, body := range bodies {
		messages[i] = &servicebus.Message{Body: []byte(body)}
	}
	return messages
}

// about makes a message whose subject is also its body.
func about(subject string) *servicebus.Message {
	return &servicebus.Message{Subject: &subject, Body: []byte(subject)}
}

func bodiesOf(messages []*servicebus.ReceivedMessage) []string {
	bodies := make([]string, len(messages))
	for i, m := range messages {
		bodies[i] = string(m.Body)
	}
	return bodies
}
