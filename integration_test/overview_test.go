package integration_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/status"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// overview has the entities by their paths.
func (f *fixture) overview() map[string]view.EntityOverview {
	f.t.Helper()
	conn := ops.Conn{Client: func() (*servicebus.Client, error) { return f.Client, nil }, Timeout: testDeadline}
	overview, err := status.NewMonitor(conn).Overview(f.ctx)
	f.ok(err)
	byPath := map[string]view.EntityOverview{}
	for _, e := range overview.Entities {
		byPath[e.Path] = e
	}
	return byPath
}

// untilListed is until for the management API's figures, which change only every few seconds.
func (f *fixture) untilListed(want string, get func() string) {
	f.t.Helper()
	for got := get(); !strings.Contains(got, want); got = get() {
		select {
		case <-time.After(500 * time.Millisecond):
		case <-f.ctx.Done():
			f.t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func TestOverviewCountsAndTouchesNothing(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.cliDeadLetter()
		f.send("q", texts("b", "c")...)
		r := f.receiver("q")
		for _, m := range f.receive(r, 2) {
			f.ok(r.DeferMessage(f.ctx, m, nil))
		}
		f.ok(r.Close(f.ctx))
		f.send("q", texts("d", "e", "f", "g", "h", "i", "j")...)
		for range 5 {
			f.send("q", &servicebus.Message{ScheduledEnqueueTime: new(time.Now().Add(time.Hour))})
		}
		conn := f.rawConn()
		holder, err := conn.OpenReader(f.ctx, "q", make(chan struct{}, 1))
		f.ok(err)
		f.ok(holder.Start(f.ctx, 3))

		f.untilListed("[4 3 1 2 5 1]", func() string {
			q := f.overview()["q"]
			return fmt.Sprint([]view.Figure{q.Active, q.Locked, q.Dead, q.Deferred, q.Scheduled, q.Consumers})
		})
		q := f.overview()["q"]
		f.equal([]any{q.Status, q.Health, q.Oldest.IsZero()}, []any{"Active", view.Healthy, true})
		for _, queue := range []string{"q", "q-DLQ", "relbus.deferred.q"} {
			reader, err := conn.OpenReader(f.ctx, queue, make(chan struct{}, 1))
			f.ok(err)
			first, found, err := reader.Get(f.ctx)
			f.ok(err)
			f.equal([]any{queue, found, first.Redelivered}, []any{queue, true, false})
		}
	})
}

func TestOverviewHasTheOldestMessageOfAClassicQueue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(
			servicebus.Queue{Name: "classic", Settings: servicebus.Settings{QueueType: mapping.Classic}},
			servicebus.Queue{Name: "quorum", Settings: servicebus.Settings{QueueType: mapping.Quorum}},
		)
		conn, first := f.rawConn(), time.Now().Add(-time.Hour).Truncate(time.Second).UTC()
		for _, queue := range []string{"classic", "quorum"} {
			messages := make([]broker.Message, 2)
			messages[0].SetDetails(broker.Details{Timestamp: first})
			messages[1].SetDetails(broker.Details{Timestamp: first.Add(time.Minute)})
			for _, err := range conn.Publish(f.ctx, queue, messages, true) {
				f.ok(err)
			}
		}
		holder, err := conn.OpenReader(f.ctx, "classic", make(chan struct{}, 1))
		f.ok(err)
		f.ok(holder.Start(f.ctx, 1))
		f.untilListed(fmt.Sprint(1, 1, first, 2, time.Time{}), func() string {
			all := f.overview()
			return fmt.Sprint(all["classic"].Consumers, all["classic"].Locked, all["classic"].Oldest, all["quorum"].Active, all["quorum"].Oldest)
		})
	})
}

func TestOverviewTellsWhatIsAmiss(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(
			servicebus.Subscription{Topic: "t", Name: "sound", Settings: servicebus.Settings{Status: mapping.ReceiveDisabled}},
			servicebus.Subscription{Topic: "t", Name: "expired"},
			servicebus.Subscription{Topic: "t", Name: "unbound"},
			servicebus.FilteredSubscription{Topic: "t", Name: "cut", Value: "v"},
			servicebus.Queue{Name: "no-dlq"},
			servicebus.Queue{Name: "no-dle"},
		)
		conn := f.rawConn()
		f.ok(conn.DeleteQueue(f.ctx, "t_expired"))
		f.ok(conn.DeleteQueue(f.ctx, "no-dlq-DLQ"))
		f.ok(conn.DeleteExchange(f.ctx, "no-dle-DLE", false))
		f.ok(conn.Unbind(f.ctx, routing.Binding{Source: "t", Destination: "t_unbound"}))
		f.ok(conn.Unbind(f.ctx, routing.Binding{Source: "t", Destination: "t-FE", ToExchange: true}))

		got := map[string]string{}
		for path, e := range f.overview() {
			got[path] = strings.Join(append([]string{e.Status, string(e.Health)}, e.Problems...), "; ")
		}
		f.equal(got, map[string]string{
			"t":         "Active; ok",
			"t/sound":   "ReceiveDisabled; ok",
			"t/expired": `Active; half-present; queue "t_expired" is missing`,
			"t/unbound": "Active; broken; no binding leads to it, so it gets no messages",
			"t/cut":     `Active; broken; binding "t" → exchange "t-FE" is missing`,
			"no-dlq":    `Active; half-present; queue "no-dlq-DLQ" is missing`,
			"no-dle":    `Active; broken; exchange "no-dle-DLE" is missing; binding "no-dle-DLE" → queue "no-dle-DLQ" is missing`,
		})
	})
}
