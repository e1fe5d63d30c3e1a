package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/otelbus"
)

// otelFixture is a fixture whose client is observed.
type otelFixture struct {
	*fixture
	tracer  trace.Tracer
	spans   *tracetest.InMemoryExporter
	metrics *sdkmetric.ManualReader
}

func otelObserve(f *fixture) otelFixture {
	o := otelFixture{fixture: new(*f), spans: tracetest.NewInMemoryExporter(), metrics: sdkmetric.NewManualReader()}
	traces := sdktrace.NewTracerProvider(sdktrace.WithSyncer(o.spans))
	o.tracer = traces.Tracer("test")
	observer, err := otelbus.NewObserver(&otelbus.Options{TracerProvider: traces, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.metrics))})
	f.ok(err)
	o.Client, err = servicebus.NewClientFromConnectionString(f.url, &servicebus.ClientOptions{Observer: observer})
	f.ok(err)
	f.t.Cleanup(func() { f.ok(o.Close(context.WithoutCancel(f.ctx))) })
	return o
}

func otelValue(attributes []attribute.KeyValue, key attribute.Key) string {
	if i := slices.IndexFunc(attributes, func(a attribute.KeyValue) bool { return a.Key == key }); i >= 0 {
		return fmt.Sprint(attributes[i].Value.AsInterface())
	}
	return "-"
}

// ended gives each span's name and kind, and its values for keys.
func (o otelFixture) ended(keys ...attribute.Key) (lines []string) {
	for _, span := range o.spans.GetSpans() {
		line := span.Name + " " + span.SpanKind.String()
		for _, key := range keys {
			line += " " + otelValue(span.Attributes, key)
		}
		lines = append(lines, line)
	}
	return lines
}

// counts gives each series' name, operation, error and count.
func (o otelFixture) counts() (lines []string) {
	var all metricdata.ResourceMetrics
	o.ok(o.metrics.Collect(o.ctx, &all))
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(set attribute.Set, count any) {
			a := set.ToSlice()
			lines = append(lines, fmt.Sprintf("%s %s %s %d", m.Name, otelValue(a, "messaging.operation.name"), otelValue(a, "error.type"), count))
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Count)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func TestOtelFollowsAMessageThroughAProcessor(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		o := otelObserve(f)
		f.ensure(servicebus.Subscription{Topic: "t", Name: "s"})
		ctx, request := o.tracer.Start(f.ctx, "request")
		m := &servicebus.Message{MessageID: new("id"), ApplicationProperties: map[string]any{"own": "x"}}
		f.ok(o.sender("t").SendMessage(ctx, m, nil))
		f.equal(m.ApplicationProperties, map[string]any{"own": "x"})

		var log procLog
		o.ctx, _ = o.tracer.Start(f.ctx, "main")
		run := procOn(o.fixture, "t/s", &procOptions{RetryDelay: procDelay(50 * time.Millisecond)}, func(ctx context.Context, m *procMessage) error {
			if log.add("%v", trace.SpanContextFromContext(ctx).SpanID()); m.DeliveryCount == 1 {
				panic("boom")
			}
			return nil
		})
		log.await(f, 2)
		run.stop()

		f.equal(o.ended("messaging.system", "messaging.operation.type", "messaging.destination.subscription.name", "messaging.message.id", "error.type"), []string{
			"send t producer rabbitmq send - id -",
			"process t consumer rabbitmq process s id panic",
			"abandon t client rabbitmq settle s id -",
			"process t consumer rabbitmq process s id -",
			"complete t client rabbitmq settle s id -",
		})
		spans := o.spans.GetSpans()
		id := func(i int) trace.SpanID { return spans[i].SpanContext.SpanID() }
		for i, parent := range []trace.SpanID{request.SpanContext().SpanID(), id(0), id(1), id(0), id(3)} {
			f.equal([]any{spans[i].Parent.SpanID(), spans[i].SpanContext.TraceID()}, []any{parent, request.SpanContext().TraceID()})
		}
		f.equal(log.all(), []string{id(1).String(), id(3).String()})
		f.equal([]any{spans[1].Links[0].SpanContext.SpanID(), spans[1].Status.Code}, []any{id(0), codes.Error})
		f.equal(otelValue(spans[0].Attributes, "server.port") == "-", f.offline)
		f.equal(o.counts(), []string{
			"messaging.client.consumed.messages process - 2",
			"messaging.client.operation.duration abandon - 1",
			"messaging.client.operation.duration complete - 1",
			"messaging.client.operation.duration send - 1",
			"messaging.client.sent.messages send - 1",
			"messaging.process.duration process - 1",
			"messaging.process.duration process panic 1",
		})
	})
}

func TestOtelCoversEverySend(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		o := otelObserve(f)
		r, sender := f.queue(servicebus.Settings{}), o.sender("q")
		batch, err := sender.NewMessageBatch(f.ctx, nil)
		f.ok(err)
		f.ok(errors.Join(batch.AddMessage(about("a"), nil), batch.AddMessage(about("b"), nil)))
		f.ok(sender.SendMessageBatch(f.ctx, batch, nil))
		f.ok(sender.SendMessageBatch(f.ctx, batch, nil))
		f.ok(sender.SendAMQPAnnotatedMessage(f.ctx, &servicebus.AMQPAnnotatedMessage{Body: servicebus.AMQPAnnotatedMessageBody{Data: [][]byte{{1}}}}, nil))
		numbers := o.schedule("q", time.Now().Add(100*time.Millisecond), about("later"))
		f.failsWith(o.sender("missing").SendMessage(f.ctx, about("x"), nil), servicebus.CodeNotFound)

		f.equal(o.ended("messaging.batch.message_count", "error.type"), []string{
			"send q producer 2 -", "send q producer 2 -", "send q producer - -", "schedule q producer - -", "send missing producer - notfound",
		})
		got, spans := f.receive(r, 6), o.spans.GetSpans()
		for i, span := range []int{0, 0, 1, 1, 2, 3} {
			f.equal(trace.SpanContextFromContext(otelbus.Extract(f.ctx, got[i], nil)).SpanID(), spans[span].SpanContext.SpanID())
		}
		f.equal(*got[5].SequenceNumber, numbers[0])
		f.equal(o.counts()[3:], []string{
			"messaging.client.sent.messages schedule - 1",
			"messaging.client.sent.messages send - 5",
			"messaging.client.sent.messages send notfound 1",
		})

		// A message keeps its own context, and one with no room for any is still sent.
		for _, properties := range []map[string]any{{"traceparent": "mine"}, {"big": strings.Repeat("x", 64<<10-40)}} {
			o.send("q", &servicebus.Message{ApplicationProperties: properties})
			f.equal(f.receiveOne(r).ApplicationProperties, properties)
		}
	})
}

func TestOtelCoversReceivingAndSettling(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		o := otelObserve(f)
		f.queue(withSessions)
		o.send("q", inSession("s", "a", "b")...)
		r := o.accept("s")
		got, err := r.ReceiveMessages(f.ctx, 2, &servicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: receiveDeadline})
		f.ok(err)
		f.ok(r.DeferMessage(f.ctx, got[0], nil))
		f.ok(r.DeadLetterMessage(f.ctx, got[1], nil))
		deferred, err := r.ReceiveDeferredMessages(f.ctx, []int64{*got[0].SequenceNumber}, nil)
		f.ok(err)
		f.ok(r.CompleteMessage(f.ctx, deferred[0], nil))
		f.failsWith(r.AbandonMessage(f.ctx, &servicebus.ReceivedMessage{}, nil), servicebus.CodeLockLost)
		f.holds(r)
		_, err = o.receiver("missing").ReceiveMessages(f.ctx, 1, nil)
		f.failsWith(err, servicebus.CodeNotFound)

		f.equal(o.ended("messaging.batch.message_count", "error.type"), []string{
			"send q producer 2 -", "receive q client 2 -", "defer q client - -", "dead_letter q client - -", "receive q client 1 -",
			"complete q client - -", "abandon q client - locklost", "receive q client 0 -", "receive missing client 0 notfound",
		})
		spans := o.spans.GetSpans()
		f.equal(len(spans[1].Links), 2)
		for _, link := range spans[1].Links {
			f.equal(link.SpanContext.SpanID(), spans[0].SpanContext.SpanID())
		}
		f.equal(o.counts()[0], "messaging.client.consumed.messages receive - 3")
	})
}
