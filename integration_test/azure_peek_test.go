package integration_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/servicebus"
)

func TestPeekShowsScheduledMessagesButNotCancelledOnes(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		at := time.Now().Add(5 * time.Minute).Truncate(time.Millisecond).UTC()
		sent := &servicebus.Message{Body: []byte("kept"), Subject: new("s"), ApplicationProperties: map[string]any{"n": int64(1)}, MessageID: new("id")}
		sequences := f.schedule("q", at, sent, about("cancelled"))
		f.send("q", about("active"), &servicebus.Message{Body: []byte("by field"), ScheduledEnqueueTime: new(at.Add(10 * time.Minute))})
		f.ok(f.sender("q").CancelScheduledMessages(f.ctx, sequences[1:], nil))

		other := f.elsewhere()
		peeked := other.peek(other.receiver("q"), 10, nil)
		f.equal(bodiesOf(peeked), []string{"active", "kept", "by field"})
		const active, scheduled = servicebus.MessageStateActive, servicebus.MessageStateScheduled
		f.equal([]servicebus.MessageState{peeked[0].State, peeked[1].State, peeked[2].State}, []servicebus.MessageState{active, scheduled, scheduled})
		sent.ScheduledEnqueueTime = &at
		f.equal([]any{peeked[1].Message(), *peeked[1].SequenceNumber}, []any{sent, sequences[0]})
		f.equal(peeked[1].RawAMQPMessage.MessageAnnotations["x-opt-message-state"], int32(2))
		f.equal(other.pages(1, true, func() *servicebus.Receiver { return other.receiver("q") }), []string{"kept", "active", "by field"})
		f.equal(len(f.peek(f.deadReceiver("q"), 10, nil)), 0)

		got, err := f.admin().GetQueueRuntimeProperties(f.ctx, "q", nil)
		f.ok(err)
		f.equal(got.ScheduledMessageCount, int32(3))
		if shown := f.cli(0, "peek", "q", "--json").stdout; strings.Count(shown, `"scheduled":true`) != 2 {
			f.t.Fatalf("the command shows %s", shown)
		}
	})
}

func TestASessionsPeekShowsItsOwnSchedules(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{RequiresSession: true})
		f.schedule("q", time.Now().Add(5*time.Minute), &servicebus.Message{SessionID: new("a"), Body: []byte("a")}, &servicebus.Message{SessionID: new("b")})
		peeked, err := f.accept("a").PeekMessages(f.ctx, 10, nil)
		f.ok(err)
		f.equal(bodiesOf(peeked), []string{"a"})
	})
}

func TestPeekingNeverTouchesAScheduledMessage(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		f.schedule("q", time.Now().Add(10*time.Minute), about("later"))
		for range 3 {
			f.equal(bodiesOf(f.peek(f.receiver("q"), 10, nil)), []string{"later"})
		}
		conn := f.rawConn()
		take := func(queue string) (broker.Delivery, bool) {
			reader, err := conn.OpenReader(f.ctx, queue, make(chan struct{}, 1))
			f.ok(err)
			d, found, err := reader.Get(f.ctx)
			f.ok(err)
			return d, found
		}
		waiting, found := take(delay.Layout{Role: naming.RoleSchedule, Owner: "q"}.Name(19))
		f.equal([]bool{found, waiting.Redelivered}, []bool{true, false})

		// A peek that has frozen holds a copy, which holds nothing up.
		due := time.Now().Add(2 * time.Second)
		f.schedule("q", due, about("soon"))
		if _, found := take("relbus.preview-16.q"); !found && time.Now().Before(due) {
			t.Fatal("there is no copy")
		}
		m := f.receiveOne(r)
		if early := time.Until(due); early > 0 || f.offline && early < -100*time.Millisecond || m.State != servicebus.MessageStateActive || m.DeliveryCount != 1 {
			t.Errorf("it came %v before its time: %+v", early, m)
		}
	})
}

func TestAScheduleIsShownAtEachMomentAsItComesDue(t *testing.T) {
	t.Parallel()
	runOn(t, offlineBackends, true, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		f.schedule("q", time.Now().Add(100*time.Millisecond), about("a"))
		time.Sleep(time.Millisecond / 2) // Between the broker's timers.
		var states []servicebus.MessageState
		for range 200 {
			peeked := f.peek(f.receiver("q"), 10, nil)
			f.equal(bodiesOf(peeked), []string{"a"})
			states = append(states, peeked[0].State)
			time.Sleep(time.Millisecond)
		}
		f.equal(slices.Compact(states), []servicebus.MessageState{servicebus.MessageStateScheduled, servicebus.MessageStateActive})
	})
}

func TestPagingShowsEachMessageOnceWhileSchedulesComeDue(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const n = 3000
		r, bodies := f.queue(servicebus.Settings{}), numbered(n)
		f.schedule("q", time.Now().Add(10*time.Minute), texts(bodies[:n-100]...)...)
		due := time.Now().Add(2 * time.Second)
		f.schedule("q", due, texts(bodies[n-100:]...)...)
		// Each pager has shown some of the second lot as scheduled, and then finds them all in the queue.
		bySequence := f.receiver("q")
		inOrderSoFar, sortedSoFar := f.peek(r, 50, nil), f.peek(bySequence, n-50, new(int64(0)))
		f.awaitReady("q", 100)
		time.Sleep(2 * time.Second) // Past what was read ahead.
		inOrder := append(bodiesOf(inOrderSoFar), f.pages(1000, false, func() *servicebus.Receiver { return r })...)
		sorted := append(bodiesOf(sortedSoFar), bodiesOf(f.peek(bySequence, n, new(*sortedSoFar[len(sortedSoFar)-1].SequenceNumber+1)))...)
		for _, shown := range [][]string{inOrder, sorted} {
			f.equal(slices.Sorted(slices.Values(shown)), slices.Sorted(slices.Values(bodies)))
		}

		f.take(r, 100)
		f.equal(len(f.peek(f.receiver("q"), n, nil)), n-100)
		f.awaitReady("relbus.preview-16.q", 0)
	})
}
