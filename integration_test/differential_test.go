package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
)

// twinPatience is how long RabbitMQ gets to reach a state that the offline broker has reached.
const twinPatience = 20 * time.Second

// twins does each thing to RabbitMQ and to the offline broker, and fails the
// test, with the story so far, when they answer differently.
type twins struct {
	*testing.T
	*rand.Rand
	url           string
	dialer        broker.Dialer
	live, offline broker.Conn
	version       broker.Version
	story         []string
}

func newTwins(t *testing.T) *twins {
	seed := twinSetting(t, "RELBUS_SEED", 1)
	t.Logf("RELBUS_SEED=%d", seed)
	w := &twins{T: t, Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
	w.url = testbroker.VHost(t)
	w.dialer = rabbit.NewDialer(testbroker.Endpoint(t, w.url))
	t.Cleanup(func() { memory.Drop(t.Name()) })
	w.dial()
	return w
}

func (w *twins) dial() {
	var err error
	w.live, err = w.dialer.Dial(w.Context(), w.Name())
	w.must(err)
	w.Cleanup(w.live.Close)
	w.version = w.live.Version()
	memory.Open(w.Name()).SetMode(memory.Mode{Version: w.version})
	w.offline, err = memory.Open(w.Name()).Dial(w.Context(), w.Name())
	w.must(err)
}

func twinSetting(t *testing.T, name string, fallback int) int {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		t.Fatalf("%s is %q, and must be a positive whole number", name, text)
	}
	return n
}

func twinPick[T any](w *twins, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *twins) before4() bool { return !w.version.AtLeast(broker.Version{4}) }

func (w *twins) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *twins) fail(format string, args ...any) {
	w.Helper()
	w.Fatalf("RabbitMQ %s, after\n  %s\n%s", w.version, strings.Join(w.story, "\n  "), fmt.Sprintf(format, args...))
}

func (w *twins) must(err error) {
	if err != nil {
		w.Helper()
		w.fail("%v", err)
	}
}

func (w *twins) same(what string, live, offline any) {
	if !reflect.DeepEqual(live, offline) {
		w.Helper()
		w.fail("%s differs (-live +offline):\n%s", what, cmp.Diff(live, offline))
	}
}

// both makes one call on each broker and reports whether it succeeded.
func (w *twins) both(what string, call func(context.Context, broker.Conn) error) bool {
	w.Helper()
	live, offline := call(w.Context(), w.live), call(w.Context(), w.offline)
	w.tell("%s: %v", what, live)
	w.same("the answer", twinOutcome(live), twinOutcome(offline))
	return live == nil
}

func (w *twins) declareQueue(q routing.Queue) bool {
	w.Helper()
	return w.both(fmt.Sprintf("declare queue %v", q), func(ctx context.Context, c broker.Conn) error {
		_, err := c.DeclareQueue(ctx, q)
		return err
	})
}

func (w *twins) deleteQueue(name string) {
	w.Helper()
	w.both("delete queue "+name, func(ctx context.Context, c broker.Conn) error { return c.DeleteQueue(ctx, name) })
}

// publish sends mandatory messages and compares the fate of each.
func (w *twins) publish(exchange string, messages []broker.Message) {
	w.Helper()
	fates := func(c broker.Conn) []string {
		errs := c.Publish(w.Context(), exchange, messages, true)
		if errs == nil {
			errs = make([]error, len(messages))
		}
		var all []string
		for i, err := range errs {
			all = append(all, fmt.Sprintf("%s: %s", messages[i].Body, twinOutcome(err)))
		}
		return all
	}
	w.same("the publish to "+exchange, fates(w.live), fates(w.offline))
}

// twinOutcome is the part of an error that callers act on.
func twinOutcome(err error) string {
	var refusal *broker.Error
	switch {
	case errors.As(err, &refusal):
		return fmt.Sprint(refusal.Code)
	case errors.Is(err, broker.ErrUnroutable):
		return "returned"
	case errors.Is(err, broker.ErrNacked):
		return "nacked"
	case errors.Is(err, broker.ErrQueueLimit):
		return "too many queues"
	}
	return fmt.Sprint(err)
}

// converge waits until a live queue has the offline one's counts, and returns them.
func (w *twins) converge(queue string) broker.QueueStats {
	w.Helper()
	offline, err := w.offline.StatQueue(w.Context(), queue)
	w.must(err)
	for deadline := time.Now().Add(twinPatience); ; time.Sleep(time.Millisecond) { // AMQP has no event for this.
		live, err := w.live.StatQueue(w.Context(), queue)
		w.must(err)
		if live == offline || time.Now().After(deadline) {
			w.same("queue "+queue, live, offline)
			return live
		}
	}
}

// twinReader is a reader on each broker, and the tags that both hold.
type twinReader struct {
	w             *twins
	live, offline broker.Reader
	wake          chan struct{}
	held          []uint64
}

func (w *twins) reader(queue string) *twinReader {
	r := &twinReader{w: w, wake: make(chan struct{}, 1)}
	var err error
	r.live, err = w.live.OpenReader(w.Context(), queue, r.wake)
	w.must(err)
	r.offline, err = w.offline.OpenReader(w.Context(), queue, make(chan struct{}, 1))
	w.must(err)
	return r
}

func (r *twinReader) both(call func(context.Context, broker.Reader) error) {
	r.w.Helper()
	r.w.must(errors.Join(call(r.w.Context(), r.live), call(r.w.Context(), r.offline)))
}

func (r *twinReader) close() {
	r.live.Close(r.w.Context())
	r.offline.Close(r.w.Context())
}

// take waits for as many live deliveries as there are offline.
func (r *twinReader) take() (live, offline []broker.Delivery) {
	offline, err := r.offline.Take(nil)
	r.w.must(err)
	timeout := time.After(twinPatience)
	for {
		live, err = r.live.Take(live)
		r.w.must(err)
		if len(live) >= len(offline) {
			return live, offline
		}
		select {
		case <-r.wake:
		case <-timeout:
			return live, offline
		}
	}
}

// drain empties a queue on both brokers.
func (w *twins) drain(queue string) (live, offline []broker.Delivery) {
	w.Helper()
	if w.converge(queue).Ready == 0 {
		return nil, nil
	}
	r := w.reader(queue)
	defer r.close()
	r.both(func(ctx context.Context, r broker.Reader) error { return r.Start(ctx, 65535) })
	live, offline = r.take()
	for _, d := range live {
		r.both(func(_ context.Context, r broker.Reader) error { return r.Settle(d.Tag, broker.Ack) })
	}
	return live, offline
}

// twinView describes deliveries in full, but for the times of their deaths.
func twinView(deliveries []broker.Delivery) (lines []string) {
	for _, d := range deliveries {
		headers := maps.Clone(d.Headers)
		if deaths, ok := headers["x-death"].([]any); ok {
			var timeless []any
			for _, death := range deaths {
				record := maps.Clone(death.(routing.Table))
				delete(record, "time")
				timeless = append(timeless, record)
			}
			headers["x-death"] = timeless
		}
		lines = append(lines, fmt.Sprintf("%s key=%q tag=%d redelivered=%v expiration=%q %v",
			d.Body, d.Key, d.Tag, d.Redelivered, d.Expiration, headers))
	}
	return lines
}
