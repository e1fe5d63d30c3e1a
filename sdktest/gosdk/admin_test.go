package gosdk_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	azadmin "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/gateway/atom"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/testenv/testbroker"
	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/servicebus/admin"
)

var (
	adminTeam = auth.NewKey("team", auth.Manage, "ours", "our-topic")
	adminUser = auth.NewKey("user", auth.Send|auth.Listen)
)

// adminFixture is the admin protocol on a fixture's bus, with Azure's own admin client.
type adminFixture struct {
	*fixture
	server *httptest.Server
	host   string
	azure  *azadmin.Client
}

func conformAdmin(t *testing.T, test func(f adminFixture)) {
	conform(t, func(f *fixture) { test(newAdminFixture(f, f.library)) })
}

func newAdminFixture(base *fixture, client *servicebus.Client) adminFixture {
	keys, err := auth.NewKeyring(operator, adminTeam, adminUser)
	base.ok(err)
	f := adminFixture{fixture: base, server: httptest.NewTLSServer(atom.NewHandler(core.BusOf(client), keys, slog.New(slog.DiscardHandler)))}
	f.t.Cleanup(f.server.Close)
	f.host = f.server.Listener.Addr().String()
	f.azure = f.as(operator.ConnectionString(f.host, false))
	return f
}

func (f adminFixture) as(connectionString string) *azadmin.Client {
	client, err := azadmin.NewClientFromConnectionString(connectionString, &azadmin.ClientOptions{
		ClientOptions: azcore.ClientOptions{Transport: f.server.Client(), Retry: policy.RetryOptions{MaxRetries: -1}},
	})
	f.ok(err)
	return client
}

// answers returns a check of a call's results. Status 0 is success.
func (f adminFixture) answers(status int, parts ...string) func(any, error) {
	return func(_ any, err error) {
		f.t.Helper()
		if status == 0 {
			f.ok(err)
		} else if response, ok := errors.AsType[*azcore.ResponseError](err); !ok || response.StatusCode != status {
			f.t.Fatalf("got %v, want status %d", err, status)
		} else {
			f.fails(err, parts...)
		}
	}
}

func TestAdminQueue(t *testing.T) {
	conformAdmin(t, func(f adminFixture) {
		const name = "eu/Orders"
		f.ensure(servicebus.Queue{Name: "graveyard"})
		want := azadmin.QueueProperties{
			LockDuration: new("PT45S"), MaxSizeInMegabytes: new(int32(2048)), RequiresDuplicateDetection: new(true), RequiresSession: new(false),
			DefaultMessageTimeToLive: new("P1D"), DeadLetteringOnMessageExpiration: new(true), DuplicateDetectionHistoryTimeWindow: new("PT5M"),
			MaxDeliveryCount: new(int32(3)), EnableBatchedOperations: new(false), Status: new(azadmin.EntityStatusActive), AutoDeleteOnIdle: new("P7D"),
			EnablePartitioning: new(true), UserMetadata: new(`<a href="x">&amp;`), MaxMessageSizeInKilobytes: new(int64(1024)),
			ForwardDeadLetteredMessagesTo: new("sb://" + f.host + "/graveyard"),
		}
		created, err := f.azure.CreateQueue(f.ctx, name, &azadmin.CreateQueueOptions{Properties: &want})
		f.ok(err)
		f.equal(created, azadmin.CreateQueueResponse{QueueName: name, QueueProperties: want})
		f.answers(409)(f.azure.CreateQueue(f.ctx, name, nil))
		f.answers(409)(f.azure.CreateTopic(f.ctx, name, nil))

		want.MaxDeliveryCount, want.ForwardDeadLetteredMessagesTo = new(int32(5)), nil
		f.answers(0)(f.azure.UpdateQueue(f.ctx, name, want, nil))
		got, err := f.azure.GetQueue(f.ctx, name, nil)
		f.ok(err)
		f.equal(got.QueueProperties, want)
		library, err := admin.NewClientFromConnectionString(f.url, nil)
		f.ok(err)
		same, err := library.GetQueue(f.ctx, name, nil)
		f.ok(err)
		f.equal(*same.MaxDeliveryCount, int32(5))

		want.RequiresSession = new(true)
		f.answers(400)(f.azure.UpdateQueue(f.ctx, name, want, nil))
		f.answers(404)(f.azure.UpdateQueue(f.ctx, "absent", want, nil))
		want.AuthorizationRules = []azadmin.AuthorizationRule{{KeyName: new("k"), AccessRights: []azadmin.AccessRight{azadmin.AccessRightSend}}}
		f.answers(400, "key file")(f.azure.CreateQueue(f.ctx, "keyed", &azadmin.CreateQueueOptions{Properties: &want}))

		f.answers(0)(f.azure.DeleteQueue(f.ctx, name, nil))
		f.answers(404)(f.azure.DeleteQueue(f.ctx, name, nil))
		got, err = f.azure.GetQueue(f.ctx, name, nil)
		f.ok(err)
		f.equal(got == nil, true)
	})
}

func TestAdminTopicSubscriptionAndRules(t *testing.T) {
	conformAdmin(t, func(f adminFixture) {
		topic, err := f.azure.CreateTopic(f.ctx, "events", &azadmin.CreateTopicOptions{Properties: &azadmin.TopicProperties{SupportOrdering: new(false)}})
		f.ok(err)
		topic.UserMetadata = new("changed")
		f.answers(0)(f.azure.UpdateTopic(f.ctx, "events", topic.TopicProperties, nil))
		gotTopic, err := f.azure.GetTopic(f.ctx, "events", nil)
		f.ok(err)
		f.equal(gotTopic.TopicProperties, topic.TopicProperties)
		f.equal(*gotTopic.SupportOrdering, false)

		first := azadmin.RuleProperties{Name: "first", Filter: &azadmin.FalseFilter{}}
		sub, err := f.azure.CreateSubscription(f.ctx, "events", "audit", &azadmin.CreateSubscriptionOptions{Properties: &azadmin.SubscriptionProperties{DefaultRule: &first}})
		f.ok(err)
		sub.EnableDeadLetteringOnFilterEvaluationExceptions, sub.LockDuration = new(false), new("PT30S")
		f.answers(0)(f.azure.UpdateSubscription(f.ctx, "events", "audit", sub.SubscriptionProperties, nil))
		gotSub, err := f.azure.GetSubscription(f.ctx, "events", "audit", nil)
		f.ok(err)
		f.equal(gotSub.SubscriptionProperties, sub.SubscriptionProperties)
		f.answers(404)(f.azure.CreateSubscription(f.ctx, "absent", "audit", nil))

		values := map[string]any{"s": "a<b", "n": int64(7), "d": 1.5, "b": true}
		want := []azadmin.RuleProperties{
			{Name: "correlation", Filter: &azadmin.CorrelationFilter{
				CorrelationID: new("c"), MessageID: new("m"), To: new("to"), ReplyTo: new("r"), Subject: new("s"),
				SessionID: new("id"), ReplyToSessionID: new("rs"), ContentType: new("text/plain"), ApplicationProperties: values,
			}},
			first,
			{
				Name: "sql", Filter: &azadmin.SQLFilter{Expression: "n > @least", Parameters: map[string]any{"@least": int64(5)}},
				Action: &azadmin.SQLAction{Expression: "SET seen = @by; SET at = @at", Parameters: map[string]any{"@by": "audit", "@at": time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}},
			},
		}
		f.answers(0)(f.azure.CreateRule(f.ctx, "events", "audit", &azadmin.CreateRuleOptions{Name: new("correlation"), Filter: want[0].Filter}))
		f.answers(0)(f.azure.CreateRule(f.ctx, "events", "audit", &azadmin.CreateRuleOptions{Name: new("sql")}))
		f.answers(0)(f.azure.UpdateRule(f.ctx, "events", "audit", want[2]))
		f.answers(409)(f.azure.CreateRule(f.ctx, "events", "audit", &azadmin.CreateRuleOptions{Name: new("sql")}))
		f.answers(400, "bad")(f.azure.CreateRule(f.ctx, "events", "audit", &azadmin.CreateRuleOptions{Name: new("bad"), Filter: &azadmin.SQLFilter{Expression: "n >"}}))
		f.answers(0)(f.azure.CreateRule(f.ctx, "events", "audit", &azadmin.CreateRuleOptions{}))
		f.answers(0)(f.azure.DeleteRule(f.ctx, "events", "audit", "$Default", nil))
		f.answers(404)(f.azure.DeleteRule(f.ctx, "events", "audit", "$Default", nil))
		var rules []azadmin.RuleProperties
		for pager := f.azure.NewListRulesPager("events", "audit", &azadmin.ListRulesOptions{MaxPageSize: 2}); pager.More(); {
			page, err := pager.NextPage(f.ctx)
			f.ok(err)
			rules = append(rules, page.Rules...)
		}
		f.equal(rules, want)

		for _, n := range []int{1, 9} {
			f.ok(f.sender("events").SendMessage(f.ctx, &azservicebus.Message{ApplicationProperties: map[string]any{"n": n}}, nil))
		}
		receiver, err := f.NewReceiverForSubscription("events", "audit", nil)
		f.ok(err)
		received, err := receiver.ReceiveMessages(f.ctx, 1, nil)
		f.ok(err)
		f.equal(received[0].ApplicationProperties["n"], int64(9))
		f.equal(received[0].ApplicationProperties["seen"], "audit")

		f.answers(0)(f.azure.DeleteTopic(f.ctx, "events", nil))
		gotSub, err = f.azure.GetSubscription(f.ctx, "events", "audit", nil)
		f.ok(err)
		f.equal(gotSub == nil, true)
	})
}

func TestAdminShowsAPatternAndKeepsIt(t *testing.T) {
	conformAdmin(t, func(f adminFixture) {
		f.ensure(servicebus.Subscription{Topic: "events", Name: "eu"})
		library, err := admin.NewClientFromConnectionString(f.url, nil)
		f.ok(err)
		f.answers(0)(library.UpdateRule(f.ctx, "events", "eu", admin.RuleProperties{Filter: &admin.PatternFilter{Pattern: "eu.#"}}))
		shown, err := f.azure.GetRule(f.ctx, "events", "eu", "$Default", nil)
		f.ok(err)
		f.equal(shown.Filter, azadmin.RuleFilter(&azadmin.SQLFilter{Expression: "sys.Label MATCHES 'eu.#'"}))
		f.answers(400)(f.azure.UpdateRule(f.ctx, "events", "eu", shown.RuleProperties))
	})
}

func TestAdminListsAndCounts(t *testing.T) {
	conformAdmin(t, func(f adminFixture) {
		f.ensure(servicebus.Subscription{Topic: "events", Name: "a"}, servicebus.Subscription{Topic: "events", Name: "b"}, servicebus.Subscription{Topic: "other", Name: "c"})
		for i := range 5 {
			f.ensure(servicebus.Queue{Name: fmt.Sprint("q", i)})
		}
		for _, name := range []string{"q3", "q3", "events"} {
			f.ok(f.sender(name).SendMessage(f.ctx, &azservicebus.Message{}, nil))
		}
		f.answers(0)(f.sender("q4").ScheduleMessages(f.ctx, []*azservicebus.Message{{}}, time.Now().Add(time.Hour), nil))
		f.until("the counts are right", func() bool {
			var got []string
			for pager := f.azure.NewListQueuesRuntimePropertiesPager(&azadmin.ListQueuesRuntimePropertiesOptions{MaxPageSize: 2}); pager.More(); {
				page, err := pager.NextPage(f.ctx)
				f.ok(err)
				for _, q := range page.QueueRuntimeProperties {
					got = append(got, fmt.Sprint(q.QueueName, ":", q.ActiveMessageCount, "+", q.ScheduledMessageCount, "=", q.TotalMessageCount))
				}
			}
			subs, err := f.azure.NewListSubscriptionsRuntimePropertiesPager("events", nil).NextPage(f.ctx)
			f.ok(err)
			for _, s := range subs.SubscriptionRuntimeProperties {
				got = append(got, fmt.Sprint(s.SubscriptionName, ":", s.ActiveMessageCount))
			}
			topics, err := f.azure.NewListTopicsRuntimePropertiesPager(nil).NextPage(f.ctx)
			f.ok(err)
			for _, topic := range topics.TopicRuntimeProperties {
				got = append(got, fmt.Sprint(topic.TopicName, ":", topic.SubscriptionCount))
			}
			return fmt.Sprint(got) == "[q0:0+0=0 q1:0+0=0 q2:0+0=0 q3:2+0=2 q4:0+1=1 a:1 b:1 events:2 other:1]"
		})
		namespace, err := f.azure.GetNamespaceProperties(f.ctx, nil)
		f.ok(err)
		f.equal(namespace.SKU, "RabbitMQ")
	})
}

func TestAdminChecksEveryCall(t *testing.T) {
	conformAdmin(t, func(f adminFixture) {
		f.ensure(servicebus.Queue{Name: "theirs"}, servicebus.Subscription{Topic: "their-topic", Name: "s"}, servicebus.Topic{Name: "our-topic"})
		signed := func(path string, life time.Duration) *azadmin.Client {
			return f.as("Endpoint=sb://" + f.host + ";SharedAccessSignature=" + auth.Sign("operator", operator.Primary, "sb://host/"+path, time.Now().Add(life)))
		}
		team := f.as(adminTeam.ConnectionString(f.host, false))
		for why, client := range map[string]*azadmin.Client{
			"lacks the right Manage": f.as(adminUser.ConnectionString(f.host, false)),
			"the key is wrong":       f.as(operator.Rotated().ConnectionString(f.host, false)),
			"is not for":             team,
			"expired":                signed("", -time.Minute),
			"the token is for":       signed("ours", time.Hour),
		} {
			refused := f.answers(401, why)
			refused(client.GetNamespaceProperties(f.ctx, nil))
			refused(client.NewListQueuesPager(nil).NextPage(f.ctx))
			refused(client.GetQueue(f.ctx, "theirs", nil))
			refused(client.GetQueue(f.ctx, "absent", nil))
			refused(client.CreateQueue(f.ctx, "Ours2", nil))
			refused(client.UpdateQueue(f.ctx, "theirs", azadmin.QueueProperties{}, nil))
			refused(client.DeleteQueue(f.ctx, "theirs", nil))
			refused(client.NewListSubscriptionsPager("their-topic", nil).NextPage(f.ctx))
			refused(client.CreateSubscription(f.ctx, "their-topic", "ours", nil))
			refused(client.NewListRulesPager("their-topic", "s", nil).NextPage(f.ctx))
			refused(client.DeleteRule(f.ctx, "their-topic", "s", "$Default", nil))
		}

		create := func(p azadmin.QueueProperties) (any, error) {
			return team.CreateQueue(f.ctx, "ours", &azadmin.CreateQueueOptions{Properties: &p})
		}
		f.answers(401, "forwarding to")(create(azadmin.QueueProperties{ForwardTo: new("theirs")}))
		f.answers(401, "forwarding to")(create(azadmin.QueueProperties{ForwardDeadLetteredMessagesTo: new("sb://" + f.host + "/theirs")}))
		f.answers(0)(create(azadmin.QueueProperties{ForwardTo: new("sb://" + f.host + "/our-topic")}))
		f.answers(0)(team.CreateSubscription(f.ctx, "our-topic", "s", nil))
	})
}

func TestAdminOutageIsRetriable(t *testing.T) {
	t.Parallel()
	proxy := testbroker.NewProxy(t, testbroker.VHost(t))
	client, err := servicebus.NewClientFromConnectionString(proxy.URL(), &servicebus.ClientOptions{RetryOptions: servicebus.RetryOptions{MaxRetries: 1}})
	base := &fixture{t: t, ctx: t.Context()}
	base.ok(err)
	defer client.Close(context.Background())
	f := newAdminFixture(base, client)
	f.answers(0)(f.azure.CreateQueue(f.ctx, "before", nil))
	proxy.Refuse()
	proxy.Cut()
	f.answers(503, "try again")(f.azure.CreateQueue(f.ctx, "during", nil))
	f.answers(503, "try again")(f.azure.GetQueue(f.ctx, "before", nil))
}
