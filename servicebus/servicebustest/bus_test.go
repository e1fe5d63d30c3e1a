package servicebustest_test

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/servicebustest"
)

var shop = servicebus.Topology{
	servicebus.Subscription{Topic: "orders", Name: "audit"},
	servicebus.FilteredSubscription{Topic: "orders", Name: "urgent", Value: "high"},
	servicebus.FilteredSubscription{Topic: "orders", Name: "large", Rules: []filter.Rule{{Filter: filter.SQL{Expression: "total > 100"}}}},
	servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{LockDuration: 5 * time.Minute}},
}

var (
	offline = &servicebustest.Options{Broker: servicebustest.Offline}
	text    = servicebustest.Text
)

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func process(t testing.TB, bus *servicebustest.Bus, handler servicebus.Handler) {
	t.Helper()
	processor, err := bus.Client.NewProcessorForQueue("jobs", handler, nil)
	ok(t, err)
	bus.Go(processor.Run)
}

func TestParallelBusesAreIsolated(t *testing.T) {
	for i := range 20 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			bus := servicebustest.New(t, shop, offline)
			bus.Send("orders", text(t.Name()))
			bus.Expect("orders/audit", t.Name())
			bus.Expect("orders/urgent")
			bus.Expect("orders/large")
		})
	}
}

func TestBusIsGoneAfterTheTest(t *testing.T) {
	var url string
	t.Run("owner", func(t *testing.T) { url = servicebustest.New(t, shop, offline).URL })
	client, err := servicebus.NewClientFromConnectionString(url, nil)
	ok(t, err)
	defer client.Close(t.Context())
	err = client.Delete(t.Context(), servicebus.Queue{Name: "jobs"})
	if coded, isCoded := errors.AsType[*servicebus.Error](err); !isCoded || coded.Code != servicebus.CodeNotFound {
		t.Fatalf("got %v, want the queue to be gone", err)
	}
}

func TestLoadAndEntitiesMadeLater(t *testing.T) {
	bus := servicebustest.Load(t, "testdata/shop.yaml", offline)
	ok(t, bus.Client.Ensure(t.Context(), servicebus.Topology{servicebus.Queue{Name: "eu/late"}}, nil))
	ok(t, bus.Client.Close(t.Context()))
	bus.Send("orders", text("a"))
	bus.Send("eu/late", text("b"))
	bus.Expect("orders/audit", "a")
	bus.Expect("eu/late", "b")
}

func TestFiveMinuteLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := servicebustest.New(t, shop, &servicebustest.Options{Timeout: time.Hour})
		bus.Send("jobs", text("slow"))
		receiver, err := bus.Client.NewReceiverForQueue("jobs", nil)
		ok(t, err)
		_, err = receiver.ReceiveMessages(t.Context(), 1, nil)
		ok(t, err)

		began := time.Now()
		again := bus.Expect("jobs", "slow")[0]
		if waited := time.Since(began).Truncate(time.Second); waited != 5*time.Minute || again.DeliveryCount != 2 {
			t.Errorf("delivery %d came after %v, want the second after 5m", again.DeliveryCount, waited)
		}
	})
}

func TestOneDayScheduleStaysOfflineInABubble(t *testing.T) {
	t.Setenv("SERVICEBUSTEST_BROKER", servicebustest.Container)
	synctest.Test(t, func(t *testing.T) {
		bus := servicebustest.New(t, shop, nil)
		bus.Send("jobs", &servicebus.Message{Body: []byte("tomorrow"), ScheduledEnqueueTime: new(time.Now().Add(24 * time.Hour))})
		time.Sleep(24*time.Hour - time.Second)
		bus.Expect("jobs")
		bus.Expect("jobs", "tomorrow")
	})
}

func TestWholeRetrySchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := servicebustest.New(t, shop, &servicebustest.Options{Timeout: time.Hour})
		began := time.Now()
		var seconds []int
		process(t, bus, func(context.Context, *servicebus.ReceivedMessage) error {
			seconds = append(seconds, int(time.Since(began).Seconds()))
			return errors.New("no luck")
		})
		bus.Send("jobs", text("doomed"))
		bus.WaitDrained("jobs")
		if want := []int{0, 1, 3, 7, 15, 31, 63, 123, 183, 243}; !slices.Equal(seconds, want) {
			t.Errorf("handled at %v s, want %v", seconds, want)
		}
		if reason := *bus.ExpectDead("jobs", "doomed")[0].DeadLetterReason; reason != "MaxDeliveryCountExceeded" {
			t.Errorf("died of %s", reason)
		}
	})
}

func TestContainerCodeIsNotLinkedIn(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	ok(t, err)
	if !strings.Contains(string(deps), "relbus/internal/core") || strings.Contains(string(deps), "testcontainers") {
		t.Errorf("want core and no testcontainers among:\n%s", deps)
	}
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		if t := record(b, func(t testing.TB) { servicebustest.New(t, shop, offline) }); t.failed {
			b.Fatal(t.output.String())
		}
	}
}
