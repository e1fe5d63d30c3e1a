package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker/vhost"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
)

// The contenders.
const (
	relbus    = "relbus"
	processor = "processor"
	// unwaited is relbus with CompleteWithoutWaiting.
	unwaited = "unwaited"
	raw      = "raw"
	// unconfirmed is raw with confirms off: no rival, but a measure of what the broker can take at all.
	unconfirmed = "unconfirmed"
	watermill   = "watermill"
	gocloud     = "gocloud"
)

const (
	// queue is also the name of the fanout that leads to it. All contenders use this one.
	queue = "bench"
	// prefetch is the most that relbus takes by itself.
	prefetch    = 1000
	caseTimeout = 15 * time.Minute
)

// arena is one case: a virtual host with a queue that relbus has declared.
type arena struct {
	*config
	queueType string
	// url is for relbus, and plainURL for the others.
	url, plainURL string
	body          []byte
	client        *servicebus.Client
	// referee fills, counts and purges the queue, outside the timing.
	referee *amqp.Channel
	closers []func() error
}

func (c *config) measure(ctx context.Context, w work, queueType string, r *report) (err error) {
	ctx, cancel := context.WithTimeout(ctx, caseTimeout)
	defer cancel()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	a := &arena{config: c, queueType: queueType, url: "memory://" + rand.Text(), body: make([]byte, c.size)}
	_, _ = rand.Read(a.body) // It never fails.
	defer func() { err = errors.Join(err, a.closeFrom(0)) }()
	fmt.Fprintf(os.Stderr, "%s %s, %s\n", time.Now().Format(time.TimeOnly), w.name, queueType)
	if err := a.open(ctx); err != nil {
		return err
	}
	return w.measure(ctx, a, r)
}

// open moves the arena to a new virtual host.
func (a *arena) open(ctx context.Context) error {
	if a.queueType != inMemory {
		url, remove, err := vhost.Create(testbroker.URL(), "relbus benchmark")
		if err != nil {
			return err
		}
		a.later(remove)
		a.url, a.plainURL = url+"&queue_type="+a.queueType, url
		if strings.HasPrefix(url, "amqp://") {
			a.plainURL, _, _ = strings.Cut(url, "?")
		}
		if a.referee, err = a.channel(); err != nil {
			return err
		}
	}
	client, err := servicebus.NewClientFromConnectionString(a.url, nil)
	if err != nil {
		return err
	}
	a.client = client
	a.later(func() error { return client.Close(context.Background()) })
	return a.client.Ensure(ctx, servicebus.Topology{servicebus.Queue{Name: queue}}, nil)
}

// later closes something outside the timing: after its round of receiving, or else its case.
func (a *arena) later(closer func() error) { a.closers = append(a.closers, closer) }

func (a *arena) closeFrom(first int) (err error) {
	for _, closer := range slices.Backward(a.closers[first:]) {
		err = errors.Join(err, closer())
	}
	a.closers = a.closers[:first]
	return err
}

func (a *arena) dial() (*amqp.Connection, error) {
	conn, err := amqp.Dial(a.plainURL)
	if err == nil {
		a.later(conn.Close)
	}
	return conn, err
}

// channel opens a channel with confirms, on a connection of its own.
func (a *arena) channel() (*amqp.Channel, error) {
	conn, err := a.dial()
	if err != nil {
		return nil, err
	}
	return confirming(conn)
}

func confirming(conn *amqp.Connection) (*amqp.Channel, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	return ch, ch.Confirm(false)
}

// fill puts n messages in the queue. Every receiver gets the ones that relbus sends.
func (a *arena) fill(ctx context.Context, n int) error {
	send, err := relbusBatches(a, a.batch)
	if err != nil {
		return err
	}
	return send(ctx, n)
}

// check fails unless the queue has n messages, so that no figure stands for work not done. It leaves none.
func (a *arena) check(n int) error {
	got, err := a.referee.QueuePurge(queue, false)
	if err == nil && got != n {
		err = fmt.Errorf("the queue has %d messages, want %d", got, n)
	}
	return err
}
