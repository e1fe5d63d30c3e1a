package rabbit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/relbus/relbus/internal/broker"
)

const (
	// deletionTime bounds the wait for a queue that cancelled its consumer to disappear.
	deletionTime = time.Second
	// overtakeTime bounds a delivery's wait for one that it has overtaken in this process.
	overtakeTime = time.Second
)

var errReaderClosed = fmt.Errorf("%w: the reader is closed", broker.ErrClosed)

type reader struct {
	conn  *conn
	queue string
	wake  chan<- struct{}
	// verdicts tells run that the ackTracker has some to send.
	verdicts chan struct{}
	// lingered does so for those that have waited a moment.
	lingered *time.Timer
	// ended is closed when the channel is.
	ended  chan struct{}
	parker *parker

	// turn is held for each round trip, since a channel has one at a time. It
	// guards the fields below it.
	turn     chan struct{}
	channel  *channel // set once, before OpenReader returns
	prefetch int      // the channel's, which a consumer takes as it starts
	consumer *consumer
	sources  int // consumers and gets so far
	frames   []settlement
	burst    burst
	// commitErr is the result of the last commit.
	commitErr error

	consuming atomic.Bool
	// commits counts those that have begun.
	commits atomic.Uint64

	mu    sync.Mutex
	inbox []broker.Delivery
	// inboxBytes is the size of the bodies in inbox, and bound its limit, or 0.
	inboxBytes, bound int
	acks              ackTracker
	parking           parking
	// inReturns says that a quorum queue had had the consumers' last delivery back before.
	inReturns bool
	err       error
}

type consumer struct {
	tag       string
	source    int
	prefetch  int
	first     uint64 // the tag of its first delivery; the reader's mu guards it
	cancelled atomic.Bool
	// drained is closed when all its deliveries are in the inbox.
	drained chan struct{}
}

func (c *conn) OpenReader(ctx context.Context, queue string, wake chan<- struct{}) (broker.Reader, error) {
	if err := checkQueueName(queue); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &reader{
		conn:     c,
		queue:    queue,
		wake:     wake,
		verdicts: make(chan struct{}, 1),
		lingered: time.NewTimer(math.MaxInt64),
		ended:    make(chan struct{}),
		turn:     make(chan struct{}, 1),
	}
	r.parker = newParker(r)
	r.turn <- struct{}{} // run gives it up once there is a channel.
	if !c.admit(r) {
		return nil, broker.ErrNoChannels
	}
	opened := make(chan error)
	if !c.spawn(func() { r.run(ctx, opened) }) {
		<-r.turn
		c.dismiss(r)
		return nil, broker.ErrClosed
	}
	select {
	case err := <-opened:
		if err != nil {
			return nil, c.translate(err)
		}
		return r, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *conn) admit(r *reader) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.readers) >= c.maxReaders {
		return false
	}
	c.readers[r] = struct{}{}
	return true
}

func (c *conn) dismiss(r *reader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.readers, r)
}

// run opens the channel and sends verdicts until it closes. ctx is OpenReader's.
func (r *reader) run(ctx context.Context, opened chan<- error) {
	defer close(r.ended)
	defer r.conn.dismiss(r)
	ch, err := r.conn.openChannel()
	if err == nil {
		err = ch.Tx()
	}
	r.channel = ch
	<-r.turn
	select {
	case opened <- err:
	case <-ctx.Done():
		if err == nil {
			_ = ch.Close() // Nobody is left to tell.
		}
		return
	}
	if err != nil {
		return
	}

	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	for {
		select {
		case <-r.verdicts:
		case <-r.lingered.C:
		case <-closes: // closedError reads the same reply.
			r.fail(r.closedError())
			return
		}
		r.turn <- struct{}{}
		r.sendVerdicts()
		<-r.turn
	}
}

// closedError waits for the channel to close and says why it did.
func (r *reader) closedError() error {
	reply := r.channel.cause()
	r.parker.probe.learnConsumerLimit(reply)
	if reply.Code == amqp.PreconditionFailed { // such as the broker's consumer timeout
		return fmt.Errorf("%w: %s", broker.ErrClosed, replyText(reply))
	}
	return r.conn.translate(reply)
}

// fail records the first cause of failure.
func (r *reader) fail(err error) {
	r.mu.Lock()
	first := r.err == nil
	if first {
		r.err, r.inbox = err, nil
	}
	r.mu.Unlock()
	if first && !errors.Is(err, errReaderClosed) {
		notify(r.wake)
	}
}

// failure returns the cause of failure, without waiting for run to notice it.
func (r *reader) failure() error {
	if r.channel.IsClosed() {
		r.fail(r.closedError())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// roundTrip runs f in its turn. If ctx ends meanwhile, f still runs to its end.
func (r *reader) roundTrip(ctx context.Context, f func() error) error {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	release := func() { <-r.turn }
	return blameName(r.queue, r.conn.await(ctx, func() error {
		defer release()
		if err := r.failure(); err != nil {
			return err
		}
		r.sendVerdicts()
		return f()
	}, release))
}

func (r *reader) Start(ctx context.Context, prefetch int) error {
	if prefetch < 1 || prefetch > math.MaxUint16 {
		return refusef(broker.CodePrecondition, "the prefetch is %d, and must be from 1 to %d", prefetch, math.MaxUint16)
	}
	return r.start(ctx, prefetch, nil)
}

func (r *reader) Seize(ctx context.Context) error {
	return r.start(ctx, math.MaxUint16, amqp.Table{"x-priority": int32(math.MaxInt16)})
}

func (r *reader) start(ctx context.Context, prefetch int, arguments amqp.Table) error {
	return r.roundTrip(ctx, func() error {
		if r.consumer != nil {
			return refusef(broker.CodePrecondition, "the reader already has a consumer")
		}
		r.parker.endStandby()
		if err := r.setPrefetch(prefetch); err != nil {
			return err
		}
		// A quorum queue would merge a consumer with an earlier one of the same tag.
		r.sources++
		c := &consumer{tag: fmt.Sprintf("relbus-%08d", r.sources), source: r.sources, prefetch: prefetch, drained: make(chan struct{})}
		deliveries, err := r.channel.Consume(r.queue, c.tag, false, false, false, false, arguments)
		if err != nil {
			return err
		}
		if !r.conn.spawn(func() { r.pump(c, deliveries) }) {
			return broker.ErrClosed
		}
		r.consumer = c
		r.consuming.Store(true)
		return nil
	})
}

// setPrefetch applies to the consumers that start later. The caller has the turn.
func (r *reader) setPrefetch(prefetch int) error {
	if prefetch == r.prefetch {
		return nil
	}
	r.prefetch = prefetch // If the call fails, the channel is closed.
	return r.channel.Qos(prefetch, 0, false)
}

func (r *reader) pump(c *consumer, deliveries <-chan amqp.Delivery) {
	for d := range deliveries {
		r.accept(&d, c)
	}
	close(c.drained)
	if !c.cancelled.Load() && !r.channel.IsClosed() {
		r.cancelledByBroker()
	}
}

func (r *reader) accept(d *amqp.Delivery, c *consumer) {
	delivery := decodeDelivery(d)
	r.mu.Lock()
	r.record(d.DeliveryTag, c.source)
	if c.first == 0 {
		c.first = d.DeliveryTag
	}
	if h := r.parking.holders[c.source]; h != nil {
		r.parking.delivered(h, time.Now())
	}
	r.inReturns = d.Redelivered && (d.Headers["x-delivery-count"] != nil || d.Headers["x-acquired-count"] != nil)
	if r.bound > 0 && r.inboxBytes >= r.bound && !r.inReturns {
		delivery.Message = nil
	}
	if r.err == nil {
		r.inbox, r.inboxBytes = append(r.inbox, delivery), r.inboxBytes+len(d.Body)
	}
	r.mu.Unlock()
	notify(r.wake)
}

// record enters a delivery in the ackTracker. The caller holds r.mu, which it may release meanwhile.
func (r *reader) record(tag uint64, source int) {
	// Each parked consumer has a pump of its own, so the delivery before this one may
	// still be on its way. The ackTracker would take it for dropped, and requeue it.
	for waited := time.Duration(0); tag > r.acks.last+1 && r.parking.countParked() > 0 && waited < overtakeTime; waited += time.Millisecond {
		r.mu.Unlock()
		r.pause(time.Millisecond)
		r.mu.Lock()
	}
	if tag > r.acks.last+1 { // Those in between are requeued.
		notify(r.verdicts)
	}
	r.acks.deliver(tag, source)
}

// cancelledByBroker fails the reader. The broker cancels a consumer when its
// queue is deleted, but also when the queue's node goes down, so it asks which.
func (r *reader) cancelledByBroker() {
	ctx, cancel := context.WithTimeout(context.Background(), deletionTime)
	defer cancel()
	// A quorum queue cancels its consumers a moment before it is gone.
	var err error
	for delay := time.Millisecond; err == nil; delay *= 2 {
		r.pause(delay)
		_, err = r.conn.StatQueue(ctx, r.queue)
	}
	if !broker.Is(err, broker.CodeNotFound) {
		err = fmt.Errorf("%w: the broker cancelled the consumer of queue %q", broker.ErrClosed, r.queue)
	}
	r.fail(err)

	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	_ = r.channel.Close() // The reader has its cause already.
}

func (r *reader) Cancel(ctx context.Context) error { return r.roundTrip(ctx, r.cancel) }

func (r *reader) Park(ctx context.Context) error {
	// Asking takes several round trips the first time, for which the consumer must still run.
	isFit := r.parker.isNeeded() && r.parker.probe.kind(ctx, true) == queueFit
	return r.roundTrip(ctx, func() error {
		if !isFit {
			return r.cancel()
		}
		if !r.parker.adoptIfFull() {
			if err := r.cancel(); err != nil {
				return err
			}
		}
		r.parker.beginStandby()
		return nil
	})
}

func (r *reader) cancel() error {
	defer r.Bound(0)
	r.parker.endStandby()
	c := r.consumer
	if c == nil {
		return nil
	}
	c.cancelled.Store(true)
	r.awaitDeliveries(c)
	if err := r.channel.Cancel(c.tag, false); err != nil {
		return err
	}
	<-c.drained
	r.consumer = nil
	r.burst = burst{} // A cancel goes through the queue's log, so all before it is in.
	r.consuming.Store(false)
	r.parker.watch(c, nil)
	return nil
}

// awaitDeliveries waits until none is on its way, where it matters. A quorum
// queue returns those that a cancel overtakes: behind any returned before, and on
// RabbitMQ 3 shuffled, if they are many. No verdict is sent meanwhile.
func (r *reader) awaitDeliveries(c *consumer) {
	start := time.Now()
	for held, lastNews := -1, start; time.Since(lastNews) < applyTime && !r.channel.IsClosed(); r.pause(time.Millisecond) {
		r.mu.Lock()
		now, inReturns := r.acks.heldBy(c.source), r.inReturns
		r.mu.Unlock()
		room := c.prefetch - now
		if room <= 0 || !inReturns && (!r.conn.isVersion3() || room <= maxRequeueRunOn3 || time.Since(start) > requeueTimeout) {
			return
		}
		if now != held {
			held, lastNews = now, time.Now()
		}
	}
}

func (r *reader) Bound(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bound = bytes
}

func (r *reader) Take(into []broker.Delivery) ([]broker.Delivery, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	into = append(into, r.inbox...)
	clear(r.inbox)
	r.inbox, r.inboxBytes = r.inbox[:0], 0
	return into, r.err
}

// Get leaves a delivery that comes after ctx has ended for Take.
func (r *reader) Get(ctx context.Context) (broker.Delivery, bool, error) {
	got := make(chan broker.Delivery, 1)
	left := false // guarded by r.mu
	err := r.roundTrip(ctx, func() error {
		if r.consumer != nil {
			return refusef(broker.CodePrecondition, "the reader has a consumer")
		}
		d, ok, err := r.channel.Get(r.queue, false)
		if !ok {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sources++
		r.record(d.DeliveryTag, r.sources)
		if !left {
			got <- decodeDelivery(&d)
		} else if r.err == nil {
			r.inbox = append(r.inbox, decodeDelivery(&d))
			notify(r.wake)
		}
		return nil
	})

	r.mu.Lock()
	defer r.mu.Unlock()
	left = true
	select {
	case delivery := <-got:
		return delivery, true, nil
	default:
		return broker.Delivery{}, false, err
	}
}

func (r *reader) Close(ctx context.Context) {
	r.close(ctx, func() {
		// Left to the closing channel, a quorum queue would take them back consumer by consumer, in any order.
		if r.cancel() == nil {
			r.mu.Lock()
			r.acks.requeueAll()
			r.mu.Unlock()
			r.finishVerdicts()
		}
	})
}

func (r *reader) HandOver(ctx context.Context) { r.close(ctx, r.finishVerdicts) }

func (r *reader) close(ctx context.Context, settleUp func()) {
	r.fail(errReaderClosed)
	r.conn.spawn(func() {
		r.turn <- struct{}{}
		defer func() { <-r.turn }()
		r.sendVerdicts()
		settleUp()
		_ = r.channel.Close() // If this fails, it is closed already.
	})
	_ = wait(ctx, r.ended) // It goes on in the background.
}
