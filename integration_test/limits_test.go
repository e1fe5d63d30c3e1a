package integration_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/broker/rabbit"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// operator changes a broker through the management API, as an administrator.
type operator struct {
	*fixture
	api   *management.Client
	vhost string
}

func operatorOf(f *fixture) operator {
	e := testbroker.Endpoint(f.t, f.url)
	return operator{f, management.New(e), e.VHost}
}

func (o operator) put(body any, path ...string) {
	o.t.Helper()
	o.ok(o.api.Do(o.ctx, http.MethodPut, body, nil, path...))
}

func (o operator) limit(value int, path ...string) {
	o.t.Helper()
	o.put(map[string]int{"value": value}, path...)
}

// newUser makes a user who may read and write everything, and returns the name and a connection string.
func (o operator) newUser(tags, configure string) (name, connectionString string) {
	o.t.Helper()
	name = "relbus-test-" + strings.ToLower(rand.Text()[:12])
	o.put(map[string]string{"password": "secret", "tags": tags}, "users", name)
	o.t.Cleanup(func() { o.ok(o.api.Do(context.WithoutCancel(o.ctx), http.MethodDelete, nil, nil, "users", name)) })
	o.put(map[string]string{"configure": configure, "write": ".*", "read": ".*"}, "permissions", o.vhost, name)
	u, err := url.Parse(o.url)
	o.ok(err)
	u.User = url.UserPassword(name, "secret")
	return name, u.String()
}

// limitedClient returns a client whose user has a limit. Its short heartbeat
// shortens the time for which relbus takes a limit for a passing fault.
func (o operator) limitedClient(limit string, value, heartbeat int) (client *fixture, user string) {
	o.t.Helper()
	user, connectionString := o.newUser("", ".*")
	o.limit(value, "user-limits", user, limit)
	return newFixture(o.t, fmt.Sprint(connectionString, "&heartbeat=", heartbeat)), user
}

func newOperator(t *testing.T) operator {
	t.Helper()
	t.Parallel()
	return operatorOf(newFixture(t, testbroker.VHost(t)+"&queue_type=classic"))
}

func (o operator) queues(n int) (names []string) {
	o.t.Helper()
	for i := range n {
		names = append(names, fmt.Sprint("q", i))
		o.ensure(servicebus.Queue{Name: names[i]})
	}
	return names
}

// queuesWithAMessage makes n queues, each with one message that holds the queue's name.
func (o operator) queuesWithAMessage(n int) []string {
	o.t.Helper()
	queues := o.queues(n)
	for _, queue := range queues {
		o.send(queue, about(queue))
	}
	return queues
}

func streamNamed(name string) routing.Queue {
	return routing.Queue{Name: name, Arguments: routing.Table{"x-queue-type": "stream"}}
}

func TestStreamsTurnedOffInTheConnectionString(t *testing.T) {
	o := newOperator(t)
	s := newBrokerConn(t, o.url+"&streams=off")
	_, err := s.DeclareQueue(o.ctx, streamNamed("s"))
	wantError(t, "declaring a stream", err, broker.ErrNoStreams)
	o.fails(err, "streams=off")
	_, err = s.StatQueue(o.ctx, "s")
	o.equal(broker.Is(err, broker.CodeNotFound), true)
}

func TestQueueLimitIsNamed(t *testing.T) {
	o := newOperator(t)
	s := newBrokerConn(t, o.url)
	o.limit(1, "vhost-limits", o.vhost, "max-queues")
	for _, name := range []string{"another", strings.Repeat("long", 62)} {
		_, durable := s.DeclareQueue(o.ctx, routing.Queue{Name: name})
		_, stream := s.DeclareQueue(o.ctx, streamNamed(name))
		for _, err := range []error{durable, stream, s.DeclareExclusive(o.ctx, name)} {
			wantError(t, "one queue too many", err, broker.ErrQueueLimit)
			o.fails(err, "cannot declare queue '"+name[:7], "max-queues with rabbitmqctl set_vhost_limits")
			o.equal(broker.Is(err, broker.CodePrecondition), false)
		}
	}
	_, err := s.DeclareQueue(o.ctx, routing.Queue{Name: "q"})
	o.ok(err)
}

func TestSendingFitsIntoAChannelLimit(t *testing.T) {
	o := newOperator(t)
	queues := o.queues(24)
	limited, _ := o.limitedClient("max-channels", 10, 10)
	errs := make([]error, len(queues))
	var sending sync.WaitGroup
	for i, queue := range queues {
		sender := limited.sender(queue)
		sending.Go(func() { errs[i] = sender.SendMessage(o.ctx, about(queue), nil) })
	}
	sending.Wait()
	o.ok(errors.Join(errs...))
	for _, queue := range queues {
		receiver := limited.receiver(queue)
		o.equal(limited.take(receiver, 1), []string{queue})
		o.ok(receiver.Close(o.ctx))
	}
}

func TestReceiversPastAChannelLimit(t *testing.T) {
	o := newOperator(t)
	queues := o.queuesWithAMessage(12)
	limited, _ := o.limitedClient("max-channels", 8, 2)
	// Each receiver waits for more after its one message, and so keeps its channel.
	ctx, stop := context.WithCancel(o.ctx)
	defer stop()
	errs := make(chan error, len(queues))
	for _, queue := range queues {
		receiver := limited.receiver(queue)
		go func() {
			var err error
			for err == nil {
				_, err = receiver.ReceiveMessages(ctx, 1, nil)
			}
			errs <- err
		}()
	}
	err := <-errs
	o.fails(err, "maximum allowed user limit", "max-channels with rabbitmqctl set_user_limits")
	o.equal(errors.Is(err, broker.ErrClosed), false)
	stop()
	for range len(queues) - 1 {
		o.fails(<-errs)
	}
	o.ok(limited.Close(o.ctx))
	for _, queue := range queues {
		o.equal(o.take(o.receiver(queue), 1), []string{queue})
	}
}

func TestProcessorsGoOnOnceAChannelLimitIsRaised(t *testing.T) {
	o := newOperator(t)
	queues := o.queuesWithAMessage(12)
	limited, user := o.limitedClient("max-channels", 8, 2)
	ctx, stop := context.WithCancel(o.ctx)
	var (
		running sync.WaitGroup
		handled sync.Map
		told    atomic.Bool
	)
	defer running.Wait()
	defer stop()
	options := &servicebus.ProcessorOptions{OnError: func(_ *servicebus.ReceivedMessage, err error) {
		if strings.Contains(err.Error(), "max-channels") {
			told.Store(true)
		}
	}}
	for _, queue := range queues {
		p, err := limited.NewProcessorForQueue(queue, func(_ context.Context, m *servicebus.ReceivedMessage) error {
			handled.Store(string(m.Body), true)
			return nil
		}, options)
		o.ok(err)
		running.Go(func() {
			if err := p.Run(ctx); err != nil && ctx.Err() == nil {
				t.Errorf("the processor of %s stopped: %v", queue, err)
			}
		})
		time.Sleep(silence) // The broker counts a user's channels with a lag, so a burst of them can pass the limit.
	}
	o.until("the limit is reported", told.Load)
	o.limit(100, "user-limits", user, "max-channels")
	for _, queue := range queues {
		o.until(queue+" is handled", func() bool { _, ok := handled.Load(queue); return ok })
	}
}

func TestConnectionLimitIsNamedAndCanBeRaised(t *testing.T) {
	o := newOperator(t)
	o.queues(1)
	limited, user := o.limitedClient("max-connections", 2, 2)
	o.send("q0", about("first"))
	o.equal(limited.take(limited.receiver("q0"), 1), []string{"first"})
	// The broker counts a connection a moment after it has opened, so a lower limit is the sure way to be at one.
	o.limit(0, "user-limits", user, "max-connections")
	dialer := rabbit.NewDialer(testbroker.Endpoint(t, limited.url))
	_, err := dialer.Dial(o.ctx, "one too many")
	wantError(t, "the first refusal", err, broker.ErrClosed)
	o.until("the refusal is final", func() bool {
		time.Sleep(silence)
		_, err = dialer.Dial(o.ctx, "one too many")
		return !errors.Is(err, broker.ErrClosed)
	})
	o.fails(err, "user connection limit (0) is reached", "max-connections with rabbitmqctl set_user_limits")

	late := newFixture(t, limited.url)
	sender := late.sender("q0")
	o.fails(sender.SendMessage(o.ctx, about("refused"), nil), "user connection limit (0) is reached", "set_user_limits")
	o.limit(4, "user-limits", user, "max-connections")
	o.ok(sender.SendMessage(o.ctx, about("second"), nil))
	o.holds(o.receiver("q0"), "second")
}

func TestANodeWithoutStreamsOrRoom(t *testing.T) {
	t.Parallel()
	node := testbroker.StartNode(t, testbroker.Options{Config: "cluster_queue_limit = 3\nchannel_max_per_node = 6"})
	o := operatorOf(newFixture(t, node.URL()))
	dialer := rabbit.NewDialer(testbroker.Endpoint(t, o.url))
	dial := func() broker.Conn {
		conn, err := dialer.Dial(o.ctx, t.Name())
		o.ok(err)
		t.Cleanup(conn.Close)
		return conn
	}
	conn := dial()
	_, err := conn.DeclareQueue(o.ctx, streamNamed("old"))
	o.ok(err)

	if conn.Version().AtLeast(broker.Version{4, 2}) { // RabbitMQ 3.13 cannot turn streams off.
		node.Ctl("eval", "application:set_env(rabbit, stream_queues_enabled, false).")
		_, err = conn.DeclareQueue(o.ctx, streamNamed(strings.Repeat("long", 62)))
		wantError(t, "a new stream", err, broker.ErrNoStreams)
		<-conn.Done()
		conn = dial()
		_, err = conn.DeclareQueue(o.ctx, streamNamed("new"))
		wantError(t, "a new stream on the next connection", err, broker.ErrNoStreams)
		_, err = conn.DeclareQueue(o.ctx, streamNamed("old"))
		o.ok(err) // So this refusal did not cost the connection.
	}

	o.ok(errors.Join(conn.DeclareExclusive(o.ctx, "second"), conn.DeclareExclusive(o.ctx, "third")))
	err = conn.DeclareExclusive(o.ctx, "fourth")
	wantError(t, "one queue too many", err, broker.ErrQueueLimit)
	o.fails(err, "queue limit in cluster (3)", "raise cluster_queue_limit")

	o.until("a channel is refused", func() bool {
		_, err = conn.OpenReader(o.ctx, "second", make(chan struct{}, 1))
		return err != nil
	})
	o.fails(err, "maximum allowed limit", "channel_max_per_node")
}
