package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/broker/management"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/admin"
)

const adminNever = "P10675199DT2H48M5.4775807S"

func adminDefaultQueue() admin.QueueProperties {
	return admin.QueueProperties{
		LockDuration: new("PT1M"), MaxSizeInMegabytes: new(int32(1024)), MaxDeliveryCount: new(int32(10)),
		RequiresDuplicateDetection: new(false), DuplicateDetectionHistoryTimeWindow: new("PT10M"),
		RequiresSession: new(false), EnablePartitioning: new(false), EnableBatchedOperations: new(true),
		DefaultMessageTimeToLive: new(adminNever), DeadLetteringOnMessageExpiration: new(true), AutoDeleteOnIdle: new(adminNever),
		Status: new(admin.EntityStatusActive), MaxMessageSizeInKilobytes: new(int64(16384)),
	}
}

func adminDefaultTopic() admin.TopicProperties {
	return admin.TopicProperties{
		MaxSizeInMegabytes: new(int32(1024)), RequiresDuplicateDetection: new(false), DuplicateDetectionHistoryTimeWindow: new("PT10M"),
		EnablePartitioning: new(false), EnableBatchedOperations: new(true), SupportOrdering: new(true),
		DefaultMessageTimeToLive: new(adminNever), AutoDeleteOnIdle: new(adminNever),
		Status: new(admin.EntityStatusActive), MaxMessageSizeInKilobytes: new(int64(16384)),
	}
}

func adminDefaultSubscription() admin.SubscriptionProperties {
	return admin.SubscriptionProperties{
		LockDuration: new("PT1M"), MaxDeliveryCount: new(int32(10)), RequiresSession: new(false), EnableBatchedOperations: new(true),
		DefaultMessageTimeToLive: new(adminNever), DeadLetteringOnMessageExpiration: new(true), AutoDeleteOnIdle: new(adminNever),
		EnableDeadLetteringOnFilterEvaluationExceptions: new(true), Status: new(admin.EntityStatusActive),
	}
}

func (f *fixture) admin() *admin.Client {
	f.t.Helper()
	client, err := admin.NewClientFromConnectionString(f.url, nil)
	f.ok(err)
	return client
}

// adminOK is ok for a call whose response is of no interest.
func (f *fixture) adminOK(_ any, err error) {
	f.t.Helper()
	f.ok(err)
}

func adminErr(_ any, err error) error { return err }

// adminRefuses wants an unwrapped ResponseError, with parts both in its text and in its response's body.
func (f *fixture) adminRefuses(err error, status int, parts ...string) {
	f.t.Helper()
	refusal, ok := err.(*azcore.ResponseError) //nolint:errorlint // Programs use a type assertion too.
	if !ok || refusal.StatusCode != status || refusal.RawResponse.StatusCode != status || refusal.RawResponse.Request.URL == nil {
		f.t.Fatalf("got error %v, want status %d", err, status)
	}
	body, readErr := io.ReadAll(refusal.RawResponse.Body)
	f.ok(readErr)
	f.fails(errors.New(string(body)), parts...)
	f.fails(err, parts...)
}

func (f *fixture) adminDescribe(ref mapping.Ref) mapping.Definition {
	f.t.Helper()
	e, err := core.BusOf(f.Client).Entities.Describe(f.ctx, ref)
	f.ok(err)
	return e.Definition
}

func adminPages[Page any](f *fixture, pager *runtime.Pager[Page]) (pages []Page) {
	f.t.Helper()
	for pager.More() {
		page, err := pager.NextPage(f.ctx)
		f.ok(err)
		pages = append(pages, page)
	}
	return pages
}

func TestAdminDefaultsAreTheDocumentedLayout(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		a := f.admin()
		for _, spelled := range []bool{false, true} {
			var (
				queue               admin.QueueProperties
				topic               admin.TopicProperties
				plain, withARuleSet admin.SubscriptionProperties
			)
			if spelled {
				queue, topic, plain, withARuleSet = adminDefaultQueue(), adminDefaultTopic(), adminDefaultSubscription(), adminDefaultSubscription()
				queue.LockDuration, queue.ForwardTo, queue.UserMetadata = new("PT60S"), new(""), new("")
				plain.DefaultRule = &admin.RuleProperties{Name: "$Default", Filter: &admin.TrueFilter{}}
			}
			withARuleSet.DefaultRule = &admin.RuleProperties{Filter: &admin.CorrelationFilter{Subject: new("v")}}

			q, err := a.CreateQueue(f.ctx, "Q", &admin.CreateQueueOptions{Properties: &queue})
			f.ok(err)
			f.equal(q, admin.CreateQueueResponse{QueueName: "Q", QueueProperties: adminDefaultQueue()})
			tp, err := a.CreateTopic(f.ctx, "T", &admin.CreateTopicOptions{Properties: &topic})
			f.ok(err)
			f.equal(tp, admin.CreateTopicResponse{TopicName: "T", TopicProperties: adminDefaultTopic()})
			s, err := a.CreateSubscription(f.ctx, "T", "S", &admin.CreateSubscriptionOptions{Properties: &plain})
			f.ok(err)
			f.equal(s, admin.CreateSubscriptionResponse{TopicName: "T", SubscriptionName: "S", SubscriptionProperties: adminDefaultSubscription()})
			f.adminOK(a.CreateSubscription(f.ctx, "T", "F", &admin.CreateSubscriptionOptions{Properties: &withARuleSet}))

			// Nor does an update that changes nothing store anything.
			f.adminOK(a.UpdateQueue(f.ctx, "Q", q.QueueProperties, nil))
			f.adminOK(a.UpdateTopic(f.ctx, "T", tp.TopicProperties, nil))
			f.adminOK(a.UpdateSubscription(f.ctx, "T", "F", withARuleSet, nil))
			f.equal(f.objects(), documentedLayout)

			f.adminOK(a.DeleteSubscription(f.ctx, "T", "F", nil))
			f.equal(f.objects(), without(documentedLayout, "T_F", "T-FE"))
			f.adminOK(a.DeleteTopic(f.ctx, "T", nil))
			f.adminOK(a.DeleteQueue(f.ctx, "Q", nil))
			f.equal(f.objects(), []string{})
		}
	})
}

func TestAdminPropertiesRoundTrip(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		a := f.admin()
		topic := admin.TopicProperties{
			MaxSizeInMegabytes: new(int32(2048)), RequiresDuplicateDetection: new(false), DuplicateDetectionHistoryTimeWindow: new("PT20S"),
			EnablePartitioning: new(true), EnableBatchedOperations: new(false), SupportOrdering: new(false),
			DefaultMessageTimeToLive: new("P14D"), AutoDeleteOnIdle: new("P1D"), UserMetadata: new("<a & b>"),
			Status: new(admin.EntityStatusSendDisabled), MaxMessageSizeInKilobytes: new(int64(256)),
		}
		f.adminOK(a.CreateTopic(f.ctx, "t", &admin.CreateTopicOptions{Properties: &topic}))
		gotTopic, err := a.GetTopic(f.ctx, "t", nil)
		f.ok(err)
		f.equal(gotTopic, &admin.GetTopicResponse{TopicName: "t", TopicProperties: topic})
		gotTopic.Status, topic.Status = new(admin.EntityStatusActive), new(admin.EntityStatusActive)
		f.adminOK(a.UpdateTopic(f.ctx, "t", gotTopic.TopicProperties, nil))
		f.equal(adminPages(f, a.NewListTopicsPager(nil))[0].Topics, []admin.TopicItem{{TopicName: "t", TopicProperties: topic}})

		queue := admin.QueueProperties{
			LockDuration: new("PT45S"), MaxSizeInMegabytes: new(int32(5120)), MaxDeliveryCount: new(int32(3)),
			RequiresDuplicateDetection: new(true), DuplicateDetectionHistoryTimeWindow: new("PT4H"),
			RequiresSession: new(true), EnablePartitioning: new(true), EnableBatchedOperations: new(false),
			DefaultMessageTimeToLive: new("PT6H"), DeadLetteringOnMessageExpiration: new(false), AutoDeleteOnIdle: new("PT10M"),
			Status: new(admin.EntityStatusReceiveDisabled), MaxMessageSizeInKilobytes: new(int64(1024)),
			ForwardDeadLetteredMessagesTo: new("sb://example.net/t"), UserMetadata: new("mine"),
		}
		f.adminOK(a.CreateQueue(f.ctx, "q", &admin.CreateQueueOptions{Properties: &queue}))
		gotQueue, err := a.GetQueue(f.ctx, "q", nil)
		f.ok(err)
		f.equal(gotQueue, &admin.GetQueueResponse{QueueName: "q", QueueProperties: queue})
		gotQueue.MaxDeliveryCount, queue.MaxDeliveryCount = new(int32(4)), new(int32(4))
		updated, err := a.UpdateQueue(f.ctx, "q", gotQueue.QueueProperties, nil)
		f.ok(err)
		f.equal(updated, admin.UpdateQueueResponse{QueueName: "q", QueueProperties: queue})
		f.equal(f.adminDescribe(mapping.QueueRef("q")).Settings, mapping.Settings{
			LockDuration: 45 * time.Second, MaxDeliveryCount: 4, DuplicateWindow: 4 * time.Hour, RequiresSession: true,
			TimeToLive: 6 * time.Hour, DropExpired: true, AutoDeleteOnIdle: 10 * time.Minute, Status: mapping.ReceiveDisabled,
			MaxMessageSize: 1 << 20, ForwardDeadLettersTo: "t",
			Metadata: map[string]string{
				"UserMetadata": "mine", "MaxSizeInMegabytes": "5120", "EnablePartitioning": "true", "EnableBatchedOperations": "false",
				"ForwardDeadLetteredMessagesTo": "sb://example.net/t",
			},
		})

		f.adminOK(a.CreateTopic(f.ctx, "onward", nil))
		subscription := admin.SubscriptionProperties{
			LockDuration: new("PT5M"), MaxDeliveryCount: new(int32(1)), RequiresSession: new(false), EnableBatchedOperations: new(false),
			DefaultMessageTimeToLive: new("PT1H30M"), DeadLetteringOnMessageExpiration: new(false), AutoDeleteOnIdle: new("PT1H"),
			EnableDeadLetteringOnFilterEvaluationExceptions: new(false), Status: new(admin.EntityStatusDisabled),
			ForwardTo: new("onward"), ForwardDeadLetteredMessagesTo: new("onward"), UserMetadata: new("yours"),
		}
		f.adminOK(a.CreateSubscription(f.ctx, "t", "s", &admin.CreateSubscriptionOptions{Properties: &subscription}))
		gotSubscription, err := a.GetSubscription(f.ctx, "t", "s", nil)
		f.ok(err)
		f.equal(gotSubscription, &admin.GetSubscriptionResponse{TopicName: "t", SubscriptionName: "s", SubscriptionProperties: subscription})

		// Nil is the default again, where the setting may change.
		f.adminOK(a.UpdateSubscription(f.ctx, "t", "s", admin.SubscriptionProperties{}, nil))
		subscription = adminDefaultSubscription()
		subscription.DeadLetteringOnMessageExpiration = new(false)
		gotSubscription, err = a.GetSubscription(f.ctx, "t", "s", nil)
		f.ok(err)
		f.equal(gotSubscription.SubscriptionProperties, subscription)
		f.adminRefuses(adminErr(a.UpdateQueue(f.ctx, "q", admin.QueueProperties{RequiresSession: new(true)}, nil)), 400, `queue "q"`, "RequiresDuplicateDetection")
		f.adminRefuses(adminErr(a.UpdateQueue(f.ctx, "q", admin.QueueProperties{RequiresDuplicateDetection: new(true)}, nil)), 400, "RequiresSession", "fixed")
	})
}

func TestAdminUpdateKeepsMessagesAndOtherSettings(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		a := f.admin()
		queue := servicebus.Settings{MaxMessageSize: 1000, Metadata: map[string]string{"owner": "me"}}
		f.ensure(servicebus.Queue{Name: "q", Settings: queue}, servicebus.Topic{Name: "t", Settings: servicebus.Settings{CaptureUnrouted: true}},
			servicebus.FilteredSubscription{Topic: "t", Name: "s", Value: "v"})
		f.send("q", texts("a", "b")...)
		f.send("t", about("v"))

		got, err := a.GetQueue(f.ctx, "q", nil)
		f.ok(err)
		got.MaxDeliveryCount, queue.MaxDeliveryCount = new(int32(1)), 1
		f.adminOK(a.UpdateQueue(f.ctx, "q", got.QueueProperties, nil))
		f.adminOK(a.UpdateTopic(f.ctx, "t", admin.TopicProperties{UserMetadata: new("x")}, nil))
		f.adminOK(a.UpdateSubscription(f.ctx, "t", "s", admin.SubscriptionProperties{LockDuration: new("PT2M")}, nil))
		f.equal(f.adminDescribe(mapping.QueueRef("q")).Settings, queue)
		f.equal(f.adminDescribe(mapping.TopicRef("t")).Settings.CaptureUnrouted, true)

		other := f.elsewhere()
		r := other.receiver("q")
		f.ok(r.AbandonMessage(f.ctx, other.receiveOne(r), nil))
		other.holds(r, "b")
		f.equal(other.take(other.deadReceiver("q"), 1), []string{"a"})
		f.send("t", about("other"), about("v"))
		other.holds(other.receiver("t/s"), "v", "v")
	})
}

func TestAdminStatusStopsSendersAndReceivers(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		a := f.admin()
		f.adminOK(a.CreateQueue(f.ctx, "q", nil))
		switchTo := func(status admin.EntityStatus) *fixture {
			f.adminOK(a.UpdateQueue(f.ctx, "q", admin.QueueProperties{Status: &status}, nil))
			return f.elsewhere()
		}
		other := switchTo(admin.EntityStatusReceiveDisabled)
		other.send("q", texts("a")...)
		f.fails(adminErr(other.receiver("q").ReceiveMessages(f.within(receiveDeadline), 1, nil)), `queue "q"`, "Disabled")

		other = switchTo(admin.EntityStatusSendDisabled)
		f.fails(other.sender("q").SendMessage(f.ctx, about("refused"), nil), `"q"`, "Disabled")
		other.holds(other.receiver("q"), "a")

		other = switchTo(admin.EntityStatusActive)
		other.send("q", texts("b")...)
		f.equal(other.take(other.receiver("q"), 1), []string{"b"})
	})
}

func TestAdminMissesAndConflicts(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		f.ensure(fourEntities...)
		a, ctx := f.admin(), f.ctx
		absent := func(response any, err error) {
			f.t.Helper()
			f.ok(err)
			f.equal(fmt.Sprint(response), "<nil>")
		}
		absent(a.GetQueue(ctx, "T", nil))
		absent(a.GetQueueRuntimeProperties(ctx, "T_S", nil))
		absent(a.GetTopic(ctx, "Q", nil))
		absent(a.GetTopicRuntimeProperties(ctx, "T-FE", nil))
		absent(a.GetSubscription(ctx, "none", "S", nil))
		absent(a.GetSubscriptionRuntimeProperties(ctx, "T", "none", nil))
		absent(a.GetRule(ctx, "T", "S", "none", nil))
		absent(a.GetRule(ctx, "T", "none", "$Default", nil))

		f.adminRefuses(adminErr(a.UpdateQueue(ctx, "q", admin.QueueProperties{}, nil)), 404, `queue "q"`, `has queue "Q"`)
		f.adminRefuses(adminErr(a.DeleteQueue(ctx, "T", nil)), 404, `queue "T"`)
		f.adminRefuses(adminErr(a.UpdateTopic(ctx, "none", admin.TopicProperties{}, nil)), 404, `topic "none"`)
		f.adminRefuses(adminErr(a.DeleteTopic(ctx, "Q", nil)), 404, `topic "Q"`)
		f.adminRefuses(adminErr(a.CreateSubscription(ctx, "t", "new", nil)), 404, `topic "t"`, `has topic "T"`)
		f.adminRefuses(adminErr(a.DeleteSubscription(ctx, "T", "none", nil)), 404, `subscription "none"`)
		f.adminRefuses(adminErr(a.NewListSubscriptionsPager("none", nil).NextPage(ctx)), 404, `topic "none"`)
		f.adminRefuses(adminErr(a.NewListRulesPager("T", "none", nil).NextPage(ctx)), 404, `subscription "none"`)
		f.adminRefuses(adminErr(a.CreateRule(ctx, "T", "none", nil)), 404, `subscription "none"`)
		f.adminRefuses(adminErr(a.UpdateRule(ctx, "T", "S", admin.RuleProperties{Name: "r"})), 404, `subscription "S"`, `rule "r"`)
		f.adminRefuses(adminErr(a.DeleteRule(ctx, "T", "S", "none", nil)), 404, `rule "none"`)

		f.adminRefuses(adminErr(a.CreateQueue(ctx, "Q", nil)), 409, `queue "Q"`, "already exists")
		f.adminRefuses(adminErr(a.CreateTopic(ctx, "T", nil)), 409, `topic "T"`)
		f.adminRefuses(adminErr(a.CreateSubscription(ctx, "T", "F", nil)), 409, `subscription "F"`)
		f.adminRefuses(adminErr(a.CreateRule(ctx, "T", "S", nil)), 409, `subscription "S"`, `rule "$Default"`)
		f.adminRefuses(adminErr(a.CreateTopic(ctx, "Q", nil)), 409, `queue "Q"`, `topic "Q"`)
		f.adminRefuses(adminErr(a.CreateQueue(ctx, "T_S", nil)), 400, `subscription "S"`, "both need")

		f.adminRefuses(adminErr(a.CreateQueue(ctx, "new", &admin.CreateQueueOptions{Properties: &admin.QueueProperties{ForwardTo: new("none")}})), 400, `"none"`)
		f.adminRefuses(adminErr(a.CreateRule(ctx, "T", "S", &admin.CreateRuleOptions{Name: new("r"), Filter: &admin.SQLFilter{Expression: "a = = 1"}})), 400, `rule "r"`, "column 5")
		f.adminRefuses(adminErr(a.UpdateSubscription(ctx, "T", "F", admin.SubscriptionProperties{DefaultRule: &admin.RuleProperties{}}, nil)), 400, "DefaultRule", "UpdateRule")
		f.adminRefuses(adminErr(a.UpdateQueue(ctx, "Q", admin.QueueProperties{DeadLetteringOnMessageExpiration: new(false)}, nil)), 400, "DeadLetteringOnMessageExpiration")
		f.equal(f.objects(), documentedLayout)
	})
}

func TestAdminPagers(t *testing.T) {
	conform(t, func(_ *testing.T, f *fixture) {
		a := f.admin()
		f.equal(adminPages(f, a.NewListQueuesPager(nil)), []admin.ListQueuesResponse{{}})
		for _, name := range []string{"c", "a", "b"} {
			f.ensure(servicebus.Queue{Name: "q" + name}, servicebus.Topic{Name: "t" + name}, servicebus.Subscription{Topic: "ta", Name: name})
		}
		f.ensure(servicebus.Subscription{Topic: "tb", Name: "other"})

		var got []string
		add := func(page int, name string) { got = append(got, fmt.Sprint(page, name)) }
		for i, page := range adminPages(f, a.NewListQueuesRuntimePropertiesPager(&admin.ListQueuesRuntimePropertiesOptions{MaxPageSize: 2})) {
			for _, item := range page.QueueRuntimeProperties {
				add(i, item.QueueName)
			}
		}
		for i, page := range adminPages(f, a.NewListTopicsPager(&admin.ListTopicsOptions{MaxPageSize: 1})) {
			for _, item := range page.Topics {
				add(i, item.TopicName)
			}
		}
		for i, page := range adminPages(f, a.NewListTopicsRuntimePropertiesPager(&admin.ListTopicsRuntimePropertiesOptions{MaxPageSize: 2})) {
			for _, item := range page.TopicRuntimeProperties {
				add(i, fmt.Sprint(item.TopicName, "=", item.SubscriptionCount))
			}
		}
		for i, page := range adminPages(f, a.NewListSubscriptionsPager("ta", &admin.ListSubscriptionsOptions{MaxPageSize: 2})) {
			for _, item := range page.Subscriptions {
				add(i, item.TopicName+"/"+item.SubscriptionName)
			}
		}
		for i, page := range adminPages(f, a.NewListSubscriptionsRuntimePropertiesPager("ta", &admin.ListSubscriptionsRuntimePropertiesOptions{MaxPageSize: 1})) {
			for _, item := range page.SubscriptionRuntimeProperties {
				add(i, item.TopicName+"/"+item.SubscriptionName)
			}
		}
		f.equal(strings.Join(got, " "), "0qa 0qb 1qc 0ta 1tb 2tc 0ta=3 0tb=1 1tc=0 0ta/a 0ta/b 1ta/c 0ta/a 1ta/b 2ta/c")

		// Deleting on the way skips none.
		for pager := a.NewListQueuesPager(&admin.ListQueuesOptions{MaxPageSize: 1}); pager.More(); {
			page, err := pager.NextPage(f.ctx)
			f.ok(err)
			f.equal(len(page.Queues), 1)
			f.adminOK(a.DeleteQueue(f.ctx, page.Queues[0].QueueName, nil))
		}
		f.equal(adminPages(f, a.NewListQueuesPager(nil)), []admin.ListQueuesResponse{{}})
	})
}

func TestAdminSeesWhatRelativityDeclared(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		ch := f.plainChannel()
		for name, kind := range map[string]string{"Conversions": "fanout", "Conversions-FE": "direct", "Jobs": "fanout"} {
			f.ok(ch.ExchangeDeclare(name, kind, true, false, false, false, nil))
		}
		f.ok(ch.ExchangeBind("Conversions-FE", "", "Conversions", false, nil))
		queueType := testbroker.Endpoint(t, f.url).QueueType
		for _, b := range [][3]string{{"Conversions_All", "", "Conversions"}, {"Conversions_High", "high", "Conversions-FE"}, {"Jobs", "", "Jobs"}} {
			queue := b[0]
			f.ok(ch.ExchangeDeclare(queue+"-DLE", "fanout", true, false, false, false, nil))
			f.adminOK(ch.QueueDeclare(queue+"-DLQ", true, false, false, false, nil))
			f.ok(ch.QueueBind(queue+"-DLQ", "", queue+"-DLE", false, nil))
			f.adminOK(ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-dead-letter-exchange": queue + "-DLE", "x-queue-type": queueType}))
			f.ok(ch.QueueBind(queue, b[1], b[2], false, nil))
		}
		f.plainPublish(ch, "Conversions", "high", amqp.Publishing{Body: []byte("job")})

		a := f.admin()
		f.equal(adminPages(f, a.NewListQueuesPager(nil))[0].Queues, []admin.QueueItem{{QueueName: "Jobs", QueueProperties: adminDefaultQueue()}})
		f.equal(adminPages(f, a.NewListTopicsPager(nil))[0].Topics, []admin.TopicItem{{TopicName: "Conversions", TopicProperties: adminDefaultTopic()}})
		one := admin.SubscriptionRuntimeProperties{TotalMessageCount: 1, ActiveMessageCount: 1}
		f.equal(adminPages(f, a.NewListSubscriptionsRuntimePropertiesPager("Conversions", nil))[0].SubscriptionRuntimeProperties,
			[]admin.SubscriptionRuntimePropertiesItem{
				{TopicName: "Conversions", SubscriptionName: "All", SubscriptionRuntimeProperties: one},
				{TopicName: "Conversions", SubscriptionName: "High", SubscriptionRuntimeProperties: one},
			})
		f.equal(adminPages(f, a.NewListRulesPager("Conversions", "High", nil))[0].Rules,
			[]admin.RuleProperties{{Name: "$Default", Filter: &admin.CorrelationFilter{Subject: new("high")}}})

		f.adminOK(a.UpdateSubscription(f.ctx, "Conversions", "High", admin.SubscriptionProperties{LockDuration: new("PT2M")}, nil))
		f.holds(f.receiver("Conversions/High"), "job")
	})
}

func TestAdminRuntimeCounts(t *testing.T) {
	conform(t, func(t *testing.T, f *fixture) {
		a, start := f.admin(), time.Now().Add(-time.Second)
		f.ensure(servicebus.Queue{Name: "q", Settings: servicebus.Settings{LockDuration: 4 * time.Minute}},
			servicebus.Subscription{Topic: "t", Name: "s"}, servicebus.FilteredSubscription{Topic: "t", Name: "f", Value: "v"})
		f.send("t", about("v"), about("w"))
		f.adminOK(f.sender("t").ScheduleMessages(f.ctx, texts("later"), time.Now().Add(time.Hour), nil))
		f.adminOK(f.sender("q").ScheduleMessages(f.ctx, texts("later"), time.Now().Add(time.Hour), nil))
		f.send("q", texts("dead", "deferred", "locked", "ready")...)
		r := f.receiver("q")
		messages := f.receive(r, 3)
		f.ok(r.DeadLetterMessage(f.ctx, messages[0], nil))
		f.ok(r.DeferMessage(f.ctx, messages[1], nil))
		f.ok(r.Close(f.ctx))

		var queue *admin.GetQueueRuntimePropertiesResponse
		f.until("the statistics show the locked message", func() bool {
			time.Sleep(250 * time.Millisecond)
			var err error
			queue, err = a.GetQueueRuntimeProperties(f.ctx, "q", nil)
			f.ok(err)
			return queue.ActiveMessageCount == 3 && queue.SizeInBytes > 0
		})
		f.equal([]any{queue.QueueName, queue.DeadLetterMessageCount, queue.ScheduledMessageCount, queue.TotalMessageCount}, []any{"q", int32(1), int32(1), int64(5)})
		if queue.CreatedAt.Before(start) || queue.UpdatedAt.Before(queue.CreatedAt) {
			t.Errorf("created at %v and updated at %v, in a test that began at %v", queue.CreatedAt, queue.UpdatedAt, start)
		}

		subscription, err := a.GetSubscriptionRuntimeProperties(f.ctx, "t", "s", nil)
		f.ok(err)
		f.equal(subscription.SubscriptionRuntimeProperties, admin.SubscriptionRuntimeProperties{TotalMessageCount: 2, ActiveMessageCount: 2})
		topic, err := a.GetTopicRuntimeProperties(f.ctx, "t", nil)
		f.ok(err)
		topic.SizeInBytes = 0
		f.equal(topic.TopicRuntimeProperties, admin.TopicRuntimeProperties{SubscriptionCount: 2, SQLFilterCount: 1, CorrelationFilterCount: 1, ScheduledMessageCount: 1})
	})
}

func TestAdminWithAMQPAlone(t *testing.T) {
	onBroker(t, func(_ *testing.T, f *fixture) {
		a := f.withoutManagement().admin()
		f.adminOK(a.CreateQueue(f.ctx, "q", nil))
		f.adminOK(a.UpdateQueue(f.ctx, "q", admin.QueueProperties{LockDuration: new("PT2M")}, nil))
		f.adminOK(a.CreateTopic(f.ctx, "t", nil))
		f.adminOK(a.CreateSubscription(f.ctx, "t", "s", nil))
		f.send("q", texts("a")...)
		queue, err := a.GetQueueRuntimeProperties(f.ctx, "q", nil)
		f.ok(err)
		f.equal(queue.ActiveMessageCount, int32(1))

		// What it cannot see is an error, never an empty answer.
		f.fails(adminErr(a.NewListQueuesPager(nil).NextPage(f.ctx)), "management API")
		f.fails(adminErr(a.GetRule(f.ctx, "t", "s", "$Default", nil)), `subscription "s"`, "management API")
		f.fails(adminErr(a.NewListRulesPager("t", "s", nil).NextPage(f.ctx)), "management API")
	})
}

func TestAdminWithoutPermission(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	e := testbroker.Endpoint(t, f.url)
	api, user := management.New(e), "admin-test-"+e.VHost
	f.ok(api.Do(f.ctx, http.MethodPut, map[string]string{"password": "right-secret", "tags": ""}, nil, "users", user))
	t.Cleanup(func() { f.ok(api.Do(context.WithoutCancel(f.ctx), http.MethodDelete, nil, nil, "users", user)) })
	f.ok(api.Do(f.ctx, http.MethodPut, map[string]string{"configure": "^relbus", "write": ".*", "read": ".*"}, nil, "permissions", e.VHost, user))

	for password, cause := range map[string]string{"right-secret": "configure", "wrong-secret": user} {
		u, err := url.Parse(f.url)
		f.ok(err)
		u.User = url.UserPassword(user, password)
		_, err = newFixture(t, u.String()).admin().CreateQueue(f.ctx, "q", nil)
		f.adminRefuses(err, http.StatusUnauthorized, `queue "q"`, cause)
		f.equal(strings.Contains(err.Error(), password), false)
	}
	f.equal(f.objects(), []string{})
}

func TestAdminRetryOptions(t *testing.T) {
	t.Parallel()
	f, proxy := newFixture(t, testbroker.VHost(t)).proxied()
	var options admin.ClientOptions
	options.Retry.MaxRetries, options.Retry.RetryDelay, options.Retry.MaxRetryDelay = 5, time.Millisecond, -1
	a, err := admin.NewClientFromConnectionString(f.url, &options)
	f.ok(err)
	proxy.Refuse()
	f.failsWith(adminErr(a.GetNamespaceProperties(f.ctx, nil)), servicebus.CodeConnectionLost)
	f.equal(proxy.Dials(), 6)

	proxy.Accept()
	proxy.Freeze()
	options.Retry.MaxRetries, options.Retry.TryTimeout = 1, 500*time.Millisecond
	a, err = admin.NewClientFromConnectionString(f.url, &options)
	f.ok(err)
	_, err = a.GetQueue(f.ctx, "q", nil)
	f.equal(errors.Is(err, context.DeadlineExceeded), true)
	f.equal(proxy.Dials(), 8)
}

func TestAdminHoldsNothingBetweenCalls(t *testing.T) {
	conformAlone(t, func(t *testing.T, f *fixture) {
		a, before := f.admin(), goleak.IgnoreCurrent()
		f.adminOK(a.GetNamespaceProperties(f.ctx, nil))
		for _, name := range []string{"a", "b"} {
			f.adminOK(a.CreateQueue(f.ctx, name, &admin.CreateQueueOptions{Properties: &admin.QueueProperties{AutoDeleteOnIdle: new("PT5M")}}))
		}
		f.adminRefuses(adminErr(a.DeleteQueue(f.ctx, "none", nil)), 404)
		pager := a.NewListQueuesRuntimePropertiesPager(&admin.ListQueuesRuntimePropertiesOptions{MaxPageSize: 1})
		f.adminOK(pager.NextPage(f.ctx))
		f.equal(pager.More(), true)
		// An open connection, AMQP or HTTP, has a goroutine that reads it.
		goleak.VerifyNone(t, before)
	})
}

func TestAdminIgnoresEntityPath(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbroker.VHost(t))
	e := testbroker.Endpoint(t, f.url)
	a, err := admin.NewClientFromConnectionString(fmt.Sprintf(
		"Endpoint=sb://%s/%s?management=off;SharedAccessKeyName=%s;SharedAccessKey=%s;UseDevelopmentEmulator=%t;EntityPath=other",
		e.Hosts[0], e.VHost, e.User, e.Password, e.TLS == nil), nil)
	f.ok(err)
	f.adminOK(a.CreateTopic(f.ctx, "t", nil))
	f.equal(f.objects(), []string{"fanout t"})
}
