package gosdk_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/bus"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// childVariable makes the test binary a gateway. It has the operator's secret and the broker's URL.
const childVariable = "RELBUS_TEST_GATEWAY"

// runChildGateway serves the listener that it has inherited, until it is killed or its parent is gone.
func runChildGateway(job string) {
	var url string
	key := operator
	key.Primary, url, _ = strings.Cut(job, " ")
	served := core.BusOf(must(servicebus.NewClientFromConnectionString(url, nil)))
	transport.Intercept(served.Transport.Endpoint, func(conn broker.Conn) broker.Conn { return announcingConn{conn} })
	gateway := bus.New(bus.Config{Bus: served, Keys: must(auth.NewKeyring(key))})
	go func() { log.Fatal(io.Copy(io.Discard, os.Stdin)) }()
	for listener := must(net.FileListener(os.NewFile(3, "listener"))); ; {
		go gateway.Serve(context.Background(), must(listener.Accept()))
	}
}

// startChildGateway returns the function that kills it, and then tells the census what it has published.
func (f *fixture) startChildGateway(listener *os.File, counts *census) (kill func()) {
	var announced strings.Builder
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr, cmd.ExtraFiles = append(os.Environ(), childVariable+"="+operator.Primary+" "+f.url), os.Stderr, []*os.File{listener}
	cmd.Stdout = &announced
	must(cmd.StdinPipe())
	f.ok(cmd.Start())
	kill = sync.OnceFunc(func() {
		f.ok(cmd.Process.Kill())
		_ = cmd.Wait() // It says that the process was killed.
		counts.countCopies(announced.String())
	})
	f.t.Cleanup(kill)
	return kill
}

// A message's body is its route and a number. Each route has one last stop, where the message counts as done.
var routes = []string{"plain", "batched", "scheduled", "abandoned", "dead-lettered", "deferred", "session"}

// ledger is what the clients of a chaos run have been told.
type ledger struct {
	mu sync.Mutex
	// owed has the confirmed messages that are not done yet.
	owed, done map[string]bool
	// doneBy counts by route, since the last kill.
	doneBy map[string]int
	// deferred has the bodies to fetch, by sequence number.
	deferred           map[int64]string
	confirmed, repeats int
}

func (l *ledger) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *ledger) holds(test func() bool) (holds bool) {
	l.update(func() { holds = test() })
	return holds
}

func routeOf(body string) string { return strings.Fields(body)[0] }

// chaos is the SDK's clients at work. They take every error as a cause to go on.
type chaos struct {
	ledger
	census census
	client *azservicebus.Client
}

// briefly bounds a call, since the SDK waits for many seconds between its tries to settle.
func briefly(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return call(ctx)
}

func (c *chaos) send(ctx context.Context, route string) {
	sender := must(c.client.NewSender(map[bool]string{false: "q", true: "sessions"}[route == "session"], nil))
	for n := 0; ctx.Err() == nil; n += 10 {
		bodies := []string{fmt.Sprint(route, " ", n)}
		for i := 1; i < 10 && route == "batched"; i++ {
			bodies = append(bodies, fmt.Sprint(route, " ", n+i))
		}
		if sendBy(ctx, sender, route, texts(bodies...)) == nil {
			c.update(func() {
				for _, body := range bodies {
					if c.confirmed++; !c.done[body] {
						c.owed[body] = true
					}
				}
			})
		}
		// A deferred message is searched for, which is slow, and so is whatever is sent on a busy machine.
		time.Sleep(map[bool]time.Duration{false: 20 * time.Millisecond, true: 100 * time.Millisecond}[route == "deferred"])
		for ctx.Err() == nil && c.holds(func() bool { return len(c.owed) > 1000 }) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func sendBy(ctx context.Context, sender *azservicebus.Sender, route string, messages []*azservicebus.Message) error {
	switch route {
	case "scheduled":
		return errorOf(sender.ScheduleMessages(ctx, messages, time.Now().Add(time.Second), nil))
	case "batched":
		batch, err := sender.NewMessageBatch(ctx, nil)
		for i := 0; i < len(messages) && err == nil; i++ {
			err = batch.AddMessage(messages[i], nil)
		}
		if err != nil {
			return err
		}
		return sender.SendMessageBatch(ctx, batch, nil)
	case "session":
		messages[0].SessionID = new("s")
	}
	return sender.SendMessage(ctx, messages[0], nil)
}

// consume handles what a receiver gets, until that fails.
func consume(ctx context.Context, r anyReceiver, handle func(context.Context, *azservicebus.ReceivedMessage) error) {
	for failed := false; !failed; {
		messages, err := r.ReceiveMessages(ctx, 50, nil)
		var handling errgroup.Group
		for _, m := range messages {
			handling.Go(func() error { return briefly(ctx, func(ctx context.Context) error { return handle(ctx, m) }) })
		}
		failed = cmp.Or(handling.Wait(), err) != nil
	}
}

func (c *chaos) finish(ctx context.Context, r anyReceiver, m *azservicebus.ReceivedMessage) error {
	body := string(m.Body)
	c.update(func() {
		if c.done[body] {
			c.repeats++
		}
		c.done[body] = true
		c.doneBy[routeOf(body)]++
		delete(c.owed, body)
	})
	err := r.CompleteMessage(ctx, m, nil)
	if routeOf(body) != "scheduled" { // The broker moves those, at least once, and so makes copies that no gateway announces.
		c.census.countDelivery(*m.SequenceNumber, body, *m.LockedUntil, err == nil)
	}
	return err
}

func (c *chaos) receive(ctx context.Context) {
	for r := must(c.client.NewReceiverForQueue("q", nil)); ctx.Err() == nil; {
		consume(ctx, r, func(ctx context.Context, m *azservicebus.ReceivedMessage) error {
			switch route := routeOf(string(m.Body)); {
			case route == "abandoned" && m.ApplicationProperties["tried"] == nil:
				return r.AbandonMessage(ctx, m, &azservicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"tried": true}})
			case route == "dead-lettered":
				return r.DeadLetterMessage(ctx, m, nil)
			case route == "deferred":
				defer c.update(func() { c.deferred[*m.SequenceNumber] = string(m.Body) }) // It may be deferred although the call fails.
				return r.DeferMessage(ctx, m, nil)
			default:
				return c.finish(ctx, r, m)
			}
		})
	}
}

func (c *chaos) receiveDead(ctx context.Context) {
	for r := must(c.client.NewReceiverForQueue("q", &azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})); ctx.Err() == nil; {
		consume(ctx, r, func(ctx context.Context, m *azservicebus.ReceivedMessage) error { return c.finish(ctx, r, m) })
	}
}

func (c *chaos) receiveSession(ctx context.Context) {
	for ctx.Err() == nil {
		if r, err := c.client.AcceptSessionForQueue(ctx, "sessions", "s", nil); err == nil {
			consume(ctx, r, func(ctx context.Context, m *azservicebus.ReceivedMessage) error { return c.finish(ctx, r, m) })
			_ = briefly(ctx, r.Close)
		}
	}
}

func (c *chaos) fetchDeferred(ctx context.Context) {
	for r := must(c.client.NewReceiverForQueue("q", nil)); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		var numbers []int64
		c.update(func() {
			maps.DeleteFunc(c.deferred, func(_ int64, body string) bool { return c.done[body] })
			numbers = slices.Sorted(maps.Keys(c.deferred))
		})
		for _, number := range numbers {
			messages, _ := r.ReceiveDeferredMessages(ctx, []int64{number}, nil)
			for _, m := range messages {
				_ = briefly(ctx, func(ctx context.Context) error { return c.finish(ctx, r, m) })
			}
		}
	}
}

// TestChaosKillsTheGateway has the method in docs/faults.md. RELBUS_CHAOS makes it longer, and is its seed.
func TestChaosKillsTheGateway(t *testing.T) {
	t.Parallel()
	kills, seed := 3, uint64(1)
	if text := os.Getenv("RELBUS_CHAOS"); text != "" {
		kills, seed = 30, must(strconv.ParseUint(text, 10, 64))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(kills+3)*time.Minute)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, url: testbroker.VHost(t)}
	f.library = f.newLibraryClient()
	settings := mapping.Settings{MaxDeliveryCount: 1000, LockDuration: 10 * time.Second}
	f.queue(settings)
	settings.RequiresSession = true
	f.ensure(servicebus.Queue{Name: "sessions", Settings: settings})

	// What a killed process has written still arrives. With latency and a cut, some does not, as when its machine dies.
	proxy := testbroker.NewProxy(t, f.url)
	proxy.Delay(5 * time.Millisecond)
	f.url = proxy.URL()

	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	socket := must(listener.File())
	defer socket.Close()
	f.address = listener.Addr().String()

	c := &chaos{client: f.patient(), ledger: ledger{
		owed: map[string]bool{}, done: map[string]bool{}, doneBy: map[string]int{}, deferred: map[int64]string{},
	}}
	kill := f.startChildGateway(socket, &c.census)
	var senders, receivers sync.WaitGroup
	receiving, stopReceiving := context.WithCancel(ctx)
	sending, stopSending := context.WithCancel(receiving)
	defer func() {
		stopSending()
		stopReceiving()
		senders.Wait()
		receivers.Wait()
		kill()
		t.Logf("%d kills: of %d confirmed messages, %d were lost, and there were %d repeats", kills, c.confirmed, len(c.owed), c.repeats)
		if revenants := c.census.revenants(); len(c.owed)+len(revenants) > 0 {
			t.Errorf("never done: %.20q; back after their completion: %q", slices.Sorted(maps.Keys(c.owed)), revenants)
		}
	}()
	for _, route := range routes {
		senders.Go(func() { c.send(sending, route) })
	}
	for _, work := range []func(context.Context){c.receive, c.receive, c.receiveDead, c.receiveSession, c.fetchDeferred} {
		receivers.Go(func() { work(receiving) })
	}

	random := rand.New(rand.NewPCG(seed, 0))
	for range kills {
		f.until("every route flows", func() bool { return c.holds(func() bool { return len(c.doneBy) == len(routes) }) })
		time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
		proxy.Freeze()
		time.Sleep(100 * time.Millisecond) // A gateway that answered ahead of the broker would do so now.
		kill()
		proxy.Cut()
		proxy.Thaw()
		c.update(func() { clear(c.doneBy) })
		kill = f.startChildGateway(socket, &c.census)
	}
	stopSending()
	senders.Wait()
	f.until("every confirmed message is done", func() bool { return c.holds(func() bool { return len(c.owed) == 0 }) })
}
