package integration_test

import (
	"slices"
	"testing"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/servicebus"
)

func (f *fixture) peek(r *servicebus.Receiver, n int, from *int64) []*servicebus.ReceivedMessage {
	f.t.Helper()
	messages, err := r.PeekMessages(f.ctx, n, &servicebus.PeekMessagesOptions{FromSequenceNumber: from})
	f.ok(err)
	return messages
}

func TestPeekHasACursor(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a", "b", "c", "d", "e")
		first := f.peek(r, 2, nil)
		f.equal(bodiesOf(first), []string{"a", "b"})
		f.equal(bodiesOf(f.peek(r, 2, first[1].SequenceNumber)), []string{"b", "c"})
		f.equal(f.take(r, 1), []string{"a"})
		f.equal(bodiesOf(f.peek(r, 9, nil)), []string{"c", "d", "e"})
		f.equal(bodiesOf(f.peek(r, 9, nil)), []string{})
		f.send("q", texts("f")...)
		f.equal(bodiesOf(f.peek(r, 9, nil)), []string{"f"})
		f.fails(r.CompleteMessage(f.ctx, first[1], nil), "peek-lock")

		f.receiveOne(r)
		f.equal(bodiesOf(f.peek(f.receiver("q"), 2, nil)), []string{"b", "c"})
	})
}

// pages peeks to the end, by the cursor or by sequence numbers, each page on the receiver that next gives.
func (f *fixture) pages(n int, bySequence bool, next func() *servicebus.Receiver) (bodies []string) {
	f.t.Helper()
	var from *int64
	if bySequence {
		from = new(int64(0))
	}
	for {
		page := f.peek(next(), n, from)
		if len(page) == 0 {
			return bodies
		}
		if bodies = append(bodies, bodiesOf(page)...); bySequence {
			from = new(*page[len(page)-1].SequenceNumber + 1)
		}
	}
}

func always(r *servicebus.Receiver) func() *servicebus.Receiver {
	return func() *servicebus.Receiver { return r }
}

func TestPagingShowsEachMessageOnceWhateverItsPlace(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"})
		f.schedule("q", time.Now().Add(3*time.Second), texts("due")...)
		r := f.queue(servicebus.Settings{}, "a", "b", "c", "d")
		f.ok(r.AbandonMessage(f.ctx, f.receiveOne(r), &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"tried": true}}))
		f.until("the schedule is due", func() bool {
			peeked := f.peek(f.receiver("q"), 9, nil)
			return len(peeked) == 5 && peeked[4].State == servicebus.MessageStateActive
		})
		for _, next := range []func() *servicebus.Receiver{always(r), func() *servicebus.Receiver { return f.receiver("q") }} {
			f.equal(f.pages(2, true, next), []string{"due", "a", "b", "c", "d"})
		}
		f.equal(slices.Sorted(slices.Values(f.pages(2, false, always(r)))), []string{"a", "b", "c", "d", "due"})
	})
}

func TestPeekJustAfterAnAbandonShowsEachOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{MaxDeliveryCount: 100}, "a", "b", "c")
		for pause := time.Duration(0); pause <= 120*time.Millisecond; pause += 20 * time.Millisecond {
			f.ok(r.AbandonMessage(f.ctx, f.receiveOne(r), nil))
			time.Sleep(pause) // It goes to the back of the queue after 100 ms.
			f.equal(slices.Sorted(slices.Values(bodiesOf(f.peek(f.receiver("q"), 9, nil)))), []string{"a", "b", "c"})
		}
	})
}

func TestWhatWasReadAheadGivesWayToChanges(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a", "b", "c", "d", "e", "f", "g")
		next := func() []string { return bodiesOf(f.peek(r, 1, nil)) }
		f.equal(slices.Concat(next(), next()), []string{"a", "b"})
		f.take(r, 3)
		f.equal(slices.Concat(next(), next()), []string{"d", "e"})
		other := f.elsewhere()
		other.until("the prefetch is back", func() bool {
			ready, err := core.BusOf(other.Client).Transport.Objects.Ready(f.ctx, "q")
			return err == nil && ready == 4
		})
		other.take(other.receiver("q"), 3)
		other.ok(other.Close(other.ctx))
		time.Sleep(5 * time.Second)
		f.equal(next(), []string{"g"})
		f.send("q", texts("h")...)
		f.equal(next(), []string{"h"})
		f.send("q", texts("i")...)
		f.equal(next(), []string{"i"})
	})
}

func TestPagingThroughFiftyThousand(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		want := numbered(50_000)
		r := f.queue(servicebus.Settings{})
		// Its number is the lowest, and its place the last.
		f.send("q", texts("late")...)
		late := f.receiveOne(r)
		for some := range slices.Chunk(want, 5000) {
			f.send("q", texts(some...)...)
			f.ok(r.RenewMessageLock(f.ctx, late, nil))
		}
		f.ok(r.AbandonMessage(f.ctx, late, &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"tried": true}}))

		got := f.pages(250, true, always(r))
		if others := slices.DeleteFunc(slices.Clone(got), func(body string) bool { return body == "late" }); len(got) != len(want)+1 || !slices.Equal(others, want) {
			t.Fatalf("paging showed %d messages, want each of %d once and in order", len(got), len(want)+1)
		}
		f.equal(f.take(r, 3), want[:3])
	})
}

func TestPeekingChangesNothing(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{MaxDeliveryCount: 1}, numbered(20)...)
		peeker := f.elsewhere()
		for i := range 100 {
			n := 1 + i*7%13
			f.equal(bodiesOf(peeker.peek(peeker.receiver("q"), n, nil)), numbered(n))
		}
		messages := f.receive(r, 20)
		f.equal(bodiesOf(messages), numbered(20))
		for _, m := range messages {
			f.equal(m.DeliveryCount, uint32(1))
			f.ok(r.CompleteMessage(f.ctx, m, nil))
		}
		f.holds(f.deadReceiver("q"))
		f.equal(without(f.objects(), " q", "relbus.settings"), []string{})
	})
}

func TestPeekShowsWhatTheRulesSelect(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(filtered("s", filter.SQL{Expression: "n % 2 = 0"}))
		f.send("t", withN(1), withN(2), withN(3), withN(4))
		f.equal(bodiesOf(f.peek(f.receiver("t/s"), 2, nil)), []string{"2", "4"})
	})
}

func TestDeferredMessagesWaitToBeAskedFor(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a", "b", "c", "d")
		_, err := r.ReceiveDeferredMessages(f.ctx, []int64{42}, nil)
		f.failsWith(err, servicebus.CodeNotFound, "deferred message 42")
		var numbers []int64
		for _, m := range f.receive(r, 3) {
			numbers = append(numbers, *m.SequenceNumber)
			f.ok(r.DeferMessage(f.ctx, m, &servicebus.DeferMessageOptions{PropertiesToModify: map[string]any{"step": "later"}}))
		}
		f.holds(r, "d")
		f.ok(f.Close(f.ctx))

		f = f.elsewhere()
		r = f.receiver("q")
		peeked := f.peek(r, 9, nil)
		f.equal([]any{bodiesOf(peeked), peeked[0].State}, []any{[]string{"a", "b", "c"}, servicebus.MessageStateDeferred})
		_, err = r.ReceiveDeferredMessages(f.ctx, []int64{numbers[0], 42}, nil)
		f.failsWith(err, servicebus.CodeNotFound, "deferred message 42")

		got, err := r.ReceiveDeferredMessages(f.ctx, []int64{numbers[2], numbers[0]}, nil)
		f.ok(err)
		f.equal([]any{bodiesOf(got), got[0].ApplicationProperties["step"], got[0].DeliveryCount}, []any{[]string{"c", "a"}, "later", uint32(2)})
		_, err = r.ReceiveDeferredMessages(f.ctx, numbers[:1], nil)
		f.failsWith(err, servicebus.CodeNotFound, "locked")
		f.ok(r.CompleteMessage(f.ctx, got[0], nil))
		f.ok(r.AbandonMessage(f.ctx, got[1], nil))
		f.holds(r) // An abandoned one is still deferred.

		other := f.elsewhere()
		got, err = other.receiver("q").ReceiveDeferredMessages(f.ctx, numbers[:2], nil)
		f.ok(err)
		f.equal([]any{bodiesOf(got), got[0].DeliveryCount}, []any{[]string{"a", "b"}, uint32(3)})
		f.ok(other.receiver("q").DeadLetterMessage(f.ctx, got[1], &servicebus.DeadLetterOptions{Reason: new("r")}))
		f.dead("q", "b", "r")
	})
}

func TestLookingAtLargeMessagesTakesFewAtATime(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		for range 10 {
			f.ok(f.sender("q").SendMessage(f.ctx, &servicebus.Message{Body: make([]byte, 4<<20)}, nil))
		}
		browser, err := core.BusOf(f.Client).Queues.Browse(f.ctx, "q", true)
		f.ok(err)
		defer browser.Close(f.ctx)
		for seen := 0; seen < 10; {
			batch, err := browser.Next(f.ctx, 256)
			f.ok(err)
			if seen += len(batch); len(batch) == 0 || len(batch) > 4 {
				t.Fatalf("took %d messages of 4 MiB at once, want up to 16 MiB", len(batch))
			}
		}
	})
}
