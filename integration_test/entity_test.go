package integration_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func identified(id, body string) *servicebus.Message {
	return &servicebus.Message{MessageID: &id, Body: []byte(body)}
}

func TestDuplicatesAreDroppedWithinTheWindow(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{DuplicateWindow: time.Hour}, "no id", "no id")
		f.send("q", identified("a", "first"), identified("a", "in one batch"))
		f.elsewhere().send("q", identified("a", "from elsewhere"), identified("b", "second"))
		var group errgroup.Group
		for range 8 {
			s := f.elsewhere().sender("q")
			group.Go(func() error { return s.SendMessage(f.ctx, identified("c", "raced"), nil) })
		}
		f.ok(group.Wait())
		f.holds(r, "no id", "no id", "first", "second", "raced")

		// A new entity of the old name starts afresh, and an id is free again after the window.
		f.ok(f.Delete(f.ctx, servicebus.Queue{Name: "q"}))
		r = f.queue(servicebus.Settings{DuplicateWindow: silence})
		for range 2 {
			f.send("q", identified("a", "again"))
			f.holds(r, "again")
			time.Sleep(time.Millisecond)
		}
	})
}

func TestFailedSendIsNoDuplicate(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{DuplicateWindow: time.Hour})
		tooFar := identified("a", "refused")
		tooFar.ScheduledEnqueueTime = new(time.Now().AddDate(2, 0, 0))
		f.fails(f.sender("q").SendMessage(f.ctx, tooFar, nil), "397 days")
		f.send("q", identified("a", "accepted"))
		f.holds(r, "accepted")
	})
}

// impatient is a context that ends once it has been waited on so many times.
type impatient struct {
	context.Context //nolint:containedctx // It is a context.
	cancel          context.CancelFunc
	waits           atomic.Int64
}

func (c *impatient) Done() <-chan struct{} {
	if c.waits.Add(-1) < 0 {
		c.cancel()
	}
	return c.Context.Done()
}

// Only the offline clock can show that nobody has waited for a claim to lapse.
func TestASendThatSucceedsAsItsContextEndsIsRemembered(t *testing.T) {
	runOn(t, offlineBackends, true, func(t *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{DuplicateWindow: time.Hour})
		sender, other, cutShort := f.sender("q"), f.elsewhere(), 0
		for waits := range 200 {
			ctx := &impatient{}
			ctx.Context, ctx.cancel = context.WithCancel(f.ctx)
			ctx.waits.Store(int64(waits % 40))
			id := strconv.Itoa(waits)
			if sender.SendMessage(ctx, identified(id, id), nil) == nil {
				if ctx.Err() != nil {
					cutShort++
				}
				start := time.Now()
				other.send("q", identified(id, "twin"))
				f.equal(time.Since(start) < time.Second, true)
			}
			ctx.cancel()
		}
		f.send("q", identified("last", "last"))
		for body := ""; body != "last"; body = string(f.receiveOne(r).Body) {
			if body == "twin" {
				t.Fatal("a duplicate has passed")
			}
		}
		if cutShort == 0 {
			t.Fatal("no context ended during a send that succeeded")
		}
	})
}

func TestForwarding(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "backlog")
		forwarding := servicebus.Queue{Name: "q", Settings: servicebus.Settings{ForwardTo: "t"}}
		f.fails(f.Ensure(f.ctx, servicebus.Topology{forwarding}, nil), `forwards to "t"`, "create that first")
		f.ensure(forwarding, servicebus.Queue{Name: "end"}, servicebus.Queue{Name: "morgue"},
			servicebus.Subscription{Topic: "t", Name: "all", Settings: servicebus.Settings{ForwardDeadLettersTo: "morgue"}},
			servicebus.FilteredSubscription{Topic: "t", Name: "some", Value: "v", Settings: servicebus.Settings{ForwardTo: "end"}})
		f.send("q", about("v"), about("w"))
		f.holds(f.receiver("end"), "v")
		_, err := r.ReceiveMessages(f.ctx, 1, nil)
		f.fails(err, `receive from "t"`)

		all := f.receiver("t/all")
		f.ok(all.DeadLetterMessage(f.ctx, f.receiveOne(all), &servicebus.DeadLetterOptions{Reason: new("r")}))
		f.holds(all, "v", "w")
		m := f.receiveOne(f.receiver("morgue"))
		f.equal([]any{string(m.Body), *m.DeadLetterReason, *m.DeadLetterSource, m.DeliveryCount}, []any{"backlog", "r", "t_all", uint32(1)})

		f.fails(f.Delete(f.ctx, servicebus.Queue{Name: "end"}), `subscription "some" of topic "t" forwards to it`)
		circle := servicebus.Queue{Name: "end", Settings: servicebus.Settings{ForwardTo: "q"}}
		f.fails(f.Ensure(f.ctx, servicebus.Topology{circle}, nil), "circle")

		f.ensure(servicebus.Queue{Name: "q"}, servicebus.Subscription{Topic: "t", Name: "all"})
		f.send("q", about("v"))
		f.holds(r, "v")
		f.holds(all)
		f.equal(without(f.objects(), "some", " end", " q", " t_all", "T-FE", "t-FE"), []string{
			"binding morgue -> morgue", "binding morgue-DLE -> morgue-DLQ", "fanout morgue", "fanout morgue-DLE", "fanout t",
			"queue morgue", "queue morgue-DLQ", "queue relbus.settings",
		})
		f.equal(len(without(f.objects(), "t_all-DLE -> morgue")), len(f.objects()))
	})
}

func TestForwardingBySQLRule(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		relayed := servicebus.FilteredSubscription{Topic: "t", Name: "s", Settings: servicebus.Settings{ForwardTo: "q"}, Rules: []filter.Rule{
			{Filter: filter.SQL{Expression: "6 / n > 2"}, Action: &filter.Action{Expression: "SET via = 't'"}},
		}}
		f.ensure(relayed, servicebus.Queue{Name: "q"})
		f.send("t", withN(0), withN(1), withN(3))
		f.until("the sender has forwarded", func() bool { return f.depth(mapping.QueueRef("q")) == 1 })

		// With no sender left, the target's receiver forwards.
		f.schedule("t", time.Now().Add(2*time.Second), withN(2))
		f.ok(f.Close(f.ctx))
		f = f.elsewhere()
		got := f.receive(f.receiver("q"), 2)
		f.equal([]any{bodiesOf(got), got[1].ApplicationProperties["via"]}, []any{[]string{"1", "2"}, "t"})
		f.holds(f.receiver("q"))
		f.dead("t/s", "0", "FilterException")
	})
}

func TestForwardedDeadLetterDoesNotDieAgain(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "morgue", Settings: servicebus.Settings{MaxDeliveryCount: 1}})
		r := f.queue(servicebus.Settings{MaxDeliveryCount: 1, ForwardDeadLettersTo: "morgue"}, "failed")
		f.ok(r.AbandonMessage(f.ctx, f.receiveOne(r), nil))
		f.ok(r.Close(f.ctx))
		f.send("q", &servicebus.Message{Body: []byte("expired"), TimeToLive: new(time.Millisecond)})
		f.holds(f.receiver("morgue"), "failed", "expired")
	})
}

func TestIdleEntitiesAreDeleted(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		idle := servicebus.Settings{AutoDeleteOnIdle: 3 * time.Second}
		f.ensure(servicebus.Subscription{Topic: "t", Name: "forgotten", Settings: idle}, servicebus.Subscription{Topic: "t", Name: "awaited", Settings: idle},
			servicebus.Queue{Name: "q", Settings: idle})
		var group errgroup.Group
		awaited := f.elsewhere().receiver("t/awaited")
		group.Go(func() error {
			_, err := awaited.ReceiveMessages(f.ctx, 1, nil)
			return err
		})
		var names []string
		f.until("one is deleted", func() bool {
			f.send("q", about("in use"))
			time.Sleep(silence)
			entities, _, err := core.BusOf(f.Client).Entities.List(f.ctx)
			f.ok(err)
			names = nil
			for _, e := range entities {
				names = append(names, e.Name)
			}
			return len(names) < 4
		})
		f.equal(names, []string{"t", "awaited", "q"})
		f.send("t", about("x"))
		f.ok(group.Wait())

		time.Sleep(2 * idle.AutoDeleteOnIdle)
		f.failsWith(f.sender("q").SendMessage(f.ctx, about("too late"), nil), servicebus.CodeNotFound)
	})
}
