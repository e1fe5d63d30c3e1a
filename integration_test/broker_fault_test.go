package integration_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
)

// brokerConn is a connection below the core, with a queue "q".
type brokerConn struct {
	broker.Conn
	t testing.TB
}

func dialBroker(t testing.TB, url string) (broker.Conn, error) {
	t.Helper()
	conn, err := rabbit.NewDialer(testbroker.Endpoint(t, url)).Dial(t.Context(), t.Name())
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

func newBrokerConn(t testing.TB, url string) brokerConn {
	t.Helper()
	conn, err := dialBroker(t, url)
	must(t, err)
	_, err = conn.DeclareQueue(t.Context(), routing.Queue{Name: "q"})
	must(t, err)
	s := brokerConn{conn, t}
	must(t, s.send(t.Context(), broker.Message{Key: "nowhere"})) // It opens the channel.
	return s
}

func (s brokerConn) send(ctx context.Context, messages ...broker.Message) error {
	return errors.Join(s.Publish(ctx, "", messages, false)...)
}

func (s brokerConn) ready() int {
	s.t.Helper()
	stats, err := s.StatQueue(s.t.Context(), "q")
	must(s.t, err)
	return stats.Ready
}

func (s brokerConn) reader() (broker.Reader, <-chan struct{}) {
	s.t.Helper()
	wake := make(chan struct{}, 1)
	r, err := s.OpenReader(s.t.Context(), "q", wake)
	must(s.t, err)
	return r, wake
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func awaitTrue(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func briefly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// rawChannel is a plain AMQP channel on a virtual host.
func rawChannel(t testing.TB, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(t, err)
	return ch
}

func TestBrokerBlockedSocket(t *testing.T) {
	proxy := testbroker.NewProxy(t, testbroker.VHost(t))
	s := newBrokerConn(t, proxy.URL())
	r, _ := s.reader()
	proxy.Freeze()

	const offered = 2000 // 128 MiB, far more than the buffers on the way hold
	flood := slices.Repeat([]broker.Message{{Key: "q", Body: make([]byte, 64<<10)}}, offered/2)
	for range 2 {
		for _, err := range s.Publish(briefly(t), "", flood, false) {
			wantError(t, "Publish", err, context.DeadlineExceeded)
		}
	}
	wantError(t, "Publish on a new channel", s.Publish(briefly(t), "amq.direct", flood, true)[0], context.DeadlineExceeded)
	wantError(t, "StatExchange", s.StatExchange(briefly(t), "amq.direct"), context.DeadlineExceeded)
	wantError(t, "Flush", r.Flush(briefly(t)), context.DeadlineExceeded)
	_, err := s.OpenReader(briefly(t), "q", nil)
	wantError(t, "OpenReader", err, context.DeadlineExceeded)
	_, err = s.ReadStream(briefly(t), "s", broker.Position{}, nil)
	wantError(t, "ReadStream", err, context.DeadlineExceeded)
	r.Close(briefly(t))

	proxy.Thaw()
	must(t, s.send(t.Context(), broker.Message{Key: "q"}))
	if ready := s.ready(); ready > offered/4 {
		t.Errorf("%d of %d abandoned messages were sent after all", ready, offered)
	}
	proxy.Freeze()
	s.Close()
}

func TestBrokerCutWithConfirmsPending(t *testing.T) {
	url := testbroker.VHost(t)
	proxy := testbroker.NewProxy(t, url)
	s, direct := newBrokerConn(t, proxy.URL()), newBrokerConn(t, url)
	proxy.HoldReplies()

	const senders = 40
	var wg sync.WaitGroup
	for i := range senders {
		wg.Go(func() {
			err := s.Publish(t.Context(), "", []broker.Message{{Key: "q", MessageID: strconv.Itoa(i)}}, i%2 == 0)
			wantError(t, "Publish", errors.Join(err...), broker.ErrClosed)
		})
	}
	awaitTrue(t, "the broker has the messages", func() bool { return direct.ready() == senders })
	proxy.Cut()
	wg.Wait()
	<-s.Done()
}

func TestBrokerAbandonedReturnIsNotPinnedOnItsTwin(t *testing.T) {
	url := testbroker.VHost(t)
	proxy := testbroker.NewProxy(t, url)
	s, direct := newBrokerConn(t, proxy.URL()), newBrokerConn(t, url)
	probe := []broker.Message{{Key: "late"}}
	proxy.HoldReplies()
	wantError(t, "the first probe", s.Publish(briefly(t), "", probe, true)[0], context.DeadlineExceeded)
	wantError(t, "a marker", s.send(briefly(t), broker.Message{Key: "q"}), context.DeadlineExceeded)
	awaitTrue(t, "the probe has been routed", func() bool { return direct.ready() == 1 })

	must(t, direct.DeclareExclusive(t.Context(), "late"))
	defer time.AfterFunc(100*time.Millisecond, proxy.Thaw).Stop()
	wantError(t, "the second probe", errors.Join(s.Publish(t.Context(), "", probe, true)...), nil)
}

func TestBrokerAbandonedGetIsLeftForTake(t *testing.T) {
	proxy := testbroker.NewProxy(t, testbroker.VHost(t))
	s := newBrokerConn(t, proxy.URL())
	must(t, s.send(t.Context(), broker.Message{Key: "q"}))
	r, wake := s.reader()
	proxy.HoldReplies()
	_, _, err := r.Get(briefly(t))
	wantError(t, "Get", err, context.DeadlineExceeded)
	proxy.Thaw()
	<-wake
	if deliveries, err := r.Take(nil); len(deliveries) != 1 {
		t.Errorf("Take gave %v, %v; want the message", deliveries, err)
	}
}

func TestBrokerHeartbeats(t *testing.T) {
	url := testbroker.VHost(t) + "&heartbeat=1"
	proxy := testbroker.NewProxy(t, url)
	idle := newBrokerConn(t, url)
	s := newBrokerConn(t, proxy.URL())
	r, wake := s.reader()
	proxy.Freeze()
	<-s.Done()
	<-wake
	if _, err := r.Take(nil); !errors.Is(err, broker.ErrClosed) || !strings.Contains(err.Error(), "nothing was heard") {
		t.Errorf("Take: got %v, want a silent network", err)
	}
	idle.ready() // It has been idle for longer, and lives.
}

func TestBrokerDialRefusals(t *testing.T) {
	for want, change := range map[string]func(user, password, vhost *string){
		"login was refused": func(_, password, _ *string) { *password = "wrong-secret" },
		"does not exist":    func(_, _, vhost *string) { *vhost += "-absent" },
	} {
		e := testbroker.Endpoint(t, testbroker.VHost(t))
		change(&e.User, &e.Password, &e.VHost)
		_, err := rabbit.NewDialer(e).Dial(t.Context(), "refused")
		if !broker.Is(err, broker.CodeAccessRefused) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want a refusal that says %q", err, want)
		}
	}
}

func TestBrokerDialRotates(t *testing.T) {
	url := testbroker.VHost(t)
	silent, refusing, good := testbroker.NewProxy(t, url), testbroker.NewProxy(t, url), testbroker.NewProxy(t, url)
	silent.Freeze()
	refusing.Refuse()
	_, err := dialBroker(t, refusing.URL())
	wantError(t, "a host that hangs up", err, broker.ErrClosed)
	_, err = rabbit.NewDialer(testbroker.Endpoint(t, silent.URL())).Dial(briefly(t), "silent")
	wantError(t, "a silent host", err, context.DeadlineExceeded)

	e := testbroker.Endpoint(t, url)
	e.Hosts = []string{silent.Addr(), refusing.Addr(), good.Addr()}
	dialer := rabbit.NewDialer(e)
	for range 2 {
		conn, err := dialer.Dial(t.Context(), strings.Repeat("é", 1000))
		must(t, err)
		conn.Close()
	}
	if got := []int{silent.Dials(), refusing.Dials(), good.Dials()}; !slices.Equal(got, []int{2, 2, 2}) {
		t.Errorf("the hosts were dialed %v times, want twice each", got)
	}
}

func TestBrokerNoInputClosesTheConnection(t *testing.T) {
	s := newBrokerConn(t, testbroker.VHost(t))
	ctx := t.Context()
	cycle := routing.Table{}
	cycle["self"] = cycle
	for name, table := range map[string]routing.Table{
		"NaN": {"v": math.NaN()}, "infinity": {"v": []any{float32(math.Inf(1))}}, "cycle": cycle, "struct": {"v": struct{}{}},
	} {
		if err := s.send(ctx, broker.Message{Key: "q", Headers: table}); !broker.Is(err, broker.CodePrecondition) {
			t.Errorf("a header with %s: %v", name, err)
		}
	}
	for name, err := range map[string]error{
		"an empty queue name": s.DeleteQueue(ctx, ""),
		"a name not in UTF-8": s.StatExchange(ctx, "\xff"),
		"a key not in UTF-8":  s.send(ctx, broker.Message{Key: "\xff"}),
		"huge arguments": s.DeclareExchange(ctx,
			routing.Exchange{Name: "x", Type: routing.Fanout, Arguments: routing.Table{"v": make([]byte, 1<<20)}}),
	} {
		if !broker.Is(err, broker.CodePrecondition) {
			t.Errorf("%s: %v", name, err)
		}
	}

	long := strings.Repeat("\xff", 255)
	must(t, s.send(ctx, broker.Message{
		Key: "q", MessageID: long, Optional: &broker.Details{CorrelationID: long, Type: long, Timestamp: time.Unix(-1, 0)},
		Headers: routing.Table{long: long, "big": make([]byte, 110<<10), "int": 1 << 40},
	}))
	r, _ := s.reader()
	d, _, err := r.Get(ctx)
	if err != nil || d.MessageID != long || d.Headers["int"] != int64(1<<40) {
		t.Errorf("the awkward message did not arrive whole: %v", err)
	}
	if err := r.Settle(d.Tag+1, broker.Ack); err == nil {
		t.Error("Settle took a tag that was never delivered")
	}
	must(t, r.Flush(ctx))
}

func TestBrokerForeignTypes(t *testing.T) {
	url := testbroker.VHost(t)
	s, raw := newBrokerConn(t, url), rawChannel(t, url)
	must(t, raw.QueueBind("q", "", "amq.headers", false, amqp.Table{"n": int32(1)}))
	must(t, raw.Publish("amq.headers", "", false, false, amqp.Publishing{Headers: amqp.Table{
		"n": int32(1), "price": []any{amqp.Decimal{Scale: 2, Value: 150}}, broker.SequenceHeader: "theirs",
	}}))
	awaitTrue(t, "the message arrives", func() bool { return s.ready() == 1 })
	r, _ := s.reader()
	d, _, err := r.Get(t.Context())
	must(t, err)
	if price, _ := d.Headers["price"].([]any); !slices.Equal(price, []any{typed.Decimal{Scale: 2, Value: 150}}) || d.Headers[broker.SequenceHeader] != "theirs" {
		t.Errorf("got the headers %v", d.Headers)
	}

	arguments := routing.Table{"n": int64(1)}
	must(t, s.Unbind(t.Context(), routing.Binding{Source: "amq.headers", Destination: "q", Arguments: arguments}))
	errs := s.Publish(t.Context(), "amq.headers", []broker.Message{{Headers: arguments}}, true)
	wantError(t, "after unbinding a 32-bit argument", errors.Join(errs...), broker.ErrUnroutable)
}

func TestBrokerStreamMadeAnew(t *testing.T) {
	s := newBrokerConn(t, testbroker.VHost(t))
	var from broker.Position
	for _, records := range []int{5, 2} {
		_, err := s.DeclareQueue(t.Context(), routing.Queue{Name: "s", Arguments: routing.Table{"x-queue-type": "stream"}})
		must(t, err)
		must(t, s.send(t.Context(), slices.Repeat([]broker.Message{{Key: "s"}}, records)...))
		read := 0
		from.Offset, err = s.ReadStream(t.Context(), "s", from, func(int64, []byte) { read++ })
		if err != nil || read != records || from.Offset != int64(records) {
			t.Errorf("read %d records up to %d, want %d: %v", read, from.Offset, records, err)
		}
		must(t, s.DeleteQueue(t.Context(), "s"))
	}
}

func TestBrokerInspectorPages(t *testing.T) {
	url := testbroker.VHost(t)
	s := newBrokerConn(t, url)
	const exchanges = 1100
	for i := range exchanges {
		must(t, s.DeclareExchange(t.Context(), routing.Exchange{Name: strconv.Itoa(i), Type: routing.Fanout}))
	}
	e := testbroker.Endpoint(t, url)
	layout, err := rabbit.NewInspector(e).Layout(t.Context())
	if err != nil || len(slices.CompactFunc(layout.Exchanges, func(a, b routing.Exchange) bool { return a.Name == b.Name })) != exchanges {
		t.Errorf("listed %d exchanges, want %d: %v", len(layout.Exchanges), exchanges, err)
	}

	e.Password = "wrong-secret"
	_, err = rabbit.NewInspector(e).Layout(t.Context())
	wantError(t, "a wrong password", err, broker.ErrNoManagement)
}
