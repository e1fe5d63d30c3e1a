package gosdk_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func TestBatchesArriveInOrder(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		bodies := numbered(6000) // More than the SDK's session window, and than a link keeps before it looks for lost locks.
		f.send("q", texts(bodies...)...)
		r := f.receiver("q")
		messages := f.receive(r, len(bodies))
		f.equal(bodiesOf(messages), bodies)
		var completing errgroup.Group
		completing.SetLimit(500)
		for _, m := range messages {
			completing.Go(func() error { return r.CompleteMessage(f.ctx, m, nil) })
		}
		f.ok(completing.Wait())
		f.holds(r)
	})
}

func TestOneBadMessageFailsNoOtherSendOnItsLink(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{RequiresSession: true})
		sender, bodies := f.sender("q"), numbered(600) // More than a link's credit.
		errs := make([]error, len(bodies))
		var sending errgroup.Group
		for i, m := range texts(bodies...) {
			if i != 300 {
				m.SessionID = new("s")
			}
			sending.Go(func() error { errs[i] = sender.SendMessage(f.ctx, m, nil); return nil })
		}
		f.ok(sending.Wait())
		f.fails(errs[300], "amqp:not-allowed", "set SessionID")
		f.equal(slices.Delete(errs, 300, 301), make([]error, 599))
		session := get(f.AcceptSessionForQueue(f.ctx, "q", "s", nil))(f)
		got, want := bodiesOf(f.receive(session, 599)), slices.Delete(bodies, 300, 301)
		f.equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
		f.holds(session)
	})
}

func TestAMessageOfManyFramesArrivesWhole(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		body := bytes.Repeat([]byte("0123456"), 2<<20)
		f.ok(f.sender("q").SendMessage(f.ctx, &azservicebus.Message{Body: body}, nil))
		r := f.receiver("q")
		if !bytes.Equal(get(r.PeekMessages(f.ctx, 1, nil))(f)[0].Body, body) || !bytes.Equal(f.receive(r, 1)[0].Body, body) {
			f.t.Fatal("the body has changed")
		}
	})
}

func TestReceiveAndDelete(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a", "b", "c")...)
		r := must(f.NewReceiverForQueue("q", &azservicebus.ReceiverOptions{ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete}))
		f.equal(bodiesOf(f.receive(r, 2)), []string{"a", "b"})
		f.ok(r.Close(f.ctx))
		f.queueHolds("q", "c")
	})
}

func TestAbandonCountsAndThenDeadLetters(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{MaxDeliveryCount: 2})
		f.send("q", texts("a")...)
		r := f.receiver("q")
		first := f.receive(r, 1)[0]
		f.ok(r.AbandonMessage(f.ctx, first, &azservicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"tried": int32(1)}}))
		second := f.receive(r, 1)[0]
		f.equal([]any{first.DeliveryCount, second.DeliveryCount, second.ApplicationProperties}, []any{uint32(1), uint32(2), map[string]any{"tried": int32(1)}})
		f.ok(r.AbandonMessage(f.ctx, second, nil))
		dead := f.receive(must(f.NewReceiverForQueue("q", &azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter})), 1)[0]
		f.equal([]string{*dead.DeadLetterReason, *dead.DeadLetterSource}, []string{"MaxDeliveryCountExceeded", "q"})
	})
}

func TestDeadLetter(t *testing.T) {
	conform(t, func(f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "shop/events", Name: "s"})
		f.send("shop/events", texts("a", "b")...)
		r := must(f.NewReceiverForSubscription("shop/events", "s", nil))
		messages := f.receive(r, 2)
		f.ok(r.DeadLetterMessage(f.ctx, messages[0], &azservicebus.DeadLetterOptions{
			Reason: new("why"), ErrorDescription: new("at length"), PropertiesToModify: map[string]any{"by": "me"},
		}))
		f.ok(r.DeadLetterMessage(f.ctx, messages[1], nil))
		letters := must(f.NewReceiverForSubscription("shop/events", "s", &azservicebus.ReceiverOptions{SubQueue: azservicebus.SubQueueDeadLetter}))
		dead := f.receive(letters, 2)
		f.equal(dead[0].ApplicationProperties, map[string]any{"DeadLetterReason": "why", "DeadLetterErrorDescription": "at length", "by": "me"})
		f.fails(letters.DeadLetterMessage(f.ctx, dead[1], nil), "dead-lettered already")
		f.ok(letters.CompleteMessage(f.ctx, dead[0], nil))
		f.holds(r)
	})
}

func TestDeferral(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a", "b", "c")...)
		r := f.receiver("q")
		var numbers []int64
		for _, m := range f.receive(r, 3) {
			f.ok(r.DeferMessage(f.ctx, m, &azservicebus.DeferMessageOptions{PropertiesToModify: map[string]any{"later": true}}))
			numbers = append(numbers, *m.SequenceNumber)
		}
		f.equal(get(r.PeekMessages(f.ctx, 1, nil))(f)[0].State, azservicebus.MessageStateDeferred)

		got := get(r.ReceiveDeferredMessages(f.ctx, numbers[:2], nil))(f)
		f.equal([]any{bodiesOf(got), got[0].ApplicationProperties["later"]}, []any{[]string{"a", "b"}, true})
		f.ok(r.RenewMessageLock(f.ctx, got[0], nil))
		f.ok(r.CompleteMessage(f.ctx, got[0], nil))
		f.ok(r.DeadLetterMessage(f.ctx, got[1], &azservicebus.DeadLetterOptions{Reason: new("late")}))
		f.failsWith(r.CompleteMessage(f.ctx, got[1], nil), azservicebus.CodeLockLost)
		f.fails(errorOf(r.ReceiveDeferredMessages(f.ctx, numbers[:1], nil)), "404")

		deleting := must(f.NewReceiverForQueue("q", &azservicebus.ReceiverOptions{ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete}))
		f.equal(bodiesOf(get(deleting.ReceiveDeferredMessages(f.ctx, numbers[2:], nil))(f)), []string{"c"})
		f.equal(bodiesOf(get(deleting.PeekMessages(f.ctx, 10, nil))(f)), []string{})
	})
}

func TestPeekPagesAndSeesItsOwnLocks(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.send("q", texts("a", "b", "c")...)
		r := f.receiver("q")
		locked := f.receive(r, 1)[0]
		for _, want := range [][]string{{"a", "b"}, {"c"}, {}} {
			f.equal(bodiesOf(get(r.PeekMessages(f.ctx, 2, nil))(f)), want)
		}
		f.ok(r.CompleteMessage(f.ctx, locked, nil))
		f.holds(r, "b", "c")
	})
}

func TestALockIsRenewedAndExpires(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{LockDuration: 3 * time.Second})
		f.send("q", texts("a")...)
		r := f.receiver("q")
		m := f.receive(r, 1)[0]
		before := *m.LockedUntil
		time.Sleep(2 * time.Millisecond)
		f.ok(r.RenewMessageLock(f.ctx, m, nil))
		f.equal(m.LockedUntil.After(before), true)
		f.equal(f.receive(r, 1)[0].DeliveryCount, uint32(2))
		f.failsWith(r.RenewMessageLock(f.ctx, m, nil), azservicebus.CodeLockLost)
		f.failsWith(r.CompleteMessage(f.ctx, m, nil), azservicebus.CodeLockLost)
	})
}

func TestALockOutlivesItsConnection(t *testing.T) {
	conform(t, func(f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"}, servicebus.Queue{Name: "other"})
		f.send("q", texts("a", "b")...)
		first := f.connect(operator.ConnectionString(f.address, true))
		m := f.receive(must(first.NewReceiverForQueue("q", nil)), 1)[0]
		f.ok(first.Close(f.ctx))
		byToken := &azservicebus.ReceivedMessage{LockToken: m.LockToken}
		f.failsWith(f.receiver("other").CompleteMessage(f.ctx, byToken, nil), azservicebus.CodeLockLost)
		r := f.receiver("q")
		f.ok(r.CompleteMessage(f.ctx, byToken, nil))
		f.holds(r, "b")
	})
}

func TestWhatTheSDKReleasesCountsNoDelivery(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		f.holds(f.receiver("q")) // Its credit stays open, and it releases what comes.
		f.send("q", texts("a")...)
		f.equal(f.receive(f.receiver("q"), 1)[0].DeliveryCount, uint32(1))
	})
}

func TestSchedules(t *testing.T) {
	conform(t, func(f *fixture) {
		f.queue(mapping.Settings{})
		sender, due := f.sender("q"), time.Now().Add(5*time.Second).Truncate(time.Millisecond)
		numbers := get(sender.ScheduleMessages(f.ctx, texts("cancelled", "kept"), due, nil))(f)
		f.ok(sender.CancelScheduledMessages(f.ctx, numbers[:1], nil))
		cancelledInTime := time.Now().Before(due)
		f.ok(sender.SendMessage(f.ctx, &azservicebus.Message{Body: []byte("by property"), ScheduledEnqueueTime: &due}, nil))
		r := f.receiver("q")
		for wanted := map[string]bool{"kept": true, "by property": true}; len(wanted) > 0; {
			m := f.receive(r, 1)[0]
			if time.Now().Before(due) || !m.ScheduledEnqueueTime.Equal(due) || !wanted[string(m.Body)] && cancelledInTime {
				f.t.Fatalf("%q, due at %v, came at %v", m.Body, m.ScheduledEnqueueTime, time.Now())
			}
			f.equal(*m.SequenceNumber == numbers[1], string(m.Body) == "kept")
			delete(wanted, string(m.Body))
		}
	})
}

func TestMistakesAreNamed(t *testing.T) {
	conform(t, func(f *fixture) {
		f.ensure(
			servicebus.Queue{Name: "q", Settings: mapping.Settings{MaxMessageSize: 1024}}, servicebus.Subscription{Topic: "t", Name: "s"},
			servicebus.Queue{Name: "ordered", Settings: mapping.Settings{RequiresSession: true}},
			servicebus.Queue{Name: "off", Settings: mapping.Settings{Status: mapping.Disabled}})
		sendTo := func(name string, m *azservicebus.Message) error { return f.sender(name).SendMessage(f.ctx, m, nil) }
		receiveFrom := func(name string) error { return errorOf(f.receiver(name).ReceiveMessages(f.ctx, 1, nil)) }
		f.failsWith(sendTo("absent", &azservicebus.Message{}), azservicebus.CodeNotFound, "absent")
		f.failsWith(receiveFrom("t/Subscriptions/absent"), azservicebus.CodeNotFound)
		f.fails(sendTo("t/Subscriptions/s", &azservicebus.Message{}), "send to a queue or a topic")
		f.fails(sendTo("off", &azservicebus.Message{}), "entity-disabled")
		f.fails(sendTo("q", &azservicebus.Message{Body: make([]byte, 1025)}), azservicebus.ErrMessageTooLarge.Error())
		f.fails(sendTo("q", &azservicebus.Message{MessageID: new(string(make([]byte, 256)))}), "over the limit of 255")
		f.fails(receiveFrom("t"), "is a topic")
		f.fails(receiveFrom("ordered"), "requires sessions")
		f.fails(receiveFrom("off"), "entity-disabled")
		f.fails(errorOf(f.AcceptNextSessionForQueue(f.ctx, "q", nil)), "has no sessions")
	})
}
