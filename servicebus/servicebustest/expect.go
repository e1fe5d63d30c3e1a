package servicebustest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

const (
	// gather is how long a receive waits for more once it has a message.
	gather = time.Millisecond
	// sessionPatience is how long one session may be silent before the next gets a turn.
	sessionPatience = 100 * time.Millisecond
	// transit is how long a message may be in none of RabbitMQ's counts, between two queues or on the wire.
	transit = 100 * time.Millisecond
)

// Receive waits for n messages at path, completes them, and returns them in the order they came.
func (b *Bus) Receive(path string, n int) []*servicebus.ReceivedMessage {
	b.t.Helper()
	if n < 1 {
		b.must(fmt.Errorf("%d messages were asked for: ask for 1 or more, or use Expect to check for none", n))
	}
	got, err := b.take(inbox{Definition: b.resolve(path)}, n)
	if err != nil {
		b.fail("%q got %s, want %d: %v", path, list(bodiesOf(got)), n, err)
	}
	return got
}

// Expect is [Bus.Receive] for messages with the given bodies, in any order, and
// checks that no other is waiting. With no bodies it checks only that.
func (b *Bus) Expect(path string, bodies ...string) []*servicebus.ReceivedMessage {
	b.t.Helper()
	return b.expect(inbox{Definition: b.resolve(path)}, bodies)
}

// ExpectDead is [Bus.Expect] for the dead-letter queue of path. Each message has its DeadLetterReason.
func (b *Bus) ExpectDead(path string, bodies ...string) []*servicebus.ReceivedMessage {
	b.t.Helper()
	return b.expect(inbox{Definition: b.resolve(path), dead: true}, bodies)
}

// WaitDrained waits until the code under test has dealt with all messages at
// path: none is ready, locked or due for a retry. Scheduled, deferred and dead
// ones do not count.
func (b *Bus) WaitDrained(path string) {
	b.t.Helper()
	d, isOffline := b.resolve(path), core.BusOf(b.own).Transport.IsOffline()
	deadline := time.NewTimer(b.timeout)
	defer deadline.Stop()
	for began, isLast, wasQuiet := time.Now(), false, false; ; {
		changed := b.spy.nextChange()
		ready, err := b.ready(d)
		b.must(err)
		held := b.spy.held(d.Queue())
		isEmpty := ready+held == 0 && !isClosed(changed)
		if isEmpty && (isLast || wasQuiet || isOffline) {
			return
		}
		// A message that was between two of RabbitMQ's queues shows only in a second count.
		if wasQuiet = isEmpty && staysQuiet(changed); wasQuiet {
			continue
		}
		if isLast {
			b.fail("%q is not drained after %v: %d ready or due for a retry, %d with a receiver", path, b.timeout, ready, held)
		}
		select {
		case <-changed:
		case <-time.After(transit + time.Since(began)/8): // An expiry involves no client.
		case <-deadline.C:
			isLast = true
		}
	}
}

func staysQuiet(changed <-chan struct{}) bool {
	select {
	case <-changed:
		return false
	case <-time.After(transit):
		return true
	}
}

func (b *Bus) ready(d mapping.Definition) (int, error) {
	ctx, cancel := b.within(choreTimeout)
	defer cancel()
	counts, err := core.BusOf(b.own).Counter.Counts(ctx, []catalog.Entity{{Definition: d}}, true)
	if err != nil {
		return 0, err
	}
	return counts[0].Ready, nil
}

// inbox is an entity, or its dead-letter queue.
type inbox struct {
	mapping.Definition
	dead bool
}

func (in inbox) String() string {
	if in.dead {
		return fmt.Sprintf("the dead-letter queue of %q", pathOf(in.Ref))
	}
	return fmt.Sprintf("%q", pathOf(in.Ref))
}

func (in inbox) hasSessions() bool { return in.Settings.RequiresSession && !in.dead }

func (b *Bus) expect(in inbox, want []string) []*servicebus.ReceivedMessage {
	b.t.Helper()
	messages, err := b.take(in, len(want))
	got := bodiesOf(messages)
	if err != nil {
		b.fail("%v got %s, want %s: %v", in, list(got), list(want), err)
	}
	rest, err := b.waiting(in)
	b.must(err)
	got = append(got, bodiesOf(rest)...)
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		b.fail("%v got %s, want %s", in, list(got), list(want))
	}
	return messages
}

// take receives and completes n messages. After an error it returns those that it has.
func (b *Bus) take(in inbox, n int) (got []*servicebus.ReceivedMessage, err error) {
	ctx, cancel := b.within(b.timeout)
	defer cancel()
	for len(got) < n && err == nil {
		var more []*servicebus.ReceivedMessage
		more, err = b.takeSome(ctx, in, min(n-len(got), receive.MaxReceive))
		got = append(got, more...)
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("gave up after %v", b.timeout)
	}
	return got, err
}

func (b *Bus) takeSome(ctx context.Context, in inbox, n int) ([]*servicebus.ReceivedMessage, error) {
	r, err := b.open(ctx, in)
	if isNoSession(err) {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close(ctx) }() // Else the client's Close gives back what it holds.

	wait := ctx
	if in.hasSessions() {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, sessionPatience)
		defer cancel()
	}
	messages, err := r.ReceiveMessages(wait, n, &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: gather})
	if err != nil && wait.Err() != nil {
		return nil, ctx.Err()
	}
	var completed []*servicebus.ReceivedMessage
	for _, m := range messages {
		if err := r.CompleteMessage(ctx, m, nil); err == nil {
			completed = append(completed, m)
		} else if !buserr.HasCode(err, buserr.CodeLockLost) { // That one comes again.
			return completed, err
		}
	}
	return completed, err
}

// waiting returns some of the messages that a receiver could have now.
func (b *Bus) waiting(in inbox) ([]*servicebus.ReceivedMessage, error) {
	ctx, cancel := b.within(choreTimeout)
	defer cancel()
	accept := ctx
	if in.hasSessions() {
		if ready, err := b.ready(in.Definition); ready == 0 {
			return nil, err
		}
		accept, cancel = b.within(min(b.timeout, time.Second))
		defer cancel()
	}
	r, err := b.open(accept, in)
	if isNoSession(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close(ctx) }()
	messages, err := r.PeekMessages(ctx, maxListed, nil)
	return slices.DeleteFunc(messages, func(m *servicebus.ReceivedMessage) bool { return m.State != servicebus.MessageStateActive }), err
}

// receiver is a Receiver or a SessionReceiver.
type receiver interface {
	ReceiveMessages(context.Context, int, *servicebus.ReceiveMessagesOptions) ([]*servicebus.ReceivedMessage, error)
	PeekMessages(context.Context, int, *servicebus.PeekMessagesOptions) ([]*servicebus.ReceivedMessage, error)
	CompleteMessage(context.Context, *servicebus.ReceivedMessage, *servicebus.CompleteMessageOptions) error
	Close(context.Context) error
}

func (b *Bus) open(ctx context.Context, in inbox) (receiver, error) {
	var options servicebus.ReceiverOptions
	if in.dead {
		options.SubQueue = servicebus.SubQueueDeadLetter
	}
	switch isQueue := in.Kind == mapping.KindQueue; {
	case in.hasSessions() && isQueue:
		return b.own.AcceptNextSessionForQueue(ctx, in.Name, nil)
	case in.hasSessions():
		return b.own.AcceptNextSessionForSubscription(ctx, in.Topic, in.Name, nil)
	case isQueue:
		return b.own.NewReceiverForQueue(in.Name, &options)
	default:
		return b.own.NewReceiverForSubscription(in.Topic, in.Name, &options)
	}
}

func isNoSession(err error) bool { return buserr.HasCode(err, buserr.CodeTimeout) }

func bodiesOf(messages []*servicebus.ReceivedMessage) []string {
	bodies := make([]string, len(messages))
	for i, m := range messages {
		bodies[i] = string(m.Body)
	}
	return bodies
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
