package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/relbus/relbus/servicebus"
)

// chaosFirstUse kills the broker just after, or during, the first use of a new
// queue. Afterwards the queue must give up all that was confirmed, and work.
var chaosFirstUse = chaosFault{name: "broker killed at first use", inject: func(r *chaosRun) {
	r.newQueues++
	q := &newQueue{
		client: newFixture(r.t, r.url).Client, ledger: r.ledger,
		inbox: chaosInbox{entity: servicebus.Queue{Name: fmt.Sprint("new", r.newQueues)}},
	}
	r.ledger.open(q.inbox)

	// The queues made last are the most at risk, so the steps that make some take turns at the end.
	uses := []newQueueStep{{"schedule", q.schedule}, {"retry", q.retry}, {"deferral", q.deferOne}}
	r.random.Shuffle(len(uses), func(i, j int) { uses[i], uses[j] = uses[j], uses[i] })
	steps := slices.Concat([]newQueueStep{{"Ensure", q.ensure}, {"send", q.send}}, uses)
	// Half the kills follow the last step, and the others meet a later step under way.
	last := min(r.random.IntN(2*(len(steps)-1)), len(steps)-1)
	wait := time.Duration(r.random.IntN(4)*r.random.IntN(100)) * time.Millisecond
	r.t.Logf("killing the broker %v after the first %s of %s, step %d of %d", wait, steps[last].name, q.inbox.name(), last+1, len(steps))

	var using sync.WaitGroup
	defer using.Wait()
	ctx, cancel := context.WithTimeout(r.ctx, chaosStall)
	defer cancel()
	r.ok(q.use(ctx, steps[:last+1]))
	using.Go(func() { _ = q.use(ctx, steps[last+1:]) }) // Only what was confirmed is owed.
	time.Sleep(wait)
	r.nodes[0].Kill() // It is the first in the client's list, so it leads the new queues.
	cancel()
	r.restart(r.nodes[0], "broker killed at first use")
	r.awaitFlow("broker killed at first use", r.promptly)
	using.Wait()

	// There is no second Ensure: it could mend what the kill broke.
	r.holdSender()
	ctx, cancel = context.WithCancel(r.ctx)
	defer cancel()
	if err := q.use(r.within(chaosStall), steps[1:]); err != nil {
		r.t.Errorf("after the kill, %v", err)
	}
	using.Go(func() { q.serve(ctx) })
	r.awaitAllDone("after the kill")
	r.order("sender", goOn)
}}

// newQueue is a queue that the test's own process uses, one step at a time.
type newQueue struct {
	client *servicebus.Client
	ledger *chaosLedger
	inbox  chaosInbox
	next   int64
}

type newQueueStep struct {
	name string
	do   func(context.Context) error
}

// use takes the steps in turn, and tries each until it works or ctx ends.
func (q *newQueue) use(ctx context.Context, steps []newQueueStep) error {
	for _, step := range steps {
		for err := step.do(ctx); err != nil; err = step.do(ctx) {
			if chaosRest(ctx, 250*time.Millisecond); ctx.Err() != nil {
				return fmt.Errorf("%s stalled in its %s: %w", q.inbox.name(), step.name, err)
			}
			q.ledger.enter(chaosEvent{Kind: eventError, Name: "a new queue's " + step.name, Text: err.Error()})
		}
	}
	return nil
}

func (q *newQueue) ensure(ctx context.Context) error {
	return q.client.Ensure(ctx, q.inbox.entities(), nil)
}

// send sends one message to retry, one to defer and one to stay.
func (q *newQueue) send(ctx context.Context) (err error) {
	for i := 0; i < 3 && err == nil; i++ {
		err = q.sendFor(ctx, eventConfirmed, nil)
	}
	return err
}

func (q *newQueue) schedule(ctx context.Context) error {
	return q.sendFor(ctx, eventScheduled, new(time.Now().Add(chaosDelay)))
}

func (q *newQueue) sendFor(ctx context.Context, kind chaosKind, due *time.Time) error {
	sender, err := q.client.NewSender(q.inbox.target(), nil)
	if err != nil {
		return err
	}
	q.next++
	if err = sender.SendMessage(ctx, &servicebus.Message{Body: strconv.AppendInt(nil, q.next, 10), ScheduledEnqueueTime: due}, nil); err == nil {
		q.ledger.enter(chaosEvent{Kind: kind, Name: q.inbox.target(), N: q.next, Count: 1})
	}
	return err
}

// retry has a processor fail one message. Run returns once that is settled.
func (q *newQueue) retry(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	processor, err := q.inbox.newProcessor(q.client, func(_ context.Context, m *servicebus.ReceivedMessage) error {
		q.ledger.enter(eventOf(eventRetrying, q.inbox, m))
		stop()
		return errors.New("bad luck")
	}, &servicebus.ProcessorOptions{RetryDelay: func(uint32) time.Duration { return chaosDelay }})
	if err != nil {
		return err
	}
	return errors.Join(processor.Run(running), ctx.Err())
}

func (q *newQueue) deferOne(ctx context.Context) error {
	receiver, err := q.inbox.newReceiver(q.client)
	if err != nil {
		return err
	}
	defer receiver.Close(ctx)
	messages, err := receiver.ReceiveMessages(ctx, 1, nil)
	if err != nil {
		return err
	}
	q.ledger.enter(eventOf(eventDeferring, q.inbox, messages[0]))
	if err = receiver.DeferMessage(ctx, messages[0], nil); err == nil {
		q.ledger.enter(eventOf(eventDeferred, q.inbox, messages[0]))
	}
	return err
}

// serve completes whatever comes or was deferred, until ctx ends. The audit shows what it could not get.
func (q *newQueue) serve(ctx context.Context) {
	name := q.inbox.name()
	receiver, err := q.inbox.newReceiver(q.client)
	if err != nil {
		return
	}
	defer receiver.Close(ctx)
	complete := func(messages []*servicebus.ReceivedMessage, err error) bool {
		if err != nil && ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
			q.ledger.enter(chaosEvent{Kind: eventError, Name: "serving a new queue", Text: err.Error()})
		}
		for _, m := range messages {
			q.ledger.enter(eventOf(eventDone, q.inbox, m))
			_ = receiver.CompleteMessage(ctx, m, nil) // A failure can only repeat the message.
		}
		return err == nil
	}
	for ; ctx.Err() == nil; chaosRest(ctx, 50*time.Millisecond) {
		for _, sequence := range q.ledger.toFetch()[name] {
			if complete(receiver.ReceiveDeferredMessages(ctx, []int64{sequence}, nil)) {
				q.ledger.enter(chaosEvent{Kind: eventFetched, Name: name, Sequence: sequence})
			}
		}
		waiting, cancel := context.WithTimeout(ctx, chaosCallTimeout)
		complete(receiver.ReceiveMessages(waiting, 10, nil))
		cancel()
	}
}
