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
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
)

// seam is a connection below the core, with a queue "q".
type seam struct {
	broker.Conn
	t testing.TB
}

func dialSeam(t testing.TB, url string) (broker.Conn, error) {
	t.Helper()
	conn, err := rabbit.NewDialer(testbroker.Endpoint(t, url)).Dial(t.Context(), t.Name())
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

func newSeam(t testing.TB, url string) seam {
	t.Helper()
	conn, err := dialSeam(t, url)
	seamMust(t, err)
	_, err = conn.DeclareQueue(t.Context(), routing.Queue{Name: "q"})
	seamMust(t, err)
	s := seam{conn, t}
	seamMust(t, s.send(t.Context(), broker.Message{Key: "nowhere"})) // It opens the channel.
	return s
}

func (s seam) send(ctx context.Context, messages ...broker.Message) error {
	return errors.Join(s.Publish(ctx, "", messages, false)...)
}

func (s seam) ready() int {
	s.t.Helper()
	stats, err := s.StatQueue(s.t.Context(), "q")
	seamMust(s.t, err)
	return stats.Ready
}

func (s seam) reader() (broker.Reader, <-chan struct{}) {
	s.t.Helper()
	wake := make(chan struct{}, 1)
	r, err := s.OpenReader(s.t.Context(), "q", wake)
	seamMust(s.t, err)
	return r, wake
}

func seamMust(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func seamWant(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func seamAwait(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func seamBriefly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// seamRaw is a plain AMQP channel on a virtual host.
func seamRaw(t testing.TB, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	seamMust(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	seamMust(t, err)
	return ch
}

func TestSeamBlockedSocket(t *testing.T) {
	proxy := testbroker.NewProxy(t, testbroker.VHost(t))
	s := newSeam(t, proxy.URL())
	r, _ := s.reader()
	proxy.Freeze()

	const offered = 2000 // 128 MiB, far more than the buffers on the way hold
	flood := slices.Repeat([]broker.Message{{Key: "q", Body: make([]byte, 64<<10)}}, offered/2)
	for range 2 {
		for _, err := range s.Publish(seamBriefly(t), "", flood, false) {
			seamWant(t, "Publish", err, context.DeadlineExceeded)
		}
	}
	seamWant(t, "Publish on a new channel", s.Publish(seamBriefly(t), "amq.direct", flood, true)[0], context.DeadlineExceeded)
	seamWant(t, "StatExchange", s.StatExchange(seamBriefly(t), "amq.direct"), context.DeadlineExceeded)
	seamWant(t, "Flush", r.Flush(seamBriefly(t)), context.DeadlineExceeded)
	_, err := s.OpenReader(seamBriefly(t), "q", nil)
	seamWant(t, "OpenReader", err, context.DeadlineExceeded)
	_, err = s.ReadStream(seamBriefly(t), "s", broker.Position{}, nil)
	seamWant(t, "ReadStream", err, context.DeadlineExceeded)
	r.Close(seamBriefly(t))

	proxy.Thaw()
	seamMust(t, s.send(t.Context(), broker.Message{Key: "q"}))
	if ready := s.ready(); ready > offered/4 {
		t.Errorf("%d of %d abandoned messages were sent after all", ready, offered)
	}
	proxy.Freeze()
	s.Close()
}

func TestSeamCutWithConfirmsPending(t *testing.T) {
	url := testbroker.VHost(t)
	proxy := testbroker.NewProxy(t, url)
	s, direct := newSeam(t, proxy.URL()), newSeam(t, url)
	proxy.HoldReplies()

	const senders = 40
	var wg sync.WaitGroup
	for i := range senders {
		wg.Go(func() {
			err := s.Publish(t.Context(), "", []broker.Message{{Key: "q", MessageID: strconv.Itoa(i)}}, i%2 == 0)
			seamWant(t, "Publish", errors.Join(err...), broker.ErrClosed)
		})
	}
	seamAwait(t, "the broker has the messages", func() bool { return direct.ready() == senders })
	proxy.Cut()
	wg.Wait()
	<-s.Done()
}

func TestSeamAbandonedReturnIsNotPinnedOnItsTwin(t *testing.T) {
	url := testbroker.VHost(t)
	proxy := testbroker.NewProxy(t, url)
	s, direct := newSeam(t, proxy.URL()), newSeam(t, url)
	probe := []broker.Message{{Key: "late"}}
	proxy.HoldReplies()
	seamWant(t, "the first probe", s.Publish(seamBriefly(t), "", probe, true)[0], context.DeadlineExceeded)
	seamWant(t, "a marker", s.send(seamBriefly(t), broker.Message{Key: "q"}), context.DeadlineExceeded)
	seamAwait(t, "the probe has been routed", func() bool { return direct.ready() == 1 })

	seamMust(t, direct.DeclareExclusive(t.Context(), "late"))
	defer time.AfterFunc(100*time.Millisecond, proxy.Thaw).Stop()
	seamWant(t, "the second probe", errors.Join(s.Publish(t.Context(), "", probe, true)...), nil)
}

func TestSeamAbandonedGetIsLeftForTake(t *testing.T) {
	proxy := testbroker.NewProxy(t, testbroker.VHost(t))
	s := newSeam(t, proxy.URL())
	seamMust(t, s.send(t.Context(), broker.Message{Key: "q"}))
	r, wake := s.reader()
	proxy.HoldReplies()
	_, _, err := r.Get(seamBriefly(t))
	seamWant(t, "Get", err, context.DeadlineExceeded)
	proxy.Thaw()
	<-wake
	if deliveries, err := r.Take(nil); len(deliveries) != 1 {
		t.Errorf("Take gave %v, %v; want the message", deliveries, err)
	}
}

func TestSeamHeartbeats(t *testing.T) {
	url := testbroker.VHost(t) + "&heartbeat=1"
	proxy := testbroker.NewProxy(t, url)
	idle := newSeam(t, url)
	s := newSeam(t, proxy.URL())
	r, wake := s.reader()
	proxy.Freeze()
	<-s.Done()
	<-wake
	if _, err := r.Take(nil); !errors.Is(err, broker.ErrClosed) || !strings.Contains(err.Error(), "nothing was heard") {
		t.Errorf("Take: got %v, want a silent network", err)
	}
	idle.ready() // It has been idle for longer, and lives.
}

func TestSeamDialRefusals(t *testing.T) {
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

func TestSeamDialRotates(t *testing.T) {
	url := testbroker.VHost(t)
	silent, refusing, good := testbroker.NewProxy(t, url), testbroker.NewProxy(t, url), testbroker.NewProxy(t, url)
	silent.Freeze()
	refusing.Refuse()
	_, err := dialSeam(t, refusing.URL())
	seamWant(t, "a host that hangs up", err, broker.ErrClosed)
	_, err = rabbit.NewDialer(testbroker.Endpoint(t, silent.URL())).Dial(seamBriefly(t), "silent")
	seamWant(t, "a silent host", err, context.DeadlineExceeded)

	e := testbroker.Endpoint(t, url)
	e.Hosts = []string{silent.Addr(), refusing.Addr(), good.Addr()}
	dialer := rabbit.NewDialer(e)
	for range 2 {
		conn, err := dialer.Dial(t.Context(), strings.Repeat("é", 1000))
		seamMust(t, err)
		conn.Close()
	}
	if got := []int{silent.Dials(), refusing.Dials(), good.Dials()}; !slices.Equal(got, []int{2, 2, 2}) {
		t.Errorf("the hosts were dialed %v times, want twice each", got)
	}
}

func TestSeamNoInputClosesTheConnection(t *testing.T) {
	s := newSeam(t, testbroker.VHost(t))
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
	seamMust(t, s.send(ctx, broker.Message{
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
	seamMust(t, r.Flush(ctx))
}

func TestSeamForeignTypes(t *testing.T) {
	url := testbroker.VHost(t)
	s, raw := newSeam(t, url), seamRaw(t, url)
	seamMust(t, raw.QueueBind("q", "", "amq.headers", false, amqp.Table{"n": int32(1)}))
	seamMust(t, raw.Publish("amq.headers", "", false, false, amqp.Publishing{Headers: amqp.Table{
		"n": int32(1), "price": []any{amqp.Decimal{Scale: 2, Value: 150}}, broker.SequenceHeader: "theirs",
	}}))
	seamAwait(t, "the message arrives", func() bool { return s.ready() == 1 })
	r, _ := s.reader()
	d, _, err := r.Get(t.Context())
	seamMust(t, err)
	if price, _ := d.Headers["price"].([]any); !slices.Equal(price, []any{1.5}) || d.Headers[broker.SequenceHeader] != "theirs" {
		t.Errorf("got the headers %v", d.Headers)
	}

	arguments := routing.Table{"n": int64(1)}
	seamMust(t, s.Unbind(t.Context(), routing.Binding{Source: "amq.headers", Destination: "q", Arguments: arguments}))
	errs := s.Publish(t.Context(), "amq.headers", []broker.Message{{Headers: arguments}}, true)
	seamWant(t, "after unbinding a 32-bit argument", errors.Join(errs...), broker.ErrUnroutable)
}

func TestSeamStreamMadeAnew(t *testing.T) {
	s := newSeam(t, testbroker.VHost(t))
	var from broker.Position
	for _, records := range []int{5, 2} {
		_, err := s.DeclareQueue(t.Context(), routing.Queue{Name: "s", Arguments: routing.Table{"x-queue-type": "stream"}})
		seamMust(t, err)
		seamMust(t, s.send(t.Context(), slices.Repeat([]broker.Message{{Key: "s"}}, records)...))
		read := 0
		from.Offset, err = s.ReadStream(t.Context(), "s", from, func(int64, []byte) { read++ })
		if err != nil || read != records || from.Offset != int64(records) {
			t.Errorf("read %d records up to %d, want %d: %v", read, from.Offset, records, err)
		}
		seamMust(t, s.DeleteQueue(t.Context(), "s"))
	}
}

func TestSeamInspectorPages(t *testing.T) {
	url := testbroker.VHost(t)
	s := newSeam(t, url)
	const exchanges = 1100
	for i := range exchanges {
		seamMust(t, s.DeclareExchange(t.Context(), routing.Exchange{Name: strconv.Itoa(i), Type: routing.Fanout}))
	}
	e := testbroker.Endpoint(t, url)
	layout, err := rabbit.NewInspector(e).Layout(t.Context())
	if err != nil || len(slices.CompactFunc(layout.Exchanges, func(a, b routing.Exchange) bool { return a.Name == b.Name })) != exchanges {
		t.Errorf("listed %d exchanges, want %d: %v", len(layout.Exchanges), exchanges, err)
	}

	e.Password = "wrong-secret"
	_, err = rabbit.NewInspector(e).Layout(t.Context())
	seamWant(t, "a wrong password", err, broker.ErrNoManagement)
}
