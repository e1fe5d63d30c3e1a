package integration_test

import (
	"context"
	"errors"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/admin"
)

func errorOf[T any](_ T, err error) error { return err }

func TestNewMessageBatchFailsAsASendWould(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		sender := f.sender("q")
		f.failsWith(errorOf(sender.NewMessageBatch(f.ctx, nil)), servicebus.CodeNotFound, `"q"`, "status code 404")
		f.queue(servicebus.Settings{})
		f.ok(errorOf(sender.NewMessageBatch(f.ctx, nil)))
		f.ok(sender.SendMessage(f.ctx, about("a"), nil))
		f.ok(f.Delete(f.ctx, servicebus.Queue{Name: "q"}))
		f.failsWith(errorOf(sender.NewMessageBatch(f.ctx, nil)), servicebus.CodeNotFound)
		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{Status: mapping.SendDisabled}})
		f.failsWith(errorOf(sender.NewMessageBatch(f.ctx, nil)), servicebus.CodeNotAllowed, "SendDisabled")
	})
}

func TestNewMessageBatchFailsWithNoBroker(t *testing.T) {
	t.Parallel()
	// It accepts no connection, and keeps anything else from taking the port.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	f := newFixture(t, "amqp://guest:guest@"+listener.Addr().String()+"/")
	f.failsWith(errorOf(f.sender("q").NewMessageBatch(f.within(silence), nil)), servicebus.CodeConnectionLost)
}

func TestABatchKeepsToItsEntitysLimit(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		sized := func(kib int) *servicebus.Message { return &servicebus.Message{Body: make([]byte, kib<<10)} }
		f.queue(servicebus.Settings{MaxMessageSize: 1 << 20})
		for maxBytes, secondFits := range map[uint64]bool{0: false, 8 << 20: true} {
			batch, err := f.sender("q").NewMessageBatch(f.ctx, &servicebus.MessageBatchOptions{MaxBytes: maxBytes})
			f.ok(err)
			f.equal(errors.Is(batch.AddMessage(sized(2048), nil), servicebus.ErrMessageTooLarge), true)
			f.ok(batch.AddMessage(sized(600), nil))
			f.equal(batch.AddMessage(sized(600), nil) == nil, secondFits)
			f.ok(f.sender("q").SendMessageBatch(f.ctx, batch, nil))
		}
	})
}

func TestADeadLetterKeepsItsDeliveryCount(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		r, dead := f.queue(servicebus.Settings{LockDuration: 2 * time.Second}, "a"), f.deadReceiver("q")
		f.ok(r.AbandonMessage(f.ctx, f.receiveOne(r), nil))
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil))
		next := func(r *servicebus.Receiver) *servicebus.ReceivedMessage {
			t.Helper()
			m := f.receiveOne(r)
			f.equal(m.DeliveryCount, uint32(2))
			return m
		}
		for _, options := range []*servicebus.AbandonMessageOptions{nil, {PropertiesToModify: map[string]any{"p": 1}}, nil} {
			f.ok(dead.AbandonMessage(f.ctx, next(dead), options))
		}
		next(dead) // Its lock expires.
		m := next(dead)
		f.ok(dead.DeferMessage(f.ctx, m, nil))
		deferred, err := dead.ReceiveDeferredMessages(f.ctx, []int64{*m.SequenceNumber}, nil)
		f.ok(err)
		f.equal(deferred[0].DeliveryCount, uint32(2))
	})
}

func TestADeadLetterKeepsItsCountWhenItsConnectionIsLost(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil))
		other, proxy := f.proxied()
		dead := other.deadReceiver("q")
		other.receiveOne(dead)
		proxy.Cut()
		f.equal(other.receiveOne(dead).DeliveryCount, uint32(1))
	})
}

func TestEveryWayToGiveADeadLetterReason(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r, dead := f.queue(servicebus.Settings{}), f.deadReceiver("q")
		among := func(reason any) map[string]any {
			return map[string]any{"DeadLetterReason": reason, "DeadLetterErrorDescription": "among", "other": true}
		}
		for _, c := range []struct {
			options             *servicebus.DeadLetterOptions
			reason, description string
		}{
			{nil, "", ""},
			{&servicebus.DeadLetterOptions{Reason: new("field")}, "field", ""},
			{&servicebus.DeadLetterOptions{PropertiesToModify: among("property")}, "property", "among"},
			{&servicebus.DeadLetterOptions{Reason: new("field"), PropertiesToModify: among(new("pointer"))}, "pointer", "among"},
		} {
			f.send("q", about("a"))
			f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), c.options))
			m := f.receiveOne(dead)
			f.equal([]*string{m.DeadLetterReason, m.DeadLetterErrorDescription}, []*string{&c.reason, &c.description})
			f.ok(dead.CompleteMessage(f.ctx, m, nil))
		}
		f.send("q", &servicebus.Message{ApplicationProperties: among("resubmitted")})
		m := f.receiveOne(r)
		f.equal([]*string{m.DeadLetterReason, m.DeadLetterSource}, []*string{new("resubmitted"), nil})
	})
}

func TestAMessageWithNoTimeToLiveExpiresInCenturies(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{})
		f.send("q", &servicebus.Message{}, &servicebus.Message{TimeToLive: new(time.Duration(0))}, &servicebus.Message{TimeToLive: new(time.Hour)})
		want := []time.Duration{math.MaxInt64, math.MaxInt64, time.Hour}
		for i, m := range f.receive(r, 3) {
			f.equal([]any{*m.TimeToLive, *m.ExpiresAt}, []any{want[i], m.EnqueuedTime.Add(want[i])})
			f.equal([]bool{m.Message().TimeToLive == nil, m.RawAMQPMessage.Header.TTL == 0}, []bool{i < 2, i < 2})
		}
	})
}

func TestRawMessageHasTheServicesAnnotations(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.queue(servicebus.Settings{}, "a")
		peeked := f.peek(r, 1, nil)[0].RawAMQPMessage
		m := f.receiveOne(r)
		want := map[any]any{"x-opt-sequence-number": *m.SequenceNumber, "x-opt-enqueued-time": *m.EnqueuedTime}
		f.equal([]map[any]any{peeked.MessageAnnotations, peeked.DeliveryAnnotations}, []map[any]any{want, nil})
		want["x-opt-locked-until"] = *m.LockedUntil
		raw, token := m.RawAMQPMessage, m.LockToken
		f.equal([]map[any]any{raw.MessageAnnotations, raw.DeliveryAnnotations}, []map[any]any{want, {"x-opt-lock-token": amqp.UUID(token)}})
		f.equal(raw.DeliveryTag, append([]byte{token[3], token[2], token[1], token[0], token[5], token[4], token[7], token[6]}, token[8:]...))

		// Sent again, it is a new message that has no lock.
		f.ok(f.sender("q").SendAMQPAnnotatedMessage(f.ctx, raw, nil))
		f.ok(r.CompleteMessage(f.ctx, m, nil))
		again := f.peek(r, 1, nil)[0]
		f.equal(again.RawAMQPMessage.MessageAnnotations, map[any]any{"x-opt-sequence-number": *again.SequenceNumber, "x-opt-enqueued-time": *again.EnqueuedTime})
		f.equal(again.RawAMQPMessage.DeliveryAnnotations, map[any]any{})
	})
}

func TestSectionsOfTheSDKsTypesMakeTheRoundTrip(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r, at, id := f.queue(servicebus.Settings{}), time.Now().Add(-time.Hour).Truncate(time.Millisecond).UTC(), amqp.UUID{7}
		for _, c := range []struct{ sent, want any }{
			{sent: []string{"a", "b"}},
			{sent: []amqp.UUID{id}},
			{sent: map[any]any{int64(1): []int32{2}}},
			{[]any{amqp.Symbol("s"), new(1)}, []any{"s", int64(1)}},
			{map[amqp.Symbol]any{"k": true}, map[string]any{"k": true}},
			{&at, at},
		} {
			f.ok(f.sender("q").SendAMQPAnnotatedMessage(f.ctx, &servicebus.AMQPAnnotatedMessage{
				Body:               servicebus.AMQPAnnotatedMessageBody{Value: c.sent},
				MessageAnnotations: map[any]any{amqp.Symbol("x-opt-scheduled-enqueue-time"): &at, "x-opt-partition-key": new("p"), "own": c.sent},
				Footer:             map[any]any{int64(1): c.sent, "name": "v"},
				Properties:         &servicebus.AMQPAnnotatedMessageProperties{MessageID: id, CorrelationID: new("c")},
			}, nil))
			if c.want == nil {
				c.want = c.sent
			}
			m := f.receiveOne(r)
			raw := m.RawAMQPMessage
			f.equal([]any{raw.Body.Value, raw.MessageAnnotations["own"], raw.Footer}, []any{c.want, c.want, map[any]any{int64(1): c.want, "name": "v"}})
			f.equal([]any{*m.ScheduledEnqueueTime, *m.PartitionKey, raw.Properties.MessageID, *m.CorrelationID}, []any{at, "p", id, "c"})
		}
		wrong := &servicebus.AMQPAnnotatedMessage{MessageAnnotations: map[any]any{"x-opt-scheduled-enqueue-time": "tomorrow"}}
		f.failsWith(f.sender("q").SendAMQPAnnotatedMessage(f.ctx, wrong, nil), servicebus.CodeInvalidArgument, "time.Time")
	})
}

func TestEveryWayToNameAnEntity(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "a/q"}, servicebus.Subscription{Topic: "t", Name: "s"},
			servicebus.Subscription{Topic: "st", Name: "s", Settings: servicebus.Settings{RequiresSession: true}})
		byPath := func(path string) *servicebus.Receiver {
			r, err := f.NewReceiverForQueue(path, nil)
			f.ok(err)
			return r
		}
		deadOfS, err := f.NewReceiverForSubscription("t", "s/$DeadLetterQueue", nil)
		f.ok(err)
		for _, c := range []struct {
			to         string
			live, dead *servicebus.Receiver
		}{
			{"/a/q", byPath("a/q/"), byPath("a/q/$DeadLetterQueue")},
			{"sb://shop.example.net/a/q", byPath("amqps://shop.example.net/a/q"), byPath("sb://shop.example.net/a/q/$deadletterqueue")},
			{"t", byPath("t/Subscriptions/s"), byPath("t/subscriptions/s/$DeadLetterQueue")},
			{"https://shop.example.net/t/", byPath("/t/SUBSCRIPTIONS/s"), deadOfS},
		} {
			f.send(c.to, about(c.to))
			f.ok(c.live.DeadLetterMessage(f.ctx, f.receiveOne(c.live), nil))
			f.equal(f.take(c.dead, 1), []string{c.to})
		}
		f.send("st", &servicebus.Message{SessionID: new("x"), Body: []byte("b")})
		session, err := f.AcceptSessionForQueue(f.ctx, "st/Subscriptions/s", "x", nil)
		f.ok(err)
		f.equal(f.take(session, 1), []string{"b"})
		f.failsWith(errorOf(byPath("t/Subscriptions/none").PeekMessages(f.ctx, 1, nil)), servicebus.CodeNotFound, `"t_none"`)
	})
}

func TestAnEntityWhoseNameReadsAsAnAddressIsStillFound(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "q"}, servicebus.Subscription{Topic: "t", Name: "s"})
		for _, name := range []string{"/q", "q/$DeadLetterQueue", "t/Subscriptions/s"} {
			f.ensure(servicebus.Queue{Name: name})
			f.send(name, about(name))
			r, err := f.NewReceiverForQueue(name, nil)
			f.ok(err)
			f.equal(f.take(r, 1), []string{name})
			f.ok(r.Close(f.ctx))
			f.failsWith(errorOf(r.PeekMessages(f.ctx, 1, nil)), servicebus.CodeClosed)
		}
		f.holds(f.receiver("q"))
	})
}

func TestTheTransferDeadLetterQueueIsEmpty(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r := f.receiverWith("q", &servicebus.ReceiverOptions{SubQueue: servicebus.SubQueueTransfer})
		f.failsWith(errorOf(r.ReceiveMessages(f.ctx, 1, nil)), servicebus.CodeNotFound)
		own := f.queue(servicebus.Settings{}, "a")
		byPath, err := f.NewReceiverForQueue("q/$Transfer/$DeadLetterQueue", nil)
		f.ok(err)
		f.equal(len(f.peek(byPath, 1, nil)), 0)
		f.holds(r)
		f.failsWith(errorOf(r.ReceiveDeferredMessages(f.ctx, []int64{1}, nil)), servicebus.CodeNotFound)
		waiting := faultGo(f, func() error { return errorOf(r.ReceiveMessages(f.ctx, 1, nil)) })
		f.holds(own, "a")
		f.ok(r.Close(f.ctx))
		f.failsWith(waiting(), servicebus.CodeClosed)
	})
}

func TestEveryErrorHasACodeAndTheServicesCondition(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "off", Settings: servicebus.Settings{Status: mapping.Disabled}},
			servicebus.Queue{Name: "sessions", Settings: servicebus.Settings{RequiresSession: true}})
		r, dead := f.queue(servicebus.Settings{}, "a", "b"), f.deadReceiver("q")
		m := f.receive(r, 2)
		f.ok(r.DeadLetterMessage(f.ctx, m[0], nil))
		f.ok(errorOf(f.AcceptSessionForQueue(f.ctx, "sessions", "x", nil)))
		bad := map[string]any{"p": struct{}{}}
		const argument, notAllowed = "com.microsoft:argument-error", "amqp:not-allowed"
		for i, c := range []struct {
			err       error
			code      servicebus.Code
			condition amqp.ErrCond
		}{
			{errorOf(servicebus.NewClientFromConnectionString("nonsense", nil)), servicebus.CodeInvalidArgument, argument},
			{errorOf(admin.NewClientFromConnectionString("nonsense", nil)), servicebus.CodeInvalidArgument, argument},
			{errorOf(f.NewSender("", nil)), servicebus.CodeInvalidArgument, argument},
			{errorOf(f.NewReceiverForQueue("", nil)), servicebus.CodeInvalidArgument, argument},
			{errorOf(f.NewReceiverForQueue("q", &servicebus.ReceiverOptions{SubQueue: 9})), servicebus.CodeInvalidArgument, argument},
			{errorOf(f.NewProcessorForQueue("q", nil, nil)), servicebus.CodeInvalidArgument, argument},
			{f.Ensure(f.ctx, servicebus.Topology{servicebus.Queue{}}, nil), servicebus.CodeInvalidArgument, argument},
			{f.sender("q").SendMessage(f.ctx, nil, nil), servicebus.CodeInvalidArgument, argument},
			{f.sender("q").SendMessageBatch(f.ctx, nil, nil), servicebus.CodeInvalidArgument, argument},
			{f.sender("q").SendMessage(f.ctx, &servicebus.Message{ApplicationProperties: bad}, nil), servicebus.CodeInvalidArgument, argument},
			{r.AbandonMessage(f.ctx, m[1], &servicebus.AbandonMessageOptions{PropertiesToModify: bad}), servicebus.CodeInvalidArgument, argument},
			{errorOf(r.ReceiveMessages(f.ctx, 0, nil)), servicebus.CodeInvalidArgument, "com.microsoft:argument-out-of-range"},
			{f.sender("off").SendMessage(f.ctx, about("a"), nil), servicebus.CodeNotAllowed, "com.microsoft:entity-disabled"},
			{f.sender("sessions").SendMessage(f.ctx, about("a"), nil), servicebus.CodeNotAllowed, notAllowed},
			{errorOf(f.receiver("sessions").ReceiveMessages(f.ctx, 1, nil)), servicebus.CodeNotAllowed, notAllowed},
			{errorOf(f.AcceptNextSessionForQueue(f.ctx, "q", nil)), servicebus.CodeNotAllowed, notAllowed},
			{dead.DeadLetterMessage(f.ctx, f.receiveOne(dead), nil), servicebus.CodeNotAllowed, notAllowed},
			{errorOf(f.AcceptSessionForQueue(f.ctx, "sessions", "x", nil)), servicebus.CodeSessionLocked, "com.microsoft:session-cannot-be-locked"},
			{f.sender("none").SendMessage(f.ctx, about("a"), nil), servicebus.CodeNotFound, "amqp:not-found"},
			{errorOf(r.ReceiveDeferredMessages(f.ctx, []int64{1}, nil)), servicebus.CodeNotFound, "com.microsoft:message-not-found"},
			{r.CompleteMessage(f.ctx, m[0], nil), servicebus.CodeLockLost, "com.microsoft:message-lock-lost"},
		} {
			coded, isCoded := errors.AsType[*servicebus.Error](c.err)
			fromService, hasCondition := errors.AsType[*amqp.Error](c.err)
			if !isCoded || !hasCondition || coded.Code != c.code || fromService.Condition != c.condition {
				t.Errorf("case %d: got %v with %v, want %s with %s", i, c.err, fromService, c.code, c.condition)
			}
		}
		// Callers compare with these.
		ended, cancel := context.WithCancel(f.ctx)
		cancel()
		for want, got := range map[error]error{
			context.Canceled:              errorOf(r.ReceiveMessages(ended, 1, nil)),
			servicebus.ErrMessageTooLarge: f.sender("q").SendMessage(f.ctx, &servicebus.Message{Body: make([]byte, 17<<20)}, nil),
		} {
			f.equal(got == want, true) //nolint:errorlint // Identity is the question.
		}
	})
}

func TestEnsureLeavesADisabledEntityDisabled(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.queue(servicebus.Settings{})
		f.adminOK(f.admin().UpdateQueue(f.ctx, "q", admin.QueueProperties{Status: new(admin.EntityStatusDisabled)}, nil))
		restarted := f.elsewhere()
		topology := servicebus.Topology{servicebus.Queue{Name: "q", Settings: servicebus.Settings{MaxDeliveryCount: 3}}}
		restarted.ensure(topology...)
		f.equal(f.adminDescribe(mapping.QueueRef("q")).Settings, servicebus.Settings{MaxDeliveryCount: 3, Status: mapping.Disabled})
		f.failsWith(restarted.sender("q").SendMessage(f.ctx, about("a"), nil), servicebus.CodeNotAllowed, "Disabled")

		f.ok(restarted.Ensure(f.ctx, topology, &servicebus.EnsureOptions{Activate: true}))
		restarted.send("q", about("a"))
	})
}

func TestWaitingDeadLettersAreForwardedToo(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		const n = 300
		bodies := numbered(n)
		r := f.queue(servicebus.Settings{}, bodies...)
		f.send("q", about("unwanted"))
		for _, m := range f.receive(r, n+1) {
			f.ok(r.DeadLetterMessage(f.ctx, m, &servicebus.DeadLetterOptions{Reason: new("why")}))
		}
		f.ensure(filtered("s", filter.Values{""}))
		f.adminOK(f.admin().UpdateQueue(f.ctx, "q", admin.QueueProperties{ForwardDeadLetteredMessagesTo: new("t")}, nil))
		forwarded := f.receive(f.receiver("t/s"), n)
		f.equal([]any{bodiesOf(forwarded), *forwarded[0].DeadLetterReason, *forwarded[0].DeadLetterSource}, []any{bodies, "why", "q"})
		f.holds(f.deadReceiver("q"), "unwanted")
	})
}

func TestForwardingReadsBackAsItWasGiven(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		const url = "sb://shop.example.net/target"
		f.ensure(servicebus.Queue{Name: "target"}, servicebus.Queue{Name: "other"})
		reads := func(to, deadTo *string) {
			t.Helper()
			got, err := f.admin().GetQueue(f.ctx, "q", nil)
			f.ok(err)
			f.equal([]*string{got.ForwardTo, got.ForwardDeadLetteredMessagesTo}, []*string{to, deadTo})
		}
		f.adminOK(f.admin().CreateQueue(f.ctx, "q", &admin.CreateQueueOptions{
			Properties: &admin.QueueProperties{ForwardTo: new(url), ForwardDeadLetteredMessagesTo: new("other")},
		}))
		reads(new(url), new("other"))
		f.send("q", about("a"))
		f.holds(f.receiver("target"), "a")

		changed := f.adminDescribe(mapping.QueueRef("q"))
		changed.Settings.ForwardTo = "other"
		f.ensure(changed)
		reads(new("other"), new("other"))
		f.adminOK(f.admin().UpdateQueue(f.ctx, "q", admin.QueueProperties{ForwardDeadLetteredMessagesTo: new(url)}, nil))
		reads(nil, new(url))
	})
}

func TestRuntimePropertiesCountWhatWasJustLocked(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		r, dead := f.queue(servicebus.Settings{MaxDeliveryCount: 5}, "locked", "deferred", "dead"), f.deadReceiver("q")
		m := f.receive(r, 3)
		f.ok(errors.Join(r.DeferMessage(f.ctx, m[1], nil), r.DeadLetterMessage(f.ctx, m[2], nil)))
		f.ok(errorOf(r.ReceiveDeferredMessages(f.ctx, []int64{*m[1].SequenceNumber}, nil)))
		f.receiveOne(dead)
		before := time.Now()
		got, err := f.admin().GetQueueRuntimeProperties(f.ctx, "q", nil)
		f.ok(err)
		// A quorum queue's last report may still have the two that have moved.
		if got.ActiveMessageCount < 2 || got.ActiveMessageCount > 4 || got.DeadLetterMessageCount != 1 || got.SizeInBytes == 0 ||
			got.CreatedAt.IsZero() || got.AccessedAt.Before(before) {
			f.t.Fatalf("got %+v", got)
		}
		f.until("the counts are exact", func() bool {
			got, err := f.admin().GetQueueRuntimeProperties(f.ctx, "q", nil)
			f.ok(err)
			return got.ActiveMessageCount == 2 && got.TotalMessageCount == 3
		})
	})
}

func TestRuleNamesIgnoreCase(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
		a := f.admin()
		f.adminOK(a.CreateRule(f.ctx, "t", "s", &admin.CreateRuleOptions{Name: new("Big")}))
		f.adminRefuses(errorOf(a.CreateRule(f.ctx, "t", "s", &admin.CreateRuleOptions{Name: new("BIG")})), 409)
		f.adminOK(a.UpdateRule(f.ctx, "t", "s", admin.RuleProperties{Name: "big", Filter: &admin.FalseFilter{}}))
		f.adminOK(a.DeleteRule(f.ctx, "t", "s", "$default", nil))
		f.equal(f.adminRules("t", "s"), []admin.RuleProperties{{Name: "Big", Filter: &admin.FalseFilter{}}})
	})
}

func TestAPagerWithNoPageSizeEndsInAnEmptyPage(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(servicebus.Queue{Name: "a"}, servicebus.Queue{Name: "b"}, servicebus.Queue{Name: "c"})
		for size, want := range map[int32][]int{0: {3, 0}, 2: {2, 1}, 3: {3}, 4: {3}} {
			var got []int
			for pager := f.admin().NewListQueuesPager(&admin.ListQueuesOptions{MaxPageSize: size}); pager.More(); {
				page, err := pager.NextPage(f.ctx)
				f.ok(err)
				got = append(got, len(page.Queues))
			}
			f.equal(got, want)
		}
	})
}

func TestTextsMayBeLongerThanAMQPsProperties(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		long := strings.Repeat("x", 1000)
		f.ensure(filtered("s", filter.SQL{Expression: "sys.CorrelationId = @id", Parameters: map[string]any{"@id": long}}))
		sent := &servicebus.Message{MessageID: new("id"), CorrelationID: &long, ContentType: &long, ReplyTo: &long, To: &long}
		f.send("t", &servicebus.Message{CorrelationID: new(long[:255])}, sent)
		r := f.receiver("t/s")
		f.equal(len(f.peek(r, math.MaxInt32, nil)), 1)
		f.ok(r.DeadLetterMessage(f.ctx, f.receiveOne(r), nil))
		f.equal(f.receiveOne(f.deadReceiver("t/s")).Message(), sent)
	})
}
