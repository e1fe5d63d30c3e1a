package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/mapping"
)

const (
	maxConcurrency = 10_000
	// With the longest lock added, defaultMaxLockRenewal stays under the broker's consumer_timeout.
	defaultMaxLockRenewal     = 20 * time.Minute
	defaultDrainTimeout       = 20 * time.Second
	defaultSessionIdleTimeout = 250 * time.Millisecond
)

// Processor receives messages, runs a [Handler] on each while it renews the
// lock, and settles each by the result.
type Processor struct {
	bus       *core.Bus
	ref       mapping.Ref
	bySession bool
	handler   Handler
	options   ProcessorOptions
	observed  *observed
	running   atomic.Bool
	pauses    pauseSwitch
	rate      rateLimit
}

// ProcessorOptions configures a [Processor].
type ProcessorOptions struct {
	// Concurrency is how many messages are handled at once, up to 10,000. For a
	// session processor it is also how many sessions are held. The default is 1.
	Concurrency int
	// MaxPerSecond is how many handler calls, retries included, this processor may
	// start in a second. They are spaced evenly. The default is no limit.
	MaxPerSecond float64
	// SubQueue, set to [SubQueueDeadLetter], has the processor take the entity's dead
	// letters. One on which the handler fails stays a dead letter, and comes again without end.
	SubQueue SubQueue
	// Middleware wraps the handler, the first outermost.
	Middleware []Middleware
	// RetryDelay gives the wait after a failed delivery; the first has the count 1.
	// The default is 1 s, doubling up to 1 min. The entity's MaxDeliveryCount ends the retries.
	RetryDelay func(deliveryCount uint32) time.Duration
	// MaxLockRenewal is for how long the lock is renewed while a handler runs. It
	// then expires. The default is 20 min; below zero there is no renewal.
	MaxLockRenewal time.Duration
	// DrainTimeout is how long running handlers have, once Run is told to stop,
	// before their contexts end. The default is 20 s; below zero they end at once.
	DrainTimeout time.Duration
	// SessionIdleTimeout is how long a session processor waits for a session's
	// next message before it lets the session go. The default is 250 ms.
	SessionIdleTimeout time.Duration
	// OnError hears of each error that Run goes on after: a handler's error or
	// panic, a failure to settle, or, with m nil, a failure to receive. It may be
	// called concurrently. The default writes to the client's Logger.
	OnError func(m *ReceivedMessage, err error)
}

// NewProcessorForQueue returns a processor. It declares nothing and does no I/O.
func (c *Client) NewProcessorForQueue(queueName string, handler Handler, options *ProcessorOptions) (*Processor, error) {
	return c.newProcessor(mapping.QueueRef(queueName), false, handler, orZero(options))
}

// NewProcessorForSubscription is [Client.NewProcessorForQueue] for a subscription.
func (c *Client) NewProcessorForSubscription(topicName, subscriptionName string, handler Handler, options *ProcessorOptions) (*Processor, error) {
	return c.newProcessor(mapping.SubscriptionRef(topicName, subscriptionName), false, handler, orZero(options))
}

// NewSessionProcessorForQueue returns a processor for a queue with sessions. It
// handles a session's messages one at a time and in order, retries included, and
// takes sessions in turns if there are more than Concurrency. The handler can
// use [SessionState] and [SetSessionState].
func (c *Client) NewSessionProcessorForQueue(queueName string, handler Handler, options *ProcessorOptions) (*Processor, error) {
	return c.newProcessor(mapping.QueueRef(queueName), true, handler, orZero(options))
}

// NewSessionProcessorForSubscription is [Client.NewSessionProcessorForQueue] for a subscription.
func (c *Client) NewSessionProcessorForSubscription(topicName, subscriptionName string, handler Handler, options *ProcessorOptions) (*Processor, error) {
	return c.newProcessor(mapping.SubscriptionRef(topicName, subscriptionName), true, handler, orZero(options))
}

func (c *Client) newProcessor(ref mapping.Ref, bySession bool, handler Handler, o ProcessorOptions) (*Processor, error) {
	if err := cmp.Or(c.bus.Transport.Tasks.Check(context.Background()), ref.Check(), c.checkEntityPath(ref.Exchange()), o.check(bySession)); err != nil {
		return nil, buserr.BadArgument(err)
	}
	if handler == nil {
		return nil, buserr.Errorf(CodeInvalidArgument, "the handler is nil: give the function that handles a message")
	}
	for i, wrap := range slices.Backward(o.Middleware) {
		if wrap != nil {
			handler = wrap(handler)
		}
		if wrap == nil || handler == nil {
			return nil, buserr.Errorf(CodeInvalidArgument, "middleware %d is nil or returns nil: remove it", i)
		}
	}

	o.Concurrency = cmp.Or(o.Concurrency, 1)
	o.MaxLockRenewal = cmp.Or(o.MaxLockRenewal, defaultMaxLockRenewal)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, defaultDrainTimeout)
	o.SessionIdleTimeout = cmp.Or(o.SessionIdleTimeout, defaultSessionIdleTimeout)
	if o.RetryDelay == nil {
		o.RetryDelay = defaultRetryDelay
	}
	if o.OnError == nil {
		o.OnError = func(m *ReceivedMessage, err error) {
			c.bus.Transport.Log.Warn("processing failed", "entity", ref.String(), "message_id", orZero(m).MessageID, "error", err)
		}
	}
	return &Processor{bus: c.bus, ref: ref, bySession: bySession, handler: handler, options: o, observed: c.observe(ref), rate: newRateLimit(o.MaxPerSecond)}, nil
}

func (o ProcessorOptions) check(bySession bool) error {
	switch {
	case o.Concurrency < 0 || o.Concurrency > maxConcurrency:
		return fmt.Errorf("a Concurrency of %d is out of range: use 1 to %d", o.Concurrency, maxConcurrency)
	case o.SessionIdleTimeout < 0:
		return fmt.Errorf("a SessionIdleTimeout of %v is negative: leave it 0 for the default", o.SessionIdleTimeout)
	case o.SessionIdleTimeout > 0 && !bySession:
		return errors.New("SessionIdleTimeout is for sessions: leave it 0, or make a session processor")
	case o.SubQueue != 0 && o.SubQueue != SubQueueDeadLetter:
		return fmt.Errorf("a processor cannot take SubQueue %d: use SubQueueDeadLetter, or leave it unset", o.SubQueue)
	case o.SubQueue != 0 && bySession:
		return errors.New("a dead-letter queue has no sessions: use NewProcessorForQueue or NewProcessorForSubscription")
	case o.MaxPerSecond < 0 || math.IsNaN(o.MaxPerSecond) || math.IsInf(o.MaxPerSecond, 0):
		return fmt.Errorf("a MaxPerSecond of %v is no rate: give a positive number, or leave it 0 for no limit", o.MaxPerSecond)
	case o.MaxPerSecond > 0 && bySession && float64(max(o.Concurrency, 1)) > o.MaxPerSecond*maxSessionRateWait.Seconds():
		return fmt.Errorf("at a MaxPerSecond of %v, a session could hold its message for more than %v before its turn: raise that, or lower Concurrency",
			o.MaxPerSecond, maxSessionRateWait)
	default:
		return nil
	}
}

func defaultRetryDelay(deliveryCount uint32) time.Duration {
	return min(time.Second<<min(deliveryCount-1, 6), time.Minute)
}

// Run processes messages until ctx ends. It then stops receiving, waits for the
// running handlers, settles their messages and returns nil. A handler's context
// has the values of ctx, and outlives it by DrainTimeout.
//
// Run waits out lost connections and a disabled entity. It drains and returns an
// error for what waiting does not cure: a missing entity or the wrong kind of
// one, refused access, a closed client, or a broker that has never answered.
// It can be called again once it has returned.
func (p *Processor) Run(ctx context.Context) error {
	if !p.running.CompareAndSwap(false, true) {
		return buserr.Errorf(CodeNotAllowed, "the processor is already running: raise its Concurrency, or make another")
	}
	defer p.running.Store(false)

	r := newRun(ctx, p)
	defer r.end()
	if p.bySession {
		return buserr.Coded(r.work((*worker).serveSessions))
	}
	receiver, err := p.bus.Receivers.NewReceiver(p.ref, receive.Options{DeadLetters: p.takesDeadLetters()})
	if err != nil {
		return err
	}
	err = r.work(func(w *worker) { w.serveMessages(receiver) })
	return buserr.Coded(cmp.Or(err, receiver.Close(r.settling)))
}

// Pause stops the processor from starting on more messages until [Processor.Resume].
// Handlers that are running go on, and their messages are settled. Prefetched
// messages and sessions go back for other receivers to take, with no delivery counted.
//
// Pause does not wait, so a handler may call it. It holds whether or not Run is running, and pauses do not nest.
func (p *Processor) Pause() { p.pauses.pause() }

// Resume ends a pause, if there is one.
func (p *Processor) Resume() { p.pauses.resume() }

func (p *Processor) takesDeadLetters() bool { return p.options.SubQueue == SubQueueDeadLetter }

// willNotHeal reports whether waiting is no cure for a failure to receive.
func (p *Processor) willNotHeal(err error) bool {
	if p.takesDeadLetters() {
		return p.bus.Receivers.DeadLettersWillNotHeal(p.ref, err)
	}
	return p.bus.Receivers.WillNotHeal(p.ref, p.bySession, err)
}
