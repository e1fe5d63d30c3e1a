package integration_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
)

func TestFixturePolicyHoldsAtOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		conn := f.rawConn()
		_, err := conn.DeclareQueue(f.ctx, routing.Queue{Name: "q", Arguments: routing.Table{"x-queue-type": "classic"}})
		f.ok(err)
		publish := func() error { return errors.Join(conn.Publish(f.ctx, "", []broker.Message{{Key: "q"}}, true)...) }
		full := broker.Policy{Name: "full", Pattern: "^q$", Definition: routing.Table{"max-length": 0, "overflow": "reject-publish"}}
		f.setPolicy(full)
		f.equal(errors.Is(publish(), broker.ErrNacked), true)
		f.clearPolicy(full)
		f.ok(publish())
	})
}

// manage makes a call on the management API.
func (w *twins) manage(method string, body any, path ...string) {
	w.Helper()
	api := management.New(testbroker.Endpoint(w.T, w.url))
	w.must(api.Do(context.WithoutCancel(w.Context()), method, body, nil, path...))
}

func TestDifferentialQueueLimit(t *testing.T) {
	w := newTwins(t)
	memory.Open(w.Name()).SetMode(memory.Mode{Version: w.version, MaxQueues: 2})
	w.manage(http.MethodPut, map[string]int{"value": 2}, "vhost-limits", testbroker.Endpoint(t, w.url).VHost, "max-queues")
	lock := func(name string) bool {
		return w.both("lock "+name, func(ctx context.Context, c broker.Conn) error { return c.DeclareExclusive(ctx, name) })
	}
	declare := func(name string) bool { return w.declareQueue(routing.Queue{Name: name}) }
	got := []bool{declare("a"), lock("b"), declare("c"), lock("c"), declare("a"), lock("b")}
	w.deleteQueue("b")
	w.same("what was allowed", append(got, declare("c")), []bool{true, true, false, false, true, true, true})
}

// TestDifferentialPermissions makes every kind of call as a user with random rights.
func TestDifferentialPermissions(t *testing.T) {
	w := newTwins(t)
	user := "relbus-test-" + rand.Text()
	w.manage(http.MethodPut, map[string]string{"password": "secret", "tags": ""}, "users", user)
	t.Cleanup(func() { w.manage(http.MethodDelete, nil, "users", user) })
	address, err := url.Parse(w.url)
	w.must(err)
	address.User = url.UserPassword(user, "secret")
	e := testbroker.Endpoint(t, address.String())

	w.declareQueue(routing.Queue{Name: "s", Arguments: routing.Table{"x-queue-type": "stream"}})
	w.publish("", []broker.Message{{Key: "s"}})
	w.dialer = rabbit.NewDialer(e)
	allowed, refused := 0, 0
	for range 25 {
		pick := func() string { return twinPick(w, "", ".*", ".*", ".*", "q", "x", "^[qx]$", `^amq\.default$|y|s`) }
		configure, write, read := pick(), pick(), pick()
		w.tell("configure %q, write %q, read %q", configure, write, read)
		w.manage(http.MethodPut, map[string]string{"configure": configure, "write": write, "read": read}, "permissions", e.VHost, user)
		memory.Open(w.Name()).SetPermissions(&memory.Permissions{
			Configure: regexp.MustCompile(configure), Write: regexp.MustCompile(write), Read: regexp.MustCompile(read),
		})
		w.dial()
		for range 40 {
			if call := twinPick(w, guardedCalls...); w.both(call.name, call.do) {
				allowed++
			} else {
				refused++
			}
		}
		w.live.Close()
		w.offline.Close()
	}
	if min(allowed, refused) < 100 {
		t.Errorf("%d calls were allowed and %d refused, which shows too little", allowed, refused)
	}
}

type guardedCall struct {
	name string
	do   func(context.Context, broker.Conn) error
}

var guardedCalls = func() (calls []guardedCall) {
	add := func(name string, do func(context.Context, broker.Conn) error) {
		calls = append(calls, guardedCall{name, do})
	}
	for _, x := range []routing.Exchange{
		{Name: "x", Type: routing.Fanout, Arguments: routing.Table{"alternate-exchange": "y"}}, {Name: "y", Type: routing.Fanout},
	} {
		add("declare "+x.Name, func(ctx context.Context, c broker.Conn) error { return c.DeclareExchange(ctx, x) })
		add("stat "+x.Name, func(ctx context.Context, c broker.Conn) error { return c.StatExchange(ctx, x.Name) })
	}
	for _, q := range []routing.Queue{
		{Name: "q", Arguments: routing.Table{"x-dead-letter-exchange": "x"}},
		{Name: "qq", Arguments: routing.Table{"x-dead-letter-exchange": ""}},
	} {
		add("declare "+q.Name, func(ctx context.Context, c broker.Conn) error { _, err := c.DeclareQueue(ctx, q); return err })
		add("stat "+q.Name, func(ctx context.Context, c broker.Conn) error { _, err := c.StatQueue(ctx, q.Name); return err })
	}
	for _, b := range []routing.Binding{{Source: "x", Destination: "q"}, {Source: "y", Destination: "x", ToExchange: true}} {
		add(fmt.Sprint("bind ", b), func(ctx context.Context, c broker.Conn) error { return c.Bind(ctx, b) })
		add(fmt.Sprint("unbind ", b), func(ctx context.Context, c broker.Conn) error { return c.Unbind(ctx, b) })
	}
	for _, exchange := range []string{"", "x"} {
		add("publish to "+exchange, func(ctx context.Context, c broker.Conn) error {
			return errors.Join(c.Publish(ctx, exchange, []broker.Message{{Key: "q"}}, false)...)
		})
	}
	withReader := func(name string, use func(context.Context, broker.Reader) error) {
		add(name, func(ctx context.Context, c broker.Conn) error {
			r, err := c.OpenReader(ctx, "q", make(chan struct{}, 1))
			if err != nil {
				return err
			}
			defer r.Close(ctx)
			return use(ctx, r)
		})
	}
	withReader("consume", func(ctx context.Context, r broker.Reader) error { return r.Start(ctx, 1) })
	withReader("get", func(ctx context.Context, r broker.Reader) error { _, _, err := r.Get(ctx); return err })
	add("stat all", func(ctx context.Context, c broker.Conn) error { return c.StatAll(ctx, []string{"x"}, []string{"q"}) })
	add("purge", func(ctx context.Context, c broker.Conn) error { _, err := c.Purge(ctx, "q"); return err })
	add("delete x", func(ctx context.Context, c broker.Conn) error { return c.DeleteExchange(ctx, "x", false) })
	add("delete q", func(ctx context.Context, c broker.Conn) error { return c.DeleteQueue(ctx, "q") })
	add("read the stream", func(ctx context.Context, c broker.Conn) error {
		_, err := c.ReadStream(ctx, "s", broker.Position{}, func(int64, []byte) {})
		return err
	})
	return calls
}()
