package brokertest

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// patience bounds a whole test; only a failing one uses it up.
const patience = time.Minute

// fixture is one test's virtual host. Its methods fail the test on an error.
type fixture struct {
	*testing.T
	ctx       context.Context
	dialer    broker.Dialer
	inspector broker.Inspector
	operator  Operator
	conn      broker.Conn
	queueType string
}

func newFixture(t *testing.T, factory Factory, queueType string) *fixture {
	f := &fixture{T: t, queueType: queueType}
	f.dialer, f.inspector, f.operator = factory(t)
	var cancel context.CancelFunc
	f.ctx, cancel = context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	f.conn = f.dial()
	return f
}

// atLeast compares the broker's version with a major, a minor and perhaps a patch number.
func (f *fixture) atLeast(numbers ...int) bool {
	var version broker.Version
	copy(version[:], numbers)
	return f.conn.Version().AtLeast(version)
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(what string, got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fixture) refused(what string, err error, code broker.Code) {
	f.Helper()
	if !broker.Is(err, code) {
		f.Errorf("%s: got %v, want status code %d", what, err, code)
	}
}

func (f *fixture) failed(what string, err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// eventually polls, for what a broker does after it has answered.
func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for !done() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-f.ctx.Done():
			f.Fatal("gave up waiting until", what)
		}
	}
}

func (f *fixture) dial() broker.Conn {
	f.Helper()
	conn, err := f.dialer.Dial(f.ctx, f.Name())
	f.must(err)
	f.Cleanup(conn.Close)
	return conn
}

func (f *fixture) exchange(name string, kind routing.ExchangeType) {
	f.Helper()
	f.must(f.conn.DeclareExchange(f.ctx, routing.Exchange{Name: name, Type: kind}))
}

// arguments adds the queue's type to extra. A delivery limit makes every
// version of a quorum queue requeue to the front.
func (f *fixture) arguments(extra routing.Table) routing.Table {
	arguments := routing.Table{"x-queue-type": f.queueType}
	if f.queueType == "quorum" {
		arguments["x-delivery-limit"] = int64(1 << 30)
	}
	maps.Copy(arguments, extra)
	return arguments
}

func (f *fixture) queue(name string, extra routing.Table) {
	f.Helper()
	_, err := f.conn.DeclareQueue(f.ctx, routing.Queue{Name: name, Arguments: f.arguments(extra)})
	f.must(err)
}

func (f *fixture) bind(source, queue, key string) {
	f.Helper()
	f.must(f.conn.Bind(f.ctx, routing.Binding{Source: source, Destination: queue, Key: key}))
}

func (f *fixture) stats(queue string) broker.QueueStats {
	f.Helper()
	stats, err := f.conn.StatQueue(f.ctx, queue)
	f.must(err)
	return stats
}

func (f *fixture) awaitReady(queue string, n int) {
	f.Helper()
	f.eventually(queue+" has "+strconv.Itoa(n)+" ready", func() bool { return f.stats(queue).Ready == n })
}

// publish returns one error for each message.
func (f *fixture) publish(exchange string, mandatory bool, messages ...broker.Message) []error {
	errs := f.conn.Publish(f.ctx, exchange, messages, mandatory)
	if errs == nil {
		return make([]error, len(messages))
	}
	return errs
}

// fill sends a queue the bodies numbers(from, to).
func (f *fixture) fill(queue string, from, to int) {
	f.Helper()
	var messages []broker.Message
	for _, body := range numbers(from, to) {
		messages = append(messages, broker.Message{Key: queue, Body: []byte(body)})
	}
	f.must(errors.Join(f.publish("", false, messages...)...))
}

// drain takes and acks the n messages that a queue has.
func (f *fixture) drain(queue string, n int) []broker.Delivery {
	f.Helper()
	f.awaitReady(queue, n)
	r := f.reader(f.conn, queue)
	defer r.Close(f.ctx)
	deliveries := r.consume(n)
	r.settle(broker.Ack, deliveries...)
	return deliveries
}

type reader struct {
	broker.Reader
	f    *fixture
	wake chan struct{}
}

func (f *fixture) reader(conn broker.Conn, queue string) *reader {
	f.Helper()
	wake := make(chan struct{}, 1)
	r, err := conn.OpenReader(f.ctx, queue, wake)
	f.must(err)
	return &reader{Reader: r, f: f, wake: wake}
}

// consume starts a consumer with room for n, and waits for them.
func (r *reader) consume(n int) []broker.Delivery {
	r.f.Helper()
	r.f.must(r.Start(r.f.ctx, n))
	return r.take(n)
}

// take waits for exactly n deliveries, and relies on being woken for them.
func (r *reader) take(n int) []broker.Delivery {
	r.f.Helper()
	var deliveries []broker.Delivery
	for len(deliveries) < n {
		r.awaitWake()
		var err error
		deliveries, err = r.Take(deliveries)
		r.f.must(err)
	}
	r.f.equal("the number of deliveries", len(deliveries), n)
	return deliveries
}

func (r *reader) awaitWake() {
	r.f.Helper()
	select {
	case <-r.wake:
	case <-r.f.ctx.Done():
		r.f.Fatal("the reader was not woken")
	}
}

func (r *reader) awaitFailure() error {
	r.f.Helper()
	for {
		r.awaitWake()
		if _, err := r.Take(nil); err != nil {
			return err
		}
	}
}

func (r *reader) get() broker.Delivery {
	r.f.Helper()
	d, ok, err := r.Get(r.f.ctx)
	r.f.must(err)
	if !ok {
		r.f.Fatal("Get found the queue empty")
	}
	return d
}

func (r *reader) settle(verdict broker.Verdict, deliveries ...broker.Delivery) {
	r.f.Helper()
	for i := range deliveries {
		r.f.must(r.Settle(deliveries[i].Tag, verdict))
	}
}

// numbers counts from from up to, but without, to.
func numbers(from, to int) []string {
	var out []string
	for n := from; n < to; n++ {
		out = append(out, strconv.Itoa(n))
	}
	return out
}

func bodies(deliveries []broker.Delivery) []string {
	out := make([]string, len(deliveries))
	for i := range deliveries {
		out[i] = string(deliveries[i].Body)
	}
	return out
}

func errOf[T any](_ T, err error) error { return err }
