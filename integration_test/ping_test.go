package integration_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func TestPingChecksEntitiesAndChangesNothing(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ok(f.Ping(f.ctx))
		f.equal(f.objects(), []string{})
		r := f.queue(servicebus.Settings{}, "a")
		subscription := servicebus.Subscription{Topic: "t", Name: "s"}
		f.ensure(subscription)
		before := f.objects()
		f.ok(f.Ping(f.ctx, servicebus.Queue{Name: "q"}, servicebus.Topic{Name: "t"}, subscription))
		for _, missing := range []servicebus.Entity{
			servicebus.Queue{Name: "x"}, servicebus.Topic{Name: "x"}, servicebus.Subscription{Topic: "t", Name: "x"}, servicebus.Queue{Name: "t"},
		} {
			f.failsWith(f.Ping(f.ctx, subscription, missing), servicebus.CodeNotFound, missing.Definition().String())
		}
		f.fails(f.Ping(f.ctx, nil), "is nil")
		f.fails(f.Ping(f.ctx, servicebus.Queue{}), "name")
		f.equal(f.objects(), before)
		f.equal(f.receiveOne(r).DeliveryCount, uint32(1))

		off := servicebus.Queue{Name: "q", Settings: servicebus.Settings{Status: mapping.Disabled}}
		f.ensure(off)
		f.fails(f.Ping(f.ctx, off), `queue "q"`, "set it to Active")
		f.ok(f.Close(f.ctx))
		f.failsWith(f.Ping(f.ctx), servicebus.CodeClosed)
	})
}

func TestPingIsNoUseOfAnIdleEntity(t *testing.T) {
	procOffline(t, func(_ *testing.T, f *fixture) {
		idle := servicebus.Queue{Name: "q", Settings: servicebus.Settings{AutoDeleteOnIdle: time.Minute}}
		f.ensure(idle)
		for range 10 {
			f.ok(f.Ping(f.ctx, idle))
			time.Sleep(10 * time.Second)
		}
		f.failsWith(f.sender("q").SendMessage(f.ctx, texts("a")[0], nil), servicebus.CodeNotFound)
	})
}

func TestPingNeedsOnlyASubscribersRights(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		subscription := servicebus.Subscription{Topic: "t", Name: "s"}
		f.ensure(subscription)
		f.ok(f.restricted("^$", "^$", `^t_s$|^relbus\.settings$`).Ping(f.ctx, subscription))
	})
}

func TestPingFollowsTheBroker(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		client, proxy := f.proxied()
		isWell := func() bool { return client.Ping(f.ctx) == nil }
		f.ok(client.Ping(f.ctx))

		proxy.Freeze()
		f.failsWith(client.Ping(f.within(silence)), servicebus.CodeConnectionLost, "not answered")
		proxy.Thaw()
		f.until("the broker answers again", isWell)

		proxy.Refuse()
		proxy.Cut()
		err := client.Ping(f.ctx)
		f.failsWith(err, servicebus.CodeConnectionLost)
		f.equal(errors.Is(err, context.DeadlineExceeded), false)
		proxy.Accept()
		f.until("the broker is back", isWell)
	})
}
