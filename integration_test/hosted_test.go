package integration_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/memory"
	"github.com/relbus/relbus/servicebus"
)

// Newer and hosted brokers refuse what older ones allow.

// restricted returns a client whose user has only these rights, and no management API.
// Offline they hold for every connection that is made afterwards, so f must have made its own.
func (f *fixture) restricted(configure, write, read string) *fixture {
	f.t.Helper()
	if f.offline {
		f.offlineBroker().SetPermissions(&memory.Permissions{
			Configure: regexp.MustCompile(configure), Write: regexp.MustCompile(write), Read: regexp.MustCompile(read),
		})
		return f.elsewhere()
	}
	o, name := operatorOf(f), "relbus-test-"+strings.ToLower(rand.Text()[:12])
	o.put(map[string]string{"password": "secret", "tags": ""}, "users", name)
	f.t.Cleanup(func() { f.ok(o.api.Do(context.WithoutCancel(f.ctx), http.MethodDelete, nil, nil, "users", name)) })
	o.put(map[string]string{"configure": configure, "write": write, "read": read}, "permissions", o.vhost, name)
	return newFixture(f.t, faultURL(f.t, f.elsewhere().url, func(u *url.URL) { u.User = url.UserPassword(name, "secret") }))
}

func TestAReceiverThatMayNotReadTheSettingsSaysSo(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(filtered("big", filter.SQL{Expression: "n > 5"}))
		f.send("t", withN(1))
		for _, write := range []string{"^$", `^amq\.default$`} {
			_, err := f.restricted("^$", write, "^t_big$").receiver("t/big").ReceiveMessages(f.within(receiveDeadline), 1, nil)
			f.failsWith(err, servicebus.CodeUnauthorizedAccess, `read permission on "relbus.settings"`)
		}
	})
}

func TestAReceiverNeedsNoRightToSettingsThatItCanSeeAreAbsent(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, "a")
		user := f.restricted("^$", `^amq\.default$`, "^q$")
		r := user.receiver("q")
		f.equal(user.take(r, 1), []string{"a"})

		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{MaxDeliveryCount: 3}})
		time.Sleep(time.Second)
		_, err := r.ReceiveMessages(f.within(receiveDeadline), 1, nil)
		f.failsWith(err, servicebus.CodeUnauthorizedAccess, "relbus.settings")
	})
}

func TestAReceiverThatMayNotReadTheCancellationsSaysSo(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		sender := f.sender("q")
		f.ok(sender.CancelScheduledMessages(f.ctx, f.schedule("q", time.Now().Add(time.Second), about("cancelled")), nil))
		_, err := f.restricted("^$", "^$", `^(q|relbus\.settings)$`).receiver("q").ReceiveMessages(f.within(receiveDeadline), 1, nil)
		f.failsWith(err, servicebus.CodeUnauthorizedAccess, `read permission on "relbus.cancelled"`)
	})
}

func TestASenderWithFewRightsLosesNothingInSilence(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		capturing := servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}}
		f.ensure(servicebus.Queue{Name: "q"}, capturing)
		f.ok(f.rawConn().DeleteQueue(f.ctx, "q"))
		f.listed(capturing)
		user := f.restricted("^$", `^(q|t|amq\.default)$`, "^$")
		f.fails(user.sender("q").SendMessage(f.ctx, about("x"), nil))
		if err := user.sender("t").SendMessage(f.ctx, about("unwanted"), nil); err != nil {
			f.failsWith(err, servicebus.CodeUnauthorizedAccess, "reached no queue") // The broker will not even say what exists.
		} else {
			f.equal(f.listed(capturing), []string{"unwanted"})
		}
	})
}

func TestWithoutStreamsTheFeaturesThatNeedThemSaySo(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		if f.offline { // Here the broker refuses, and on RabbitMQ the connection string.
			mode := f.offlineBroker().Mode()
			mode.NoStreams = true
			f.offlineBroker().SetMode(mode)
		} else {
			f = newFixture(f.t, f.url+"&streams=off")
		}
		stored := servicebus.Queue{Name: "q", Settings: servicebus.Settings{MaxDeliveryCount: 3}}
		f.fails(f.Ensure(f.ctx, servicebus.Topology{stored}, nil), "stored settings", "no streams")
		f.equal(f.objects(), []string{})

		for name, work := range policyWorks {
			if name != "session" && name != "state" {
				f.ok(work(f))
				f.ok(f.Delete(f.ctx, servicebus.Queue{Name: "q"}))
				f.ok(f.Close(f.ctx))
				f = newFixture(f.t, f.url)
			}
		}
		f.ensure(servicebus.Queue{Name: "q"})
		f.fails(f.sender("q").CancelScheduledMessages(f.ctx, []int64{1}, nil), "cancelled schedules", "no streams")
	})
}

func TestAPatternThatTheBrokerWouldRefuseChangesNothing(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		err := f.Ensure(f.ctx, servicebus.Topology{filtered("s", filter.Pattern("#.a.#.b.#"))}, nil)
		if f.rawConn().Version().AtLeast(broker.Version{4, 3, 5}) {
			f.fails(err, "at most 2 #", "#.a.#.b.#")
			f.equal(f.objects(), []string{})
			return
		}
		f.ok(err)
		f.send("t", about("x.a.y.b.z"), about("b.a"))
		f.holds(f.receiver("t/s"), "x.a.y.b.z")
	})
}

func TestAtTheQueueLimitEntitiesCanStillBeReadAndDeleted(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		queue := servicebus.Queue{Name: "q"}
		r := f.queue(servicebus.Settings{}, "dead", "retried")
		limit := func(n int) {
			if f.offline {
				mode := f.offlineBroker().Mode()
				mode.MaxQueues = n
				f.offlineBroker().SetMode(mode)
			} else {
				o := operatorOf(f)
				o.limit(n, "vhost-limits", o.vhost, "max-queues")
			}
		}
		limit(2)
		m := f.receiveOne(r)
		f.fails(r.DeferMessage(f.ctx, m, nil), "limit on the number of queues")
		f.ok(r.DeadLetterMessage(f.ctx, m, nil))
		f.equal(f.listed(queue), []string{"dead"})
		f.retry(f.coreReceiver(), silence)
		f.holds(r, "retried")

		f.ok(f.Delete(f.ctx, queue))
		f.equal(f.objects(), []string{})
		limit(3) // That leaves room for the lock, but not for the queue that makes the new ones safe at once.
		f.ensure(queue)
	})
}
