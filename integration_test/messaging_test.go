package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/servicebus"
)

func numbered(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = fmt.Sprintf("%05d", i)
	}
	return bodies
}

// queue makes the queue "q" with some messages, and returns its receiver.
func (f *fixture) queue(settings servicebus.Settings, bodies ...string) *servicebus.Receiver {
	f.t.Helper()
	f.ensure(servicebus.Queue{Name: "q", Settings: settings})
	f.send("q", texts(bodies...)...)
	return f.receiver("q")
}

func TestEachEntityGetsItsMessages(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(append(slices.Clone(fourEntities), servicebus.Topic{Name: "lonely"})...)
		f.send("T", about("v"), about("V"), texts("none")[0])
		f.send("Q", about("v"), about("w"))
		f.send("lonely", about("dropped"))
		f.holds(f.receiver("T/S"), "v", "V", "none")
		f.holds(f.receiver("T/F"), "v")
		f.holds(f.receiver("Q"), "v", "w")
	})
}

func TestMessageArrivesWhole(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		sent := &servicebus.Message{
			Body: []byte{0, 255, 1}, ContentType: new("a/b"), CorrelationID: new("c"), MessageID: new("id"),
			PartitionKey: new("p"), ReplyTo: new("r"), ReplyToSessionID: new("rs"), SessionID: new(""),
			Subject: new(strings.Repeat("é", 400)), TimeToLive: new(100 * 24 * time.Hour), To: new("to"),
			ApplicationProperties: map[string]any{
				"int": 1 << 40, "int8": int8(-1), "uint16": uint16(2), "uint64": uint64(math.MaxUint64), "float": 1.5,
				"inf": math.Inf(1), "bool": true, "text": "t", "bytes": []byte{1}, "nil": nil,
				"time": time.UnixMilli(1_700_000_000_123).UTC(), "CC": "not a key", "BCC": "nor this", "x-death": "mine",
			},
		}
		before := time.Now().Truncate(time.Millisecond)
		f.send("q", sent, &servicebus.Message{})
		got := f.receive(r, 2)

		sent.ApplicationProperties["int"] = int64(1 << 40)
		f.equal(got[0].Message(), sent)
		f.equal(got[0].DeliveryCount, uint32(1))
		f.equal(got[0].ExpiresAt.Sub(*got[0].EnqueuedTime), *sent.TimeToLive)
		if at := *got[0].EnqueuedTime; at.Before(before) || at.After(time.Now()) {
			t.Errorf("enqueued at %v, sent at %v", at, before)
		}
		if left := time.Until(*got[0].LockedUntil); left < 50*time.Second || left > time.Minute {
			t.Errorf("locked for %v, want a minute", left)
		}
		if *got[1].SequenceNumber <= *got[0].SequenceNumber || len(got[1].MessageID) != 36 {
			t.Errorf("second message: number %d after %d, id %q", *got[1].SequenceNumber, *got[0].SequenceNumber, got[1].MessageID)
		}
		f.equal(got[1].Message(), &servicebus.Message{MessageID: &got[1].MessageID})

		// What the user does to a message does not reach its dead letter.
		got[0].Body[0], got[0].ApplicationProperties["text"] = 9, "changed"
		f.ok(r.DeadLetterMessage(f.ctx, got[0], nil))
		f.equal(f.receiveOne(f.deadReceiver("q")).Message(), sent)
	})
}

func TestAnnotatedMessageArrivesWhole(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r, s := f.queue(servicebus.Settings{}), f.sender("q")
		for _, body := range []servicebus.AMQPAnnotatedMessageBody{
			{Data: [][]byte{{1}}}, {Data: [][]byte{{1}, {2}}}, {Sequence: [][]any{{int32(1), "a"}}}, {Value: map[string]any{"k": 1.5}},
		} {
			sent := &servicebus.AMQPAnnotatedMessage{
				Body: body, Footer: map[any]any{"f": true}, MessageAnnotations: map[any]any{"x-opt-partition-key": "p"},
				Header: &servicebus.AMQPAnnotatedMessageHeader{Durable: true, Priority: 7, TTL: time.Hour},
				Properties: &servicebus.AMQPAnnotatedMessageProperties{
					MessageID: uint64(5), CorrelationID: "c", ContentEncoding: new("gzip"), GroupID: new("g"), GroupSequence: new(uint32(3)),
				},
			}
			f.ok(s.SendAMQPAnnotatedMessage(f.ctx, sent, nil))
			got := f.receiveOne(r)
			sent.DeliveryTag, sent.DeliveryAnnotations = got.RawAMQPMessage.DeliveryTag, got.RawAMQPMessage.DeliveryAnnotations
			maps.Copy(sent.MessageAnnotations, map[any]any{
				"x-opt-sequence-number": *got.SequenceNumber, "x-opt-enqueued-time": *got.EnqueuedTime, "x-opt-locked-until": *got.LockedUntil,
			})
			f.equal(got.RawAMQPMessage, sent)
			f.equal([]string{got.MessageID, *got.SessionID, *got.PartitionKey}, []string{"5", "g", "p"})
		}
		f.fails(s.SendAMQPAnnotatedMessage(f.ctx, &servicebus.AMQPAnnotatedMessage{Footer: map[any]any{true: 1}}, nil), "use strings")
	})
}

func TestBadMessageIsRefusedAndTheSenderGoesOn(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r, s := f.queue(servicebus.Settings{}), f.sender("q")
		long := strings.Repeat("x", 256)
		for m, cause := range map[*servicebus.Message]string{
			nil:                             "nil",
			{MessageID: &long}:              "MessageId has 256 bytes",
			{TimeToLive: new(-time.Second)}: "TimeToLive",
			{ApplicationProperties: map[string]any{long: 1}}:         "256 bytes",
			{ApplicationProperties: map[string]any{"p": struct{}{}}}: `"p": a struct {}`,
			{ScheduledEnqueueTime: new(time.Now().AddDate(2, 0, 0))}: "397 days",
		} {
			f.fails(s.SendMessage(f.ctx, m, nil), cause)
		}
		for _, m := range []*servicebus.Message{
			{Body: make([]byte, 16<<20+1)}, {ApplicationProperties: map[string]any{"p": make([]byte, 200<<10)}},
		} {
			if err := s.SendMessage(f.ctx, m, nil); err != servicebus.ErrMessageTooLarge { //nolint:errorlint // It must be bare.
				t.Fatalf("got %v, want ErrMessageTooLarge", err)
			}
		}
		f.ok(s.SendMessage(f.ctx, about("fine"), nil))
		f.holds(r, "fine")
	})
}

func TestBatchHoldsToItsSize(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r, s := f.queue(servicebus.Settings{}), f.sender("q")
		batch, err := s.NewMessageBatch(f.ctx, &servicebus.MessageBatchOptions{MaxBytes: 2500})
		f.ok(err)
		m := &servicebus.Message{Body: make([]byte, 1000)}
		f.ok(errors.Join(batch.AddMessage(m, nil), batch.AddMessage(m, nil)))
		if err := batch.AddMessage(m, nil); !errors.Is(err, servicebus.ErrMessageTooLarge) || batch.NumMessages() != 2 || batch.NumBytes() > 2500 {
			t.Fatalf("got %v with %d messages of %d bytes", err, batch.NumMessages(), batch.NumBytes())
		}
		m.Body[0] = 1
		f.ok(s.SendMessageBatch(f.ctx, batch, nil))
		f.holds(r, string(make([]byte, 1000)), string(make([]byte, 1000)))
	})
}

func TestMissingEntityIsNotFound(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		f.failsWith(f.sender("nowhere").SendMessage(f.ctx, about("x"), nil), servicebus.CodeNotFound, "nowhere", "status code 404")
		_, err := f.receiver("no/where").ReceiveMessages(f.ctx, 1, nil)
		f.failsWith(err, servicebus.CodeNotFound, `subscription "where" of topic "no"`, "status code 404")
		_, err = f.receiver("nowhere").PeekMessages(f.ctx, 1, nil)
		f.failsWith(err, servicebus.CodeNotFound)
		_, err = f.sender("nowhere").ScheduleMessages(f.ctx, texts("x"), time.Now().Add(time.Hour), nil)
		f.failsWith(err, servicebus.CodeNotFound)
		f.until("the error tells of case", func() bool { // The hint gives way to a slow listing.
			return strings.Contains(f.sender("Q").SendMessage(f.ctx, about("x"), nil).Error(), `the broker has "q"`)
		})
		f.send("q", about("fine"))
		f.holds(r, "fine")
	})
}

func TestQueueDeletedUnderItsReceiver(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		f.holds(r, "a")
		var group errgroup.Group
		group.Go(func() error {
			_, err := r.ReceiveMessages(f.within(receiveDeadline), 1, nil)
			return err
		})
		f.ok(f.elsewhere().Delete(f.ctx, servicebus.Queue{Name: "q"}))
		f.failsWith(group.Wait(), servicebus.CodeNotFound)
		f.holds(f.queue(servicebus.Settings{}, "b"), "b")
	})
}

func TestReceiveFollowsItsContract(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		for _, n := range []int{0, 5001} {
			_, err := r.ReceiveMessages(f.ctx, n, nil)
			f.fails(err, "1 to 5000")
		}
		got, err := r.ReceiveMessages(f.within(2*time.Second), 5, &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: time.Hour})
		f.ok(err)
		f.equal(bodiesOf(got), []string{"a"})
		if _, err := r.ReceiveMessages(f.within(silence), 1, nil); err != context.DeadlineExceeded { //nolint:errorlint // It must be bare.
			t.Fatalf("got %v, want the context's error", err)
		}

		errs := make(chan error)
		for range 2 {
			go func() {
				_, err := r.ReceiveMessages(f.ctx, 1, nil)
				errs <- err
			}()
		}
		f.fails(<-errs, "already receiving")
		f.ok(r.Close(f.ctx))
		f.failsWith(<-errs, servicebus.CodeClosed)
	})
}

func TestUseAfterClose(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r, closed, open := f.queue(servicebus.Settings{}, "a"), f.sender("q"), f.sender("q")
		f.ok(errors.Join(closed.Close(f.ctx), closed.Close(f.ctx)))
		f.failsWith(closed.SendMessage(f.ctx, about("x"), nil), servicebus.CodeClosed)

		m := f.receiveOne(r)
		f.ok(errors.Join(f.Close(f.ctx), f.Close(f.ctx), r.Close(f.ctx)))
		_, receiveErr := r.ReceiveMessages(f.ctx, 1, nil)
		_, newErr := f.NewSender("q", nil)
		for _, err := range []error{receiveErr, newErr, open.SendMessage(f.ctx, about("x"), nil), r.CompleteMessage(f.ctx, m, nil), f.Ensure(f.ctx, nil, nil)} {
			f.failsWith(err, servicebus.CodeClosed)
		}
		other := f.elsewhere()
		f.equal(other.receiveOne(other.receiver("q")).DeliveryCount, uint32(2))
	})
}

func TestIdleReceiverHoldsNothingBack(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		idle := f.queue(servicebus.Settings{}, "first")
		got, err := idle.ReceiveMessages(f.ctx, 100, nil)
		f.ok(err)
		f.equal(len(got), 1)
		f.send("q", texts(numbered(50)...)...)

		other := f.elsewhere()
		messages := other.receive(other.receiver("q"), 50)
		f.equal(slices.Sorted(slices.Values(bodiesOf(messages))), numbered(50))
		for _, m := range messages {
			f.equal(m.DeliveryCount, uint32(1))
		}
		f.ok(idle.CompleteMessage(f.ctx, got[0], nil))
	})
}

func TestOrderSurvivesPauses(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, numbered(1500)...)
		var got []string
		for _, n := range []int{600, 1, 2, 300, 1, 596} {
			for left := n; left > 0; left -= min(left, 20) {
				got = append(got, f.take(r, min(left, 20))...)
			}
			time.Sleep(200 * time.Millisecond) // Long enough to give back what was prefetched.
		}
		f.equal(got, numbered(1500))
	})
}

func TestManyMessagesStayLockedAtOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, numbered(2500)...)
		var locked []*servicebus.ReceivedMessage
		for range 250 {
			locked = append(locked, f.receive(r, 10)...)
		}
		f.equal(bodiesOf(locked), numbered(2500))
		for _, m := range slices.Backward(locked) {
			f.ok(r.CompleteMessage(f.ctx, m, nil))
		}
		f.ok(f.Close(f.ctx))
		other := f.elsewhere()
		other.holds(other.receiver("q"))
	})
}

func TestCompetingReceiversGetEachMessageOnce(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		const total = 2000
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var group errgroup.Group
		bodies := make(chan string, 2*total)
		for _, client := range []*fixture{f, f, f, f.elsewhere(), f.elsewhere()} {
			r := client.receiver("q")
			group.Go(func() error {
				for ctx.Err() == nil {
					messages, _ := r.ReceiveMessages(ctx, 7, nil)
					for _, m := range messages {
						if err := r.CompleteMessage(f.ctx, m, nil); err != nil {
							return err
						}
						bodies <- string(m.Body)
					}
				}
				return nil
			})
		}
		s := f.sender("q")
		for chunk := range slices.Chunk(numbered(total), total/20) {
			group.Go(func() (err error) {
				for i := 0; i < len(chunk) && err == nil; i++ {
					err = s.SendMessage(f.ctx, about(chunk[i]), nil)
				}
				return err
			})
		}
		f.until("all have arrived", func() bool { return len(bodies) >= total })
		stop()
		f.ok(group.Wait())
		close(bodies)
		var got []string
		for body := range bodies {
			got = append(got, body)
		}
		slices.Sort(got)
		f.equal(got, numbered(total))
	})
}

func TestReceiveAndDeleteLosesNothingAtClose(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{}, numbered(500)...)
		r := f.receiverWith("q", &servicebus.ReceiverOptions{ReceiveMode: servicebus.ReceiveModeReceiveAndDelete})
		var got []*servicebus.ReceivedMessage
		for range 20 {
			got = append(got, f.receive(r, 10)...)
		}
		f.fails(r.CompleteMessage(f.ctx, got[0], nil), "peek-lock")
		f.ok(errors.Join(r.Close(f.ctx), f.Close(f.ctx)))
		other := f.elsewhere()
		other.holds(other.receiver("q"), numbered(500)[200:]...)
	})
}

func TestStatusAndSizeLimitHoldElsewhere(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		other := f.elsewhere()
		f.queue(servicebus.Settings{}, "a")
		r, s := other.receiver("q"), other.sender("q")
		other.holds(r, "a")

		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{Status: "Disabled"}})
		f.until("receiving is refused", func() bool {
			_, err := r.ReceiveMessages(f.within(silence), 1, nil)
			return strings.Contains(err.Error(), "status is Disabled")
		})
		f.fails(s.SendMessage(f.ctx, about("x"), nil), "status is Disabled")

		limited := servicebus.Queue{Name: "q", Settings: servicebus.Settings{MaxMessageSize: 1024}}
		f.ok(f.Ensure(f.ctx, servicebus.Topology{limited}, &servicebus.EnsureOptions{Activate: true}))
		f.until("sending works again", func() bool { return s.SendMessage(f.ctx, about("b"), nil) == nil })
		if err := s.SendMessage(f.ctx, &servicebus.Message{Body: make([]byte, 2000)}, nil); !errors.Is(err, servicebus.ErrMessageTooLarge) {
			t.Fatalf("got %v, want ErrMessageTooLarge", err)
		}
		other.holds(r, "b")
	})
}
